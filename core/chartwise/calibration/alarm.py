"""The alarm: an e-process, which may be watched after every outcome.

On a calibrated stream of independent pairs, its chance of ever firing is at most 5%, by Ville's
inequality. An outcome that is still awaited counts as whichever would speak more for the model, so
the evidence never exceeds what complete outcomes would give, whatever the pattern of delays.
`ordering` and `stream` hold the rules that make ordinary traffic meet the conditions.
"""

import math
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from chartwise.calibration.maps import log_odds, softplus
from chartwise.numerics.arrays import BoolArray, FloatArray, IntArray

Direction = Literal["too_high", "too_low", "too_extreme", "too_cautious"]

FIRES_AT = 20.0
# Each alternative replaces logit p by a + b·logit p. Stored states depend on this order.
_A = np.array([[-1.0], [-0.4], [0.4], [1.0], [0.0], [0.0], [0.0], [0.0]])
_B = np.array([[1.0], [1.0], [1.0], [1.0], [0.4], [0.7], [1.5], [2.5]])
_DIRECTIONS: tuple[Direction, ...] = ("too_high", "too_low", "too_extreme", "too_cautious")
"""Of each two alternatives."""
NO_EVIDENCE = (0.0,) * len(_A)
CHUNK = 4000
_RESTART_EVERY = 100
_LARGEST_LOG = math.log(1e300)


class AlarmStatus(msgspec.Struct, frozen=True):
    """The fields after `n` are null until it fires. The times are null where rows have none."""

    firing: bool
    e_value: float
    """The evidence against calibration at the last pair, up to 1e300. The alarm fires at 20."""
    n: int
    """The pairs counted."""
    fired_at: int | None
    """`n` when the alarm first fired."""
    fired_time: datetime | None = None
    """When the prediction was made whose outcome fired it."""
    onset_at: int | None = None
    """The estimated number of pairs before the fault began."""
    onset: datetime | None = None
    """When the first prediction after those was made."""
    direction: Direction | None = None
    """How the probabilities have been wrong since the onset."""


class Product(msgspec.Struct, frozen=True, array_like=True):
    """One alternative's weighted likelihood ratio, from a start after `n` pairs."""

    log_value: float = math.log(1 / 2)
    n: int = 0
    seconds: float = 0.0


class Steps(NamedTuple):
    """Consecutive predictions, as the alarm takes them."""

    ratios: FloatArray
    """Their `log_ratios`."""
    is_pair: BoolArray
    may_fire: BoolArray
    seconds: FloatArray
    """Unix times, or 0 if unknown."""

    def part(self, rows: slice | BoolArray) -> "Steps":
        return Steps._make(each[..., rows] for each in self)


class Alarm(msgspec.Struct, frozen=True):
    """The whole state, as plain numbers. `Alarm()` is a fresh or reset alarm.

    >>> status = Alarm().update(np.full(30, 0.1), np.ones(30)).status()
    >>> status.fired_at, status.onset_at, status.direction
    (6, 0, 'too_extreme')
    """

    n: int = 0
    fired_at: int | None = None
    log_wealth: tuple[float, ...] = (math.log(1 / 2),) * len(_A)
    """For each alternative, the log of the weighted sum of the products started so far."""
    awaited: int = 0
    e_value: float | None = None
    """At the last pair, if awaited outcomes have lowered `log_wealth` since."""
    fired_seconds: float = 0.0
    leaders: tuple[Product, ...] = (Product(),) * len(_A)
    """For each alternative, the largest of those products."""
    peak: tuple[Direction, Product] | None = None
    """The largest that any has been since the alarm fired. It estimates the onset."""
    fires_at: float = FIRES_AT
    """Alarms that share one 5% chance need more: 20 times their number."""

    def update(self, p: FloatArray, y: FloatArray) -> "Alarm":
        """The state after these predictions, in order. An outcome of NaN is still awaited.

        Abstentions (NaN) are skipped. It is the same however a stream is cut into batches.
        """
        answered = ~np.isnan(p)
        z, y = log_odds(p[answered]), y[answered]
        alarm = self
        for start in range(0, len(z), CHUNK):
            rows = slice(start, start + CHUNK)
            is_pair, ratios = ~np.isnan(y[rows]), log_ratios(z[rows], y[rows])
            alarm = alarm.advanced(Steps(ratios, is_pair, is_pair, np.zeros(len(is_pair))))
        return alarm

    def status(self) -> AlarmStatus:
        e_value = self._e_value() if self.e_value is None else self.e_value
        status = AlarmStatus(self.fired_at is not None, e_value, self.n, self.fired_at)
        if self.peak is None:
            return status
        direction, start = self.peak
        times = {"fired_time": _as_time(self.fired_seconds), "onset": _as_time(start.seconds)}
        return replace(status, onset_at=start.n, direction=direction, **times)

    def advanced(self, steps: Steps) -> "Alarm":
        """The state after these predictions, one at a time."""
        if not (count := len(steps.is_pair)):
            return self
        position, counts = self.n + self.awaited, self.n + np.cumsum(steps.is_pair)
        # The loop turns these into the log wealth and the leaders' log values, after each row.
        paths = np.stack([steps.ratios, steps.ratios])
        latest = np.array([self.log_wealth, [each.log_value for each in self.leaders]])
        # The row at which a product started that took the lead.
        takeovers, start = np.full(steps.ratios.shape, -1), 0
        while start < count:
            restarts, since = divmod(position + start, _RESTART_EVERY)
            stop = start + _RESTART_EVERY - since
            block = paths[:, :, start:stop]
            if not since:
                takeovers[latest[1] <= _log_weight(restarts), start] = start
                latest[1] = np.maximum(latest[1], _log_weight(restarts))
            block[:, :, 0] += latest
            np.cumsum(block, axis=2, out=block)
            if stop <= count:
                block[0, :, -1] = np.logaddexp(block[0, :, -1], _log_weight(restarts + 1))
            latest, start = block[:, :, -1].copy(), stop

        def leader(alternative: int, row: int) -> Product:
            value = float(paths[1, alternative, row])
            if (first := takeovers[alternative, : row + 1].max()) < 0:
                return replace(self.leaders[alternative], log_value=value)
            n = int(counts[first] - steps.is_pair[first])
            return Product(value, n, float(steps.seconds[first]))

        e_values = _e_values(paths[0], position + 1 + np.arange(count))
        pairs, n = np.flatnonzero(steps.is_pair), int(counts[-1])
        last_e_value = float(e_values[pairs[-1]]) if len(pairs) else self.status().e_value
        alarm = replace(
            self,
            n=n,
            awaited=position + count - n,
            log_wealth=tuple(latest[0].tolist()),
            e_value=None if steps.is_pair[-1] else last_e_value,
            leaders=tuple(leader(alternative, count - 1) for alternative in range(len(_A))),
        )
        if not len(rows := np.flatnonzero((e_values >= self.fires_at) & steps.may_fire)):
            return alarm
        row, best = divmod(int(paths[1][:, rows].T.argmax()), len(_A))
        fired = int(counts[rows[0]]), float(steps.seconds[rows[0]])
        return alarm._fired(*fired, best, leader(best, rows[row]))

    def leaped(self, to: "Alarm", evidence: FloatArray, first: float, last: float) -> "Alarm":
        """The state at the counts of `to`, if the predictions between are one step.

        They have these summed log ratios, and were made from the time `first` to `last`.
        """
        wealth, position = evidence + self.log_wealth, self.n + self.awaited
        if skipped := _unstarted(position) - _unstarted(to.n + to.awaited):
            wealth = np.logaddexp(wealth, math.log(skipped))
        starts = self.leaders
        if not position % _RESTART_EVERY:
            fresh = Product(_log_weight(position // _RESTART_EVERY), self.n, first)
            starts = tuple(each if each.log_value > fresh.log_value else fresh for each in starts)
        leaders = tuple(
            replace(each, log_value=each.log_value + gain)
            for each, gain in zip(starts, evidence.tolist(), strict=True)
        )
        state = {"log_wealth": tuple(wealth.tolist()), "leaders": leaders, "e_value": None}
        alarm = replace(self, n=to.n, awaited=to.awaited, **state)
        if alarm._e_value() < self.fires_at:
            return alarm
        best = int(np.argmax([each.log_value for each in leaders]))
        return alarm._fired(to.n, last, best, leaders[best])

    def _fired(self, n: int, seconds: float, alternative: int, leader: Product) -> "Alarm":
        alarm = replace(self, fired_at=n, fired_seconds=seconds) if self.fired_at is None else self
        if self.peak and self.peak[1].log_value >= leader.log_value:
            return alarm
        return replace(alarm, peak=(_DIRECTIONS[alternative // 2], leader))

    def _e_value(self) -> float:
        position = np.array([self.n + self.awaited])
        return float(_e_values(np.array(self.log_wealth)[:, None], position)[0])


def log_ratios(z: FloatArray, y: FloatArray) -> FloatArray:
    """Each alternative's log likelihood ratio, in a row, for log odds `z` and outcomes `y`.

    An outcome of NaN gets the smaller of the two that it could have.
    """
    other = _A + _B * z
    change = other - z
    result: FloatArray = np.where(np.isnan(y), np.minimum(change, 0), y * change)
    result += softplus(z) - softplus(other)
    return result


def _e_values(log_wealth: FloatArray, positions: IntArray) -> FloatArray:
    wealth = np.exp(np.clip(log_wealth, -_LARGEST_LOG, _LARGEST_LOG))
    result: FloatArray = sum(wealth) / len(wealth) + _unstarted(positions)
    return result


def _log_weight(restarts: int) -> float:
    return math.log(1 / ((restarts + 1) * (restarts + 2)))


def _unstarted(positions: Any) -> Any:
    """Products that have yet to start are 1, and this is the sum of their weights."""
    return 1 / (positions // _RESTART_EVERY + 2)


def _as_time(seconds: float) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None
