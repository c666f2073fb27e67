"""What counting traffic by column costs, and how often its verdict is right."""

import io
import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np

import chartwise
from chartwise.data.schema import Schema
from chartwise.drift import TrainingBins
from tests.benchmarks.load import SERVER_CORE, on_cores, run_wrk
from tests.benchmarks.monitoring import answered, cpu_seconds
from tests.benchmarks.timing import Figure, report
from tests.service.monitoring.monitored import LOGISTIC
from tests.service.running import Server, expect, labelled_rows

ROUNDS, RUNS = 12, 400


def counting(folder, n_columns):
    """The same model with and without its bins, by the server's CPU time for a request."""
    training = labelled_rows(500, n_columns)
    model = chartwise.fit(LOGISTIC, **training)
    bodies = [json.dumps({"X": [row]}).encode() for row in training["X"]]
    with on_cores(SERVER_CORE):
        server = Server(folder / "log", data_dir=folder / str(n_columns))
    costs = {"with": [], "without": []}
    with closing(server):
        for name, bins in zip(costs, (model.contents.bins, None), strict=True):
            contents = msgspec.structs.replace(model.contents, bins=bins)
            chartwise.Model(contents).save(file := io.BytesIO())
            url, headers = f"/v1/models/{name}/artifacts", {"Content-Type": "application/zip"}
            expect(201, server.http.post(url, content=file.getvalue(), headers=headers))
        for name in [*costs] * ROUNDS:
            before, cpu = answered(server), cpu_seconds(server)
            run_wrk(f"{server.url}/v1/models/{name}/predict", bodies, seconds=1)
            costs[name].append(1e6 * (cpu_seconds(server) - cpu) / (answered(server) - before))
    counted, plain = map(np.median, costs.values())
    work = f"One-row rate with drift counts, over that without, {n_columns:,} columns"
    yield Figure(work, plain / counted, 0.9, 0.97, detail=f"{counted:.1f} against {plain:.1f} µs")


def verdicts():
    random, schema = np.random.default_rng(0), Schema(50)

    def first(n_training, traffic):
        bins = TrainingBins.learn(schema, random.normal(size=(n_training, 50)), False)
        return bins.reference(schema).compare(
            sum(map(bins.count, traffic[1:]), bins.count(traffic[0]))
        )[0]

    huge = random.normal(size=(40, 2500, 50))
    for n_training in (30, 100, 1000):
        for n_rows in (1000, 100_000):
            draws = (
                huge if n_rows > 1000 else random.normal(size=(1, 1000, 50)) for _ in range(RUNS)
            )
            share = np.mean([first(n_training, traffic).drifting for traffic in draws])
            work = (
                f"Any of 50 columns flagged: {n_rows:,} unchanged rows, {n_training:,} in training"
            )
            yield Figure(work, share, 0.05, at_most=True)
    draws = (random.normal(size=(1, 1000, 50)) + np.eye(50)[0] for _ in range(RUNS))
    found = [first(1000, traffic) for traffic in draws]
    share = np.mean([column.name == "0" and column.drifting for column in found])
    yield Figure("A column moved by a standard deviation is flagged and first", share, 1)


def figures():
    with tempfile.TemporaryDirectory() as folder:
        for n_columns in (20, 2000):
            yield from counting(Path(folder), n_columns)
    yield from verdicts()


if __name__ == "__main__":
    sys.exit(report(figures()))
