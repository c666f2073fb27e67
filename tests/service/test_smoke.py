"""The main job from end to end, through every dependency.

`make test-lowest` runs these on the lowest declared versions, so they see the service only from
outside. A new dependency needs a use here.
"""

import io
import json
import subprocess
import uuid

import biom
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlwt

from tests.components import eventually, free_port
from tests.service.running import COMMAND, expect, expect_problem, labelled_rows, run

pytestmark = [pytest.mark.smoke, pytest.mark.quick]
on_sqlite = pytest.mark.setups("folder")

N_ROWS = 80
IDS = [str(uuid.UUID(int=row)) for row in range(N_ROWS)]
RANDOM = np.random.default_rng(0)
AGE = RANDOM.uniform(20, 80, N_ROWS).round(1)
TABLE = pd.DataFrame(
    {
        "sample": IDS,
        "age": np.where(np.arange(N_ROWS) % 9, AGE, np.nan),
        "plan": RANDOM.choice(["économique", "préféré"], N_ROWS),
        "joined": pd.Timestamp("2023-01-01") + pd.to_timedelta(RANDOM.permutation(N_ROWS), "D"),
        "y": (AGE + RANDOM.normal(0, 15, N_ROWS) > 50).astype(int),
    }
)
TUNED = {"kind": "chart", "geometry": "compositional"}


def write_parquet(file):
    ids = pa.array([uuid.UUID(each).bytes for each in IDS], pa.uuid())
    pyarrow.parquet.write_table(pa.table(TABLE).set_column(0, "sample", ids), file)


def write_xls(file):
    sheet = (book := xlwt.Workbook()).add_sheet("table")
    cells = TABLE.astype({"joined": str}).astype(object).fillna("")
    for row, values in enumerate([list(cells), *cells.to_numpy()]):
        for column, value in enumerate(values):
            sheet.write(row, column, value)
    book.save(file)


WRITERS = {
    "csv": lambda file: TABLE.to_csv(file, index=False),
    "legacy-csv": lambda file: TABLE.to_csv(file, index=False, encoding="cp1252"),
    "parquet": write_parquet,
    "arrow": TABLE.to_feather,
    "xlsx": lambda file: TABLE.to_excel(file, index=False, engine="xlsxwriter"),
    "xls": write_xls,
}


def upload(server, path, data, status=200, **fields):
    return expect(status, server.http.post(path, files={"file": ("table", data)}, data=fields))


def succeed(server, *arguments):
    result = run(*arguments, url=server.url)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@on_sqlite
@pytest.mark.parametrize("form", WRITERS)
def test_a_typed_file_is_fitted_and_predicted(server, name, form):
    WRITERS[form](file := io.BytesIO())
    url, data, spec = f"/v1/models/{name}", file.getvalue(), json.dumps({"kind": "logistic"})

    version = upload(server, f"{url}/versions", data, 201, spec=spec, target="y", id="sample")
    answers = upload(server, f"{url}/predict", data, id="sample")

    assert [column["type"] for column in version["schema"]] == ["number", "category", "date"]
    assert answers["ids"] == IDS
    assert np.corrcoef(answers["probability"], AGE)[0, 1] > 0.7


@on_sqlite
def test_a_biom_file_is_fitted_and_projected(server, name):
    counts = np.random.default_rng(0).integers(1, 50, (5, N_ROWS))
    with h5py.File(file := io.BytesIO(), "w") as root:
        biom.Table(counts, [*"abcde"], IDS).to_hdf5(root, "tests")
    url, spec = f"/v1/models/{name}", json.dumps({"kind": "pca", "n_components": 2})

    upload(server, f"{url}/versions", file.getvalue(), 201, spec=spec)

    assert upload(server, f"{url}/project", file.getvalue())["ids"] == IDS


@on_sqlite
@pytest.mark.parametrize(
    "spec",
    [
        {"kind": "discriminant", "method": "qda"},
        {"kind": "pipeline", "steps": [{"kind": "spca"}, {"kind": "discriminant"}]},
        {"kind": "pca", "select": {"method": "loocv"}},
        {"kind": "dineof"},
        {"kind": "linear"},
    ],
    ids=lambda spec: spec["kind"],
)
def test_other_kinds_fit(server, name, spec):
    rows = labelled_rows()
    if spec["kind"] in ("pca", "dineof"):
        del rows["y"]
    assert server.fit(name, spec, **rows)["n_rows"] == len(rows["X"])


def test_a_chart_is_served_and_monitored(server, name):
    rows, url = labelled_rows(N_ROWS), f"/v1/models/{name}"
    server.fit(name, TUNED, **rows)

    answers = server.use(name, "predict", {"record": "required"}, X=rows["X"], ids=IDS)
    tensor = {"name": "X", "datatype": "FP64", "shape": [N_ROWS, 3], "data": rows["X"]}
    reply = expect(200, server.http.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}))
    outputs = {output["name"]: output["data"] for output in reply["outputs"]}

    assert outputs["probability"] == pytest.approx(answers["probability"])
    assert server.use(name, "outcomes", ids=IDS, y=rows["y"])["accepted"] == N_ROWS
    for report in ("calibration", "drift", "monitoring"):
        expect(200, server.http.get(f"{url}/{report}"))
    assert name in server.http.get("/metrics").raise_for_status().text
    expect(204, server.http.delete(url, params={"force": True}))
    expect_problem(404, "model_not_found", server.http.get(url))


@on_sqlite
def test_a_plot_and_the_pages_are_drawn(server, name):
    server.fit(name, TUNED)
    plots = f"/v1/models/{name}/versions/1/plots"

    plot = expect(200, server.http.get(plots))["items"][0]["name"]
    assert "<svg" in server.http.get(f"{plots}/{plot}").raise_for_status().text
    for page in ("/ui", f"/ui/models/{name}", "/docs"):
        assert "<html" in server.http.get(page, follow_redirects=True).raise_for_status().text


@on_sqlite
def test_the_command_line_fits_and_predicts(server, name, tmp_path):
    TABLE.to_csv(table := tmp_path / "table.csv", index=False)

    succeed(server, "fit", name, table, "--kind", "logistic", "--target", "y", "--id", "sample")
    succeed(server, "predict", name, table, "--id", "sample", "-o", tmp_path / "answers.csv")

    assert pd.read_csv(tmp_path / "answers.csv")["probability"].between(0, 1).sum() == N_ROWS


@on_sqlite
@pytest.mark.slow
def test_tuning_runs_on_a_dask_cluster(start, tmp_path):
    """The cluster needs the service's own version of Dask, so it runs on the same interpreter."""
    port, ready = free_port(), tmp_path / "ready"
    script = f"""
import pathlib, sys
from distributed import LocalCluster

loopback = dict(host="127.0.0.1", protocol="tcp", dashboard_address="127.0.0.1:{free_port()}")
with LocalCluster(n_workers=1, processes=False, scheduler_port={port}, **loopback):
    pathlib.Path({str(ready)!r}).touch()
    sys.stdin.read()
"""
    with subprocess.Popen([COMMAND[0], "-c", script], stdin=subprocess.PIPE) as cluster:
        eventually(lambda: ready.exists() or cluster.poll() is not None)
        server = start(dask_scheduler=f"tcp://127.0.0.1:{port}")
        server.fit("model", TUNED, **labelled_rows(100))

    assert server.events("fitting without the cluster") == []
