from itertools import count

import pytest
from playwright.sync_api import sync_playwright

from tests.components import program
from tests.service.running import Server, new_name


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server for the tests that only add models of their own."""
    folder = tmp_path_factory.mktemp("server")
    server = Server(folder / "log", data_dir=folder / "data")
    yield server
    server.close()


@pytest.fixture
def start(tmp_path):
    """Starts servers that share one new store."""
    servers, numbers = [], count()

    def start(**settings):
        log_file = tmp_path / f"server-{next(numbers)}.log"
        servers.append(Server(log_file, **{"data_dir": tmp_path / "data"} | settings))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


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
