"""Applying a learned metric, each row on its own."""

import numpy as np

from chartwise.data.table import LARGEST_CELL
from chartwise.numerics.arrays import FloatArray, IntArray
from chartwise.numerics.compilation import entry_point, inlined


@entry_point
def map_rows(
    rows: FloatArray,
    columns: IntArray,
    knots: FloatArray,
    levels: FloatArray,
    mixing: FloatArray,
    coordinates: FloatArray,
) -> None:
    """Fill `coordinates`, as `Metric` describes. `knots` and `mixing` may be empty."""
    values = np.empty(len(columns))
    for row in range(len(rows)):
        for at, column in enumerate(columns):
            value = rows[row, column]
            value = _along(knots[at], levels[at], value) if len(knots) else value * levels[at, 0]
            values[at] = _bounded(value)
        for coordinate in range(coordinates.shape[1]):
            value = 0.0 if len(mixing) else values[coordinate]
            for at in range(mixing.shape[1]):
                value += mixing[coordinate, at] * values[at]
            coordinates[row, coordinate] = _bounded(value)


@inlined
def _along(knots: FloatArray, levels: FloatArray, value: float) -> float:
    passed = 0
    for knot in knots:
        passed += knot <= value
    left, right = max(passed - 1, 0), min(passed, len(knots) - 1)
    share = (value - knots[left]) / (knots[right] - knots[left])
    level: float = levels[left]
    return level + share * (levels[right] - level) if 0 < share <= 1 else level


@inlined
def _bounded(value: float) -> float:
    return min(max(value, -LARGEST_CELL), LARGEST_CELL)
