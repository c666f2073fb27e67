"""Load from wrk, with the server on one core and wrk on another."""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, CLIENT_CORE = CORES[0], CORES[-1]
JSON = {"Content-Type": "application/json"}


@dataclass
class Load:
    per_second: float
    p99_seconds: float


@contextmanager
def on_cores(*cores):
    """Processes started in the block keep to these cores."""
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, CORES)


def run_wrk(url, bodies, headers=JSON, *, connections=16, seconds=3):
    """POST the bodies in turn, with `@ID@` made unique. Any failed request is an error."""
    with tempfile.TemporaryDirectory() as folder, on_cores(CLIENT_CORE):
        for index, body in enumerate(bodies, 1):
            Path(folder, str(index)).write_bytes(body)
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s"]
        command += [f"--header={name}: {value}" for name, value in headers.items()]
        command += ["-s", Path(__file__).with_name("load.lua"), url, "--", folder, str(len(bodies))]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    result = json.loads(output.splitlines()[-1])
    assert result["requests"] and not result["errors"], output
    return Load(result["requests"] / result["seconds"], result["p99_seconds"])
