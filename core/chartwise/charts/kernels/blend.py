"""From the members' results to one answer for each row."""

import math

from chartwise.charts.kernels import layout
from chartwise.charts.kernels.vectors import logistic
from chartwise.numerics.arrays import AnyArray, BoolArray, FloatArray, IntArray
from chartwise.numerics.compilation import entry_point, inlined

# Weights that make exactly a half may add up to a little more.
_MAJORITY = 0.5 + 1e-9


@entry_point
def blend(
    results: AnyArray,
    members: FloatArray,
    intercepts: FloatArray,
    rule: tuple[int, float, float, bool],
    scores: FloatArray,
    fitted: FloatArray,
    figures: FloatArray,
    counts: IntArray,
    flags: BoolArray,
) -> None:
    """Average the members' scores, and describe each row by the heaviest chart that agrees.

    `members` has a row of the charts' weights and a row of their radius limits. `scores` comes with
    the global members' part. `fitted` gets each class's probability, or the number. The last three
    arrays get a row for each output of their type, because a few arrays are quicker to pass.
    """
    (family, slope, bound, abstain), weights, radius_limits = rule, members[0], members[1]
    total_weight = weights.sum()
    for row in range(len(results)):
        fallback_share, top = 0.0, 0
        for member in range(len(weights)):
            fallback_share += weights[member] * _falls_back(results, row, member)
        fallback_share = min(fallback_share / total_weight, 1.0)
        fallback = fallback_share > _MAJORITY
        for score in range(len(intercepts)):
            mean = scores[row, score]
            for member in range(len(weights)):
                mean += weights[member] * min(max(results[row, member, score].score, -bound), bound)
            scores[row, score] = intercepts[score] + slope * mean
            top = score if scores[row, score] > scores[row, top] else top
        _invert_link(family, scores, row, top, fitted)
        for column in range(fitted.shape[1] if fallback and abstain else 0):
            fitted[row, column] = math.nan
        leader, leading_weight = 0, -1.0
        for member in range(len(weights)):
            if _falls_back(results, row, member) == fallback and weights[member] > leading_weight:
                leader, leading_weight = member, weights[member]
        result = results[row, leader, top]
        figures[0, row], figures[1, row] = fallback_share, result.effective_support
        counts[0, row], counts[1, row], counts[2, row] = leader, top, _status(results, row, leader)
        counts[3, row], counts[4, row] = result.certificate, result.dimension
        counts[5, row] = result.iterations
        flags[0, row], flags[1, row] = fallback, result.radius > radius_limits[leader]


@inlined
def _status(results: AnyArray, row: int, member: int) -> int:
    """A chart has failed if it has for any class."""
    status = 0
    for score in range(results.shape[2]):
        status = max(status, results[row, member, score].status)
    return status


@inlined
def _falls_back(results: AnyArray, row: int, member: int) -> bool:
    return _status(results, row, member) >= layout.FIRST_FALLBACK


@inlined
def _invert_link(family: int, scores: FloatArray, row: int, top: int, fitted: FloatArray) -> None:
    if family == layout.GAUSSIAN_OUTCOME:
        fitted[row, 0] = scores[row, 0]
    elif family == layout.BERNOULLI:
        fitted[row, 0], fitted[row, 1] = logistic(-scores[row, 0]), logistic(scores[row, 0])
    else:
        total = 0.0
        for score in range(scores.shape[1]):
            fitted[row, score] = math.exp(scores[row, score] - scores[row, top])
            total += fitted[row, score]
        for score in range(scores.shape[1]):
            fitted[row, score] /= total
