"""An alarm that is not misled when one class goes unreported.

That shows as a run of the other class, too long for the model, with outcomes missing all through
it. In such a run, each missing outcome is taken to be whichever speaks more for the model, so the
evidence is at most what the true outcomes would have given. A second such run that follows at
once is not excused: the other class is then being reported, and is rarer than the model says.
"""

from itertools import pairwise
from typing import Self

import msgspec
import numpy as np
from msgspec.structs import replace
from scipy.special import entr

from chartwise.calibration.alarm import NO_EVIDENCE, Alarm, log_ratios
from chartwise.calibration.maps import softplus
from chartwise.numerics.arrays import FloatArray

_EXTREME = 10.0
"""Minus the log of a run's probability under the model."""
_RESPITE = 30
"""The fewest pairs between an extreme run and the next one to be excused."""


class Run(msgspec.Struct, frozen=True):
    """Consecutive pairs of one class."""

    is_positive: bool
    wary: Alarm
    """After them, with each missing outcome taken in the model's favour."""
    is_excused: bool = True
    surprise: float = 0.0


class RunAlarm(Alarm, frozen=True):
    """Its own fields ignore what is missing in the latest run. `settled` has the verdict."""

    run: Run | None = None
    doubt: tuple[float, ...] = NO_EVIDENCE
    """The least log ratios of the outcomes that have been missing since the last pair."""
    extreme_to: int = 0
    """`n` at the end of the latest extreme run."""

    @property
    def is_held(self) -> bool:
        """Whether it would fire, but that the missing outcomes may all be of the other class."""
        return self.run is not None and self.fired_at is not None and not self.run.wary.fired_at

    def settled(self) -> Alarm:
        return self.run.wary if self.run and self.is_held else self._ended().plain()

    def restarted(self, alarm: Alarm) -> Self:
        return replace(self, run=None, **msgspec.structs.asdict(alarm))

    def plain(self) -> Alarm:
        return Alarm(self.n, self.fired_at, self.log_wealth)

    def through(self, z: FloatArray, y: FloatArray) -> Self:
        """The state after these log odds and outcomes, where NaN is one that never came."""
        missing = np.isnan(y)
        # Each missing outcome is charged to the next pair, and the last column waits for one.
        doubts = np.zeros((len(self.doubt), len(y) - int(missing.sum()) + 1))
        doubts[:, 0] = self.doubt
        least = np.minimum(log_ratios(z[missing], 0.0), log_ratios(z[missing], 1.0))
        np.add.at(doubts.T, np.cumsum(~missing)[missing], least.T)
        alarm = self if missing.all() else self._with_pairs(z[~missing], y[~missing], doubts)
        return replace(alarm, doubt=tuple(doubts[:, -1].tolist()))

    def _with_pairs(self, z: FloatArray, y: FloatArray, doubts: FloatArray) -> Self:
        ratios, is_positive = log_ratios(z, y), y > 0.5
        edges = np.flatnonzero(np.diff(is_positive, prepend=2, append=2))
        # A fraction surprises only as far as it differs from p.
        surprises = np.add.reduceat(softplus(z) - y * z - entr(y) - entr(1 - y), edges[:-1])
        # The first run may go on from the last call, and the last into the next.
        is_notable = surprises > _EXTREME
        is_notable[[0, -1]] = True
        notable = dict(zip(edges[:-1][is_notable].tolist(), surprises[is_notable], strict=True))
        alarm = self
        for start, stop in pairwise(np.union1d(list(notable), edges[1:][is_notable]).tolist()):
            part, run = ratios[:, start:stop], alarm.run
            if run is None or run.is_positive != is_positive[start]:
                alarm = alarm._ended()
                is_excused = not alarm.extreme_to or alarm.n - alarm.extreme_to >= _RESPITE
                run = Run(bool(is_positive[start]), alarm.plain(), is_excused)
            alarm = alarm.advanced(part)
            if start in notable:
                wary = run.wary.advanced(part + run.is_excused * doubts[:, start:stop])
                run = replace(run, wary=wary, surprise=run.surprise + float(notable[start]))
                extreme_to = alarm.n if run.surprise > _EXTREME else alarm.extreme_to
                alarm = replace(alarm, run=run, extreme_to=extreme_to)
        return alarm

    def _ended(self) -> Self:
        """The state if the latest run ends here."""
        run = self.run
        return self.restarted(run.wary if run and run.surprise > _EXTREME else self.plain())
