"""What segments and stored inputs cost, and the log's growth. Arguments: [SIZE [ROUNDS]]."""

import json
import os
import sys
import tempfile
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np

from tests.benchmarks.load import CORES, SERVER_CORE, run_wrk
from tests.benchmarks.monitoring import answered, cpu_seconds, new_model, store_pairs
from tests.benchmarks.timing import Figure, best_seconds, report
from tests.core.charts.tables import study_rows


def load(model, *, has_segments):
    bodies = []
    for at, row in enumerate(study_rows(500, seed=21)[0].tolist()):
        body = {"X": [row], "ids": [f"{os.urandom(2).hex()}@ID@"]}
        if has_segments:
            body["segments"] = {"site": [f"site {at % 17}"], "device": [at % 3]}
        bodies.append(json.dumps(body).encode())
    return run_wrk(f"{model.server.url}/v1/models/chart/predict?record=required", bodies, seconds=1)


def recording(folder, rounds):
    model = new_model(folder / "recording", [SERVER_CORE])
    found = {"plain": [], "two segments": [], "stored inputs": []}
    with closing(server := model.server):
        for kind in [*found] * rounds:
            model.configure(store_inputs=kind == "stored inputs")
            before, cpu = answered(server), cpu_seconds(server)
            rate = load(model, has_segments=kind == "two segments").per_second
            found[kind].append((rate, (cpu_seconds(server) - cpu) / (answered(server) - before)))
    plain_rate, plain_cost = np.mean(found["plain"], axis=0)
    for kind, targets in (("two segments", (0.8, 0.9)), ("stored inputs", (0.6, 0.8))):
        rate, cost = np.mean(found[kind], axis=0)
        detail = f"{1e6 * cost:.0f} against {1e6 * plain_cost:.0f} µs of CPU"
        yield Figure(f"Recorded rate with {kind}", rate / plain_rate, *targets, detail=detail)


def growth(folder, size):
    folder, random = folder / "growth", np.random.default_rng(22)
    p = random.beta(2, 3, 10 * size)
    y = (random.random(len(p)) < p).astype(float)
    model, times = new_model(folder, CORES), []
    with closing(model.server):
        for start, end in ((0, size), (size, 10 * size)):
            store_pairs(folder, p[start:end], y[start:end], start)
            model.get(until="1970-01-01")
            ids = map(str, count(end - 100))

            def look_up():
                assert len(model.get("predictions", id="7")["items"]) == 1

            def erase(ids=ids):
                assert model.erase(ids=[next(ids)])["predictions"] == 1

            times.append(best_seconds(look_up, erase, repeats=5))
    for work, small, large in zip(("Looking up", "Erasing"), *times, strict=True):
        work += f" one id, {10 * size:,} records against {size:,}"
        detail = f"{1e3 * large:,.1f} against {1e3 * small:,.1f} ms"
        yield Figure(work, large / small, 2, at_most=True, detail=detail)


def figures(size=1_000_000, rounds=24):
    with tempfile.TemporaryDirectory() as folder:
        yield from recording(Path(folder), rounds)
        yield from growth(Path(folder), size)


if __name__ == "__main__":
    sys.exit(report(figures(*map(int, sys.argv[1:]))))
