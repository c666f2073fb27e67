"""`chartwise predict` on a file and on one ten times as long."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import chartwise
from tests.benchmarks.timing import Figure, report
from tests.core.charts.tables import study_rows
from tests.service.running import COMMAND, Server

SPEC, FEATURES = {"kind": "logistic", "ridge": 1}, [*"abcdef"]
WRITERS = {"csv": pyarrow.csv.write_csv, "parquet": pyarrow.parquet.write_table}


def predict(server, file, output):
    """The seconds that it takes, and its peak memory in MB."""
    command = [*COMMAND, "predict", "risk", file, "-o", output, "--url", server.url]
    started, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        # A child's own count of its peak starts from its parent's.
        while process.poll() is None:
            pages = Path(f"/proc/{process.pid}/statm").read_text().split()[1]
            peak = max(peak, int(pages) * os.sysconf("SC_PAGE_SIZE") / 1e6)
            time.sleep(0.01)
    assert process.returncode == 0
    return time.perf_counter() - started, peak


def figures():
    X, y, _ = study_rows(4_000_000, seed=40)
    model = chartwise.fit(SPEC, X[:1000], y[:1000])
    with tempfile.TemporaryDirectory() as name:
        folder, output = Path(name), Path(name, "answers.csv")
        with closing(Server(folder / "log", data_dir=folder / "data")) as server:
            server.fit("risk", SPEC, X=X[:1000].tolist(), y=y[:1000].tolist(), features=FEATURES)
            for suffix, write in WRITERS.items():
                runs = []
                for rows in (X[: len(X) // 10], X):
                    write(pa.table(list(rows.T), FEATURES), file := folder / f"rows.{suffix}")
                    runs.append(predict(server, file, output))
                    answers = pyarrow.csv.read_csv(output)["probability"].to_numpy()
                    expected = model.predict(rows[::100])["probability"]
                    np.testing.assert_array_equal(answers[::100], expected)
                (short, small), (long, large) = runs
                work = f"{suffix}, 4,000,000 rows against 400,000"
                detail = f"{large:.0f} MB against {small:.0f} MB"
                yield Figure(f"{work}: × memory", large / small, 1.25, 1, True, detail)
                detail = f"{long:.1f} s against {short:.1f} s"
                yield Figure(f"{work}: × time", long / short, 11, 10, True, detail)


if __name__ == "__main__":
    sys.exit(report(figures()))
