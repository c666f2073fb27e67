"""A chart with fixed options, as its users see it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import get_args

import msgspec
import numpy as np
import pytest
from scipy.special import logit

import chartwise
from chartwise import InvalidArtifact, InvalidInput, LimitExceeded, Limits
from chartwise.charts import compile_kernels, surface_distances, unfold
from chartwise.charts.kernels.charts import fit_charts
from chartwise.preprocessing.geometry import GeometryName, _prepare_rows
from tests.core.charts.tables import answers, bytes_held, fixed_chart, study_rows
from tests.core.samples import reloaded

X, Y, _ = study_rows(300, 0)
QUERIES = study_rows(40, 1)[0]
GEOMETRIES = get_args(GeometryName)


@pytest.mark.parametrize("factor", [1e-9, 1e9, 1e-90, 1e90])
def test_euclidean_charts_do_not_depend_on_units(factor):
    plain, scaled = (
        answers(fixed_chart(X * unit, Y, geometry="euclidean"), QUERIES * unit)
        for unit in (1, factor)
    )
    np.testing.assert_allclose(scaled["probability"], plain["probability"], atol=1e-9)


@pytest.mark.parametrize("mass", [0.5, 0])
def test_neighbours_of_one_class_give_an_intercept(mass):
    rows = np.arange(100.0)[:, None]
    options = {"geometry": "euclidean", "support_size": 9, "intercept_mass": mass}
    got = answers(fixed_chart(rows, rows[:, 0] > 80, **options), [[3], [99]])
    assert got["probability"] == pytest.approx(np.array([mass, 9 + mass]) / (9 + 2 * mass))
    assert (got["status"].tolist(), got["dimension"].tolist()) == (["converged"] * 2, [0, 0])


@pytest.mark.parametrize("geometry", GEOMETRIES[2:])
@pytest.mark.parametrize(("row", "fault"), [(0, "no positive total"), (-1, "negative value -1")])
def test_a_row_that_is_no_composition_is_named(geometry, row, fault):
    table = np.tile(X, (10, 1))
    table[2345] = [2 * row**2, row, 0, 0, 0, 0]
    with pytest.raises(InvalidInput, match=f"row 2345 has (the )?{fault}"):
        fixed_chart(table, np.tile(Y, 10), geometry=geometry)
    with pytest.raises(InvalidInput, match=f"row 2345 has (the )?{fault}"):
        fixed_chart(X, Y, geometry=geometry).predict(table)


@pytest.mark.parametrize("geometry", GEOMETRIES[2:])
def test_a_composition_has_one_answer(geometry):
    model = fixed_chart(X[:, :3], Y, geometry=geometry)
    tables = [[7, 0, 3]], [[7, 0, 3], *X[:99, :3]], [[0.7, 0, 0.3]]
    first, *others = (answers(model, table)["probability"][0] for table in tables)
    assert others == pytest.approx([first, first], abs=1e-12)


@pytest.mark.parametrize("directions", ["pca", "pls"])
@pytest.mark.parametrize("width", [1, 4])
def test_answers_depend_on_neither_other_rows_nor_threads(directions, width, monkeypatch):
    model = fixed_chart(np.tile(X, width), Y, directions=directions, unfold=False)
    queries = np.tile(study_rows(2000, 2)[0], width)
    monkeypatch.setenv("CHARTWISE_THREADS", "1")
    expected = answers(model, queries, ["details"])
    monkeypatch.setenv("CHARTWISE_THREADS", "3")
    with ThreadPoolExecutor(3) as callers:
        for got in callers.map(lambda _: answers(model, queries, ["details"]), range(3)):
            np.testing.assert_equal(got, expected)
    alone = [answers(model, [row])["probability"][0] for row in queries[::20]]
    np.testing.assert_array_equal(alone, expected["probability"][::20])


def test_a_batch_against_a_very_large_table_keeps_its_order():
    model = fixed_chart(*study_rows(200_000, 0)[:2])
    parts = [answers(model, rows)["probability"] for rows in np.split(X, 10)]
    np.testing.assert_array_equal(answers(model, X)["probability"], np.concatenate(parts))


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_a_saved_model_gives_the_same_answers(geometry):
    model = fixed_chart(X, Y, geometry=geometry, weights=1 + Y)
    np.testing.assert_equal(*(answers(m, QUERIES, ["details"]) for m in (model, reloaded(model))))


def test_a_model_does_not_share_the_callers_arrays():
    table, y = X.copy(), Y.copy()
    model = fixed_chart(table, y)
    table[:], y[:] = 1, 0
    np.testing.assert_equal(answers(model, QUERIES), answers(fixed_chart(X, Y), QUERIES))


@pytest.mark.parametrize(
    "damage",
    [
        {"X": X[:0], "outcomes": Y[:0]},
        {"X": X[:, :5]},
        {"X": X * np.nan},
        {"X": X * 1e200},
        {"X": -X},
        {"outcomes": Y[:-1]},
        {"outcomes": Y * 2},
        {"weights": Y[:5]},
        {"weights": Y * 0},
        {"views": ()},
    ],
)
def test_fields_that_disagree_are_refused_at_load(damage):
    model = fixed_chart(X, Y)
    contents = msgspec.structs.replace(
        model.contents, fit=msgspec.structs.replace(model.fit, **damage)
    )
    with pytest.raises(InvalidArtifact):
        reloaded(replace(model, contents=contents))


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("directions", ["pca", "pls"])
@pytest.mark.parametrize("width", [1, 3])
def test_extreme_cells_get_finite_answers(geometry, directions, width):
    extremes = np.tile(np.vstack([np.eye(6) * 1e100, np.eye(6) * 5e-324, X[:3] * 1e99]), width)
    for table in (
        np.tile(X, width),
        np.tile(X, width) * 1e-140,
        np.resize(extremes, (300, 6 * width)),
    ):
        model = fixed_chart(table, Y, geometry=geometry, directions=directions, unfold=False)
        got = answers(model, np.vstack([extremes, table[:3]]))
        assert np.isfinite(got["probabilities"]).all()
        assert np.isfinite(got["effective_support"]).all()


def test_a_solver_that_runs_out_of_steps_falls_back_to_the_local_constant():
    got = answers(fixed_chart(X, Y, max_iterations=1), QUERIES, ["details"])
    constant = answers(fixed_chart(X, Y, dimension=0), QUERIES)
    assert set(got["status"]) == {"iteration_limit"}
    assert got["fallback"].all() and not got["dimension"].any() and (got["gradient"] > 1e-7).all()
    np.testing.assert_array_equal(got["probability"], constant["probability"])


def test_separated_classes_without_a_ridge_fail_cleanly():
    rows = np.arange(40.0)[:, None]
    options = {"geometry": "euclidean", "ridge": 0, "intercept_mass": 0, "tolerance": 1e-300}
    got = answers(fixed_chart(rows, rows[:, 0] > 10, max_iterations=1000, **options), [[5]])
    assert got["status"][0] in ("singular_hessian", "line_search_failed")
    assert 0 < got["probability"][0] < 1


def test_neighbours_without_weight_give_the_global_share_or_abstain():
    rows, y = np.arange(20.0)[:, None], np.arange(20) % 5 == 0
    options = {"geometry": "euclidean", "support_size": 4, "weights": rows[:, 0] >= 10}
    got = answers(fixed_chart(rows, y, **options), [[0], [15]])
    assert got["status"].tolist() == ["zero_weight", "converged"]
    assert got["probability"][0] == pytest.approx(4.5 / 21)
    abstained = answers(fixed_chart(rows, y, fallback="abstain", **options), [[0], [15]])
    np.testing.assert_array_equal(abstained["probability"], [np.nan, got["probability"][1]])
    assert abstained["predicted"][0] is None


@pytest.mark.parametrize("width", [1, 3])
def test_out_of_support_leaves_out_each_rows_own_group(width):
    random = np.random.default_rng(0)
    subjects, fresh = random.normal(size=(2, 300, 5 * width))
    table = np.repeat(subjects, 10, axis=0) + random.normal(0, 1e-3, (3000, 5 * width))
    y, options = random.random(3000), {"geometry": "standardized", "support_size": 5}
    grouped = fixed_chart(table, y, groups=np.arange(3000) // 10, **options)
    assert answers(grouped, fresh)["out_of_support"].mean() < 0.04
    assert answers(grouped, fresh + 10)["out_of_support"].all()
    assert answers(fixed_chart(table, y, **options), fresh)["out_of_support"].all()


@pytest.mark.parametrize("positive", ["case", "control"])
def test_prevalence_shifts_the_log_odds_of_the_positive_class(positive):
    labels = np.where(Y == 1, "case", "control")
    plain, shifted = (
        answers(fixed_chart(X, labels, positive=positive, prevalence=prevalence), QUERIES)
        for prevalence in (None, 0.02)
    )
    shift = logit(shifted["probability"]) - logit(plain["probability"])
    assert shift == pytest.approx(logit(0.02) - logit(np.mean(labels == positive)))


def test_threshold_decides_the_predicted_class():
    got = answers(fixed_chart(X, Y, threshold=0.2), QUERIES)
    np.testing.assert_array_equal(got["predicted"], got["probability"] >= 0.2)


def test_no_kind_of_array_compiles_anything_more():
    compile_kernels()
    frozen = QUERIES.copy()
    frozen.flags.writeable = False
    for geometry in GEOMETRIES:
        for table in (X, np.tile(X, 3)):
            model = reloaded(fixed_chart(table, Y, geometry=geometry, weights=1 + Y))
            model.predict(table[::2], include=model.fit.extras)
        fixed_chart(frozen, Y[:40], geometry=geometry).predict(frozen)
    assert len(fit_charts.signatures) == len(_prepare_rows.signatures) == 1


@pytest.mark.parametrize("width", [1, 3])
def test_a_model_takes_at_most_three_times_its_table(width):
    table, y, _ = study_rows(20_000, 0)
    table = np.tile(table, width)
    assert bytes_held(fixed_chart(table, y)) <= 3 * table.nbytes


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: surface_distances(np.array([[1, np.nan]])), "row 0, column 1 is missing"),
        (lambda: surface_distances(np.array([[1, 1], [0, 0]])), "row 1 has no positive total"),
        (lambda: surface_distances(np.empty((0, 2))), "no rows"),
        (lambda: surface_distances(np.empty((2, 0))), "row 0 has no positive total"),
        (lambda: unfold(X, np.ones(5)), "flat list of 6 numbers"),
        (lambda: unfold(X, np.full(6, np.nan)), "query must hold numbers"),
        (lambda: unfold(X, np.zeros(6)), "positive total"),
        (lambda: fixed_chart(X, None), "needs outcomes"),
        (lambda: fixed_chart(X, np.arange(300) % 3), "3 different whole numbers"),
        (lambda: fixed_chart(X, Y, support_size=0), "support_size"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InvalidInput, match=message):
        call()


def test_too_many_distances_are_refused():
    with pytest.raises(LimitExceeded, match="90,000 cells"):
        surface_distances(X, Limits(cells=10_000))


@pytest.mark.parametrize(("bandwidth", "decades"), [(0.05, 0), (0.02, 0), (1, 80)])
def test_principal_directions_are_found_when_one_neighbour_has_nearly_all_the_weight(
    bandwidth, decades
):
    random = np.random.default_rng(0)
    rows, weights = random.normal(size=(40, 3)), 10 ** random.uniform(-decades, decades, 40)
    spec = {"kind": "chart", "geometry": "euclidean", "directions": "pca", "bandwidth": bandwidth}
    spec |= {"support_size": 8, "dimension": 3, "ridge": 1}
    model = chartwise.fit(spec, rows, np.arange(40) % 2, weights=weights)
    assert np.isfinite(model.predict(random.normal(size=(20_000, 3)))["probability"]).all()
