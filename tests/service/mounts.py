"""File systems that only chosen processes see, in a mount namespace of their own."""

import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.components import program


@contextmanager
def private_mounts(script, *arguments):
    """Run a script that mounts things. Yield a command prefix that sees them, and their root."""
    command = [program("unshare"), "--map-root-user", "--mount", "sh", "-ec"]
    command += [f"{script}\necho mounted\nexec cat", "sh", *arguments]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as holder:
        if not holder.stdout.readline():
            refuse = pytest.fail if os.environ.get("CI") else pytest.skip
            refuse(f"needs a mount namespace: {holder.stderr.read()}")
        enter = [program("nsenter"), f"--target={holder.pid}", "--user", "--mount"]
        yield [*enter, "--preserve-credentials"], Path(f"/proc/{holder.pid}/root")


@contextmanager
def filled(folder):
    """Leave no room on the folder's disk."""
    filler = folder / "filler"
    with filler.open("wb", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(2**16))
    try:
        yield
    finally:
        filler.unlink()
