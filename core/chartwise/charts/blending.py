"""One answer for each row from its members' results, and the interval around it."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from chartwise.arrays import AnyArray, BoolArray, FloatArray, IntArray
from chartwise.calibration import LogisticMap
from chartwise.charts.kernels.blend import blend
from chartwise.charts.stacking import MEMBER_LOG_ODDS

_NORMAL_95 = 1.959963984540054


class Blend(NamedTuple):
    probabilities: FloatArray
    log_odds: FloatArray
    """Of the second class."""
    fallback_share: FloatArray
    effective_support: FloatArray
    leader: IntArray
    """The member that the diagnostics describe."""
    status: IntArray
    certificate: IntArray
    dimension: IntArray
    iterations: IntArray
    fallback: BoolArray
    out_of_support: BoolArray


class Blender:
    def __init__(
        self,
        weights: FloatArray,
        radius_limits: FloatArray,
        link: LogisticMap,
        *,
        tuned: bool,
        abstain: bool = False,
    ) -> None:
        self._members = np.stack([weights, radius_limits])
        self._slope, self._bound = float(link.slope), MEMBER_LOG_ODDS if tuned else 1e150
        self._rule = float(link.intercept), self._slope, self._bound, abstain

    def __call__(self, results: AnyArray) -> Blend:
        n_rows = len(results)
        probabilities, figures = np.empty((n_rows, 2)), np.empty((3, n_rows))
        counts, flags = np.empty((5, n_rows), np.int64), np.empty((2, n_rows), np.bool_)
        blend(results, self._members, self._rule, probabilities, figures, counts, flags)
        return Blend(
            probabilities,
            *(figures[0], figures[1], figures[2]),
            *(counts[0], counts[1], counts[2], counts[3], counts[4]),
            *(flags[0], flags[1]),
        )

    def interval(
        self, results: AnyArray, log_odds: FloatArray, link_error: float
    ) -> tuple[FloatArray, FloatArray]:
        """A 95% interval, from the members' standard errors, their spread and the link's error."""

        def mean(values: FloatArray) -> FloatArray:
            averages: FloatArray = (values * self._members[0]).sum(axis=1)
            return averages

        members = results["log_odds"].clip(-self._bound, self._bound)
        spread = mean((members - mean(members)[:, None]) ** 2)
        # Members differ by their biases, and share about as much bias again.
        variance = mean(results["standard_error"].clip(0, 1e100)) ** 2 + 2 * spread
        margin = _NORMAL_95 * np.hypot(self._slope * np.sqrt(variance), link_error)
        return expit(log_odds - margin), expit(log_odds + margin)
