"""The alarm of recorded traffic, whose rows may have come sorted by class.

Sorted rows show only afterwards: they hold an extreme run of one class, and outcomes first outrun
the probabilities and then fall back to them. An hour in which that happens counts as one step,
whose evidence does not depend on the order within it.
"""

import math
from typing import Self

import msgspec
import numpy as np
from msgspec.structs import replace

from chartwise.calibration.alarm import NO_EVIDENCE, Alarm, AlarmStatus, log_ratios
from chartwise.calibration.maps import log_odds
from chartwise.calibration.runs import RunAlarm
from chartwise.numerics.arrays import FloatArray

_SPELL_SECONDS = 3600
_RETURN_DEVIATIONS = 3.0
_MIN_ROWS = 30


class Spell(msgspec.Struct, frozen=True):
    """The pairs of an hour."""

    ends_at: float
    before: Alarm
    evidence: tuple[float, ...] = NO_EVIDENCE
    excess: float = 0.0
    """The sum of outcome minus probability."""
    highest: float = 0.0
    lowest: float = 0.0
    variance: float = 0.0
    has_returned: bool = False

    def through(self, p: FloatArray, y: FloatArray) -> Self:
        if not len(p):
            return self
        excess, variance = self.excess + np.cumsum(y - p), self.variance + np.cumsum(p * (1 - p))
        highest = np.maximum.accumulate(np.maximum(excess, self.highest))
        lowest = np.minimum.accumulate(np.minimum(excess, self.lowest))
        returned = np.maximum(highest - np.maximum(excess, 0), np.minimum(excess, 0) - lowest)
        far = returned > _RETURN_DEVIATIONS * np.sqrt(variance)
        return replace(
            self,
            evidence=tuple((log_ratios(log_odds(p), y).sum(axis=1) + self.evidence).tolist()),
            excess=float(excess[-1]),
            highest=float(highest[-1]),
            lowest=float(lowest[-1]),
            variance=float(variance[-1]),
            has_returned=self.has_returned or bool(far.any()),
        )


class StreamAlarm(RunAlarm, frozen=True):
    """An `Alarm` with the rules for unreported and for sorted outcomes.

    >>> p, y = np.full(200, 0.5), np.repeat([0.0, 1.0], 100)
    >>> Alarm().update(p, y).status().firing, StreamAlarm().update(p, y).status().firing
    (True, False)
    """

    spell: Spell | None = None

    def update(self, p: FloatArray, y: FloatArray, seconds: FloatArray | None = None) -> Self:
        """An outcome of NaN never came. `seconds` are the rows' times, in ascending order."""
        answered = ~np.isnan(p)
        times = (np.zeros(len(p)) if seconds is None else seconds)[answered]
        p, y, z = p[answered], y[answered], log_odds(p[answered])
        alarm, done, start = self, 0, 0
        ends_at = self.spell.ends_at if self.spell else -math.inf
        while start < len(times):
            if is_new := times[start] >= ends_at:
                ends_at = float(times[start]) + _SPELL_SECONDS
            stop = int(times.searchsorted(ends_at))
            # The short spells of sparse traffic are passed many at a time.
            if not is_new or stop - start >= _MIN_ROWS or stop == len(times):
                if is_new:
                    alarm = alarm._closed().through(z[done:start], y[done:start])
                spell = alarm.spell or Spell(ends_at, alarm.settled())
                pairs = start + np.flatnonzero(~np.isnan(y[start:stop]))
                alarm = alarm.through(z[start:stop], y[start:stop])
                alarm, done = replace(alarm, spell=spell.through(p[pairs], y[pairs])), stop
            start = stop
        return alarm

    def status(self) -> AlarmStatus:
        return self._closed().settled().status()

    def latched(self) -> Self:
        """If it is firing, a state in which the rest of the hour cannot explain that away."""
        return self._closed() if self.status().firing else self

    @property
    def is_one_sided(self) -> bool:
        return self._closed().is_held

    def _closed(self) -> Self:
        """The state if the latest spell ends here."""
        spell, alarm = self.spell, replace(self, spell=None)
        if spell is None or self.n - spell.before.n < _MIN_ROWS:
            return alarm
        if not spell.has_returned or self.extreme_to <= spell.before.n:
            return alarm
        step = spell.before.after_step(self.n, np.array(spell.evidence))
        # If it fires either way, it fired when it first did.
        fired_at = step.fired_at and (self.fired_at or step.fired_at)
        return alarm.restarted(replace(step, fired_at=fired_at))
