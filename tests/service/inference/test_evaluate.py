"""`evaluate` with weights, segments and numbers, over HTTP and on the command line."""

import json

import numpy as np
import pandas as pd
import pytest

import chartwise
from tests.service.cli.test_remote import run
from tests.service.running import expect, expect_problem, new_name

pytestmark = pytest.mark.setups("folder")
FEATURES, SEGMENTS = ["dose", "plan", "age"], ["plan", "age", "site, coded"]


def visits(n_rows, seed):
    random = np.random.default_rng(seed)
    dose = random.normal(size=n_rows).round(3)
    columns = {
        "dose": dose,
        "plan": random.choice(["basic", "pro"], n_rows),
        "age": random.choice([20, 40.5], n_rows),
        "site, coded": random.choice(["007", "7", "\x1b[2J", None], n_rows),
        "w": random.integers(0, 4, n_rows),
        "linear": (level := 2 * dose + random.normal(size=n_rows)).round(3),
        "logistic": np.where(level > 0, "ill", "well"),
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module", params=["logistic", "linear"])
def case(request, server):
    """A served model's name, rows for it, and Python's report on them."""
    kind, name, training = request.param, new_name(), visits(200, 0)
    X, y = training[FEATURES], training[kind].tolist()
    server.fit(name, {"kind": kind}, X=X.to_numpy().tolist(), y=y, features=FEATURES)
    rows = visits(150, 1).rename(columns={kind: "y"})[[*FEATURES, SEGMENTS[-1], "w", "y"]]
    model = chartwise.fit({"kind": kind}, X, y)
    report = model.evaluate(rows[FEATURES], rows.y, weights=rows.w, segments=rows[SEGMENTS])
    assert list(report["by_segment"]["site, coded"]) == ["\x1b[2J", "007", "7"]
    return name, rows, json.loads(json.dumps(report)) | {"model": name, "version": 1}


def as_json(rows):
    columns = json.loads(rows.to_json(orient="split"))["data"]
    columns = dict(zip(rows.columns, zip(*columns, strict=True), strict=True))
    return {
        "X": rows[FEATURES].to_numpy().tolist(),
        "y": columns["y"],
        "weights": columns["w"],
        "segments": {name: columns[name] for name in SEGMENTS},
    }


def test_json_gives_pythons_report(server, case):
    name, rows, expected = case
    assert server.use(name, "evaluate", **as_json(rows)) == expected
    large = server.use(name, "evaluate", **as_json(pd.concat([rows] * 200)))
    assert large["by_segment"]["age"]["20"]["n"] == 200 * expected["by_segment"]["age"]["20"]["n"]


@pytest.mark.parametrize("form", ["csv", "parquet", "metadata"])
def test_a_files_columns_supply_weights_and_segments(server, case, form):
    name, rows, expected = case
    files = {"file": rows.to_parquet() if form == "parquet" else rows.to_csv(index=False)}
    if form == "metadata":
        rows = rows.set_index(pd.Index([f"s{row}" for row in rows.index], name="sample"))
        files = {"file": rows[FEATURES].to_csv(), "metadata": rows.drop(columns=FEATURES).to_csv()}
    query = {"target": "y", "weight": "w", "segment": ["plan", "age", '"site, coded"']}
    reply = server.http.post(f"/v1/models/{name}/evaluate", params=query, files=files)
    assert expect(200, reply) == expected


def test_refusals_name_the_segment(server, case):
    name, rows, _ = case
    url, file = f"/v1/models/{name}/evaluate", visits(300, 2)[FEATURES].assign(y=rows.y[0])
    for column, code in [("dose", "too_many_segments"), ("ward", "missing_column")]:
        query = {"target": "y", "segment": column}
        reply = server.http.post(url, params=query, files={"file": file.to_csv(index=False)})
        expect_problem(422, code, reply)
        assert reply.json()["column"] == column
    reply = server.http.post(url, params={"segment": "plan"}, json=as_json(rows))
    expect_problem(422, "unknown_field", reply)
    assert "with JSON, send segments" in reply.json()["detail"]


def test_the_command_prints_the_report(server, case, tmp_path):
    name, rows, expected = case
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    flags = ["--target=y", "--weight=w", *(f"--segment={each}" for each in SEGMENTS)]
    assert json.loads(run(server.url, "evaluate", name, path, *flags, "--json").stdout) == expected
    text = run(server.url, "evaluate", name, path, *flags).stdout
    assert f"{expected.get('auc', expected.get('rmse')):.3g}" in text
    assert "plan=basic" in text and "\x1b" not in text
