import msgspec
import pytest

from chartwise import InvalidInput
from chartwise_service.infrastructure.errors import Failure, as_error, as_failure
from tests.service.running import expect, labelled_rows, new_name

pytestmark = pytest.mark.setups("folder")
SPEC = {"kind": "logistic", "missing": "error"}


def named(problem):
    return {name: problem[name] for name in ("row", "id", "column", "option") if name in problem}


@pytest.fixture(scope="module")
def model(server):
    server.fit(name := new_name(), SPEC, features=["a", "b", "c"], **labelled_rows())
    return name


def test_a_problem_names_the_cell_and_the_option(server, model):
    reply = server.http.post(f"/v1/models/{model}/predict", json={"X": [[1, None, 1]]})

    problem = expect(422, reply)
    assert named(problem) == {"row": 0, "column": "b", "option": "missing"}
    assert "".join(segment["text"] for segment in problem["segments"]) == problem["detail"]


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        ("predict", {"X": [[1, 1, 1]], "absent": "zer"}, {"option": "absent"}),
        ("predict", {"X": [[1, 1, 1]], "colour": 1}, {"option": "colour"}),
        ("predict", {"X": [[1, 1, 1]] * 2, "ids": ["a", None]}, {"row": 1}),
        (
            "versions",
            {"X": [[1]], "spec": {"kind": "pca", "n_components": -1}},
            {"option": "n_components"},
        ),
        ("versions", {"X": [[1]], "spec": {"kind": "pca", "rank_": 1}}, {"option": "rank_"}),
        ("versions?limit=0", None, {"option": "limit"}),
        ("drift?since=x", None, {"option": "since"}),
    ],
)
def test_a_value_of_the_wrong_type_is_named(server, model, path, body, expected):
    reply = server.http.request("POST" if body else "GET", f"/v1/models/{model}/{path}", json=body)

    assert named(expect(422, reply)) == expected


def test_a_negative_count_in_a_file_has_its_column(server, name):
    server.fit(name, SPEC | {"geometry": "hellinger"}, features=["a", "b", "c"], **labelled_rows())

    reply = server.http.post(f"/v1/models/{name}/predict", content="c,a,b\n1,1,1\n1,1,-2\n")

    assert named(expect(422, reply)) == {"row": 1, "column": "b"}


def test_a_sample_goes_by_its_id(server, model):
    table = "#OTU ID\ts1\ts2\na\t1\t1\nb\t1\t\nc\t1\t1\n"

    reply = server.http.post(f"/v1/models/{model}/predict", content=table)

    assert named(expect(422, reply)) == {"id": "s2", "column": "b", "option": "missing"}


def test_a_problem_that_names_nothing_has_no_further_fields(server):
    problem = expect(404, server.http.get("/v1/models/unheard-of"))

    assert problem.keys() == {"type", "title", "status", "code", "detail"}


def test_the_protocol_has_the_fields(server, model):
    tensor = {"name": "X", "shape": [2, 3], "datatype": "FP64", "data": [1, 1, 1, 1, 1, None]}

    reply = server.http.post(f"/v2/models/{model}/infer", json={"inputs": [tensor]})

    assert named(expect(422, reply)) == {"row": 1, "column": "c", "option": "missing"}


def test_a_failed_job_has_the_fields(server, name):
    X = [[1 + row % 5, 2 + row % 3, 3 + row % 7] for row in range(40)]
    X[7] = [0, 0, 0]
    spec = {"kind": "chart", "geometry": "hellinger"}

    job = server.job(server.submit(name, spec, X=X, y=[0, 1] * 20), "failed")

    assert (job["error"]["code"], named(job["error"])) == ("invalid_composition", {"row": 7})


def test_a_stored_failure_needs_no_segments():
    stored = b'{"error_class":"InvalidInput","code":"invalid_cell","detail":"X row 3 is {}."}'

    error = as_error(msgspec.json.decode(stored, type=Failure))

    assert (type(error), str(error), error.row) == (InvalidInput, "X row 3 is {}.", None)
    assert msgspec.json.encode(as_failure(error)) == stored
