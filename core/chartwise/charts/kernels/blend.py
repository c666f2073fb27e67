"""From the members' results to one answer for each row."""

import math
from typing import Any

import numpy as np

from chartwise.arrays import AnyArray, BoolArray, FloatArray, IntArray
from chartwise.charts.kernels.layout import FIRST_FALLBACK
from chartwise.charts.kernels.vectors import logistic
from chartwise.compiled import entry_point

MEMBER = np.dtype([("weight", "f8"), ("radius_limit", "f8")], align=True)


@entry_point
def blend(
    results: AnyArray,
    members: AnyArray,
    link: Any,
    probabilities: FloatArray,
    figures: FloatArray,
    counts: IntArray,
    flags: BoolArray,
) -> None:
    """Average the members' log odds, and describe each row by the best member that agrees.

    `link` is the intercept and slope for that average, and whether a fallback abstains. The
    outputs have a row for each field, in the order in which they are written here.
    """
    intercept, slope, abstain = link
    for row in range(len(results)):
        mean = fallback_share = 0.0
        for number, member in enumerate(members):
            mean += member.weight * results[row, number].log_odds
            fallback_share += member.weight * (results[row, number].status >= FIRST_FALLBACK)
        fallback = fallback_share > 0.5
        best, best_weight = 0, -1.0
        for number, member in enumerate(members):
            agrees = (results[row, number].status >= FIRST_FALLBACK) == fallback
            if agrees and member.weight > best_weight:
                best, best_weight = number, member.weight
        result = results[row, best]
        log_odds = math.nan if fallback and abstain else intercept + slope * mean
        probabilities[row, 0], probabilities[row, 1] = logistic(-log_odds), logistic(log_odds)
        figures[0, row], figures[1, row] = result.effective_support, min(fallback_share, 1.0)
        counts[0, row], counts[1, row] = result.status, result.certificate
        counts[2, row], counts[3, row] = result.dimension, result.iterations
        counts[4, row] = best
        flags[0, row], flags[1, row] = fallback, result.radius > members[best].radius_limit
