"""Drift by column: rows counted in the training table's bins, and compared with its counts."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import msgspec
import numpy as np
from scipy.special import chdtrc, xlogy

from chartwise.data.levels import MIN_PUBLIC_ROWS, Levels
from chartwise.data.schema import UNSEEN, Schema
from chartwise.numerics.arrays import BoolArray, FloatArray, IntArray, check_array
from chartwise.numerics.compilation import entry_point

MAX_COLUMNS = 10_000
MIN_ROWS = 200
MIN_DISTANCE = 0.1
"""About that of a normal column which has moved by 0.3 standard deviations."""

# Stored counts depend on this layout.
_VALUE_BINS = 10
_ZERO = _UNSEEN = _VALUE_BINS
_MISSING = _VALUE_BINS + 1
N_BINS = _VALUE_BINS + 2

# For all columns together. The rest of 5% is left to the chi-squared approximation.
_LEVEL = 0.01
_MIN_BIN_ROWS = 5
_MIN_OWN_BIN_SHARE = 0.05
# A value must stay in its bin when it comes in single precision.
_ROUNDING = 1e-6
_MIN_SAMPLE_ROWS, _EDGE_ROWS = 500, 500
_TRAINING_CELLS, _BATCH_CELLS = 2**19, 2**17


class ColumnDrift(msgspec.Struct, frozen=True):
    """How far one of the user's columns is from the training table's."""

    name: str
    distance: float
    """The Hellinger distance over the training bins: 0 if alike, and 1 if they share no bin."""
    drifting: bool
    """The distance is over 0.1 on at least 200 rows, and more than chance would explain."""


@dataclass(frozen=True)
class Counts:
    """Rows by column and bin. Those of several batches add up."""

    cells: FloatArray
    """Of shape (n_columns, N_BINS). A row that was sampled counts for those that it stands for."""
    n_rows: int
    squared_weights: float

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.cells + other.cells,
            self.n_rows + other.n_rows,
            self.squared_weights + other.squared_weights,
        )

    @property
    def effective_rows(self) -> float:
        """Kish's effective sample size."""
        return self.n_rows**2 / self.squared_weights


@dataclass(frozen=True)
class Reference:
    """What counts are compared with. It holds no value or level of the training table."""

    names: tuple[str, ...]
    shares: FloatArray
    """Of shape (n_columns, N_BINS)."""
    effective_rows: FloatArray
    """How many independent training rows each column's shares are worth."""

    def compare(self, counts: Counts) -> list[ColumnDrift]:
        """The drifting columns and then the others, each by falling distance.

        The G-test of two samples allows for the training table's own sampling error, which no
        amount of traffic reduces.
        """
        expected, observed = self.shares, counts.cells / counts.cells.sum(axis=1, keepdims=True)
        distances = np.sqrt(np.square(np.sqrt(expected) - np.sqrt(observed)).sum(axis=1) / 2)
        m, n = self.effective_rows[:, None], counts.effective_rows
        pooled = (m * expected + n * observed) / (m + n)
        freedom = np.maximum(np.count_nonzero(pooled, axis=1) - 1, 1)
        pooled[pooled == 0] = 1
        terms = m * xlogy(expected, expected / pooled) + n * xlogy(observed, observed / pooled)
        p_values = chdtrc(freedom, np.maximum(2 * terms.sum(axis=1), 0))
        drifting = (p_values < _LEVEL / len(self.names)) & (distances > MIN_DISTANCE)
        drifting &= counts.n_rows >= MIN_ROWS
        return [
            ColumnDrift(self.names[at], min(float(distances[at]), 1.0), bool(drifting[at]))
            for at in np.lexsort((-distances, ~drifting)).tolist()
        ]


class TrainingBins(msgspec.Struct, frozen=True, eq=False, dict=True):
    """The bins of the watched columns. The edges are training values, so they are never shown."""

    columns: IntArray
    """Positions in the schema."""
    is_part: BoolArray
    """For every column of the schema. A part is binned as its share of the row's parts."""
    edges: FloatArray
    """A number's bin is how many of its column's edges it exceeds. Zero has a bin of its own."""
    level_starts: IntArray
    """Where a category's levels start in `level_bins`. −1 for other columns."""
    level_bins: IntArray
    counts: IntArray
    """The training rows, or a sample of them, by column and bin."""
    n_units: Annotated[int, msgspec.Meta(ge=1)]
    """How many of those are independent: rows of one group count once."""

    @classmethod
    def learn(
        cls, schema: Schema, X: FloatArray, is_compositional: bool, n_groups: int | None = None
    ) -> "TrainingBins":
        """From the training rows, as the schema reads them."""
        is_part = np.full(schema.count, is_compositional and schema.types is None)
        is_part[schema.positions("part")] = True
        random = np.random.default_rng(0)
        X = _sample(X, max(_TRAINING_CELLS // schema.count, _MIN_SAMPLE_ROWS), random)
        few, columns = _sample(X, _EDGE_ROWS, random), np.arange(schema.count)
        if schema.count > MAX_COLUMNS:
            n_empty = np.count_nonzero((few == 0) | np.isnan(few), axis=0) * schema.is_numeric
            columns = np.sort(np.argsort(n_empty, kind="stable")[:MAX_COLUMNS])
        values = few.T[columns]
        if is_part.any():
            totals = np.nansum(few[:, is_part], axis=1)
            values[is_part[columns]] /= np.where(totals > 0, totals, 1)
        edges = _quantile_edges(values)
        # Time moves on, so a date is out of place only if it is earlier than any in training.
        for at in np.flatnonzero(np.isin(columns, schema.positions("date"))):
            edges[at] = np.finfo(np.float64).max
            edges[at, 0] = np.fmin.reduce(X[:, columns[at]], initial=edges[at, 0]) - 1
        level_starts, level_bins, is_single = np.full(len(columns), -1), list[int](), list[bool]()
        for at in np.flatnonzero(np.isin(columns, schema.positions("category"))):
            levels = schema.categories[int(columns[at])]
            level_starts[at] = len(level_bins)
            level_bins += _level_bins(levels)
            is_single += (levels.counts == 1).tolist()
        bins = np.array(level_bins, np.int64)
        # Had a row been new, a level that it alone has would have been unseen (Good-Turing).
        as_if_new = np.where(np.array(is_single, np.bool_), _UNSEEN, bins)
        counts = _count(X, columns, is_part, edges, level_starts, as_if_new)
        n_units = min(len(X), n_groups or len(X))
        return cls(columns, is_part, edges, level_starts, bins, counts, n_units)

    def count(self, X: FloatArray) -> Counts:
        """Rows as the schema reads them. A large batch is sampled, which bounds the cost."""
        n_rows = len(X)
        if n_rows > (most := max(_BATCH_CELLS // X.shape[1], _MIN_SAMPLE_ROWS)):
            X = _sample(X, most, np.random.default_rng(n_rows))
        cells = _count(
            X, self.columns, self.is_part, self.edges, self.level_starts, self.level_bins
        )
        weight = n_rows / max(len(X), 1)
        return Counts(np.multiply(cells, weight, dtype=np.float64), n_rows, n_rows * weight)

    def reference(self, schema: Schema) -> Reference:
        names = schema.names or range(schema.count)
        # The share of unseen levels is known less well than a share that was counted.
        is_estimated = (self.level_starts >= 0) & (self.counts[:, _UNSEEN] > 0)
        return Reference(
            tuple(str(names[at]) for at in self.columns.tolist()),
            self._shares,
            self.n_units / np.where(is_estimated, 2.0, 1.0),
        )

    def validate(self, schema: Schema) -> None:
        check_array("columns", self.columns, (None,))
        n_columns = len(self.columns)
        check_array("is_part", self.is_part, (schema.count,))
        check_array("edges", self.edges, (n_columns, _VALUE_BINS - 1))
        check_array("level_starts", self.level_starts, (n_columns,))
        check_array("level_bins", self.level_bins, (None,))
        check_array("counts", self.counts, (n_columns, N_BINS))
        if not 0 < n_columns <= MAX_COLUMNS or not _are_within(self.columns, schema.count):
            raise ValueError("its bins are not those of its columns")
        if (self.edges[:, 1:] < self.edges[:, :-1]).any():
            raise ValueError("the edges of its bins must ascend")
        n_levels = 0
        for column, start in zip(self.columns.tolist(), self.level_starts.tolist(), strict=True):
            levels = schema.categories.get(column)
            if start != (-1 if levels is None else n_levels):
                raise ValueError("exactly the categories have bins of levels")
            n_levels += 0 if levels is None else len(levels.labels)
        if len(self.level_bins) != n_levels or not _are_within(self.level_bins, _VALUE_BINS):
            raise ValueError("every level needs a bin")
        if not _are_within(self.counts, 2**40) or not self.counts.any(axis=1).all():
            raise ValueError("its bins must hold rows")

    @cached_property
    def _shares(self) -> FloatArray:
        return np.asarray(self.counts / self.counts.sum(axis=1, keepdims=True))


def _are_within(values: IntArray, stop: int) -> bool:
    return bool(((values >= 0) & (values < stop)).all())


def _sample(X: FloatArray, n_rows: int, random: np.random.Generator) -> FloatArray:
    if len(X) <= n_rows:
        return X
    return X[np.sort(random.choice(len(X), n_rows, replace=False, shuffle=False))]


def _quantile_edges(values: FloatArray) -> FloatArray:
    """For each row of `values`, which is overwritten, up to ten bins of its nonzero numbers."""
    values[values == 0] = np.nan
    values.sort(axis=1)
    n_values = np.count_nonzero(~np.isnan(values), axis=1)[:, None]
    n_bins, steps = np.clip(n_values // _MIN_BIN_ROWS, 1, _VALUE_BINS), np.arange(1, _VALUE_BINS)
    ranks = np.clip(steps * n_values // n_bins - 1, 0, values.shape[1] - 1)
    quantiles = np.where(steps < n_bins, np.take_along_axis(values, ranks, axis=1), np.nan)
    # A value that spans two quantiles gets a bin to itself, so that a move either way shows.
    sides = np.ones(quantiles.shape)
    sides[:, :-1][quantiles[:, :-1] == quantiles[:, 1:]] = -1
    edges = quantiles + sides * _ROUNDING * np.abs(quantiles)
    return np.sort(np.where(np.isnan(edges), np.finfo(np.float64).max, edges), axis=1)


def _level_bins(levels: Levels) -> list[int]:
    """Frequent levels have a bin each, and the rest share the others by a hash.

    Bins that were filled by rank would hold the levels that chance had favoured in training.
    """
    if len(levels.labels) <= _VALUE_BINS:
        return list(range(len(levels.labels)))
    least = max(_MIN_OWN_BIN_SHARE * levels.counts.sum(), MIN_PUBLIC_ROWS)
    n_own = min(int(np.count_nonzero(levels.counts >= least)), _VALUE_BINS - 1)
    hashes = (zlib.crc32(label.encode(errors="replace")) for label in levels.labels[n_own:])
    return [*range(n_own), *(n_own + each % (_VALUE_BINS - n_own) for each in hashes)]


def _count(
    X: FloatArray,
    columns: IntArray,
    is_part: BoolArray,
    edges: FloatArray,
    level_starts: IntArray,
    level_bins: IntArray,
) -> IntArray:
    if X.dtype != np.float64 or not X.flags.carray:
        # Any other type of array would be compiled for anew.
        X = np.array(X, dtype=np.float64, order="C")
    counts = np.zeros((len(columns), N_BINS), np.int64)
    totals, values = np.empty((2, len(X)))
    _count_cells(X, columns, is_part, edges, level_starts, level_bins, totals, values, counts)
    return counts


@entry_point
def _count_cells(
    X: FloatArray,
    columns: IntArray,
    is_part: BoolArray,
    edges: FloatArray,
    level_starts: IntArray,
    level_bins: IntArray,
    totals: FloatArray,
    values: FloatArray,
    counts: IntArray,
) -> None:
    n_rows, width = X.shape
    n_parts = 0
    for column in range(width):
        n_parts += is_part[column]
    for row in range(n_rows if n_parts else 0):
        total = 0.0
        for column in range(width):
            total += X[row, column] if is_part[column] and X[row, column] > 0 else 0.0
        totals[row] = total if total > 0 else 1.0
    for at in range(len(columns)):
        column, start = columns[at], level_starts[at]
        if start >= 0:
            for row in range(n_rows):
                cell = X[row, column]
                if cell != cell:
                    counts[at, _MISSING] += 1
                else:
                    counts[at, _UNSEEN if cell == UNSEEN else level_bins[start + int(cell)]] += 1
            continue
        # On a copy of the column, each count is one vectorised pass.
        for row in range(n_rows):
            values[row] = X[row, column]
        if is_part[column]:
            for row in range(n_rows):
                values[row] /= totals[row]
        n_zero = n_missing = 0
        for row in range(n_rows):
            n_zero += values[row] == 0
            n_missing += values[row] != values[row]
        counts[at, _ZERO], counts[at, _MISSING] = n_zero, n_missing
        n_left = n_rows - n_zero - n_missing
        for step in range(_VALUE_BINS - 1):
            edge, n_above = edges[at, step], 0
            for row in range(n_rows):
                n_above += values[row] > edge
            n_above -= n_zero if edge < 0 else 0
            counts[at, step], n_left = n_left - n_above, n_above
        counts[at, _VALUE_BINS - 1] = n_left
