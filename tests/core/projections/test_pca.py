import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import chartwise
from chartwise import InvalidInput
from chartwise.projections.pca import left_out_residuals
from tests.core.projections.plain import signal_table, with_missing

LINE = np.array([[0.0, 0], [1, 2], [2, 4]])


def pca(X, y=None, **options):
    return chartwise.fit({"kind": "pca", **options}, X, y)


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("rows", [LINE, LINE[::-1]])
def test_signs_and_variance_survive_row_order_offsets_and_saving(rows, offset, tmp_path):
    pca(rows + offset, n_components=1).save(tmp_path / "model")
    model = chartwise.load(tmp_path / "model")
    assert_allclose(model.fitted()["components"], [[5**-0.5, 2 * 5**-0.5]])
    assert_allclose(model.summary()["explained_variance"], [5])
    assert_allclose(model.project(LINE[2:] + offset)["scores"], [[5**0.5]])


@given(st.integers(2, 25), st.integers(1, 25), st.integers(0, 999), st.booleans(), st.booleans())
def test_identities(n_rows, n_columns, seed, scale, whiten):
    X = signal_table(n_rows, n_columns, seed=seed)
    model = pca(X, scale=scale, whiten=whiten)
    fitted, variances = model.fitted(), model.summary()["explained_variance"]
    V, scores = fitted["components"], fitted["scores"]
    assert len(V) == min(n_rows - 1, n_columns)
    assert_allclose(V @ V.T, np.eye(len(V)), atol=1e-8)
    covariance = np.eye(len(V)) if whiten else np.diag(variances)
    assert_allclose(scores.T @ scores / (n_rows - 1), covariance, atol=1e-8)
    assert_allclose(model.project(X)["scores"], scores, atol=1e-8)
    assert_allclose(model.reconstruct(X)["X"], X, atol=1e-8)
    assert_allclose(pca(X[::-1], scale=scale).fitted()["components"], V, atol=1e-6)


@pytest.mark.parametrize(
    "shape", [(500, 400), (400, 500), (1500, 900), (900, 1500), (3000, 30), (30, 3000)]
)
def test_every_solver_agrees_with_the_svd(shape):
    X = signal_table(*shape, rank=5)
    model = pca(X + 1e6, n_components=3)
    Z = X - X.mean(axis=0)
    values = np.linalg.eigvalsh(Z.T @ Z if shape[0] > shape[1] else Z @ Z.T)[::-1] / (len(X) - 1)
    V, summary = model.fitted()["components"], model.summary()
    assert_allclose(summary["explained_variance_ratio"], values[:3] / values.sum(), rtol=1e-8)
    assert_allclose(V @ Z.T @ Z / (len(X) - 1) / values[:3, None], V, atol=1e-8)
    assert summary["outlier_share"] == model.project(X + 1e6)["diagnostics"]["outlier"].mean()


def test_columns_in_very_different_units_keep_their_small_components():
    X = signal_table(200, 4) * [1e9, 1e3, 1, 1]
    singular = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)
    assert_allclose(pca(X).summary()["explained_variance"], singular**2 / 199, rtol=1e-6)


@pytest.mark.parametrize("count", [3, None])
def test_a_wide_table_with_one_huge_column_scores_its_own_rows(count):
    X = np.random.default_rng(0).normal(size=(40, 300))
    X[:, 0] *= 1e9
    model = pca(X, n_components=count, whiten=True)
    projected = model.project(X)
    assert_allclose(projected["scores"], model.fitted()["scores"], atol=1e-4)
    assert not projected["diagnostics"]["outlier"].any()


def test_diagnostics_follow_their_definitions_and_flag_about_one_row_in_a_hundred():
    X = signal_table(22_000, 12)
    model = pca(X[:2_000], n_components=3)
    reply, summary = model.project(X[2_000:]), model.summary()
    t2, q, outlier = (reply["diagnostics"][name] for name in ("t2", "q", "outlier"))
    assert_allclose(t2, (reply["scores"] ** 2 / summary["explained_variance"]).sum(axis=1))
    assert_allclose(q, ((model.reconstruct(X[2_000:])["X"] - X[2_000:]) ** 2).sum(axis=1))
    factor = 3 * 1999 * 2001 / (2000 * 1997)
    assert_allclose(summary["t2_limit"], factor * stats.f.ppf(0.995, 3, 1997))
    assert (outlier == (t2 > summary["t2_limit"]) | (q > summary["q_limit"])).all()
    assert 0.006 < outlier.mean() < 0.015


@pytest.mark.parametrize("offset", [0, 1e9])
def test_rank_deficient_rows_give_fewer_components_and_only_true_outliers(offset):
    X = signal_table(40, 6, rank=2, noise=0) + offset
    model = pca(X, n_components=5, whiten=True)
    assert model.summary()["n_components"] == 2
    assert "hold only 2" in model.warnings[0]
    center = X.mean(axis=0)
    rows = [(center + X[0]) / 2, center + np.eye(6)[0] * 0.01]
    assert model.project(rows)["diagnostics"]["outlier"].tolist() == [False, True]


def test_means_come_back_when_the_first_is_zero():
    X = np.array([[-1.0, 5], [0, 7], [1, 6]])
    assert_allclose(pca(X).reconstruct(X)["X"], X, atol=1e-12)


def test_listed_components_add_up():
    X = signal_table(20, 4)
    model = pca(X, whiten=True)
    parts = [model.reconstruct(X, components=listed)["X"] for listed in ([2, 0], [1, 3])]
    assert_allclose(sum(parts) - X.mean(axis=0), X)


def test_imputes_one_row_alone():
    model = pca(np.outer(np.arange(1, 6), [1, 2, 3]), n_components=1)
    assert_allclose(model.impute([[2, None, 6], [None] * 3])["X"], [[2, 4, 6], [3, 6, 9]])


@pytest.mark.parametrize("count", [2, 5, 8])
def test_imputation_is_least_squares_and_the_likeliest_where_that_is_open(count):
    X = signal_table(60, 8)
    X[:, 7] = X[:, 6]
    model, gappy = pca(X, n_components=count), with_missing(X, 0.4)
    fitted = model.fitted()
    basis = fitted["components"].T * np.sqrt(model.summary()["explained_variance"])
    for row, filled in zip(gappy, model.impute(gappy)["X"], strict=True):
        seen = ~np.isnan(row)
        scores = np.linalg.lstsq(basis[seen], (row - fitted["center"])[seen], rcond=1e-10)[0]
        assert_allclose(filled, np.where(seen, row, basis @ scores + fitted["center"]), atol=1e-7)


def test_simulation_is_seeded_and_has_the_training_covariance():
    X = signal_table(100, 3)
    model = pca(X, scale=True, whiten=True)
    rows = model.simulate(50_000, seed=1)["X"]
    assert_allclose(np.cov(rows.T), np.cov(X.T), rtol=0.03, atol=0.03)
    assert (model.simulate(5, seed=1)["X"] == rows[:5]).all()
    assert (model.simulate(5, seed=2)["X"] != rows[:5]).all()


@pytest.mark.parametrize("geometry", ["hellinger", "aitchison"])
def test_compositions(geometry):
    counts = np.random.default_rng(0).poisson([9, 1, 5], (100, 3)).astype(float)
    counts[0] = 7, 0, 3
    model = pca(counts, geometry=geometry)
    assert_allclose(model.reconstruct(counts)["X"], counts / counts.sum(1)[:, None], atol=1e-12)
    alone = model.project([[7, 0, 3]])["scores"]
    assert (alone == model.project(counts)["scores"][:1]).all()
    assert_allclose(model.project([[0.7, 0, 0.3]])["scores"], alone)
    extreme = model.reconstruct(scores=[[1e100], [-1e100]])["X"]
    assert_allclose(extreme.sum(axis=1), 1)
    for row in [0, 0, 0], [2, -1, 3]:
        with pytest.raises(InvalidInput, match="row 1"):
            model.project([[1, 1, 1], row])
    with pytest.raises(InvalidInput, match="row 1"):
        model.impute([[1, 1, 1], [None, 0, 0]])


# Closing to proportions moves a row a little off the plane of square roots, but not of logarithms.
@pytest.mark.parametrize(("geometry", "rtol"), [("hellinger", 0.03), ("aitchison", 1e-6)])
def test_a_missing_count_is_filled_in_counts(geometry, rtol):
    model = pca(np.exp(0.3 * signal_table(200, 12, rank=2)), geometry=geometry, n_components=2)
    counts = model.simulate(20)["X"] * np.arange(100, 120)[:, None]
    gappy = np.where(np.arange(12) == 3, np.nan, counts)
    assert_allclose(model.impute(gappy)["X"], counts, rtol=rtol)


@pytest.mark.parametrize("geometry", ["hellinger", "aitchison"])
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"column_weights": [1, 2, 3, 4] * 2}])
def test_missing_parts_never_swallow_their_row(geometry, options):
    X = np.exp(signal_table(80, 8) / 20)
    X /= X.sum(axis=1, keepdims=True)
    model = pca(X, geometry=geometry, n_components=3, **options)
    assert_allclose(model.impute(with_missing(X, 0.1))["X"], X, rtol=0.2)


@pytest.mark.parametrize("geometry", ["hellinger", "aitchison"])
def test_a_missing_part_without_weight_gets_its_usual_share(geometry):
    X = np.exp(signal_table(80, 8) / 50) * np.r_[9, np.ones(7)]
    model = pca(X, geometry=geometry, n_components=2, column_weights=[0] + [1] * 7)
    assert_allclose(model.impute(np.where(np.arange(8), X, np.nan))["X"], X, rtol=0.15)


def test_dual_is_pca_of_the_transpose():
    X = signal_table(6, 10)
    model = chartwise.fit({"kind": "pca", "dual": True}, X, range(6), features=list("abcdefghij"))
    assert model.features is None
    assert_allclose(model.project(X.T)["scores"], pca(X.T).fitted()["scores"])


def test_a_sample_of_labels_stays_aligned_with_the_scores():
    X = signal_table(7_000, 3)
    y = np.where(X[:, 0] > 0, "high", "low")
    fitted = pca(X, y).fitted()
    assert len(fitted["sample_rows"]) == 5_000
    assert fitted["sample_y"].tolist() == y[fitted["sample_rows"]].tolist()


@pytest.mark.parametrize("options", [{}, {"whiten": True, "scale": True}])
def test_a_long_table_with_all_its_components_gives_its_scores_when_asked(options):
    X = signal_table(50_000, 4) + 1e6
    model = chartwise.fit({"kind": "pca", **options}, X)
    projected = model.project(X)
    X[:] = 0
    model.save(file := io.BytesIO())
    for each in (model, chartwise.load(file)):
        np.testing.assert_array_equal(each.fitted()["scores"], projected["scores"])
    share = projected["diagnostics"]["outlier"].mean()
    assert model.summary()["outlier_share"] == pytest.approx(share, abs=0.003)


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
