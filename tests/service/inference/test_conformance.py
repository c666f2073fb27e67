import subprocess
import sys

import pytest

from tests.shared import shared_file


@pytest.mark.setups("folder")
def test_the_reference_vectors_replay_over_http(server):
    command = [sys.executable, shared_file("conformance.py"), server.url]
    result = subprocess.run(command, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout
