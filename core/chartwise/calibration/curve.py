"""The isotonic reliability curve, and the band that a calibrated model's curve stays in."""

from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from chartwise.numerics.arrays import BoolArray, FloatArray, IntArray

_MAX_POINTS = 101
_MAX_CELLS = 500
_RESAMPLES = 200


class Curve(msgspec.Struct, frozen=True):
    """At most 101 points. `lower` and `upper` are a pointwise 95% band under calibration."""

    predicted: tuple[float, ...]
    observed: tuple[float, ...]
    lower: tuple[float, ...]
    upper: tuple[float, ...]


@dataclass(frozen=True)
class Pooled:
    """Pairs in ascending order of p, with equal p pooled."""

    p: FloatArray
    y: FloatArray
    """The weighted mean outcome."""
    weight: FloatArray
    squared_weight: FloatArray
    order: IntArray
    """Sorts the pairs by p."""
    is_first: BoolArray
    """Of the sorted pairs, those whose p is new."""

    @classmethod
    def of(cls, p: FloatArray, y: FloatArray, weights: FloatArray) -> "Pooled":
        order = np.argsort(p)
        p, y, weights = p[order], y[order], weights[order]
        sums = [weights, weights * y, weights**2]
        if not (is_first := np.diff(p, prepend=-1.0) != 0).all():
            starts = np.flatnonzero(is_first)
            p, sums = p[starts], [np.add.reduceat(values, starts) for values in sums]
        return cls(p, sums[1] / sums[0], sums[0], sums[2], order, is_first)

    @cached_property
    def positives(self) -> FloatArray:
        return self.weight * self.y

    @cached_property
    def negatives(self) -> FloatArray:
        return self.weight * (1 - self.y)

    def by_row(self, values: FloatArray) -> FloatArray:
        """From a value for each pool, one for each pair, in the order in which they came."""
        spread = np.empty(len(self.order))
        spread[self.order] = values[np.cumsum(self.is_first) - 1]
        return spread

    def auc(self) -> float | None:
        """The area under the ROC curve. None if the outcomes have a single class."""
        positives, negatives = self.positives, self.negatives
        if not (positives.any() and negatives.any()):
            return None
        ranked_below = np.cumsum(negatives) - negatives / 2
        return min(float(positives / positives.sum() @ ranked_below / negatives.sum()), 1.0)


def isotonic(y: FloatArray, weights: FloatArray) -> FloatArray:
    from scipy.optimize import isotonic_regression

    return isotonic_regression(y, weights=weights).x


def reliability_curve(pooled: Pooled, fitted: FloatArray) -> Curve:
    """Thin the isotonic fit, and find its band by drawing outcomes from the probabilities.

    Neighbouring probabilities are drawn together in cells, so the cost does not grow with n.
    """
    starts = _thinned_indices(pooled.p, _MAX_CELLS)
    weight = np.add.reduceat(pooled.weight, starts)
    predicted, observed = (
        np.clip(np.add.reduceat(pooled.weight * values, starts) / weight, 0, 1)
        for values in (pooled.p, fitted)
    )
    squared_weight = np.maximum(np.add.reduceat(pooled.squared_weight, starts), 1e-300)
    trials = np.maximum(np.rint(weight**2 / squared_weight), 1).astype(np.int64)
    draws = np.random.default_rng(0).binomial(trials, predicted, (_RESAMPLES, len(starts)))
    # Lifting each resample clear of the one before lets a single pass fit them all.
    lift = 2.0 * np.arange(_RESAMPLES)[:, None]
    lifted = isotonic((draws / trials + lift).ravel(), np.tile(weight, _RESAMPLES))
    shown = _thinned_indices(predicted, _MAX_POINTS)
    curves = np.clip(lifted.reshape(draws.shape) - lift, 0, 1)[:, shown]
    lower, upper = np.quantile(curves, [0.025, 0.975], axis=0).round(12)
    return Curve(*(tuple(v.tolist()) for v in (predicted[shown], observed[shown], lower, upper)))


def _thinned_indices(ascending: FloatArray, max_count: int) -> IntArray:
    """Positions, half evenly spaced by rank and half by value, so that sparse tails show too."""
    if len(ascending) <= max_count:
        return np.arange(len(ascending))
    by_rank = np.linspace(0, len(ascending) - 1, max_count // 2).astype(np.int64)
    values = np.linspace(ascending[0], ascending[-1], max_count // 2, endpoint=False)
    return np.union1d(by_rank, np.searchsorted(ascending, values))
