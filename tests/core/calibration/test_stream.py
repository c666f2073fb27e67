from itertools import groupby, product

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from chartwise.calibration import Alarm, StreamAlarm
from chartwise.calibration.stream import Backlog


def pairs(n, shift=0.0, seed=0, mean=-0.5):
    random = np.random.default_rng(seed)
    z = random.normal(mean, 1.5, n)
    return expit(z), (random.random(n) < expit(z + shift)).astype(float)


def in_sorted_requests(p, y, size):
    order = np.random.default_rng(1).permuted(np.argsort(y).reshape(-1, size), axis=1).ravel()
    return p[order], y[order]


def assert_same(status, expected):
    assert (status.n, status.fired_at) == (expected.n, expected.fired_at)
    assert (status.onset_at, status.direction) == (expected.onset_at, expected.direction)
    assert status.e_value == pytest.approx(expected.e_value)


@pytest.mark.parametrize("shift", [0, 0.5, -2, 50])
def test_on_ordinary_traffic_it_is_the_plain_alarm(shift):
    p, y = pairs(3000, shift)
    for seconds in (None, 1000.0 * np.arange(3000)):
        assert_same(StreamAlarm().update(p, y, seconds).status(), Alarm().update(p, y).status())


@pytest.mark.parametrize("size", [1, 50, 1000])
@pytest.mark.parametrize("mean", [-4, 0, 4])
def test_sorted_rows_fire_only_if_they_are_miscalibrated(size, mean):
    p, y = in_sorted_requests(*pairs(4000, mean=mean), size)
    assert Alarm().update(p, y).status().firing
    assert not StreamAlarm().update(p, y).status().firing
    shifted = in_sorted_requests(*pairs(4000, shift=0.7, mean=mean), size)
    assert StreamAlarm().update(*shifted).status().firing


def test_a_change_after_sorted_rows_is_caught():
    alarm = StreamAlarm().update(*in_sorted_requests(*pairs(4000), 50))
    assert alarm.update(*pairs(1000, shift=0.7), np.full(1000, 4000.0)).status().firing


@pytest.mark.parametrize(("first", "then"), [(50, 0), (1, -1)])
def test_a_true_alarm_stays_on(first, then):
    alarm = StreamAlarm().update(*pairs(300, first))
    assert alarm.update(*pairs(3000, then, seed=1)).status().fired_at == alarm.status().fired_at


@pytest.mark.parametrize("known", [slice(500), slice(1500, None), slice(None, None, 3)])
def test_sorted_rows_may_be_labelled_piecemeal(known):
    p, y = in_sorted_requests(*pairs(2000), 50)
    so_far = np.full(2000, np.nan)
    so_far[known] = y[known]
    assert not StreamAlarm().update(p, so_far, awaited=np.isnan(so_far)).status().firing


@pytest.mark.parametrize("n_requests", [2, 4])
@pytest.mark.parametrize("spread", [0, 0.2, 1.5])
@pytest.mark.parametrize("mean", [-0.6, 0.6])
def test_any_of_a_sorted_files_requests_may_be_labelled_first(n_requests, spread, mean):
    random, size = np.random.default_rng(0), 2000 // n_requests
    p = expit(random.normal(mean, spread, 2000))
    p, y = in_sorted_requests(p, (random.random(2000) < p).astype(float), size)
    for is_late in product([False, True], repeat=n_requests):
        awaited = np.repeat(is_late, size)
        assert not StreamAlarm().update(p, np.where(awaited, np.nan, y), None, awaited).fired_at


def test_a_short_sorted_request_is_undone_by_the_long_one_after_it():
    y = np.r_[np.zeros(200), np.resize([1, 0], 3000), np.resize([1, 1, 0], 600)]
    y[200:] = np.random.default_rng(0).permutation(y[200:])
    p = np.full(len(y), 0.5)
    assert Alarm().update(p, y).fired_at and not StreamAlarm().update(p, y).fired_at


@given(st.lists(st.sampled_from([0, 1, np.nan]), min_size=1), st.integers(0, 10))
def test_a_backlog_is_the_most_awaited_outcomes_that_one_run_could_hold(outcomes, cut):
    backlog = Backlog()
    for y in np.split(np.array(outcomes, float), [cut]):
        backlog = backlog.through(np.full(len(y), 0.5), y)
    runs = [list(run) for other in (0, 1) for _, run in groupby(outcomes, float(other).__eq__)]
    assert backlog.longest == max(np.isnan(run).sum() for run in runs)


def test_programs_of_the_first_release_read_and_latch_it_as_they_did():
    p, y = np.full(200, 0.5), np.repeat([False, True], 100)
    alarm = StreamAlarm().update(p[:100], y[:100])
    assert (alarm.n, alarm.fired_at) == (100, Alarm().update(p, y).fired_at)
    assert alarm.update(p[100:], y[100:]).fired_at is None
    assert alarm.latched().update(p[100:], y[100:]).fired_at == alarm.fired_at


def test_a_backlog_of_awaited_outcomes_does_not_hide_the_rows_around_it():
    p, y = pairs(6000, shift=2.5)
    y[:2500] = y[3500:] = np.nan
    status = StreamAlarm().update(p, y, 1e9 + np.arange(6000) / 10, np.isnan(y)).status()
    assert (status.direction, status.onset_at) == ("too_low", 0) and status.fired_at < 100
    assert status.onset.timestamp() == 1e9 + 250 < status.fired_time.timestamp()


@pytest.mark.parametrize("reported", [0, 1])
def test_an_unreported_class_holds_it_back_and_leaves_no_trace(reported):
    p, y = pairs(3000)
    alarm = StreamAlarm().update(p, np.where(y == reported, y, np.nan))
    assert (alarm.status().firing, alarm.is_one_sided) == (False, True)

    alarm = alarm.update(*pairs(500, seed=1))
    assert (alarm.status().firing, alarm.is_one_sided) == (False, False)


def test_a_few_missing_outcomes_do_not_excuse_a_model_that_is_always_wrong():
    y = np.where(np.arange(100) % 10, 1, np.nan)
    assert StreamAlarm().update(np.full(100, 0.1), y).status().firing


@pytest.mark.parametrize(("mean", "shift", "lost"), [(-3, -4, 0.3), (3, 4, 0.3), (-0.5, -6, 0.5)])
def test_lost_outcomes_do_not_hide_a_class_that_is_far_rarer_than_predicted(mean, shift, lost):
    for seed in range(5):
        p, y = pairs(5000, shift, seed, mean)
        y[np.random.default_rng(seed + 100).random(len(y)) < lost] = np.nan
        assert StreamAlarm().update(p, y).status().firing


def test_a_class_may_go_unreported_again_later():
    p, y = pairs(4000)
    for rows in (y[500:1500], y[2000:3000]):
        rows[rows == 1] = np.nan
    assert not StreamAlarm().update(p, y).status().firing


@given(st.lists(st.integers(0, 2400), max_size=6), st.sampled_from([1, 5, 500]))
def test_it_is_the_same_however_the_stream_is_cut_and_stored(cuts, pace):
    parts = [pairs(600), in_sorted_requests(*pairs(600, seed=1), 20), pairs(1200, seed=2)]
    p, y = np.concatenate(parts, axis=1)
    y[1400:1800][y[1400:1800] == 0] = y[::17] = np.nan
    seconds, alarm = pace * np.arange(2400.0), StreamAlarm()
    y[2100:] = np.where(np.isnan(y[2100:]), np.nan, p[2100:] > 0.1)
    columns = p, y, seconds, np.arange(2400) % 2 == 0
    for rows in np.split(np.arange(2400), sorted(cuts)):
        stored = msgspec.json.encode(alarm.update(*(each[rows] for each in columns)))
        alarm = msgspec.json.decode(stored, type=StreamAlarm)

    assert_same(alarm.status(), StreamAlarm().update(*columns).status())
