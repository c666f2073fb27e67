import msgspec
import numpy as np
import pytest
from scipy.special import expit, logit

import chartwise
from chartwise import InvalidInput
from chartwise.calibration import LogisticMap
from chartwise.data.labels import Classes
from chartwise.evaluation import monitored
from chartwise.recalibration import fit_recalibration
from tests.core.samples import CHART, clouds, logistic_rows, reloaded

BROAD_CHART = CHART | {"support_size": 300, "dimension": 2}
SPECS = [
    BROAD_CHART,
    {"kind": "logistic", "positive": 0, "threshold": 0.3},
    {"kind": "discriminant", "method": "fisher"},
    {"kind": "pipeline", "steps": [{"kind": "pca"}, {"kind": "logistic", "threshold": 0.3}]},
]


def recalibrate(model, X, y):
    p, labels = monitored(model.predict(X))
    return model.recalibrated(fit_recalibration(p, (labels == y).astype(float)))


def with_map(line):
    check = fit_recalibration(np.linspace(0.1, 0.9, 60), np.arange(60.0) % 2)
    return msgspec.structs.replace(check, map=line)


def mapped(model, line):
    return model.recalibrated(with_map(line))


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec["kind"])
def test_any_classifier_is_mended_and_stays_an_ordinary_model(spec):
    model = chartwise.fit(spec, *logistic_rows(1000))
    mended = reloaded(recalibrate(model, *logistic_rows(2000, seed=1, shift=1)))
    X, y = logistic_rows(1000, seed=2, shift=1)
    assert model.evaluate(X, y)["alarm"]["firing"]
    assert abs(mended.evaluate(X, y)["intercept"]) < 0.25
    assert (mended.spec, mended.warnings) == (model.spec, ())
    summary, reply = mended.summary(), mended.predict(X)
    assert summary["validation"]["brier"] < summary["recalibrated"]["before"]["brier"]
    chosen = reply["probability"] >= model.fit.classifier_spec.threshold
    assert ((reply["predicted"] == reply["positive"]) == chosen).all()


def test_maps_compose():
    X, y = logistic_rows(200)
    model = chartwise.fit({"kind": "logistic"}, X, y)
    twice = mapped(mapped(model, LogisticMap(1, 2)), LogisticMap(-0.5, 0.3))
    expected = expit(-0.5 + 0.3 * (1 + 2 * logit(model.predict(X)["probability"])))
    np.testing.assert_allclose(twice.predict(X)["probability"], expected)


@pytest.mark.parametrize("slope", [2.0, -0.5])
def test_intervals_and_explanations_follow_the_map(slope):
    classes, line = Classes((0, 1), 1), LogisticMap(1.0, slope)
    reply = classes.outputs(np.array([[0.6, 0.4]])) | {
        "lower": np.array([0.2]),
        "upper": np.array([0.7]),
        "explanation": {"columns": np.array([["a"]], dtype=object), "slopes": np.array([[3.0]])},
    }
    new = with_map(line).apply(reply, classes, 0.5)
    assert [*new["lower"], *new["upper"]] == pytest.approx(
        sorted(expit(1 + slope * logit([0.2, 0.7])))
    )
    assert new["explanation"]["slopes"].tolist() == [[3 * slope]]
    assert new["explanation"]["columns"].tolist() == [["a"]]


@pytest.mark.parametrize("intercept", [-9, -1, 2])
def test_many_classes_keep_their_top_label(intercept):
    X, y = clouds(200, n_classes=4)
    model = chartwise.fit({"kind": "discriminant"}, X, y)
    line = LogisticMap(intercept, 0.5)
    old, new = model.predict(X), mapped(model, line).predict(X)
    assert new["predicted"].tolist() == old["predicted"].tolist()
    assert new["probabilities"].min() >= 0
    np.testing.assert_allclose(new["probabilities"].sum(axis=1), 1)
    expected = np.maximum(line.probability(monitored(old)[0]), 0.25)
    np.testing.assert_allclose(monitored(new)[0], expected)


def test_the_check_is_held_out_so_a_calibrated_model_shows_no_gain():
    random, changes = np.random.default_rng(0), []
    for _ in range(20):
        p = random.uniform(0.1, 0.9, 60)
        check = fit_recalibration(p, (random.random(60) < p).astype(float))
        changes.append(check.change.difference)
    assert np.mean(changes) > 0
    assert "did not clearly lower" in check.warnings[0]


@pytest.mark.parametrize("y", [np.arange(20.0) % 2, np.arange(200) < 2, np.zeros(0)])
def test_too_few_outcomes_are_refused(y):
    with pytest.raises(InvalidInput, match="needs 50 outcomes"):
        fit_recalibration(np.full(len(y), 0.4), y.astype(float))
