"""The alarm of recorded traffic, where outcomes get lost and rows may come sorted by class.

`Alarm` takes what it does not know in the model's favour. So does this, in two more cases that
show only in the outcomes: `Run` bounds lost outcomes if they may all be of one class, and `Hour`
ignores an order that may have been sorted.
"""

import math

import msgspec
import numpy as np
from msgspec.structs import replace
from scipy.special import entr

from chartwise.calibration.alarm import CHUNK, NO_EVIDENCE, Alarm, AlarmStatus, Steps, log_ratios
from chartwise.calibration.maps import log_odds, softplus
from chartwise.numerics.arrays import BoolArray, FloatArray, IntArray

HOUR_SECONDS = 3600
_MIN_SORTED_ROWS = 30
_RETURN_DEVIATIONS = 3.0
_CLIMB_DEVIATIONS = 2.5
_UNDONE = 1.5
"""A climb is undone if it is this many times the hour's final sum, and that sum's deviation."""
_MIN_BACKLOG = 8
_SAMPLE_DEVIATIONS = 3.0
_POWERS = np.arange(5)
_NO_MOMENTS = (0.0,) * len(_POWERS)
_EXTREME = 10.0
"""Minus the log of a run's probability under the model."""
_RESPITE = 30
"""The fewest pairs between an extreme run and the next one to be excused."""


class Run(msgspec.Struct, frozen=True):
    """The latest consecutive pairs of one class.

    A lost outcome is skipped, unless it lies in a run that is too long for the model. The other
    class may then be unreported, so it is bounded like an awaited one. A second such run that
    follows at once is not excused: the other class is being reported, and is rare.
    """

    sign: int = 0
    surprise: float = 0.0
    is_excused: bool = True
    since_extreme: int = _RESPITE
    owed: tuple[float, ...] = NO_EVIDENCE
    """The least log ratios of the outcomes lost in it, until it turns out to be extreme."""
    gap: tuple[float, ...] = NO_EVIDENCE
    """Those of the outcomes lost since its last pair."""
    has_lost: bool = False

    def through(
        self, z: FloatArray, y: FloatArray, is_lost: BoolArray, seconds: FloatArray
    ) -> tuple["Run", Steps]:
        """The run after these rows, and the steps of those that are not lost."""
        ratios, is_pair = log_ratios(z, y), ~np.isnan(y)
        z, y, pairs = z[is_pair], y[is_pair], np.arange(is_pair.sum() + 1)
        # Pair 0 stands for the run so far. A loss goes to the next pair, or to a last column.
        gaps = np.zeros((len(ratios), len(pairs) + 1))
        gaps[:, 0], gaps[:, 1] = self.owed, self.gap
        np.add.at(gaps.T, np.cumsum(is_pair)[is_lost] + 1, ratios.T[is_lost])
        signs = np.append(self.sign, np.where(y > 0.5, 1, -1))
        is_first = np.diff(signs, prepend=self.sign) != 0
        firsts = _latest(is_first)
        # A fraction surprises only as far as it differs from p.
        surprises = softplus(z) - y * z - entr(y) - entr(1 - y)
        surprise = _sums_from(firsts, np.append(self.surprise, surprises))
        is_extreme = surprise > _EXTREME
        since = pairs - np.maximum.accumulate(np.where(is_extreme, pairs, -self.since_extreme))
        is_excused = np.append(self.is_excused, since[:-1] >= _RESPITE)[firsts]
        is_charged = is_excused & is_extreme
        owed = _sums_from(_latest(is_first | np.append(False, is_charged[:-1])), gaps[:, :-1])
        has_lost = _sums_from(firsts, np.append(self.has_lost, gaps[:, 1:-1].any(axis=0))) > 0
        ratios[:, is_pair] += (owed * is_charged)[:, 1:]
        # It must not fire on a run that may yet be charged.
        may_fire = is_pair.copy()
        may_fire[is_pair] = (is_first | is_extreme | ~is_excused | ~has_lost)[1:]
        run = Run(
            int(signs[-1]),
            float(surprise[-1]),
            bool(is_excused[-1]),
            min(int(since[-1]), _RESPITE),
            NO_EVIDENCE if is_charged[-1] else tuple(owed[:, -1].tolist()),
            tuple(gaps[:, -1].tolist()),
            bool(has_lost[-1]),
        )
        return run, Steps(ratios, is_pair, may_fire, seconds).part(~is_lost)


class Backlog(msgspec.Struct, frozen=True):
    """What an hour's awaited outcomes could hide.

    The one request of a sorted file that has both classes looks just like a shift of the log odds.
    Only the other requests tell them apart, and until they are labelled, only their probabilities.
    """

    sign: int = 0
    """The class of the last pair."""
    in_run: int = 0
    """Awaited outcomes since the last pair of the other class."""
    trailing: int = 0
    """Those since the last pair."""
    longest: int = 0
    """The most that one run of a class could hold."""
    moments: tuple[float, ...] = _NO_MOMENTS
    """The sums of the probabilities' powers."""
    paired_moments: tuple[float, ...] = _NO_MOMENTS

    def through(self, p: FloatArray, y: FloatArray) -> "Backlog":
        is_pair, powers = ~np.isnan(y), np.vander(p, len(_POWERS), increasing=True)
        # Pair 0 stands for the run so far. Each is followed by a gap, which both its ends may use.
        signs = np.append(self.sign, np.where(y[is_pair] > 0.5, 1, -1))
        gaps = np.diff(np.flatnonzero(np.r_[True, is_pair, True])) - 1.0
        is_first = np.diff(signs, prepend=self.sign) != 0
        gaps[0] += self.trailing
        before = np.append(self.in_run - self.trailing, gaps[:-1] * is_first[1:])
        in_run = _sums_from(_latest(is_first), before + gaps)
        return Backlog(
            int(signs[-1]),
            int(in_run[-1]),
            int(gaps[-1]),
            max(self.longest, int(in_run.max())),
            tuple((powers.sum(axis=0) + self.moments).tolist()),
            tuple((powers[is_pair].sum(axis=0) + self.paired_moments).tolist()),
        )

    def may_explain(self, excess: float, variance: float) -> bool:
        """Whether sorted rows could account for the pairs' sum of outcome minus probability."""
        is_long = self.longest >= max(_MIN_BACKLOG, math.sqrt(variance))
        return is_long and not self._is_fair_sample(excess)

    def _is_fair_sample(self, excess: float) -> bool:
        """Whether the pairs' probabilities are like all rows', unlike a choice by class."""
        sums, means = np.array(self.paired_moments), np.array(self.moments) / self.moments[0]
        n, mean = sums[0], means[1]
        if not n or not 0 < mean < 1:
            return False
        gaps, variances = (sums - n * means)[1:3], means[2::2] - means[1:3] ** 2
        if (gaps**2 > _SAMPLE_DEVIATIONS**2 * n * (1 - n / self.moments[0]) * variances).any():
            return False
        # If the model is calibrated, these are the mean and mean square of p in each class.
        positive = means[2:4] / mean
        negative = (means[1:3] - means[2:4]) / (1 - mean)
        counts = np.array([sums[1] + excess, n - sums[1] - excess])
        centres, squares = np.c_[positive, negative]
        shortfall = np.sign(excess) * (counts @ centres - sums[1])
        # The floor keeps rounding from deciding, where all probabilities are equal.
        spread = max(counts @ (squares - centres**2), 1e-12 * n)
        return bool(shortfall > _SAMPLE_DEVIATIONS * math.sqrt(spread))


class Hour(msgspec.Struct, frozen=True):
    """The predictions of an hour, from the first after the last hour's end.

    Among sorted rows, the sum of outcome minus probability climbs without a break, and then comes
    back. An hour counts as one step, whose evidence depends on no order, if the sum has come back,
    or may yet: it has climbed so while outcomes are awaited, or those could be such a climb.
    """

    first: float
    last: float
    before: Alarm
    evidence: tuple[float, ...] = NO_EVIDENCE
    excess: float = 0.0
    """The sum of outcome minus probability."""
    variance: float = 0.0
    highest: float = 0.0
    lowest: float = 0.0
    has_returned: bool = False
    climb: float = 0.0
    """How far the excess has moved since it last turned."""
    longest_climb: float = 0.0
    backlog: Backlog = Backlog()

    def through(self, p: FloatArray, y: FloatArray, steps: Steps) -> "Hour":
        backlog = self.backlog.through(p, y)
        p, errors = p[steps.is_pair], (y - p)[steps.is_pair]
        excess = np.cumsum(np.append(self.excess, errors))
        variance = np.cumsum(np.append(self.variance, p * (1 - p)))
        highest = np.maximum.accumulate(np.maximum(excess, self.highest))
        lowest = np.minimum.accumulate(np.minimum(excess, self.lowest))
        returned = np.maximum(highest - np.maximum(excess, 0), np.minimum(excess, 0) - lowest)
        is_far = returned > _RETURN_DEVIATIONS * np.sqrt(variance)
        moves = np.append(self.climb, errors)
        climbs = _sums_from(_latest(np.diff(moves > 0, prepend=False)), moves)
        return replace(
            self,
            last=float(steps.seconds[-1]),
            evidence=tuple((steps.ratios.sum(axis=1) + self.evidence).tolist()),
            excess=float(excess[-1]),
            variance=float(variance[-1]),
            highest=float(highest[-1]),
            lowest=float(lowest[-1]),
            has_returned=self.has_returned or bool(is_far.any()),
            climb=float(climbs[-1]),
            longest_climb=max(self.longest_climb, float(np.abs(climbs).max())),
            backlog=backlog,
        )

    def closed(self, alarm: Alarm) -> Alarm:
        """The state at its end, given the one that its own order leads to."""
        n_rows = alarm.n + alarm.awaited - self.before.n - self.before.awaited
        has_climbed = self.longest_climb > _CLIMB_DEVIATIONS * math.sqrt(self.variance)
        is_undone = self.longest_climb > _UNDONE * max(math.sqrt(self.variance), abs(self.excess))
        has_returned = self.has_returned or is_undone
        may_return = alarm.awaited > self.before.awaited and (
            has_climbed or self.backlog.may_explain(self.excess, self.variance)
        )
        if n_rows < _MIN_SORTED_ROWS or not (has_returned or may_return):
            return alarm
        step = self.before.leaped(alarm, np.array(self.evidence), self.first, self.last)
        if step.fired_at is None or alarm.fired_at is None:
            return step
        # It fires either way, so it fired when it first did. A climb alone may be a real change.
        fired = replace(step, fired_at=alarm.fired_at, fired_seconds=alarm.fired_seconds)
        return fired if has_returned else alarm


class StreamAlarm(msgspec.Struct, frozen=True):
    """An `Alarm` with the rules for lost and for sorted outcomes.

    The rest of an hour can explain its start away, so whoever shows a firing must keep it, as
    `latched` does.

    >>> p, y = np.full(200, 0.5), np.repeat([0.0, 1.0], 100)
    >>> Alarm().update(p, y).status().firing, StreamAlarm().update(p, y).status().firing
    (True, False)
    """

    in_order: Alarm = Alarm()
    """With the latest hour in its own order."""
    run: Run = Run()
    hour: Hour | None = None

    def update(
        self,
        p: FloatArray,
        y: FloatArray,
        seconds: FloatArray | None = None,
        awaited: BoolArray | None = None,
    ) -> "StreamAlarm":
        """An outcome of NaN is lost, unless `awaited` says that it may yet come.

        `seconds` are the rows' Unix times, in ascending order. Without them, all are in one hour.
        """
        seconds = np.zeros(len(p)) if seconds is None else seconds
        is_lost = np.isnan(y) if awaited is None else np.isnan(y) & ~awaited
        alarm, answered = self, np.flatnonzero(~np.isnan(p))
        for start in range(0, len(answered), CHUNK):
            rows = answered[start : start + CHUNK]
            alarm = alarm._through(p[rows], y[rows], is_lost[rows], seconds[rows])
        return alarm

    def closed(self) -> Alarm:
        """The state if the latest hour ends here."""
        return self.hour.closed(self.in_order) if self.hour else self.in_order

    def status(self) -> AlarmStatus:
        return self.closed().status()

    def latched(self) -> "StreamAlarm":
        """If it is firing, a state in which the rest of the hour cannot explain that away."""
        return StreamAlarm(self.closed(), self.run) if self.status().firing else self

    @property
    def n(self) -> int:
        return self.in_order.n

    @property
    def fired_at(self) -> int | None:
        return self.closed().fired_at

    @property
    def is_one_sided(self) -> bool:
        """Whether it is held back, as the lost outcomes may all be of the other class."""
        run = self.run
        is_bounded = run.is_excused and run.has_lost and run.surprise > _EXTREME
        return is_bounded and not self.status().firing

    def _through(
        self, p: FloatArray, y: FloatArray, is_lost: BoolArray, seconds: FloatArray
    ) -> "StreamAlarm":
        run, steps = self.run.through(log_odds(p), y, is_lost, seconds)
        p, y, times = p[~is_lost], y[~is_lost], steps.seconds
        alarm, hour, done, start = self.in_order, self.hour, 0, 0
        while start < len(times):
            if hour and times[start] >= hour.first + HOUR_SECONDS:
                alarm, hour = hour.closed(alarm), None
            first = hour.first if hour else float(times[start])
            stop = int(times.searchsorted(first + HOUR_SECONDS))
            # The short hours of sparse traffic are passed many at a time.
            if hour or stop - start >= _MIN_SORTED_ROWS or stop == len(times):
                alarm, rows = alarm.advanced(steps.part(slice(done, start))), slice(start, stop)
                part = steps.part(rows)
                hour = (hour or Hour(first, first, alarm)).through(p[rows], y[rows], part)
                alarm, done = alarm.advanced(part), stop
            start = stop
        return StreamAlarm(alarm, run, hour)


def _latest(is_marked: BoolArray) -> IntArray:
    """For each position, the latest marked one up to it, or 0."""
    return np.maximum.accumulate(np.where(is_marked, np.arange(len(is_marked)), 0))


def _sums_from(starts: IntArray, values: FloatArray) -> FloatArray:
    """Along the last axis, the sum from each position's start up to that position."""
    totals = np.cumsum(values, axis=-1)
    result: FloatArray = totals - (totals - values)[..., starts]
    return result
