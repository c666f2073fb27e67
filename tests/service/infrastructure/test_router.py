import pytest

from tests.service.running import expect, expect_problem

pytestmark = pytest.mark.setups("folder")

PATH = "/v1/geometry/distances"
BODY = {"X": [[1, 2], [2, 1]]}


def test_a_fast_route_ignores_repeated_and_trailing_slashes(server):
    expected = expect(200, server.http.post(PATH, json=BODY))

    for path in (PATH + "/", "/v1//geometry/distances"):
        assert expect(200, server.http.post(path, json=BODY)) == expected


def test_a_fast_route_names_its_method(server):
    refusal, options = server.http.get(PATH), server.http.options(PATH)

    expect_problem(405, "method_not_allowed", refusal)
    assert options.status_code == 204
    assert refusal.headers["allow"] == options.headers["allow"] == "OPTIONS, POST"


def test_a_path_that_only_ends_like_a_fast_route_goes_to_the_other_router(server):
    expect_problem(404, "model_not_found", server.http.get("/v1/models/predict"))
    expect_problem(404, "not_found", server.http.post("/v1/distances", json=BODY))
