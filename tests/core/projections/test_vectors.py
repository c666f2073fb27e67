"""The reference vectors, replayed on the core."""

import json

import numpy as np
import pandas as pd
import pytest

import chartwise
from chartwise.projections.eof import GappyTable
from tests.shared import SHARED, shared_file

CASE_ONLY = {"reconstruct_with", "gap_cells", "normal_draws"}
SELECT_METHODS = {"loocv": "loocv", "kfold_cv": "kfold", "north": "north", "dineof_rank": "dineof"}
METHODS = {"pca", "eof", "dineof", "spca", "ispca", "gappy_covariance", *SELECT_METHODS}


def all_cases():
    if not SHARED.is_dir():
        return [pytest.param(None, id="absent")]
    return [
        pytest.param(case, id=f"{file}/{case['name']}")
        for file in ("pca", "eof", "dineof", "rank", "spca", "real")
        for case in json.loads((SHARED / f"vectors/{file}.json").read_text())
        if case["method"] in METHODS
    ]


def read(name):
    return pd.read_csv(shared_file(f"data/{name}"))


def cells(given):
    return read(given).to_numpy().tolist() if isinstance(given, str) else given


def run_projection(case, truth, y):
    options, X = case["options"], truth.copy()
    missing = tuple(np.array(cells(options.get("gap_cells", [])), int).reshape(-1, 2).T)
    X[missing] = np.nan
    spec = {"kind": case["method"]} | {k: v for k, v in options.items() if k not in CASE_ONLY}
    if "reference_cells" in spec:
        spec["reference_cells"] = cells(spec["reference_cells"])
    model = chartwise.fit(spec, X, y)
    model.fit.validate()
    got = model.fitted() | model.summary()
    if "reconstruct_with" in options:
        got["reconstruction"] = model.reconstruct(X, n_components=options["reconstruct_with"])["X"]
    if "X_new" in case:
        got["scores_new"] = model.project(case["X_new"])["scores"]
        got["reconstruction_new"] = model.reconstruct(case["X_new"])["X"]
    if "normal_draws" in options:
        scores = options["normal_draws"] * np.sqrt(got["explained_variance"])
        got["simulated"] = model.reconstruct(scores=scores)["X"]
    if missing[0].size:
        full = got["filled" if case["method"] == "dineof" else "reconstruction"]
        got["gap_rmse"] = np.sqrt(np.mean((full - truth)[missing] ** 2))
    return got


def run_selection(case, X):
    select = {"method": SELECT_METHODS[case["method"]], **case["options"]}
    spec = {"kind": "pca", "center": select.pop("center", True), "scale": select.pop("scale")}
    return chartwise.fit(spec | {"select": select}, X).summary()["selection"]


@pytest.mark.parametrize("case", all_cases())
def test_reference_case(case):
    shared_file("vectors")
    if "data" in case:
        frame = read(case["data"])
        y = frame.pop("y").tolist() if "y" in frame else None
        X = frame.to_numpy(float)
    else:
        X, y = np.array(case["X"], float), case.get("y")
    if case["method"] == "gappy_covariance":
        got = {"covariance": GappyTable(X).covariance()}
    elif case["method"] in SELECT_METHODS:
        got = run_selection(case, X)
    else:
        got = run_projection(case, X, y)

    for name, expected in case["expected"].items():
        value = got[name.removesuffix("_head")]
        if name.endswith("_head"):
            value = value[: len(expected)]
        if name == "selected_per_component":
            assert value == expected
        else:
            assert np.shape(value) == np.shape(expected), name
            wanted = np.array(expected, float)
            np.testing.assert_allclose(value, wanted, **case["tolerance"], err_msg=name)
