import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chartwise
from chartwise import InvalidInput
from tests.core.projections.plain import signal_table

X = np.random.default_rng(0).standard_normal((80, 10))
Y = X[:, 2] + X[:, 5]
NAMES = list("abcdefghij")
KINDS = [{"kind": "spca", "n_features": 3}, {"kind": "ispca"}]


def fitted(y=Y, table=X, **options):
    return chartwise.fit({"kind": "spca", **options}, table, y, features=NAMES).fitted()


@given(st.sampled_from(KINDS), st.integers(6, 20), st.integers(3, 20), st.integers(0, 999))
def test_scores_are_uncorrelated_and_all_of_them_rebuild_the_table(spec, n_rows, n_columns, seed):
    table = signal_table(n_rows, n_columns, seed=seed)
    options = {"n_components": 30, "n_supervised": 2, "whiten": True}
    model = chartwise.fit(spec | options, table, table[:, 0] + table[:, 1])
    scores, excluded = model.project(table)["scores"], model.fitted()["excluded"]
    assert_allclose(scores.T @ scores / (n_rows - 1), np.eye(scores.shape[1]), atol=1e-7)
    assert_allclose(np.delete(model.reconstruct(table)["X"] - table, excluded, 1), 0, atol=1e-7)
    assert_allclose(model.summary()["explained_variance_ratio"].sum(), 1)
    assert "hold only" in model.warnings[0]


def test_the_default_screen_finds_the_signal_and_no_p_value_is_zero():
    result = fitted()
    assert result["selected_names"] == ("c", "f")
    assert result["p_values"].min() == 1 / 1001


def test_listed_permutations_count_ties_over_every_class():
    y = np.array(list("xyz"))[np.arange(80) % 3]
    orders = [np.random.default_rng(seed).permutation(80) for seed in range(299)] + [np.arange(80)]
    scores = np.array(
        [np.abs(np.corrcoef(X.T, [y[o] == c for c in "xyz"])[10:, :10]).max(axis=0) for o in orders]
    )
    result = fitted(y, permutations=[order.tolist() for order in orders], alpha=0.5)
    assert_allclose(result["p_values"], ((scores >= scores[-1]).sum(axis=0) + 1) / 301)


def test_the_window_holds_only_columns_that_passed():
    y, table = np.r_[1.0, np.zeros(79)] * 30 + Y, X.copy()
    # One shared extreme row gives a high score, which one order in 80 reaches too.
    table[0, 0] = 1e3
    result = fitted(y, table, window=1, alpha=0.005, permutations=5_000)
    assert result["feature_scores"].argmax() == 0
    assert result["p_values"][0] > 0.005
    assert 0 not in result["selected"]


def test_unusable_columns_do_not_drag_the_threshold_and_have_no_weight():
    table = Y[:, None] + X * np.linspace(0.5, 1.5, 10)
    table[:, 9] = 0.1
    result = fitted(table=table, screen_threshold=0.5, exclude=["A", 8])
    scores = result["feature_scores"][1:8]
    middle = (scores.min() + scores.max()) / 2
    assert result["selected"].tolist() == (1 + np.flatnonzero(scores >= middle)).tolist()
    assert result["excluded_names"] == ("a", "i", "j")
    assert not result["coefficients"][:, [0, 8, 9]].any()
    assert_allclose((table - result["center"]) @ result["coefficients"].T, result["scores"])


@pytest.mark.parametrize("kind", ["spca", "ispca"])
def test_when_nothing_passes_the_screen(kind):
    design = np.c_[np.ones(80), X]
    y = np.arange(80) - design @ np.linalg.lstsq(design, np.arange(80))[0]
    model = chartwise.fit({"kind": kind}, X, y)
    assert model.summary()["n_supervised"] == 0
    assert "0 of the 2 components are supervised" in model.warnings[0]
    with pytest.raises(InvalidInput, match="No column passed"):
        chartwise.fit({"kind": kind, "supervised_only": True}, X, y)


def test_ispca_centres_and_reports_lopsided_columns():
    table = X + 100
    table[:, 7] = np.arange(80) == 3
    model = chartwise.fit({"kind": "ispca"}, table, Y, features=NAMES)
    assert model.summary()["excluded_names"] == ("h",)
    assert model.summary()["selected_names_per_component"][0] == ["c", "f"]
    assert (model.project(table)["scores"] == model.fitted()["scores"]).all()
    assert_allclose(model.fitted()["scores"].mean(axis=0), 0, atol=1e-12)


@pytest.mark.parametrize("spec", KINDS)
def test_repeated_columns_give_no_empty_components(spec):
    model = chartwise.fit(spec | {"n_components": 5}, np.tile(X[:, [2, 5]], 3), Y)
    assert model.summary()["n_components"] == 2


@pytest.mark.parametrize(
    ("y", "cause"), [(np.ones(80), "two different"), (["a"] * 80, "single class"), (None, "send y")]
)
def test_refuses_outcomes_that_cannot_screen(y, cause):
    with pytest.raises(InvalidInput, match=cause):
        chartwise.fit({"kind": "ispca"}, X, y)
