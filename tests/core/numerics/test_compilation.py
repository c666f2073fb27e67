import subprocess
import sys

CALLER = """
from chartwise.numerics.compilation import entry_point
from kernels.callee import value

@entry_point
def answer():
    return value()
"""
CALLEE = (
    "from chartwise.numerics.compilation import kernel\n\n@kernel\ndef value():\n    return {}\n"
)
RUN = "from kernels.caller import answer; print(answer(), len(answer.stats.cache_hits))"


def python(code, folder=None):
    command = [sys.executable, "-B", "-c", code]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def test_the_cache_is_used_until_a_callee_in_another_file_changes(tmp_path):
    (package := tmp_path / "kernels").mkdir()
    (package / "caller.py").write_text(CALLER)
    (package / "callee.py").write_text(CALLEE.format(1))
    assert [python(RUN, tmp_path).split() for _ in range(2)] == [["1", "0"], ["1", "1"]]
    (package / "callee.py").write_text(CALLEE.format(2))
    assert python(RUN, tmp_path).split() == ["2", "0"]


def test_importing_compiles_nothing():
    code = "from chartwise.charts.kernels.charts import fit_charts; print(fit_charts.signatures)"
    assert python(code).strip() == "[]"
