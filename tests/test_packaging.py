"""A wheel and a git URL each install, without extras, and do the main job outside the checkout."""

import filecmp
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

from tests.components import program
from tests.service.routes import every_route
from tests.service.running import Server, labelled_rows

ROOT = Path(__file__).parents[1]
PACKAGES = [ROOT / "core" / "chartwise", ROOT / "service" / "chartwise_service"]


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def uv(*arguments):
    run(program(str(Path(sys.executable).with_name("uv"))), "--quiet", *arguments)


def wheel(folder):
    """Built from the source archive, so that this is complete too."""
    uv("build", ROOT, "--out-dir", folder, "--python", sys.executable)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """Of a commit of the working tree, which may be ahead of its own last one."""
    run(program("git"), "init", "--bare", folder)
    git = ["git", "--git-dir", folder, "--work-tree", ROOT]
    run(*git, "add", "--all", cwd=ROOT)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(*git, *identity, "commit", "--no-gpg-sign", "--no-verify", "--message", "test", cwd=ROOT)
    return f"git+{folder.as_uri()}"


def pages():
    """Every path that a browser can ask for without knowing a name."""
    return [path for method, path in every_route() if method == "GET" and "{" not in path]


def check_files_and_lend_kernels(site):
    """The same source compiles to the same kernels, so the checkout's save minutes here."""
    for package in PACKAGES:
        for file in filter(Path.is_file, package.rglob("*")):
            installed = site / file.relative_to(package.parent)
            if file.suffix in (".nbi", ".nbc"):
                installed.parent.mkdir(exist_ok=True)
                shutil.copy(file, installed)
            elif file.parent.name != "__pycache__":
                assert filecmp.cmp(file, installed, shallow=False)
                # numba knows a source by its size and its time.
                shutil.copystat(file, installed)


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_does_the_main_job(source, tmp_path, monkeypatch):
    python, command = (tmp_path / "env" / "bin" / name for name in ("python", "chartwise"))
    uv("venv", tmp_path / "env", "--python", sys.executable)
    pins = ["--constraint", ROOT / "requirements.lock"]
    uv("pip", "install", "--python", python, *pins, source(tmp_path / "source"))
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    check_files_and_lend_kernels(site)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setattr("tests.service.running.COMMAND", [command])
    rows = labelled_rows()
    pd.DataFrame(rows["X"], columns=[*"abc"]).assign(ill=rows["y"]).to_csv("table.csv")

    with closing(Server(tmp_path / "log", data_dir="data")) as server:
        monkeypatch.setenv("CHARTWISE_URL", server.url)
        run(command, "fit", "risk", "table.csv", "--target", "ill")
        run(command, "predict", "risk", "table.csv", "--id", "row_names", "-o", "answers.csv")
        run(command, "export", "risk", "risk.zip")
        for page in pages():
            text = server.http.get(page, follow_redirects=True).raise_for_status().text
            for asset in re.findall(r'(?:src|href)="(/[^"]+)"', text):
                server.http.get(asset, follow_redirects=True).raise_for_status()
        plots = "/v1/models/risk/versions/1/plots"
        plot = server.http.get(plots).json()["items"][0]["name"]
        assert "<svg" in server.http.get(f"{plots}/{plot}").text

    script = (
        "import chartwise, chartwise.estimators; print(chartwise.__file__); "
        f"print(chartwise.load('risk.zip').predict({rows['X'][:1]})['probability'][0])"
    )
    location, probability = run(python, "-c", script).splitlines()
    assert Path(location).is_relative_to(site)
    assert pd.read_csv("answers.csv")["probability"][0] == pytest.approx(float(probability))
    variables = os.environ | {"CHARTWISE_DATABASE_URL": "postgresql:///none"}
    without_extra = subprocess.run([command, "migrate"], env=variables, capture_output=True)
    assert b"[postgres]" in without_extra.stderr and b"Traceback" not in without_extra.stderr


def test_the_lock_holds_exact_versions_and_no_addresses():
    lines = (ROOT / "requirements.lock").read_text().splitlines()
    assert [line for line in lines if not re.fullmatch(r"[\w-]+==[\w.]+( ; [^/]+)?", line)] == []
