"""The paired difference in Brier loss between two sets of probabilities."""

import math

import msgspec
import numpy as np
from scipy.special import stdtrit

from chartwise.numerics.arrays import FloatArray, IntArray


class BrierDifference(msgspec.Struct, frozen=True):
    n: int
    """The pairs that both answered."""
    brier: float | None = None
    brier_against: float | None = None
    difference: float | None = None
    """`brier` − `brier_against`. Below 0, the first is better."""
    lower: float | None = None
    upper: float | None = None
    """A 95% interval for the difference, given two independent pairs or groups."""


def brier_difference(
    p: FloatArray, against: FloatArray, y: FloatArray, groups: IntArray | None = None
) -> BrierDifference:
    """Compare on the rows where neither abstains. Rows of a group count as one cluster."""
    both = ~(np.isnan(p) | np.isnan(against))
    if not both.any():
        return BrierDifference(0)
    groups = None if groups is None else groups[both]
    return loss_difference((p - y)[both] ** 2, (against - y)[both] ** 2, groups)


def top_label_losses(p: FloatArray, right: FloatArray, n_classes: int) -> FloatArray:
    """Half the Brier loss over all classes, with what the top label leaves shared out evenly.

    The top label's own loss cannot rank models: one that knows nothing is seldom right, says so,
    and loses little. With two classes, the two losses are the same.

    >>> top_label_losses(np.array([0.5, 0.5]), np.array([1.0, 0.0]), 3).tolist()
    [0.1875, 0.4375]
    """
    other = (1 - p) / (n_classes - 1)
    of_truth = right * p + (1 - right) * other
    return (1 + p**2 + (1 - p) * other) / 2 - of_truth


def loss_difference(
    losses: FloatArray, against: FloatArray, groups: IntArray | None = None, level: float = 0.95
) -> BrierDifference:
    """The same, from each row's two losses, as when two models' top labels differ."""
    n, difference = len(losses), float(np.mean(losses - against))
    result = BrierDifference(n, float(losses.mean()), float(against.mean()), difference)
    deviations = losses - against - difference
    if groups is not None:
        cluster = np.unique(groups, return_inverse=True)[1]
        deviations = np.bincount(cluster, deviations).astype(np.float64)
    if (units := len(deviations)) < 2:
        return result
    error = math.sqrt(deviations @ deviations * units / (units - 1)) / n
    margin = float(stdtrit(units - 1, (1 + level) / 2)) * error
    return msgspec.structs.replace(result, lower=difference - margin, upper=difference + margin)
