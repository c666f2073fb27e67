"""An id that is scored again, with a different answer."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

import chartwise
from chartwise.calibration import hashed_order
from chartwise_service.codecs.media import ARROW, CSV, JSON
from chartwise_service.infrastructure.settings import Settings
from chartwise_service.monitoring.prediction_log import PredictionBatch, write_batches
from chartwise_service.monitoring.store import clock
from chartwise_service.monitoring.store.predictions import as_key
from chartwise_service.services import Services
from tests.components import eventually
from tests.service.monitoring.monitored import LOGISTIC, MonitoredModel, new_ids, rows
from tests.service.running import CHART, expect, expect_problem, labelled_rows

A, B, C = rows(3)
COLLAPSED = """\
id,g__Escherichia-Shigella,Blautia,other
2.04E+11,0.9,0.05,0.05
2.04E+11,0.1,0.5,0.4
2.04E+11,0.4,0.3,0.3
"""


def predict(model, ids, X, **query):
    return expect(200, model.send("POST", "predict", {"X": X, "ids": ids}, **query))


def verdict(reply):
    return reply["recorded"], reply.get("conflicts")


def refusal(model, ids, X):
    reply = model.send("POST", "predict", {"X": X, "ids": ids}, record="required")
    return expect_problem(409, "conflicting_prediction", reply)


def n_records(model, **query):
    return model.get("drift", **query)["n"]


def counts(server):
    (recorded,) = server.samples("chartwise_recorded_rows_total")
    (in_conflict,) = server.samples("chartwise_unrecorded_rows_total", reason="conflict")
    return np.array([recorded.value, in_conflict.value])


def test_ids_that_a_spreadsheet_collapsed_are_reported_in_every_format(server, name):
    features = COLLAPSED.split()[0].split(",")[1:]
    model = MonitoredModel(server, name, LOGISTIC, features=features, **labelled_rows())

    url = f"/v1/models/{name}/predict?id=id"
    as_json, as_arrow, as_csv = replies = [
        server.http.post(url, content=COLLAPSED, headers={"Accept": accept})
        for accept in (JSON, ARROW, CSV)
    ]

    assert verdict(as_json.json()) == (False, ["2.04E+11"])
    metadata = pa.ipc.open_stream(as_arrow.content).schema.metadata
    assert json.loads(metadata[b"conflicts"]) == ["2.04E+11"]
    assert len(as_csv.text.splitlines()) == 4
    assert [reply.headers["chartwise-recorded"] for reply in replies] == ["false"] * 3
    assert n_records(model) == 1


def test_the_inference_protocol_reports_conflicts(model):
    def infer(**parameters):
        X = {"name": "X", "shape": [2, 3], "datatype": "FP64", "data": A + B}
        body = {"inputs": [X], "parameters": {"ids": ["a,b", "a,b"], **parameters}}
        return model.server.http.post(f"/v2/models/{model.name}/infer", json=body)

    assert expect(409, infer(record="required"))["code"] == "conflicting_prediction"
    parameters = expect(200, infer())["parameters"]
    assert (parameters["recorded"], json.loads(parameters["conflicts"])) == (False, ["a,b"])


def test_the_other_rows_are_recorded_and_each_row_is_counted(model):
    long = "long" * 100
    model.predict([long, "same"], [A, A])
    before = counts(model.server)

    reply = predict(model, ["twice", "same", "twice", long, "new", "twice"], [A, A, B, B, C, C])

    assert verdict(reply) == (False, ["twice", long])
    assert (counts(model.server) - before).tolist() == [3, 3]
    assert n_records(model) == 4
    assert verdict(predict(model, [long, "twice", "new"], [A, A, C])) == (True, None)


def test_a_refused_request_records_nothing(model):
    model.predict(["old"], [A])
    before = counts(model.server)

    assert "'old'" in refusal(model, ["new", "old"], [A, B])
    assert "'twice'" in refusal(model, ["new", "twice", "twice"], [A, A, B])

    assert n_records(model) == 1
    assert (counts(model.server) - before).tolist() == [0, 5]
    assert predict(model, ["new", "twice", "old"], [C, C, A], record="required")["recorded"]


@pytest.mark.parametrize("place", [0, 999, 4499])
def test_a_conflict_is_found_anywhere_in_a_request_of_many_parts(model, place):
    """At 999, the id's two rows are in different parts."""
    ids, X = new_ids(4500), rows(4500)
    key = ids[hashed_order(ids)[place]]
    other = rows(1, seed=9)

    assert repr(key) in refusal(model, [*ids, key], X + other)
    assert n_records(model) == 0
    assert verdict(predict(model, [*ids, key], X + other)) == (False, [key])
    assert verdict(predict(model, ids, X, record="required")) == (True, None)
    assert repr(key) in refusal(model, [*new_ids(4500), key], X + other)
    assert n_records(model) == 4500


def test_of_answers_that_race_across_replicas_exactly_one_is_recorded(start, store):
    first = MonitoredModel(start(record_seconds=30), "risk", LOGISTIC)
    replicas = [first, first.on(start(record_seconds=30))]

    with ThreadPoolExecutor(8) as pool:
        for key in new_ids(10):
            sent = [
                pool.submit(predict, replicas[index % 2], [key], [row])
                for index, row in enumerate(rows(8))
            ]
            replies = [each.result() for each in sent]

            assert sorted(map(verdict, replies)) == [(False, [key])] * 7 + [(True, None)]
            stored = {row["id_key"]: row["value"] for row in store.rows()["predictions"]}
            assert [[stored[as_key(key)]]] == [r["probability"] for r in replies if r["recorded"]]

    first.configure(store_inputs=True)
    first.predict(["kept"], [A], segments={"site": ["east"]})
    refusal(replicas[1], ["other", "kept"], [A, B])
    replicas[1].predict(["kept"], [A], segments={"site": ["west"]}, record="required")
    (record,) = replicas[1].get("predictions", id="kept")["items"]
    assert (record["segments"], list(record["inputs"].values())) == ({"site": "east"}, A)
    assert n_records(first) == 11
    assert [row["n_rows"] for row in store.rows()["segments"]] == [1]


@pytest.mark.parametrize(
    ("spec", "y"),
    [
        (CHART | {"geometry": "simplex", "fallback": "abstain"}, labelled_rows()["y"]),
        (LOGISTIC, np.argmax(labelled_rows()["X"], axis=1).tolist()),
        ({"kind": "linear"}, [1e9 * row[0] for row in labelled_rows()["X"]]),
    ],
    ids=["abstentions", "many classes", "regression"],
)
def test_a_retry_is_no_conflict_even_if_it_rounds_differently(server, name, spec, y):
    model = MonitoredModel(server, name, spec, X=labelled_rows()["X"], y=y)
    ids, X = new_ids(900), np.array(rows(900, seed=4))
    first = predict(model, ids, X.tolist())
    assert (None in first.get("predicted", ())) == ("fallback" in spec)

    for again in (X, np.nextafter(X, 2)):
        assert verdict(predict(model, ids, again.tolist(), record="required")) == (True, None)

    moved = predict(model, ids, np.roll(X, 1, axis=0).tolist())
    answers = [np.array(r.get("probabilities", r.get("prediction")), float) for r in (first, moved)]
    differs = ~np.isclose(*answers, rtol=1e-9, atol=1e-12, equal_nan=True).reshape(900, -1)
    assert moved["conflicts"] == np.array(ids)[differs.any(axis=1)].tolist()
    assert n_records(model) == 900


def test_another_version_or_an_erasure_allows_another_answer(model):
    model.server.fit(model.name, LOGISTIC)
    model.predict(["a"], [A])

    assert verdict(predict(model, ["a"], [B], version=2)) == (True, None)
    assert verdict(predict(model, ["a"], [A])) == (True, None)
    assert verdict(predict(model, ["a"], [B], record="off")) == (False, None)
    model.erase(ids=["a"])
    assert verdict(predict(model, ["a"], [B])) == (True, None)


def test_a_shadow_records_only_the_rows_that_the_served_version_recorded(model):
    def shadow_rows():
        samples = model.server.samples("chartwise_shadow_rows_total", model=model.name)
        return {each.labels["result"]: each.value for each in samples}

    model.predict(["alone", "old", "second"], [A, A, B])
    model.server.fit(model.name, LOGISTIC, **labelled_rows(300))
    model.predict(["taken"], [C], version=2)
    expect(200, model.server.promote(model.name, 2, "shadow"))

    predict(model, ["alone"], [B])
    refusal(model, ["refused", "old"], [A, B])
    predict(model, ["old", "second", "second", "new", "new", "taken"], [B, A, B, A, B, A])

    eventually(lambda: shadow_rows() == {"recorded": 2, "conflict": 1})
    assert n_records(model, version=2) == 3
    model.label(["alone", "old", "second", "new"], [1] * 4)
    comparison = model.get("comparison", against=2)
    assert (comparison["n"], comparison["difference"]) == (2, pytest.approx(0, abs=1e-12))


@pytest.fixture
def commit(store):
    """Writes batches of `(ids, probabilities, options)` together, and gives their conflicts."""
    database = {name: value for name, value in store.settings.items() if name == "database_url"}
    services = Services(Settings(data_dir=str(store.settings["data_dir"]), **database))
    with closing(services.database):
        services.prepare_database()
        X = labelled_rows()["X"]
        model = chartwise.fit(LOGISTIC, X, np.argmax(X, axis=1))
        services.versions.add("risk", model, "")
        (entry,) = services.catalog.refresh_model("risk").entries.values()

        def batch(ids, probabilities, options):
            outputs = model.predict(rows(len(ids))) | {"probabilities": np.array(probabilities)}
            return PredictionBatch(
                entry, clock.now(), outputs, ids, None, range(len(ids)), **options
            )

        def commit(*requests):
            batches = [batch(*request) for request in requests]
            write_batches(services.monitoring.store, batches)
            return [each.conflicts for each in batches]

        yield commit


def test_requests_that_share_a_commit_conflict_only_with_what_is_stored(commit, store):
    p, q = [0.7, 0.2, 0.1], [0.6, 0.3, 0.1]

    conflicts = commit(
        (["a"], [p], {}),
        (["b", "a"], [p, q], {"is_atomic": True}),
        (["b"], [p], {"is_dry_run": True}),
        (["b", "a"], [q, p], {"is_atomic": True}),
        (["b", "c"], [p, p], {}),
    )

    assert conflicts == [[], [1], [], [], [0]]
    stored = {row["id_key"]: row["value"] for row in store.rows()["predictions"]}
    assert stored == {as_key("a"): 0.7, as_key("b"): 0.6, as_key("c"): 0.7}


def test_another_top_label_is_a_conflict_unless_the_two_tie(commit):
    ids, above = ["clear", "tied"], np.nextafter(0.4, 1)
    commit((ids, [[0.7, 0.2, 0.1], [above, 0.4, 0.2]], {}))

    assert commit((ids, [[0.2, 0.7, 0.1], [0.4, above, 0.2]], {})) == [[0]]
