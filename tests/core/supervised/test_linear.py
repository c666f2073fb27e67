import numpy as np
import pytest
from sklearn.linear_model import Ridge

import chartwise
from tests.core.samples import clouds, reloaded

SHAPES = [(150, 5), (30, 80)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("ridge", [0.0, 3.0])
def test_linear_agrees_with_scikit_learn(shape, ridge):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=shape), random.uniform(0.5, 3, shape[0])
    y = X[:, 0] + random.normal(size=shape[0])
    model = reloaded(chartwise.fit({"kind": "linear", "ridge": ridge}, X, y, weights=weights))
    peer = Ridge(ridge or 1e-10, solver="svd").fit(X, y, weights)
    np.testing.assert_allclose(model.fitted()["coefficients"], peer.coef_, atol=1e-7)
    assert model.summary()["intercept"] == pytest.approx(peer.intercept_)
    np.testing.assert_allclose(model.predict(X + 1)["prediction"], peer.predict(X + 1), atol=1e-6)


def test_linear_copes_with_units_offsets_copies_and_constants():
    a, b = np.random.default_rng(0).normal(size=(2, 50))
    X = np.column_stack([1e12 * a, 1e-9 * b, 1e-9 * b, np.full(50, 0.1), a * b + 1e8])
    model = chartwise.fit({"kind": "linear"}, X, a + b + a * b)
    np.testing.assert_allclose(model.predict(X)["prediction"], a + b + a * b, atol=1e-6)
    assert model.summary()["validation"]["rmse"] < 1e-6


def test_a_linear_model_that_beats_the_mean_by_luck_warns():
    tables = np.random.default_rng(0).normal(size=(40, 60, 3))
    models = [chartwise.fit({"kind": "linear"}, table[:, 1:], table[:, 0]) for table in tables]
    figures = [model.summary()["validation"] for model in models]
    assert any(each["rmse"] < each["constant_rmse"] for each in figures)
    assert all("no clear skill" in model.warnings[0] for model in models)
    assert chartwise.fit({"kind": "linear"}, [[1], [2], [3], [4]], [2, 4, 6, 8]).warnings == ()


@pytest.mark.parametrize("shape", [(200, 10), (60, 60), (30, 80)])
@pytest.mark.parametrize("nearness", [1e-2, 1e-4, 1e-6, 1e-8])
def test_linear_keeps_its_digits_as_rows_or_columns_come_to_depend_on_each_other(shape, nearness):
    random = np.random.default_rng(0)
    X, y = random.normal(size=shape), random.normal(size=shape[0])
    lines = X.T if shape[0] > shape[1] else X
    lines[1] = lines[0] + nearness * lines[1]
    expected = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-13)[0]
    found = chartwise.fit({"kind": "linear", "ridge": 0}, X, y).fitted()["coefficients"]
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


def test_a_row_without_weight_has_no_part_in_a_wide_fit():
    X, y = clouds(20, 50)
    weighted = chartwise.fit({"kind": "linear"}, X, y, weights=np.arange(20) > 4)
    without = chartwise.fit({"kind": "linear"}, X[5:], y[5:])
    np.testing.assert_allclose(weighted.fitted()["coefficients"], without.fitted()["coefficients"])
