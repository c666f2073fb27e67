import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartwise.numerics.linalg import centered_gram
from chartwise.projections.scaling import Moments


@given(st.integers(1, 700), st.integers(1, 20))
def test_equals_the_matrix_product_at_any_edge_of_a_block(n_rows, n_columns):
    Y = np.random.default_rng(0).random((n_rows, n_columns))
    origin, copy = Y[0] / 2, np.empty_like(Y)
    products, sums = centered_gram(Y, origin, copy)
    np.testing.assert_allclose(products, (Y - origin).T @ (Y - origin), atol=1e-11)
    np.testing.assert_allclose(sums, (Y - origin).sum(axis=0), atol=1e-11)
    np.testing.assert_array_equal(copy, Y)


def test_threads_change_no_digit(monkeypatch):
    Y, results = np.random.default_rng(0).random((70_000, 3)), []
    for count in "12":
        monkeypatch.setenv("CHARTWISE_THREADS", count)
        results.append(centered_gram(Y, np.zeros(3))[0])
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], Y.T @ Y)


@pytest.mark.parametrize(
    "column", [np.full(500, 0.1), np.r_[1e9, np.ones(499)], 1e-200 * np.arange(500), np.nan]
)
def test_one_pass_finds_the_moments_of_awkward_columns(column):
    X = np.random.default_rng(0).random((500, 3)) + 1e9
    X[:, 1] = column
    fused, plain = Moments.with_scatter(X, None), Moments.of(X)
    for name in "count", "mean", "deviation":
        np.testing.assert_allclose(getattr(fused, name), getattr(plain, name), rtol=1e-11)
