import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal

import chartwise
from chartwise.errors import UnsupportedOperation
from tests.core.projections.plain import signal_table, with_missing
from tests.core.samples import reloaded

X = signal_table(300, 6)
NAMES = list("abcdef")
PCA = {"kind": "pca", "n_components": 3}


def explain(model, rows):
    return model.project(rows, include="explanation")["explanation"]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.sampled_from(
        [{}, {"scale": True}, {"center": False}, {"whiten": True}, {"geometry": "aitchison"}]
    ),
    st.sampled_from([None, [1, 2, 0, 4, 0.1]]),
    st.integers(1, 5),
    st.integers(0, 99),
)
def test_contributions_descend_and_sum_to_the_statistic(options, weights, count, seed):
    table = np.exp(signal_table(60, 5, seed=seed) / 3)
    spec = PCA | options | {"n_components": count, "column_weights": weights}
    model = chartwise.fit(spec, table[:40])
    reply = model.project(table, include=["explanation"])
    explanation = reply.pop("explanation")

    assert_equal(reply, model.project(table))
    for statistic, explained in explanation.items():
        contributions = explained["contributions"]
        expected = reply["diagnostics"][statistic]
        assert_allclose(contributions.sum(axis=1), expected, atol=1e-20)
        assert (np.diff(contributions) <= 0).all() and contributions.min() >= 0
        assert_equal(np.equal(explained["columns"], None), contributions == 0)
        assert not (weights and (explained["columns"] == 2).any())


def test_contributions_follow_the_plain_statement():
    model = chartwise.fit(PCA, X)
    variances, vectors = np.linalg.eigh(np.cov(X.T))
    V, summary = vectors[:, 3:], model.summary()
    roots = {"t2": V / np.sqrt(variances[3:]) @ V.T, "q": np.eye(6) - V @ V.T}
    index = sum(root @ root / summary[f"{name}_limit"] for name, root in roots.items())
    explanation = explain(model, X[:30])

    for row, z in enumerate(X[:30] - X.mean(axis=0)):
        candidates = z - np.diag(index @ z / index.diagonal())
        suspect = np.argmin([each @ index @ each for each in candidates])
        for name, root in roots.items():
            parts = min((root @ z) ** 2, (root @ candidates[suspect]) ** 2, key=np.sum)
            parts[suspect] += np.sum((root @ z) ** 2) - parts.sum()
            ranked = np.argsort(-parts)[:5]
            assert explanation[name]["columns"][row].tolist() == ranked.tolist()
            assert_allclose(explanation[name]["contributions"][row], parts[ranked])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"column_weights": [9, 1, 1, 2, 1, 0.1]}])
@pytest.mark.parametrize("fault", [-50, 1e90])
def test_a_broken_sensor_is_named_first(seed, options, fault):
    table = signal_table(300, 6, seed=seed)
    model = reloaded(chartwise.fit(PCA | options, table[6:], features=NAMES))
    reply = model.project(table[:6] + fault * np.eye(6), include="explanation")

    assert reply["explanation"]["q"]["columns"][:, 0].tolist() == NAMES
    is_named = reply["explanation"]["t2"]["columns"][:, 0] == NAMES
    assert is_named[reply["diagnostics"]["t2"] > model.summary()["t2_limit"]].all()


def test_with_every_component_t2_names_the_sensor_and_q_names_nothing():
    explanation = explain(chartwise.fit({"kind": "pca"}, X), X[:6] + 3 * np.eye(6))
    assert explanation["t2"]["columns"][:, 0].tolist() == list(range(6))
    assert set(explanation["q"]["columns"].flat) == {None}


def test_a_stuck_column_that_moves_is_named():
    table = np.c_[X, np.ones(300)]
    assert explain(chartwise.fit({"kind": "pca"}, table), [[*X[0], 2]])["q"]["columns"][0, 0] == 6


def test_the_centre_names_nothing_and_extremes_stay_finite():
    model = chartwise.fit(PCA, X * 1e-130)
    explanation = explain(model, [model.fitted()["center"], [0, 0, 1e100, 0, 0, 0]])
    for explained in explanation.values():
        assert explained["columns"][:, 0].tolist() == [None, 2]
        assert np.isfinite(explained["contributions"]).all()


def test_a_row_is_explained_alike_alone_and_in_any_batch(monkeypatch):
    monkeypatch.setenv("CHARTWISE_THREADS", "2")
    model = chartwise.fit(PCA, X)
    batch = explain(model, np.tile(X, (300, 1)))
    for row in (0, 7, 89_999):
        for name, alone in explain(model, X[[row % 300]]).items():
            assert_equal(alone, {key: array[[row]] for key, array in batch[name].items()})


def test_a_category_is_named_once_and_never_by_its_level():
    frame = pd.DataFrame({"site": list("xyz") * 100, "a": X[:, 0], "b": X[:, 1]})
    model = chartwise.fit(PCA | {"types": {"site": "category"}}, frame)
    reply = model.project(frame, include="explanation")
    explained = reply["explanation"]["t2"]
    assert {frozenset(row) for row in explained["columns"]} == {frozenset(frame)}
    assert_allclose(explained["contributions"].sum(axis=1), reply["diagnostics"]["t2"])


def test_a_pipeline_that_fills_first_names_the_users_columns():
    spec = {"kind": "pipeline", "steps": [{"kind": "dineof"}, PCA]}
    model = chartwise.fit(spec, with_missing(signal_table(200, 20), 0.05))
    row = signal_table(200, 20)[:1]
    row[0, 4], row[0, 9] = 30, np.nan
    assert explain(model, row)["q"]["columns"][0, 0] == 4


@pytest.mark.parametrize(
    ("spec", "include"),
    [
        *(({"kind": kind}, "explanation") for kind in ("eof", "dineof", "spca", "discriminant")),
        ({"kind": "pipeline", "steps": [PCA, PCA]}, "explanation"),
        (PCA, "interval"),
    ],
)
def test_what_cannot_be_included_is_refused(spec, include):
    model = chartwise.fit(spec, X, X[:, 0] > 0)
    with pytest.raises(UnsupportedOperation, match=f"cannot include '{include}'") as caught:
        model.project(X, include=include)
    assert caught.value.option == "include"
