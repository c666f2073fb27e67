"""The chart model: training, the stored form and prediction."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from chartwise.calibration import LogisticMap
from chartwise.charts.explanation import Explainer
from chartwise.charts.extent import Extent
from chartwise.charts.grid import candidate_grid
from chartwise.charts.spec import ChartSpec
from chartwise.charts.stacking import MAX_MEMBERS, Blender
from chartwise.charts.tuning import Choice, Tuning, choose, describe, score_candidates
from chartwise.charts.view import LiveView, View, fit_view, members_of, spaced_rows
from chartwise.data.dataset import ColumnMap, Dataset
from chartwise.data.duplicates import with_duplicates_grouped
from chartwise.data.labels import Classes
from chartwise.data.table import LARGEST_CELL
from chartwise.kinds.base import Extra, Fit, FitContext, Operation
from chartwise.numerics.arrays import AnyArray, FloatArray, Outputs, check_array
from chartwise.numerics.threads import in_parallel, map_slices, one_blas_thread
from chartwise.preprocessing.geometry import check_compositions
from chartwise.supervised.base import Outcomes

_OPERATIONS: frozenset[Operation] = frozenset({"predict"})
_EXTRAS: frozenset[Extra] = frozenset({"details", "interval", "explanation"})
_DETAILS = ("radius", "clearance", "distance_error", "variance_fraction", "gradient")
_FEW_ROWS = 100


class ChartFit(Fit, frozen=True, kw_only=True, eq=False, dict=True, tag="chart"):
    spec: ChartSpec
    classes: Classes
    features: tuple[str, ...] | None
    X: FloatArray
    outcomes: FloatArray
    """The share of the second class in each training row."""
    weights: FloatArray | None
    """The largest is 1."""
    views: tuple[View, ...]
    link: LogisticMap
    """From the members' mean log odds to the model's: the recalibration, then any prevalence."""
    link_error: Annotated[float, Meta(ge=0)]
    """The standard error that the link adds to the log odds."""
    tuning: Tuning | None
    column_map: ColumnMap | None = None
    extent: Extent | None = None
    """None for a fixed chart, and for a tuned one that was stored without it."""
    discounts_modes: bool = False
    """In explanations. False for a fixed chart, and for a tuned one that was stored without it."""

    @classmethod
    def train(cls, spec: ChartSpec, data: Dataset, context: FitContext) -> Self:
        compositional = spec.is_compositional
        if spec.is_tuned:
            data = with_duplicates_grouped(data, spec.folds, compositional)
        every_class = spec.is_tuned or spec.prevalence is not None
        outcomes = Outcomes.of(spec, data, context.limits, every_class=every_class)
        y = outcomes.classes.second_class_share(data.require_y("chart")).copy()
        weights = None if data.weights is None else data.weights / data.weights.max()
        data = replace(data, y=y, weights=weights)
        grid = candidate_grid(spec, len(y), data.X.shape[1], context.limits, data.n_covariates > 0)
        if compositional:
            # Inside a fold, a faulty row would have another number.
            check_compositions(data.parts)

        if spec.is_tuned:
            with one_blas_thread():
                scores = score_candidates(grid, data, spec, context, outcomes.classes.labels)
                choice = choose(grid, scores, outcomes, data.X)
        else:
            choice = Choice(
                {space: {chart: 1.0} for space, (chart,) in grid.items()}, LogisticMap()
            )
        table = replace(data, origin=None)
        tasks = [(space, charts, table, spec) for space, charts in choice.weights.items()]
        with one_blas_thread():
            views = tuple(in_parallel(fit_view, tasks)) if spec.is_tuned else (fit_view(*tasks[0]),)

        share = outcomes.shares[1]
        has_parts = any(space.is_compositional for space in choice.weights)
        return cls(
            spec=spec,
            n_features=data.X.shape[1],
            warnings=_warnings(spec, data, share, choice),
            classes=outcomes.classes,
            features=data.features,
            column_map=data.column_map,
            X=data.X.copy(),
            outcomes=y,
            weights=weights,
            views=views,
            link=choice.link.then(LogisticMap(outcomes.shift)),
            link_error=1 / math.sqrt(len(y) * share * (1 - share) + 0.25) if spec.is_tuned else 0.0,
            tuning=choice.tuning,
            extent=Extent.learn(data, has_parts, spec.seed) if spec.is_tuned else None,
            discounts_modes=spec.is_tuned,
        )

    def validate(self) -> None:
        check_array("X", self.X, (None, self.n_features))
        if not len(self.X) or max(self.X.max(), -self.X.min()) > LARGEST_CELL:
            raise ValueError("X must have rows, and cells within the permitted range")
        for name, shares in (("outcomes", self.outcomes), ("weights", self.weights)):
            if shares is not None:
                check_array(name, shares, (len(self.X),))
                if shares.min() < 0 or shares.max() > 1:
                    raise ValueError(f"{name} must lie within [0, 1]")
        if self.weights is not None and self.weights.max() != 1:
            raise ValueError("the largest weight must be 1")
        if len(self.classes.labels) != 2:
            raise ValueError("a chart has two classes")
        if self.features is not None and len(self.features) != self.n_features:
            raise ValueError("features must name every column")
        if self.column_map is not None:
            self.column_map.validate(self.n_features)
        weights = [member.weight for _, member in members_of(self.views)]
        if len(weights) > MAX_MEMBERS or abs(sum(weights) - 1) > 1e-9:
            raise ValueError(f"a chart has at most {MAX_MEMBERS} members, whose weights sum to 1")
        for view in self.views:
            view.validate(self.n_features)
            if view.geometry.n_covariates != self.n_features - self.n_parts:
                raise ValueError("every view must have the model's covariates")
        if self.extent is not None:
            n_parts = self.n_parts * self.is_compositional
            self.extent.validate(n_parts, self.n_features - n_parts)
        if self.is_compositional:
            try:
                check_compositions(self.X[:, : self.n_parts])
            except ValueError as error:
                raise ValueError(f"its training rows are not compositions ({error})") from None

    @property
    def operations(self) -> frozenset[Operation]:
        return _OPERATIONS

    @property
    def extras(self) -> frozenset[Extra]:
        return _EXTRAS

    @property
    def label_classes(self) -> Classes:
        return self.classes

    @property
    def is_compositional(self) -> bool:
        return any(view.geometry.is_compositional for view in self.views)

    @property
    def n_parts(self) -> int:
        """The number of columns before any covariates."""
        return self.n_features - (self.column_map.n_covariates if self.column_map else 0)

    @cached_property
    def row_cost(self) -> float:
        return sum(live.atlas.row_cost(live.plan) for live in self._live)

    def summary(self) -> Outputs:
        members = [
            describe(space, member.chart)
            | {"weight": member.weight, "radius_limit": member.radius_limit}
            for space, member in sorted(members_of(self.views), key=lambda pair: -pair[1].weight)
        ]
        return {
            "classes": self.classes.labels,
            "members": members,
            "intercept": self.link.intercept,
            "slope": self.link.slope,
        } | (self.tuning.summary() if self.tuning else {"candidates": [], "validation": None})

    def fitted(self) -> Outputs:
        return {"X": self.X, "y": self.outcomes, "weights": self.weights}

    def warm_up(self) -> None:
        self.predict(self.X[:1], _EXTRAS)

    def predict(self, X: FloatArray, include: frozenset[Extra]) -> Outputs:
        if "explanation" in include:
            parts = map_slices(partial(self._explain, X), len(X), self.row_cost)
            results, columns, effects, slopes = map(np.concatenate, zip(*parts, strict=True))
        else:
            results = self._results(X, bool(include))
        blend = self._blender(results)
        if self.extent is not None:
            self.extent.flag(X, blend.diagnostics["out_of_support"])
        outputs = self.classes.outputs(blend.probabilities, self.spec.threshold)
        outputs["diagnostics"] = blend.diagnostics
        if not include:
            return outputs

        # The extras speak of the positive class, or else of the second.
        sign = -1 if self.classes.positive_index == 0 else 1
        if "details" in include:
            leaders = results[np.arange(len(X)), blend.leader]
            outputs["diagnostics"] |= {name: leaders[name].copy() for name in _DETAILS}
        if "interval" in include:
            bounds = self._blender.interval(results, sign * blend.log_odds, self.link_error)
            outputs["lower"], outputs["upper"] = bounds
        if "explanation" in include:
            factor = sign * self.link.slope
            effects = factor * effects + 0.0
            outputs["explanation"] = {
                "columns": self._column_names[np.where(effects == 0, -1, columns)],
                "effects": effects,
                "slopes": factor * slopes + 0.0,
            }
        return outputs

    def _results(self, X: FloatArray, detailed: bool) -> AnyArray:
        """Each member's result for each row."""
        if len(X) == 1:
            return self._fit(X, 0, detailed)
        first, order = self._live[0], None
        if len(X) > _FEW_ROWS and len(self._live) == 1 and first.atlas.outgrows_cache:
            order = first.atlas.visiting_order(first.view.coordinates(X))
            X = X[order]
        parts = map_slices(
            lambda rows: self._fit(X[rows], rows.start, detailed), len(X), self.row_cost
        )
        results = _joined(parts, 0)
        return results if order is None else results.take(order.argsort(), axis=0)

    def _fit(self, X: FloatArray, first_row: int, detailed: bool) -> AnyArray:
        if len(self._live) == 1:
            return self._live[0].fit(X, first_row, detailed)
        return _joined([live.fit(X, first_row, detailed) for live in self._live], 1)

    def _explain(self, X: FloatArray, rows: slice) -> tuple[AnyArray, ...]:
        results, explanation = self._explainer(X[rows], rows.start)
        return _joined(results, 1), *explanation

    @cached_property
    def _live(self) -> list[LiveView]:
        return [
            LiveView(view, self.X, self.outcomes, self.weights, self.spec) for view in self.views
        ]

    @cached_property
    def _blender(self) -> Blender:
        members = [member for _, member in members_of(self.views)]
        return Blender(
            np.array([member.weight for member in members]),
            np.array([member.radius_limit for member in members]),
            self.link,
            tuned=self.tuning is not None,
            abstain=self.spec.fallback == "abstain",
        )

    @cached_property
    def _column_names(self) -> AnyArray:
        """Names, or else positions, and then None."""
        return np.array([*self._columns.names, None], dtype=object)

    @cached_property
    def _columns(self) -> ColumnMap:
        count = self.n_features
        names: Sequence[str | int] = self.features or range(count)
        return self.column_map or ColumnMap(tuple(names), np.arange(count), count, 0)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(
            self._live,
            self.X,
            self.outcomes,
            self._columns,
            self.n_parts * self.is_compositional,
            discounts_modes=self.discounts_modes,
        )


def _joined(results: list[AnyArray], axis: int) -> AnyArray:
    if len(results) == 1:
        return results[0]
    # numpy joins records field by field, which takes longer than a chart does.
    joined = np.concatenate([part.view(np.uint8) for part in results], axis=axis)
    return joined.view(results[0].dtype)


def _warnings(spec: ChartSpec, data: Dataset, share: float, choice: Choice) -> tuple[str, ...]:
    warnings = choice.tuning.validation.warnings if choice.tuning else ()
    if share in (0, 1):
        warnings += ("The training rows have a single class, so every row gets the same answer.",)
    if spec.geometry is None and not data.column_map and _looks_compositional(spaced_rows(data.X)):
        warnings += (
            "The table looks like counts or proportions. If only the shares within each row "
            "matter, say geometry 'compositional'.",
        )
    return warnings


def _looks_compositional(X: FloatArray) -> bool:
    totals = X.sum(axis=1)
    if X.shape[1] < 2 or X.min() < 0 or totals.min() <= 0:
        return False
    are_counts = X.shape[1] > 2 and X.max() > 1 and not (X % 1).any()
    return bool(are_counts or np.ptp(totals) <= 0.02 * totals.max())
