import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner

import chartwise
from chartwise_service.cli import main
from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.settings import Settings
from chartwise_service.monitoring.column_drift import ColumnCounter
from chartwise_service.monitoring.store import MonitoringStore, clock, column_counts
from tests.components import eventually
from tests.service.keep import KEPT
from tests.service.monitoring.monitored import LOGISTIC, MonitoredModel, new_ids, rows
from tests.service.running import expect, labelled_rows, run
from tests.service.ui.browsing import Visitor

ZEROED = np.multiply(rows(400), [1, 0, 1]).tolist()


def flagged(model, **query):
    return [each["name"] for each in model.get("drift", **query)["columns"] if each["drifting"]]


def gauges(model, name):
    samples = model.server.samples(f"chartwise_drift_{name}", model=model.name)
    return {sample.labels.get("column"): sample.value for sample in samples}


def test_all_answered_rows_count_once_and_as_in_python(model):
    server, name = model.server, model.name
    assert model.get("drift")["columns"] == []
    server.use(name, "predict", X=rows(300), ids=new_ids(300))
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda row: server.use(name, "predict", X=[row]), rows(60, 2)))
    server.use(name, "predict", X=rows(3000, 3))
    expect(422, model.send("POST", "predict", {"X": ZEROED, "include": ["details"]}))
    calm, since = model.get("drift"), datetime.now(UTC).isoformat()
    assert (calm["n_counted"], calm["drifting"]) == (3360, False)

    server.use(name, "predict", X=ZEROED)

    assert model.get("drift")["drifting"]
    assert (flagged(model, since=since), flagged(model, until="2020-01-01")) == (["1"], [])
    local = chartwise.fit(LOGISTIC, **labelled_rows(300))
    expected = local.drift(rows(300) + rows(60, 2) + rows(3000, 3) + ZEROED)
    assert model.get("drift")["columns"] == msgspec.to_builtins(expected)


def test_a_few_rows_have_no_distances_to_give_their_cells_away(model):
    model.server.use(model.name, "predict", X=rows(9))
    few = model.get("drift")
    assert (few["n_counted"], few["columns"]) == (9, [])
    assert "fewer than 10 rows" in few["notes"][-1]
    eventually(lambda: gauges(model, "largest_distance") == {None: 0})

    model.server.use(model.name, "predict", X=rows(1))
    assert len(model.get("drift")["columns"]) == 3


def test_replicas_share_counts_which_outlive_them_and_a_restore(start, store, tmp_path):
    model = MonitoredModel(start(), "pca", {"kind": "pca", "n_components": 2}, X=rows(300, 5))
    other = start()
    other.use("pca", "project", X=ZEROED)
    eventually(lambda: flagged(model) == ["1"], seconds=15)
    eventually(lambda: gauges(model, "distance") == {"1": pytest.approx(1)})
    assert (gauges(model, "columns"), gauges(model, "rows")) == ({None: 1}, {None: 400})

    other.use("pca", "project", X=rows(7))
    other.stop()
    before = model.get("drift")
    assert before["n_counted"] == 407

    run("backup", tmp_path / "backup", **store.settings).check_returncode()
    expect(204, model.server.http.delete("/v1/models/pca?force=true"))
    eventually(lambda: not (store.rows()["column_references"] or gauges(model, "rows")))
    assert store.rows()["column_counts"] == []
    run("restore", tmp_path / "backup", "--replace", **store.settings).check_returncode()
    assert model.get("drift")["columns"] == before["columns"]


@pytest.mark.setups("shared")
def test_counts_wait_out_an_outage(start, postgres):
    model = MonitoredModel(start(), "risk", LOGISTIC)
    model.server.use("risk", "predict", X=rows(1))
    with postgres.stopped():
        model.server.use("risk", "predict", X=rows(10))
        eventually(lambda: "_update_columns" in str(model.server.events("outage")))
        model.server.use("risk", "predict", X=rows(100))
    eventually(lambda: model.send("GET", "drift").json().get("n_counted") == 111)


def test_retention_deletes_counts(model):
    model.server.use(model.name, "predict", X=ZEROED)
    assert flagged(model) == ["1"]
    model.configure(retention=0.5)
    eventually(lambda: model.get("drift")["n_counted"] == 0 and not gauges(model, "rows"))


def test_periods_merge_as_they_age_and_lose_no_row(tmp_path, monkeypatch):
    model, X = chartwise.fit(LOGISTIC, **labelled_rows(300)), np.array(rows(3))
    with closing(Database(Settings(data_dir=str(tmp_path)))) as database:
        database.migrate()
        counter = ColumnCounter(MonitoringStore(database))
        end = clock.now()
        for age in np.geomspace(3e7, 1, 600):
            monkeypatch.setattr(clock, "now", lambda age=age: end - round(1e6 * age))
            counter.observe(1, model, X)
            counter.flush()
        with database.read() as connection:
            periods = column_counts.periods(connection, 1)
            total = column_counts.total(connection, periods)
    assert len(periods) < 250
    assert all(each.last_at - each.first_at <= end - each.last_at for each in periods)
    assert (total.cells == 600 * model.training_bins.count(X).cells).all()


@pytest.mark.setups("folder")
def test_format_1_has_columns_or_a_reason(store, start):
    shutil.copytree(KEPT / "0.1.0", store.folder)
    server, kinds = start(), set()
    for listed in expect(200, server.http.get("/v1/models"))["items"]:
        model = MonitoredModel(server, listed["model"])
        version = model.get("versions/production")
        kinds.add(version["kind"])
        if version["kind"] == "chart":
            server.use(model.name, "predict", X=[[1.0] * version["n_features"]] * 200)
            assert flagged(model)
        else:
            assert "Columns are not compared" in model.get("drift")["notes"][-1]
    assert {"chart", "pca"} <= kinds


def test_names_stay_text_and_levels_hidden_at_every_door(server, name, page):
    odd = '<img src=x onerror="alert(1)">\n\\'
    features = [odd, *(f"{'long ' * 21}{at}" for at in range(6)), *"abcde", "site"]

    def table(seed):
        X = labelled_rows(300, 12, seed)["X"]
        return [[*row, "east" if at else "secret-level"] for at, row in enumerate(X)]

    y = labelled_rows(300)["y"]
    model = MonitoredModel(server, name, LOGISTIC, X=table(0), y=y, features=features)
    server.use(name, "predict", X=[[0, *np.add(row[1:7], 0.3), *row[7:]] for row in table(1)])

    assert flagged(model)[0] == odd
    eventually(lambda: gauges(model, "columns") == {None: 7})
    assert gauges(model, "distance").keys() == {odd, "long " * 20}
    command = ["drift", name, "--top", "2"]
    output = CliRunner().invoke(main, command, env={"CHARTWISE_URL": server.url}).output
    assert "Drifting columns: 7 of 13" in output
    assert f"1.00  yes       {json.dumps(odd)}" in output
    visitor = Visitor(page, server)
    visitor.go(f"/ui/models/{name}/calibration")
    visitor.inspect("columns")
    assert "7 of 13 columns" in visitor.text("#columns")
    shown = page.content(), output, str(model.get("drift")), server.http.get("/metrics").text
    assert "secret-level" not in str(shown)
