"""How far a row's log odds may lie from the truth."""

import math

import numpy as np

from chartwise.charts.family import Family
from chartwise.charts.view import spaced_rows
from chartwise.data.dataset import Dataset
from chartwise.numerics.arrays import FloatArray
from chartwise.preprocessing.geometry import Geometry

_NORMAL_95 = 1.959963984540054
_SAMPLE_ROWS = 300
_SEEN_DIRECTIONS = 8
"""The members' own errors allow for about this many."""
_UNSEEN_SIGNAL = 4.0
"""Over the information, the variance of log odds that could be learned and yet pass for none."""


def margins(spreads: FloatArray, slope: float, shared_error: float) -> FloatArray:
    """Of a 95% interval, from the charts' standard errors and the members' disagreement."""
    error, _, spread = spreads.T
    # Members differ by their biases, and share about as much bias again.
    return np.asarray(
        _NORMAL_95 * np.hypot(slope * np.sqrt(error**2 + 2 * spread**2), shared_error)
    )


def shared_error(data: Dataset, family: Family, held_out: FloatArray, has_parts: bool) -> float:
    """The standard error that no member can see: the link's, and that of the signal left unlearned.

    If a variance V of log odds is spread over p directions, rows with information N learn the part
    V·N / (V·N + p) of it. The held-out scores show how much was learned, which gives the rest.
    """
    assert data.y is not None
    shares = family.class_shares(data.y, data.weights)
    information = len(data.y) * (shares**2 @ (1 - shares)) + 0.25
    p = max(_count_directions(data, has_parts) - _SEEN_DIRECTIONS, 0)
    each_class = (np.full(len(held_out), code) for code in range(family.width))
    variances = [family.focus(held_out, code).var() for code in each_class]
    learned = (
        shares @ variances if family.width > 1 else variances[0]
    ) + _UNSEEN_SIGNAL / information
    unlearned = (math.sqrt(learned**2 + 4 * learned * p / information) - learned) / 2
    return math.sqrt(1 / information + unlearned)


def _count_directions(data: Dataset, has_parts: bool) -> float:
    """The participation ratio of the standardised columns, from the products of different rows."""
    X = spaced_rows(data.parts if has_parts else data.X, _SAMPLE_ROWS)
    Z = Geometry.learn("aitchison" if has_parts else "standardized", X).prepare(X)
    Z = Z - Z.mean(axis=0)
    products = Z @ Z.T
    across = products[~np.eye(len(Z), dtype=np.bool_)].var()
    return float(min(products.diagonal().mean() ** 2 / across, X.shape[1])) if across > 0 else 0.0
