"""Serving against MLServer and KServe: each server on one core, and wrk on another."""

import io
import json
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier

import chartwise
from tests.benchmarks import peers
from tests.benchmarks.load import JSON, SERVER_CORE, on_cores, run_wrk
from tests.benchmarks.timing import Figure, report
from tests.components import eventually
from tests.core.charts.tables import FIXED, study_rows
from tests.service.running import Server

NPY, ARROW = "application/x-npy", "application/vnd.apache.arrow.stream"
SPECS = {"chart": FIXED, "pca": {"kind": "pca", "n_components": 10}}
OPERATIONS = {"chart": ("predict", "probabilities"), "pca": ("project", "scores")}
# A shared machine's speed drifts, so the servers take many short turns.
ROUNDS, ROUND_SECONDS = 6, 1


def as_body(rows, media_type="application/json"):
    buffer = io.BytesIO()
    if media_type == NPY:
        np.save(buffer, rows)
    elif media_type == ARROW:
        table = pa.table({f"x{index}": column for index, column in enumerate(rows.T)})
        with pa.ipc.new_stream(buffer, table.schema) as writer:
            writer.write_table(table)
    else:
        return json.dumps({"X": rows.tolist()}, separators=(",", ":")).encode()
    return buffer.getvalue()


def main_array(response, name):
    if response.headers["content-type"] == NPY:
        return np.load(io.BytesIO(response.content))
    if response.headers["content-type"] == ARROW:
        table = pa.ipc.open_stream(response.content).read_all()
        return np.column_stack([table[n] for n in table.column_names if n.startswith("score_")])
    return np.array(response.json()[name])


class Contest:
    def __init__(self, folder):
        random = np.random.default_rng(20)
        study, y, _ = study_rows(10_000, seed=20)
        wide = random.normal(size=(7_000, 64)) @ random.normal(size=(64, 64))
        self.training = {"chart": (study, y), "pca": (wide[:5_000], None)}
        self.queries = {"chart": study_rows(2_000, seed=22)[0], "pca": wide[5_000:]}
        np.savez(folder / "tables.npz", study=study, y=y, wide=wide[:5_000])
        self.peer_answers = {
            "chart": KNeighborsClassifier(60).fit(study, y).predict_proba,
            "pca": PCA(10).fit(wide[:5_000]).transform,
        }

    def fit_ours(self, server):
        for name, (X, y) in self.training.items():
            server.fit(name, SPECS[name], X=X.tolist(), y=None if y is None else y.tolist())

    def batches(self, name, n_rows):
        return np.split(self.queries[name][: max(500, 2 * n_rows)], max(2, 500 // n_rows))

    def ours(self, server, name, n_rows, media_type, connections):
        """Rows a second."""
        (operation, array), batches = OPERATIONS[name], self.batches(name, n_rows)
        url = f"{server.url}/v1/models/{name}/{operation}"
        headers = {"Content-Type": media_type, "Accept": media_type}
        bodies = [as_body(rows, media_type) for rows in batches]
        expected = getattr(chartwise.fit(SPECS[name], *self.training[name]), operation)(batches[0])
        served = httpx.post(url, content=bodies[0], headers=headers).raise_for_status()
        np.testing.assert_allclose(main_array(served, array), expected[array], atol=1e-9)
        return n_rows * _per_second(url, bodies, headers, connections)

    def peer(self, base_url, name, n_rows, connections, suffix=""):
        """Rows a second."""
        url, batches = f"{base_url}/v2/models/{name}{suffix}/infer", self.batches(name, n_rows)
        bodies = [peers.request_body(rows) for rows in batches]
        served = httpx.post(url, content=bodies[0], headers=JSON).raise_for_status()
        expected = self.peer_answers[name](batches[0]).ravel()
        np.testing.assert_allclose(served.json()["outputs"][0]["data"], expected, atol=1e-6)
        return n_rows * _per_second(url, bodies, JSON, connections)


def _per_second(url, bodies, headers, connections):
    return run_wrk(url, bodies, headers, connections=connections, seconds=ROUND_SECONDS).per_second


def throughput(contest, folder):
    with on_cores(SERVER_CORE):
        server = Server(folder / "pinned.log", data_dir=folder / "data")
    with closing(server), peers.mlserver(folder) as mlserver, peers.kserve(folder) as kserve:
        contest.fit_ours(server)
        for work, name, n_rows, media_type, connections, required, goal in [
            ("Chart, one row", "chart", 1, "application/json", 16, 3, 5),
            ("PCA, one row", "pca", 1, "application/json", 16, 3, 5),
            ("Chart, one row, one connection", "chart", 1, "application/json", 1, 2, None),
            ("PCA, one row, one connection", "pca", 1, "application/json", 1, 2, None),
            ("Chart, 1,000 rows, JSON", "chart", 1000, "application/json", 2, 2, 4),
            ("PCA, 1,000 rows, JSON", "pca", 1000, "application/json", 2, 1.2, 2),
            ("PCA, 1,000 rows, `.npy`", "pca", 1000, NPY, 2, 6, 10),
            ("PCA, 1,000 rows, Arrow", "pca", 1000, ARROW, 2, 6, 10),
        ]:
            suffix = "-batched" if connections == 16 else ""
            rounds = [
                (
                    contest.ours(server, name, n_rows, media_type, connections),
                    contest.peer(mlserver, name, n_rows, connections, suffix),
                    contest.peer(kserve, name, n_rows, connections),
                )
                for _ in range(ROUNDS)
            ]
            ours, theirs, kserves = np.max(rounds, axis=0)
            detail = f"rows/s: {ours:,.0f}; MLServer {theirs:,.0f}; KServe {kserves:,.0f}"
            yield Figure(f"{work}: × MLServer", ours / theirs, required, goal, detail=detail)


def restart_and_interference(contest, folder):
    started = time.perf_counter()
    with closing(Server(folder / "free.log", data_dir=folder / "data")) as server:
        yield Figure(
            "Seconds until ready, after a restart", time.perf_counter() - started, 3, 1, True
        )
        idle = server.samples("process_resident_memory_bytes")[0].value / 1e6
        yield Figure("Memory when idle, MB", idle, 300, 200, True)

        X, y, _ = study_rows(100_000, seed=21)
        fit = json.dumps({"spec": {"kind": "chart"}, "X": X.tolist(), "y": y.tolist()})
        batch, stop, done = as_body(X), threading.Event(), {"versions": 0, "predict": 0}

        def keep_sending(name, route, body):
            url = f"{server.url}/v1/models/{name}/{route}"
            while not stop.is_set():
                httpx.post(url, content=body, headers=JSON, timeout=600).raise_for_status()
                done[route] += 1

        senders = [
            threading.Thread(target=keep_sending, args=each)
            for each in (("large", "versions", fit), ("chart", "predict", batch))
        ]
        for sender in senders:
            sender.start()
        eventually(lambda: done["predict"])
        bodies = [as_body(rows) for rows in contest.batches("chart", 1)]
        load = run_wrk(f"{server.url}/v1/models/chart/predict", bodies, seconds=10)
        stop.set()
        for sender in senders:
            sender.join()
        assert done["versions"]
        detail = f"{load.per_second:,.0f} requests/s beside {done['predict']} batches of 100,000"
        work = "p99 of one-row requests during a fit and a large batch, ms"
        yield Figure(work, 1000 * load.p99_seconds, 20, 5, True, detail)


def figures():
    with tempfile.TemporaryDirectory() as folder:
        contest = Contest(Path(folder))
        yield from throughput(contest, Path(folder))
        yield from restart_and_interference(contest, Path(folder))


if __name__ == "__main__":
    sys.exit(report(figures()))
