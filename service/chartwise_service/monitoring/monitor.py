"""A version's calibration alarm and sliding window, updated incrementally.

`Monitor` advances the stored `MonitorState`, a bounded number of rows at a time.
A pair is a prediction with its outcome.
"""

from typing import NamedTuple

import msgspec
import numpy as np
import sqlalchemy as sa

from chartwise.calibration import AlarmStatus, first_of_each_group, log_odds
from chartwise.calibration.curve import Pooled, isotonic
from chartwise.numerics.arrays import AnyArray, BoolArray, FloatArray
from chartwise_service.infrastructure.database.bulk import Rows, take
from chartwise_service.monitoring import legacy
from chartwise_service.monitoring.alarm import (
    AlarmState,
    Checkpoint,
    Verdict,
    is_awaited,
    is_eligible,
    is_pair,
)
from chartwise_service.monitoring.events import announce_firing, announce_segments_firing
from chartwise_service.monitoring.regression import ErrorSums
from chartwise_service.monitoring.segment_alarms import SegmentAlarms, retracted
from chartwise_service.monitoring.store import clock, predictions, segments, streams
from chartwise_service.monitoring.store.clock import NEVER, microseconds
from chartwise_service.monitoring.store.predictions import (
    ERROR_COLUMNS,
    EXCLUDED,
    GROUP_REPEAT,
    PAIR_COLUMNS,
)
from chartwise_service.monitoring.store.streams import MonitoringSettings, Stream
from chartwise_service.registry import store as registry_store

# In log odds, so that rare events are told apart too. Stored sums depend on these.
_BIN_WIDTH = 0.02
_MAX_BIN = 500

CHUNK_ROWS = 4000
"""The maximum number of rows per query under the lock."""
_WAIT_STEPS = 100
_ALARM_COLUMNS = (*PAIR_COLUMNS, "group_key", "segments")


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


class RegressionSums(ErrorSums):
    pending: int = 0

    def add(self, rows: Rows, sign: int = 1) -> None:
        self.pending += sign * count_pending(rows)
        super().add(rows, sign)

    def gauges(self) -> dict[str, float | None]:
        errors = self.figures()
        names = ("rmse", "mae", "bias", "interval_coverage", "interval_width")
        return {name: getattr(errors, name) for name in names} | {
            "outcomes": errors.n,
            "interval_outcomes": errors.n_intervals,
            "pending": self.pending,
            "coverage": errors.n / total if (total := errors.n + self.pending) else None,
        }


def is_pending(rows: Rows) -> BoolArray:
    """Nothing waits for the outcome of an abstention."""
    answered = ~np.isnan(rows["value"]) & (rows["standing"] != EXCLUDED)
    pending: BoolArray = answered & np.isnan(rows["outcome"])
    return pending


def count_pending(rows: Rows) -> int:
    return int(is_pending(rows).sum())


class MonitorState(msgspec.Struct, kw_only=True):
    """Stored as JSON, so the field names are fixed. Times are `made_at` values."""

    seen_to: int = 0
    """Later rows have yet to be taken into account."""
    window_from: int = 0
    window: RunningSums = msgspec.field(default_factory=RunningSums)
    """The rows after `window_from`."""
    regression: RegressionSums = msgspec.field(default_factory=RegressionSums)
    """Takes the place of `window` for a version that predicts a number."""
    reset_at: int = 0
    alarm: AlarmState = msgspec.field(default_factory=AlarmState)
    segments: dict[int, Verdict] = {}
    """By each segment's id."""

    @classmethod
    def decode(cls, text: str | None) -> "MonitorState":
        if text is None:
            return cls()
        state = msgspec.json.decode(text, type=cls)
        if legacy.has_written(text):
            state.alarm = legacy.read_alarm(text)
        return state

    @property
    def worst_status(self) -> AlarmStatus:
        """That of the version's alarm, unless only a segment's is firing."""
        verdicts = self.alarm.verdict, *self.segments.values()
        return max((each.status for each in verdicts), key=lambda status: status.firing)

    def encode(self) -> str:
        fields = msgspec.structs.asdict(self) | legacy.alarm_fields(self.alarm)
        return msgspec.json.encode(fields).decode()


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

    def waited_to(self, now: int) -> int:
        """The latest prediction whose wait has ended.

        Each end makes the alarm read all later rows again. So waits end together, in steps, and
        that happens to a row `_WAIT_STEPS` times at most, however many outcomes never come.
        """
        return (now - self.wait - 1) // self._wait_step * self._wait_step

    def wait_end(self, made_at: int) -> int:
        """The first time at which `waited_to` covers a prediction."""
        return made_at + -made_at % self._wait_step + self.wait + 1

    @property
    def _wait_step(self) -> int:
        return self.wait // _WAIT_STEPS + 1


class Monitor:
    """Changes a stream's state within one locked transaction. End with `save` or `step`."""

    def __init__(self, connection: sa.Connection, stream: Stream, now: int | None = None) -> None:
        self._connection, self._stream, self._now = connection, stream, now or clock.now()
        self._id = stream.version_id
        self._is_classifier = is_classifier(connection, self._id)
        self._durations = Durations.of(streams.load_settings(connection, stream.model))
        self.state = MonitorState.decode(streams.states(connection, [self._id]).get(self._id))
        self._window = self.state.window if self._is_classifier else self.state.regression
        self._window_columns = PAIR_COLUMNS if self._is_classifier else ERROR_COLUMNS

    def is_overdue(self, rows: Rows) -> BoolArray:
        """Whether the alarm has stopped waiting for each row, even if it has yet to move on."""
        times = rows["made_at"]
        overdue: BoolArray = (times <= self.state.alarm.passed_to) | (
            self._now - times > self._durations.wait
        )
        return overdue

    def replace(self, old: Rows, new: Rows | None) -> None:
        """Account for rows that got an outcome, or another one, or (without `new`) were erased."""
        alarm, times = self.state.alarm, old["made_at"]
        if not len(times):
            return
        self._count(old, -1)
        if new is not None:
            self._count(new, 1)
        if not self._is_classifier:
            return
        is_watched = times > alarm.checkpoints[0].at
        if (awaited := is_watched & is_awaited(old, alarm.passed_to)).any():
            alarm.note_change(int(times[awaited].min()))
        if (counted := is_watched & is_pair(old)).any():
            alarm.retract(at := int(times[counted].min()))
            self.state.segments = {k: retracted(v, at) for k, v in self.state.segments.items()}
        if new is None:
            groups = set(old["group_key"][is_pair(old)]) - {None}
            predictions.reopen_groups(self._connection, self._id, groups)

    def reset(self) -> None:
        """Restart the alarm with the next prediction. Those before it may predate the fix."""
        state, at = self.state, self._stream.last_at
        state.alarm = AlarmState(checkpoints=[Checkpoint(at)], passed_to=at)
        state.segments = {}
        segments.keep_checkpoints(self._connection, self._id, ())
        state.reset_at = max(at, self._now)
        streams.extend(self._connection, self._id, self._stream.model, state.reset_at, self._now)

    def save(self) -> None:
        self._save_state(min(self._stream.due_at, self._now))

    def step(self, *, may_rest: bool) -> bool:
        """Do a bounded part of what is due, and return whether that was all."""
        # The alarm goes on even while the window is behind.
        has_slid = self._slide_window()
        done = self._add_new_rows() and (not self._is_classifier or self._advance_alarm(may_rest))
        done = done and has_slid and self._expire()
        if done:
            self._save_state(self._next_due())
        else:
            self.save()
        return done

    def _slide_window(self) -> bool:
        state, start = self.state, self._now - self._durations.window
        widens = start < state.window_from
        after, up_to = sorted((start, state.window_from))
        rows = self._rows(after, min(up_to, state.seen_to), self._window_columns, newest=widens)
        self._window.add(rows, 1 if widens else -1)
        if done := _is_last_chunk(rows):
            state.window_from = start
        else:
            state.window_from = int(rows["made_at"][0] - 1 if widens else rows["made_at"][-1])
        return done

    def _add_new_rows(self) -> bool:
        rows = self._rows(self.state.seen_to, self._stream.last_at, self._window_columns)
        self.state.seen_to = (
            self._stream.last_at if _is_last_chunk(rows) else int(rows["made_at"][-1])
        )
        self._count(rows, 1)
        return _is_last_chunk(rows)

    def _advance_alarm(self, may_rest: bool) -> bool:
        alarm, seen_to = self.state.alarm, self.state.seen_to
        alarm.stop_waiting(min(self._durations.waited_to(self._now), seen_to))
        alarm.catch_up(self._now, may_rest=may_rest)
        after = alarm.checkpoints[-1].at
        rows = self._rows(after, min(alarm.end, seen_to), _ALARM_COLUMNS)
        rows = self._without_repeats(rows, after, alarm.passed_to)
        by_segment = SegmentAlarms(self._connection, self._id)
        by_segment.keep(alarm)
        by_segment.advance(after, rows, alarm.passed_to)
        alarm.fold(rows)
        if done := _is_last_chunk(rows):
            after, was_firing = alarm.checkpoints[-1].at, alarm.verdict.status.firing
            alarm.conclude(predictions.first_after(self._connection, self._id, after))
            if alarm.verdict.status.firing and not was_firing:
                announce_firing(self._connection, self._stream, alarm.verdict.status)
            shown = self.state.segments
            self.state.segments = by_segment.conclude(after, shown)
            if fired := by_segment.newly_firing(shown, self.state.segments):
                announce_segments_firing(self._connection, self._stream, fired)
        return done

    def _without_repeats(self, rows: Rows, after: int, passed_to: int) -> Rows:
        """Leave each group one row: its first that has an outcome, or is still awaited."""
        groups, eligible = rows["group_key"], is_eligible(rows)
        if not (names := set(groups[eligible]) - {None}):
            return rows
        bounds = self.state.reset_at, after
        counted = predictions.counted_groups(self._connection, self._id, names, *bounds)
        # A row that is already a repeat stands in for a first pair that retention has deleted.
        repeats = eligible & _follows(
            groups, is_pair(rows) | (rows["standing"] == GROUP_REPEAT), counted
        )
        predictions.mark_repeats(self._connection, self._id, rows["made_at"][repeats].tolist())
        # These are not marked, as the next row takes the place of one whose outcome never comes.
        awaiting = predictions.awaiting_groups(
            self._connection, self._id, names - counted, passed_to, after
        )
        repeats |= eligible & _follows(groups, is_awaited(rows, passed_to), awaiting)
        return rows | {"standing": np.where(repeats, GROUP_REPEAT, rows["standing"])}

    def _expire(self) -> bool:
        """Delete old rows. By now, the window and the alarm have left them behind."""
        rows = self._rows(0, self._now - self._durations.retention - 1, _ALARM_COLUMNS)
        if len(times := rows["made_at"]):
            if self._is_classifier:
                after = self.state.alarm.checkpoints[0].at
                watched = self._without_repeats(take(rows, times > after), after, NEVER)
                SegmentAlarms(self._connection, self._id).advance(after, watched, NEVER)
                self.state.alarm.expire(watched)
            predictions.delete_up_to(self._connection, self._id, int(times[-1]))
            segments.release(self._connection, self._id, rows["segments"])
        return _is_last_chunk(rows)

    def _next_due(self) -> int:
        state, durations = self.state, self._durations
        ends = [(predictions.first_after(self._connection, self._id, 0), durations.retention)]
        oldest = predictions.first_after(self._connection, self._id, state.window_from)
        ends += [(oldest, durations.window)]
        if self._is_classifier:
            if not state.alarm.is_current:
                ends += [(state.alarm.rests_until, 0)]
            elif (awaited := state.alarm.verdict.awaited_from) is not None:
                ends += [(durations.wait_end(awaited), 0)]
        return min([NEVER, *(time + length + 1 for time, length in ends if time is not None)])

    def _count(self, rows: Rows, sign: int) -> None:
        rows = take(rows, rows["made_at"] <= self.state.seen_to)
        self._window.add(take(rows, rows["made_at"] > self.state.window_from), sign)
        alarm, paired = self.state.alarm, rows["made_at"][~np.isnan(rows["outcome"])]
        alarm.paired_to = int(paired.max(initial=alarm.paired_to))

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
        streams.save(self._connection, self._id, self.state.encode(), due_at)


def is_classifier(connection: sa.Connection, version_id: int) -> bool:
    """Only a classifier has an alarm. The window and retention apply to every version."""
    facts = registry_store.facts_by_id(connection, version_id)
    return facts is not None and facts.classes is not None


def _follows(groups: AnyArray, may_lead: BoolArray, seen: set[str]) -> BoolArray:
    """Whether each row comes after one of its group that may lead, or its group is `seen`."""
    leads = np.flatnonzero(may_lead)
    firsts = leads[first_of_each_group(groups[leads], seen)].tolist()
    first = dict.fromkeys(seen, -1) | {groups[at]: at for at in firsts if groups[at]}
    return np.array([at > first.get(key, at) for at, key in enumerate(groups)], np.bool_)


def _is_last_chunk(rows: Rows) -> bool:
    return len(rows["made_at"]) < CHUNK_ROWS
