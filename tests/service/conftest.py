"""A test that uses `server`, `start` or `store` runs on both set-ups.

`folder` is SQLite with a folder, and `shared` is PostgreSQL with MinIO. Mark a slow test, or one
that storage cannot affect, with `pytest.mark.setups("folder")`.
"""

from contextlib import ExitStack, closing
from functools import cache
from itertools import count

import pytest
from playwright.sync_api import sync_playwright

from tests.components import eventually, program
from tests.service.running import COMMAND, Server, Worker, new_name
from tests.service.stores import FolderStore, Minio, Postgres, SharedStore


def pytest_configure(config):
    COMMAND[0] = config.getoption("service_python") or COMMAND[0]


def pytest_generate_tests(metafunc):
    if "setup_name" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("setups")
        names = marker.args if marker else ("folder", "shared")
        metafunc.parametrize("setup_name", names, indirect=True, scope="session")


@pytest.fixture(scope="session")
def setup_name(request):
    return request.param


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as postgres:
        yield postgres


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with closing(Minio(tmp_path_factory.mktemp("minio"))) as minio:
        yield minio


@pytest.fixture(scope="session")
def new_store(request):
    """Makes an empty store of the named set-up."""

    def new_store(setup_name, folder):
        if setup_name == "folder":
            return FolderStore(folder)
        return SharedStore(folder, *map(request.getfixturevalue, ("postgres", "minio")))

    return new_store


@pytest.fixture(scope="session")
def server_of(new_store, tmp_path_factory):
    """Keeps a server for each set-up, since a parallel run goes through both for every file."""
    with ExitStack() as stack:

        @cache
        def server_of(setup_name):
            folder = tmp_path_factory.mktemp("server")
            store = new_store(setup_name, folder / "data")
            return stack.enter_context(closing(Server(folder / "log", **store.settings)))

        yield server_of


@pytest.fixture(scope="session")
def server(setup_name, server_of):
    """One server for the tests that only add models of their own."""
    server = server_of(setup_name)
    # An earlier test may have restarted its database.
    eventually(lambda: server.http.get("/readyz").status_code == 200)
    return server


@pytest.fixture
def store(setup_name, new_store, tmp_path):
    """The new store that this test's servers and workers share."""
    return new_store(setup_name, tmp_path / "data")


@pytest.fixture
def start(store, tmp_path):
    """Starts a server on `store`, or with `worker=True` a worker."""
    processes, numbers = [], count()

    def start(*, worker=False, **settings):
        log_file = tmp_path / f"process-{next(numbers)}.log"
        process = (Worker if worker else Server)(log_file, **store.settings | settings)
        processes.append(process)
        return process

    yield start
    for process in processes:
        process.close()


@pytest.fixture
def name():
    return new_name()


@pytest.fixture
def page():
    """A page in Chromium."""
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    executable = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=quiet)
        yield browser.new_page()
        browser.close()
