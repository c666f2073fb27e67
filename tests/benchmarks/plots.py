"""The size of plots of huge tables, and what drawing does to a server's predictions."""

import itertools
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx
import numpy as np

import chartwise
from chartwise import plots
from tests.benchmarks.timing import Figure, report
from tests.core.samples import clouds
from tests.service.running import CHART, Server, labelled_rows

TABLES = (
    ({"kind": "pca"}, (100_000, 20), 3),
    ({"kind": "eof"}, (100_000, 20), 2),
    ({"kind": "discriminant"}, (100_000, 20), 100),
    (CHART | {"geometry": "simplex"}, (100_000, 6), 2),
    ({"kind": "spca", "n_features": 100}, (100, 50_000), 2),
    ({"kind": "discriminant"}, (100, 50_000), 3),
)


def sizes():
    for spec, shape, n_classes in TABLES:
        X, y = clouds(*shape, n_classes)
        model, largest, slowest = chartwise.fit(spec, np.abs(X), y), 0, 0
        for name, format in itertools.product(plots.available(model), ("svg", "png")):
            start = time.process_time()
            largest = max(largest, len(plots.render(plots.draw(model, name), format)))
            slowest = max(slowest, time.process_time() - start)
        work = f"Largest plot in MB: {spec['kind']}, {shape[0]:,} × {shape[1]:,}"
        detail = f"{n_classes} classes; the slowest took {slowest:.2f} s"
        yield Figure(work, largest / 1e6, 1, at_most=True, detail=detail)


def latencies(client, seconds):
    found, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        client.post("/predict", json={"X": [[0.5, 0.5, 0.5]]}).raise_for_status()
        found.append(time.perf_counter() - start)
    return found


def keep_drawing(url, rows, done):
    with httpx.Client(base_url=url, timeout=120) as client:
        while not done.is_set():
            client.get("/versions/1/plots/slice", params={"row": next(rows)}).raise_for_status()


def delay(server):
    server.fit("m", **labelled_rows(10_000))
    url, rows, quiet, busy = f"{server.url}/v1/models/m", itertools.count(1), [], []
    with httpx.Client(base_url=url, timeout=120) as client, ThreadPoolExecutor(1) as thread:
        client.get("/versions/1/plots/slice").raise_for_status()
        for _ in range(5):
            quiet += latencies(client, 1.5)
            drawing = thread.submit(keep_drawing, url, rows, done := threading.Event())
            busy += latencies(client, 1.5)
            done.set()
            drawing.result()
    alone, beside = (1000 * np.quantile(each, 0.99) for each in (quiet, busy))
    detail = f"{beside:.2f} ms against {alone:.2f} ms, over {next(rows) - 1} plots"
    work = "99th percentile of a prediction while drawing, over that without"
    return Figure(work, beside / alone, 2, at_most=True, detail=detail)


def figures():
    yield from sizes()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Server(Path(folder, "log"), data_dir=Path(folder, "data"))) as server,
    ):
        yield delay(server)


if __name__ == "__main__":
    sys.exit(report(figures()))
