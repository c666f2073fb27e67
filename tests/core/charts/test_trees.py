"""Trees as plain arrays, against the library that grew them."""

import lightgbm
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from sklearn.ensemble import ExtraTreesRegressor

from chartwise.charts.trees import Trees


def grown(seed, n_classes=1, n_leaves=12, rounds=15, signal=1):
    random = np.random.default_rng(seed)
    X = np.c_[random.normal(size=(300, 3)), random.integers(0, 3, 300)] * signal
    y = X[:, 0] * X[:, 3] + random.normal(size=300)
    options = {"num_leaves": n_leaves, "max_depth": 6, "min_data_in_leaf": 2}
    options |= {"verbosity": -1, "num_threads": 1, "feature_pre_filter": False}
    if n_classes > 1:
        options |= {"objective": "multiclass", "num_class": n_classes}
        y = y.argsort().argsort() * n_classes // 300
    booster = lightgbm.train(options, lightgbm.Dataset(X, y), rounds)
    return booster, Trees.parse(booster.model_to_string(), n_classes, 6), X


@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    n_classes=st.sampled_from([1, 3]),
    n_leaves=st.sampled_from([2, 12, 64]),
    signal=st.sampled_from([1, 0]),
)
def test_scores_are_the_librarys(seed, n_classes, n_leaves, signal):
    booster, trees, X = grown(seed, n_classes, n_leaves, signal=signal)
    trees.validate(4, n_classes)
    assert trees(X).squeeze() == pytest.approx(booster.predict(X, raw_score=True))


def test_weights_on_rounds_average_shorter_ensembles():
    booster, trees, X = grown(0, 3)
    short, long = (booster.predict(X, num_iteration=n, raw_score=True) for n in (4, 10))
    assert trees.weighted(np.repeat([1, 0.25], [4, 6]))(X) == pytest.approx((3 * short + long) / 4)


def forest(n_scores, **options):
    X = np.random.default_rng(0).normal(size=(300, 4))
    Y = np.sin(X[:, :n_scores] * X[:, 3:])
    peer = ExtraTreesRegressor(5, random_state=0, **options).fit(X, Y.squeeze())
    each = [estimator.tree_ for estimator in peer.estimators_]
    return peer, Trees.of_forest(each, [tree.value[:, :, 0] for tree in each]), X


@pytest.mark.parametrize("n_scores", [1, 3])
@pytest.mark.parametrize("options", [{}, {"max_leaf_nodes": 20}, {"min_samples_split": 999}])
def test_a_forests_scores_are_the_librarys(n_scores, options):
    peer, trees, X = forest(n_scores, **options)
    trees.validate(4, n_scores)
    assert trees(X + 0.1).squeeze() == pytest.approx(peer.predict(X + 0.1))


@pytest.mark.parametrize("make", [lambda: grown(0, 3), lambda: forest(3)])
def test_slopes_are_secants(make):
    _, trees, X = make()
    pulls = np.random.default_rng(0).normal(size=(300, 3))
    slopes = trees.slopes(X, pulls, X - 0.5, X + 1.5)
    for column, step in enumerate(np.eye(4)):
        rise = trees(X + 1.5 * step) - trees(X - 0.5 * step)
        assert slopes[:, column] == pytest.approx(np.vecdot(rise, pulls) / 2)


@pytest.mark.parametrize("name", ["roots", "columns", "children"])
@pytest.mark.parametrize("change", [-1, 1000])
def test_trees_that_point_outside_their_arrays_are_refused(name, change):
    _, trees, _ = grown(0)
    damaged = replace(trees, **{name: np.r_[change, getattr(trees, name)[1:]]})
    with pytest.raises(ValueError, match="its own nodes"):
        damaged.validate(4, 1)
