import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chartwise
from chartwise import InvalidInput
from tests.core.projections import plain


def selection(X, groups=None, **select):
    return chartwise.fit({"kind": "pca", "select": select}, X, groups=groups).summary()["selection"]


@pytest.mark.parametrize("shape", [(12, 5), (7, 10), (6, 5)])
def test_closed_forms_equal_a_fit_per_cell(shape):
    X = plain.signal_table(*shape)
    most, singles = min(shape[0] - 2, shape[1]), [[row] for row in range(len(X))]
    expected = plain.held_out_errors(X, singles, most)
    assert_allclose(selection(X, method="loocv")["pseudoinverse"], expected, rtol=1e-6)
    assert_allclose(selection(X, method="kfold", folds=singles)["pseudoinverse"], expected, 1e-6)


@given(st.integers(8, 30), st.integers(2, 30), st.integers(0, 999), st.integers(0, 4))
def test_leave_one_out_equals_folds_of_one_row(n_rows, n_columns, seed, decades):
    X = plain.signal_table(n_rows, n_columns, seed=seed) * np.logspace(0, decades, n_columns)
    X[0] = X[1:].mean(axis=0)
    options = {"error": "squared", "max_components": 4}
    left_out = selection(X, method="loocv", **options)
    folded = selection(X, method="kfold", folds=n_rows, **options)
    for curve in "naive", "approximate":
        assert_allclose(left_out[curve], folded[curve], rtol=1e-6, atol=1e-9)


def test_leave_one_out_of_a_design_with_equal_variances():
    X = np.vstack([np.eye(4), -np.eye(4)] * 2)
    # Leaving a row out makes its axis the last component.
    assert_allclose(selection(X, method="loocv")["naive"], [256 / 15] * 3 + [0], atol=1e-6)


@pytest.mark.parametrize("method", ["loocv", "kfold"])
def test_ranks_beyond_the_training_rows_never_win(method):
    found = selection(plain.signal_table(10, 40, rank=2), method=method, max_components=30)
    assert len(found["naive"]) == (8 if method == "loocv" else 7)
    assert found["pseudoinverse"].min() > 0


@pytest.mark.parametrize("method", ["loocv", "kfold", "north"])
def test_an_exact_rank_is_found(method):
    X = plain.signal_table(2_000, 8, rank=2, noise=0)
    assert selection(X, method=method)["n_components"] == 2


def test_north_counts_rows_and_returns_a_count_when_all_are_separated():
    X = np.random.default_rng(0).standard_normal((200, 3)) * [4, 2, 1]
    found = selection(X, method="north")
    assert_allclose(found["error"], found["explained_variance"] * 0.1)
    assert found["n_components"] == 3
    model = chartwise.fit({"kind": "pca", "select": {"method": "north", "effective_n": 2}}, X)
    assert (model.summary()["selection"]["n_components"], model.fit.n_scores) == (0, 1)
    assert "keeps one" in model.warnings[0]


def test_folds_keep_groups_together():
    X, groups = plain.signal_table(12, 4), np.arange(12) // 4
    listed = selection(X, method="kfold", folds=np.arange(12).reshape(3, 4).tolist())
    assert_allclose(
        selection(X, groups, method="kfold", folds=3)["naive"], listed["naive"], 0, 1e-9
    )
    with pytest.raises(InvalidInput, match="only 3 groups"):
        selection(X, groups, method="kfold")


def test_repeated_dineof_finds_a_clear_rank():
    found = selection(plain.signal_table(200, 20), method="dineof", reference_sets=5)
    assert len(found["n_components_per_set"]) == 5
    assert found["median"] in (3, 4)
