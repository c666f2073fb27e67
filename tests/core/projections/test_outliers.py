import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import chartwise
from chartwise.projections.pca import left_out_residuals
from tests.core.projections.plain import signal_table


def flagged_by_q(X, n_training, **options):
    model = chartwise.fit({"kind": "pca", **options}, X[:n_training])
    return model.project(X[n_training:])["diagnostics"]["q"] > model.summary()["q_limit"]


@given(st.integers(4, 25), st.integers(2, 25), st.integers(0, 999), st.sampled_from([0.1, 1e-5]))
def test_left_out_residuals_equal_those_of_a_refit(n_rows, n_columns, seed, noise):
    Z = signal_table(n_rows, n_columns, noise=noise, seed=seed)
    count = 1 + seed % (min(Z.shape) - 1)
    left, singular, _ = np.linalg.svd(Z, full_matrices=False)
    expected = []
    for row in range(n_rows):
        rest = np.linalg.svd(np.delete(Z, row, axis=0))[2][count:]
        expected.append(np.square(rest @ Z[row]).sum())
    found = left_out_residuals(np.square(left * singular), singular**2, count)
    assert_allclose(found, expected, atol=0.01 * max(expected))


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(
    ("n_rows", "n_columns", "count"),
    [(20, 100, 10), (20, 100, 19), (50, 500, 25), (100, 50, 25), (100, 100, 80), (3000, 12, 6)],
)
def test_few_ordinary_new_rows_pass_the_q_limit(n_rows, n_columns, count, scale):
    tables = (signal_table(n_rows + 400, n_columns, seed=seed) for seed in range(20))
    share = np.mean([flagged_by_q(X, n_rows, n_components=count, scale=scale) for X in tables])
    assert 0 < share < 0.02


@pytest.mark.parametrize("count", [10, 25])
def test_components_in_the_noise_of_a_table_that_is_large_both_ways(count):
    tables = (signal_table(1900, 400, seed=seed) for seed in range(3))
    assert 0.001 < np.mean([flagged_by_q(X, 400, n_components=count) for X in tables]) < 0.013


@pytest.mark.parametrize("copies", [1, 2])
def test_components_that_fit_the_rows_exactly_still_tell_odd_rows_from_ordinary(copies):
    X = signal_table(240, 300)
    X[-20:] += 0.2 * np.random.default_rng(1).standard_normal((20, 300))
    flagged = flagged_by_q(np.vstack([X[: 5 * (copies - 1)], X]), 40)
    assert flagged[:-20].mean() < 0.03
    assert flagged[-20:].all()


def test_rows_of_uneven_spread_are_not_outliers():
    X = signal_table(3000, 200) - signal_table(3000, 200).mean(axis=0)
    X *= np.random.default_rng(0).uniform(0.5, 1.5, (3000, 1))
    assert flagged_by_q(X, 1000, n_components=3).mean() < 0.01


@pytest.mark.parametrize("gross", [0, 1])
def test_on_many_normal_rows_the_limit_is_that_of_the_spectrum_or_more(gross):
    X = signal_table(2000, 12)
    X[0, 0] += 10 * gross
    rest = np.linalg.eigvalsh(np.cov(X.T))[:-3]
    first, second = rest.sum(), rest @ rest
    ratio = chartwise.fit({"kind": "pca", "n_components": 3}, X).summary()["q_limit"] / (
        second / first * stats.chi2.ppf(0.995, first**2 / second)
    )
    assert 1 - 1e-9 < ratio < (np.inf if gross else 1.05)


@given(st.integers(0, 10**6), st.sampled_from([{}, {"scale": True}, {"center": False}]))
def test_degenerate_tables_get_a_finite_limit(seed, options):
    random = np.random.default_rng(seed)
    shape = random.choice([2, 3, 4, 9, 300]), random.integers(1, 12)
    units = 10.0 ** random.choice([-130, -9, 0, 9, 99], random.choice([1, shape[1]]))
    X = (random.random(shape) < random.choice([0.1, 0.5])) * units + random.choice([0, 1e9])
    try:
        model = chartwise.fit({"kind": "pca", "n_components": 1 + seed % 5, **options}, X)
    except chartwise.InvalidInput:
        return
    model.fit.validate()
    assert 0 < model.summary()["q_limit"] < np.inf
