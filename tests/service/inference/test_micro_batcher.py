import asyncio
import json
import signal
from http.client import HTTPConnection

import numpy as np
import pytest

from chartwise import InvalidInput
from chartwise.data.table import Table
from chartwise_service.codecs import encode_json
from chartwise_service.inference.micro_batcher import MicroBatcher
from tests.examples import EXAMPLES, example_rows, fit_example, suited
from tests.service.running import CHART, labelled_rows

pytestmark = pytest.mark.setups("folder")


def together(operation, tables, microseconds=1):
    """Each table's answer or error, and the rows of each call."""
    batcher, calls = MicroBatcher(), []

    def noted(table):
        calls.append(len(table.values))
        return operation(table)

    async def requests():
        each = (batcher.run("purpose", noted, table, microseconds) for table in tables)
        return await asyncio.gather(*each, return_exceptions=True)

    return asyncio.run(requests()), calls


@pytest.mark.parametrize("example", EXAMPLES)
def test_batched_requests_get_the_bytes_that_they_get_alone(example):
    model = fit_example(example)
    X = suited(model.spec.kind, example_rows(40, seed=3))
    tables = [Table(rows) for rows in np.split(X, [1, 2, 5, 6, 22, 23, 39])]
    operations = {
        "predict": lambda table: model.predict(table, include=model.fit.extras, unknown="ignore"),
        "project": lambda table: model.project(table, include=model.fit.projection_extras),
    }

    for name in operations.keys() & model.fit.operations:
        answers, calls = together(operations[name], tables)
        assert calls == [40]
        assert list(map(encode_json, answers)) == [encode_json(operations[name](t)) for t in tables]


def test_a_bad_row_fails_only_its_own_request_and_is_named_as_its_own():
    model, X = fit_example("chart"), example_rows(3, seed=3)
    X[2] = 0
    (first, second, bad), _ = together(model.predict, [Table(row[None]) for row in X])

    assert [*first["probability"], *second["probability"]] == [*model.predict(X[:2])["probability"]]
    assert isinstance(bad, InvalidInput)
    assert "row 0" in str(bad)


def test_a_batch_never_holds_the_loop_for_long():
    tables = [Table(row[None]) for row in example_rows(25, seed=3)]

    assert together(fit_example("pca").project, tables, microseconds=200)[1] == [10, 10, 5]


def test_simultaneous_requests_keep_their_own_version_options_and_columns(server, name):
    rows = labelled_rows()
    for y in (rows["y"], [1 - label for label in rows["y"]]):
        server.fit(name, CHART, X=rows["X"], y=y, features=["a", "b", "c"])
    requests = [
        (f"/v1/models/{name}/predict?version={version}{query}", json.dumps(body))
        for row in labelled_rows(3, seed=9)["X"]
        for version in (1, 2)
        for query in ("", "&include=details")
        for body in (
            {"X": [row]},
            {"X": [row], "features": ["c", "a", "b"]},
            {"X": [dict(zip("bca", row, strict=True))]},
            {"X": [[1e200, *row[1:]]], "features": ["b", "a", "c"]},
        )
    ]
    alone = [server.http.post(path, content=body).content for path, body in requests]

    assert simultaneously(server, requests) == alone
    counted = server.samples("chartwise_predictions_total", model=name, version="2")
    assert sum(sample.value for sample in counted) == 2 * 18


def test_simultaneous_projections_keep_their_own_extras(server, name):
    server.fit(name, {"kind": "pca", "n_components": 2})
    requests = [
        (f"/v1/models/{name}/project{query}", json.dumps({"X": [row]}))
        for row in labelled_rows(4, seed=9)["X"]
        for query in ("", "?include=explanation")
    ]
    alone = [server.http.post(path, content=body).content for path, body in requests]

    assert simultaneously(server, requests) == alone
    assert [b"explanation" in reply for reply in alone] == [False, True] * 4


def simultaneously(server, requests):
    """The replies to requests that all wait for the same turn of the server's loop."""
    connections = [HTTPConnection("127.0.0.1", server.http.base_url.port) for _ in requests]

    server.process.send_signal(signal.SIGSTOP)
    try:
        for connection, (path, body) in zip(connections, requests, strict=True):
            connection.request("POST", path, body)
    finally:
        server.process.send_signal(signal.SIGCONT)
    replies = [connection.getresponse().read() for connection in connections]
    for connection in connections:
        connection.close()
    return replies
