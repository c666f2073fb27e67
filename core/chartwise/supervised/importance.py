"""Permutation importance of the user's columns on held-out rows, for any kind that predicts."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import msgspec
import numpy as np
from scipy.special import stdtrit

from chartwise.data.dataset import Dataset
from chartwise.data.folds import Fold
from chartwise.errors import InvalidInput
from chartwise.numerics.arrays import BoolArray, FloatArray, IntArray

RowFunction: TypeAlias = Callable[[FloatArray], FloatArray]

_MAX_COLUMNS, _MIN_COLUMNS = 50, 5
_ROWS_FOR_ALL, _ROWS_IF_SCREENED = 200, 500
"""A small budget gives up columns before it measures them on fewer rows than these."""
_MAX_SWAPS, _MAX_REPEATS = 4000, 5
_MIN_DONOR_UNITS = 4
_SCREENED_ROWS = 2000
_BLOCK_CELLS = 2**17
_ROUNDING = 1e-11
_ALPHA = 0.05
_OVERLAP = 1.2
"""Folds train on each other's held-out rows, which multiplies the standard error by up to √2.
In simulations, this factor brings the coverage of noise to 95%."""


class ColumnImportance(msgspec.Struct, frozen=True):
    name: str | int
    loss_increase: float
    """A fold that screened the column out counts as 0, so that a fluke in one cannot lead."""
    lower: float | None
    upper: float | None
    """A 95% interval, from the rows that were measured, given two independent ones or groups."""
    n_rows: int
    """Fewer than in all, if only some folds chose the column."""


class Importance(msgspec.Struct, frozen=True):
    """How much the held-out loss grows when a column's cells come from other rows."""

    columns: tuple[ColumnImportance, ...]
    """The most important first."""
    n_rows: int
    n_columns: int
    n_tried: int
    """The columns that were measured in at least one fold."""


class _Swaps(NamedTuple):
    """Held-out rows, in the order of their folds, each with the row whose cells it takes."""

    rows: IntArray
    donors: IntArray
    weights: FloatArray
    starts: IntArray
    """Of each fold's swaps, and then their end."""


class _Answers(NamedTuple):
    """What one fold's model said."""

    swaps: slice
    columns: IntArray
    is_changed: BoolArray
    """For each column and swap."""
    before: FloatArray
    """For each swap."""
    after: FloatArray
    """For each changed cell."""


class ImportanceMeter:
    """Takes the folds one at a time, in any order, and keeps none of their tables or models.

    `targets` and `weights` run over the rows of `data`. The loss is half the Brier loss if
    `targets` has a column for each class, and the squared error if it is flat. `budget` is the
    number of rows that may be predicted in all folds together.
    """

    def __init__(
        self,
        data: Dataset,
        held_out: Sequence[IntArray],
        targets: FloatArray,
        weights: FloatArray,
        *,
        budget: int,
        seed: int,
    ) -> None:
        self._raw, n_rows = data.raw, len(data.X)
        self._targets, self._loss_factor = targets.reshape(n_rows, -1), 1 / targets.ndim
        self._weights = weights / weights.max()
        self._units = np.arange(n_rows) if data.groups is None else data.groups
        self._is_part = np.array([kind == "part" for kind in self._raw.types or ()], np.bool_)
        self._fold_of_row = np.full(n_rows, -1)
        for number, rows in enumerate(held_out):
            self._fold_of_row[rows] = number
        counted = np.flatnonzero((self._fold_of_row >= 0) & (self._weights > 0))
        self._n_tried, n_swaps = _allot(budget, len(counted), self._raw.X.shape[1])
        # Apart from the seed's plain stream, by which the folds were drawn.
        random = np.random.default_rng([seed, 1])
        self._swaps = self._draw(counted, n_swaps, len(held_out), random) if n_swaps else None
        self._answers: list[_Answers] = []

    @property
    def screens(self) -> bool:
        """Whether each fold must choose among the columns, so that `scores` are of use."""
        return bool(self._n_tried < self._raw.X.shape[1])

    def add(self, fold: Fold, predict: RowFunction, scores: FloatArray | None = None) -> None:
        """Measure one fold. `predict` takes preprocessed rows, and may abstain with NaN.

        `scores` says how much the fold's model uses each column of `fold.training`, on a scale on
        which a category's indicators add up. It must owe nothing to the held-out outcomes. Without
        it, or after a projection, columns are screened by how they go with the training outcomes.
        """
        if self._swaps is None:
            return
        number = self._fold_of_row[fold.rows[0]]
        swaps = slice(*self._swaps.starts[number : number + 2])
        rows, donors = self._swaps.rows[swaps], self._swaps.donors[swaps]
        if not len(rows):
            return
        columns = self._screen(fold, scores) if self.screens else np.arange(self._n_tried)
        cells, is_changed = self._swapped_cells(rows, donors, columns)
        is_first = np.diff(rows, prepend=-1) != 0

        def answers(rows: IntArray, columns: IntArray, cells: FloatArray) -> FloatArray:
            parts, step = [], max(_BLOCK_CELLS // self._raw.X.shape[1], 16)
            for start in range(0, len(rows), step):
                own = slice(start, start + step)
                block = self._raw.X.take(rows[own], axis=0)
                block[np.arange(len(block)), columns[own]] = cells[own]
                parts.append(predict(fold.preprocess(block)))
            return np.concatenate(parts)

        def measure(chosen: slice) -> _Answers:
            at, swap = np.nonzero(is_changed[chosen])
            originals = rows[is_first]
            # The rows as they are come first, as swaps of a cell for itself.
            said = answers(
                np.concatenate([originals, rows[swap]]),
                np.concatenate([np.zeros_like(originals), columns[chosen][at]]),
                np.concatenate([self._raw.X[originals, 0], cells[chosen][at, swap]]),
            )
            before, after = said[is_first.cumsum() - 1], said[len(originals) :]
            return _Answers(swaps, columns[chosen], is_changed[chosen], before, after)

        try:
            self._answers.append(measure(slice(None)))
        except InvalidInput:
            # A swap can leave a row that the model refuses, such as one with too few values.
            for at in range(len(columns)):
                with suppress(InvalidInput):
                    self._answers.append(measure(slice(at, at + 1)))

    def result(self, link: RowFunction = np.asarray) -> Importance | None:
        """`link` turns what `predict` gave into probabilities or predictions.

        It serves whatever is only settled after the last fold, such as a choice among candidates.
        """
        if (swaps := self._swaps) is None or not self._answers:
            return None
        n_columns = self._raw.X.shape[1]
        increases = [self._increases(each, swaps.rows[each.swaps], link) for each in self._answers]
        totals, masses = np.zeros((2, n_columns))
        for each, increase in zip(self._answers, increases, strict=True):
            totals[each.columns] += increase @ swaps.weights[each.swaps]
            masses[each.columns] += swaps.weights[each.swaps].sum()
        tried = np.flatnonzero(masses)
        means = totals / np.where(masses > 0, masses, 1)
        listed = tried[np.argsort(-totals[tried], kind="stable")[:_MAX_COLUMNS]]

        # The columns that are not listed share a last, spare row.
        place = np.full(n_columns, -1)
        place[listed] = np.arange(len(listed))
        errors = np.zeros((len(listed) + 1, len(swaps.rows)))
        is_measured = np.zeros(errors.shape, np.bool_)
        for each, increase in zip(self._answers, increases, strict=True):
            errors[place[each.columns], each.swaps] = increase - means[each.columns, None]
            is_measured[place[each.columns], each.swaps] = True
        units = self._units[swaps.rows]
        deviations = _deviations(errors[:-1] * swaps.weights, units, self._units[swaps.donors])
        is_new_row, is_new_unit = (np.diff(each, prepend=-1) != 0 for each in (swaps.rows, units))
        n_rows, n_units = (is_measured[:-1, each].sum(axis=1) for each in (is_new_row, is_new_unit))
        # The best of many look good by luck. A stricter level keeps the share of listed intervals
        # that miss within 5% (Benjamini and Yekutieli's false coverage rate).
        strict, freedom = _ALPHA * len(listed) / n_columns, np.maximum(n_units - 1, 1)
        overlap = _OVERLAP if len(swaps.starts) > 2 else 1.0
        factors = -np.minimum(stdtrit(freedom, strict / 2), overlap * stdtrit(freedom, _ALPHA / 2))
        margins = factors * np.sqrt(n_units / freedom) * deviations / masses[listed]
        estimates = totals[listed] / swaps.weights[is_measured.any(axis=0)].sum()
        lower = np.minimum(means[listed] - margins, estimates)
        upper = np.maximum(means[listed] + margins, estimates)

        names = self._raw.features or range(n_columns)
        bounds = (np.where(n_units > 1, each, np.array(None)) for each in (lower, upper))
        figures = (each.tolist() for each in (estimates, *bounds, n_rows))
        columns = tuple(map(ColumnImportance, [names[at] for at in listed.tolist()], *figures))
        n_measured = int(np.count_nonzero(is_new_row & is_measured.any(axis=0)))
        return Importance(columns, n_measured, n_columns, len(tried))

    def _draw(
        self, counted: IntArray, n_swaps: int, n_folds: int, random: np.random.Generator
    ) -> _Swaps:
        """Every row equally often or, if they are too many, a sample that favours rare outcomes."""
        rows = counted[np.lexsort((self._units[counted], self._fold_of_row[counted]))]
        weights, folds = self._weights[rows], self._fold_of_row[rows]
        if n_swaps >= len(rows):
            drawn = np.arange(len(rows)).repeat(min(n_swaps // len(rows), _MAX_REPEATS))
            drawn_weights = weights[drawn]
        else:
            shares, targets = weights / weights.sum(), self._targets[rows]
            rarity = np.abs(targets - shares @ targets).sum(axis=1)
            rarity = 1 + 2 * rarity / (shares @ rarity or 1)
            # Shuffled, so that the even steps cannot fall in with a period of the rows.
            order = random.permutation(len(rows))
            ends = np.cumsum((weights * rarity)[order])
            points = (np.arange(n_swaps) + random.random()) / n_swaps * ends[-1]
            drawn = np.sort(order[ends[:-1].searchsorted(points, "right")])
            drawn_weights = 1 / rarity[drawn]

        # A donor is held out too, so that its levels are as new to the model as the row's own.
        units = self._units[rows]
        donors = rows[_draw_donors(weights, folds, units, drawn, random)]
        n_units = np.bincount(folds, np.diff(units, prepend=-1) != 0)
        if (is_lonely := n_units[folds[drawn]] < _MIN_DONOR_UNITS).any():
            every = np.flatnonzero(self._weights)
            every = every[np.argsort(self._units[every], kind="stable")]
            own = self._units[every].searchsorted(units[drawn[is_lonely]])
            pool = self._weights[every], np.zeros_like(every), self._units[every]
            donors[is_lonely] = every[_draw_donors(*pool, own, random)]
        starts = folds[drawn].searchsorted(np.arange(n_folds + 1))
        return _Swaps(rows[drawn], donors, drawn_weights / drawn_weights.sum(), starts)

    def association(self, fold: Fold) -> FloatArray:
        """How closely the training outcomes follow each column, before any projection."""
        kept = np.delete(np.arange(len(self._weights)), fold.rows)
        sample = np.flatnonzero(self._weights[kept])
        sample = sample[:: -(-len(sample) // _SCREENED_ROWS) or 1]
        targets, weights = self._targets[kept[sample]], self._weights[kept[sample]]
        X = _unprojected(fold.training).X[sample]
        return _association(X, int(self._is_part.sum()), targets, weights)

    def _screen(self, fold: Fold, scores: FloatArray | None) -> IntArray:
        """Each fold chooses on its own training rows, as the others' include its held-out ones."""
        table = fold.training
        if scores is None or table.is_projected:
            table, scores = _unprojected(table), self.association(fold)
        if table.column_map is not None:
            sources = table.column_map.sources
            scores = np.bincount(sources, scores, self._raw.X.shape[1]).astype(np.float64)
        return np.sort(np.argpartition(-scores, self._n_tried - 1)[: self._n_tried])

    def _swapped_cells(
        self, rows: IntArray, donors: IntArray, columns: IntArray
    ) -> tuple[FloatArray, BoolArray]:
        """For each column and swap, the new cell, and whether it differs. NaN moves like a value.

        A part takes the donor's share, whatever their depths, and the row's other parts keep their
        ratios. A row without other parts stays as it is.
        """
        X = self._raw.X
        own, cells = X[rows, columns[:, None]], X[donors, columns[:, None]]
        if self._is_part.any() and (parts := self._is_part[columns]).any():
            total, donor_total = (X[each].sum(1, where=self._is_part) for each in (rows, donors))
            rest = total - own[parts]
            odds = cells[parts] / np.maximum(donor_total - cells[parts], _ROUNDING * donor_total)
            cells[parts] = np.where(rest > _ROUNDING * total, odds * rest, own[parts])
        return cells, (cells != own) & ~(np.isnan(cells) & np.isnan(own))

    def _increases(self, answers: _Answers, rows: IntArray, link: RowFunction) -> FloatArray:
        """Of the loss, for each column and swap."""

        def losses(said: FloatArray, targets: FloatArray) -> FloatArray:
            errors = link(said).reshape(targets.shape) - targets
            return np.asarray(np.einsum("rk,rk->r", errors, errors) * self._loss_factor)

        increases, targets = np.zeros(answers.is_changed.shape), self._targets[rows]
        if len(swap := np.nonzero(answers.is_changed)[1]):
            with np.errstate(over="ignore", invalid="ignore"):
                before = losses(answers.before, targets)[swap]
                change = losses(answers.after, targets.take(swap, axis=0)) - before
            is_real = np.isfinite(change) & (np.abs(change) > _ROUNDING * before)
            increases[answers.is_changed] = np.where(is_real, change, 0.0)
        return increases


def _unprojected(table: Dataset) -> Dataset:
    while table.is_projected and table.origin:
        table = table.origin.data
    return table


def _allot(budget: int, n_rows: int, n_columns: int) -> tuple[int, int]:
    """How many columns each fold tries, and on how many swaps in all."""
    if not n_rows:
        return n_columns, 0
    n_tried = n_columns
    if n_columns > _MAX_COLUMNS or budget < (n_columns + 1) * min(n_rows, _ROWS_FOR_ALL):
        affordable = budget // min(n_rows, _ROWS_IF_SCREENED) - 1
        n_tried = min(max(affordable, _MIN_COLUMNS), _MAX_COLUMNS, n_columns)
    return n_tried, min(budget // (n_tried + 1), _MAX_SWAPS)


def _draw_donors(
    weights: FloatArray,
    pools: IntArray,
    units: IntArray,
    takers: IntArray,
    random: np.random.Generator,
) -> IntArray:
    """For each taker, by weight, a row of its pool from another unit. Rows are sorted by both."""
    edges = np.concatenate([[0.0], weights.cumsum()])
    runs = np.cumsum(np.diff(units, prepend=-1) != 0)
    (first, end), (own_first, own_end) = (
        (keys.searchsorted(keys[takers]), keys.searchsorted(keys[takers], "right"))
        for keys in (pools, runs)
    )
    gap = edges[own_end] - edges[own_first]
    points = edges[first] + random.random(len(takers)) * (edges[end] - edges[first] - gap)
    points += gap * (points >= edges[own_first])
    return np.asarray((edges.searchsorted(points, "right") - 1).clip(first, end - 1))


def _deviations(errors: FloatArray, units: IntArray, donor_units: IntArray) -> FloatArray:
    """The standard deviation of each row's sum, if swaps that share a unit in any role covary."""
    scale = np.maximum(np.abs(errors).max(axis=1), 1e-300)
    errors = errors / scale[:, None]
    present, numbers = np.unique(np.concatenate([units, donor_units]), return_inverse=True)
    taken, given = (
        np.array([np.bincount(role, each, len(present)) for each in errors])
        for role in numbers.reshape(2, -1)
    )
    # A swap is in the sums of both its units, so its own square would count twice.
    variances = np.vecdot(taken + given, taken + given) - np.vecdot(errors, errors)
    return np.asarray(scale * np.sqrt(np.maximum(variances, np.vecdot(taken, taken))))


def _association(
    X: FloatArray, n_parts: int, targets: FloatArray, weights: FloatArray
) -> FloatArray:
    """How closely the targets follow each column, or its distance from its mean. Overwrites X."""
    if n_parts:
        X[:, :n_parts] = np.sqrt(X[:, :n_parts] / X[:, :n_parts].sum(axis=1, keepdims=True))
    shares = weights / weights.sum()
    if np.isnan(means := shares @ X).any():
        is_missing = np.isnan(X)
        X[is_missing] = 0
        means = shares @ X / np.maximum(shares @ ~is_missing, 1e-300)
        np.copyto(X, means, where=is_missing)
    targets = (targets - shares @ targets) * shares[:, None]
    targets /= np.abs(targets).max() or 1
    X -= means
    straight = np.square(targets.T @ X).sum(axis=0)
    np.abs(X, out=X)
    curved, distances = np.square(targets.T @ X).sum(axis=0), shares @ X
    variances = shares @ np.square(X, out=X)
    # A constant column varies by its mean's rounding.
    variances[variances <= np.square(1e-13 * means)] = np.inf
    spreads = np.maximum(variances - np.square(distances), 0.01 * variances)
    return np.asarray(np.maximum(straight / variances, curved / spreads))
