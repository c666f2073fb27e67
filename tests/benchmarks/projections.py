"""Projections on one core, against scikit-learn and plain statements of the methods."""

import os
import sys
import time
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

import chartwise
from chartwise.numerics.kernels import compile_kernels
from tests.benchmarks.timing import Figure, best_seconds, report
from tests.core.projections import plain
from tests.shared import SHARED

timed = partial(best_seconds, clock=time.process_time)


def versus(ours, theirs):
    return f"{ours * 1e3:.3g} ms against {theirs * 1e3:.4g} ms"


def read(name):
    return (
        pd.read_csv(SHARED / "data" / name).drop(columns="y", errors="ignore").to_numpy(copy=True)
    )


def pca_speed(shape, count):
    X = plain.signal_table(*shape, rank=20)
    spec = {"kind": "pca", "n_components": count}
    peer = PCA(count, random_state=0)
    ours, with_scores, bare = timed(
        lambda: chartwise.fit(spec, X),
        lambda: peer.fit_transform(X),
        lambda: peer.fit(X),
        repeats=3 if shape[1] > shape[0] else 9,
    )
    variances = chartwise.fit(spec, X).summary()["explained_variance"]
    np.testing.assert_allclose(variances, peer.explained_variance_[: len(variances)], rtol=1e-6)
    return Figure(
        f"PCA fit, {shape[0]:,} × {shape[1]:,} to {count or 'all'}: times faster",
        bare / ours,
        required=1,
        goal=2,
        detail=f"{versus(ours, bare)}; {with_scores / ours:.2f}× its fit_transform",
    )


def pca_memory(shape):
    X = plain.signal_table(*shape, rank=20)
    tracemalloc.start()
    model = chartwise.fit({"kind": "pca"}, X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.fit.n_scores == min(shape[0] - 1, shape[1])
    work = f"PCA peak memory, table included, {shape[0]:,} × {shape[1]:,} to all: tables"
    return Figure(work, 1 + peak / X.nbytes, required=3, at_most=True)


def projecting(n_rows, max_microseconds):
    X = plain.signal_table(2_000, 64, rank=20)
    model, rows = chartwise.fit({"kind": "pca", "n_components": 10}, X), X[:n_rows]
    np.testing.assert_array_equal(model.project(rows)["scores"], model.fitted()["scores"][:n_rows])
    (seconds,) = timed(lambda: [model.project(rows) and None for _ in range(500)])
    work = f"Project {n_rows:,} × 64 to 10, with diagnostics: µs"
    return Figure(work, seconds / 500 * 1e6, required=max_microseconds, at_most=True)


def dineof_speed():
    X, cells = read("sst.csv.gz"), read("sst_reference_cells.csv")
    spec = {"kind": "dineof", "tolerance": 0.01, "reference_cells": cells.tolist()}
    (ours,) = timed(lambda: chartwise.fit(spec, X), repeats=3)
    traces = []
    (theirs,) = timed(lambda: traces.append(plain.dineof(X, cells, 0.01)), repeats=2)
    np.testing.assert_allclose(chartwise.fit(spec, X).summary()["rms_trace"], traces[0], rtol=1e-7)
    return Figure("DINEOF on sst: times faster", theirs / ours, 5, 15, detail=versus(ours, theirs))


def leave_one_out_speed():
    X = read("wine.csv")
    Z = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    spec = {"kind": "pca", "scale": True, "select": {"method": "loocv"}}
    (ours,) = timed(lambda: chartwise.fit(spec, X), repeats=20)
    curves, folds = [], np.arange(len(X))[:, None]
    (theirs,) = timed(lambda: curves.append(plain.held_out_errors(Z, folds, 13)), repeats=2)
    selection = chartwise.fit(spec, X).summary()["selection"]
    np.testing.assert_allclose(selection["pseudoinverse"], curves[0], rtol=1e-7)
    work = "Leave-one-out rank on wine: times faster"
    return Figure(work, theirs / ours, 200, detail=versus(ours, theirs))


def against_one_svd(work, spec, X, y=None):
    complete = np.nan_to_num(X)
    ours, svd = timed(
        lambda: chartwise.fit(spec, X, y), lambda: np.linalg.svd(complete, full_matrices=False)
    )
    return Figure(f"{work}: full SVDs", ours / svd, 3, 1, at_most=True, detail=versus(ours, svd))


def eof_speed():
    truth, gaps = read("sst.csv.gz"), tuple(read("sst_gap_cells.csv").T)
    X = truth.copy()
    X[gaps] = np.nan
    filled = chartwise.fit({"kind": "eof"}, X).impute(X)["X"]
    np.testing.assert_allclose(np.sqrt(np.mean((filled - truth)[gaps] ** 2)), 0.2499019633)
    return against_one_svd("Recursive EOF on gappy sst", {"kind": "eof"}, X)


def spca_speed():
    X, y = read("prostate.csv.gz"), pd.read_csv(SHARED / "data/prostate.csv.gz")["y"].tolist()
    fitted = chartwise.fit({"kind": "spca"}, X, y).fitted()
    scores = [abs(np.corrcoef(column, pd.factorize(np.array(y))[0])[0, 1]) for column in X.T]
    np.testing.assert_allclose(fitted["feature_scores"], scores, atol=1e-12)
    assert np.argmax(scores) in fitted["selected"]
    return against_one_svd("spca on prostate, 1,000 permutations", {"kind": "spca"}, X, y)


def figures():
    for shape in (100_000, 100), (200, 50_000):
        yield pca_speed(shape, 10)
        yield pca_speed(shape, None)
        yield pca_memory(shape)
    yield pca_speed((5_000, 2_000), 10)
    yield projecting(1, 25)
    yield projecting(1_000, 100)
    if SHARED.is_dir():
        yield dineof_speed()
        yield leave_one_out_speed()
        yield eof_speed()
        yield spca_speed()
    else:
        print("The rows on real tables need the folder of shared reference data.", file=sys.stderr)


if __name__ == "__main__":
    import scipy.linalg  # noqa: F401  Its BLAS must be loaded before it can be limited.

    os.environ["CHARTWISE_THREADS"] = "1"
    compile_kernels()
    with threadpool_limits(1):
        sys.exit(report(figures()))
