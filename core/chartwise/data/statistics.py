"""What one pass over a table tells of each column."""

from typing import NamedTuple

import numpy as np

from chartwise.data.table import LARGEST_CELL
from chartwise.numerics.arrays import FloatArray
from chartwise.numerics.kernels import MATRIX, OUT_MATRIX, kernel


class ColumnStatistics(NamedTuple):
    """Of the cells that are not missing. An empty column has a mean of 0, and low above high."""

    n_filled: FloatArray
    mean: FloatArray
    low: FloatArray
    high: FloatArray

    @classmethod
    def of(cls, X: FloatArray) -> "ColumnStatistics":
        count, total, low, high = sums = np.zeros((4, X.shape[1]))
        low[:], high[:] = np.inf, -np.inf
        _scan_columns.run(X, sums)
        return cls(count, total / np.maximum(count, 1), low, high)

    @property
    def is_out_of_range(self) -> bool:
        return bool(self.low.min() < -LARGEST_CELL or self.high.max() > LARGEST_CELL)


@kernel(MATRIX, OUT_MATRIX)
def _scan_columns(X: FloatArray, sums: FloatArray) -> None:
    count, total, low, high = sums[0], sums[1], sums[2], sums[3]
    for row in range(len(X)):
        for j in range(X.shape[1]):
            cell = X[row, j]
            count[j] += 1.0 if cell == cell else 0.0
            total[j] += cell if cell == cell else 0.0
            low[j] = cell if cell < low[j] else low[j]
            high[j] = cell if cell > high[j] else high[j]
