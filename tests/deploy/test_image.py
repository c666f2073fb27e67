"""What can be checked of the image without building it."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from tests.deploy.charts import CHART, DEPLOY, output

# Runs a small kernel as the command line would, on a processor that may be disguised as another.
USE_A_KERNEL = """
import json, os, pathlib, sys
from llvmlite import binding
from chartwise_service.cli import kernels

if hidden := sys.argv[1]:
    features = binding.get_host_cpu_features()
    features.update({name: False for name in features if name.startswith(hidden)})
    binding.get_host_cpu_features = lambda: features
    binding.get_host_cpu_name = lambda: "x86-64"
kernels.choose_cache(pathlib.Path("data"))

import numba
from chartwise.numerics.compilation import entry_point

@entry_point
def double(number):
    return 2 * number

assert double(21) == 42
print(json.dumps([numba.config.CPU_NAME, bool(double.stats.cache_hits)]))
"""


def test_the_dockerfile_lints():
    hadolint = Path(sys.executable).with_name("hadolint")
    output(subprocess.run([hadolint, DEPLOY / "Dockerfile"], capture_output=True, text=True))


def test_the_chart_asks_for_this_release():
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["version"]


def test_baked_kernels_serve_other_processors_and_are_never_written_to(tmp_path):
    from numpy._core._multiarray_umath import __cpu_features__

    if not __cpu_features__.get("AVX2"):
        pytest.skip("needs an x86-64 processor with AVX2")
    script, baked, scratch = tmp_path / "script.py", tmp_path / "baked", tmp_path / "tmp"
    script.write_text(USE_A_KERNEL)
    scratch.mkdir()
    inherited = {name: value for name, value in os.environ.items() if "NUMBA" not in name}

    def use(hidden="", **variables):
        variables = inherited | variables | {"TMPDIR": scratch, "CHARTWISE_BAKED_KERNELS": baked}
        command = [sys.executable, script, hidden]
        return json.loads(output(subprocess.run(command, env=variables, capture_output=True)))

    def contents():
        return {path: path.read_bytes() for path in baked.rglob("*.nb?")}

    use(NUMBA_CPU_NAME="x86-64-v3", NUMBA_CPU_FEATURES="", NUMBA_CACHE_DIR=baked / "x86-64-v3")
    before = contents()
    os.utime(script, (0, 0))
    assert use() == ["x86-64-v3", True]
    (baked / "x86-64-v4").mkdir()
    assert use(hidden="avx512") == ["x86-64-v3", True]
    assert use(hidden="avx") == [None, False]
    script.write_text(USE_A_KERNEL + "# A change, so that numba writes to its cache.")
    assert use(hidden="avx512") == ["x86-64-v3", False]
    assert contents() == before
    assert list(scratch.iterdir()) == []
