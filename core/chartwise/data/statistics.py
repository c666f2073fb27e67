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
        cells = X[row]
        # Apart, the two loops are vectorised.
        for j in range(len(cells)):
            count[j] += 1.0 if cells[j] == cells[j] else 0.0
            total[j] += cells[j] if cells[j] == cells[j] else 0.0
        for j in range(len(cells)):
            cell, least, most = cells[j], low[j], high[j]
            low[j], high[j] = cell if cell < least else least, cell if cell > most else most
