import re
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import count

import httpx
import pytest

from chartwise_service.monitoring.store.predictions import as_key
from tests.components import eventually
from tests.service.monitoring.monitored import LOGISTIC, MonitoredModel, new_ids, rows
from tests.service.running import expect, expect_problem, labelled_rows


@contextmanager
def hanging(store):
    """No record can be written for the length of the block."""
    with store.engine.connect() as connection:
        is_sqlite = connection.dialect.name == "sqlite"
        connection.exec_driver_sql("BEGIN IMMEDIATE" if is_sqlite else "LOCK predictions")
        yield


def try_predict(model, key, **query):
    return model.send("POST", "predict", {"X": rows(1), "ids": [key]}, **query)


def unrecorded(model, reason):
    return model.server.samples("chartwise_unrecorded_rows_total", reason=reason)[0].value


def test_nothing_is_stored_without_ids_or_with_recording_off(model):
    assert "recorded" not in model.server.use(model.name, "predict", X=rows(2))
    reply = try_predict(model, "a", record="off")

    assert (reply.json()["recorded"], reply.headers["chartwise-recorded"]) == (False, "false")
    assert model.get("drift")["n"] == 0


def test_nothing_acknowledged_is_lost_over_repeated_kills(start, store):
    model = MonitoredModel(start(), "risk", LOGISTIC)
    predicted, labelled, numbers = set(), set(), count()

    def work(model):
        with suppress(httpx.TransportError):
            while True:
                if expect(200, try_predict(model, key := f"event-{next(numbers)}"))["recorded"]:
                    predicted.add(as_key(key))
                    model.label([key], [1])
                    labelled.add(as_key(key))

    for kill in range(1, 4):
        with ThreadPoolExecutor(6) as pool:
            workers = [pool.submit(work, model) for _ in range(6)]
            eventually(lambda kill=kill: len(labelled) > 40 * kill)
            model.server.kill()
            assert not any(worker.result() for worker in workers)
        model = model.on(start())

    stored = {row["id_key"]: row["outcome"] for row in store.rows()["predictions"]}
    assert predicted <= stored.keys()
    assert {stored[key] for key in labelled} == {1}
    report = model.get()
    assert report["alarm"]["n"] == report["n"] >= len(labelled)


def test_a_database_that_hangs_holds_up_no_answer(start, store):
    model = MonitoredModel(start(record_seconds=2, max_queued_records=2), "risk", LOGISTIC)
    model.traffic(5)
    eventually(lambda: model.gauge("outcomes") == 5)

    with hanging(store), ThreadPoolExecutor(8) as pool:
        started = time.monotonic()
        first = pool.submit(try_predict, model, "first")
        time.sleep(0.3)
        replies = [*pool.map(lambda key: try_predict(model, key), new_ids(7)), first.result()]
        assert [expect(200, reply)["recorded"] for reply in replies] == [False] * 8
        expect_problem(503, "not_recorded", try_predict(model, "vital", record="required"))
        # Far below the ten seconds for which the database itself would wait.
        assert time.monotonic() - started < 7
        assert model.gauge("outcomes") == 5

    assert unrecorded(model, "queue_full") > 0
    assert unrecorded(model, "queue_full") + unrecorded(model, "timeout") == 9
    eventually(lambda: try_predict(model, "afterwards").json()["recorded"])


@pytest.mark.setups("shared")
def test_a_database_that_is_down_costs_only_the_records(start, postgres):
    model = MonitoredModel(start(), "risk", LOGISTIC)
    model.traffic(5)
    eventually(lambda: model.gauge("outcomes") == 5)
    postgres.stop()
    try:
        assert expect(200, try_predict(model, "lost"))["recorded"] is False
        expect(503, model.send("POST", "outcomes", {"ids": ["lost"], "y": [1]}))
        eventually(lambda: model.gauge("age_seconds") > 4)
        assert model.gauge("outcomes") == 5
    finally:
        postgres.start()

    eventually(lambda: try_predict(model, "lost").json()["recorded"])
    eventually(lambda: model.gauge("age_seconds") < 4)


def test_a_deleted_version_takes_its_records_and_even_those_in_flight(start, store):
    model = MonitoredModel(start(), "risk", LOGISTIC)
    model.traffic(9000)
    model.configure(window=60)

    def work(_):
        while (reply := try_predict(model, *new_ids(1))).status_code == 200:
            pass
        return reply.status_code

    with ThreadPoolExecutor(4) as pool:
        statuses = pool.map(work, range(4))
        expect(204, model.server.http.delete("/v1/models/risk?force=true"))
        assert set(statuses) == {404}

    tables = ("predictions", "streams", "watches", "monitoring_settings")
    eventually(lambda: not any(map(store.rows().get, tables)))
    assert not model.server.events("recording fault") + model.server.events("background fault")


def test_erasure_covers_every_version_and_names_those_trained_on_the_key(server, name):
    training = labelled_rows() | {"ids": new_ids(60), "groups": [f"s{i // 2}" for i in range(60)]}
    model = MonitoredModel(server, name, LOGISTIC, **training)
    other = MonitoredModel(server, f"{name}-other", LOGISTIC)
    server.fit(name, LOGISTIC)
    server.fit(name, LOGISTIC, **training | {"groups": new_ids(60)})
    model.predict(["a", "b", "c"], groups=["s1", "s1", "s2"])
    model.predict(["a", "c"], version=2)
    other.predict(["a"], groups=["s1"])
    model.label(["a", "c"], [1, 0])

    erasure = model.erase(groups=["s1"])

    assert erasure == {"predictions": 3, "outcomes": 1, "versions": [1], "unchecked_versions": [2]}
    assert model.label(["a", "b"], [0, 0])["unknown"] == ["a", "b"]
    assert [model.get(version=version)["n"] for version in (1, 2)] == [1, 1]
    assert other.get()["pending"] == 1
    assert model.erase(ids=training["ids"][:1])["versions"] == [1, 3]


@pytest.mark.setups("folder")
def test_erased_keys_leave_the_files(start, store):
    model = MonitoredModel(start(), "risk", LOGISTIC)
    ids = [f"secret-{7919 * row % 12_007}." for row in range(12_000)]
    model.predict(ids, groups=[f"secret-of-{key}" for key in ids])
    model.label(ids, [1] * len(ids))

    for erased in (ids[:1], ids[1::2]):
        model.erase(ids=erased)

        content = b"".join(file.read_bytes() for file in store.folder.glob("chartwise.db*"))
        found = set(re.findall(r"secret-\d+\.", content.decode("latin-1")))
        assert found.isdisjoint(erased) and ids[2] in found


@pytest.mark.setups("folder")
def test_an_erasure_that_a_reader_keeps_incomplete_says_so(start, store):
    model = MonitoredModel(start(), "risk", LOGISTIC)
    model.predict(["secret"])

    with closing(sqlite3.connect(store.folder / "chartwise.db")) as backup:
        backup.executescript("BEGIN; SELECT * FROM predictions;")
        reply = model.send("POST", "erasures", {"ids": ["secret"]})
        expect_problem(503, "erasure_incomplete", reply)

    model.erase(ids=["secret"])
    assert not any(b"secret" in file.read_bytes() for file in store.folder.glob("chartwise.db*"))


def test_a_required_record_needs_ids(server, name):
    server.fit(name)
    url = f"/v1/models/{name}/predict?record=required"
    assert "ids" in expect_problem(422, "missing_field", server.http.post(url, json={"X": rows(1)}))
