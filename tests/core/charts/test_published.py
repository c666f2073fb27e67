"""Agreement with the R package geosmooth, whose answers `vectors.json` holds."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from chartwise.charts import surface_distances, unfold
from tests.core.charts.tables import answers, fixed_chart, published_study, shared_table
from tests.shared import shared_file

CASES = json.loads(Path(__file__).with_name("vectors.json").read_text())
COLUMNS = [f"x{column}" for column in range(6)]
STUDY_METHODS = {
    "Ambient PCA": {"directions": "pca", "unfold": False},
    "Unfolded PCA": {"directions": "pca"},
    "Unfolded PLS": {"directions": "pls"},
    "Local constant": {},
}
STUDY_DIMENSIONS = {"One dimension": [1], "Tuned dimension": [1, 2, 3], "Constant": [0]}


def check(case):
    for run in case.get("runs", [case]):
        if case["method"] == "distances":
            got = surface_distances(np.array(case["X"]))
        elif case["method"] == "unfold":
            got = unfold(np.array(case["X"]), np.array(run["options"]["query"]))
        else:
            model = fixed_chart(case["X"], case["y"], weights=case.get("weights"), **run["options"])
            got = answers(model, case["X_new"])
        for name, expected in run["expected"].items():
            if np.asarray(got[name]).dtype == float:
                expected = np.array(expected, dtype=float)
                np.testing.assert_allclose(got[name], expected, **case["tolerance"], err_msg=name)
            else:
                np.testing.assert_array_equal(got[name], expected, err_msg=name)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_vectors(case):
    check(case)


def test_valencia():
    cases = json.loads(shared_file("vectors/charts.json").read_text())
    (case,) = (case for case in cases if case["name"] == "valencia")
    X, y, _ = shared_table(case["data"])
    train, new = slice(*case["train_rows"]), slice(*case["new_rows"])
    check(case | {"X": X[train], "y": y[train], "X_new": X[new]})


def study_result(rows, method, mode):
    train, tune, test = (rows[rows.split == split] for split in ("train", "tune", "test"))
    if method == "Global constant":
        return 0, np.full(len(test), (train.y.sum() + 0.5) / (len(train) + 1)), 0
    models = [
        fixed_chart(train[COLUMNS], train.y, dimension=dimension, **STUDY_METHODS[method])
        for dimension in STUDY_DIMENSIONS[mode]
    ]
    best = min(
        models, key=lambda m: np.mean((answers(m, tune[COLUMNS])["probability"] - tune.y) ** 2)
    )
    got = answers(best, test[COLUMNS])
    return best.spec.dimension, got["probability"], got["fallback"].sum()


def test_every_result_of_the_study():
    expected = pd.read_csv(shared_file("vectors/study_results.csv"))
    assert len(expected) == 200
    study = published_study()
    for result in expected.itertuples():
        rows = study.get_group((result.example, result.repetition))
        test = rows[rows.split == "test"]
        dimension, p, fallbacks = study_result(rows, result.method, result.mode)
        assert (dimension, fallbacks) == (result.dimension, result.fallbacks), result
        errors = [np.mean((p - truth) ** 2) for truth in (test.true_probability, test.y)]
        assert errors == pytest.approx([result.probability_mse, result.brier], abs=1e-6), result
