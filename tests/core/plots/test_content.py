"""What is drawn is what the model says."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chartwise
from chartwise import plots
from chartwise.charts.surface import surface_distances
from chartwise.recalibration import fit_recalibration
from tests.core.plots.looking import ON_SURFACE, TUNED, keyed, points, seam_rows, words
from tests.core.samples import clouds


def in_order(rows):
    return rows[np.lexsort(rows.round(9).T)]


def test_scree_has_the_variance_shares_with_norths_errors():
    X, _ = clouds(200, 6)
    variances = np.linalg.eigvalsh(np.cov(X.T))[::-1]
    shares = variances / variances.sum()

    each, total = plots.draw(chartwise.fit({"kind": "pca", "n_components": 2}, X), "scree").axes

    assert_allclose([bar.get_height() for bar in each.patches], shares)
    assert_allclose([top for _, (_, top) in each.collections[0].get_segments()], 1.1 * shares)
    assert_allclose(total.lines[-1].get_ydata(), shares.cumsum())


def test_scores_are_grouped_by_label():
    X, y = clouds(n_classes=3)
    model = chartwise.fit({"kind": "pca"}, X, np.array(["a", "b", "c"])[y])

    figure = plots.draw(model, "scores", components=[3, 1])

    assert keyed(figure) == ["a", "b", "c"]
    expected = model.project(X)["scores"][np.argsort(y, kind="stable")][:, [2, 0]]
    assert_allclose(points(figure.axes[0]), expected)


@pytest.mark.parametrize("view", ["pairs", "series"])
def test_one_outlier_among_many_rows_stays_in_view(view):
    X, y = clouds(30_000, 2)
    X[12_345] = 500
    model = chartwise.fit({"kind": "pca"}, X, y if view == "pairs" else None)

    axes = plots.draw(model, "scores", view=view).axes[0]

    assert max(axes.get_xlim() if view == "pairs" else axes.get_ylim()) > 700


def test_a_map_lays_the_loadings_out_row_by_row_and_masks_empty_columns():
    X, _ = clouds(40, 6)
    X[:, 4] = np.nan
    model = chartwise.fit({"kind": "eof"}, X)

    image = plots.draw(model, "loadings", grid=(2, 3), components=[2]).axes[0].images[0].get_array()

    assert image.mask.tolist() == [[False] * 3, [False, True, False]]
    assert_allclose(image.filled(0).ravel(), model.fitted()["components"][1])


@pytest.mark.parametrize("name", ["loadings", "correlations", "screening"])
def test_the_strong_columns_of_a_wide_table_are_named(name):
    X, y = np.random.default_rng(0).normal(size=(60, 300)), np.arange(60) % 2
    X[:, [17, 230]] += 6 * y[:, None]

    shown = words(plots.draw(chartwise.fit({"kind": "spca", "n_features": 2}, X, y), name))

    assert "column 17 " in shown and "column 230 " in shown


@pytest.mark.parametrize("method", ["loocv", "north", "dineof"])
def test_selection_marks_the_rank_that_is_kept(method):
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 2)) * [9, 4] @ np.linalg.qr(random.normal(size=(12, 2)))[0].T
    model = chartwise.fit({"kind": "pca", "select": {"method": method}}, X + clouds(200, 12)[0] / 9)

    assert keyed(plots.draw(model, "selection"))[-1] == f"Kept: {model.fit.n_scores}"


@pytest.mark.parametrize("method", ["lda", "qda", "fisher"])
@pytest.mark.parametrize("recalibrated", [False, True])
def test_regions_have_one_shade_for_each_prediction(method, recalibrated):
    X, y = clouds(300, 2)
    model = chartwise.fit({"kind": "discriminant", "method": method}, X, y)
    if recalibrated:
        p = model.predict(X)["probability"]
        model = model.recalibrated(fit_recalibration(p, y * (np.arange(300) < 200)))

    (image,) = plots.draw(model, "regions").axes[0].images

    picture, (left, right, bottom, top) = np.asarray(image.get_array()), image.get_extent()
    across, up = np.linspace(left, right, picture.shape[1]), np.linspace(bottom, top, len(picture))
    predicted = model.predict(np.dstack(np.meshgrid(across, up)).reshape(-1, 2))["predicted"]
    red, _, blue = picture.reshape(-1, 3).T
    assert (predicted[red > blue] == 1).all() and (predicted[red < blue] == 0).all()
    assert (red > blue).any() and (red < blue).any() and (red == blue).mean() < 0.01


@pytest.mark.parametrize("n_features", [2, 7])
def test_a_discriminants_scores_are_its_projection(n_features):
    X, y = clouds(90, n_features, 3)
    model = chartwise.fit({"kind": "discriminant"}, X, y)

    drawn = points(plots.draw(model, "scores").axes[0])

    assert_allclose(in_order(drawn), in_order(model.project(X)["scores"]), atol=1e-9)


@pytest.mark.parametrize("positive", [0, 1])
def test_a_slice_across_the_seam_is_the_prediction_with_its_interval(positive):
    X, y = seam_rows()
    model = chartwise.fit(ON_SURFACE | {"positive": positive}, X, y)

    (axes,) = plots.draw(model, "slice", row=3).axes

    t, drawn = axes.lines[0].get_data()
    rows = np.column_stack([np.minimum(1 - t, 1), np.minimum(1 + t, 1), X[[3] * len(t), 2:]])
    reply = model.predict(rows, include=["interval"])
    assert_allclose(drawn, reply["probability"])
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose([band.min(), band.max()], [reply["lower"].min(), reply["upper"].max()])
    assert axes.get_ylabel() == f"Probability of class {positive}"


def test_a_slice_takes_the_strongest_column_or_the_named_one():
    X = np.random.default_rng(0).normal(size=(300, 3))
    spec = ON_SURFACE | {"geometry": "euclidean", "support_size": 100}
    model = chartwise.fit(spec, X, X[:, 1] > 0, features=["a", "b", "0"])

    def along(**options):
        return plots.draw(model, "slice", **options).axes[0].get_xlabel()

    assert (along(), along(column="A"), along(column=0), along(column="0")) == ("b", "a", "a", "0")


def test_a_slice_passes_through_a_row_where_the_column_matters():
    X = np.random.default_rng(0).uniform(size=(600, 2))
    spec = ON_SURFACE | {"geometry": "euclidean"}
    model = chartwise.fit(spec, X, (X[:, 0] > 0.5) & (np.abs(X[:, 1] - 0.5) > 0.25))

    drawn = plots.draw(model, "slice", column=0).axes[0].lines[0].get_ydata()

    assert np.ptp(drawn) > 0.4


@pytest.mark.parametrize(("fallback", "mark"), [("constant", "Fallback"), ("abstain", "Abstains")])
def test_fallbacks_are_marked(fallback, mark):
    X = np.random.default_rng(0).uniform(0.5, 1, (60, 5))
    model = chartwise.fit(ON_SURFACE | {"fallback": fallback}, X, np.arange(60) % 2)

    assert mark in keyed(plots.draw(model, "slice"))
    assert "100% fell back" in words(plots.draw(model, "statuses"))
    assert "Refused: multiple_faces" in words(plots.draw(model, "unfolding"))


def test_unfolding_shows_the_nearest_rows_laid_flat():
    X, y = seam_rows()
    row = int(np.abs(X[:, 0] - X[:, 1]).argmin())
    nearest = X[np.argsort(surface_distances(X)["distances"][row])[:30]]
    home = X[row].argmax()

    folded, flat = plots.draw(chartwise.fit(ON_SURFACE, X, y), "unfolding").axes

    assert_allclose(in_order(points(folded)[:-1]), in_order(nearest[:, [1 - home, home]]))
    unfolded = 1 + nearest[:, 1 - home] - nearest[:, home]
    assert_allclose(np.sort(points(flat)[:-1, 0]), np.sort(unfolded))


def test_tuning_statuses_and_reliability_follow_the_summary():
    model = chartwise.fit(TUNED, *seam_rows())
    summary = model.summary()
    validation = summary["validation"]

    tuning, statuses, reliability = (
        plots.draw(model, name) for name in ("tuning", "statuses", "reliability")
    )

    losses = [candidate["loss"] for candidate in summary["candidates"]]
    assert_allclose(np.sort(points(tuning.axes[0])[:, 0]), sorted(losses))
    assert {"In the model", f"Tuned model: {validation['brier']:.3g}"} <= set(keyed(tuning))
    widths = [bar.get_width() for bar in statuses.axes[0].patches]
    assert_allclose(sorted(widths), sorted(validation["status_shares"].values()))
    assert_allclose(reliability.axes[0].lines[0].get_ydata(), validation["curve"]["observed"])
