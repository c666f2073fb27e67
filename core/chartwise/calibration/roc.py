"""The ROC curve, and the interval for the area under it."""

import math
from typing import Annotated

import msgspec
import numpy as np
from scipy.special import expit, stdtrit

from chartwise.calibration.curve import Pooled
from chartwise.numerics.arrays import FloatArray, IntArray

_MAX_POINTS = 101
_TAIL = 0.025
# Below this effective number of rows or groups, a class has no spread to measure.
_MIN_UNITS = 1.5


class Roc(msgspec.Struct, frozen=True):
    """At most 101 points of the ROC curve, from (0, 0) to (1, 1)."""

    false_positive_rate: tuple[float, ...]
    true_positive_rate: tuple[float, ...]
    threshold: Annotated[
        tuple[float | None, ...],
        msgspec.Meta(description="The least probability that counts as positive. Null at (0, 0)."),
    ]


def roc_curve(pooled: Pooled) -> Roc:
    """Points evenly spaced along the curve, and the one farthest above the diagonal."""
    false, true = (np.cumsum(mass[::-1]) for mass in (pooled.negatives, pooled.positives))
    false, true = false / false[-1], true / true[-1]
    shown = np.arange(len(true))
    if len(shown) >= _MAX_POINTS:
        spaced = (false + true).searchsorted(np.linspace(0, 2, _MAX_POINTS - 1)[1:])
        shown = np.union1d(spaced, [(true - false).argmax()])
    thresholds = pooled.p[::-1][shown].tolist()
    return Roc((0.0, *false[shown].tolist()), (0.0, *true[shown].tolist()), (None, *thresholds))


def auc_interval(
    auc: float, pooled: Pooled, y: FloatArray, weights: FloatArray, groups: IntArray | None
) -> tuple[float, float] | None:
    """A 95% interval, from the rows that were pooled. None if a class has a single row or group.

    The variance is that of DeLong et al. (1988), summed within groups as by Obuchowski (1997),
    and the interval is formed on the logit scale. Weights are taken for sampling weights.
    """
    cluster = None if groups is None else np.unique(groups, return_inverse=True)[1]

    def by_unit(values: FloatArray) -> FloatArray:
        return values if cluster is None else np.asarray(np.bincount(cluster, values), np.float64)

    influences, n_units = [], math.inf
    for mass, placements in (
        (weights * y, _share_below(pooled.negatives)),
        (weights * (1 - y), 1 - _share_below(pooled.positives)),
    ):
        shares = mass / mass.sum()
        unit_shares = by_unit(shares)
        if (n_units := min(n_units, 1 / float(unit_shares @ unit_shares))) < _MIN_UNITS:
            return None
        # Each unit pulls the mean toward itself. With equal shares, this is n / (n − 1).
        deviations = by_unit(shares * (pooled.by_row(placements) - auc))
        influences.append(deviations / np.sqrt(1 - unit_shares))
    lower = upper = auc
    if 0 < auc < 1:
        error = float(np.linalg.norm(np.add(*influences))) / (auc * (1 - auc))
        margin = float(stdtrit(n_units - 1, 1 - _TAIL)) * error
        lower, upper = expit(math.log(auc / (1 - auc)) + np.array([-margin, margin])).tolist()
    # The variance vanishes as the classes separate. But this share of the rarer class could be
    # ranked at random, and the sample still have none of it.
    unseen = 1 - _TAIL ** (1 / n_units)
    return min(lower, auc, 1 - unseen / 2), max(upper, auc, unseen / 2)


def _share_below(mass: FloatArray) -> FloatArray:
    """Ties count half."""
    return np.asarray((np.cumsum(mass) - mass / 2) / mass.sum())
