"""From a model's columns, as its schema reads them, to the numbers that it is fitted to."""

import math
from enum import IntEnum

import msgspec
import numpy as np
from numba import types

from chartwise.data.dataset import ColumnMap
from chartwise.data.levels import MIN_PUBLIC_ROWS
from chartwise.data.schema import Schema
from chartwise.data.table import LARGEST_CELL
from chartwise.numerics.arrays import BoolArray, FloatArray, IntArray, check_array
from chartwise.numerics.kernels import INDICES, MATRIX, OUT_MATRIX, VECTOR, kernel

CYCLES = {"year": 365.2425 * 86_400, "week": 7 * 86_400, "day": 86_400}
"""Each period, in seconds."""


class Rule(IntEnum):
    """How an encoded column follows from a cell x, and from its own parameters a and b."""

    LINEAR = 0
    """(x − a)·b, for a number or for elapsed time."""
    INDICATOR = 1
    """Whether x is the level a."""
    LEVEL_MEAN = 2
    """Entry a + x of the encoder's `level_means`."""
    CYCLE = 3
    """The cosine of b·x/a turns, where a is the period and b the harmonic. Its sine if b < 0."""
    MISSING = 4
    """0, where a missing cell gives 1."""


class Encoder(msgspec.Struct, frozen=True, eq=False, dict=True):
    """Each array but `level_means` has an entry for each encoded column.

    Parts come first, then the other numbers, and then what is derived.
    """

    sources: IntArray
    rules: IntArray
    parameters: FloatArray
    fills: FloatArray
    """What a missing cell gives. NaN passes it on to a model that takes it."""
    level_means: FloatArray

    def encode(self, X: FloatArray) -> FloatArray:
        Z = np.empty((len(X), len(self.sources)))
        shared = self.sources, self.rules, self.parameters, self.fills, self.level_means
        _encode_rows.run_by_rows(0.003 * Z.shape[1], np.ascontiguousarray(X), shared, (Z,))
        return Z

    def keeps(self, schema: Schema) -> bool:
        """Whether rows without missing cells stay as they are."""
        is_same = np.array_equal(self.sources, np.arange(schema.count)) and not self.rules.any()
        return is_same and bool((self.parameters == (0, 1)).all())

    def column_map(self, schema: Schema) -> ColumnMap | None:
        """None if each encoded column is the user's own."""
        n_parts, width = len(schema.positions("part")), len(self.sources)
        n_numbers = int(np.count_nonzero(schema.is_numeric))
        n_covariates = width - n_parts if n_parts else 0
        if width == n_numbers == schema.count and not n_covariates:
            return None
        return ColumnMap(
            tuple(schema.names or range(schema.count)), self.sources, n_numbers, n_covariates
        )

    def labels(self, schema: Schema) -> tuple[str, ...] | None:
        """A name for each encoded column, which shows no rare level."""
        if self.column_map(schema) is None:
            return schema.names
        labels = []
        columns = zip(self.sources.tolist(), self.rules, self.parameters.tolist(), strict=True)
        for source, rule, (a, b) in columns:
            name = f"column {source}" if schema.names is None else schema.names[source]
            if rule == Rule.INDICATOR:
                levels = schema.categories[source]
                is_public = levels.counts[int(a)] >= MIN_PUBLIC_ROWS
                name += f" = {levels.labels[int(a)]}" if is_public else f" (level {a + 1:.0f})"
            elif rule == Rule.LEVEL_MEAN:
                name += f" (outcome's mean {b:.0f})" if b else " (outcome's mean)"
            elif rule == Rule.CYCLE:
                period = next((key for key, length in CYCLES.items() if length == a), "cycle")
                name += f" ({period}, {'sine' if b < 0 else 'cosine'} {abs(b):.0f})"
            elif rule == Rule.MISSING:
                name += " (missing)"
            labels.append(name)
        return tuple(labels)

    def validate(self, schema: Schema, n_features: int, takes_missing: bool) -> None:
        check_array("sources", self.sources, (n_features,))
        check_array("rules", self.rules, (n_features,))
        check_array("parameters", self.parameters, (n_features, 2))
        check_array("fills", self.fills, (n_features,), allow_nan=takes_missing)
        check_array("level_means", self.level_means, (None,))
        if self.sources.min() < 0 or self.sources.max() >= schema.count:
            raise ValueError("an encoded column must come from one of the model's")
        if self.rules.min() < 0 or self.rules.max() > max(Rule):
            raise ValueError("an encoded column has an unknown rule")
        if schema.types is None:
            raise ValueError("an encoder needs a schema")
        for at in np.flatnonzero(self.rules).tolist():
            levels, (a, _) = schema.categories.get(self.sources[at]), self.parameters[at]
            n_levels = len(levels.labels) if levels else 0
            end = {Rule.INDICATOR: n_levels - 1, Rule.LEVEL_MEAN: len(self.level_means) - n_levels}
            if self.rules[at] in end and not (n_levels and 0 <= a <= end[self.rules[at]]):
                raise ValueError("an encoded level must be one of its category's")
            if self.rules[at] == Rule.CYCLE and not a >= 1:
                raise ValueError("a cycle needs a period")


def count_missing(X: FloatArray, was_complete: BoolArray) -> tuple[IntArray, IntArray, BoolArray]:
    """Each row's missing cells, its unseen levels, and whether training had nothing like them."""
    counts = np.zeros((len(X), 3), np.int64)
    _count_missing.run(np.ascontiguousarray(X), was_complete, counts)
    filled, unseen, novel = counts.T.copy()
    return filled, unseen, novel > 0


@kernel(MATRIX, INDICES, INDICES, MATRIX, VECTOR, VECTOR, OUT_MATRIX)
def _encode_rows(
    X: FloatArray,
    sources: IntArray,
    rules: IntArray,
    parameters: FloatArray,
    fills: FloatArray,
    level_means: FloatArray,
    Z: FloatArray,
) -> None:
    for row in range(len(X)):
        for at in range(len(sources)):
            x, a, b, rule = X[row, sources[at]], parameters[at, 0], parameters[at, 1], rules[at]
            # An unseen level is answered as missing.
            if not math.isfinite(x):
                z = fills[at]
            elif rule == Rule.LINEAR.value:
                z = min(max((x - a) * b, -LARGEST_CELL), LARGEST_CELL)
            elif rule == Rule.INDICATOR.value:
                z = 1.0 if x == a else 0.0
            elif rule == Rule.LEVEL_MEAN.value:
                z = level_means[int(a + x)]
            elif rule == Rule.CYCLE.value:
                angle = 2 * math.pi * abs(b) * (x % a / a)
                z = math.sin(angle) if b < 0 else math.cos(angle)
            else:
                z = 0.0
            Z[row, at] = z


@kernel(MATRIX, types.Array(types.boolean, 1, "C", readonly=True), types.int64[:, ::1])
def _count_missing(X: FloatArray, was_complete: BoolArray, counts: IntArray) -> None:
    for row in range(len(X)):
        for column in range(X.shape[1]):
            if math.isnan(X[row, column]):
                counts[row, 0] += 1
                counts[row, 2] += was_complete[column]
            elif math.isinf(X[row, column]):
                counts[row, 1] += 1
                counts[row, 2] += 1
