import numpy as np
import pytest

import chartwise
from chartwise import InvalidInput
from chartwise.supervised.validation import is_overconfident


def test_a_classifier_that_is_far_too_sure_says_so():
    random = np.random.default_rng(1)
    X = random.normal(size=(300, 60))
    y = X[:, 0] + random.normal(0, 0.3, 300) > 0
    reckless, tuned = (chartwise.fit({"kind": "logistic", "ridge": r}, X, y) for r in (1e-3, None))
    assert reckless.summary()["validation"]["slope"] < 0.5
    assert "too near 0 and 1" in reckless.warnings[-1]
    assert tuned.warnings == ()


@pytest.mark.parametrize(
    ("kind", "y", "message"),
    [
        ("linear", ["a", "b", "a"], "y is text"),
        ("linear", None, "needs outcomes"),
        ("logistic", [1, 1, 1], "single class"),
        ("logistic", [0, 1, 1], "two folds or more"),
    ],
)
def test_refusals_name_the_cause(kind, y, message):
    with pytest.raises(InvalidInput, match=message):
        chartwise.fit({"kind": kind}, [[0], [1], [2]], y)


@pytest.mark.parametrize("kind", ["linear", "logistic"])
@pytest.mark.parametrize("unit", [1e10, 1e18])
def test_one_huge_column_does_not_hide_the_others_in_a_wide_fit(kind, unit):
    X, y = np.random.default_rng(0).normal(size=(30, 80)), np.arange(30) % 2
    # From a unit of a thousand up, the column is as good as free of the ridge.
    expected, got = (
        chartwise.fit({"kind": kind, "ridge": 1}, X * units, y).fitted()["coefficients"] * units
        for units in (np.r_[np.ones(79), 1e3], np.r_[np.ones(79), unit])
    )
    np.testing.assert_allclose(got, expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["linear", "logistic"])
@pytest.mark.parametrize("shape", [(150, 6), (30, 80)])
def test_a_default_fit_does_not_depend_on_units(kind, shape):
    random = np.random.default_rng(0)
    X, units = random.normal(size=shape), 10 ** random.uniform(-6, 6, shape[1])
    X[:, 1], X[:, 2] = X[:, 1] > 1, 0.1
    y = 1.0 * (X[:, 0] + X[:, 1] + random.normal(size=len(X)) > 0)
    plain, scaled = (chartwise.fit({"kind": kind}, table, y) for table in (X, X * units))
    expected = plain.fitted()["coefficients"]
    np.testing.assert_allclose(scaled.fitted()["coefficients"] * units, expected, atol=1e-6)
    assert scaled.summary()["intercept"] == pytest.approx(plain.summary()["intercept"], abs=1e-6)


def test_nearly_equal_probabilities_are_not_too_extreme():
    X, y = np.random.default_rng(0).normal(size=(200, 3)), np.arange(200) < 105
    report = chartwise.fit({"kind": "logistic", "ridge": 1e4}, X, y).summary()["validation"]
    assert report["slope"] < 0.5 and report["log_odds_sd"] < 0.01
    assert not is_overconfident(report["n"], report["slope"], report["log_odds_sd"])
    assert is_overconfident(report["n"], report["slope"], 1.0)
