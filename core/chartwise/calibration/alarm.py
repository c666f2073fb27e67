"""The alarm: an e-process, which may be watched after every outcome.

On a calibrated stream of independent pairs, its chance of ever firing is at most 5%, by Ville's
inequality. `ordering` holds the rules that make ordinary streams meet that condition.
"""

import math
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from chartwise.calibration.maps import log_odds, softplus
from chartwise.numerics.arrays import FloatArray, IntArray

FIRES_AT = 20.0
# Each alternative replaces logit p by a + b·logit p. Stored states depend on this order.
_A = np.array([[-1.0], [-0.4], [0.4], [1.0], [0.0], [0.0], [0.0], [0.0]])
_B = np.array([[1.0], [1.0], [1.0], [1.0], [0.4], [0.7], [1.5], [2.5]])
NO_EVIDENCE = (0.0,) * len(_A)
_RESTART_EVERY = 100
_CHUNK = 4000
_LARGEST_LOG = math.log(1e300)


class AlarmStatus(msgspec.Struct, frozen=True):
    firing: bool
    e_value: float
    """The evidence against calibration, shown up to 1e300. The alarm fires at 20."""
    n: int
    """The pairs counted."""
    fired_at: int | None
    """`n` when the alarm first fired."""


class Alarm(msgspec.Struct, frozen=True):
    """The whole state, as plain numbers. `Alarm()` is a fresh or reset alarm.

    >>> Alarm().update(np.full(30, 0.1), np.ones(30)).status().fired_at
    6
    """

    n: int = 0
    fired_at: int | None = None
    log_wealth: tuple[float, ...] = (math.log(1 / 2),) * len(_A)
    """For each alternative, the log of the weighted sum of the products started so far."""

    def update(self, p: FloatArray, y: FloatArray) -> "Alarm":
        """The state after these pairs, in order, skipping abstentions (NaN).

        It is the same however a stream is cut into batches.
        """
        answered = ~np.isnan(p)
        z, y = log_odds(p[answered]), y[answered]
        alarm = self
        for start in range(0, len(z), _CHUNK):
            alarm = alarm.advanced(log_ratios(z[start : start + _CHUNK], y[start : start + _CHUNK]))
        return alarm

    def status(self) -> AlarmStatus:
        e_value = _e_values(np.array(self.log_wealth)[:, None], np.array([self.n]))[0]
        return AlarmStatus(self.fired_at is not None, float(e_value), self.n, self.fired_at)

    def after_step(self, n: int, evidence: FloatArray) -> "Alarm":
        """The state at `n` pairs, if those since count as one, with these summed log ratios."""
        wealth = evidence + self.log_wealth
        if skipped := _unstarted(self.n) - _unstarted(n):
            wealth = np.logaddexp(wealth, math.log(skipped))
        fires = _e_values(wealth[:, None], np.array([n]))[0] >= FIRES_AT
        return Alarm(n, self.fired_at or (n if fires else None), tuple(wealth.tolist()))

    def advanced(self, ratios: FloatArray) -> Self:
        """The state after the pairs that have these `log_ratios`."""
        # The loop turns them into the log wealth after each pair.
        path, count = ratios.copy(), ratios.shape[1]
        wealth, start = np.array(self.log_wealth), 0
        while start < count:
            restarts, since = divmod(self.n + start, _RESTART_EVERY)
            stop = start + _RESTART_EVERY - since
            block = path[:, start:stop]
            block[:, 0] += wealth
            np.cumsum(block, axis=1, out=block)
            if stop <= count:
                weight = 1 / ((restarts + 2) * (restarts + 3))
                block[:, -1] = np.logaddexp(block[:, -1], math.log(weight))
            wealth, start = block[:, -1], stop
        fired_at = self.fired_at
        if fired_at is None:
            counts = self.n + 1 + np.arange(count)
            if (reached := _e_values(path, counts) >= FIRES_AT).any():
                fired_at = int(counts[reached.argmax()])
        log_wealth = tuple(wealth.tolist())
        return replace(self, n=self.n + count, fired_at=fired_at, log_wealth=log_wealth)


def log_ratios(z: FloatArray, y: FloatArray | float) -> FloatArray:
    """Each alternative's log likelihood ratio, in a row, for log odds `z` and outcomes `y`."""
    other = _A + _B * z
    result: FloatArray = y * (other - z) - softplus(other) + softplus(z)
    return result


def _e_values(log_wealth: FloatArray, counts: IntArray) -> FloatArray:
    wealth = np.exp(np.clip(log_wealth, -_LARGEST_LOG, _LARGEST_LOG))
    result: FloatArray = wealth.mean(axis=0) + _unstarted(counts)
    return result


def _unstarted(counts: Any) -> Any:
    """Products that have yet to start are 1, and this is the sum of their weights."""
    return 1 / (counts // _RESTART_EVERY + 2)
