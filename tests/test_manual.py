"""The manual's examples run. A page's blocks of one language share their state, in order."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.service.running import Server

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.stem)
def test_the_examples_run(page, tmp_path):
    scripts = {}
    for language, code in blocks(page):
        scripts[language] = scripts.get(language, "") + code
    server = Server(tmp_path / "server.log", data_dir=tmp_path / "server", demo=True)
    (folder := tmp_path / "empty").mkdir()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"URL": server.url, "CHARTWISE_URL": server.url, "PATH": path}
    # Without the flag, curl exits with 0 when it is refused.
    strict_curl = 'curl() { command curl --fail-with-body "$@"; }\n'
    try:
        for language, script in scripts.items():
            command = [sys.executable, "-c", script]
            if language == "sh":
                command = ["bash", "-euo", "pipefail", "-c", strict_curl + script]
            result = subprocess.run(
                command, cwd=folder, env=variables, capture_output=True, text=True
            )
            assert result.returncode == 0, result.stdout + result.stderr
    finally:
        server.close()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
