"""A version's stored alarm: one fold over its predictions, in the order they were made.

Whatever changes a row that the fold has passed, be it an outcome, an overwrite, an erasure or the
end of a wait, sends it back to a checkpoint before that row. Times are `made_at` values.
"""

import msgspec
import numpy as np
from msgspec.structs import replace

from chartwise.calibration import AlarmStatus, StreamAlarm
from chartwise.calibration.stream import HOUR_SECONDS
from chartwise.numerics.arrays import BoolArray
from chartwise_service.infrastructure.database.bulk import Rows
from chartwise_service.monitoring.store.clock import NEVER, microseconds
from chartwise_service.monitoring.store.predictions import ON_TIME, OVERDUE

# Checkpoints thin out with age. Going back costs at most about this many times the rows since.
_THINNING = 4
_MIN_CHECKPOINT_ROWS = 500
# After going back further than this, the scheduler rests for about ten times as long as it takes.
_MAX_CHEAP_ROWS = 20_000
_REST_PER_ROW = 30


def is_eligible(rows: Rows) -> BoolArray:
    """Whether the alarm would count each row, given its outcome."""
    eligible: BoolArray = (rows["standing"] == ON_TIME) & ~np.isnan(rows["value"])
    return eligible


def is_pair(rows: Rows) -> BoolArray:
    """Whether the alarm counts each row, when it comes to it."""
    counted: BoolArray = is_eligible(rows) & ~np.isnan(rows["outcome"])
    return counted


def is_awaited(rows: Rows, passed_to: int) -> BoolArray:
    awaited: BoolArray = is_eligible(rows) & ~is_pair(rows) & (rows["made_at"] > passed_to)
    return awaited


class Checkpoint(msgspec.Struct, frozen=True):
    """The alarm, once it has passed every prediction up to the time `at`."""

    at: int = 0
    alarm: StreamAlarm = StreamAlarm()
    passed_over: int = 0
    """Predictions skipped because their outcome did not come in time."""
    awaited_from: int = NEVER
    """The oldest prediction whose outcome it has bounded."""
    n_rows: int = 0

    def advance(self, rows: Rows, passed_to: int) -> "Checkpoint":
        if not len(times := rows["made_at"]):
            return self
        counted, awaited = is_pair(rows), is_awaited(rows, passed_to)
        taken = is_eligible(rows) | (rows["standing"] == OVERDUE)
        columns = rows["value"], np.where(counted, rows["outcome"], np.nan), times / 1e6, awaited
        return Checkpoint(
            int(times[-1]),
            self.alarm.update(*(column[taken] for column in columns)),
            self.passed_over + int((taken & ~counted & ~awaited).sum()),
            int(times[awaited].min(initial=self.awaited_from)),
            self.n_rows + len(times),
        )


class Verdict(msgspec.Struct, frozen=True):
    """What the last complete fold found. It is reported while the next is under way."""

    status: AlarmStatus = StreamAlarm().status()
    passed_over: int = 0
    is_one_sided: bool = False
    awaited_from: int | None = None
    is_latched: bool = False
    """Whether it fired, on pairs that have not been overwritten or erased since."""


class AlarmState(msgspec.Struct, kw_only=True):
    checkpoints: list[Checkpoint] = msgspec.field(default_factory=lambda: [Checkpoint()])
    """The first keeps the evidence of rows that retention has deleted. The last is the fold's."""
    verdict: Verdict = Verdict()
    passed_to: int = 0
    """Outcomes up to here are no longer awaited."""
    paired_to: int = 0
    """The latest prediction with an outcome."""
    changed_from: int = NEVER
    """The oldest row that has changed since the fold passed it."""
    is_folding: bool = False
    rests_until: int = 0

    @property
    def is_current(self) -> bool:
        return not self.is_folding and self.changed_from == NEVER

    @property
    def end(self) -> int:
        """How far to fold. Later rows add no evidence, and share no hour with any."""
        return max(self.paired_to + microseconds(HOUR_SECONDS), self.passed_to)

    def note_change(self, at: int) -> None:
        """The fold goes on meanwhile. An outcome that it lacks only leaves it more cautious."""
        if at <= self.checkpoints[-1].at:
            self.changed_from = min(self.changed_from, at)

    def retract(self, at: int) -> None:
        """Go back at once, as a counted pair has been overwritten or erased."""
        fired = self.verdict.status.fired_time
        if fired is None or at <= microseconds(fired.timestamp()):
            self.verdict = replace(self.verdict, is_latched=False)
        self._go_back(at)

    def stop_waiting(self, up_to: int) -> None:
        self.passed_to = max(self.passed_to, up_to)
        if (oldest := self.checkpoints[-1].awaited_from) <= self.passed_to:
            self.note_change(oldest)

    def catch_up(self, now: int, *, may_rest: bool) -> None:
        """Go back for the rows that have changed, unless that would keep a fold from ending."""
        if self.is_folding or self.changed_from == NEVER:
            return
        n_rows = self.checkpoints[-1].n_rows - self._before(self.changed_from)[-1].n_rows
        if n_rows > _MAX_CHEAP_ROWS:
            if may_rest and now < self.rests_until:
                return
            self.rests_until = now + _REST_PER_ROW * n_rows
        self._go_back(self.changed_from)

    def fold(self, rows: Rows) -> None:
        self.is_folding = True
        if not len(rows["made_at"]):
            return
        kept = [self.checkpoints[-1].advance(rows, self.passed_to)]
        for index in range(len(self.checkpoints) - 1, 0, -1):
            earlier, point = self.checkpoints[index - 1 : index + 1]
            allowed = (_THINNING - 1) * (kept[0].n_rows - kept[-1].n_rows) + _MIN_CHECKPOINT_ROWS
            # Outcomes send it no further back than the last checkpoint that awaits none.
            is_last_settled = point.awaited_from == NEVER != kept[-1].awaited_from
            if is_last_settled or kept[-1].n_rows - earlier.n_rows > allowed:
                kept.append(point)
        self.checkpoints = [self.checkpoints[0], *reversed(kept)]

    def conclude(self, next_at: int | None) -> None:
        """End a fold. `next_at` is the first prediction beyond it."""
        last, shown = self.checkpoints[-1], self.verdict.status
        status = last.alarm.status()
        # People may have seen it fire, so later outcomes do not take that back.
        if self.verdict.is_latched and not status.firing:
            status = replace(shown, e_value=status.e_value, n=status.n)
        elif self.verdict.is_latched and shown.fired_time:
            status = replace(status, fired_at=shown.fired_at, fired_time=shown.fired_time)
        oldest = next_at if last.awaited_from == NEVER else last.awaited_from
        is_one_sided = last.alarm.is_one_sided and not status.firing
        self.verdict = Verdict(status, last.passed_over, is_one_sided, oldest, status.firing)
        self.is_folding = False

    def expire(self, rows: Rows) -> None:
        """Keep the evidence of the rows after the first checkpoint, which are to be deleted."""
        first = self.checkpoints[0].advance(rows, NEVER)
        self.checkpoints = [first, *(each for each in self.checkpoints if each.at > first.at)]

    def _before(self, at: int) -> list[Checkpoint]:
        return self.checkpoints[:1] + [each for each in self.checkpoints[1:] if each.at < at]

    def _go_back(self, at: int) -> None:
        self.checkpoints = self._before(min(at, self.changed_from))
        self.changed_from, self.is_folding = NEVER, True
