"""Which columns move a row's answer most, and how steeply."""

from typing import NamedTuple

import numpy as np

from chartwise.charts.ensemble import Blend, Ensemble
from chartwise.charts.trees import Trees
from chartwise.charts.view import Coordinates, spaced_rows
from chartwise.data.dataset import ColumnMap
from chartwise.numerics.arrays import FloatArray, IntArray
from chartwise.preprocessing.geometry import proportions

_MAX_CONTRASTS = 16
"""Each costs one more prediction."""
_EXPLAINED_COLUMNS = 5
_MODE_SAMPLE = 1000
_STEP = 1e-7
_MIN_RELATIVE_STEP = 1e-12


class Explanation(NamedTuple):
    """Of the family's `focus`, with a row for each query."""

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


class _Plane(NamedTuple):
    """One member's part in the focus, as a linear function around each query."""

    view: Coordinates
    queries: FloatArray
    slopes: FloatArray


class Sensitivity:
    """How an ensemble's answer moves with each of the columns that it sees."""

    def __init__(self, ensemble: Ensemble, X: FloatArray) -> None:
        views = *(live.view for live in ensemble.views), *ensemble.global_members
        self._ensemble = ensemble
        self._deviations = [view.unmixed(spaced_rows(X)).std(axis=0) for view in views]
        self._medians = [
            np.median(member.unmixed(spaced_rows(X, _MODE_SAMPLE)), axis=0)
            for member in ensemble.global_members
        ]

    def __call__(self, X: FloatArray, blend: Blend) -> tuple[FloatArray, list[_Plane]]:
        """Each cell's effect for one standard deviation, and the planes that they come from."""
        local, planes = np.zeros(X.shape), self._planes(X, blend)
        for (view, _, slopes), deviations in zip(planes, self._deviations, strict=True):
            metric = view.metric
            if metric is not None and metric.mixing is not None:
                slopes = np.einsum("rc,cj->rj", slopes, metric.mixing)
            local[:, slice(None) if metric is None else metric.columns] += slopes * deviations
        return local, planes

    def _planes(self, X: FloatArray, blend: Blend) -> list[_Plane]:
        ensemble, family, planes = self._ensemble, self._ensemble.family, []
        pulls, first = ensemble.link.slope * family.focus_gradient(blend.scores, blend.top), 0
        for live in ensemble.views:
            weights = np.array([member.weight for member in live.view.members])[:, None]
            scores = blend.results["score"][:, first : (first := first + len(weights))]
            own = pulls[:, None] * weights * family.predictor_gradient(scores)
            queries = live.view.coordinates(X)
            planes.append(_Plane(live.view, queries, live.atlas.slopes(live.plan, queries, own)))
        spreads = self._deviations[len(planes) :]
        for member, spread, median in zip(
            ensemble.global_members, spreads, self._medians, strict=True
        ):
            Z = member.coordinates(X)
            if isinstance(member.model, Trees):
                # Reaching back to the median finds the rule that a row lies deep within.
                low, high = np.minimum(Z - spread, median), np.maximum(Z + spread, median)
                slopes = member.model.slopes(Z, pulls, low, high)
            else:
                slopes = np.einsum("rs,sc->rc", pulls, member.model.slopes)
            planes.append(_Plane(member, Z, member.weight * slopes))
        return planes


class Explainer:
    def __init__(
        self,
        ensemble: Ensemble,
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
        self._ensemble, self._columns, self._n_parts = ensemble, columns, n_parts
        self._steps = _STEP * rows.std(axis=0)
        if n_parts:
            self._steps[:n_parts] = _STEP * proportions(rows[:, :n_parts]).std(axis=0)
        self._sensitivity = Sensitivity(ensemble, X)
        self._as_number = np.full(len(columns.names), -1)
        self._as_number[columns.sources[: columns.n_numbers]] = np.arange(columns.n_numbers)
        # A number's flag for a missing cell is held against that cell's being there.
        self._usual = np.where(self._as_number[columns.sources] < 0, rows.mean(axis=0), 0.0)
        self._contrasted = _most_related(rows, ensemble.family.targets(spaced_rows(y)), columns)

    def __call__(self, X: FloatArray, blend: Blend) -> Explanation:
        (local, planes), focus = self._sensitivity(X, blend), self._ensemble.family.focus
        if self._modes is not None:
            local *= np.where(self._modes.values == X, self._modes.steps, 1.0)
        is_contrast = np.tile(self._as_number < 0, (len(X), 1))
        effects = np.where(is_contrast, 0.0, local.take(self._as_number, axis=1))
        # A row's neighbours mostly share its level, so no local slope shows what that does.
        for source, derived in self._contrasted.items():
            usual = X.copy()
            usual[:, derived] = self._usual[derived]
            is_contrast[:, source] |= (usual != X).any(axis=1)
            gains = focus(blend.scores, blend.top) - focus(self._ensemble(usual).scores, blend.top)
            effects[:, source] = np.where(is_contrast[:, source], gains, effects[:, source])
        columns = np.argsort(-np.abs(effects), axis=1, kind="stable")[:, :_EXPLAINED_COLUMNS].copy()
        effects, numbers = np.take_along_axis(effects, columns, axis=1), self._as_number[columns]
        slopes = np.column_stack([self._slopes(X, each.clip(0), planes) for each in numbers.T])
        slopes[np.take_along_axis(is_contrast, columns, axis=1)] = np.nan
        return Explanation(columns, effects, np.where(effects == 0, 0.0, slopes))

    def _slopes(self, X: FloatArray, columns: IntArray, planes: list[_Plane]) -> FloatArray:
        """Along one column of each row, with the local fits held as they are.

        A small step upwards serves every geometry and metric, also at their corners and zeros.
        """
        cells = np.arange(len(X)), columns
        units = np.where(columns < self._n_parts, X[:, : self._n_parts].sum(axis=1), 1.0)
        moved = X.copy()
        moved[cells] += np.maximum(self._steps[columns] * units, _MIN_RELATIVE_STEP * abs(X[cells]))
        rise = sum(
            ((view.coordinates(moved) - queries) * slopes).sum(axis=1)
            for view, queries, slopes in planes
        )
        run = (moved[cells] - X[cells]) / units
        steepness: FloatArray = np.divide(rise, run, out=np.zeros(len(X)), where=run > 0)
        return steepness


def _most_related(X: FloatArray, Y: FloatArray, columns: ColumnMap) -> dict[int, IntArray]:
    """The user's columns whose derived ones most follow the outcome, each with those."""
    first = columns.n_numbers
    derived, sources = X[:, first:], columns.sources[first:]
    squares = np.square((Y - Y.mean(axis=0)).T @ derived).sum(axis=0)
    squares /= np.maximum(derived.var(axis=0), 1e-300)
    strength = np.bincount(sources, squares)
    ranked = sorted(set(sources.tolist()), key=lambda source: -strength[source])
    return {source: first + np.flatnonzero(sources == source) for source in ranked[:_MAX_CONTRASTS]}
