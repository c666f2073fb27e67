import numpy as np
import pytest

from chartwise.projections.scaling import Moments


@pytest.mark.parametrize(
    "column", [np.full(500, 0.1), np.r_[1e9, np.ones(499)], 1e-200 * np.arange(500), np.nan]
)
def test_one_pass_finds_the_moments_of_awkward_columns(column):
    X = np.random.default_rng(0).random((500, 3)) + 1e9
    X[:, 1] = column
    fused, plain = Moments.with_scatter(X, None), Moments.of(X)
    for name in "count", "mean", "deviation":
        np.testing.assert_allclose(getattr(fused, name), getattr(plain, name), rtol=1e-11)
