"""The stored alarm goes back only as far as it must, and ends where one pass would."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chartwise.calibration import StreamAlarm
from chartwise_service.infrastructure.database.bulk import take
from chartwise_service.monitoring.alarm import AlarmState
from chartwise_service.monitoring.monitor import Durations

N_ROWS = 30_000
PACE = 10**6


def records(n):
    random = np.random.default_rng(0)
    p = random.uniform(0.05, 0.95, n)
    rows = {"made_at": PACE * np.arange(1, n + 1), "value": p, "standing": np.zeros(n, np.int64)}
    return rows | {"outcome": np.full(n, np.nan)}, (random.random(n) < p).astype(float)


def fold(state, rows, now=0, *, may_rest=False, chunk=4000):
    """As the monitor does. Return the number of rows read."""
    state.catch_up(now, may_rest=may_rest)
    first = state.checkpoints[-1].at // PACE
    for start in range(first, len(rows["value"]), chunk):
        state.fold(take(rows, slice(start, start + chunk)))
    state.conclude(None)
    return len(rows["value"]) - first


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(0, 5999), st.integers(0, 3000), st.booleans()), max_size=5))
def test_any_order_of_outcomes_and_waits_gives_what_one_pass_does(changes):
    (rows, y), state = records(6000), AlarmState()
    for start, count, stops_waiting in changes:
        if stops_waiting:
            state.stop_waiting(start * PACE)
        elif start * PACE >= state.passed_to:
            rows["outcome"][start : start + count] = y[start : start + count]
            state.note_change(int(rows["made_at"][start]))
        fold(state, rows, chunk=300)

        times = rows["made_at"]
        whole = StreamAlarm().update(
            rows["value"], rows["outcome"], times / 1e6, times > state.passed_to
        )
        status, expected = state.verdict.status, whole.status()
        assert (status.n, status.e_value) == (expected.n, pytest.approx(expected.e_value))


def test_few_checkpoints_keep_the_work_near_the_rows_since_a_change():
    (rows, y), state = records(N_ROWS), AlarmState()
    rows["outcome"][1:] = y[1:]
    fold(state, rows, chunk=100)

    for since in (10, 300, 2000, 6000):
        assert len(state.checkpoints) < 12
        state.note_change((N_ROWS - since) * PACE)
        assert since <= fold(state, rows, chunk=100) <= 4 * since + 600


def test_the_scheduler_rests_between_long_folds_but_a_report_does_not():
    (rows, _), state = records(N_ROWS), AlarmState()
    fold(state, rows)

    def rows_read(now, may_rest):
        state.note_change(PACE)
        return fold(state, rows, now, may_rest=may_rest)

    assert [rows_read(now, True) for now in (0, 1000, 10**7)] == [N_ROWS, 0, N_ROWS]
    assert rows_read(10**7, False) == N_ROWS


def test_an_outcome_that_is_awaited_for_ever_makes_no_later_row_be_read_twice():
    (rows, y), state = records(6000), AlarmState()
    rows["outcome"][1:] = y[1:]
    counts = [fold(state, take(rows, slice(n))) for n in (5000, 5000, 5500, 6000, 6000)]
    assert counts == [5000, 0, 500, 500, 0]


@given(st.integers(0, 10**13), st.integers(1, 10**16))
def test_waits_end_together_and_at_most_a_hundredth_late(wait, made_at):
    durations = Durations(wait, wait, wait)
    end = durations.wait_end(made_at)
    assert durations.waited_to(end - 1) < made_at <= durations.waited_to(end)
    assert wait < end - made_at <= wait + wait // 100 + 1
    assert len({durations.wait_end(made_at + wait * at // 1000) for at in range(1000)}) <= 101
