"""Which columns move a row's log odds most, and how steeply."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chartwise.charts.stacking import MEMBER_LOG_ODDS
from chartwise.charts.view import LiveView, spaced_rows
from chartwise.data.dataset import ColumnMap
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray
from chartwise.preprocessing.geometry import proportions

_MAX_CONTRASTS = 16
"""Each costs one more prediction."""
_EXPLAINED_COLUMNS = 5
_MODE_SAMPLE = 1000
_STEP = 1e-7
_MIN_RELATIVE_STEP = 1e-12


class Explanation(NamedTuple):
    """Of the members' mean log odds, with a row for each query."""

    columns: IntArray
    effects: FloatArray
    """For a number, per standard deviation, as each member's view prepares it.

    A cell that holds its column's mode may count for less: see `_Modes`.

    For a category or a date, what the row gains by its own value, against an average one.
    Likewise for a number that is missing, if that has a flag.
    """
    slopes: FloatArray
    """Per unit of a number as it was sent, and otherwise NaN. A part's unit is the row's total."""


class _Modes(NamedTuple):
    """The values that most training rows share, as a rare taxon's 0 is.

    Such a column's deviation is owed to a few other rows, and a log-ratio at 0 moves only with the
    other parts. So its slope says little about a row that holds the mode.
    """

    values: FloatArray
    steps: FloatArray
    """How many deviations from the mean each value can lie (Cantelli's bound), up to 1."""

    @classmethod
    def of(cls, X: FloatArray, n_parts: int) -> "_Modes":
        # A value that most rows share is their median. Of parts, only 0 means the same in each row.
        sample = np.sort(spaced_rows(X, _MODE_SAMPLE), axis=0)
        values = sample[len(sample) // 2].copy()
        values[:n_parts] = 0
        shares = np.maximum((values == X).mean(axis=0), 0.5)
        return cls(values, np.sqrt((1 - shares) / shares))


class Explainer:
    def __init__(
        self,
        views: Sequence[LiveView],
        X: FloatArray,
        y: FloatArray,
        columns: ColumnMap,
        n_parts: int,
        *,
        discounts_modes: bool,
    ) -> None:
        rows = spaced_rows(X)
        modes = _Modes.of(rows, n_parts) if discounts_modes else None
        self._modes = modes if modes and modes.steps.min() < 1 else None
        self._views, self._columns, self._n_parts = views, columns, n_parts
        self._steps = _STEP * rows.std(axis=0)
        if n_parts:
            self._steps[:n_parts] = _STEP * proportions(rows[:, :n_parts]).std(axis=0)
        self._deviations = [live.view.unmixed(rows).std(axis=0) for live in views]
        self._as_number = np.full(len(columns.names), -1)
        self._as_number[columns.sources[: columns.n_numbers]] = np.arange(columns.n_numbers)
        # A number's flag for a missing cell is held against that cell's being there.
        self._usual = np.where(self._as_number[columns.sources] < 0, rows.mean(axis=0), 0.0)
        self._contrasted = _most_related(rows, spaced_rows(y), columns)

    def __call__(self, X: FloatArray, first_row: int) -> tuple[list[AnyArray], Explanation]:
        """Each view's results, and their explanation."""
        local, results, planes = np.zeros(X.shape), [], []
        for live, deviations in zip(self._views, self._deviations, strict=True):
            weights, metric = [member.weight for member in live.view.members], live.view.metric
            queries = live.view.coordinates(X, first_row)
            fitted, slopes = live.atlas.fit_with_slopes(live.plan, queries, weights)
            results.append(fitted)
            planes.append((queries, slopes))
            if metric is not None and metric.mixing is not None:
                slopes = np.einsum("rc,cj->rj", slopes, metric.mixing)
            local[:, slice(None) if metric is None else metric.columns] += slopes * deviations
        if self._modes is not None:
            local *= np.where(self._modes.values == X, self._modes.steps, 1.0)
        is_contrast = np.tile(self._as_number < 0, (len(X), 1))
        effects = np.where(is_contrast, 0.0, local.take(self._as_number, axis=1))
        # A row's neighbours mostly share its level, so no local slope shows what that does.
        for source, derived in self._contrasted.items():
            usual = X.copy()
            usual[:, derived] = self._usual[derived]
            others = [live.fit(usual, first_row, True) for live in self._views]
            is_contrast[:, source] |= (usual != X).any(axis=1)
            gains = self._log_odds(results) - self._log_odds(others)
            effects[:, source] = np.where(is_contrast[:, source], gains, effects[:, source])
        columns = np.argsort(-np.abs(effects), axis=1, kind="stable")[:, :_EXPLAINED_COLUMNS].copy()
        effects, numbers = np.take_along_axis(effects, columns, axis=1), self._as_number[columns]
        slopes = np.column_stack([self._slopes(X, each.clip(0), planes) for each in numbers.T])
        slopes[np.take_along_axis(is_contrast, columns, axis=1)] = np.nan
        return results, Explanation(columns, effects, np.where(effects == 0, 0.0, slopes))

    def _log_odds(self, results: list[AnyArray]) -> FloatArray:
        total = np.zeros(len(results[0]))
        for live, fitted in zip(self._views, results, strict=True):
            for member, log_odds in zip(live.view.members, fitted["log_odds"].T, strict=True):
                total += member.weight * log_odds.clip(-MEMBER_LOG_ODDS, MEMBER_LOG_ODDS)
        return total

    def _slopes(
        self, X: FloatArray, columns: IntArray, planes: list[tuple[FloatArray, FloatArray]]
    ) -> FloatArray:
        """Along one column of each row, with the local fits held as they are.

        A small step upwards serves every geometry and metric, also at their corners and zeros.
        """
        cells = np.arange(len(X)), columns
        units = np.where(columns < self._n_parts, X[:, : self._n_parts].sum(axis=1), 1.0)
        moved = X.copy()
        moved[cells] += np.maximum(self._steps[columns] * units, _MIN_RELATIVE_STEP * abs(X[cells]))
        rise = sum(
            ((live.view.coordinates(moved) - queries) * slopes).sum(axis=1)
            for live, (queries, slopes) in zip(self._views, planes, strict=True)
        )
        run = (moved[cells] - X[cells]) / units
        steepness: FloatArray = np.divide(rise, run, out=np.zeros(len(X)), where=run > 0)
        return steepness


def _most_related(X: FloatArray, y: FloatArray, columns: ColumnMap) -> dict[int, IntArray]:
    """The user's columns whose derived ones most follow the outcome, each with those."""
    first = columns.n_numbers
    derived, sources = X[:, first:], columns.sources[first:]
    squares = ((y - y.mean()) @ derived) ** 2 / np.maximum(derived.var(axis=0), 1e-300)
    strength = np.bincount(sources, squares)
    ranked = sorted(set(sources.tolist()), key=lambda source: -strength[source])
    return {source: first + np.flatnonzero(sources == source) for source in ranked[:_MAX_CONTRASTS]}
