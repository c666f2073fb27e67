"""One answer for each row from its members' results, and the interval around it."""

import msgspec
import numpy as np
from scipy.special import expit

from chartwise.calibration import LogisticMap
from chartwise.charts.kernels.blend import blend
from chartwise.charts.kernels.layout import VERDICT_NAMES
from chartwise.charts.stacking import MEMBER_LOG_ODDS
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray, Outputs

_NORMAL_95 = 1.959963984540054


class Blend(msgspec.Struct, frozen=True):
    probabilities: FloatArray
    log_odds: FloatArray
    """Of the second class."""
    leader: IntArray
    """The member that the diagnostics describe."""
    status: IntArray
    diagnostics: Outputs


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
        self._members, self._tuned = np.stack([weights, radius_limits]), tuned
        self._slope, self._bound = float(link.slope), MEMBER_LOG_ODDS if tuned else 1e150
        self._rule = float(link.intercept), self._slope, self._bound, abstain

    def __call__(self, results: AnyArray) -> Blend:
        n_rows = len(results)
        probabilities, figures = np.empty((n_rows, 2)), np.empty((3, n_rows))
        counts, flags = np.empty((5, n_rows), np.int64), np.empty((2, n_rows), np.bool_)
        blend(results, self._members, *self._rule, probabilities, figures, counts, flags)
        status = counts[1]
        diagnostics = {
            "status": VERDICT_NAMES[status],
            "fallback": flags[0],
            "certificate": VERDICT_NAMES[counts[2]],
            "dimension": counts[3],
            "iterations": counts[4],
            "effective_support": figures[2],
            "out_of_support": flags[1],
        }
        if self._tuned:
            diagnostics["fallback_share"] = figures[1]
        return Blend(probabilities, figures[0], counts[0], status, diagnostics)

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
