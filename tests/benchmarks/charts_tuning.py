"""Tuned charts on one core: their speed against a random forest, and their growth."""

import os
import sys
import time
import tracemalloc

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_validate
from threadpoolctl import threadpool_limits

import chartwise
from chartwise.charts import compile_kernels
from chartwise.charts.tuning import SMALL_INDEX_BYTES
from chartwise.preprocessing.geometry import proportions
from tests.benchmarks.timing import Figure, best_seconds, report
from tests.core.charts.tables import MICROBIOME_TABLES, bytes_held, shared_table, study_rows


def timed(call):
    start = time.process_time()
    result = call()
    return result, time.process_time() - start


def against_forest(name):
    X, y, groups = shared_table(f"{name}.csv")
    spec, shares = {"kind": "chart", "geometry": "compositional"}, proportions(X)
    forest = RandomForestClassifier(300, random_state=0)
    model, ours = timed(lambda: chartwise.fit(spec, X, y, groups=groups))
    folds, theirs = timed(lambda: cross_validate(forest, shares, y, cv=5, return_estimator=True))
    assert model.summary()["validation"]["brier"] < y.var()
    detail = f"{ours:.2f} s against {theirs:.2f}"
    yield Figure(f"Tuned chart fit, {name}", ours / theirs, 2, 0.5, at_most=True, detail=detail)
    allowed = max(3 * X.nbytes, X.nbytes + SMALL_INDEX_BYTES)
    held, work = bytes_held(model), f"Tuned chart's memory over its table's, {name}"
    detail = f"{held / 2**20:.1f} MiB"
    yield Figure(work, held / X.nbytes, round(allowed / X.nbytes, 1), at_most=True, detail=detail)

    ours, theirs = best_seconds(
        lambda: [model.predict(X[at : at + 1]) for at in range(20)],
        lambda: [folds["estimator"][0].predict_proba(shares[at : at + 1]) for at in range(20)],
        clock=time.process_time,
    )
    detail = f"{ours * 50:.2f} ms against {theirs * 50:.2f}"
    yield Figure(f"Tuned chart, one row, {name}, times faster", theirs / ours, 5, 20, detail=detail)


def tuning_cost(n_rows):
    X, y, _ = study_rows(n_rows, seed=20, example="Nonlinear")
    model, seconds = timed(lambda: chartwise.fit({"kind": "chart"}, X, y))
    queries, _, truth = study_rows(2000, seed=21, example="Nonlinear")
    assert np.mean((model.predict(queries)["probability"] - truth) ** 2) < 0.001
    tracemalloc.start()
    chartwise.fit({"kind": "chart"}, X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 2**20


def figures():
    for name in MICROBIOME_TABLES:
        yield from against_forest(name)
    costs = tuning_cost(10_000), tuning_cost(100_000)
    for what, unit, small, large in zip(("time", "memory"), ("s", "MiB"), *costs, strict=True):
        work = f"Tuning {what}, 100,000 rows over 10,000"
        detail = f"{large:.1f} {unit} against {small:.1f}"
        yield Figure(work, large / small, 12, 10, at_most=True, detail=detail)


if __name__ == "__main__":
    os.environ["CHARTWISE_THREADS"] = "1"
    compile_kernels()
    # The first fit pays for imports.
    chartwise.fit({"kind": "chart"}, *study_rows(50, seed=0)[:2])
    with threadpool_limits(1):
        sys.exit(report(figures()))
