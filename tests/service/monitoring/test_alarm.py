import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import numpy as np
import pytest

from chartwise.calibration import Alarm, StreamAlarm, first_of_each_group, hashed_order
from tests.components import eventually
from tests.service.monitoring.monitored import LOGISTIC, MonitoredModel, new_ids, outcomes, rows
from tests.service.running import expect, run


def assert_alarm(model, p, y):
    """The stored alarm is the one that these pairs give, in this order."""
    expected, alarm = Alarm().update(p, np.asarray(y, float)).status(), model.get()["alarm"]
    assert (alarm["n"], alarm["fired_at"]) == (expected.n, expected.fired_at)
    assert alarm["e_value"] == pytest.approx(expected.e_value)
    return alarm


def test_positives_that_are_reported_early_raise_no_alarm(model):
    ids, p = new_ids(1500), []
    y = outcomes(model.server.use(model.name, "predict", X=(X := rows(1500)))["probability"])
    for start in range(0, 1500, 100):
        p.extend(model.predict(ids[start : start + 100], X[start : start + 100]))
        due = [i for i in range(start + 100) if y[i] or i < start - 200]
        model.label([ids[i] for i in due], y[due])
        report = model.get()
        assert not report["alarm"]["firing"]

    assert report["alarm"]["n"] == report["n"] and report["pending"] > 50
    assert "each awaited outcome in the model's favour" in report["notes"][0]


def test_outcomes_count_at_once_in_whatever_order_they_come(model):
    ids, p = [f"row-{row}" for row in range(9000)], []
    for start in range(0, 9000, 3000):
        part = ids[start : start + 3000]
        p.extend(model.predict(part, seed=start)[order := hashed_order(part)])
        ids[start : start + 3000] = np.array(part)[order].tolist()
    p, known = np.array(p), np.full(9000, np.nan)
    y = outcomes(p)
    for rows_ in (slice(8000, 9000), slice(1, 4500), slice(8000, 4499, -1), slice(1)):
        model.label(ids[rows_], y[rows_])
        known[rows_] = y[rows_]
        expected = StreamAlarm().update(p, known, awaited=np.isnan(known)).status()
        alarm = model.get()["alarm"]
        assert (alarm["n"], alarm["e_value"]) == (expected.n, pytest.approx(expected.e_value))
    assert_alarm(model, p, y)
    assert model.get()["waiting"]["behind"] is None


def test_it_says_when_and_which_way_and_recalibration_starts_there(model):
    model.predict(["never-labelled"])
    model.traffic(1999, ids=[f"good-{row}" for row in range(1999)])
    assert model.get()["alarm"]["onset"] is None
    began = datetime.now(UTC)
    model.traffic(1000, shift=-2, seed=2, ids=[f"bad-{row}" for row in range(1000)])

    alarm = model.get()["alarm"]
    assert (alarm["direction"], alarm["onset_at"]) == ("too_high", 1999)
    onset, fired = (datetime.fromisoformat(alarm[name]) for name in ("onset", "fired_time"))
    assert began <= onset < fired < datetime.now(UTC)
    assert model.get(since=alarm["onset"])["n"] == 1000

    def recalibrated(**fields):
        return expect(201, model.send("POST", "recalibrate", fields))["summary"]["recalibrated"]

    assert recalibrated()["n"] == 1000
    assert recalibrated()["intercept"] == pytest.approx(-2, abs=0.3)
    assert recalibrated(since="2020-01-01")["n"] == 2999
    assert recalibrated(until=began.isoformat())["n"] == 1999
    soon = (onset + timedelta(microseconds=20)).isoformat()
    refusal = expect(422, model.send("POST", "recalibrate", {"until": soon}))
    assert "from the alarm's onset" in refusal["detail"]

    shown = run("alarm", model.name, "--url", model.server.url).stdout
    assert "is firing" in shown and "too high" in shown and f"{onset:%Y-%m-%d %H:%M}" in shown
    assert json.loads(run("alarm", model.name, "--json", "--url", model.server.url).stdout) == alarm


def test_a_request_sorted_by_class_raises_no_alarm(model):
    X = np.array(rows(5000))
    y = outcomes(model.server.use(model.name, "predict", X=X.tolist())["probability"])
    by_class, ids = np.argsort(y), [f"row-{row}" for row in range(5000)]
    p, y = model.predict(ids, X[by_class].tolist()), y[by_class]
    model.label(ids, y)

    assert Alarm().update(p, y).status().firing
    assert not assert_alarm(model, p[hashed_order(ids)], y[hashed_order(ids)])["firing"]


def test_rows_sorted_by_class_over_many_requests_raise_no_alarm(model):
    X, ids = np.array(rows(1000)), new_ids(1000)
    y = outcomes(model.server.use(model.name, "predict", X=X.tolist())["probability"])
    X, y = X[np.argsort(y)].tolist(), np.sort(y)
    for start, stop in pairwise(range(0, 1001, 100)):
        model.predict(ids[start:stop], X[start:stop])
    # Piecemeal, from either end.
    for part in (slice(200), slice(800, 1000), slice(200, 800)):
        model.label(ids[part], y[part])
        alarm = model.get()["alarm"]
        assert not alarm["firing"]

    assert (alarm["n"], alarm["firing"]) == (1000, False)


def test_the_mixed_request_of_a_sorted_file_may_be_labelled_first(model):
    X, ids = np.array(rows(2000)), new_ids(2000)
    y = outcomes(model.server.use(model.name, "predict", X=X.tolist())["probability"])
    X, y, cut = X[np.argsort(y)].tolist(), np.sort(y), int((y == 0).sum() * 0.7)
    for part in (slice(cut), slice(cut, None)):
        model.predict(ids[part], X[part])

    for part in (slice(cut, None), slice(cut)):
        model.label(ids[part], y[part])
        assert not model.get()["alarm"]["firing"]


def test_a_firing_outlasts_a_backlog_and_the_end_of_its_wait(model):
    model.predict(ids := new_ids(20))
    model.traffic(40, shift=6)
    model.label(ids, np.ones(20))
    fired = model.get()["alarm"]
    model.predict(new_ids(2000))
    alarms = [model.get()["alarm"]]
    model.configure(outcome_wait=0.001)
    alarms.append(model.get()["alarm"])

    assert fired["firing"]
    assert [(each["firing"], each["fired_time"]) for each in alarms] == [
        (True, fired["fired_time"])
    ] * 2


def test_an_alarm_that_has_fired_stays_on_though_the_opposite_error_follows(model):
    reports = []
    for label in (1, 0):
        model.predict(ids := new_ids(500))
        model.label(ids, np.full(500, label))
        reports.append(model.get()["alarm"])

    assert reports[0]["firing"] and reports[1]["firing"]
    assert reports[1]["fired_at"] == reports[0]["fired_at"]


def test_a_class_that_is_never_reported_holds_the_alarm_back_and_says_so(model):
    y = outcomes(model.predict(ids := new_ids(1000)))
    model.label(np.array(ids)[y == 1], y[y == 1])
    model.configure(outcome_wait=0.001)

    report = model.get()
    assert (report["alarm"]["n"], report["alarm"]["firing"]) == (y.sum(), False)
    assert report["waiting"]["one_sided"] and "Report both classes" in report["notes"][1]
    eventually(lambda: model.gauge("alarm_one_sided") == 1)


def test_a_group_counts_once_and_its_later_rows_are_not_waited_for(model):
    groups = np.array([f"subject-{row % 700}" for row in range(5000)])
    ids, p, y = model.traffic(5000, groups=groups.tolist())
    order = hashed_order(ids)
    first = order[first_of_each_group(groups[order])]
    assert assert_alarm(model, p[first], y[first])["n"] == 700

    model.predict(["never-labelled"], groups=["subject-0"])
    model.traffic(1, groups=["newcomer"])

    assert model.get()["alarm"]["n"] == 701
    model.erase(ids=[ids[first[0]]])
    assert model.get()["alarm"]["n"] == 701


def test_a_groups_next_row_takes_the_place_of_one_whose_outcome_never_comes(model):
    model.predict(["lost", "slow"], groups=["a", "b"])
    assert model.get()["alarm"]["n"] == 0
    for seed in (1, 2):
        model.traffic(2, groups=["a", "b"], seed=seed)
        assert model.get()["alarm"]["n"] == 0

    model.label(["slow"], [1])
    assert model.get()["alarm"]["n"] == 1
    model.configure(outcome_wait=0.001)
    report = model.get()
    assert (report["alarm"]["n"], report["waiting"]["passed_over"]) == (2, 1)


def test_a_missing_outcome_is_bounded_and_then_skipped_for_good(model):
    model.predict(["slow"])
    ids, p, y = model.traffic(40)
    report = model.get()
    assert (report["alarm"]["n"], report["waiting"]["passed_over"]) == (40, 0)
    assert report["waiting"]["until"] > report["waiting"]["behind"]

    model.configure(outcome_wait=0.001)
    eventually(lambda: model.gauge("alarm_passed_over") == 1)
    model.configure(outcome_wait=1000)
    model.label(["slow"], [1])
    y[0] = 1 - y[0]
    model.label(ids[:1], y[:1], overwrite=True)

    assert_alarm(model, p[hashed_order(ids)], y[hashed_order(ids)])
    report = model.get()
    assert report["n"] == 41
    assert list(report["waiting"].values()) == [0, None, None, 1, False]


def test_overwrites_and_erasures_replay_the_alarm(model):
    ids, p, y = model.traffic(4500, shift=1.5)
    order = hashed_order(ids)
    assert assert_alarm(model, p[order], y[order])["firing"]

    model.label(ids, y := outcomes(p), overwrite=True)
    assert not assert_alarm(model, p[order], y[order])["firing"]

    model.erase(ids=[ids[row] for row in order[:300]])
    assert_alarm(model, p[order[300:]], y[order[300:]])


def test_the_alarm_outlasts_restarts_and_retention_until_it_is_reset(start):
    model = MonitoredModel(start(), "risk", LOGISTIC)
    model.traffic(300, shift=2)
    fired = model.get()["alarm"]
    model.server.kill()
    model = model.on(start())
    eventually(lambda: model.gauge("alarm") == 1)

    model.configure(retention=0.001)
    time.sleep(0.01)
    assert (model.get()["n"], model.get()["alarm"]) == (0, fired)
    assert model.configure(retention=None)["retention"] is None
    ids, _, _ = model.traffic(1)
    assert model.get()["alarm"]["n"] == 301
    model.erase(ids=ids)
    assert model.get()["alarm"] == fired

    model.predict(["before-the-fix"])
    expect(204, model.send("POST", "alarm/reset"))
    ids, p, y = model.traffic(100)
    assert not assert_alarm(model, p[hashed_order(ids)], y[hashed_order(ids)])["firing"]
    eventually(lambda: model.gauge("alarm") == 0)


def test_replicas_that_race_count_each_pair_once_in_the_stored_order(start, store):
    first = MonitoredModel(start(record_seconds=60), "risk", LOGISTIC)
    replicas = [first, first.on(start(record_seconds=60))]

    def work(seed):
        here, there = replicas[seed % 2], replicas[1 - seed % 2]
        ids = [f"{seed}-{row}" for row in range(20)]
        y = outcomes(np.full(20, 0.5), seed=seed)
        with ThreadPoolExecutor(1) as racing:
            early = racing.submit(there.label, ids, y)
            here.predict(ids, seed=seed)
            accepted = early.result()["accepted"] + here.label(ids, y)["accepted"]
        there.get()
        return accepted

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(30))) == [20] * 30

    p, y = np.array([(row["value"], row["outcome"]) for row in store.rows()["predictions"]]).T
    for replica in replicas:
        assert assert_alarm(replica, p, y)["n"] == 600
        eventually(lambda replica=replica: replica.gauge("outcomes") == 600)
