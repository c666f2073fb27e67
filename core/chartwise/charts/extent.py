"""The out-of-support check that no tuning can blind.

A member sees only the columns and directions that its metric keeps, so a row can have close
neighbours and still be unlike every training row.
"""

import math

import msgspec
import numpy as np

from chartwise.data.dataset import Dataset
from chartwise.numerics.arrays import BoolArray, FloatArray
from chartwise.numerics.kernels import MATRIX, NUMBER, OUT_FLAGS, VECTOR, kernel
from chartwise.preprocessing.geometry import Geometry
from chartwise.supervised.base import Support

_NO_COLUMNS = Support(np.empty(0), np.empty(0), 0.0)
_ROUNDING = 1e-24
"""In a squared Hellinger distance, so that equal compositions stay within a ball of no radius."""


class Extent(msgspec.Struct, frozen=True, eq=False):
    """Where the training rows lie. Each ball has its own limit, so neither can hide the other."""

    parts: Support | None
    """Of a composition, in Hellinger distance."""
    others: Support | None
    """Of the remaining columns, in standard deviations."""

    @classmethod
    def learn(cls, data: Dataset, is_compositional: bool, seed: int) -> "Extent":
        weights = data.row_weights
        if not is_compositional:
            return cls(None, Support.learn(data.X, weights, False, seed))
        parts = Support.learn(Geometry("hellinger").prepare(data.parts), weights, True, seed)
        if not data.n_covariates:
            return cls(parts, None)
        return cls(parts, Support.learn(data.X[:, -data.n_covariates :], weights, False, seed))

    def flag(self, X: FloatArray, flags: BoolArray) -> None:
        """Set the flags of the rows outside either ball, and leave the others as they are."""
        parts, others = self.parts or _NO_COLUMNS, self.others or _NO_COLUMNS
        _flag_rows.run(
            np.ascontiguousarray(X),
            parts.center,
            parts.limit + _ROUNDING,
            others.center,
            others.inverse_scale,
            others.limit,
            -math.inf if others.min_total is None else others.min_total,
            flags,
        )

    def validate(self, n_parts: int, n_others: int) -> None:
        (self.parts or _NO_COLUMNS).validate(n_parts)
        (self.others or _NO_COLUMNS).validate(n_others)


@kernel(MATRIX, VECTOR, NUMBER, VECTOR, VECTOR, NUMBER, NUMBER, OUT_FLAGS)
def _flag_rows(
    X: FloatArray,
    roots: FloatArray,
    root_limit: float,
    center: FloatArray,
    inverse_scale: FloatArray,
    limit: float,
    min_total: float,
    flags: BoolArray,
) -> None:
    """`Support.excludes` for both balls, in one call and without a prepared copy of the rows."""
    for row in range(len(X)):
        parts, others = X[row, : len(roots)], X[row, len(roots) :]
        depth = root_distance = distance = total = 0.0
        for column in range(len(parts)):
            depth += parts[column]
        for column in range(len(parts)):
            root_distance += (math.sqrt(parts[column] / depth) - roots[column]) ** 2
        for column in range(len(others)):
            distance += ((others[column] - center[column]) * inverse_scale[column]) ** 2
            total += others[column]
        flags[row] |= root_distance > root_limit or distance > limit or total < min_total
