"""The size of plots of huge tables, and what plots and pages do to a server's predictions."""

import itertools
import json
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import httpx
import numpy as np

import chartwise
from chartwise import plots
from tests.benchmarks.load import run_wrk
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
MODEL, ROW = "/v1/models/m", {"X": [[0.5, 0.5, 0.5]]}
PAGES = (
    "/ui",
    "/ui/models/demo",
    "/ui/models/demo/versions/1",
    "/ui/models/demo-drifting/calibration",
    "/ui/models/wide/versions/1",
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
        client.post("/predict", json=ROW).raise_for_status()
        found.append(time.perf_counter() - start)
    return found


@contextmanager
def visiting(server, paths):
    """Ask for one path after another during the block. Yields the list of those answered."""
    answered, done = [], threading.Event()

    def visit():
        with httpx.Client(base_url=server.url, timeout=120) as client:
            while not done.is_set():
                answered.append(client.get(next(paths)).raise_for_status().url.path)

    with ThreadPoolExecutor(1) as thread:
        visitor = thread.submit(visit)
        try:
            yield answered
        finally:
            done.set()
        visitor.result()


def delay_by_drawing(server):
    slices = (f"{MODEL}/versions/1/plots/slice?row={row}" for row in itertools.count())
    quiet, busy, count = [], [], 0
    server.http.get(next(slices)).raise_for_status()
    with httpx.Client(base_url=server.url + MODEL, timeout=120) as client:
        for _ in range(5):
            quiet += latencies(client, 1.5)
            with visiting(server, slices) as drawn:
                busy += latencies(client, 1.5)
            count += len(drawn)
    alone, beside = (1000 * np.quantile(each, 0.99) for each in (quiet, busy))
    detail = f"{beside:.2f} ms against {alone:.2f} ms, over {count} plots"
    work = "99th percentile of a prediction while drawing, over that without"
    return Figure(work, beside / alone, 2, at_most=True, detail=detail)


def delay_by_pages(server):
    names = [f"k__Bacteria;p__Firmicutes;c__Clostridia;otu_{number}" for number in range(20_000)]
    server.fit("wide", {"kind": "pca"}, features=names, **labelled_rows(10, len(names)))
    for path in PAGES:
        server.http.get(path).raise_for_status()
    load = partial(run_wrk, f"{server.url}{MODEL}/predict", [json.dumps(ROW).encode()], seconds=5)
    alone = load()
    with visiting(server, itertools.cycle(PAGES)) as shown:
        beside = load()
    detail = (
        f"{1000 * alone.p99_seconds:.2f} ms without; {beside.per_second:,.0f} requests/s "
        f"against {alone.per_second:,.0f}, beside {len(shown)} pages"
    )
    work = "p99 of one-row requests while pages are served without a pause, ms"
    return Figure(work, 1000 * beside.p99_seconds, 20, 5, True, detail)


def delays():
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Server(Path(folder, "log"), data_dir=Path(folder, "data"), demo=True)) as server,
    ):
        server.fit("m", **labelled_rows(10_000))
        yield delay_by_drawing(server)
        yield delay_by_pages(server)


if __name__ == "__main__":
    sys.exit(report(itertools.chain(sizes(), delays())))
