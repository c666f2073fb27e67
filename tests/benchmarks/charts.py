"""Charts with fixed options, against scikit-learn's nearest neighbours alone."""

import os
import sys
import time

import numpy as np
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

from chartwise.charts import compile_kernels
from tests.benchmarks.timing import Figure, best_seconds, report
from tests.core.charts import reference
from tests.core.charts.tables import (
    FIXED,
    answers,
    bytes_held,
    fixed_chart,
    shared_table,
    study_rows,
)

QUERIES = study_rows(10_000, seed=11)[0]


def checked_chart(X, y, queries, **options):
    """A model whose first answers are those of the plain statement of the method."""
    model = fixed_chart(X, y, **options)
    got = answers(model, queries[:2], ["details"])
    for query, probability, radius in zip(queries, got["probability"], got["radius"], strict=False):
        # No path is shorter than the straight line, so the slow search can pass over far rows.
        rows, point = (reference.prepare("simplex", X, table) for table in (X, query[None]))
        near = np.linalg.norm(rows - point, axis=1) <= radius * 1.001
        expected = reference.predict_row(FIXED | options, X[near], y[near], None, query)
        assert abs(probability - expected["probability"]) < 1e-6
    return model


def against_neighbours(work, X, y, queries, required, goal, **options):
    model, neighbours = checked_chart(X, y, queries, **options), KNeighborsClassifier(60).fit(X, y)
    calls = lambda: model.predict(queries), lambda: neighbours.predict_proba(queries)
    ours, theirs = np.array(best_seconds(*calls, clock=time.process_time)) / len(queries) * 1e6
    detail = f"{ours:.1f} µs a row against {theirs:.1f}"
    return Figure(work, ours / theirs, required, goal, at_most=True, detail=detail)


def on_real_tables():
    for name in ("valencia_cst4", "gevers_ibd"):
        X, y, _ = shared_table(f"{name}.csv")
        cut = len(X) * 3 // 4
        table = X[:cut], y[:cut], np.tile(X[cut:], (4, 1))
        yield against_neighbours(f"Chart batch, {name}", *table, 1, 0.35)
    for directions, required, goal in (("pls", 1.5, 0.5), ("pca", 6, 2)):
        work = f"Chart batch, {name}, unfold false, {directions.upper()}"
        yield against_neighbours(work, *table, required, goal, unfold=False, directions=directions)


def growth():
    small, large = (checked_chart(*study_rows(n, 10)[:2], QUERIES) for n in (100_000, 1_000_000))
    calls = lambda: large.predict(QUERIES), lambda: small.predict(QUERIES)
    more, fewer = np.array(best_seconds(*calls, clock=time.process_time)) / len(QUERIES) * 1e6
    work, detail = "Chart, 1,000,000 × 6 over 100,000", f"{more:.1f} µs a row against {fewer:.1f}"
    return Figure(work, more / fewer, 2.5, 1.5, at_most=True, detail=detail)


def one_row(model):
    rows = [QUERIES[at : at + 1] for at in range(1000)]
    (seconds,) = best_seconds(lambda: [model.predict(row) for row in rows], clock=time.process_time)
    return Figure("Chart, one row through Model.predict, µs", seconds * 1e3, 30, at_most=True)


def two_cores(model):
    queries = np.tile(QUERIES, (10, 1))

    def on(threads):
        os.environ["CHARTWISE_THREADS"] = threads
        return model.predict(queries)["probability"]

    assert np.array_equal(on("1"), on("2"))
    one, two = best_seconds(lambda: on("1"), lambda: on("2"))
    return Figure("Chart batch, speed on two cores over one", one / two, 1.7, 1.9)


def memory(name, X, y):
    held = bytes_held(fixed_chart(X, y))
    return Figure(f"Chart memory over its table's, {name}", held / X.nbytes, 3, at_most=True)


def figures():
    os.environ["CHARTWISE_THREADS"] = "1"
    for n_rows in (10_000, 100_000):
        X, y, _ = study_rows(n_rows, seed=10)
        yield against_neighbours(f"Chart batch, {n_rows:,} × 6", X, y, QUERIES, 0.5, 0.2)
    yield memory("100,000 × 6", X, y)
    yield growth()
    model = fixed_chart(X[:10_000], y[:10_000])
    yield one_row(model)
    yield from on_real_tables()
    yield memory("gevers_ibd", *shared_table("gevers_ibd.csv")[:2])
    yield two_cores(model)


if __name__ == "__main__":
    compile_kernels()
    with threadpool_limits(1):
        sys.exit(report(figures()))
