import json

import numpy as np
import pytest

import chartwise
from tests.service.running import CHART, expect, expect_problem, labelled_rows, new_name

JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def composition(server):
    name = new_name()
    server.fit(name, CHART | {"geometry": "aitchison"}, features=["a", "b", "c"])
    return name


def test_a_reply_names_its_version_and_has_diagnostics(server, composition):
    url = f"/v1/models/{composition}/predict?include=details"
    response = server.http.post(url, json={"X": [[7, 0, 3], [1, 1, 1]]})

    assert response.headers["Chartwise-Model"] == composition
    assert response.headers["Chartwise-Version"] == "1"
    reply = response.json()
    assert (reply["classes"], reply["positive"]) == ([0, 1], 1)
    assert reply["probability"] == [row[1] for row in reply["probabilities"]]
    assert reply["diagnostics"]["status"] == ["converged", "converged"]
    assert all(radius > 0 for radius in reply["diagnostics"]["radius"])


def test_a_large_batch_gives_each_row_the_answer_that_it_gets_alone(server, composition):
    rows = labelled_rows(20_000, seed=2)["X"]
    batch = server.use(composition, "predict", X=rows)["probability"]

    for index in (0, 9_999, 19_999):
        assert server.use(composition, "predict", X=[rows[index]])["probability"] == [batch[index]]


def test_columns_match_by_name(server, composition):
    def probability(query=None, **body):
        return server.use(composition, "predict", query, **body)["probability"]

    expected = probability(X=[[6, 2, 0]])
    assert probability(X=[{"c": 0, "b": 2, "a": 6}]) == expected
    assert probability(X=[[2, 0, 6]], features=["B", " c", "a"]) == expected

    url = f"/v1/models/{composition}/predict"
    short = server.http.post(url, json={"X": [{"a": 6, "b": 2}]})
    assert "'c'" in expect_problem(422, "missing_column", short)
    lenient = {"absent": "zero", "unknown": "ignore"}
    reply = server.use(composition, "predict", lenient, X=[{"a": 6, "b": 2, "new": 2}])
    assert reply["probability"] == expected
    assert reply["diagnostics"]["unknown_share"] == [0.2]


def test_the_training_file_can_be_predicted_as_it_is(server, name):
    rows = labelled_rows()
    labels = [("control", "case")[label] for label in rows["y"]]
    lines = [f"s{i},{a},{b},{c},{labels[i]}" for i, (a, b, c) in enumerate(rows["X"])]
    table = "\n".join(["sample,a,b,c,status", *lines])
    fields = {"spec": json.dumps(CHART), "target": "status", "id": "sample"}
    url = f"/v1/models/{name}"
    expect(201, server.http.post(f"{url}/versions", files={"file": table.encode()}, data=fields))

    csv = {"Content-Type": "text/csv"}
    reply = expect(200, server.http.post(f"{url}/predict", content=table, headers=csv))

    expected = chartwise.fit(CHART, rows["X"], labels).predict(rows["X"])
    np.testing.assert_array_equal(reply["probabilities"], expected["probabilities"])
    assert reply["classes"] == ["case", "control"]
    assert "probability" not in reply


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        ('{"X": [[1, 1, 1], [0, 0, 0]]}', 422, "row 1"),
        ('{"X": [[2, -1, 3]]}', 422, "row 0"),
        ('{"X": [[1, null, 3]]}', 422, "column 'b'"),
        ('{"X": [[1, "nan", 3]]}', 422, "column 1"),
        ('{"X": [[1, 1e308, 3]]}', 422, "column 'b'"),
        ('{"X": [[1, 1e999, 3]]}', 422, "[0][1]"),
        ('{"X": [[1, NaN, 3]]}', 400, "byte"),
        ('{"X": [[1, 2, 3], [1, 2]]}', 422, "row 1"),
        ('{"X": [[1, 2]]}', 422, "3 columns"),
        ('{"X": []}', 422, "no rows"),
        ('{"X": [[1, 2, 3]], "colour": 1}', 422, "colour"),
    ],
)
def test_bad_rows_are_refused_by_name(server, composition, body, status, named):
    reply = server.http.post(f"/v1/models/{composition}/predict", content=body, headers=JSON)
    assert named in expect(status, reply)["detail"]


def test_a_mistyped_query_is_refused_rather_than_answered_by_production(server, composition):
    url = f"/v1/models/{composition}/predict?verison=2"
    assert "verison" in expect(422, server.http.post(url, json={"X": [[1, 2, 3]]}))["detail"]


def test_an_operation_that_the_kind_lacks_is_refused(server, composition):
    reply = server.http.post(f"/v1/models/{composition}/project", json={"X": [[1, 2, 3]]})
    assert "predict" in expect_problem(422, "unsupported_operation", reply)


def test_every_operation_of_a_projection(server, name):
    rows = [[t, 2 * t, 3 * t] for t in range(1, 6)]
    server.fit(name, {"kind": "pca", "n_components": 1}, X=rows)

    scores = server.use(name, "project", X=rows)["scores"]
    assert server.http.get(f"/v1/models/{name}/versions/1/fitted").json()["scores"] == [
        pytest.approx(row) for row in scores
    ]
    np.testing.assert_allclose(server.use(name, "reconstruct", scores=scores)["X"], rows)
    np.testing.assert_allclose(server.use(name, "impute", X=[[2, None, 6]])["X"], [[2, 4, 6]])
    simulated = server.use(name, "simulate", n=4, seed=1)
    assert simulated == server.use(name, "simulate", n=4, seed=1)
    too_many = server.http.post(f"/v1/models/{name}/simulate", json={"n": 10**12})
    expect_problem(413, "limit_exceeded", too_many)


def test_evaluate_reports_the_loss_of_the_served_probabilities(server, composition):
    rows = labelled_rows(200, seed=3)
    probability = server.use(composition, "predict", X=rows["X"])["probability"]

    report = server.use(composition, "evaluate", **rows)

    assert report["n"] == 200
    assert report["brier"] == pytest.approx(np.mean((np.array(probability) - rows["y"]) ** 2))


def test_geometry_routes(server):
    rows = [[1, 0.9, 0.3], [0.8, 1, 0.3]]

    reply = server.http.post("/v1/geometry/distances", json={"X": rows})
    np.testing.assert_allclose(expect(200, reply)["distances"], [[0, 0.3], [0.3, 0]])
    reply = server.http.post("/v1/geometry/unfold", json={"X": rows, "query": [1, 0.95, 0.3]})
    np.testing.assert_allclose(expect(200, reply)["coordinates"], [rows[0], [1, 1.2, 0.3]])
    reply = server.http.post("/v1/geometry/distances", json={"X": [[1, 2]] * 20_000})
    expect_problem(413, "limit_exceeded", reply)
