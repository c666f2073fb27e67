"""Memory over ten minutes of mixed use: `python -m tests.benchmarks.soak [SECONDS] [RATE]`."""

import sys
import tempfile
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import httpx
import numpy as np
import psutil

from tests.benchmarks.timing import Figure, report
from tests.service.running import Server, expect, labelled_rows
from tests.service.traffic import MODEL, ROWS, right_answer

BATCH = labelled_rows(2000, seed=1)["X"]
CSV = "a,b,c\n" + "".join(",".join(map(str, row)) + "\n" for row in BATCH)


def use(server, http, step):
    """One prediction. Now and then also outcomes, batches, refusals, reports and a new version."""
    ids = [f"{step}-{row}" for row in range(len(ROWS))]
    reply = expect(200, http.post(f"{MODEL}/predict", json={"X": ROWS, "ids": ids}))
    assert reply["recorded"]
    np.testing.assert_allclose(reply["probability"], right_answer(reply["version"]))
    if step % 5 == 0:
        expect(200, http.post(f"{MODEL}/outcomes", json={"ids": ids, "y": [0, 1, 1]}))
        expect(404, http.post(f"/v1/models/absent-{step}/predict", json={"X": ROWS}))
        expect(422, http.post(f"{MODEL}/predict", json={"X": [[1]]}))
    if step % 50 == 0:
        expect(200, http.post(f"{MODEL}/predict", json={"X": BATCH}))
        http.post(f"{MODEL}/predict", files={"file": CSV}).raise_for_status()
        httpx.get(f"{server.url}/metrics").raise_for_status()
    if step % 250 == 0:
        expect(200, http.get(f"{MODEL}/calibration"))
        old = reply["version"]
        server.fit("live", **labelled_rows(seed=old + 1))
        expect(200, server.promote("live", old + 1))
        expect(204, http.delete(f"{MODEL}/versions/{old}"))


def soak(server, seconds, rate):
    """Samples of the seconds passed, the server's resident megabytes, and its open files."""
    server.fit("live", **labelled_rows(seed=1))
    process, started, samples = psutil.Process(server.process.pid), time.monotonic(), []
    with httpx.Client(base_url=server.url, timeout=60) as http:
        for step in count():
            if (passed := time.monotonic() - started) > seconds:
                break
            samples.append((passed, server.memory() / 1e6, process.num_fds()))
            time.sleep(max(0, step / rate - passed))
            use(server, http, step)
    return np.array(samples), step


def main(seconds=600, rate=50):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Server(Path(folder, "log"), data_dir=Path(folder, "data"))) as server,
    ):
        samples, steps = soak(server, seconds, rate)
    # The first fifth is for imports and pools to settle.
    fifths = np.array([np.median(part, axis=0) for part in np.array_split(samples, 5)])
    return report(
        Figure(
            f"{work}, last fifth of {seconds:g} s against the second",
            fifths[4, column] / fifths[1, column],
            most,
            at_most=True,
            detail=f"{' → '.join(f'{each:.0f}' for each in fifths[:, column])}; {steps:,} steps",
        )
        for work, column, most in [("Megabytes resident", 1, 1.05), ("Open files", 2, 1.25)]
    )


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
