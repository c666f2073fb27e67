from tests.components import eventually
from tests.service.running import CHART, expect, expect_problem, labelled_rows

ROWS = labelled_rows(seed=5)["X"]


def test_an_acknowledged_version_survives_a_kill(start):
    server = start()
    server.fit("kept")
    server.fit("kept", **labelled_rows(seed=1))
    expect(200, server.promote("kept", 2))
    before = server.use("kept", "predict", X=ROWS)
    server.kill()

    assert start().use("kept", "predict", X=ROWS) == before


def test_bad_input_and_deletion_leave_nothing_behind(start, store):
    server = start()
    rows = labelled_rows()
    for body, named in [
        ({"spec": {"kind": "forest"}, **rows}, "'chart'"),
        ({"spec": CHART | {"ridge": -1}, **rows}, "ridge"),
        ({"spec": CHART | {"rigde": 1}, **rows}, "rigde"),
        ({"spec": CHART, "X": rows["X"]}, "outcomes"),
        ({"spec": CHART, "X": rows["X"], "y": [0, 1]}, "60 rows"),
        ({"spec": CHART, "X": rows["X"], "y": ["Yes", "yes", "No"] * 20}, "'Yes', 'yes'"),
        ({"spec": CHART, **rows, "weights": [-1] * 60}, "weights row 0"),
    ]:
        reply = server.http.post("/v1/models/bad/versions", json=body)
        assert named in expect(422, reply)["detail"]

    assert server.http.get("/v1/models").json() == {"items": [], "next": None}
    assert store.keys() == []
    assert server.fit("bad")["version"] == 1
    expect(204, server.http.delete("/v1/models/bad?force=true"))
    assert store.keys() == ["numbers/bad/1"]


def test_a_damaged_artifact_is_never_promoted_and_harms_no_other_version(start, store):
    server = start()
    server.fit("hurt")
    second = server.fit("hurt", **labelled_rows(seed=1))
    other = server.fit("other", **labelled_rows(seed=2))
    server.use("hurt", "predict", {"version": 2}, X=ROWS)
    for version in (second, other):
        store.truncate(version)

    expect_problem(409, "broken_version", server.promote("hurt", 2))
    server.kill()
    server = start()

    assert server.use("hurt", "predict", X=ROWS)["version"] == 1
    reply = server.http.post("/v1/models/other/predict", json={"X": ROWS})
    assert "digest" in expect_problem(503, "broken_version", reply)
    assert server.samples("chartwise_broken_versions")[0].value == 1


def test_a_server_whose_versions_are_all_broken_is_not_ready(start, store):
    server = start()
    store.objects.delete(store.key_of(server.fit("only")))
    server.kill()

    server = start(wait_until_ready=False)
    eventually(lambda: "No aliased version" in server.http.get("/readyz").text)


def test_a_database_that_is_set_back_reuses_no_number_and_leaves_no_stale_model(start, store):
    server, replica = start(), start(fit_workers=0)
    server.fit("model")
    before = store.rows()
    server.fit("model", **labelled_rows(seed=1))
    expect(200, server.promote("model", 2))
    eventually(lambda: replica.use("model", "predict", X=ROWS)["version"] == 2)

    store.replace_rows(before)

    assert server.fit("model", **labelled_rows(seed=2))["version"] == 3
    for each in (server, replica):
        eventually(lambda each=each: each.use("model", "predict", X=ROWS)["version"] == 1)
        reply = each.http.post("/v1/models/model/predict?version=2", json={"X": ROWS})
        expect_problem(404, "version_not_found", reply)
