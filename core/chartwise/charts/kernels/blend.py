"""From the members' results to one answer for each row."""

import math

from chartwise.charts.kernels.layout import FIRST_FALLBACK
from chartwise.charts.kernels.vectors import logistic
from chartwise.numerics.arrays import AnyArray, BoolArray, FloatArray, IntArray
from chartwise.numerics.compilation import entry_point

# Weights that make exactly a half may add up to a little more.
_MAJORITY = 0.5 + 1e-9


@entry_point
def blend(
    results: AnyArray,
    members: FloatArray,
    intercept: float,
    slope: float,
    bound: float,
    abstain: bool,
    probabilities: FloatArray,
    figures: FloatArray,
    counts: IntArray,
    flags: BoolArray,
) -> None:
    """Average the members' log odds, and describe each row by the heaviest member that agrees.

    `members` has a row of weights and a row of radius limits. The last three arrays get a row for
    each output of their type, because a few arrays are quicker to pass than many.
    """
    weights, radius_limits = members[0], members[1]
    for row in range(len(results)):
        mean = fallback_share = 0.0
        for member, result in enumerate(results[row]):
            mean += weights[member] * min(max(result.log_odds, -bound), bound)
            fallback_share += weights[member] * (result.status >= FIRST_FALLBACK)
        fallback = fallback_share > _MAJORITY
        leader, leading_weight = 0, -1.0
        for member, result in enumerate(results[row]):
            if (result.status >= FIRST_FALLBACK) == fallback and weights[member] > leading_weight:
                leader, leading_weight = member, weights[member]
        result = results[row, leader]
        log_odds = math.nan if fallback and abstain else intercept + slope * mean
        probabilities[row, 0], probabilities[row, 1] = logistic(-log_odds), logistic(log_odds)
        figures[0, row], figures[1, row] = log_odds, min(fallback_share, 1.0)
        figures[2, row] = result.effective_support
        counts[0, row], counts[1, row], counts[2, row] = leader, result.status, result.certificate
        counts[3, row], counts[4, row] = result.dimension, result.iterations
        flags[0, row], flags[1, row] = fallback, result.radius > radius_limits[leader]
