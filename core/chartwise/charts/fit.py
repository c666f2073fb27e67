"""The chart model: training, the stored form and prediction."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Self

import msgspec
import numpy as np
from msgspec import Meta
from scipy.special import expit

from chartwise.charts.ensemble import N_SPREADS, Blend, Ensemble
from chartwise.charts.explanation import Explainer
from chartwise.charts.extent import Extent
from chartwise.charts.family import Family, Gaussian, Link, family_of
from chartwise.charts.global_models import GlobalMember, fit_global
from chartwise.charts.grid import candidate_grid
from chartwise.charts.importance import measure_importance
from chartwise.charts.intervals import margins, shared_error
from chartwise.charts.scoring import score_candidates
from chartwise.charts.spec import ChartSpec
from chartwise.charts.stacking import MAX_CHARTS
from chartwise.charts.tuning import Choice, Members, Tuning, choose, describe
from chartwise.charts.view import View, fit_view, members_of, spaced_rows
from chartwise.data.dataset import ColumnMap, Dataset
from chartwise.data.duplicates import with_duplicates_grouped
from chartwise.data.labels import Classes
from chartwise.data.table import LARGEST_CELL
from chartwise.kinds.base import Extra, Fit, FitContext, Operation
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray, Outputs, check_array
from chartwise.numerics.threads import in_parallel, map_slices, one_blas_thread
from chartwise.preprocessing.geometry import check_compositions
from chartwise.supervised.base import Outcomes
from chartwise.supervised.importance import Importance
from chartwise.supervised.regression import PredictionInterval, numeric_outcomes

_OPERATIONS: frozenset[Operation] = frozenset({"predict"})
_EXTRAS: frozenset[Extra] = frozenset({"details", "interval", "explanation"})
_DETAILS = ("radius", "clearance", "distance_error", "variance_fraction", "gradient")
_FEW_ROWS = 100
_LEFT_OUT_ROWS = 2000
_SURE_LOG_ODDS, _NEVER_SURE = 3.0, 1e150


class ChartFit(Fit, frozen=True, kw_only=True, eq=False, dict=True, tag="chart"):
    spec: ChartSpec
    classes: Classes | None
    """None for a number."""
    features: tuple[str, ...] | None
    X: FloatArray
    outcomes: FloatArray
    """Each training row's share of the second of two classes, its class's index, or its number."""
    weights: FloatArray | None
    """The largest is 1."""
    views: tuple[View, ...]
    link: Link
    """The recalibration, then any prevalence."""
    link_error: Annotated[float, Meta(ge=0)]
    """The standard error of the log odds that the members share, and cannot see."""
    tuning: Tuning | None
    column_map: ColumnMap | None = None
    extent: Extent | None = None
    """None for a fixed chart, and for a tuned one that was stored without it."""
    discounts_modes: bool = False
    """In explanations. False for a fixed chart, and for a tuned one that was stored without it."""
    global_members: tuple[GlobalMember, ...] = ()
    interval: PredictionInterval | None = None
    """For a number."""
    importance: Importance | None = None
    sure_log_odds: Annotated[float, Meta(gt=0)] = _NEVER_SURE
    """Members beyond these agree that a class is all but certain, however far apart they are.

    A fixed chart, and a tuned one that was stored without it, is never sure.
    """

    @classmethod
    def train(cls, spec: ChartSpec, data: Dataset, context: FitContext) -> Self:
        if spec.is_tuned:
            data = with_duplicates_grouped(data, spec.folds, spec.is_compositional)
        outcomes, y = _outcomes(spec, data, context)
        classes = outcomes.classes if outcomes else None
        weights = None if data.weights is None else data.weights / data.weights.max()
        family = family_of(classes, y, weights, spec.intercept_mass)
        data = replace(data, y=family.encode(y), weights=weights)
        grid = candidate_grid(spec, data, family, context.limits)
        if spec.is_compositional:
            # Inside a fold, a faulty row would have another number.
            check_compositions(data.parts)

        extent, importance, link_error = None, None, 0.0
        with one_blas_thread():
            if spec.is_tuned:
                labels = classes.labels if classes else ()
                scores = score_candidates(grid, data, family, spec, context, labels)
                choice = choose(grid, scores, data, family, outcomes)
                importance = measure_importance(
                    choice.members, scores, data, family, outcomes, spec
                )
                del scores
                has_parts = any(space.is_compositional for space in choice.members.charts)
                extent = Extent.learn(data, has_parts, spec.seed)
                if outcomes:
                    link_error = shared_error(choice, data, family, outcomes.shares, has_parts)
            else:
                choice = Choice(
                    Members({s: {chart: 1.0} for s, (chart,) in grid.items()}, {}, Link())
                )
            views, global_members = _fit_members(choice.members, data, family, spec)
        fit = cls(
            spec=spec,
            n_features=data.X.shape[1],
            warnings=choice.warnings + _warnings(spec, data),
            classes=classes,
            features=data.features,
            column_map=data.column_map,
            X=data.X.copy(),
            outcomes=y,
            weights=weights,
            views=views,
            global_members=global_members,
            link=choice.members.link.shifted(outcomes.shift if outcomes else 0.0),
            link_error=link_error,
            interval=choice.interval,
            tuning=choice.tuning,
            importance=importance,
            extent=extent,
            discounts_modes=spec.is_tuned,
            sure_log_odds=_SURE_LOG_ODDS if spec.is_tuned else _NEVER_SURE,
        )
        if classes or spec.is_tuned:
            return fit
        return msgspec.structs.replace(fit, interval=fit._left_out_interval(data.groups))

    def validate(self) -> None:
        check_array("X", self.X, (None, self.n_features))
        if not len(self.X) or max(self.X.max(), -self.X.min()) > LARGEST_CELL:
            raise ValueError("X must have rows, and cells within the permitted range")
        self._validate_outcomes()
        if self.features is not None and len(self.features) != self.n_features:
            raise ValueError("features must name every column")
        if self.column_map is not None:
            self.column_map.validate(self.n_features)
        charts = [member.weight for _, member in members_of(self.views)]
        total = sum(charts) + sum(member.weight for member in self.global_members)
        if not 0 < len(charts) <= MAX_CHARTS or abs(total - 1) > 1e-9:
            raise ValueError(f"a chart has at most {MAX_CHARTS} members, whose weights sum to 1")
        for view in (*self.views, *self.global_members):
            view.validate(self.n_features)
            if view.geometry.n_covariates != self.n_features - self.n_parts:
                raise ValueError("every view must have the model's covariates")
        for member in self.global_members:
            member.validate_model(self.n_features, self.family)
        if self.extent is not None:
            n_parts = self.n_parts * self.is_compositional
            self.extent.validate(n_parts, self.n_features - n_parts)
        if self.is_compositional:
            try:
                check_compositions(self.X[:, : self.n_parts])
            except ValueError as error:
                raise ValueError(f"its training rows are not compositions ({error})") from None

    def _validate_outcomes(self) -> None:
        y, weights = self.outcomes, self.weights
        check_array("outcomes", y, (len(self.X),))
        if weights is not None:
            check_array("weights", weights, (len(self.X),))
            if weights.min() < 0 or weights.max() != 1:
                raise ValueError("weights must lie within [0, 1], and the largest must be 1")
        if self.classes is None:
            if self.interval is None or np.abs(y).max() > LARGEST_CELL:
                raise ValueError("a number needs its interval, and outcomes within the range")
            self.interval.validate(N_SPREADS)
        else:
            last = len(self.classes.labels) - 1
            if y.min() < 0 or y.max() > last or (last > 1 and (y % 1).any()):
                raise ValueError("outcomes must be shares within [0, 1], or else classes")
        if np.size(self.link.intercept) not in (1, self.family.width):
            raise ValueError("the link needs an intercept for each class, or one for all")

    @cached_property
    def family(self) -> Family:
        return family_of(self.classes, self.outcomes, self.weights, self.spec.intercept_mass)

    @property
    def operations(self) -> frozenset[Operation]:
        return _OPERATIONS

    @property
    def extras(self) -> frozenset[Extra]:
        return _EXTRAS

    @property
    def label_classes(self) -> Classes | None:
        return self.classes

    @property
    def is_compositional(self) -> bool:
        return any(view.geometry.is_compositional for view in self.views)

    @property
    def training_rows(self) -> FloatArray:
        return self.X

    @property
    def n_parts(self) -> int:
        """The number of columns before any covariates."""
        return self.n_features - (self.column_map.n_covariates if self.column_map else 0)

    @cached_property
    def row_cost(self) -> float:
        return self._ensemble.row_cost

    def summary(self) -> Outputs:
        members = [
            describe(space, member.chart)
            | {"weight": member.weight, "radius_limit": member.radius_limit}
            for space, member in sorted(members_of(self.views), key=lambda pair: -pair[1].weight)
        ]
        intercept: Any = self.link.intercept
        if isinstance(family := self.family, Gaussian):
            intercept = family.center * (1 - self.link.slope) + family.scale * intercept
        untuned: Outputs = {"candidates": [], "global_candidates": [], "validation": None}
        return {
            "classes": self.classes.labels if self.classes else None,
            "members": members,
            "global_members": [member.summary() for member in self.global_members],
            "intercept": intercept,
            "slope": self.link.slope,
            "importance": msgspec.to_builtins(self.importance),
        } | (self.tuning.summary() if self.tuning else untuned)

    def fitted(self) -> Outputs:
        return {"X": self.X, "y": self.outcomes, "weights": self.weights}

    def warm_up(self) -> None:
        self.predict(self.X[:1], _EXTRAS)

    def predict(self, X: FloatArray, include: frozenset[Extra]) -> Outputs:
        if len(X) == 1:
            return self._predict(X, 0, include)
        (first, *others), order = self._ensemble.views, None
        if len(X) > _FEW_ROWS and not others and first.atlas.outgrows_cache:
            order = first.atlas.visiting_order(first.view.coordinates(X))
            X = X[order]
        parts = map_slices(
            lambda rows: self._predict(X[rows], rows.start, include), len(X), self.row_cost
        )
        if len(parts) == 1 and order is None:
            return parts[0]
        return _joined(parts, None if order is None else order.argsort())

    def _predict(self, X: FloatArray, first_row: int, include: frozenset[Extra]) -> Outputs:
        blend = self._ensemble(X, first_row, bool(include))
        if self.extent is not None:
            self.extent.flag(X, blend.diagnostics["out_of_support"])
        if self.classes is None:
            outputs: Outputs = {"prediction": self.family.decode(blend.fitted[:, 0])}
        else:
            outputs = self.classes.outputs(blend.fitted, self.spec.threshold)
        outputs["diagnostics"] = blend.diagnostics
        if not include:
            return outputs

        if "details" in include:
            leaders = blend.results[np.arange(len(X)), blend.leader, blend.top]
            outputs["diagnostics"] |= {name: leaders[name].copy() for name in _DETAILS}
        if "interval" in include:
            outputs["lower"], outputs["upper"] = self._bounds(blend)
        if "explanation" in include:
            columns, effects, slopes = self._explainer(X, blend)
            outputs["explanation"] = {
                "columns": self._column_names[np.where(effects == 0, -1, columns)],
                "effects": self._unit * effects + 0.0,
                "slopes": self._unit * slopes + 0.0,
            }
        return outputs

    def _bounds(self, blend: Blend) -> tuple[FloatArray, FloatArray]:
        spreads = self._ensemble.blender.spreads(blend)
        if self.classes is None and self.interval is not None:
            return self.interval(self.family.decode(blend.fitted[:, 0]), self._unit * spreads)
        log_odds = self._unit * self.family.focus(blend.scores, blend.top)
        log_odds[np.isnan(blend.fitted[:, 0])] = np.nan
        inward, outward = (
            margins(each, self.link.slope, self.link_error)
            for each in (self._ensemble.blender.spreads(blend, self.sure_log_odds), spreads)
        )
        # No table can tell how near to certain such a row is.
        outward[np.abs(log_odds) + outward > 2 * self.sure_log_odds] = np.inf
        below, above = np.where(log_odds > 0, [inward, outward], [outward, inward])
        return expit(log_odds - below), expit(log_odds + above)

    def _left_out_interval(self, groups: IntArray | None) -> PredictionInterval:
        """A fixed chart has no folds, but can leave each row out of its own neighbours."""
        (live,), weights = self._ensemble.views, self.weights
        weights = np.ones(len(self.X)) if weights is None else weights
        rows, _ = self.family.sample(self.outcomes, weights, _LEFT_OUT_ROWS, self.spec.seed)
        blend = self._ensemble.blender(live.atlas.leave_out(live.plan, rows, groups), ())
        spreads = self._unit * self._ensemble.blender.spreads(blend)
        prediction = self.family.decode(blend.scores[:, 0])
        return PredictionInterval.learn(prediction, self.outcomes[rows], weights[rows], spreads)

    @cached_property
    def _unit(self) -> float:
        """From the family's focus to the number, or to the log odds of the positive class."""
        if isinstance(self.family, Gaussian):
            return self.family.scale
        return -1.0 if self.classes and self.classes.positive_index == 0 else 1.0

    @cached_property
    def _ensemble(self) -> Ensemble:
        data = Dataset(self.X, y=self.family.encode(self.outcomes), weights=self.weights)
        return Ensemble(self.views, self.global_members, self.link, data, self.family, self.spec)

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
            self._ensemble,
            self.X,
            self.family.encode(self.outcomes),
            self._columns,
            self.n_parts * self.is_compositional,
            discounts_modes=self.discounts_modes,
        )


def _outcomes(
    spec: ChartSpec, data: Dataset, context: FitContext
) -> tuple[Outcomes | None, FloatArray]:
    """Any classes, and the outcomes as the model stores them."""
    if spec.outcome == "number":
        return None, numeric_outcomes(data, spec.kind)
    every_class = spec.is_tuned or spec.prevalence is not None
    outcomes = Outcomes.of(spec, data, context.limits, every_class=every_class)
    return outcomes, outcomes.strata


def _fit_members(
    members: Members, data: Dataset, family: Family, spec: ChartSpec
) -> tuple[tuple[View, ...], tuple[GlobalMember, ...]]:
    """On all the training rows."""
    table = replace(data, origin=None)
    tasks: list[tuple[Any, ...]] = [
        *((fit_global, *each, table, family, spec) for each in members.stops.items()),
        *((fit_view, *each, table, family, spec) for each in members.charts.items()),
    ]
    fitted = tuple(in_parallel(tasks)) if spec.is_tuned else (fit_view(*tasks[0][1:]),)
    return fitted[len(members.stops) :], fitted[: len(members.stops)]


def _joined(parts: list[Outputs], order: IntArray | None) -> Outputs:
    """The replies for consecutive rows as one, in this order."""
    joined = {}
    for name, first in parts[0].items():
        values = [part[name] for part in parts]
        if isinstance(first, dict):
            first = _joined(values, order)
        elif isinstance(first, np.ndarray):
            first = np.concatenate(values)
            first = first if order is None else first.take(order, axis=0)
        joined[name] = first
    return joined


def _warnings(spec: ChartSpec, data: Dataset) -> tuple[str, ...]:
    assert data.y is not None
    warnings: tuple[str, ...] = ()
    counted = data.y if data.weights is None else data.y[data.weights > 0]
    if not np.ptp(counted):
        outcome = "value" if spec.outcome == "number" else "class"
        warnings += (
            f"The training rows have a single {outcome}, so every row gets the same answer.",
        )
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
    variances = X.var(axis=0)
    # Counts vary at least as Poisson's do. Years, ratings and flags vary less.
    are_dispersed = np.mean(variances >= 0.75 * X.mean(axis=0)) >= 0.9
    are_counts = X.shape[1] > 2 and X.max() > 1 and are_dispersed and not (X % 1).any()
    # A column of large values steadies the totals too, but only shares cancel each other.
    low, high = np.quantile(totals, [0.05, 0.95])
    are_shares = high - low <= 0.02 * high and totals.var() < variances.sum() / 4
    return bool(are_counts or are_shares)
