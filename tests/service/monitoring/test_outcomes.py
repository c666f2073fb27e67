import time
from datetime import UTC, datetime

import numpy as np
import pytest
from scipy.special import logit

from tests.components import eventually
from tests.service.monitoring.monitored import LOGISTIC, MonitoredModel, new_ids, outcomes, rows
from tests.service.running import CHART, expect, expect_problem, labelled_rows


def test_an_outcome_finds_its_version_across_replicas_and_restarts(start):
    first = MonitoredModel(start(), "risk", LOGISTIC)
    p = first.predict(["a", "b", "c"])
    first.server.fit("risk", LOGISTIC, **labelled_rows(seed=1))
    expect(200, first.server.promote("risk", 2))
    first.server.kill()
    second = first.on(start(fit_workers=0))

    assert second.label(["b"], [1]) == {"accepted": 1, "repeated": 0, "unknown": []}
    assert second.label(["b", "z"], [True, True]) == {
        "accepted": 0,
        "repeated": 1,
        "unknown": ["z"],
    }
    reply = second.send("POST", "outcomes", {"ids": ["a", "b"], "y": [0, 0]})
    assert "'b'" in expect_problem(409, "conflicting_outcome", reply)

    report = second.get(version=1)
    assert (report["n"], report["pending"], report["brier"]) == (1, 2, (p[1] - 1) ** 2)
    assert second.get()["n"] == second.get()["pending"] == 0


def test_a_pending_prediction_counts_against_coverage(model):
    at_zero, at_one = logit(model.predict(["x", "y"], [[0, 0, 0], [1, 0, 0]]))
    model.erase(ids=["x", "y"])
    X = [[(logit(p) - at_zero) / (at_one - at_zero), 0, 0] for p in (0.2, 0.6, 0.9)]
    model.predict(["a", "b", "c"], X)
    model.label(["a", "c"], [0, 1])

    report = model.get()

    assert (report["n"], report["brier"], report["coverage"]) == (2, pytest.approx(0.025), 2 / 3)


def test_the_report_is_that_of_evaluate_with_abstentions_apart(server, name):
    spec = CHART | {"geometry": "simplex", "fallback": "abstain"}
    model, ids, held_out = (
        MonitoredModel(server, name, spec),
        new_ids(9000),
        labelled_rows(9000, seed=4),
    )
    p = model.predict(ids, held_out["X"])
    assert 0 < np.isnan(p).sum() < len(p)
    assert model.get()["pending"] == np.isfinite(p).sum()
    model.label(ids, held_out["y"])

    report, expected = model.get(), server.use(name, "evaluate", **held_out)

    for field in ("n", "brier", "log_loss", "auc", "miscalibration", "slope", "ece"):
        assert report[field] == pytest.approx(expected[field], rel=1e-9)
    assert report["by_status"].keys() == expected["by_status"].keys()
    for status, figures in expected["by_status"].items():
        assert report["by_status"][status] == pytest.approx(figures)
    assert report["alarm"]["n"] == report["n"]
    assert model.get("drift")["signals"]["fallback"]["observed"] == np.isnan(p).mean()


def test_the_first_record_of_an_id_stands(model):
    first = model.server.use(model.name, "predict", X=rows(2), ids=["a", "a"])
    later = model.server.use(model.name, "predict", X=rows(1, seed=7), ids=["a"])
    assert first["conflicts"] == later["conflicts"] == ["a"]
    p = first["probability"]
    assert model.label(["a", "a"], [1, 1]) == {"accepted": 1, "repeated": 1, "unknown": []}

    assert (model.get()["n"], model.get()["brier"]) == (1, (p[0] - 1) ** 2)


def test_any_text_is_an_id(model):
    ids = [
        "a\0b",
        "a\0c",
        "a",
        "'\"; --%s?",
        "naïve 🦠",
        "x" * 50_000 + "1",
        "x" * 50_000 + "2",
        "7",
    ]
    model.predict(ids, groups=ids[::-1])

    assert model.label([*ids[:-1], 7], [1] * 8)["accepted"] == 8
    assert model.get()["alarm"]["n"] == 8
    assert model.erase(groups=ids[5:7])["predictions"] == 2


def test_a_prediction_made_after_its_outcome_stays_out(model):
    model.predict(["known"])
    model.label(["known"], [1])
    model.server.fit(model.name, LOGISTIC)
    model.predict(["known", "fresh"], version=2)
    model.label(["known", "fresh"], [0, 0], overwrite=True)

    report = model.get(version=2)

    assert (report["n"], report["pending"], report["alarm"]["n"]) == (1, 0, 1)
    assert "after their outcome" in report["notes"][0]


def test_a_contradiction_rejects_the_whole_of_a_large_batch(model):
    model.predict(ids := new_ids(4500))
    model.label(ids[-1:], [1])

    reply = model.send("POST", "outcomes", {"ids": ids, "y": [0] * len(ids)})

    expect_problem(409, "conflicting_outcome", reply)
    assert model.get()["n"] == 1


def test_outcomes_may_come_as_a_file(model):
    model.predict(["007", "7"])
    reply = model.server.http.post(
        f"/v1/models/{model.name}/outcomes?id=visit&target=ill",
        content="visit,ill\r\n007,1\r\n7,0\r\n",
        headers={"Content-Type": "text/csv"},
    )
    assert expect(200, reply)["accepted"] == 2


def test_many_classes_are_evaluated_on_the_top_label(server, name):
    X = rows(200)
    y = [["low", "mid", "high"][int(3 * row[0] * 0.999)] for row in X]
    model, ids = MonitoredModel(server, name, {"kind": "discriminant"}, X=X, y=y), new_ids(200)
    model.predict(ids, X)
    model.label(ids, y := y[:150] + y[:50])

    assert model.get()["brier"] == pytest.approx(server.use(name, "evaluate", X=X, y=y)["brier"])


def test_a_regression_is_recorded_and_compared_but_has_no_alarm(server, name):
    X = np.array(rows(50))
    model = MonitoredModel(
        server, name, {"kind": "linear"}, X=X.tolist(), y=(100 * X[:, 0]).tolist()
    )
    server.fit(name, {"kind": "linear"}, X=X.tolist(), y=(100 * X[:, 0] + 3).tolist())
    ids = new_ids(50)
    for version in (1, 2):
        model.predict(ids, version=version)
    model.label(ids, 100 * X[:, 0])

    assert model.get("comparison", version=2, against=1)["difference"] == pytest.approx(9)
    assert model.get("drift")["n"] == 50
    for method, route in [("POST", "recalibrate"), ("POST", "alarm/reset")]:
        expect_problem(422, "unsupported_operation", model.send(method, route))
    expect_problem(
        422, "invalid_target", model.send("POST", "outcomes", {"ids": ["a"], "y": ["x"]})
    )
    model.configure(retention=0.01)
    eventually(lambda: model.get("drift")["n"] == 0)
    assert model.gauge("alarm") is None


def test_a_time_range_selects_by_the_time_of_prediction(model):
    early = model.predict(early_ids := new_ids(30))
    time.sleep(0.01)
    between = datetime.now(UTC)
    model.traffic(20)
    model.label(early_ids, outcomes(early))

    assert model.get(since=between.isoformat())["n"] == 20
    assert model.get(until=f"{between:%Y-%m-%d %H:%M:%S.%f}")["n"] == 30
    assert model.get(since="2020-01-01")["n"] == 50
    assert model.get(min_age=3600)["n"] == 0
    unescaped = f"/v1/models/{model.name}/calibration?since={between.isoformat()}"
    assert expect(200, model.server.http.get(unescaped))["n"] == 20
    periods = model.get("calibration/history", periods=2)["periods"]
    assert len(periods) <= 2
    assert sum(p["n"] * (p["brier"] or 0) for p in periods) == pytest.approx(
        50 * model.get()["brier"]
    )


@pytest.mark.setups("folder")
def test_bad_requests_name_their_cause(model):
    model.predict(["a"])
    for status, named, method, route, body, query in [
        (422, "'yes'", "POST", "outcomes", {"ids": ["a"], "y": ["yes"]}, {}),
        (422, "classes", "POST", "outcomes", {"ids": ["a"], "y": [2]}, {}),
        (422, "missing", "POST", "outcomes", {"ids": ["a"], "y": [None]}, {}),
        (409, "Row 0 and row 1", "POST", "outcomes", {"ids": ["a", "a"], "y": [0, 1]}, {}),
        (422, "since", "GET", "calibration", None, {"since": "yesterday"}),
        (422, "later", "GET", "drift", None, {"since": "2030-01-01", "until": "2020-01-01"}),
        (422, "min_age", "GET", "calibration", None, {"min_age": "nan"}),
        (404, "9", "GET", "calibration", None, {"version": 9}),
        (422, "against", "GET", "comparison", None, {}),
        (422, "window", "PUT", "monitoring", {"window": 0}, {}),
        (422, "widow", "PUT", "monitoring", {"widow": 5}, {}),
        (422, "?version=", "POST", "alarm/reset", {"version": 2}, {}),
        (422, "?version=", "POST", "recalibrate", {"version": 2}, {}),
        (422, "'alias'", "POST", "alarm/reset", {"alias": "shadow"}, {}),
        (422, "exactly one", "POST", "erasures", {}, {}),
        (422, "50 outcomes", "POST", "recalibrate", {"since": "2020-01-01"}, {}),
    ]:
        assert named in expect(status, model.send(method, route, body, **query))["detail"]
    assert model.get(since="0001-01-01", until="9999-12-31")["pending"] == 1
    nobody = MonitoredModel(model.server, "nobody")
    expect_problem(404, "model_not_found", nobody.send("PUT", "monitoring", {}))


@pytest.mark.setups("folder")
def test_only_a_manage_key_overwrites(start):
    server = start(api_keys="manage:m,predict:p")
    server.http.headers["Authorization"] = "Bearer m"
    model = MonitoredModel(server, "risk", LOGISTIC)
    server.http.headers["Authorization"] = "Bearer p"
    (key,), _, (y,) = model.traffic(1)

    reply = model.send("POST", "outcomes", {"ids": [key], "y": [1 - int(y)], "overwrite": True})

    expect_problem(403, "scope_too_small", reply)


def test_the_outcomes_of_a_deleted_version_go_with_it_at_once(model):
    model.server.fit(model.name, LOGISTIC)
    model.predict(["a"])
    model.label(["a"], [1])
    expect(204, model.send("DELETE", "versions/1", force="true"))
    model.predict(["a"], version=2)

    assert model.label(["a"], [0])["accepted"] == 1
    assert model.get(version=2)["n"] == 1


@pytest.mark.parametrize("since", ["2027", "1798761600", "last week"])
def test_a_time_that_is_not_plainly_one_is_refused(server, name, since):
    server.fit(name)
    reply = server.http.get(f"/v1/models/{name}/calibration", params={"since": since})
    assert since in expect_problem(422, "invalid_input", reply)
