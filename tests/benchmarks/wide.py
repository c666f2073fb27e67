"""Every kind through every interface of the server, on a narrow table and a wide one of counts.

Requests go straight to the application, and the times are the processor's, on all threads.
The estimators and the command line have benchmarks of their own.
"""

import asyncio
import io
import itertools
import json
import os
import sys
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv

import chartwise
from chartwise.kinds.steps import compile_kernels
from chartwise_service.app import create_app
from chartwise_service.codecs.media import ARROW, CSV, JSON, NPY, PARQUET
from chartwise_service.infrastructure.runtime import freeze_gc, tune_for_serving
from chartwise_service.infrastructure.settings import Settings
from chartwise_service.services import Services
from tests.benchmarks.formats import written
from tests.benchmarks.protocol import LENGTH, as_inference
from tests.benchmarks.serving import SPECS
from tests.benchmarks.timing import Figure, best_seconds, report

KEY = "dummy-secret"
# Columns, training rows and the rows of a batch.
TABLES = {"narrow": (12, 2_000, 2_000), "wide": (2_000, 200, 50)}
STEMS = {"probabilities": "probability_", "scores": "score_", "prediction": "prediction"}
# The server keeps work on its event loop if `row_cost` puts it under this.
INLINE_MICROSECONDS = 2_000
timed = partial(best_seconds, clock=time.process_time)


def specs(table):
    shape = {"geometry": "aitchison"} if table == "wide" else {}
    return {
        "chart": SPECS["chart"] | {"geometry": "simplex" if shape else "euclidean"},
        "tuned": {"kind": "chart"} | ({"geometry": "compositional"} if shape else {}),
        "pca": {"kind": "pca", "n_components": 10} | shape,
        "eof": {"kind": "eof"},
        "dineof": {"kind": "dineof"},
        "spca": {"kind": "spca"} | shape,
        "ispca": {"kind": "ispca"} | shape,
        "lda": {"kind": "discriminant"} | shape,
        "qda": {"kind": "discriminant", "method": "qda"} | shape,
        "linear": {"kind": "linear", "ridge": 1},
        "logistic": {"kind": "logistic"} | shape,
        "pipeline": {
            "kind": "pipeline",
            "steps": [{"kind": "pca", "n_components": 10} | shape, {"kind": "logistic"}],
        },
    }


def drawn(table, n_rows, seed):
    """Rows and outcomes. The wide table holds sparse counts, as a microbiome's does."""
    n_columns, random = TABLES[table][0], np.random.default_rng(seed)
    causes = random.normal(size=(n_rows, 5))
    X = causes @ np.random.default_rng(0).normal(size=(5, n_columns)) / 2
    X += random.normal(size=X.shape) / 2
    if table == "wide":
        X = random.poisson(np.exp(X + np.linspace(3, -6, n_columns))).astype(float)
    return X, (causes[:, 0] + causes[:, 1] ** 2 + random.normal(size=n_rows) > 1).astype(int)


def requests(name, operation, array, rows, names):
    """For each interface: the path, the headers, and a function that gives the body."""

    def v1(body, media_type=JSON, **headers):
        headers |= {"content-type": media_type, "accept": media_type.replace(PARQUET, ARROW)}
        return f"/v1/models/{name}/{operation}", headers, body if callable(body) else lambda: body

    def v2(is_binary):
        body, headers = as_inference(rows, array, is_binary)
        return f"/v2/models/{name}/infer", headers, lambda: body

    lists, events = written(rows, JSON), itertools.count()
    objects = [dict(zip(names, row, strict=True)) for row in rows.tolist()]
    sparse = [{name: cell for name, cell in row.items() if cell} for row in objects]

    def with_ids():
        ids = [f"{len(rows)}-{next(events)}" for _ in rows]
        return b'{"ids":%b,%b' % (json.dumps(ids).encode(), lists[1:])

    return {
        "JSON": v1(lists),
        "key": v1(lists, authorization=f"Bearer {KEY}"),
        "ids": v1(with_ids),
        "features": v1(json.dumps({"X": rows[:, ::-1].tolist(), "features": names[::-1]}).encode()),
        "objects": v1(json.dumps({"X": objects}).encode()),
        "sparse": v1(json.dumps({"X": sparse, "absent": "zero"}).encode()),
        "CSV": v1(written(rows, CSV), CSV),
        "Parquet": v1(written(rows, PARQUET), PARQUET),
        "Arrow": v1(written(rows, ARROW), ARROW),
        ".npy": v1(written(rows, NPY), NPY),
        "/v2": v2(False),
        "/v2 binary": v2(True),
    }


async def post(app, path, headers, body):
    sent = []

    async def receive():
        return {"type": "http.request", "body": body}

    async def send(message):
        sent.append(message)

    pairs = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
    scope = {"type": "http", "method": "POST", "path": path, "query_string": b""}
    await app(scope | {"headers": [(b"host", b"localhost"), *pairs]}, receive, send)
    assert sent[0]["status"] == 200, sent[1]
    return {name.decode(): value.decode() for name, value in sent[0]["headers"]}, sent[1]["body"]


def answer(headers, body, array):
    media_type = headers["content-type"].partition(";")[0]
    if LENGTH.lower() in headers:
        return np.frombuffer(body[int(headers[LENGTH.lower()]) :])
    if media_type == NPY:
        return np.load(io.BytesIO(body))
    if media_type == JSON:
        reply = json.loads(body)
        return reply.get(array) or next(t["data"] for t in reply["outputs"] if t["name"] == array)
    file = pa.py_buffer(body)
    table = pyarrow.csv.read_csv(file) if media_type == CSV else pa.ipc.open_stream(file).read_all()
    return np.column_stack([table[n] for n in table.column_names if n.startswith(STEMS[array])])


async def served_seconds(apps, name, model, rows):
    operation = "predict" if "predict" in model.fit.operations else "project"
    outputs = getattr(model, operation)(rows)
    array = next(array for array in STEMS if array in outputs)
    seconds, ways = {}, requests(name, operation, array, rows, model.features)
    if operation != "predict":
        del ways["ids"]
    for way, (path, headers, body) in ways.items():
        call, best = partial(post, apps[way == "key"], path, headers), np.inf
        served = answer(*await call(body()), array)
        np.testing.assert_allclose(np.ravel(served), outputs[array].ravel(), rtol=1e-9, atol=1e-12)
        for each in [body() for _ in range(20 if len(rows) == 1 else 2)]:
            start = time.process_time()
            await call(each)
            best = min(best, time.process_time() - start)
        seconds[way] = best
    return seconds


def inline_seconds(model, rows):
    """The time of the largest batch that the server would keep on its event loop."""
    rows = np.resize(rows, (max(int(INLINE_MICROSECONDS / model.fit.row_cost), 1), rows.shape[1]))
    operations = model.fit.operations & {"predict", "project"}
    return max(timed(*(partial(getattr(model, each), rows) for each in operations), repeats=3))


def fitted(spec, table, n_rows):
    X, y = drawn(table, n_rows, 1)
    if spec["kind"] in ("eof", "dineof"):
        X[np.random.default_rng(2).random(X.shape) < 0.1] = np.nan
    start = time.process_time()
    model = chartwise.fit(spec, X, y, features=[f"x{at}" for at in range(X.shape[1])])
    return model, time.process_time() - start


def print_table(corner, rows, unit):
    columns = list(max(rows.values(), key=len))
    print(f"| {corner} | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for name, row in rows.items():
        cells = (f"{row[column] / unit:,.0f}" if column in row else "" for column in columns)
        print(f"| {name} | {' | '.join(cells)} |")
    print(flush=True)


async def compare(services, apps, table, kinds):
    _, n_training, n_batch = TABLES[table]
    queries, _ = drawn(table, 10 * n_batch, 3)
    fits, inline, served = {}, {}, {1: {}, n_batch: {}}
    for kind in kinds:
        spec, name = specs(table)[kind], f"{table}-{kind}"
        # A first fit imports what the kind needs.
        fitted(specs("narrow")[kind], "narrow", 100)
        model, seconds = fitted(spec, table, n_training)
        fits[kind] = {"usual": seconds}
        # Tuning on that many rows takes minutes, and its growth has a benchmark of its own.
        if kind != "tuned":
            fits[kind]["10 × the rows"] = fitted(spec, table, 10 * n_training)[1]
        inline[kind] = fits[kind]["most kept on the loop"] = inline_seconds(model, queries)
        services.versions.add(name, model, "")
        for n_rows, times in served.items():
            times[kind] = await served_seconds(apps, name, model, queries[:n_rows])
    usual, longer = served[n_batch][kind], await served_seconds(apps, name, model, queries)

    print_table(f"Fit, {table} table of {n_training:,} rows, ms", fits, 1e-3)
    for n_rows, times in served.items():
        print_table(f"{n_rows:,} × {queries.shape[1]:,}, µs", times, 1e-6)
    growth = {way: longer[way] / usual[way] for way in usual}
    return [
        worst(f"{table}: longest work kept on the event loop, ms", inline, 1e-3, 5, 2),
        worst(f"{table}: ten times the rows in a request, × time", growth, 1, 15, 10),
    ]


def worst(work, measured, unit, required, goal):
    name = max(measured, key=measured.get)
    return Figure(work, measured[name] / unit, required, goal, True, name)


async def figures(kinds):
    with tempfile.TemporaryDirectory() as folder:
        with freeze_gc(), redirect_stdout(sys.stderr):
            keyless, keyed = (
                Services(Settings(data_dir=folder, fit_workers=0, api_keys=keys))
                for keys in ("", f"predict:{KEY}")
            )
            keyless.prepare_database()
            compile_kernels()
        apps = create_app(keyless), create_app(keyed)
        async with keyless.serving():
            return [f for table in TABLES for f in await compare(keyless, apps, table, kinds)]


if __name__ == "__main__":
    os.environ["CHARTWISE_THREADS"] = "1"
    tune_for_serving()
    sys.exit(report(asyncio.run(figures(sys.argv[1:] or list(specs("narrow"))))))
