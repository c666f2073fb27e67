"""Keeps a release's stored forms, for later ones to open: `python -m tests.service.keep NAME`.

Run it on the released commit, and name the folder after that. A kept folder never changes.
"""

import io
import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from tests.examples import EXAMPLES, example_rows, fit_example, suited
from tests.service.running import Server, expect, run

KEPT = Path(__file__).with_name("kept")
ROWS = example_rows(3, seed=5).round(3).tolist()


def fill(server):
    """Store a model of each kind, and something in each table. Yield requests that show them."""
    for name in EXAMPLES:
        model, file, url = fit_example(name), io.BytesIO(), f"/v1/models/{name}"
        model.save(file)
        key = {"Idempotency-Key": name}
        expect(201, server.http.post(f"{url}/artifacts", content=file.getvalue(), headers=key))
        yield "GET", f"{url}/versions/1", None
        for operation in sorted(model.fit.operations - {"simulate"}):
            rows = [[None, *row[1:]] for row in ROWS] if operation == "impute" else ROWS
            yield "POST", f"{url}/{operation}", {"X": suited(name, np.array(rows)).tolist()}

    url, X = "/v1/models/monitored", example_rows(120, seed=0)
    y, ids = (X[:, 0] > np.median(X[:, 0])).tolist(), [f"event-{row}" for row in range(120)]
    server.fit("monitored", {"kind": "logistic"}, X=X.tolist(), y=y)
    job = server.submit("monitored", {"kind": "logistic", "ridge": 9}, X=X.tolist(), y=y)
    server.job(job, "succeeded")
    expect(200, server.promote("monitored", 2))
    settings = dict.fromkeys(("window", "outcome_wait"), 100 * 365 * 86400)
    server.http.put(f"{url}/monitoring", json=settings).raise_for_status()
    server.use("monitored", "predict", X=X.tolist(), ids=ids, groups=[each[-1] for each in ids])
    outcomes = {"ids": ids[:100], "y": y[:100]}
    expect(200, server.http.post(f"{url}/outcomes", json=outcomes))
    yield "POST", f"{url}/outcomes", outcomes
    for path in (
        "",
        "/aliases/production/history",
        "/monitoring",
        "/calibration?since=2000-01-01T00:00:00Z",
    ):
        yield "GET", url + path, None


def main(release):
    folder = KEPT / release
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        with closing(Server(Path(scratch, "log"), data_dir=data)) as server:
            exchanges = [
                [method, path, body, expect(200, server.http.request(method, path, json=body))]
                for method, path, body in list(fill(server))
            ]
        run("backup", folder, data_dir=data).check_returncode()
    (folder / "exchanges.jsonl").write_text("".join(json.dumps(each) + "\n" for each in exchanges))


if __name__ == "__main__":
    main(*sys.argv[1:])
