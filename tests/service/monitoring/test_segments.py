import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix

from chartwise.calibration import Alarm, StreamAlarm, hashed_order
from tests.components import eventually
from tests.core.supervised.test_external import EXTERNAL, draw
from tests.service.cli.test_remote import run
from tests.service.monitoring import test_regression as regression
from tests.service.monitoring.monitored import LOGISTIC, MonitoredModel, new_ids, outcomes, rows
from tests.service.running import expect, labelled_rows

HOSTILE = ["'); DROP TABLE segments; --", '"},x="1"} 1\n# ?%s', "nul\0\\", "=1+1", "<b>é</b>"]


def opposite_sites(model, n=2400, seed=1):
    """Too low in the east and too high in the west, by amounts that cancel."""
    ids, site = new_ids(n), np.resize(["east", "west", "north"], n)
    p = model.predict(ids, seed=seed, segments={"site": site.tolist()})
    chance = p + np.resize([0.6, -0.6, 0], n) * np.minimum(p, 1 - p)
    return ids, site, p, (np.random.default_rng(seed).random(n) < chance).astype(int)


def numeric_sites(server, name):
    """A model of a number, whose predictions are too low in the east only."""
    model, (X, y), ids = regression.fitted(server, name), regression.draw(600, 1), new_ids(600)
    site = np.resize(["east", "west"], len(ids))
    y += 3 * (site == "east")
    model.configure(store_inputs=True)
    model.predict(ids, X, segments={"site": site.tolist()})
    model.label(ids, y)
    return model, ids, site, np.array(X), y


def firing(model, **query):
    report = model.get(**query)
    return {each["value"]: each["alarm"]["direction"] for each in report["firing_segments"]}


def gauges(model, suffix=""):
    found = model.server.samples(f"chartwise_calibration_segment_alarm{suffix}", model=model.name)
    return {(each.labels["segment"], each.labels["value"]): each.value for each in found}


def send(model, segments, n=1, **query):
    body = {"X": rows(n), "ids": new_ids(n), "segments": segments}
    return model.send("POST", "predict", body, **query)


def test_opposite_errors_fire_on_every_replica_without_anyone_looking(start, store):
    model = MonitoredModel(start(), "risk", LOGISTIC)
    other = model.on(start())
    ids, site, p, y = opposite_sites(model)
    other.label(ids, y)

    expected = {("site", "east"): 1, ("site", "west"): 1, ("site", "north"): 0}
    eventually(lambda: gauges(model) == gauges(other) == expected)
    report = other.get(by="Site")
    assert not report["alarm"]["firing"]
    assert firing(model) == {"east": "too_low", "west": "too_high"}
    assert "by_segment" not in model.get()
    body = {"X": rows(len(ids)), "y": y.tolist(), "segments": {"site": site.tolist()}}
    evaluated = expect(200, model.send("POST", "evaluate", body))["by_segment"]["site"]
    assert list(report["by_segment"]["site"]) == list(evaluated)
    for value, part in report["by_segment"]["site"].items():
        assert part["brier"] == pytest.approx(np.mean((p - y)[site == value] ** 2))
        for name in ("n", "auc", "intercept", "slope", "out_of_support_share"):
            assert part[name] == pytest.approx(evaluated[value][name])

    expect(204, model.send("POST", "alarm/reset"))
    assert firing(other) == {}
    assert other.get(by="site")["by_segment"]["site"]["east"]["alarm"]["n"] == 0
    expect(204, model.server.http.delete("/v1/models/risk?force=true"))
    eventually(lambda: not any(map(store.rows().get, ("segments", "segment_checkpoints"))))
    eventually(lambda: not gauges(other))


def test_outcomes_in_any_order_give_the_evidence_of_one_pass(model):
    ids, site, p, y = opposite_sites(model, 9000)
    order = hashed_order(ids)
    for part in (order[6000:], order[:100], order[4500:6000], order[100:4500]):
        model.label([ids[row] for row in part], y[part])
        found = model.get(by="site")["by_segment"]["site"]

    for value, part in found.items():
        own = order[site[order] == value]
        status = StreamAlarm(Alarm(fires_at=4000)).update(p[own], y[own].astype(float)).status()
        assert (part["alarm"]["n"], part["alarm"]["firing"]) == (3000, status.firing)
        assert part["alarm"]["e_value"] == pytest.approx(status.e_value, rel=1e-6)


def test_corrected_outcomes_and_erasures_take_an_alarm_back(model):
    ids, site, p, y = opposite_sites(model)
    model.label(ids, y)
    assert firing(model).keys() == {"east", "west"}

    ids, east = np.array(ids), site == "east"
    model.label(ids[east].tolist(), outcomes(p[east]), overwrite=True)
    assert firing(model).keys() == {"west"}
    model.erase(ids=ids[site == "west"].tolist())
    assert firing(model) == {}
    assert list(model.get(by="site")["by_segment"]["site"]) == ["east", "north"]


def test_retention_keeps_the_evidence_and_forgets_values_without_records(model):
    ids, _, _, y = opposite_sites(model)
    model.label(ids, y)
    before, labelled_at = model.get(by="site")["by_segment"]["site"]["east"], time.time()
    time.sleep(4)
    model.predict(new_ids(1), segments={"site": ["east"]})
    model.configure(retention=time.time() - labelled_at)

    ((value, after),) = model.get(by="site")["by_segment"]["site"].items()
    assert (value, after["n"], after["alarm"]["firing"]) == ("east", 0, True)
    assert after["alarm"]["n"] == before["alarm"]["n"] == 800


def test_a_segment_fires_once_the_wait_for_its_missing_outcomes_ends(model):
    ids, site, _, y = opposite_sites(model, 4800)
    is_sent = np.random.default_rng(0).random(len(ids)) < 0.5
    model.label(np.array(ids)[is_sent].tolist(), y[is_sent])
    recorded_at = time.time()
    east = model.get(by="site")["by_segment"]["site"]["east"]
    assert east["waiting"]["behind"] and not east["alarm"]["firing"]

    # The wait ends later, so that only the scheduler can notice.
    model.configure(outcome_wait=time.time() - recorded_at + 6)
    eventually(lambda: gauges(model).get(("site", "east")) == 1, seconds=30)
    east = model.get(by="site")["by_segment"]["site"]["east"]
    assert east["waiting"]["passed_over"] == np.sum(~is_sent & (site == "east"))
    assert east["waiting"]["behind"] is None


def test_a_model_of_a_number_has_errors_by_segment_and_a_log(server, name):
    model, ids, site, X, y = numeric_sites(server, name)

    parts = model.get(by="site")["by_segment"]["site"]
    for value, part in parts.items():
        own = site == value
        assert regression.figures(part) == regression.expected(model, X[own].tolist(), y[own])
        assert part["n"] == part["n_intervals"] == 300 and "alarm" not in part
    assert "too low" in parts["east"]["faults"][0]
    assert not any("too low" in fault for fault in parts["west"]["faults"])
    (record,) = model.get("predictions", id=ids[0])["items"]
    (prediction,) = server.use(name, "predict", X=X[:1].tolist())["prediction"]
    assert record["prediction"] == pytest.approx(prediction) and record["probability"] is None
    assert (record["outcome"], record["segments"]) == (y[0], {"site": "east"})
    assert list(record["inputs"].values()) == X[0].tolist()
    assert model.get("drift")["n_counted"] >= len(ids)
    printed = run(server.url, "calibration", name, "--by", "site").output
    assert "site=east: The predictions are too low" in printed

    model.erase(ids=np.array(ids)[site == "east"].tolist())
    assert model.get(by="site")["by_segment"]["site"] == {"west": parts["west"]}
    eventually(lambda: model.gauge("interval_outcomes") == 300)


def test_segments_of_many_classes_have_figures_by_class(server, name):
    (P, y), ids, site = draw(3), new_ids(400), np.resize(["east", "west"], 400)
    model = MonitoredModel(server, name, EXTERNAL, X=P.tolist(), y=y.tolist())
    model.predict(ids, P.tolist(), segments={"site": site.tolist()})
    model.label(ids, y)

    for value, part in model.get(by="site")["by_segment"]["site"].items():
        counts = confusion_matrix(y[site == value], P[site == value].argmax(axis=1))
        assert part["confusion"] == counts.tolist()
        assert [each["n"] for each in part["by_class"]] == counts.sum(axis=1).tolist()
    # An external model's columns are its probabilities.
    assert len(model.get("drift")["columns"]) == 3


def test_names_and_values_stay_text(model):
    name = HOSTILE[1]
    model.traffic(len(HOSTILE) + 1, segments={name: [*HOSTILE, None]})
    model.traffic(1, segments={f" {name.upper()}": [HOSTILE[0].lower()]})

    report = model.get(by=name)
    counts = {value: part["n"] for value, part in report["by_segment"][name].items()}
    assert counts == dict.fromkeys(HOSTILE, 1) | {HOSTILE[0]: 2}
    assert "in none of its segments: 1 here" in report["notes"][-1]
    eventually(lambda: gauges(model, "_pairs") == {(name, v): n for v, n in counts.items()})


def test_too_many_names_or_values_are_refused_and_nothing_is_recorded(model):
    ids = new_ids(199)
    model.predict(ids, segments={"site": list(range(199))})

    refusal = expect(422, send(model, {"site": [0] * 2498 + ["a", "b"]}, 2500))
    assert (refusal["code"], refusal["column"]) == ("too_many_segments", "site")
    assert "has 199 segment values" in refusal["detail"]
    assert model.get()["pending"] == 199
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda value: send(model, {"site": [value]}), "abcd")
        assert sorted(each.status_code for each in replies) == [200, 422, 422, 422]
    expect(200, send(model, {"site": [7.0]}))

    model.erase(ids=ids[10:])
    expect(200, send(model, {name: ["x"] for name in "abcdefg"}))
    assert "limit of 8" in expect(422, send(model, {"h": ["x"]}))["detail"]


@pytest.mark.setups("folder")
def test_bad_segments_are_refused(model):
    for segments, code in [
        ({"site": ["a", "b"]}, "wrong_length"),
        ({"site": ["a" * 201]}, "invalid_segments"),
        ({"site": ["a"], "Site": ["b"]}, "invalid_segments"),
        ({"": ["a"]}, "invalid_segments"),
    ]:
        assert expect(422, send(model, segments))["code"] == code
    unnamed = model.send("POST", "predict", {"X": rows(1), "segments": {"site": ["a"]}})
    assert "need ids" in expect(422, unnamed)["detail"]
    assert expect(422, model.send("GET", "calibration", by="site"))["code"] == "unknown_segment"


def test_files_tensors_and_shadows_record_segments(server, name):
    model = MonitoredModel(server, name, LOGISTIC, **labelled_rows(), features=["a", "b", "c"])
    expect(200, server.promote(name, server.fit(name, LOGISTIC)["version"], "shadow"))
    frame = pd.DataFrame({"key": ["f1", "f2"], "a": [1, 2], "b": 1, "c": 1, "site": ["007", "x"]})
    query = {"id": "key", "segment": ["site", "a"]}
    url = f"/v1/models/{name}/predict"
    expect(200, server.http.post(url, params=query, content=frame.to_csv(index=False)))
    tensor = {"name": "X", "shape": [1, 3], "datatype": "FP64", "data": [1, 1, 1]}
    for key, segments in (("t1", {"site": ["y"]}), ("t2", json.dumps({"site": ["z"]}))):
        body = {"inputs": [tensor], "parameters": {"ids": [key], "segments": segments}}
        expect(200, server.http.post(f"/v2/models/{name}/infer", json=body))

    def recorded(version):
        return {r["id"]: r["segments"] for r in model.get("predictions", version=version)["items"]}

    assert recorded(1) == {
        "f1": {"site": "007", "a": "1"},
        "f2": {"site": "x", "a": "2"},
        "t1": {"site": "y"},
        "t2": {"site": "z"},
    }
    eventually(lambda: recorded(2) == recorded(1))
