import shutil
import sqlite3
from contextlib import closing

from tests.components import eventually
from tests.service.running import CHART, expect, expect_problem, labelled_rows

ROWS = labelled_rows(seed=5)["X"]


def stored_objects(tmp_path):
    return sorted(path for path in (tmp_path / "data/objects").rglob("*") if path.is_file())


def artifact_of(version, tmp_path):
    (path,) = (path for path in stored_objects(tmp_path) if version["digest"] in path.name)
    return path


def test_an_acknowledged_version_survives_a_kill(start):
    server = start()
    server.fit("kept")
    server.fit("kept", **labelled_rows(seed=1))
    expect(200, server.promote("kept", 2))
    before = server.use("kept", "predict", X=ROWS)
    server.kill()

    assert start().use("kept", "predict", X=ROWS) == before


def test_bad_input_and_deletion_leave_nothing_behind(start, tmp_path):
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
    assert stored_objects(tmp_path) == []
    assert server.fit("bad")["version"] == 1
    expect(204, server.http.delete("/v1/models/bad?force=true"))
    assert sum(path.stat().st_size for path in stored_objects(tmp_path)) == 0


def test_a_damaged_artifact_is_never_promoted_and_harms_no_other_version(start, tmp_path):
    server = start()
    server.fit("hurt")
    second = server.fit("hurt", **labelled_rows(seed=1))
    other = server.fit("other", **labelled_rows(seed=2))
    server.use("hurt", "predict", {"version": 2}, X=ROWS)
    for version in (second, other):
        path = artifact_of(version, tmp_path)
        path.write_bytes(path.read_bytes()[:-100])

    expect_problem(409, "broken_version", server.promote("hurt", 2))
    server.kill()
    server = start()

    assert server.use("hurt", "predict", X=ROWS)["version"] == 1
    reply = server.http.post("/v1/models/other/predict", json={"X": ROWS})
    assert "digest" in expect_problem(503, "broken_version", reply)
    assert server.samples("chartwise_broken_versions")[0].value == 1


def test_a_server_whose_versions_are_all_broken_is_not_ready(start, tmp_path):
    server = start()
    artifact_of(server.fit("only"), tmp_path).unlink()
    server.kill()

    server = start(wait_until_ready=False)
    eventually(lambda: "No aliased version" in server.http.get("/readyz").text)


def test_a_restored_database_does_not_reuse_a_number(start, tmp_path):
    database, backup = tmp_path / "data/chartwise.db", tmp_path / "backup.db"
    server = start()
    server.fit("model")
    with closing(sqlite3.connect(database)) as live, closing(sqlite3.connect(backup)) as copy:
        live.backup(copy)
    server.fit("model")
    assert server.stop() == 0
    shutil.copy(backup, database)

    assert start().fit("model")["version"] == 3
