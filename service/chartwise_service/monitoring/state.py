"""What is stored of a stream's alarm and window."""

import msgspec
import numpy as np

from chartwise.calibration import AlarmStatus, StreamAlarm
from chartwise.numerics.arrays import BoolArray
from chartwise_service.infrastructure.database.bulk import Rows
from chartwise_service.monitoring.store.clock import NEVER, microseconds
from chartwise_service.monitoring.store.policies import MonitoringSettings
from chartwise_service.monitoring.store.predictions import IN_TURN, OVERDUE
from chartwise_service.monitoring.tally import Tally


class Progress(msgspec.Struct, frozen=True):
    """The alarm, once it has passed every prediction up to the time `at`."""

    at: int = 0
    alarm: StreamAlarm = StreamAlarm()
    passed_over: int = 0

    def past(self, rows: Rows) -> "Progress":
        if not len(rows["made_at"]):
            return self
        counted = is_pair(rows)
        missed = (is_in_turn(rows) & ~counted) | (rows["standing"] == OVERDUE)
        columns = rows["value"], np.where(counted, rows["outcome"], np.nan), rows["made_at"] / 1e6
        return Progress(
            int(rows["made_at"][-1]),
            self.alarm.update(*(column[counted | missed] for column in columns)),
            self.passed_over + int(missed.sum()),
        )


class State(msgspec.Struct, kw_only=True):
    """The stored form. Times are those of predictions, in microseconds."""

    seen_to: int = 0
    """Later rows have yet to be taken into account."""
    window_from: int = 0
    window: Tally = msgspec.field(default_factory=Tally)
    """The rows after `window_from`."""
    reset_at: int = 0
    origin: Progress = Progress()
    """Where a replay starts. It keeps the evidence of rows that retention has deleted."""
    progress: Progress = Progress()
    passed_to: int = 0
    """The furthest that the alarm has come. It never waits for these rows again."""
    before_replay: Progress | None = None
    """Shown until a replay has caught up, so that a firing alarm does not flicker."""
    waiting: int = 0
    """The pairs after `passed_to`."""
    waiting_at: int | None = None

    @classmethod
    def decode(cls, text: str | None) -> "State":
        return cls() if text is None else msgspec.json.decode(text, type=cls)

    @property
    def shown(self) -> Progress:
        return self.before_replay or self.progress

    @property
    def alarm(self) -> AlarmStatus:
        return self.shown.alarm.status()


class Spans(msgspec.Struct, frozen=True):
    """The settings in microseconds. Nothing is waited for, or looked at, once it is deleted."""

    wait: int
    window: int
    retention: int

    @classmethod
    def of(cls, settings: MonitoringSettings) -> "Spans":
        kept = NEVER if settings.retention is None else microseconds(settings.retention)
        wait, window = microseconds(settings.outcome_wait), microseconds(settings.window)
        return cls(min(wait, kept), min(window, kept), kept)


def is_in_turn(rows: Rows) -> BoolArray:
    in_turn: BoolArray = (rows["standing"] == IN_TURN) & ~np.isnan(rows["value"])
    return in_turn


def is_pair(rows: Rows) -> BoolArray:
    """Whether the alarm counts each row, when it comes to it."""
    counted: BoolArray = is_in_turn(rows) & ~np.isnan(rows["outcome"])
    return counted
