"""Which columns move a row's log odds most, and how steeply."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chartwise.charts.view import LiveView, spaced_rows
from chartwise.data.dataset import ColumnMap
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray
from chartwise.preprocessing.geometry import proportions

_EXPLAINED_COLUMNS = 5
_STEP = 1e-7
_LEAST_RELATIVE_STEP = 1e-12


class Explanation(NamedTuple):
    """Of the members' mean log odds, with a row for each query."""

    columns: IntArray
    effects: FloatArray
    """For a number, per standard deviation, as each member's view prepares it.

    For a category, a date or a missing cell, that of the row's own value against the average.
    """
    slopes: FloatArray
    """Per unit of a number as it was sent, and otherwise NaN. A part's unit is the row's total."""


class Explainer:
    def __init__(
        self, views: Sequence[LiveView], X: FloatArray, columns: ColumnMap, n_parts: int
    ) -> None:
        rows = spaced_rows(X)
        self._views, self._columns, self._n_parts = views, columns, n_parts
        self._steps = _STEP * rows.std(axis=0)
        if n_parts:
            self._steps[:n_parts] = _STEP * proportions(rows[:, :n_parts]).std(axis=0)
        unmixed = (live.view.unmixed(rows) for live in views)
        self._moments = [(each.mean(axis=0), each.std(axis=0)) for each in unmixed]
        self._as_number = np.full(len(columns.names), -1)
        self._as_number[columns.sources[: columns.n_numbers]] = np.arange(columns.n_numbers)

    def __call__(self, X: FloatArray, first_row: int) -> tuple[list[AnyArray], Explanation]:
        """Each view's results, and their explanation."""
        effects, results, planes = np.zeros(X.shape), [], []
        for live, (means, deviations) in zip(self._views, self._moments, strict=True):
            weights, metric = [member.weight for member in live.view.members], live.view.metric
            queries = live.view.coordinates(X, first_row)
            fitted, slopes = live.atlas.fit_with_slopes(live.plan, queries, weights)
            results.append(fitted)
            planes.append((queries, slopes))
            if metric is not None and metric.mixing is not None:
                slopes = np.einsum("rc,cj->rj", slopes, metric.mixing)
            used = np.arange(X.shape[1]) if metric is None else metric.columns
            if (is_derived := used >= self._columns.n_numbers).any():
                deviations = np.where(is_derived, live.view.unmixed(X) - means, deviations)
            effects[:, slice(None) if metric is None else used] += slopes * deviations
        effects = self._by_source(effects)
        columns = np.argsort(-np.abs(effects), axis=1, kind="stable")[:, :_EXPLAINED_COLUMNS].copy()
        effects, numbers = np.take_along_axis(effects, columns, axis=1), self._as_number[columns]
        slopes = np.column_stack([self._slopes(X, each.clip(0), planes) for each in numbers.T])
        slopes[numbers < 0] = np.nan
        return results, Explanation(columns, effects, np.where(effects == 0, 0.0, slopes))

    def _by_source(self, effects: FloatArray) -> FloatArray:
        """Each of the user's columns has the sum of what was encoded from it."""
        sources, n_numbers = self._columns.sources, self._columns.n_numbers
        sums = np.zeros((len(effects), len(self._columns.names)))
        sums[:, sources[:n_numbers]] = effects[:, :n_numbers]
        for at in range(n_numbers, len(sources)):
            sums[:, sources[at]] += effects[:, at]
        return sums

    def _slopes(
        self, X: FloatArray, columns: IntArray, planes: list[tuple[FloatArray, FloatArray]]
    ) -> FloatArray:
        """Along one column of each row, with the local fits held as they are.

        A small step upwards serves every geometry and metric, also at their corners and zeros.
        """
        cells = np.arange(len(X)), columns
        units = np.where(columns < self._n_parts, X[:, : self._n_parts].sum(axis=1), 1.0)
        moved = X.copy()
        moved[cells] += np.maximum(
            self._steps[columns] * units, _LEAST_RELATIVE_STEP * abs(X[cells])
        )
        rise = sum(
            ((live.view.coordinates(moved) - queries) * slopes).sum(axis=1)
            for live, (queries, slopes) in zip(self._views, planes, strict=True)
        )
        run = (moved[cells] - X[cells]) / units
        steepness: FloatArray = np.divide(rise, run, out=np.zeros(len(X)), where=run > 0)
        return steepness
