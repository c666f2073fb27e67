"""The compiled path against the plain statement of the method."""

from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chartwise.charts import ChartSpec, surface_distances, unfold
from chartwise.preprocessing.geometry import GeometryName
from tests.core.charts import reference
from tests.core.charts.tables import FIXED, answers, fixed_chart, study_rows

seeds = st.integers(0, 2**32 - 1)


def compositions(random, style, n_rows, n_columns):
    X = random.random((n_rows, n_columns))
    if style == "seam":
        X[:, :2] += 2
    elif style == "corner":
        X[:, 2:] *= 0.2
        X[:, :3] = 1 - X[:, :3] * [0.02, 0.02, 0.5][:n_columns]
    elif style == "sparse":
        X *= random.random(X.shape) < 0.3
        X[np.arange(n_rows), random.integers(0, n_columns, n_rows)] += 0.5
    return X


def assert_agrees(spec, X, y, weights, queries):
    got = answers(fixed_chart(X, y, weights=weights, **spec), queries, ["details"])
    for row, query in enumerate(queries):
        expected = reference.predict_row(spec, X, y, weights, query)
        expected.pop("standard_error", None)
        assert {name: got[name][row] for name in expected} == pytest.approx(expected, abs=1e-6)


@settings(max_examples=150)
@given(
    seed=seeds,
    style=st.sampled_from(["uniform", "seam", "corner", "sparse"]),
    n_rows=st.sampled_from([5, 64, 65, 300]),
    n_columns=st.sampled_from([3, 6, 9, 13, 40]),
    weighted=st.booleans(),
    options=st.fixed_dictionaries(
        {
            "geometry": st.sampled_from(["simplex", "simplex", *get_args(GeometryName)]),
            "directions": st.sampled_from(["pca", "pls"]),
            "support_size": st.sampled_from([4, 17, 32, 100]),
            "dimension": st.sampled_from([2, 0, 1, 5]),
            "ridge": st.sampled_from([0.1, 1, 10]),
            "unfold": st.booleans(),
            "kernel": st.sampled_from(list(reference.KERNELS)),
            "bandwidth": st.sampled_from([1.2, 3]),
            "intercept_mass": st.sampled_from([0.5, 2]),
        }
    ),
)
def test_charts_agree_with_the_reference(seed, style, n_rows, n_columns, weighted, options):
    random = np.random.default_rng(seed)
    X = compositions(random, style, n_rows + 3, n_columns)
    y = random.random(n_rows) if weighted else np.arange(n_rows) % 3 / 2 // 1
    weights = random.uniform(0.2, 3, n_rows) if weighted else None
    assert_agrees(FIXED | options, X[3:], y, weights, X[:4])


@pytest.mark.parametrize("geometry", ["euclidean", "standardized", "simplex"])
@pytest.mark.parametrize("n_columns", [2, 4, 14])
@pytest.mark.parametrize("support_size", [1, 7, 70])
def test_ties_go_to_the_earlier_row(geometry, n_columns, support_size):
    random = np.random.default_rng(n_columns)
    X = random.integers(1, 4, (700, n_columns)).astype(float)
    spec = FIXED | {"geometry": geometry, "support_size": support_size, "dimension": 0}
    assert_agrees(spec, X, random.random(len(X)), None, np.vstack([X[:3], X[3:5] + 1]))


@pytest.mark.parametrize("n_columns", [2, 20])
def test_thousands_of_equal_rows_give_the_first_ones(n_columns):
    X, y = np.ones((5000, n_columns)), np.arange(5000) < 10
    model = fixed_chart(X, y, geometry="euclidean", support_size=10)
    assert answers(model, [X[0], X[0] * 3])["probability"] == pytest.approx(10.5 / 11)


@pytest.mark.parametrize("n_columns", [1, 5, 12, 30])
def test_the_search_is_exact_in_a_large_uneven_table(n_columns):
    random = np.random.default_rng(0)
    X = random.normal(size=(20_000, n_columns)) * random.lognormal(0, 2, (20_000, 1))
    X[:5000] = 1e3 + 1e-3 * random.normal(size=(5000, n_columns))
    spec = FIXED | {"geometry": "euclidean", "dimension": 0}
    assert_agrees(spec, X, random.random(len(X)), None, np.vstack([X[::2000], X[:2] * 50]))


def test_repeated_eigenvalues_are_all_found():
    # Twenty axes of one length, of which the first three are stretched alike.
    X = np.vstack([np.eye(20), -np.eye(20)]) * np.where(np.arange(20) < 3, 2.0, 1.0)
    spec = FIXED | {"geometry": "euclidean", "directions": "pca", "dimension": 3, "bandwidth": 1e9}
    y = np.random.default_rng(0).random(40)
    assert_agrees(spec, X, y, None, np.full((1, 20), 0.3))


@pytest.mark.parametrize("directions", ["pca", "pls"])
def test_columns_on_very_different_scales(directions):
    X, y, _ = study_rows(400, 0)
    spec = FIXED | {"geometry": "euclidean", "directions": directions, "dimension": 4}
    X = X * [1, 1, 1e-1, 1e-2, 1e-7, 1e-7]
    assert_agrees(spec, X[10:], y[10:], None, X[:10])


@given(seeds, st.sampled_from(["uniform", "corner", "sparse"]), st.integers(3, 30))
def test_surface_distances_are_shortest_paths(seed, style, n_columns):
    X = compositions(np.random.default_rng(seed), style, 8, n_columns).round(1 + seed % 3)
    X[:, 0] += X.sum(axis=1) == 0
    rows = reference.prepare("simplex", X, X)
    expected = [[reference.surface_distance(u, v) for u in rows] for v in rows]
    distances = surface_distances(X)["distances"]
    np.testing.assert_allclose(distances, expected, atol=1e-12)
    assert (distances[:, None] <= distances[:, :, None] + distances[None] + 1e-12).all()


def test_every_certificate_agrees_with_the_reference():
    random, seen = np.random.default_rng(0), set()
    for _ in range(1500):
        X = (1 - random.random((4, 3)) * [0.3, 0.3, 0.5]).round(2)
        X[0, 2] -= 0.1
        rows = reference.prepare("simplex", X, X)
        certificate, coordinates = reference.unfold(rows[1:], rows[0])
        got = unfold(X[1:], X[0])
        assert got["certificate"] == certificate
        if got["certified"]:
            np.testing.assert_allclose(got["coordinates"], coordinates, atol=1e-15)
        seen.add(certificate)
    assert len(seen) >= 5


def test_a_row_on_the_seam_stays_in_place_when_a_tuned_model_unfolds():
    X, query = [[10, 10, 1], [10, 9, 1]], [9, 10, 1]
    assert unfold(X, query)["certificate"] == "tied_maxima"
    coordinates = unfold(X, query, spec=ChartSpec())["coordinates"]
    np.testing.assert_allclose(coordinates, [[1, 1, 0.1], [1.1, 1, 0.1]])
