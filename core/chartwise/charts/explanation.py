"""Which columns move a row's log odds most, and how steeply."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chartwise.charts.view import LiveView, spaced_rows
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray
from chartwise.preprocessing.geometry import proportions

_EXPLAINED_COLUMNS = 5
_STEP = 1e-7
_LEAST_RELATIVE_STEP = 1e-12


class Explanation(NamedTuple):
    """Of the members' mean log odds, with a row for each query."""

    columns: IntArray
    effects: FloatArray
    """Per standard deviation of each of those columns, as each member's view prepares it."""
    slopes: FloatArray
    """Per unit of the column as it was sent. For compositions, the unit is the row's total."""


class Explainer:
    def __init__(self, views: Sequence[LiveView], X: FloatArray, compositional: bool) -> None:
        rows = spaced_rows(X)
        self._views, self._compositional = views, compositional
        self._steps = _STEP * (proportions(rows) if compositional else rows).std(axis=0)
        self._deviations = [live.view.unmixed(rows).std(axis=0) for live in views]

    def __call__(self, X: FloatArray, first_row: int) -> tuple[list[AnyArray], Explanation]:
        """Each view's results, and their explanation."""
        effects, results, planes = np.zeros(X.shape), [], []
        for live, deviations in zip(self._views, self._deviations, strict=True):
            weights, metric = [member.weight for member in live.view.members], live.view.metric
            queries = live.view.coordinates(X, first_row)
            fitted, slopes = live.atlas.fit_with_slopes(live.plan, queries, weights)
            results.append(fitted)
            planes.append((queries, slopes))
            if metric is not None and metric.mixing is not None:
                slopes = np.einsum("rc,cj->rj", slopes, metric.mixing)
            effects[:, slice(None) if metric is None else metric.columns] += slopes * deviations
        columns = np.argsort(-np.abs(effects), axis=1, kind="stable")[:, :_EXPLAINED_COLUMNS].copy()
        effects = np.take_along_axis(effects, columns, axis=1)
        slopes = np.column_stack([self._slopes(X, column, planes) for column in columns.T])
        return results, Explanation(columns, effects, np.where(effects == 0, 0.0, slopes))

    def _slopes(
        self, X: FloatArray, columns: IntArray, planes: list[tuple[FloatArray, FloatArray]]
    ) -> FloatArray:
        """Along one column of each row, with the local fits held as they are.

        A small step upwards serves every geometry and metric, also at their corners and zeros.
        """
        cells = np.arange(len(X)), columns
        units = X.sum(axis=1) if self._compositional else 1.0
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
