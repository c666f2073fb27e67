"""A version's calibration alarm and sliding window, updated incrementally.

`Monitor` advances the stored `MonitorState` at a cost proportional to the new records alone.
A pair is a prediction with its outcome.
"""

from typing import NamedTuple

import msgspec
import numpy as np
import sqlalchemy as sa

from chartwise.calibration import (
    AlarmStatus,
    StreamAlarm,
    first_of_each_group,
    log_odds,
    settled_count,
)
from chartwise.calibration.curve import Pooled, isotonic
from chartwise.numerics.arrays import BoolArray, FloatArray
from chartwise_service.infrastructure.database.bulk import Rows, take
from chartwise_service.monitoring.store import clock, predictions, streams
from chartwise_service.monitoring.store.clock import NEVER, microseconds
from chartwise_service.monitoring.store.predictions import (
    EXCLUDED,
    GROUP_REPEAT,
    ON_TIME,
    OVERDUE,
    PAIR_COLUMNS,
)
from chartwise_service.monitoring.store.streams import MonitoringSettings, Stream
from chartwise_service.registry import store as registry_store

# In log odds, so that rare events are told apart too. Stored sums depend on these.
_BIN_WIDTH = 0.02
_MAX_BIN = 500

CHUNK_ROWS = 4000
"""The maximum number of rows per query under the lock."""


class BrierMetrics(NamedTuple):
    n: int
    pending: int
    coverage: float | None = None
    brier: float | None = None
    miscalibration: float | None = None
    discrimination: float | None = None
    uncertainty: float | None = None


class RunningSums(msgspec.Struct):
    """Sufficient statistics for Brier loss and its parts. Rows can be added and subtracted."""

    pending: int = 0
    loss: float = 0.0
    squared_outcomes: float = 0.0
    cells: dict[int, tuple[int, float]] = {}
    """For each bin of probabilities, its number of pairs and the sum of their outcomes."""

    def add(self, rows: Rows, sign: int = 1) -> None:
        p, y = self._add_totals(rows, sign)
        cells = np.clip(log_odds(p) // _BIN_WIDTH, -_MAX_BIN, _MAX_BIN).astype(np.int64)
        counts, sums = (np.bincount(cells + _MAX_BIN, weights) for weights in (None, y))
        for index in np.flatnonzero(counts).tolist():
            n, total = self.cells.pop(index - _MAX_BIN, (0, 0.0))
            if n := n + sign * int(counts[index]):
                self.cells[index - _MAX_BIN] = n, total + sign * float(sums[index])

    def metrics(self) -> BrierMetrics:
        """As in a report, but for the pooling within bins, whose effect falls with n."""
        cells = np.array([self.cells[cell] for cell in sorted(self.cells)], np.float64)
        counts, sums = cells.reshape(-1, 2).T
        return self._metrics(counts, sums / counts)

    @classmethod
    def exact_metrics(cls, rows: Rows) -> BrierMetrics:
        totals = cls()
        p, y = totals._add_totals(rows, 1)
        pooled = Pooled.of(p, y, np.ones(len(p)))
        return totals._metrics(pooled.weight, pooled.y)

    def _add_totals(self, rows: Rows, sign: int) -> tuple[FloatArray, FloatArray]:
        """Return the pairs."""
        paired = ~np.isnan(rows["value"] + rows["outcome"])
        p, y = rows["value"][paired], rows["outcome"][paired]
        self.pending += sign * count_pending(rows)
        self.loss += sign * float(np.square(p - y).sum())
        self.squared_outcomes += sign * float(np.square(y).sum())
        return p, y

    def _metrics(self, counts: FloatArray, means: FloatArray) -> BrierMetrics:
        if not (n := int(counts.sum())):
            return BrierMetrics(0, self.pending, 0.0 if self.pending else None)
        share, brier = float(counts @ means) / n, max(self.loss / n, 0.0)
        uncertainty = max(self.squared_outcomes / n - share**2, 0.0)
        gain = float(counts @ (isotonic(means, counts) - share) ** 2) / n
        # The probabilities themselves are an isotonic fit, and pooling may have hidden theirs.
        gain = max(gain, uncertainty - brier)
        miscalibration = max(brier - uncertainty + gain, 0.0)
        coverage = n / (n + self.pending)
        return BrierMetrics(n, self.pending, coverage, brier, miscalibration, gain, uncertainty)


def is_pending(rows: Rows) -> BoolArray:
    """Nothing waits for the outcome of an abstention."""
    answered = ~np.isnan(rows["value"]) & (rows["standing"] != EXCLUDED)
    pending: BoolArray = answered & np.isnan(rows["outcome"])
    return pending


def count_pending(rows: Rows) -> int:
    return int(is_pending(rows).sum())


class AlarmProgress(msgspec.Struct, frozen=True):
    """The alarm, once it has passed every prediction up to the time `at`."""

    at: int = 0
    alarm: StreamAlarm = StreamAlarm()
    passed_over: int = 0
    """Predictions skipped because their outcome did not come in time."""

    def advance(self, rows: Rows) -> "AlarmProgress":
        if not len(rows["made_at"]):
            return self
        counted = is_pair(rows)
        missed = (is_eligible(rows) & ~counted) | (rows["standing"] == OVERDUE)
        columns = rows["value"], np.where(counted, rows["outcome"], np.nan), rows["made_at"] / 1e6
        return AlarmProgress(
            int(rows["made_at"][-1]),
            self.alarm.update(*(column[counted | missed] for column in columns)),
            self.passed_over + int(missed.sum()),
        )


class MonitorState(msgspec.Struct, kw_only=True):
    """Stored as JSON, so the field names are fixed. Times are `made_at` values."""

    seen_to: int = 0
    """Later rows have yet to be taken into account."""
    window_from: int = 0
    window: RunningSums = msgspec.field(default_factory=RunningSums)
    """The rows after `window_from`."""
    reset_at: int = 0
    origin: AlarmProgress = AlarmProgress()
    """Where a replay starts. It keeps the evidence of rows that retention has deleted."""
    progress: AlarmProgress = AlarmProgress()
    passed_to: int = 0
    """The furthest that the alarm has come. It never waits for these rows again."""
    before_replay: AlarmProgress | None = None
    """Reported until a replay has caught up, so that a firing alarm does not flicker."""
    waiting: int = 0
    """The pairs after `passed_to`."""
    waiting_at: int | None = None
    """The prediction whose missing outcome blocks the alarm."""

    @classmethod
    def decode(cls, text: str | None) -> "MonitorState":
        return cls() if text is None else msgspec.json.decode(text, type=cls)

    @property
    def reported(self) -> AlarmProgress:
        return self.before_replay or self.progress

    @property
    def alarm(self) -> AlarmStatus:
        return self.reported.alarm.status()


class Durations(msgspec.Struct, frozen=True):
    """The settings in microseconds. Retention caps the other two."""

    wait: int
    window: int
    retention: int

    @classmethod
    def of(cls, settings: MonitoringSettings) -> "Durations":
        kept = NEVER if settings.retention is None else microseconds(settings.retention)
        wait, window = microseconds(settings.outcome_wait), microseconds(settings.window)
        return cls(min(wait, kept), min(window, kept), kept)


def is_eligible(rows: Rows) -> BoolArray:
    """Whether the alarm would count each row, given its outcome."""
    eligible: BoolArray = (rows["standing"] == ON_TIME) & ~np.isnan(rows["value"])
    return eligible


def is_pair(rows: Rows) -> BoolArray:
    """Whether the alarm counts each row, when it comes to it."""
    counted: BoolArray = is_eligible(rows) & ~np.isnan(rows["outcome"])
    return counted


class Monitor:
    """Changes a stream's state within one locked transaction. End with `save` or `step`."""

    def __init__(self, connection: sa.Connection, stream: Stream, now: int | None = None) -> None:
        self._connection, self._stream, self._now = connection, stream, now or clock.now()
        self._id = stream.version_id
        self._is_classifier = is_classifier(connection, self._id)
        self._durations = Durations.of(streams.load_settings(connection, stream.model))
        self.state = MonitorState.decode(streams.states(connection, [self._id]).get(self._id))

    def is_overdue(self, rows: Rows) -> BoolArray:
        """Whether the alarm has stopped waiting for each row, even if it has yet to move on."""
        times = rows["made_at"]
        overdue: BoolArray = (times <= self.state.passed_to) | (
            self._now - times > self._durations.wait
        )
        return overdue

    def replace(self, old: Rows, new: Rows | None) -> None:
        """Account for rows that got an outcome, or another one, or (without `new`) were erased."""
        state = self.state
        if not self._is_classifier or not len(old["made_at"]):
            return
        self._count(old, -1)
        if new is not None:
            self._count(new, 1)
        if state.waiting_at is not None and old["made_at"].min() <= state.waiting_at:
            state.waiting_at = None
        passed = (old["made_at"] > state.origin.at) & (old["made_at"] <= state.progress.at)
        if (passed & is_pair(old)).any():
            state.before_replay, state.progress = state.reported, state.origin
            state.waiting_at = None
        if new is None:
            counted = is_pair(old) & (old["made_at"] <= state.passed_to)
            groups = set(old["group_key"][counted]) - {None}
            predictions.reopen_groups(self._connection, self._id, groups)

    def reset(self) -> None:
        """Restart the alarm with the next prediction. Those before it may predate the fix."""
        state, at = self.state, self._stream.last_at
        state.origin = state.progress = AlarmProgress(at)
        state.reset_at, state.passed_to, state.waiting = max(at, self._now), at, 0
        state.before_replay = state.waiting_at = None
        streams.extend(self._connection, self._id, self._stream.model, state.reset_at, self._now)

    def save(self) -> None:
        self._save_state(min(self._stream.due_at, self._now))

    def step(self) -> bool:
        """Do a bounded part of what is due, and return whether that was all."""
        updates = (
            [self._slide_window, self._add_new_rows, self._advance_alarm]
            if self._is_classifier
            else []
        )
        # A list, so that each runs even while another is behind.
        done = all([update() for update in updates]) and self._expire()  # noqa: C419
        if done:
            self._save_state(self._next_due())
        else:
            self.save()
        return done

    def _slide_window(self) -> bool:
        state, start = self.state, self._now - self._durations.window
        widens = start < state.window_from
        after, up_to = sorted((start, state.window_from))
        rows = self._rows(after, min(up_to, state.seen_to), newest=widens)
        state.window.add(rows, 1 if widens else -1)
        if done := _is_last_chunk(rows):
            state.window_from = start
        else:
            state.window_from = int(rows["made_at"][0] - 1 if widens else rows["made_at"][-1])
        return done

    def _add_new_rows(self) -> bool:
        rows = self._rows(self.state.seen_to, self._stream.last_at)
        self.state.seen_to = (
            self._stream.last_at if _is_last_chunk(rows) else int(rows["made_at"][-1])
        )
        self._count(rows, 1)
        return _is_last_chunk(rows)

    def _advance_alarm(self) -> bool:
        state = self.state
        if state.waiting_at is not None and self._now - state.waiting_at <= self._durations.wait:
            return True
        rows = self._rows(state.progress.at, state.seen_to, (*PAIR_COLUMNS, "group_key"))
        times, repeats = rows["made_at"], self._repeats(rows)
        rows["standing"][repeats] = GROUP_REPEAT
        awaited = is_eligible(rows) & np.isnan(rows["outcome"]) & (times > state.passed_to)
        count = settled_count(
            ~awaited, (self._now - times).astype(np.float64), self._durations.wait
        )
        passed = take(rows, slice(count))
        predictions.mark_repeats(
            self._connection, self._id, times[:count][repeats[:count]].tolist()
        )
        state.waiting -= self._n_waiting(passed)
        state.progress = state.progress.advance(passed)
        state.passed_to = max(state.passed_to, state.progress.at)
        state.waiting_at = int(times[count]) if count < len(times) else None
        done = state.waiting_at is not None or _is_last_chunk(rows)
        if done:
            # From here on, people may have seen it fire.
            alarm = state.progress.alarm.latched()
            state.progress = msgspec.structs.replace(state.progress, alarm=alarm)
        if done or state.progress.at == state.passed_to:
            state.before_replay = None
        return done

    def _repeats(self, rows: Rows) -> BoolArray:
        """The rows that follow their group's first pair. The alarm need not wait for them."""
        groups, eligible = rows["group_key"], is_eligible(rows)
        if not (names := set(groups[eligible]) - {None}):
            return np.zeros(len(groups), np.bool_)
        bounds = self.state.reset_at, self.state.progress.at
        seen = predictions.counted_groups(self._connection, self._id, names, *bounds)
        # A row that is already a repeat stands in for a first pair that retention has deleted.
        pairs = np.flatnonzero(is_pair(rows) | (rows["standing"] == GROUP_REPEAT))
        firsts = pairs[first_of_each_group(groups[pairs], seen)].tolist()
        first = dict.fromkeys(seen, -1) | {groups[at]: at for at in firsts if groups[at]}
        follows = [at > first.get(key, at) for at, key in enumerate(groups)]
        repeats: BoolArray = eligible & np.array(follows)
        return repeats

    def _expire(self) -> bool:
        """Delete old rows. By now, the window and the alarm have left them behind."""
        rows = self._rows(0, self._now - self._durations.retention - 1)
        if len(times := rows["made_at"]):
            if self._is_classifier:
                self.state.origin = self.state.origin.advance(
                    take(rows, times > self.state.origin.at)
                )
            predictions.delete_up_to(self._connection, self._id, int(times[-1]))
        return _is_last_chunk(rows)

    def _next_due(self) -> int:
        state, durations = self.state, self._durations
        ends = [(predictions.first_after(self._connection, self._id, 0), durations.retention)]
        if self._is_classifier:
            oldest = predictions.first_after(self._connection, self._id, state.window_from)
            ends += [(oldest, durations.window), (state.waiting_at, durations.wait)]
        return min([NEVER, *(time + length + 1 for time, length in ends if time is not None)])

    def _count(self, rows: Rows, sign: int) -> None:
        rows = take(rows, rows["made_at"] <= self.state.seen_to)
        self.state.window.add(take(rows, rows["made_at"] > self.state.window_from), sign)
        self.state.waiting += sign * self._n_waiting(rows)

    def _n_waiting(self, rows: Rows) -> int:
        paired = ~np.isnan(rows["value"] + rows["outcome"])
        return int((paired & (rows["made_at"] > self.state.passed_to)).sum())

    def _rows(
        self,
        after: int,
        up_to: int,
        columns: tuple[str, ...] = PAIR_COLUMNS,
        *,
        newest: bool = False,
    ) -> Rows:
        return predictions.between(
            self._connection, self._id, after, up_to, CHUNK_ROWS, columns, newest=newest
        )

    def _save_state(self, due_at: int) -> None:
        streams.save(self._connection, self._id, msgspec.json.encode(self.state).decode(), due_at)


def is_classifier(connection: sa.Connection, version_id: int) -> bool:
    """Only a classifier has an alarm and a window. Retention applies to every version."""
    facts = registry_store.facts_by_id(connection, version_id)
    return facts is not None and facts.classes is not None


def _is_last_chunk(rows: Rows) -> bool:
    return len(rows["made_at"]) < CHUNK_ROWS
