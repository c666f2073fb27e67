"""Stacking: choosing and weighting ensemble members, and blending their predictions.

On a noisy table, the best few of hundreds of candidates are mostly the luckiest. So all of them
are first weighted by their out-of-fold log odds, with regularisation towards a prior. A few
members are then picked greedily to approximate that average.
"""

import math
from dataclasses import dataclass

import msgspec
import numpy as np
from scipy.special import expit, softmax

from chartwise.calibration import LogisticMap, fit_logistic_map, log_odds
from chartwise.calibration.maps import softplus
from chartwise.charts.atlas import Chart
from chartwise.charts.grid import Space
from chartwise.charts.kernels.blend import blend
from chartwise.charts.kernels.layout import STATUS_NAMES
from chartwise.numerics.arrays import AnyArray, BoolArray, FloatArray, IntArray, Outputs

MEMBER_LOG_ODDS = 12.0
"""Members' log odds are clipped to this, so that one wild extrapolation cannot dominate."""
MAX_MEMBERS = 12
_OWN_LOSS_SHARE = 0.25
_TEMPERATURE = 2.5
_DESCENT_STEPS = 40
_SUPPORT_POWER = 2.0
_METRIC_LOG_PRIOR = {"sparse": 4.2, "linear": 3.0}
_LOG_PRIOR_PER_LOG_COLUMN = 0.6
_NO_SKILL_LOG_PRIOR = 1.0

_NORMAL_95 = 1.959963984540054


@dataclass(frozen=True)
class Stack:
    weights: FloatArray
    """One for each candidate. They sum to 1, and at most `MAX_MEMBERS` are not 0."""
    link: LogisticMap
    """Recalibrates the weighted mean of the log odds."""


@dataclass(frozen=True)
class MemoryBudget:
    """The memory for search indexes. Members in one space share theirs."""

    spaces: IntArray
    """Each candidate's."""
    costs: FloatArray
    """Each space's bytes."""
    total: float

    def allows(self, chosen: BoolArray) -> BoolArray:
        """The candidates that may join the chosen ones. The first may be any."""
        is_built = np.bincount(self.spaces[chosen], minlength=len(self.costs)) > 0
        room = self.total - self.costs[is_built].sum() if chosen.any() else np.inf
        allowed: BoolArray = (is_built | (self.costs <= room))[self.spaces]
        return allowed


def log_prior(space: Space, chart: Chart, n_columns: int) -> float:
    """Wide supports vary less, so they need less evidence.

    So do the metrics with few coordinates, unless those were picked from many columns.
    """
    bonus = _METRIC_LOG_PRIOR.get(space.metric, 0) - _LOG_PRIOR_PER_LOG_COLUMN * math.log(n_columns)
    return _SUPPORT_POWER * math.log(chart.support_size) + max(bonus, 0)


def stack(
    Z: FloatArray, y: FloatArray, weights: FloatArray, log_priors: FloatArray, budget: MemoryBudget
) -> Stack:
    """`Z` holds each candidate's log odds in a column, the simplest first."""
    weights = weights * (weights.sum() / (weights @ weights))
    chosen = _greedy_approximation(Z, _q_aggregate(Z, y, weights, log_priors), weights, budget)
    return Stack(chosen, _recalibration(Z @ chosen, y, weights))


def _q_aggregate(
    Z: FloatArray, y: FloatArray, weights: FloatArray, log_priors: FloatArray
) -> FloatArray:
    """Q-aggregation: minimise a mix of the blend's Brier loss and its parts', plus a divergence."""
    losses = weights @ (expit(Z) - y[:, None]) ** 2
    # Dividing by twice the noise variance turns a Brier loss into a log likelihood.
    scale = weights.sum() / (2 * _TEMPERATURE * (losses.min() + 0.5))
    logits = log_priors - scale * losses / 2
    for step in range(_DESCENT_STEPS):
        shares = softmax(logits)
        p = expit(Z @ shares)
        slopes = (2 * weights * (p - y) * p * (1 - p)) @ Z
        move = log_priors - scale * (slopes + _OWN_LOSS_SHARE * (losses - slopes)) - logits
        move -= shares @ move
        length = 0.5 * (1 - step / (_DESCENT_STEPS + 5))
        logits += move * length / max(1.0, math.sqrt(shares @ move**2))
    blended: FloatArray = softmax(logits)
    return blended


def _greedy_approximation(
    Z: FloatArray, shares: FloatArray, weights: FloatArray, budget: MemoryBudget
) -> FloatArray:
    """Pick members with replacement, each time the one that best approximates the average."""
    target = Z @ shares
    p = expit(target)
    errors = (Z - target[:, None]) * np.sqrt(weights * p * (1 - p))[:, None]
    own = np.einsum("ij,ij->j", errors, errors)
    overlaps, picks = np.zeros((2, len(shares)))
    for _ in range(MAX_MEMBERS):
        pick = np.argmin(np.where(budget.allows(picks > 0), own + 2 * overlaps, np.inf))
        overlaps += errors[:, pick] @ errors
        picks[pick] += 1
    return picks / MAX_MEMBERS


def _recalibration(z: FloatArray, y: FloatArray, weights: FloatArray) -> LogisticMap:
    """A logistic map, shrunk towards the global constant by the chance that there is no skill."""
    if not (weights @ y > 0 and weights @ (1 - y) > 0):
        return LogisticMap()
    line = fit_logistic_map(z, y, weights)
    flat = float(log_odds(np.array(weights @ y / weights.sum())))
    evidence = weights @ (y * (z - flat) - softplus(z) + softplus(np.array(flat)))
    skill_probability = float(expit(evidence - _NO_SKILL_LOG_PRIOR))
    return line.then(LogisticMap((1 - skill_probability) * flat, skill_probability))


class Blend(msgspec.Struct, frozen=True):
    probabilities: FloatArray
    log_odds: FloatArray
    """Of the second class."""
    leader: IntArray
    """The member that the diagnostics describe."""
    status: IntArray
    diagnostics: Outputs


class Blender:
    """Combines the members' results into one prediction for each row."""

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
            "status": STATUS_NAMES[status],
            "fallback": flags[0],
            "certificate": STATUS_NAMES[counts[2]],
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
