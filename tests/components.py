"""Finding the real programs that tests run against."""

import atexit
import os
import shutil
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

# Where .ci/run puts programs from conda-forge, and where Debian puts PostgreSQL's.
FOLDERS = [Path(__file__).parents[1] / ".tools/bin", *Path("/usr/lib/postgresql").glob("*/bin")]
# Below the ports that the system hands to outgoing connections and to servers on port 0.
PORTS = range(24000, 32768)


def program(name):
    """The path of a program. Without it, the calling test is skipped, which fails in CI."""
    path = shutil.which(name, path=os.pathsep.join(map(str, FOLDERS))) or shutil.which(name)
    if path is None:
        pytest.skip(f"needs {name}; .ci/run installs it")
    return path


def free_port():
    """A TCP port that no other test process will take, even while its server is stopped.

    The UDP port of the same number serves as a lock, which is held until this process ends.
    """
    for port in PORTS:
        with suppress(OSError), ExitStack() as stack:
            lock = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            lock.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            atexit.register(stack.pop_all().close)
            return port
    raise RuntimeError(f"no port is free in {PORTS}")


def eventually(probe, seconds=60):
    """Poll until `probe` returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.05)
    return result
