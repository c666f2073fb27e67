import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.components import eventually
from tests.service.running import ENDLESS, expect, expect_problem, fit_body, labelled_rows
from tests.service.stores import PASSWORD

ROW = [[0.9, 0.5, 0.5]]


def predict(server, name, **query):
    return server.http.post(f"/v1/models/{name}/predict", params=query, json={"X": ROW})


def test_replicas_agree_on_versions_and_aliases(start):
    one, other = start(), start()

    def fit(seed):
        return (one, other)[seed % 2].fit("model", **labelled_rows(seed=seed))["version"]

    with ThreadPoolExecutor(8) as threads:
        assert sorted(threads.map(fit, range(8))) == list(range(1, 9))
    for number in range(1, 9):
        answers = [expect(200, predict(each, "model", version=number)) for each in (one, other)]
        assert answers[0] == answers[1]

    expect(200, one.promote("model", 5))
    eventually(lambda: predict(other, "model").json()["version"] == 5, seconds=2)
    expect(204, other.http.delete("/v1/models/model?force=true"))
    eventually(lambda: predict(one, "model").status_code == 404, seconds=2)
    eventually(lambda: one.samples("chartwise_loaded_models")[0].value == 0)


@pytest.mark.setups("shared")
def test_through_an_outage_loaded_models_answer_and_writes_get_a_503(start, postgres, minio):
    server = start()
    server.fit("model")
    answer = expect(200, predict(server, "model"))

    def write(_):
        return server.http.post("/v1/models/model/versions", json=fit_body(), timeout=30)

    for outage, code in [
        (postgres.stopped, "database_unavailable"),
        (postgres.frozen, "database_unavailable"),
        (minio.stopped, "store_unavailable"),
        (minio.frozen, "store_unavailable"),
    ]:
        with outage(), ThreadPoolExecutor(60) as threads:
            for reply in threads.map(write, range(60)):
                expect_problem(503, code, reply)
                assert "Retry-After" in reply.headers
            assert expect(200, predict(server, "model")) == answer
            for probe in ("/readyz", "/metrics"):
                assert server.http.get(probe).status_code == 200
        eventually(lambda: write(0).status_code == 201)

    assert server.http.get("/v1/models/model").json()["n_versions"] == 5
    assert server.events("outage")
    assert PASSWORD not in server.log_file.read_text()


@pytest.mark.setups("folder")
def test_loaded_models_stay_within_their_bound(start):
    bound = 1_000_000
    server = start(cache_bytes=bound)
    for seed in range(6):
        server.fit("model", **labelled_rows(3000, seed=seed))
    first = [expect(200, predict(server, "model", version=number)) for number in range(1, 7)]

    count, size = (
        server.samples(f"chartwise_loaded_{name}")[0].value for name in ("models", "model_bytes")
    )
    assert 1 < count < 6
    assert count * 3000 * 4 * 8 < size <= bound
    assert [predict(server, "model", version=number).json() for number in range(1, 7)] == first


@pytest.mark.setups("folder")
def test_a_stopping_server_fails_readiness_answers_meanwhile_and_hands_back_its_job(start, store):
    server = start(drain_seconds=3, shutdown_seconds=1)
    server.fit("model")
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(server.http.post, "/v1/models/slow/versions", json=ENDLESS)
        eventually(lambda: [job["state"] for job in store.rows()["jobs"]] == ["running"])
        server.process.terminate()

        eventually(lambda: server.http.get("/readyz").status_code == 503)
        assert server.http.head("/readyz").status_code == 503
        reply = predict(server, "model")
        assert (reply.status_code, reply.headers["Connection"]) == (200, "close")
        expect_problem(503, "stopping", waiting.result())

    assert server.process.wait(30) == 0
    assert [(job["state"], job["attempts"]) for job in store.rows()["jobs"]] == [("queued", 0)]


def test_what_a_killed_process_was_writing_is_deleted_and_nothing_else(start, store, setup_name):
    server = start()
    server.fit("kept")
    store.objects.put("artifacts/of-another-database.zip", b"kept")
    kept = store.keys()
    server.kill()
    # As a kill leaves them: listed, then written in whole or in part, and never adopted.
    rows = store.rows()
    rows["trash"] = [{"key": f"uploads/{name}", "due_at": time.time()} for name in ("a", "b")]
    store.replace_rows(rows)
    store.objects.put("uploads/a", b"whole")
    if setup_name == "folder":
        (store.folder / "objects/uploads/b#1").write_bytes(b"part")

    start()
    eventually(lambda: store.rows()["trash"] == [])
    assert store.keys() == kept
    assert list(store.settings["data_dir"].rglob("*#*")) == []
