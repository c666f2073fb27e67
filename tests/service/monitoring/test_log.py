import csv
import io
import json
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

from chartwise_service.codecs.media import ARROW, CSV
from tests.components import eventually
from tests.service.monitoring.monitored import LOGISTIC, MonitoredModel, new_ids, rows
from tests.service.running import Server, expect, labelled_rows, run


def export(model, media_type=CSV, status=200, **query):
    url = f"/v1/models/{model.name}/predictions"
    reply = model.server.http.get(url, params=query, headers={"Accept": media_type})
    assert reply.status_code == status, reply.text
    return reply


def csv_rows(reply):
    return list(csv.DictReader(io.StringIO(reply.text)))


def items(model, **query):
    return model.get("predictions", **query)["items"]


def typed_rows(n, seed):
    random = np.random.default_rng(seed)
    X = [
        {
            "-dose": None if row % 7 == 3 else random.normal(),
            "outcome": str(random.choice(["+ve", "-ve", "=1+1", 'a,"b"\nc'])),
            "day": f"2026-03-{random.integers(1, 28):02}",
        }
        for row in range(n)
    ]
    return {"X": X, "y": random.choice(["@ill", "well"], n).tolist()}


def test_the_log_says_which_version_gave_which_answer(model):
    long = "x" * 200
    model.server.fit(model.name, LOGISTIC)
    p = model.predict(["a", "b\0?", long], groups=["g", "g", "h"])
    (later,) = model.predict(["a"], version=2, segments={"site": ["east"]})
    model.label(["a"], [1])

    first, second = items(model, id="a")
    assert first == {
        "id": "a",
        "group": "g",
        "version": 1,
        "time": first["time"],
        "probability": p[0],
        "label": 1,
        "prediction": None,
        "status": first["status"],
        "outcome": 1,
        "segments": {},
        "inputs": None,
    }
    assert (second["version"], second["probability"]) == (2, later)
    assert second["segments"] == {"site": "east"}
    assert {each["id"] for each in items(model, group="g")} == {"a", "b\0?"}
    assert items(model, id=long)[0]["id"] == long
    assert items(model, group="h")[0]["id"].startswith("sha256:")
    assert items(model, since=second["time"]) == items(model, version=2) == [second]
    assert len(items(model, until=second["time"])) == 3
    assert items(model, labelled=True) == [first, second]
    assert items(model, id="a", group="h") == items(model, id="nobody") == []
    assert [row["segment_site"] for row in csv_rows(export(model, id="a"))] == ["", "east"]
    assert pa.ipc.open_stream(export(model, ARROW, id="nobody").content).read_all().num_rows == 0
    assert csv_rows(export(model, id="nobody")) == []
    assert export(model, status=422, labelled=True).json()["code"] == "inputs_not_stored"
    expect(422, model.send("GET", "predictions", cursor="1 OR 1"))
    expect(404, model.send("GET", "predictions", version=9))


def test_pages_hold_each_record_once_and_in_order(model):
    model.server.fit(model.name, LOGISTIC)
    for version in (1, 2, 1):
        model.predict(new_ids(70), version=version)

    found, cursor = [], ""
    while cursor is not None:
        page = model.get("predictions", limit=30, cursor=cursor)
        found, cursor = found + page["items"], page["next"]

    assert [each["version"] for each in found] == [1] * 70 + [2] * 70 + [1] * 70
    assert [row["id"] for row in csv_rows(export(model))] == [each["id"] for each in found]
    assert export(model, limit=100).headers["Chartwise-Next"] == model.get("predictions")["next"]


@pytest.mark.setups("folder")
def test_a_file_is_refused_rather_than_cut_short(server, name):
    model = MonitoredModel(server, name, LOGISTIC, **labelled_rows(30, 2000))
    np.save(file := io.BytesIO(), np.ones((2000, 2000), np.uint8))
    form = {"files": {"file": file.getvalue()}, "data": {"ids": json.dumps(new_ids(2000))}}
    assert expect(200, server.http.post(f"/v1/models/{name}/predict", **form))["recorded"]

    assert "Chartwise-Next" in export(model, status=413).json()["detail"]


@pytest.mark.setups("folder")
@pytest.mark.parametrize(
    ("spec", "y"), [({"kind": "linear"}, [0.5, 1.25, 7.5]), (LOGISTIC, [True, False, True])]
)
def test_outcomes_keep_their_type(server, name, spec, y):
    model = MonitoredModel(server, name, spec, X=rows(60), y=y * 20)
    reply = server.use(name, "predict", X=rows(1), ids=["a"])
    model.label(["a"], y[:1])

    (record,) = items(model)
    assert repr(record["outcome"]) == repr(y[0])
    assert [record["prediction"]] == reply.get("prediction", [None])


@pytest.mark.parametrize("media_type", [CSV, ARROW])
def test_the_labelled_export_fits_the_model_that_the_rows_themselves_do(server, name, media_type):
    spec = LOGISTIC | {"positive": "@ill"}
    model = MonitoredModel(server, name, spec, **typed_rows(100, 0))
    server.fit(name, spec, **typed_rows(100, 1))
    model.predict(["before"], typed_rows(1, 2)["X"])
    assert model.configure(store_inputs=True)["store_inputs"]
    new, ids = typed_rows(1200, 3), [f"-{key}" for key in new_ids(1200)]
    for row in new["X"][:30]:
        row["outcome"] = "unseen"
    model.predict(ids, new["X"])
    model.predict(ids[:50], new["X"][:50], version=2)
    model.predict(["pending"], new["X"][:1])
    model.label([*ids, "before"], [*new["y"], "well"])

    assert [each["inputs"] for each in items(model, id=ids[3])] == [new["X"][3]] * 2
    file = export(model, media_type, labelled=True)
    if media_type == CSV:
        header, *lines = csv.reader(io.StringIO(file.text))
        assert header == ["id", "'-dose", "outcome", "day", "outcome_"]
        assert not any(line[at][0] in "=+-@" for line in lines for at in (0, 2, 4))
    query = {"spec": json.dumps(spec), "target": "outcome_", "id": "id"}
    refit = server.http.post(f"/v1/models/{name}/versions", params=query, content=file.content)
    assert expect(201, refit)["n_rows"] == 1200
    server.fit(name, spec, **new)
    ours, theirs = (server.use(name, "predict", {"version": v}, X=new["X"][:99]) for v in (3, 4))
    assert ours["probability"] == pytest.approx(theirs["probability"], abs=1e-6)
    assert model.erase(ids=ids[:1])["versions"] == [3]


def test_inputs_are_stored_on_every_replica_and_go_with_their_records(start, store, tmp_path):
    model = MonitoredModel(start(), "risk", LOGISTIC, **typed_rows(100, 0))
    other, X = model.on(start()), typed_rows(2, 1)["X"]
    model.configure(store_inputs=True)
    X[0]["outcome"] = "a private level"
    other.predict(["a", "b"], X, groups=["g", "h"], segments={"ward": ["a private ward", "2"]})
    model.configure(store_inputs=False)
    other.predict(["c"], X[1:])
    model.label(["a", "b", "c"], ["well"] * 3)
    assert {r["id"]: r["inputs"] for r in items(model)} == {"a": X[0], "b": X[1], "c": None}
    assert {row["group"] for row in csv_rows(export(other, labelled=True))} == {"g", "h"}

    run("backup", tmp_path / "backup", **store.settings).check_returncode()
    restored = {"data_dir": tmp_path / "restored"}
    run("restore", tmp_path / "backup", **restored).check_returncode()
    with closing(Server(tmp_path / "restored.log", **restored)) as copy:
        assert items(model.on(copy)) == items(model)

    other.erase(groups=["g"])
    assert "private" not in repr(store.rows())
    for file in tmp_path.glob("data/chartwise.db*"):
        assert b"a private" not in file.read_bytes()
    model.configure(retention=0.001)
    eventually(lambda: not store.rows()["predictions"] + store.rows()["segments"])


@pytest.mark.setups("folder")
def test_the_log_needs_a_manage_key(start):
    keys = {scope: scope * 8 for scope in ("read", "predict", "manage")}
    server = start(api_keys=",".join(map(":".join, keys.items())))
    statuses = [
        server.http.get(
            "/v1/models/none/predictions", headers={"Authorization": f"Bearer {key}"}
        ).status_code
        for key in keys.values()
    ]
    assert statuses == [403, 403, 404]
