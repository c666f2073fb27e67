import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import chartwise
from tests.core.samples import clouds, logistic_rows, reloaded

SHAPES = [(150, 5), (30, 80)]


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


@pytest.mark.parametrize("n_classes", [2, 5])
def test_many_correlated_columns_reach_the_optimum(n_classes):
    random = np.random.default_rng(0)
    X = random.normal(size=(700, 620)) + random.normal(size=(700, 3)) @ random.normal(size=(3, 620))
    y = (X[:, :n_classes] + random.gumbel(size=(700, n_classes))).argmax(axis=1)
    model = chartwise.fit({"kind": "logistic", "ridge": 10, "folds": 2}, X, y)
    residuals = np.eye(n_classes)[y] - model.predict(X)["probabilities"]
    slopes = np.atleast_2d(model.fitted()["coefficients"])
    np.testing.assert_allclose(residuals.T[-len(slopes) :] @ X, 10 * slopes, atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("n_classes", [2, 3])
def test_dependent_columns_without_a_ridge_keep_small_coefficients(seed, n_classes):
    random = np.random.default_rng(seed)
    X = random.normal(size=(900, 110)) + random.normal(size=(900, 2)) @ random.normal(size=(2, 110))
    X[:, 3] = X[:, 1] + X[:, 2]
    model = chartwise.fit({"kind": "logistic", "ridge": 0}, X, np.arange(900) % n_classes)
    assert model.summary()["converged"]
    assert np.abs(model.fitted()["coefficients"]).max() < 2


def test_an_automatic_ridge_standardises_numbers_but_not_indicators():
    X, y = logistic_rows(300)
    X = np.c_[X / X.std(axis=0), np.arange(300) < 4]
    tuned = chartwise.fit({"kind": "logistic"}, X, y)
    given = chartwise.fit({"kind": "logistic", "ridge": tuned.summary()["ridge"]}, X, y)
    np.testing.assert_allclose(tuned.fitted()["coefficients"], given.fitted()["coefficients"])
    assert reloaded(tuned).summary()["standardized"] and not given.summary()["standardized"]


def test_parts_keep_their_scale_and_scores_share_one():
    X, y = logistic_rows(300)
    parts = chartwise.fit({"kind": "logistic", "geometry": "hellinger"}, np.exp(X), y)
    assert not parts.summary()["standardized"]
    steps = [{"kind": "pca", "n_components": 3}, {"kind": "logistic"}]
    plain, small = (
        chartwise.fit({"kind": "pipeline", "steps": steps}, table, y).predict(table)["probability"]
        for table in (X, X * 1e-6)
    )
    np.testing.assert_allclose(plain, small)
