import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import chartwise
from chartwise import InvalidInput
from tests.core.samples import clouds, logistic_rows, reloaded

SHAPES = [(150, 5), (30, 80)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("ridge", [0.0, 3.0])
def test_linear_agrees_with_scikit_learn(shape, ridge):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=shape), random.uniform(0.5, 3, shape[0])
    y = X[:, 0] + random.normal(size=shape[0])
    model = reloaded(chartwise.fit({"kind": "linear", "ridge": ridge}, X, y, weights=weights))
    peer = Ridge(ridge or 1e-10, solver="svd").fit(X, y, weights)
    np.testing.assert_allclose(model.fitted()["coefficients"], peer.coef_, atol=1e-7)
    assert model.summary()["intercept"] == pytest.approx(peer.intercept_)
    np.testing.assert_allclose(model.predict(X + 1)["prediction"], peer.predict(X + 1), atol=1e-6)


def test_linear_copes_with_units_offsets_copies_and_constants():
    a, b = np.random.default_rng(0).normal(size=(2, 50))
    X = np.column_stack([1e12 * a, 1e-9 * b, 1e-9 * b, np.full(50, 0.1), a * b + 1e8])
    model = chartwise.fit({"kind": "linear"}, X, a + b + a * b)
    np.testing.assert_allclose(model.predict(X)["prediction"], a + b + a * b, atol=1e-6)
    assert model.summary()["validation"]["rmse"] < 1e-6


@pytest.mark.parametrize("shape", [*SHAPES, (700, 620)])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_logistic_agrees_with_scikit_learn(shape, n_classes):
    X, y = clouds(*shape, n_classes)
    X, weights = X / np.sqrt(shape[1]), np.random.default_rng(0).uniform(0, 3, len(y))
    model = reloaded(chartwise.fit({"kind": "logistic", "ridge": 2}, X, y, weights=weights))
    peer = LogisticRegression(C=0.5, solver="newton-cg", tol=1e-10).fit(X, y, weights)
    reply = model.predict(X)
    np.testing.assert_allclose(reply["probabilities"], peer.predict_proba(X), atol=1e-6)
    np.testing.assert_allclose(model.fitted()["coefficients"], peer.coef_.squeeze(), atol=1e-5)
    assert set(reply["diagnostics"]["status"]) == {"converged"}


def test_fractions_are_weighted_pairs_of_rows():
    X, _ = logistic_rows(40)
    y, spec = np.random.default_rng(0).random(40), {"kind": "logistic", "ridge": 1}
    pairs = chartwise.fit(spec, np.vstack([X, X]), [1] * 40 + [0] * 40, weights=np.r_[y, 1 - y])
    expected = pairs.predict(X)["probability"]
    np.testing.assert_allclose(chartwise.fit(spec, X, y).predict(X)["probability"], expected)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_separated_classes_without_a_ridge_say_that_they_did_not_converge(n_classes):
    X = np.arange(30.0)[:, None]
    model = chartwise.fit({"kind": "logistic", "ridge": 0}, X, np.arange(30) * n_classes // 30)
    assert model.predict(X)["diagnostics"]["status"][0] == "iteration_limit"
    assert "did not converge" in model.warnings[0]


def test_the_ridge_is_tuned_and_noise_shows_no_skill():
    X, y = logistic_rows(300)
    real, noise = (chartwise.fit({"kind": "logistic"}, X, v) for v in (y, np.arange(300) % 2))
    assert real.summary()["ridge"] <= 10 <= noise.summary()["ridge"]
    assert real.warnings == ()
    assert "no clear skill" in noise.warnings[0]


def test_a_classifier_that_is_far_too_sure_says_so():
    random = np.random.default_rng(1)
    X = random.normal(size=(300, 60))
    y = X[:, 0] + random.normal(0, 0.3, 300) > 0
    reckless, tuned = (chartwise.fit({"kind": "logistic", "ridge": r}, X, y) for r in (1e-3, None))
    assert reckless.summary()["validation"]["slope"] < 0.5
    assert "too near 0 and 1" in reckless.warnings[-1]
    assert tuned.warnings == ()


def test_groups_keep_a_subjects_rows_from_flattering_the_validation():
    random = np.random.default_rng(0)
    X = np.repeat(random.normal(size=(40, 60)), 4, axis=0) + random.normal(0, 0.01, (160, 60))
    groups = np.arange(160) // 4
    leaky, honest = (
        chartwise.fit({"kind": "logistic"}, X, groups % 2, groups=given).summary()["validation"]
        for given in (None, groups)
    )
    assert leaky["brier"] < 0.05 < 0.2 < honest["brier"]


def test_the_positive_class_decides_threshold_and_signs():
    X, y = logistic_rows(200)
    spec = {"kind": "logistic", "positive": "case", "threshold": 0.2}
    model = chartwise.fit(spec, X, np.where(y, "case", "control"))
    reply = model.predict(X)
    assert ((reply["predicted"] == "case") == (reply["probability"] >= 0.2)).all()
    assert model.fitted()["coefficients"][0] > 0


def test_compositional_rows_are_judged_by_their_proportions():
    X, y = clouds()
    model = chartwise.fit({"kind": "logistic", "geometry": "aitchison"}, np.exp(X), y)
    plain, scaled = (model.predict(total * np.exp(X))["probability"] for total in (1, 50))
    np.testing.assert_allclose(plain, scaled)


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


@pytest.mark.parametrize("n_classes", [2, 5])
def test_many_correlated_columns_reach_the_optimum(n_classes):
    random = np.random.default_rng(0)
    X = random.normal(size=(700, 620)) + random.normal(size=(700, 3)) @ random.normal(size=(3, 620))
    y = (X[:, :n_classes] + random.gumbel(size=(700, n_classes))).argmax(axis=1)
    model = chartwise.fit({"kind": "logistic", "ridge": 10, "folds": 2}, X, y)
    residuals = np.eye(n_classes)[y] - model.predict(X)["probabilities"]
    slopes = np.atleast_2d(model.fitted()["coefficients"])
    np.testing.assert_allclose(residuals.T[-len(slopes) :] @ X, 10 * slopes, atol=1e-4)


def test_a_linear_model_that_beats_the_mean_by_luck_warns():
    tables = np.random.default_rng(0).normal(size=(40, 60, 3))
    models = [chartwise.fit({"kind": "linear"}, table[:, 1:], table[:, 0]) for table in tables]
    figures = [model.summary()["validation"] for model in models]
    assert any(each["rmse"] < each["constant_rmse"] for each in figures)
    assert all("no clear skill" in model.warnings[0] for model in models)
    assert chartwise.fit({"kind": "linear"}, [[1], [2], [3], [4]], [2, 4, 6, 8]).warnings == ()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("n_classes", [2, 3])
def test_dependent_columns_without_a_ridge_keep_small_coefficients(seed, n_classes):
    random = np.random.default_rng(seed)
    X = random.normal(size=(900, 110)) + random.normal(size=(900, 2)) @ random.normal(size=(2, 110))
    X[:, 3] = X[:, 1] + X[:, 2]
    model = chartwise.fit({"kind": "logistic", "ridge": 0}, X, np.arange(900) % n_classes)
    assert model.summary()["converged"]
    assert np.abs(model.fitted()["coefficients"]).max() < 2


@pytest.mark.parametrize("shape", [(200, 10), (60, 60), (30, 80)])
@pytest.mark.parametrize("nearness", [1e-2, 1e-4, 1e-6, 1e-8])
def test_linear_keeps_its_digits_as_rows_or_columns_come_to_depend_on_each_other(shape, nearness):
    random = np.random.default_rng(0)
    X, y = random.normal(size=shape), random.normal(size=shape[0])
    lines = X.T if shape[0] > shape[1] else X
    lines[1] = lines[0] + nearness * lines[1]
    expected = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-13)[0]
    found = chartwise.fit({"kind": "linear"}, X, y).fitted()["coefficients"]
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


def test_a_row_without_weight_has_no_part_in_a_wide_fit():
    X, y = clouds(20, 50)
    weighted = chartwise.fit({"kind": "linear"}, X, y, weights=np.arange(20) > 4)
    without = chartwise.fit({"kind": "linear"}, X[5:], y[5:])
    np.testing.assert_allclose(weighted.fitted()["coefficients"], without.fitted()["coefficients"])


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
