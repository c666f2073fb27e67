"""How far a row's log odds may lie from the truth."""

import math

import numpy as np

from chartwise.charts.family import Family
from chartwise.charts.tuning import Choice, Tuning
from chartwise.charts.view import spaced_rows
from chartwise.data.dataset import Dataset
from chartwise.numerics.arrays import FloatArray
from chartwise.preprocessing.geometry import Geometry

_NORMAL_95 = 1.959963984540054
_SAMPLE_ROWS = 300
_SEEN_DIRECTIONS = 8
"""The members' own errors allow for about this many."""
_UNSEEN_SIGNAL = 7.0
"""Over the information, the variance of log odds that could be learned and yet pass for none."""
_UNSEEN_GAIN = 2.5
"""Likewise for a summed Brier loss."""
_ATTENUATION, _MAX_ATTENUATION = 0.35, 2.5
"""Log odds that are left out flatten those that are learned (Zeger, Liang and Albert 1988)."""


def margins(spreads: FloatArray, slope: float, shared_error: float) -> FloatArray:
    """Of a 95% interval, from the charts' standard errors and the members' disagreement."""
    error, _, spread = spreads.T
    # Members differ by their biases, and share about as much bias again.
    return np.asarray(
        _NORMAL_95 * np.hypot(slope * np.sqrt(error**2 + 2 * spread**2), shared_error)
    )


def shared_error(
    choice: Choice, data: Dataset, family: Family, shares: FloatArray, has_parts: bool
) -> float:
    """The standard error that no member can see: the link's, and that of the signal left unlearned.

    If a variance V of log odds is spread over p directions, rows with information N learn the part
    V·N / (V·N + p) of it. The held-out scores show how much was learned, which gives the rest.
    `shares` are those of the classes.
    """
    assert choice.tuning is not None
    held_out = choice.held_out_scores
    information = len(data.X) * (shares**2 @ (1 - shares)) + 0.25
    variances = [
        family.focus(held_out, np.full(len(held_out), code)).var() for code in range(family.width)
    ]
    learned = shares @ variances if family.width > 1 else variances[0]
    learned += _UNSEEN_SIGNAL / information
    p = max(_count_directions(data, has_parts) - _SEEN_DIRECTIONS, 0)
    p *= _density(choice.tuning, float(shares @ (1 - shares)) / 2, len(held_out)) ** 2
    unlearned = (math.sqrt(learned**2 + 4 * learned * p / information) - learned) / 2
    unlearned *= min(1 + _ATTENUATION * unlearned, _MAX_ATTENUATION)
    return math.sqrt(1 / information + unlearned)


def _density(tuning: Tuning, constant_loss: float, n_rows: int) -> float:
    """The share of the best candidate's gain that needs no choice among the columns.

    It is small where a few columns hold the signal, which leaves little in the many others.
    """
    every = [tuning.candidates[0].loss, *(each.loss for each in tuning.global_candidates)]
    dense = [each.loss for each in tuning.candidates if each.metric in ("plain", "linear")]
    dense += [each.loss for each in tuning.global_candidates if each.name == "linear"]
    gain, best = (max(constant_loss - min(losses), 0) for losses in (dense or every, every))
    return (gain + _UNSEEN_GAIN / n_rows) / (best + _UNSEEN_GAIN / n_rows)


def _count_directions(data: Dataset, has_parts: bool) -> float:
    """Between the columns' number and their participation ratio, which slights weak ones."""
    X = spaced_rows(data.parts if has_parts else data.X, _SAMPLE_ROWS)
    Z = Geometry.learn("aitchison" if has_parts else "standardized", X).prepare(X)
    Z = Z - Z.mean(axis=0)
    products = Z @ Z.T
    # The products of different rows estimate the squared covariances without bias.
    if not (across := products[~np.eye(len(Z), dtype=np.bool_)].var()) > 0:
        return 0.0
    return math.sqrt(X.shape[1] * min(products.diagonal().mean() ** 2 / across, X.shape[1]))
