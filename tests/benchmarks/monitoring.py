"""The cost of recording, and of reports, scrapes and upkeep as the records grow."""

import json
import os
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import numpy as np

from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.settings import Settings
from chartwise_service.monitoring.store import MonitoringStore, clock, predictions, streams
from chartwise_service.monitoring.store.predictions import as_key
from tests.benchmarks.load import CORES, SERVER_CORE, on_cores, run_wrk
from tests.benchmarks.serving import SPECS
from tests.benchmarks.timing import Figure, best_seconds, report
from tests.core.charts.tables import study_rows
from tests.service.monitoring.monitored import MonitoredModel
from tests.service.running import Server

SIZES = (100_000, 1_000_000)
# A shared machine's speed drifts, so the two loads alternate in short runs, all of which count.
ROUNDS = 24


def fsync_seconds(folder):
    with (folder / "probe").open("wb", buffering=0) as file:
        file.write(bytes(4096))
        times = []
        for _ in range(200):
            start = time.perf_counter()
            os.pwrite(file.fileno(), os.urandom(4096), 0)
            os.fsync(file.fileno())
            times.append(time.perf_counter() - start)
    return float(np.median(times))


def cpu_seconds(server):
    return server.samples("process_cpu_seconds_total")[0].value


def new_model(folder, cores):
    X, y, _ = study_rows(10_000, seed=20)
    folder.mkdir()
    with on_cores(*cores):
        server = Server(folder / "log", data_dir=folder / "data")
    return MonitoredModel(server, "chart", SPECS["chart"], X=X.tolist(), y=y.tolist())


def load(model, *, recorded, **options):
    rows = study_rows(500, seed=21)[0].tolist()
    # As with UUIDs, neighbours in time are not neighbours in the index.
    bodies = [
        json.dumps({"X": [row]} | ({"ids": [f"{os.urandom(2).hex()}@ID@"]} if recorded else {}))
        for row in rows
    ]
    url = f"{model.server.url}/v1/models/chart/predict" + "?record=required" * recorded
    return run_wrk(url, [body.encode() for body in bodies], **options)


def answered(server):
    return sum(sample.value for sample in server.samples("chartwise_predictions_total"))


def recording(folder):
    model = new_model(folder / "recording", [SERVER_CORE])
    with closing(server := model.server):
        rates, costs, n_recorded = {False: [], True: []}, {False: [], True: []}, 0
        for recorded in (False, True) * ROUNDS:
            before, cpu = answered(server), cpu_seconds(server)
            rates[recorded].append(load(model, recorded=recorded, seconds=1).per_second)
            n_answered = answered(server) - before
            costs[recorded].append((cpu_seconds(server) - cpu) / n_answered)
            n_recorded += recorded * n_answered
        assert model.get()["pending"] == n_recorded
    plain, durable = np.mean(rates[False]), np.mean(rates[True])
    detail = (
        f"{durable:,.0f} against {plain:,.0f} requests/s; {1e6 * np.mean(costs[True]):.0f} against "
        f"{1e6 * np.mean(costs[False]):.0f} µs of CPU; fsync {1e3 * fsync_seconds(folder):.2f} ms"
    )
    yield Figure("One row with ids, against none", durable / plain, 0.5, 0.7, detail=detail)


def store_pairs(folder, p, y, first):
    """Behind the server's back, as the API would take minutes."""
    store, at = MonitoringStore(Database(Settings(data_dir=str(folder / "data")))), clock.now()
    for start in range(0, len(p), 50_000):
        part = slice(start, start + 50_000)
        rows = [
            (1, at + i, as_key(f"{first + i}"), None, pi, 1, "converged", 0, 0, 0, str(yi), yi)
            for i, (pi, yi) in enumerate(
                zip(p[part].tolist(), y[part].tolist(), strict=True), start
            )
        ]
        with store.locked("chart") as connection:
            predictions.insert(connection, rows)
            streams.extend(connection, 1, "chart", rows[-1][1], clock.now())
    store.database.close()


@contextmanager
def repeating(url, pause):
    stop = threading.Event()

    def repeat():
        while not stop.wait(pause):
            httpx.get(url, timeout=120).raise_for_status()

    (thread := threading.Thread(target=repeat)).start()
    yield
    stop.set()
    thread.join()


def upkeep_seconds(model, seed):
    """The server's CPU time over two of its rounds, each of which has new pairs to count."""
    cpu = cpu_seconds(model.server)
    for step in range(8):
        X, y, _ = study_rows(10, seed + step)
        model.predict(ids := [f"{seed}-{step}-{row}" for row in range(10)], X.tolist())
        model.label(ids, y)
        time.sleep(0.5)
    return cpu_seconds(model.server) - cpu


def growth(folder):
    folder, random = folder / "growth", np.random.default_rng(22)
    p = random.beta(2, 3, SIZES[-1])
    y = (random.random(len(p)) < p).astype(float)
    model, times, stored = new_model(folder, CORES), [], 0
    with closing(server := model.server):
        for size in SIZES:
            store_pairs(folder, p[stored:size], y[stored:size], stored)
            found, stored = model.get(), size
            assert found["n"] == found["alarm"]["n"] == size + 80 * len(times)
            assert abs(found["brier"] - np.mean((p - y)[:size] ** 2)) < 1e-4
            (reporting,) = best_seconds(model.get, repeats=5)
            # Before the scrapes, so that they find the same series at both sizes.
            upkeep = upkeep_seconds(model, size)
            (scraping,) = best_seconds(lambda: server.http.get("/metrics"), repeats=50)
            times.append((reporting, scraping, upkeep))
        for work, small, large, max_ratio in zip(
            ("Report", "Scrape", "CPU time in 4 s of light traffic"),
            *times,
            (12, 1.5, 1.5),
            strict=True,
        ):
            detail = f"{1e3 * large:,.1f} against {1e3 * small:,.1f} ms"
            work += ", 1,000,000 pairs against 100,000"
            yield Figure(work, large / small, max_ratio, at_most=True, detail=detail)

        quiet = load(model, recorded=True, connections=2).p99_seconds
        with (
            repeating(f"{server.url}/v1/models/chart/calibration", 0),
            repeating(f"{server.url}/metrics", 0.25),
        ):
            busy = load(model, recorded=True, connections=2, seconds=8).p99_seconds
        work = "p99 of recorded rows, in ms, during scrapes and reports on 1,000,000 pairs"
        yield Figure(work, 1e3 * busy, 20, 5, at_most=True, detail=f"{1e3 * quiet:.1f} ms without")


def figures():
    with tempfile.TemporaryDirectory() as folder:
        yield from recording(Path(folder))
        yield from growth(Path(folder))


if __name__ == "__main__":
    sys.exit(report(figures()))
