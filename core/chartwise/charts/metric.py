"""A learned map from a geometry's columns to coordinates in which distance says more."""

from typing import Literal, TypeAlias

import msgspec
import numpy as np

from chartwise.charts.kernels.mapping import map_rows
from chartwise.data.table import LARGEST_CELL
from chartwise.numerics.arrays import FloatArray, IntArray, check_array

MetricName: TypeAlias = Literal[
    "plain", "sparse", "linear", "relevance", "ranks", "thresholds", "whitened"
]
_ABSENT = np.empty((0, 0))


class Metric(msgspec.Struct, frozen=True, eq=False):
    """Each of `columns` passes through a rising broken line, and the results may then be mixed."""

    name: MetricName
    columns: IntArray
    knots: FloatArray | None
    """The corners of each column's line, beyond which it is level. None for a straight line."""
    levels: FloatArray
    """The line's value at each knot, or else a single column of slopes."""
    mixing: FloatArray | None = None
    """Of shape (n_coordinates, len(columns))."""

    def apply(self, prepared: FloatArray, *, mixed: bool = True) -> FloatArray:
        knots = _ABSENT if self.knots is None else self.knots
        mixing = _ABSENT if self.mixing is None or not mixed else self.mixing
        coordinates = np.empty((len(prepared), len(mixing) or len(self.columns)))
        map_rows(prepared, self.columns, knots, self.levels, mixing, coordinates)
        return coordinates

    def validate(self, n_features: int) -> None:
        # The surface search trusts that plain coordinates are the geometry's own.
        if self.name == "plain":
            raise ValueError("the plain metric has no stored map")
        check_array("columns", self.columns, (None,))
        count = len(self.columns)
        if (
            not 0 < count <= n_features
            or self.columns.min() < 0
            or self.columns.max() >= n_features
        ):
            raise ValueError("a metric's columns must be some of the model's")
        check_array("levels", self.levels, (count, 1 if self.knots is None else None))
        if self.knots is not None:
            check_array("knots", self.knots, self.levels.shape)
        if self.mixing is not None:
            check_array("mixing", self.mixing, (None, count))
            if len(self.mixing) > count:
                raise ValueError("a metric has no more coordinates than columns")
        for array in (self.knots, self.levels, self.mixing):
            if array is not None and not (array.size and np.abs(array).max() <= LARGEST_CELL):
                raise ValueError("a metric's arrays must have entries, within the permitted range")
