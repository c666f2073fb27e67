"""Each learned metric finds what it is meant to."""

import numpy as np
import pytest
from scipy.special import expit

from chartwise.charts.family import Bernoulli
from chartwise.charts.metric import Metric, learn_metric

X = np.random.default_rng(0).normal(size=(600, 10))


def learned(name, log_odds, table=X):
    y = np.random.default_rng(1).random(len(table)) < expit(log_odds)
    metric = learn_metric(name, table, y.astype(float), np.ones(len(y)), Bernoulli(), seed=0)
    metric.validate(table.shape[1])
    return metric


def variance_shares(metric):
    shares = np.zeros(X.shape[1])
    shares[metric.columns] = metric.apply(X).var(axis=0)
    return shares


def test_sparse_finds_straight_and_curved_effects():
    assert (
        variance_shares(learned("sparse", 2 * X[:, 3] + 2 * X[:, 7] ** 2 - 2))[[3, 7]].sum() > 0.9
    )


@pytest.mark.parametrize("name", ["relevance", "thresholds"])
def test_an_interaction_is_found(name):
    assert variance_shares(learned(name, 4 * X[:, 1] * X[:, 4]))[[1, 4]].sum() > 0.8


def test_thresholds_stretch_a_column_where_the_outcome_changes():
    probes = np.zeros((4, 10))
    probes[:, 0] = -3, 0.3, 0.7, 3
    metric = learned("thresholds", 100 * (X[:, 0] - 0.5))
    low, before, after, high = metric.apply(probes)[:, 0]
    assert metric.columns[0] == 0 and after - before > 0.5 * (high - low)


def test_linear_follows_the_log_odds():
    log_odds = X @ np.linspace(-1, 1, 10)
    assert np.corrcoef(learned("linear", log_odds).apply(X)[:, 0], log_odds)[0, 1] > 0.97


def test_whitened_columns_are_uncorrelated_and_alike():
    table = X + X[:, :1]
    covariance = np.cov(learned("whitened", X[:, 0], table).apply(table).T)
    np.testing.assert_allclose(covariance, np.diag(covariance.diagonal()), atol=1e-12)
    assert np.linalg.cond(covariance) < 2 < 20 < np.linalg.cond(np.cov(table.T))


def test_a_broken_line_is_interpolated_and_level_beyond_its_ends():
    knots, levels = np.array([[0.0, 1, 1, 3]]), np.array([[0.0, 5, 5, 6]])
    values = np.linspace(-1, 4, 21)
    got = Metric("ranks", np.array([0]), knots, levels).apply(values[:, None].copy())
    np.testing.assert_allclose(got[:, 0], np.interp(values, knots[0], levels[0]))
