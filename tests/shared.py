"""Access to the reference vectors and public data, which live outside the repository."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("CHARTWISE_SHARED", Path(__file__).parents[2] / "shared"))


def shared_file(name):
    """The path of a shared file. Without the folder, the test is skipped, which fails in CI."""
    if not SHARED.is_dir():
        pytest.skip(f"needs {name} from the reference data in ../shared or CHARTWISE_SHARED")
    return SHARED / name
