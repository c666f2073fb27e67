"""Other projects' clients, which `make clients` installs in an environment of their own."""

import os
import subprocess
from pathlib import Path

from tests.components import program

HERE = Path(__file__).parent
BIN = HERE.parents[2] / ".peers" / "clients" / "bin"


def run(name, *arguments, **variables):
    """Run one of that environment's programs, and return all that it printed."""
    # The generator formats its code with the ruff that it finds on the path.
    variables |= {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    command = [program(str(BIN / name)), *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr
