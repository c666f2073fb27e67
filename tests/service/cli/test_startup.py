import subprocess
import sys


def test_the_command_starts_without_the_core():
    """numba must not load before its cache is chosen, and help should be instant."""
    code = "import sys, chartwise_service.cli; print({'chartwise', 'numba'} & sys.modules.keys())"

    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
