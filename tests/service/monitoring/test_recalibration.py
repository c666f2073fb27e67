from datetime import UTC, datetime

import numpy as np
import pytest

from tests.components import eventually
from tests.service.monitoring.monitored import LOGISTIC, MonitoredModel, new_ids, outcomes, rows
from tests.service.running import expect, expect_problem, labelled_rows


def test_a_shadow_gathers_evidence_even_if_the_outcomes_come_first(model):
    model.traffic(600, shift=1.5)
    version = expect(201, model.send("POST", "recalibrate"))
    check = version["summary"]["recalibrated"]
    assert (version["version"], version["aliases"], check["n"]) == (2, [], 600)
    assert check["change"]["upper"] < 0
    expect(200, model.server.promote(model.name, 2, "shadow"))

    ids, p, y = zip(*(model.traffic(50, shift=1.5, seed=s) for s in range(10, 20)), strict=True)
    model.predict(ids[0], seed=10)
    eventually(lambda: model.get(version="shadow")["n"] == 500)

    X = [row for seed in range(10, 20) for row in rows(50, seed)]
    recalibrated = np.array(
        model.server.use(model.name, "predict", {"version": 2}, X=X)["probability"]
    )
    p, y = np.concatenate(p), np.concatenate(y)
    comparison = model.get("comparison", version="shadow", against="production")
    assert (comparison["n"], comparison["version"], comparison["against"]) == (500, 2, 1)
    assert comparison["difference"] == pytest.approx(
        np.mean((recalibrated - y) ** 2 - (p - y) ** 2)
    )
    assert comparison["lower"] < comparison["difference"] < comparison["upper"] < 0
    assert model.get(version="shadow")["alarm"]["n"] == 500


@pytest.mark.setups("folder")
def test_a_shadow_that_cannot_take_the_rows_harms_no_request(model):
    def failed():
        labels = {"model": model.name, "result": "failed"}
        return [
            each.value for each in model.server.samples("chartwise_shadow_rows_total", **labels)
        ]

    model.server.fit(model.name, LOGISTIC, **labelled_rows(n_columns=5))
    expect(200, model.server.promote(model.name, 2, "shadow"))

    model.traffic(3)

    eventually(lambda: failed() == [3])
    assert model.get("comparison", against=2)["n"] == 0
    expect(204, model.server.http.delete(f"/v1/models/{model.name}?force=true"))
    eventually(lambda: failed() == [])


@pytest.mark.setups("folder")
def test_repeated_subjects_widen_the_comparison_and_stay_together_in_recalibration(model):
    model.server.fit(model.name, LOGISTIC, **labelled_rows(seed=3))
    widths = []
    for copies, since in ((1, None), (9, "later")):
        ids, groups = new_ids(60 * copies), [f"{since}-{row}" for row in range(60)] * copies
        for version in (2, 1):
            p = model.predict(ids, rows(60) * copies, version, groups=groups)
        model.label(ids, np.tile(outcomes(p[:60]), copies))
        comparison = model.get("comparison", against=2)
        widths.append(comparison["upper"] - comparison["lower"])

    assert widths[1] > 0.8 * widths[0]
    first, second = (expect(201, model.send("POST", "recalibrate", {})) for _ in range(2))
    assert first["digest"] == second["digest"]


def test_versions_with_other_classes_each_get_their_own_outcomes(server, name):
    training = labelled_rows()
    words = [["no", "yes"][y] for y in training["y"]]
    model = MonitoredModel(server, name, LOGISTIC, **training)
    server.fit(name, LOGISTIC | {"positive": "no"}, X=training["X"], y=words)
    model.predict(["both", "first"])
    p = model.predict(["both"], version=2)

    assert model.label(["both"], ["no"])["accepted"] == 1

    assert model.get(version=2)["brier"] == (p[0] - 1) ** 2
    assert (model.get()["n"], model.get()["pending"]) == (0, 1)
    expect(422, model.send("POST", "outcomes", {"ids": ["first"], "y": ["no"]}))
    expect(422, model.send("GET", "comparison", against=2))


@pytest.mark.setups("folder")
def test_positives_that_are_reported_early_do_not_bias_a_recalibration(model):
    def recalibrated(**fields):
        return expect(201, model.send("POST", "recalibrate", fields))["summary"]["recalibrated"]

    model.predict(["never-labelled"])
    model.traffic(3000)
    since = datetime.now(UTC).isoformat()
    y = outcomes(model.predict(ids := new_ids(3000), seed=5))
    model.label(np.array(ids)[y == 1].tolist(), y[y == 1])

    settled, everything = recalibrated(), recalibrated(min_age=0)

    assert 3000 <= settled["n"] < 3200 and abs(settled["intercept"]) < 0.15
    assert everything["n"] == 3000 + y.sum() and everything["intercept"] > 0.5
    reply = model.send("POST", "recalibrate", {"since": since})
    assert "min_age" in expect_problem(422, "too_few_outcomes", reply)
    assert model.get("comparison", against=1)["coverage"] == model.get()["coverage"] < 0.9


@pytest.mark.setups("folder")
def test_among_many_classes_a_version_that_knows_nothing_compares_worse(server, name):
    random = np.random.default_rng(0)
    y = random.integers(6, size=1200)
    X = (y[:, None] + random.normal(size=(1200, 2))).tolist()
    labels = np.array(list("abcdef"))[y]
    model = MonitoredModel(server, name, {"kind": "discriminant"}, X=X, y=labels.tolist())
    noise = random.normal(scale=1000, size=(1200, 2)).tolist()
    server.fit(name, {"kind": "discriminant"}, X=noise, y=labels.tolist())
    ids = new_ids(1200)
    for version in (1, 2):
        model.predict(ids, X, version)
    model.label(ids, labels)

    comparison = model.get("comparison", version=2, against=1)

    assert model.get(version=2)["brier"] < model.get(version=1)["brier"]
    assert comparison["lower"] > 0
    assert comparison["brier"] == pytest.approx((1 - 1 / 6) / 2, abs=0.01)


@pytest.mark.setups("folder")
def test_a_shadow_with_its_columns_in_another_order_reads_rows_as_they_were_meant(server, name):
    training = labelled_rows(300)
    model = MonitoredModel(server, name, LOGISTIC, features=["a", "b", "c"], **training)
    backwards = [row[::-1] for row in training["X"]]
    server.fit(name, LOGISTIC, features=["c", "b", "a"], X=backwards, y=training["y"])
    expect(200, server.promote(name, 2, "shadow"))

    model.traffic(50)

    eventually(lambda: model.get(version=2)["n"] == 50)
    assert model.get("comparison", against=2)["difference"] == pytest.approx(0, abs=1e-9)
