"""Linear maps of the log odds: recalibration, and the shift to a prevalence."""

import math

import msgspec
import numpy as np
from scipy.special import expit

from chartwise.errors import InvalidInput
from chartwise.numerics.arrays import FloatArray

CLIP = 1e-15
"""Logarithms keep a probability this far from 0 and 1."""
_MAX_LOG_ODDS = math.log((1 - CLIP) / CLIP)
_MAX_ITERATIONS = 200
# Few enough for the temporary arrays to stay in the processor's cache.
_BLOCK_ROWS = 8192


def log_odds(p: FloatArray) -> FloatArray:
    """logit p, finite at 0 and 1. NaN stays NaN."""
    result: FloatArray = np.log(np.maximum(p, CLIP) / np.maximum(1 - p, CLIP))
    return result


def softplus(z: FloatArray) -> FloatArray:
    # Several times faster than np.logaddexp.
    result: FloatArray = np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))
    return result


class LogisticMap(msgspec.Struct, frozen=True):
    """Replaces log odds z by `intercept` + `slope`·z."""

    intercept: float = 0.0
    slope: float = 1.0

    def __call__(self, z: FloatArray) -> FloatArray:
        return self.intercept + self.slope * z

    def probability(self, p: FloatArray) -> FloatArray:
        """The map, from probabilities to probabilities."""
        result: FloatArray = expit(self(log_odds(p)))
        return result

    def then(self, later: "LogisticMap") -> "LogisticMap":
        return LogisticMap(later.intercept + later.slope * self.intercept, later.slope * self.slope)


def prevalence_shift(prevalence: float, share: float) -> LogisticMap:
    """From a sample with this `share` of positives to a population with this `prevalence`."""
    population, sample = log_odds(np.array([prevalence, share]))
    return LogisticMap(float(population - sample))


def prevalence_weights(
    prevalence: float, y: FloatArray, weights: FloatArray | None = None
) -> FloatArray:
    """Row weights under which the share of positives in `y` is `prevalence`."""
    share = min(max(float(np.average(y, weights=weights)), CLIP), 1 - CLIP)
    factor = y * (prevalence / share) + (1 - y) * ((1 - prevalence) / (1 - share))
    return factor if weights is None else factor * weights


def fit_logistic_map(
    z: FloatArray,
    y: FloatArray,
    weights: FloatArray | None = None,
    *,
    penalty: float = 10.0,
    toward: float = 1.0,
    may_reverse: bool = False,
) -> LogisticMap:
    """Minimise the summed log loss of `y` on log odds `z`, plus `penalty`·(slope − `toward`)²/2.

    The intercept is free. An infinite penalty fixes the slope. Unless `may_reverse`, the slope is
    at least 0, so that noise cannot turn a ranking round.
    """
    w = np.ones(len(y)) if weights is None else weights
    if not (w @ y > 0 and w @ (1 - y) > 0):
        raise InvalidInput("The outcomes have a single class; two are needed.", "single_class")
    center = float(np.average(z, weights=w))
    intercept, slope = _minimise(z - center, y, w, penalty, toward)
    if slope < 0 and not may_reverse:
        intercept, slope = _minimise(z - center, y, w, math.inf, 0.0)
    return LogisticMap(intercept - slope * center, slope)


def _minimise(
    z: FloatArray, y: FloatArray, w: FloatArray, penalty: float, toward: float
) -> tuple[float, float]:
    """Damped Newton steps. Far from the answer the Hessian can vanish, so each step is bounded."""
    fixed = math.isinf(penalty)
    penalty = 0.0 if fixed else penalty
    reach = float(np.abs(z).max())

    def measure(point: FloatArray) -> FloatArray:
        """The loss, its two first derivatives and its three second ones."""
        off = point[1] - toward
        sums: FloatArray = penalty * np.array([off**2 / 2, 0, off, 0, 0, 1])
        for start in range(0, len(z), _BLOCK_ROWS):
            sums += _log_loss(point, *(each[start : start + _BLOCK_ROWS] for each in (z, y, w)))
        return sums

    base, total = math.log(w @ y) - math.log(w @ (1 - y)), w.sum()
    starts = [np.array([base, slope]) for slope in ((toward,) if fixed else (toward, 0.0))]
    here, point = min(((measure(start), start) for start in starts), key=lambda pair: pair[0][0])
    for _ in range(_MAX_ITERATIONS):
        loss, gradient, hessian = here[0], here[1:3], here[[3, 4, 4, 5]].reshape(2, 2)
        if fixed:
            step = np.array([gradient[0] / hessian[0, 0], 0.0])
        else:
            step = np.linalg.lstsq(hessian, gradient)[0].astype(np.float64)
        rounding = 1e-13 * (loss + total)
        if gradient @ step <= rounding:
            intercept, slope = point - step
            return float(intercept), float(slope)
        bound = _MAX_LOG_ODDS + abs(point[1]) * reach
        step *= min(1.0, bound / (abs(step[0]) + abs(step[1]) * reach))
        while (here := measure(point - step))[0] > loss + rounding:
            step /= 2
        point = point - step
    raise InvalidInput(
        "No logistic map fits these outcomes; send more of each class.", "not_converged"
    )


def _log_loss(point: FloatArray, z: FloatArray, y: FloatArray, w: FloatArray) -> list[float]:
    eta = point[0] + point[1] * z
    normaliser = softplus(eta)
    # Quicker than `expit`, which numpy's vector instructions do not reach.
    p = np.exp(eta - normaliser)
    residual, curvature = w * (p - y), w * np.maximum(p * (1 - p), CLIP)
    first = [residual.sum(), residual @ z]
    return [w @ (normaliser - y * eta), *first, curvature.sum(), curvature @ z, curvature * z @ z]
