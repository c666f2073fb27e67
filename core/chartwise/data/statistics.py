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
    # Four rows at a time, as the time goes into updating the sums. The last may repeat a row.
    for row in range(0, len(X), 4):
        n_new = min(len(X) - row, 4)
        rows = X[row], X[row + min(1, n_new - 1)], X[row + min(2, n_new - 1)], X[row + n_new - 1]
        for j in range(X.shape[1]):
            n, added, least, most = count[j], total[j], low[j], high[j]
            for at, cell in enumerate((rows[0][j], rows[1][j], rows[2][j], rows[3][j])):
                is_new = (cell == cell) & (at < n_new)
                n, added = n + is_new, added + (cell if is_new else 0.0)
                least, most = cell if cell < least else least, cell if cell > most else most
            count[j], total[j], low[j], high[j] = n, added, least, most
