"""Stacking: choosing and weighting the ensemble's members.

On a noisy table, the best few of hundreds of candidates are mostly the luckiest. So all of them
are first weighted by their out-of-fold scores, with regularisation towards a prior. The global
models keep their weights, and a few charts are picked greedily to approximate the rest.

`Z` holds scores by candidate, row and score, with the simplest charts first.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from chartwise.charts.atlas import Chart
from chartwise.charts.family import Family, Link
from chartwise.charts.grid import Space
from chartwise.numerics.arrays import AnyArray, BoolArray, FloatArray, IntArray

MAX_CHARTS = 12
_MIN_CHART_WEIGHT = 0.05
"""Every row's diagnostics come from a chart."""
_MIN_GLOBAL_WEIGHT, _MIN_STOP_WEIGHT = 0.02, 0.005
_OWN_LOSS_SHARE = 0.15
_TEMPERATURE = 3.0
_DESCENT_STEPS = 40
_MAX_HANDICAP = 6.0
_SUPPORT_POWER = 2.0
_METRIC_LOG_PRIOR = {"sparse": 4.2, "linear": 3.0}
_LOG_PRIOR_PER_LOG_COLUMN = 0.6
_GLOBAL_PRIOR = 0.1
"""Each global model's prior weight, over that of all charts."""
_NO_SKILL_LOG_PRIOR = 1.0


@dataclass(frozen=True)
class Stack:
    weights: FloatArray
    """One for each candidate. They sum to 1, and at most `MAX_CHARTS` charts have any."""
    link: Link
    """Recalibrates the weighted mean of the scores."""


@dataclass(frozen=True)
class Candidates:
    """What is known of the candidates before any outcome is. The charts come first."""

    log_priors: FloatArray
    """Of the charts."""
    spaces: IntArray
    """Each chart's. Those in one space share a search index."""
    index_bytes: FloatArray
    """Of each space."""
    max_bytes: float
    paths: IntArray
    """Which global model each further candidate is a stop of."""

    def allows(self, chosen: BoolArray) -> BoolArray:
        """The charts that may join the chosen ones, within the memory. The first may be any."""
        is_built = np.bincount(self.spaces[chosen], minlength=len(self.index_bytes)) > 0
        room = self.max_bytes - self.index_bytes[is_built].sum() if chosen.any() else np.inf
        allowed: BoolArray = (is_built | (self.index_bytes <= room))[self.spaces]
        return allowed


def log_prior(space: Space, chart: Chart, n_columns: int) -> float:
    """Wide supports vary less, so they need less evidence.

    So do the metrics with few coordinates, unless those were picked from many columns.
    """
    bonus = _METRIC_LOG_PRIOR.get(space.metric, 0) - _LOG_PRIOR_PER_LOG_COLUMN * math.log(n_columns)
    return _SUPPORT_POWER * math.log(chart.support_size) + max(bonus, 0)


def stack(
    Z: AnyArray, Y: FloatArray, weights: FloatArray, candidates: Candidates, family: Family
) -> Stack:
    weights = weights * (weights.sum() / (weights @ weights))
    n_charts, paths = len(candidates.spaces), candidates.paths
    of_charts = candidates.log_priors - np.logaddexp.reduce(candidates.log_priors)
    log_priors = np.r_[of_charts, np.log(_GLOBAL_PRIOR / np.bincount(paths)[paths])]
    shares = _q_aggregate(Z, Y, weights, log_priors, family)
    kept = shares[n_charts:] * (shares[n_charts:] >= _MIN_STOP_WEIGHT)
    kept *= np.bincount(paths, kept)[paths] >= _MIN_GLOBAL_WEIGHT
    kept /= max(kept.sum() + max(shares[:n_charts].sum(), _MIN_CHART_WEIGHT), 1e-300)
    target, rest = _mixed(shares, Z), 1 - kept.sum()
    wanted = (target - _mixed(kept, Z[n_charts:])) / rest
    n_picks = math.ceil(MAX_CHARTS * rest)
    picks = _greedy_picks(Z[:n_charts] - wanted, target, weights, n_picks, candidates, family)
    chosen = np.r_[rest * picks / n_picks, kept]
    return Stack(chosen, _recalibration(_mixed(chosen, Z).astype(np.float64), Y, weights, family))


def _mixed(shares: FloatArray, Z: AnyArray) -> AnyArray:
    return np.tensordot(shares.astype(Z.dtype), Z, 1)


def _products(Z: AnyArray, other: AnyArray) -> FloatArray:
    """Of each candidate with one more array of scores."""
    return np.asarray(Z.reshape(len(Z), -1) @ other.astype(Z.dtype).ravel(), np.float64)


def _q_aggregate(
    Z: AnyArray, Y: FloatArray, weights: FloatArray, log_priors: FloatArray, family: Family
) -> FloatArray:
    """Q-aggregation: minimise a mix of the blend's loss and its parts', plus a divergence."""
    losses = family.losses(Z, Y.astype(Z.dtype)) @ weights
    # Dividing by twice the noise variance turns a squared error into a log likelihood.
    scale = weights.sum() / (2 * _TEMPERATURE * (losses.min() + family.loss_floor))

    def measure(logits: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        """The objective, the shares, and the direction of mirror descent."""
        log_shares = logits - np.logaddexp.reduce(logits)
        shares = np.exp(log_shares)
        errors = (mean := family.mean(_mixed(shares, Z).astype(np.float64))) - Y
        weighted = errors * (weights / min(family.width, 2))[:, None]
        slopes = _products(Z, 2 * family.pull(mean, weighted))
        penalties = scale * _OWN_LOSS_SHARE * losses + log_shares - log_priors
        of_blend = scale * (1 - _OWN_LOSS_SHARE)
        value = of_blend * np.vdot(weighted, errors) + shares @ penalties
        return float(value), shares, -(of_blend * slopes + penalties)

    # However far behind a candidate is on its own, it starts within reach of the blend.
    logits = log_priors - np.minimum(scale * (losses - losses.min()) / 2, _MAX_HANDICAP)
    (value, shares, move), length = measure(logits), 1 / math.sqrt(1 + len(Y))
    for _ in range(_DESCENT_STEPS):
        tried = measure(logits + length * move)
        if tried[0] <= value:
            logits, (value, shares, move), length = (
                logits + length * move,
                tried,
                min(1.5 * length, 1),
            )
        else:
            length /= 3
    return shares


def _greedy_picks(
    errors: AnyArray,
    target: AnyArray,
    weights: FloatArray,
    n_picks: int,
    candidates: Candidates,
    family: Family,
) -> FloatArray:
    """Pick charts with replacement, each time the one that best cancels the errors so far."""
    mean = family.mean(target)

    def weighted(error: AnyArray) -> AnyArray:
        return weights[:, None] * family.pull(mean, error)

    own = np.array([np.vdot(error, weighted(error)) for error in errors])
    overlaps, picks = np.zeros((2, len(errors)))
    for _ in range(n_picks):
        pick = np.argmin(np.where(candidates.allows(picks > 0), own + 2 * overlaps, np.inf))
        overlaps += _products(errors, weighted(errors[pick]))
        picks[pick] += 1
    return np.asarray(picks)


def _recalibration(z: FloatArray, Y: FloatArray, weights: FloatArray, family: Family) -> Link:
    """A linear map, shrunk towards the global constant by the chance that there is no skill."""
    if not np.ptp(Y, axis=0).any():
        return Link()
    line = family.fit_link(z, Y, weights)
    flat = family.scores_of(np.average(Y, axis=0, weights=weights))
    evidence = family.log_loss(np.broadcast_to(flat, z.shape), Y, weights)
    evidence -= family.log_loss(z, Y, weights)
    skill = float(expit(evidence - _NO_SKILL_LOG_PRIOR))
    return Link.of((1 - skill) * flat + skill * np.asarray(line.intercept), skill * line.slope)
