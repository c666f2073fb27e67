"""Finding the real programs that tests run against."""

import os
import shutil
import socket
import time
from pathlib import Path

import pytest

# Where .ci/run puts programs from conda-forge, and where Debian puts PostgreSQL's.
FOLDERS = [Path(__file__).parents[1] / ".tools/bin", *Path("/usr/lib/postgresql").glob("*/bin")]


def program(name):
    """The path of a program. Without it, a test fails in CI and is skipped elsewhere."""
    path = shutil.which(name, path=os.pathsep.join(map(str, FOLDERS))) or shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}; .ci/run installs it")
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(probe, seconds=60):
    """Poll until `probe` returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.05)
    return result
