"""The manual's studies run, make the figures that their pages show, and support their claims."""

import re
import subprocess
import sys
from pathlib import Path

STUDIES = Path(__file__).parents[1] / "docs" / "studies"


def run(study, folder, *flags):
    """Each printed table, as numbers by row name."""
    command = [sys.executable, "-W", "error", STUDIES / f"{study}.py", folder, *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    shown = re.findall(r"figures/(\w+\.png)", (STUDIES / f"{study}.md").read_text())
    assert {path.name for path in folder.iterdir()} == set(shown)
    tables = []
    for table in result.stdout.split("\n\n"):
        rows = (re.findall(r"\| ([^|]+?)%? (?=\|)", line) for line in table.splitlines()[2:])
        tables.append({name: list(map(float, cells)) for name, *cells in rows})
    return tables


def test_charts(tmp_path):
    (errors,) = run("charts", tmp_path, "--quick")

    assert min(errors, key=lambda method: errors[method][-1]) == "Tuned"
    assert errors["Unfolded PLS"][-1] < errors["Global constant"][-1]


def test_gaps(tmp_path):
    errors, ranks = run("gaps", tmp_path)

    assert errors["DINEOF"][1] < errors["Recursive EOF"][1] < errors["Plain EOF"][1]
    assert {without_gaps for without_gaps, _, _ in ranks.values()} == {5}


def test_discrimination(tmp_path):
    in_plane, by_width = run("discrimination", tmp_path, "--quick")

    assert in_plane["LDA"][0] < in_plane["Mean difference"][0] / 3
    assert max(in_plane["QDA"] + in_plane["Tuned chart"]) < 15 < min(in_plane["LDA"][1:])
    assert by_width["Fisher"][2] > by_width["LDA"][2] > by_width["LDA"][0]
