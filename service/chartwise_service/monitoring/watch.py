"""A stream's alarm and window, kept up to date at a cost that follows new records alone."""

import msgspec
import numpy as np
import sqlalchemy as sa

from chartwise.calibration import first_of_each_group, settled_count
from chartwise.numerics.arrays import BoolArray
from chartwise_service.infrastructure.database.bulk import Rows, take
from chartwise_service.monitoring.state import Progress, Spans, State, is_in_turn, is_pair
from chartwise_service.monitoring.store import policies, predictions, streams
from chartwise_service.monitoring.store.clock import NEVER
from chartwise_service.monitoring.store.predictions import JUDGED, REPEAT
from chartwise_service.monitoring.store.streams import Stream

STEP_ROWS = 4000
"""The most rows that are handled under the lock at a time."""


class Watch:
    """Changes a stream's state within one locked transaction. End with `save` or `step`."""

    def __init__(
        self, connection: sa.Connection, stream: Stream, now: int, *, judges: bool = True
    ) -> None:
        self._connection, self._stream, self._now, self._judges = connection, stream, now, judges
        self._id = stream.version_id
        self._spans = Spans.of(policies.settings_of(connection, stream.model))
        self.state = State.decode(streams.states(connection, [self._id]).get(self._id))

    def is_overdue(self, rows: Rows) -> BoolArray:
        """Whether the alarm has stopped waiting for each row, even if it has yet to move on."""
        times = rows["made_at"]
        overdue: BoolArray = (times <= self.state.passed_to) | (
            self._now - times > self._spans.wait
        )
        return overdue

    def replace(self, old: Rows, new: Rows | None) -> None:
        """Follow rows that got an outcome, or another one, or (without `new`) were erased."""
        state = self.state
        if not self._judges or not len(old["made_at"]):
            return
        self._count(old, -1)
        if new is not None:
            self._count(new, 1)
        if state.waiting_at is not None and old["made_at"].min() <= state.waiting_at:
            state.waiting_at = None
        passed = (old["made_at"] > state.origin.at) & (old["made_at"] <= state.progress.at)
        if (passed & is_pair(old)).any():
            state.before_replay, state.progress = state.shown, state.origin
            state.waiting_at = None
        if new is None:
            counted = is_pair(old) & (old["made_at"] <= state.passed_to)
            groups = set(old["group_key"][counted]) - {None}
            predictions.reopen_groups(self._connection, self._id, groups)

    def reset(self) -> None:
        """Start afresh with the next prediction. Those before it may predate the fix."""
        state, at = self.state, self._stream.last_at
        state.origin = state.progress = Progress(at)
        state.reset_at, state.passed_to, state.waiting = max(at, self._now), at, 0
        state.before_replay = state.waiting_at = None
        streams.extend(self._connection, self._id, self._stream.model, state.reset_at, self._now)

    def save(self) -> None:
        self._store(min(self._stream.due_at, self._now))

    def step(self) -> bool:
        """Do a bounded part of what is due, and return whether that was all."""
        moves = [self._move_window, self._see_new_rows, self._move_alarm] if self._judges else []
        # A list, so that each moves even while another is behind.
        done = all([move() for move in moves]) and self._expire()  # noqa: C419
        if done:
            self._store(self._next_due())
        else:
            self.save()
        return done

    def _move_window(self) -> bool:
        state, start = self.state, self._now - self._spans.window
        widens = start < state.window_from
        after, up_to = sorted((start, state.window_from))
        rows = self._rows(after, min(up_to, state.seen_to), newest=widens)
        state.window.add(rows, 1 if widens else -1)
        if done := _is_last(rows):
            state.window_from = start
        else:
            state.window_from = int(rows["made_at"][0] - 1 if widens else rows["made_at"][-1])
        return done

    def _see_new_rows(self) -> bool:
        rows = self._rows(self.state.seen_to, self._stream.last_at)
        self.state.seen_to = self._stream.last_at if _is_last(rows) else int(rows["made_at"][-1])
        self._count(rows, 1)
        return _is_last(rows)

    def _move_alarm(self) -> bool:
        state = self.state
        if state.waiting_at is not None and self._now - state.waiting_at <= self._spans.wait:
            return True
        rows = self._rows(state.progress.at, state.seen_to, (*JUDGED, "group_key"))
        times, repeats = rows["made_at"], self._repeats(rows)
        rows["standing"][repeats] = REPEAT
        awaited = is_in_turn(rows) & np.isnan(rows["outcome"]) & (times > state.passed_to)
        count = settled_count(~awaited, (self._now - times).astype(np.float64), self._spans.wait)
        passed = take(rows, slice(count))
        predictions.mark_repeats(
            self._connection, self._id, times[:count][repeats[:count]].tolist()
        )
        state.waiting -= self._n_waiting(passed)
        state.progress = state.progress.past(passed)
        state.passed_to = max(state.passed_to, state.progress.at)
        state.waiting_at = int(times[count]) if count < len(times) else None
        done = state.waiting_at is not None or _is_last(rows)
        if done:
            # From here on, people may have seen it fire.
            alarm = state.progress.alarm.latched()
            state.progress = msgspec.structs.replace(state.progress, alarm=alarm)
        if done or state.progress.at == state.passed_to:
            state.before_replay = None
        return done

    def _repeats(self, rows: Rows) -> BoolArray:
        """The rows that follow their group's first pair. The alarm need not wait for them."""
        groups, in_turn = rows["group_key"], is_in_turn(rows)
        if not (names := set(groups[in_turn]) - {None}):
            return np.zeros(len(groups), np.bool_)
        span = self.state.reset_at, self.state.progress.at
        seen = predictions.groups_counted(self._connection, self._id, names, *span)
        # A row that is already a repeat speaks for a first pair that retention has deleted.
        pairs = np.flatnonzero(is_pair(rows) | (rows["standing"] == REPEAT))
        firsts = pairs[first_of_each_group(groups[pairs], seen)].tolist()
        first = dict.fromkeys(seen, -1) | {groups[at]: at for at in firsts if groups[at]}
        follows = [at > first.get(key, at) for at, key in enumerate(groups)]
        repeats: BoolArray = in_turn & np.array(follows)
        return repeats

    def _expire(self) -> bool:
        """Delete old rows. By now, the window and the alarm have left them behind."""
        rows = self._rows(0, self._now - self._spans.retention - 1)
        if len(times := rows["made_at"]):
            if self._judges:
                self.state.origin = self.state.origin.past(take(rows, times > self.state.origin.at))
            predictions.delete_up_to(self._connection, self._id, int(times[-1]))
        return _is_last(rows)

    def _next_due(self) -> int:
        state, spans = self.state, self._spans
        ends = [(predictions.first_after(self._connection, self._id, 0), spans.retention)]
        if self._judges:
            oldest = predictions.first_after(self._connection, self._id, state.window_from)
            ends += [(oldest, spans.window), (state.waiting_at, spans.wait)]
        return min([NEVER, *(time + span + 1 for time, span in ends if time is not None)])

    def _count(self, rows: Rows, sign: int) -> None:
        rows = take(rows, rows["made_at"] <= self.state.seen_to)
        self.state.window.add(take(rows, rows["made_at"] > self.state.window_from), sign)
        self.state.waiting += sign * self._n_waiting(rows)

    def _n_waiting(self, rows: Rows) -> int:
        paired = ~np.isnan(rows["value"] + rows["outcome"])
        return int((paired & (rows["made_at"] > self.state.passed_to)).sum())

    def _rows(
        self, after: int, up_to: int, columns: tuple[str, ...] = JUDGED, *, newest: bool = False
    ) -> Rows:
        return predictions.between(
            self._connection, self._id, after, up_to, STEP_ROWS, columns, newest=newest
        )

    def _store(self, due_at: int) -> None:
        streams.save(self._connection, self._id, msgspec.json.encode(self.state).decode(), due_at)


def _is_last(rows: Rows) -> bool:
    return len(rows["made_at"]) < STEP_ROWS
