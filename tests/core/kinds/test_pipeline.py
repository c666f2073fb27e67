import numpy as np
import pytest

import chartwise
from chartwise import InvalidInput, LimitExceeded
from chartwise.kinds.registry import as_spec
from chartwise.projections.pca import PcaSpec
from tests.core.samples import clouds, reloaded

PCA = {"kind": "pca", "n_components": 2}


def pipeline(*steps):
    return {"kind": "pipeline", "steps": list(steps)}


def test_principal_component_regression_is_its_steps_in_turn():
    X, y = clouds(n_features=6)
    weights = np.arange(1.0, 121)
    model = reloaded(chartwise.fit(pipeline(PCA, {"kind": "linear"}), X, y, weights=weights))
    scores = chartwise.fit(PCA, X).project(X)["scores"]
    expected = chartwise.fit({"kind": "linear"}, scores, y, weights=weights).predict(scores)
    np.testing.assert_allclose(model.predict(X)["prediction"], expected["prediction"])
    assert [step["kind"] for step in model.summary()["steps"]] == ["pca", "linear"]


def test_a_pipeline_that_ends_in_a_projection_projects_and_reconstructs():
    X, _ = clouds()
    model = chartwise.fit(pipeline({"kind": "pca", "scale": True}, {"kind": "pca"}), X)
    assert model.fit.operations == {"project", "reconstruct"}
    np.testing.assert_allclose(model.reconstruct(X)["X"], X)


@pytest.mark.parametrize(
    "last",
    [
        {"kind": "logistic"},
        {"kind": "discriminant"},
        {"kind": "discriminant", "method": "fisher"},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "first",
    [{"kind": "spca", "n_features": 20}, {"kind": "discriminant", "method": "class_mean_pca"}],
    ids=lambda step: step["kind"],
)
def test_a_supervised_step_finds_no_skill_in_wide_noise(first, last):
    X, y = np.random.default_rng(0).normal(size=(60, 2000)), np.arange(60) % 2
    model = chartwise.fit(pipeline(first, last), X, y)
    assert model.summary()["validation"]["auc"] < 0.7
    assert model.summary()["validation"]["brier"] > 0.23
    assert any("constant" in warning for warning in model.warnings)
    scores = chartwise.fit(first, X, y).project(X)["scores"]
    assert chartwise.fit(last, scores, y).summary()["validation"]["auc"] > 0.9


def test_dineof_passes_on_the_filled_table():
    random = np.random.default_rng(0)
    X = random.normal(size=(80, 2)) @ random.normal(size=(2, 12))
    y = X[:, 0] > 0
    X[random.random(X.shape) < 0.1] = np.nan
    cells = np.argwhere(~np.isnan(X))[::20].tolist()
    dineof = {"kind": "dineof", "reference_cells": cells}
    model = chartwise.fit(pipeline(dineof, PCA), X)
    alone = chartwise.fit(PCA, chartwise.fit(dineof, X).fitted()["filled"])
    np.testing.assert_allclose(model.fitted()["components"], alone.fitted()["components"])
    assert np.isfinite(reloaded(model).project(X)["scores"]).all()

    X[:, 11] = np.nan
    dineof["reference_cells"] = [cell for cell in cells if cell[1] != 11]
    classifier = chartwise.fit(pipeline(dineof, PCA, {"kind": "logistic"}), X, y)
    assert classifier.summary()["validation"]["auc"] > 0.95


def test_a_step_that_lists_rows_can_be_refitted_on_fewer():
    X, y = clouds()
    select = {"method": "kfold", "folds": [list(range(60)), list(range(60, 120))]}
    model = chartwise.fit(pipeline({"kind": "pca", "select": select}, {"kind": "logistic"}), X, y)
    assert model.summary()["validation"]["n"] == 120


@pytest.mark.parametrize(
    ("steps", "error", "message"),
    [
        ([], InvalidInput, "length >= 1"),
        ([PCA] * 9, LimitExceeded, "limit is 8"),
        ([{"kind": "linear"}, PCA], InvalidInput, "Step 0 .* must be a projection"),
        ([pipeline(PCA)], InvalidInput, "steps"),
        ([PCA | {"absent": "zero"}], InvalidInput, "on the pipeline"),
        ([PCA, {"kind": "logistic", "geometry": "hellinger"}], InvalidInput, "Step 1 .* negative"),
    ],
)
def test_refusals_name_the_step(steps, error, message):
    with pytest.raises(error, match=message):
        chartwise.fit(pipeline(*steps), *clouds())


@pytest.mark.parametrize("first", [{"kind": "spca", "n_features": 1}, {"kind": "dineof"}])
def test_rows_without_weight_shape_no_step(first):
    X = np.random.default_rng(0).normal(size=(120, 4))
    weights = (np.arange(120) < 40) * 1.0
    y = np.where(weights, X[:, 0], 5 * X[:, 1])
    spec = {
        "kind": "pipeline",
        "steps": [first, {"kind": "pca", "n_components": 2}, {"kind": "linear"}],
    }
    weighted, alone = (
        chartwise.fit(spec, X, y, weights=weights),
        chartwise.fit(spec, X[:40], y[:40]),
    )
    np.testing.assert_allclose(weighted.predict(X)["prediction"], alone.predict(X)["prediction"])


def test_a_step_given_as_an_object_is_checked_too():
    with pytest.raises(InvalidInput, match="n_components"):
        as_spec({"kind": "pipeline", "steps": [PcaSpec(n_components=-3), {"kind": "logistic"}]})
