import pytest

from tests.service.running import CHART, expect, expect_problem, labelled_rows

ROW = [[0.9, 0.5, 0.5]]
NAMED = {"features": ["a", "b", "c"]}


def test_promotion_moves_traffic_and_is_remembered(server, name):
    server.fit(name)
    server.fit(name, **labelled_rows(seed=1))

    assert expect(200, server.promote(name, 2))["version"] == 2
    assert server.use(name, "predict", X=ROW)["version"] == 2
    expect(200, server.promote(name, "latest"))
    expect(200, server.promote(name, 1))
    expect(204, server.http.delete(f"/v1/models/{name}/aliases/production"))

    history = server.http.get(f"/v1/models/{name}/aliases/production/history").json()["items"]
    moves = [(move["previous"], move["version"]) for move in history]
    assert moves == [(None, 1), (1, 2), (2, 1), (1, None)]
    reply = server.http.post(f"/v1/models/{name}/predict", json={"X": ROW})
    expect_problem(404, "alias_not_found", reply)


def test_if_match_stops_a_promotion_that_another_overtook(server, name):
    server.fit(name)
    server.fit(name)
    tag = server.http.get(f"/v1/models/{name}/aliases/production").headers["ETag"]

    expect(200, server.promote(name, 2, headers={"If-Match": tag}))
    expect_problem(412, "precondition_failed", server.promote(name, 1, headers={"If-Match": tag}))
    assert server.use(name, "predict", X=ROW)["version"] == 2


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"features": ["a", "b", "d"]}, "adds the columns 'd'"),
        ({"features": ["b", "a", "c"]}, "another order"),
        ({}, "by name"),
        (NAMED | {"y": ["no", "yes"] * 30}, "classes"),
        (NAMED | {"y": [False, True] * 30}, "classes"),
        (NAMED | {"spec": CHART | {"positive": 0}}, "positive"),
        (NAMED | {"spec": {"kind": "pca"}}, "offers"),
    ],
)
def test_a_promotion_that_would_break_callers_needs_force(server, name, change, named):
    server.fit(name, **NAMED)
    server.fit(name, **change)

    assert named in expect_problem(409, "incompatible_version", server.promote(name, 2))
    assert server.use(name, "predict", X=ROW)["version"] == 1
    expect(200, server.promote(name, 2, force=True))


def test_promotion_refuses_what_is_not_there(server, name):
    server.fit(name)

    expect_problem(404, "version_not_found", server.promote(name, 9))
    expect_problem(422, "invalid_name", server.promote(name, 1, alias="latest"))
    expect_problem(422, "invalid_name", server.promote(name, 1, alias="7"))
    expect_problem(422, "invalid_ref", server.promote(name, 10**30))
