"""What Python and the kernels pass to each other."""

from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from chartwise.numerics.arrays import AnyArray, FloatArray
from chartwise.numerics.compilation import inlined

BLOCK = 64
"""Rows in a leaf of the tree, or in a tile of the screen."""
TREE_DEPTH = 256
"""More than the depth of any tree."""

KernelName: TypeAlias = Literal["gaussian", "tricube", "epanechnikov", "triangular"]
KERNELS: tuple[KernelName, ...] = get_args(KernelName)
GAUSSIAN, TRICUBE, EPANECHNIKOV, TRIANGULAR = range(len(KERNELS))

BERNOULLI, MULTINOMIAL, GAUSSIAN_OUTCOME = range(3)
"""The outcome's family."""

# Statuses and certificates share one numbering, because a refusal is both.
STATUSES = (
    *("not_requested", "one_face", "two_faces"),
    *("converged", "constant"),
    *("tied_maxima", "multiple_faces", "corner_clearance", "distance_mismatch"),
    *("iteration_limit", "singular_hessian", "line_search_failed", "zero_weight"),
)
STATUS_NAMES = np.array(STATUSES, dtype=object)
NOT_REQUESTED, ONE_FACE, TWO_FACES, CONVERGED, CONSTANT = range(5)
TIED_MAXIMA, MULTIPLE_FACES, CORNER_CLEARANCE, DISTANCE_MISMATCH = range(5, 9)
ITERATION_LIMIT, SINGULAR_HESSIAN, LINE_SEARCH_FAILED, ZERO_WEIGHT = range(9, 13)
FIRST_FALLBACK = TIED_MAXIMA


class Index(NamedTuple):
    """Prepared training rows, each in a slot, with either a tree or a screen to search them."""

    cells: FloatArray
    """Of shape (n_leaves, n_columns, BLOCK) with a tree, and (n_rows, n_columns, 1) without."""
    rows: AnyArray
    """The training row in each slot, or -1 in a leaf's padding."""
    faces: AnyArray
    """The column of each slot's largest entry. Empty unless distances follow the surface."""
    gaps: FloatArray
    """1 minus each slot's second-largest entry."""
    children: AnyArray
    """Each node's first child, which the second follows, or ~leaf."""
    boxes: FloatArray
    """Each node's least and greatest values, of shape (n_nodes, 2, padded n_columns)."""
    screen: AnyArray
    """The rows in float32, of shape (n_tiles, n_columns, BLOCK)."""
    norms: FloatArray
    """The squared length of each row of the screen."""


class Options(NamedTuple):
    """The options that all of a model's charts share."""

    unfold: bool
    refuses_tied_rows: bool
    """Whether a neighbour with tied maxima stops unfolding, as in the published method."""
    kernel: int
    bandwidth: float
    intercept_mass: float
    max_iterations: int
    tolerance: float
    family: int
    prior_share: float
    """A class's share of the intercept's pseudo-observations."""


CHART = np.dtype(
    [("support", "i8"), ("supervised", "i8"), ("dimension", "i8"), ("ridge", "f8")], align=True
)
"""One chart to fit. Charts are listed by falling support, then directions, then dimension."""

RESULT = np.dtype(
    [
        *((name, "i4") for name in ("status", "certificate", "dimension", "iterations")),
        *((name, "f8") for name in ("score", "effective_support", "radius", "clearance")),
        *((name, "f8") for name in ("distance_error", "variance_fraction", "gradient")),
        *((name, "f8") for name in ("standard_error", "constant", "noise")),
    ],
    align=True,
)
"""What one chart says of one query, for one of the family's scores.

`constant` is the score of the local constant. `noise` is a number's deviation around the local fit.
"""


@inlined
def cell(cells: FloatArray, slot: int, column: int) -> float:
    lanes = cells.shape[2]
    value: float = cells.flat[np.uint64(position(cells, slot) + column * lanes)]
    return value


@inlined
def position(cells: FloatArray, slot: int) -> int:
    """Where a slot's first column lies in the flattened cells."""
    lane: int = slot & (cells.shape[2] - 1)
    n_columns: int = cells.shape[1]
    return (slot - lane) * n_columns + lane
