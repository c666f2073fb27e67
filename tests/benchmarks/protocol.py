"""The Open Inference Protocol against /v1, in the server's own processor time for a request."""

import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from tests.benchmarks.load import JSON, SERVER_CORE, on_cores, run_wrk
from tests.benchmarks.serving import NPY, OPERATIONS, Contest, as_body, main_array
from tests.benchmarks.timing import Figure, report
from tests.service.running import Server

LENGTH = "Inference-Header-Content-Length"


def as_inference(rows, array, is_binary):
    """The body and its headers. Like a `.npy` reply, a binary one has the main array alone."""
    tensor = {"name": "X", "datatype": "FP64", "shape": rows.shape}
    if not is_binary:
        request = {"inputs": [tensor | {"data": rows.ravel().tolist()}]}
        return json.dumps(request, separators=(",", ":")).encode(), JSON
    request = {
        "inputs": [tensor | {"parameters": {"binary_data_size": rows.nbytes}}],
        "outputs": [{"name": array, "parameters": {"binary_data": True}}],
    }
    head = json.dumps(request).encode()
    return head + rows.tobytes(), {LENGTH: str(len(head))}


def cells(response, array):
    if LENGTH in response.headers:
        return np.frombuffer(response.content[int(response.headers[LENGTH]) :])
    return next(tensor["data"] for tensor in response.json()["outputs"] if tensor["name"] == array)


def per_second(server, path, body, headers):
    def counts():
        requests = server.samples("chartwise_http_requests_total", method="POST")
        seconds = server.samples("process_cpu_seconds_total")[0].value
        return np.array([sum(sample.value for sample in requests), seconds])

    before = counts()
    run_wrk(
        server.url + path, [body], headers, connections=16 if len(body) < 2000 else 2, seconds=1
    )
    requests, seconds = counts() - before
    return requests / seconds


def compared(server, name, rows, is_binary):
    (operation, array), media_type = OPERATIONS[name], NPY if is_binary else "application/json"
    headers = {"Content-Type": media_type, "Accept": media_type}
    v1 = f"/v1/models/{name}/{operation}", as_body(rows, media_type), headers
    v2 = f"/v2/models/{name}/infer", *as_inference(rows, array, is_binary)
    first, second = (server.http.post(p, content=b, headers=h) for p, b, h in (v1, v2))
    np.testing.assert_array_equal(cells(second, array), main_array(first, array).ravel())
    old, new = np.max([[per_second(server, *each) for each in (v1, v2)] for _ in range(6)], axis=0)
    work = f"{name}, {len(rows):,} × {rows.shape[1]}, {'binary' if is_binary else 'JSON'}: × /v1"
    return Figure(work, new / old, 0.8, 1, detail=f"requests/s: {new:,.0f}; /v1 {old:,.0f}")


def figures():
    with tempfile.TemporaryDirectory() as folder:
        contest = Contest(Path(folder))
        with on_cores(SERVER_CORE):
            server = Server(Path(folder, "log"), data_dir=Path(folder, "data"))
        with closing(server):
            contest.fit_ours(server)
            for name, queries in contest.queries.items():
                for n_rows, is_binary in ((1, False), (1000, False), (1000, True)):
                    yield compared(server, name, queries[:n_rows], is_binary)


if __name__ == "__main__":
    sys.exit(report(figures()))
