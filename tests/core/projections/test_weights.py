import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal

import chartwise
from chartwise import InvalidInput, plots
from chartwise.estimators import PcaTransformer
from tests.core.projections.plain import signal_table, with_missing
from tests.core.projections.test_gappy import clouded_field
from tests.core.samples import reloaded

X = signal_table(80, 8)
GAPPY = with_missing(X)
NAMES = list("abcdefgh")
WEIGHTS = np.cos(np.radians(np.linspace(0, 80, 8)))
CASES = [
    ({"kind": "pca", "n_components": 3}, X),
    ({"kind": "pca", "n_components": 2, "scale": True, "whiten": True}, X),
    ({"kind": "pca", "center": False, "variance_threshold": 0.9}, X),
    ({"kind": "eof", "n_components": 3}, X),
    ({"kind": "eof", "n_components": 3, "scale": True}, GAPPY),
    ({"kind": "eof", "n_components": 3, "recursive": False}, GAPPY),
    ({"kind": "dineof", "scale": True}, GAPPY),
]


def answers(model, table):
    return {
        "project": model.project(table),
        "reconstruct": model.reconstruct(table)["X"],
        "impute": model.impute(with_missing(table, seed=1))["X"],
        "simulate": model.simulate(5)["X"],
        "summary": model.summary(),
    }


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.sampled_from([(40, 6), (6, 40), (300, 9)]), st.booleans(), st.integers(0, 99))
def test_pca_is_that_of_the_weighted_table(shape, scale, seed):
    table = signal_table(*shape, seed=seed)
    weights = np.random.default_rng(seed).uniform(0.01, 50, shape[1])
    spec = {"kind": "pca", "n_components": 2, "scale": scale, "column_weights": weights}
    model = reloaded(chartwise.fit(spec, table))

    factors = np.sqrt(weights / weights.mean()) / (table.std(axis=0, ddof=1) if scale else 1)
    Z = (table - table.mean(axis=0)) * factors
    left, singular, right = np.linalg.svd(Z, full_matrices=False)
    rebuilt = left[:, :2] * singular[:2] @ right[:2]
    fitted = model.fitted()
    assert_allclose(fitted["column_weights"], weights / weights.mean())
    assert_allclose(np.abs(fitted["components"]), np.abs(right[:2]), atol=1e-9)
    assert_allclose(model.summary()["explained_variance"], singular[:2] ** 2 / (len(Z) - 1))
    assert_allclose(model.reconstruct(table)["X"], rebuilt / factors + table.mean(axis=0))
    assert_allclose(model.project(table)["diagnostics"]["q"], np.square(Z - rebuilt).sum(axis=1))
    assert_allclose(fitted["correlations"], np.corrcoef(fitted["scores"].T, table.T)[:2, 2:])


@pytest.mark.parametrize(("spec", "table"), CASES)
def test_equal_weights_change_nothing(spec, table):
    weighted = chartwise.fit(spec | {"column_weights": [0.3] * 8}, table)
    assert_equal(answers(weighted, table), answers(chartwise.fit(spec, table), table))


@pytest.mark.parametrize(("spec", "table"), CASES[:-1])
def test_a_weight_of_two_is_a_repeated_column(spec, table):
    twice = np.column_stack([table, table[:, 2]])
    weighted = chartwise.fit(spec | {"column_weights": {" C": 2}}, table, features=NAMES)
    repeated = chartwise.fit(spec, twice)

    assert_allclose(weighted.reconstruct(table)["X"], repeated.reconstruct(twice)["X"][:, :8])
    ratios = (model.summary()["explained_variance_ratio"] for model in (weighted, repeated))
    assert_allclose(*ratios)
    if spec["kind"] == "pca":
        # The weights have a mean of 1, so they sum to 8 where the columns are 9.
        limit = repeated.summary()["q_limit"] * 8 / 9
        assert_allclose(weighted.summary()["q_limit"], limit, rtol=1e-6)
        gappy = with_missing(table)
        filled = repeated.impute(np.column_stack([gappy, gappy[:, 2]]))["X"]
        assert_allclose(weighted.impute(gappy)["X"], filled[:, :8])


def test_dineof_fills_the_weighted_table_and_reports_in_its_own_units():
    cells = np.argwhere(~np.isnan(GAPPY))[::13]
    spec, roots = {"kind": "dineof", "reference_cells": cells.tolist()}, np.sqrt(WEIGHTS)
    weighted = chartwise.fit(spec | {"column_weights": WEIGHTS}, GAPPY)
    by_hand = chartwise.fit(spec, GAPPY * roots)
    assert_allclose(weighted.fitted()["filled"], by_hand.fitted()["filled"] / roots)
    assert_allclose(weighted.impute(GAPPY)["X"], by_hand.impute(GAPPY * roots)["X"] / roots)

    # With all the reference cells in one column, the two errors differ by that column's factor.
    spec["reference_cells"] = [[row, 7] for row in np.flatnonzero(~np.isnan(GAPPY[:, 7]))[:20]]
    weighted = chartwise.fit(spec | {"column_weights": WEIGHTS}, GAPPY).summary()["validation"]
    by_hand = chartwise.fit(spec, GAPPY * roots).summary()["validation"]
    assert_allclose(weighted["rmse"], by_hand["rmse"] / roots[7])


@pytest.mark.parametrize("scale", [False, True])
def test_weighted_dineof_reports_the_error_that_it_makes_in_blocks(scale):
    truth, table = (100 * each for each in clouded_field())
    weights = 1e4 * np.cos(np.radians(np.linspace(-80, 80, 80)))
    model = chartwise.fit({"kind": "dineof", "scale": scale, "column_weights": weights}, table)
    actual = np.sqrt(np.mean((model.fitted()["filled"] - truth)[np.isnan(table)] ** 2))
    assert model.summary()["validation"]["rmse"] == pytest.approx(actual, rel=0.25)


@pytest.mark.parametrize(("spec", "table"), CASES)
def test_a_column_without_weight_is_ignored_and_rebuilt_as_its_centre(spec, table):
    model = reloaded(chartwise.fit(spec | {"column_weights": {"7": 0}}, table))
    without = chartwise.fit(spec, table[:, :7])
    broken = np.column_stack([table[:, :7], np.full(80, 1e90)])

    assert_allclose(model.project(broken)["scores"], without.project(table[:, :7])["scores"])
    rebuilt = model.reconstruct(broken)["X"]
    assert_allclose(rebuilt[:, :7], without.reconstruct(table[:, :7])["X"])
    assert_allclose(rebuilt[:, 7], np.nanmean(table[:, 7]) * spec.get("center", True))
    assert np.isfinite(model.fitted()["correlations"]).all()
    assert ("no weight" in "".join(model.warnings)) == (spec["kind"] != "pca")


@pytest.mark.parametrize(("spec", "table"), CASES)
def test_a_cell_at_the_pole_is_still_rebuilt(spec, table):
    def rebuilt(weight):
        return chartwise.fit(spec | {"column_weights": {"0": weight}}, table).reconstruct(table)

    assert_allclose(rebuilt(np.cos(np.pi / 2))["X"], rebuilt(1e-9)["X"], atol=1e-5)


@pytest.mark.parametrize("kind", ["eof", "dineof"])
def test_the_weight_of_an_empty_column_does_not_matter(kind):
    table = np.where(np.arange(8) == 3, np.nan, GAPPY)
    model = chartwise.fit({"kind": kind, "column_weights": {"3": 1e30}}, table)
    assert_equal(answers(model, table), answers(chartwise.fit({"kind": kind}, table), table))


@pytest.mark.parametrize("method", ["loocv", "kfold", "north", "dineof"])
def test_the_rank_is_chosen_on_the_weighted_table(method):
    spec = {"kind": "pca", "select": {"method": method}}
    weighted = chartwise.fit(spec | {"column_weights": WEIGHTS}, X).summary()["selection"]
    by_hand = chartwise.fit(spec, X * np.sqrt(WEIGHTS / WEIGHTS.mean())).summary()["selection"]
    for name in weighted.keys() - {"method"}:
        assert_allclose(weighted[name], by_hand[name], atol=1e-9)


@pytest.mark.parametrize("geometry", ["hellinger", "aitchison"])
def test_parts_are_weighted_after_their_geometry(geometry):
    parts = np.exp(X / 30) / np.exp(X / 30).sum(axis=1, keepdims=True)
    spec = {"kind": "pca", "geometry": geometry, "column_weights": WEIGHTS}
    model = chartwise.fit(spec, parts)
    prepared = model.fit.scaling.geometry.prepare(parts) * np.sqrt(WEIGHTS / WEIGHTS.mean())
    variances = np.linalg.eigvalsh(np.cov(prepared.T))[::-1]

    assert_allclose(model.summary()["explained_variance"][:7], variances[:7])
    assert_allclose(model.reconstruct(parts)["X"], parts)
    # A row that lies in the components is filled exactly, but rescaling roots takes it off them.
    model = chartwise.fit(spec | {"n_components": 3}, parts)
    filled = model.impute(np.where(np.eye(80, 8), np.nan, rows := model.reconstruct(parts)["X"]))
    assert_allclose(filled["X"], rows, atol=1e-9 if geometry == "aitchison" else 5e-4)


def test_each_indicator_has_the_weight_of_its_category():
    frame = pd.DataFrame({"site": list("xyz") * 20, "a": X[:60, 0], "b": X[:60, 1]})
    spec = {"kind": "pca", "types": {"site": "category"}, "column_weights": [1, 3, 4]}
    assert_allclose(chartwise.fit(spec, frame).fitted()["column_weights"] * 2, [3, 4, 1, 1, 1])


def test_a_step_of_a_pipeline_weights_the_columns_that_reach_it():
    weights = dict(zip(NAMES, WEIGHTS, strict=True))
    steps = [
        {"kind": "dineof", "column_weights": weights},
        {"kind": "pca", "n_components": 2, "column_weights": weights},
        {"kind": "pca", "column_weights": {"component_1": 3}},
        {"kind": "logistic"},
    ]
    model = chartwise.fit({"kind": "pipeline", "steps": steps}, GAPPY, X[:, 0] > 0, features=NAMES)
    found = [step["column_weights"] for step in model.fitted()["steps"][:3]]
    assert_allclose(np.concatenate(found), [*np.tile(WEIGHTS / WEIGHTS.mean(), 2), 0.5, 1.5])


def test_an_estimator_takes_weights():
    model = chartwise.fit({"kind": "pca", "column_weights": WEIGHTS}, X)
    assert_equal(
        PcaTransformer(column_weights=WEIGHTS).fit_transform(X), model.project(X)["scores"]
    )


def test_a_map_of_loadings_does_not_fade_with_the_weights():
    pattern = np.arange(1.0, 9)
    spec = {"kind": "pca", "n_components": 1, "column_weights": np.r_[WEIGHTS[:7], 0]}
    figure = plots.draw(chartwise.fit(spec, np.outer(X[:, 0], pattern)), "loadings", grid=(2, 4))
    shown = figure.axes[0].images[0].get_array().filled(np.nan).ravel()
    assert_allclose(shown / shown[0], [*pattern[:7], np.nan])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"column_weights": [1, 2]}, "2 entries, but there are 8 columns"),
        ({"column_weights": []}, "0 entries"),
        ({"column_weights": {"z": 1}}, "names the column 'z'"),
        ({"column_weights": {"a": 1, "A": 2}}, "one column twice"),
        ({"column_weights": {"b": -1}}, "column 'b' the weight -1"),
        ({"column_weights": [1, np.nan] * 4}, "column 1 the weight nan"),
        ({"column_weights": [np.inf] * 8}, "column 0 the weight inf"),
        ({"column_weights": [0] * 8}, "0 to every column"),
        ({"column_weights": [0] * 7 + [1]}, "one column with weight"),
        ({"column_weights": [1] * 8, "dual": True}, "dual"),
        ({"column_weights": [1] * 8, "kind": "spca"}, "unknown field"),
    ],
)
def test_bad_weights_are_refused(options, cause):
    with pytest.raises(InvalidInput, match=cause):
        chartwise.fit({"kind": "pca"} | options, np.c_[X[:, :7], np.ones(80)], features=NAMES)
