"""Small inputs that stand for huge ones, clients that stall, and overload."""

import gzip
import io
import json
import re
import socket
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.components import eventually
from tests.service.running import Server, expect, expect_problem, fit_body, labelled_rows

pytestmark = pytest.mark.setups("folder")
MIB = 2**20
ROW = [[0.5, 0.5, 0.5]]
PCA = {"kind": "pca"}
LARGE_REPLY = json.dumps({"n": 300_000}).encode()


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tight")
    limits = {
        "max_training_bytes": 8 * MIB,
        "max_buffered_bytes": 4 * MIB,
        "max_cells": 1_000_000,
        "max_queued_batches": 2,
        "max_requests": 40,
        "fit_memory_bytes": 500 * MIB,
        "client_seconds": 2,
    }
    with closing(Server(folder / "log", data_dir=folder / "data", **limits)) as server:
        server.fit("chart")
        server.fit("pca", PCA)
        yield server


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


def connect(server, data=b""):
    client = socket.create_connection(("127.0.0.1", server.http.base_url.port), timeout=30)
    client.sendall(data)
    return client


def head(path, length):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


def is_dropped(client):
    with suppress(ConnectionError):
        return client.recv(1) == b""
    return True


def gzip_of_a_gigabyte():
    return "text/csv", gzip.compress(b"a,b,c\n") + gzip.compress(b"0,0,0\n" * MIB) * 170


def parquet_of_many_zeros():
    file, zeros = io.BytesIO(), pa.array(np.zeros(1_000_000))
    pyarrow.parquet.write_table(pa.table({f"c{at}": zeros for at in range(30)}), file)
    return "application/vnd.apache.parquet", file.getvalue()


def arrow_of_many_zeros():
    file, table = io.BytesIO(), pa.table(dict.fromkeys("abc", np.zeros(1_000_000)))
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(file, table.schema, options=options) as writer:
        for _ in range(30):
            writer.write(table)
    return "application/vnd.apache.arrow.stream", file.getvalue()


def npy_that_claims_terabytes():
    file, header = io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (10**12, 3)}
    np.lib.format.write_array_header_1_0(file, header)
    return "application/x-npy", file.getvalue()


def rows_that_each_name_a_new_column():
    return "application/json", json.dumps({"X": [{f"c{at}": 1} for at in range(40_000)]}).encode()


@pytest.mark.parametrize(
    "make",
    [
        gzip_of_a_gigabyte,
        parquet_of_many_zeros,
        arrow_of_many_zeros,
        npy_that_claims_terabytes,
        rows_that_each_name_a_new_column,
    ],
)
def test_a_small_body_that_stands_for_a_huge_table_is_refused_unread(tight, make):
    media_type, body = make()
    assert len(body) < 2 * MIB
    before, sent = peak_memory(tight), {"content": body, "headers": {"Content-Type": media_type}}

    expect_problem(413, "limit_exceeded", tight.http.post("/v1/models/chart/predict", **sent))
    fit = tight.http.post("/v1/models/new/versions", params={"spec": json.dumps(PCA)}, **sent)
    expect_problem(413, "limit_exceeded", fit)
    assert peak_memory(tight) - before < 100 * MIB


def test_an_artifact_that_unpacks_past_the_limit_is_refused(tight):
    file = io.BytesIO(tight.http.get("/v1/models/pca/versions/1/artifact").content)
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("arrays/99.npy", bytes(100 * MIB))

    reply = tight.http.post("/v1/models/new/artifacts", content=file.getvalue())
    assert "unpacks to" in expect_problem(413, "limit_exceeded", reply)


def test_a_small_request_for_a_huge_result_is_refused(tight):
    for path, body in [
        ("/v1/models/pca/simulate", {"n": 1_000_000}),
        ("/v1/geometry/distances", {"X": ROW * 2000}),
    ]:
        expect_problem(413, "limit_exceeded", tight.http.post(path, json=body))


def test_a_lowered_limit_refuses_new_models_and_keeps_old_ones(start, store):
    body = fit_body(X=[[row % 7, row % 5, 1] for row in range(2000)], y=[0, 1] * 1000)
    server = start()
    server.fit("old", **body)
    answer, kept = server.use("old", "predict", X=ROW), store.keys()
    server.kill()
    server = start(max_training_bytes=40_000)

    assert server.use("old", "predict", X=ROW) == answer
    reply = server.http.post("/v1/models/new/versions", json=body)
    assert "MAX_TRAINING_BYTES" in expect_problem(413, "artifact_too_large", reply)
    assert store.keys() == kept


def test_clients_that_stall_are_dropped_and_hold_nothing_meanwhile(tight):
    path = "/v1/models/chart/predict"
    stalls = [b"", b"POST /v1/mod", head(path, 60 * MIB), head(path, 60 * MIB) + b"{"]
    with ExitStack() as stack:
        clients = [stack.enter_context(connect(tight, data)) for data in stalls]
        tight.use("chart", "predict", X=labelled_rows(5000)["X"])
        assert all(map(is_dropped, clients))


def test_a_client_that_trickles_is_dropped_but_a_merely_slow_one_is_served(tight):
    body = json.dumps({"X": ROW}).encode().ljust(30_000)
    request = head("/v1/models/chart/predict", len(body))
    with connect(tight, request) as slow, connect(tight, request) as trickling:
        for at in range(0, len(body), 1000):
            slow.sendall(body[at : at + 1000])
            with suppress(ConnectionError):
                trickling.sendall(b" ")
            time.sleep(0.1)
        assert slow.recv(12) == b"HTTP/1.1 200"
        assert is_dropped(trickling)


def test_a_url_that_is_too_long_gets_a_problem_document(tight):
    request = b"GET /v1/models?cursor=" + b"x" * 70_000 + b" HTTP/1.1\r\n\r\n"
    with connect(tight, request) as client, client.makefile("rb") as reply:
        headers, _, body = reply.read().partition(b"\r\n\r\n")

    assert b"application/problem+json" in headers
    assert "URL" in json.loads(body)["detail"]


def test_endless_headers_are_cut_off(tight):
    with connect(tight, b"GET /healthz HTTP/1.1\r\nLong: ") as client, pytest.raises(OSError):
        for _ in range(100):
            client.sendall(b"x" * MIB)


def test_unread_replies_hold_back_large_work_until_their_client_is_dropped(tight):
    def large():
        return tight.http.post("/v1/models/pca/simulate", json={"n": 200_000}).status_code

    with connect(tight, head("/v1/models/pca/simulate", len(LARGE_REPLY)) + LARGE_REPLY):
        eventually(lambda: large() == 429)
        tight.use("chart", "predict", X=ROW)
        eventually(lambda: large() == 200)


def test_bodies_and_requests_in_progress_are_bounded(tight):
    path = "/v1/models/chart/predict"

    def status(padding):
        body = json.dumps({"X": ROW}).ljust(padding)
        return tight.http.post(path, content=body).status_code

    def beside_a_stalled_body():
        with connect(tight, head(path, 60 * MIB) + bytes(3 * MIB)):
            return status(2 * MIB), status(0)

    # The two large bodies race, and it may be the stalled one that is refused.
    eventually(lambda: beside_a_stalled_body() == (429, 200))
    with ExitStack() as stack:
        for _ in range(40):
            stack.enter_context(connect(tight, head(path, 10)))
        eventually(lambda: status(0) == 429)
        expect(200, tight.http.get("/healthz"))
    eventually(lambda: status(2 * MIB) == 200)


def test_a_flood_of_batches_is_answered_or_told_to_retry(tight):
    body = gzip.compress(b"a,b,c\n" + b"0.5,0.5,0.5\n" * 50_000)

    def send(_):
        headers = {"Content-Type": "text/csv", "Accept": "application/x-npy"}
        return tight.http.post("/v1/models/chart/predict", content=body, headers=headers)

    with ThreadPoolExecutor(20) as threads:
        replies = list(threads.map(send, range(20)))

    outcomes = {(reply.status_code, reply.headers.get("Retry-After")) for reply in replies}
    assert outcomes == {(200, None), (429, "1")}
    eventually(lambda: tight.samples("chartwise_batches_in_progress")[0].value == 0)
