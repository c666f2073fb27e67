"""Views: the ensemble members that share a geometry and a metric, and their search index."""

import math
from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from chartwise.charts.atlas import Atlas, Chart
from chartwise.charts.family import Family
from chartwise.charts.grid import Space
from chartwise.charts.metric import Metric, learn_metric
from chartwise.charts.spec import ChartSpec
from chartwise.data.dataset import Dataset
from chartwise.numerics.arrays import AnyArray, FloatArray
from chartwise.preprocessing.geometry import Geometry, GeometryName


class Member(msgspec.Struct, frozen=True):
    chart: Chart
    weight: Annotated[float, Meta(gt=0, le=1)]
    radius_limit: float
    """The radius beyond which a query is out of support."""


class Coordinates(msgspec.Struct, frozen=True, eq=False):
    """How a member sees a row."""

    geometry: Geometry
    metric: Metric | None = None

    def coordinates(self, X: FloatArray, first_row: int = 0) -> FloatArray:
        prepared = self.geometry.prepare(X, first_row)
        return prepared if self.metric is None else self.metric.apply(prepared)

    def unmixed(self, X: FloatArray) -> FloatArray:
        """The coordinates before a metric mixes them, each of which stands for one column."""
        prepared = self.geometry.prepare(X)
        return prepared if self.metric is None else self.metric.apply(prepared, mixed=False)

    def validate(self, n_features: int) -> None:
        self.geometry.validate(n_features)
        if self.metric is not None:
            self.metric.validate(n_features)


class View(Coordinates, frozen=True, eq=False):
    """The members that share a geometry and a metric, and so one search."""

    members: tuple[Member, ...] = ()
    """In their charts' `order`."""

    @classmethod
    def learn(
        cls, space: Space, data: Dataset, family: Family, seed: int
    ) -> tuple["View", FloatArray]:
        """A view without members, and the training rows' coordinates in it."""
        assert data.y is not None
        geometry = learn_geometry(space.geometry, data, space.covariate_weight or 0.0)
        prepared = geometry.prepare(data.X)
        weights = data.row_weights
        metric = learn_metric(space.metric, prepared, data.y, weights, family, seed)
        return cls(geometry, metric), metric.apply(prepared) if metric else prepared

    @property
    def space(self) -> Space:
        covariates, metric = self.geometry.covariates, self.metric.name if self.metric else "plain"
        return Space(self.geometry.name, metric, None if covariates is None else covariates.weight)

    def with_members(self, weights: dict[Chart, float]) -> "View":
        """No query is out of support for these members."""
        charts = sorted(weights, key=lambda chart: chart.order)
        return replace(self, members=tuple(Member(c, weights[c], math.inf) for c in charts))

    def validate(self, n_features: int) -> None:
        super().validate(n_features)
        if self.geometry.name == "euclidean" and self.geometry.center is None:
            raise ValueError("a euclidean chart needs its scale")
        order = [member.chart.order for member in self.members]
        if not order or order != sorted(order):
            raise ValueError("a view needs members, by falling support")


def fit_view(
    space: Space, weights: dict[Chart, float], data: Dataset, family: Family, spec: ChartSpec
) -> View:
    """Learn a space from all the training rows, for charts with these weights."""
    assert data.y is not None
    learned, coordinates = View.learn(space, data, family, spec.seed)
    view = learned.with_members(weights)
    atlas = Atlas(coordinates, data.y, data.weights, family, spec, space.on_surface)
    plan = atlas.plan([member.chart for member in view.members])
    limits = atlas.radius_limits(plan, data.groups, spec.seed).tolist()
    members = (replace(m, radius_limit=r) for m, r in zip(view.members, limits, strict=True))
    return replace(view, members=tuple(members))


class LiveView:
    """A view with its search index, which is derived from the training rows at load."""

    def __init__(self, view: View, data: Dataset, family: Family, spec: ChartSpec) -> None:
        assert data.y is not None
        self.view, coordinates = view, view.coordinates(data.X)
        self.atlas = Atlas(coordinates, data.y, data.weights, family, spec, view.space.on_surface)
        self.plan = self.atlas.plan([member.chart for member in view.members])

    def fit(self, X: FloatArray, first_row: int, detailed: bool) -> AnyArray:
        return self.atlas.fit(self.plan, self.view.coordinates(X, first_row), detailed)


def spaced_rows(X: FloatArray, max_rows: int = 10_000) -> FloatArray:
    """Evenly spaced rows, enough to estimate the columns' scales."""
    return X[:: -(-len(X) // max_rows)]


def members_of(views: Sequence[View]) -> list[tuple[Space, Member]]:
    return [(view.space, member) for view in views for member in view.members]


def learn_geometry(name: GeometryName, data: Dataset, covariate_weight: float) -> Geometry:
    """As `Geometry.learn`, but `euclidean` gets one scale, so that no floor depends on units."""
    X = data.parts
    if name == "euclidean":
        # A middle value, unlike the mean, leaves zeros and whole numbers as they are.
        sample = np.sort(spaced_rows(X, 1000), axis=0)
        center = sample[len(sample) // 2].copy()
        scale = np.sqrt((X - center).var(axis=0, ddof=min(1, len(X) - 1)).mean())
        geometry = Geometry(name, 0.0, center, np.full(X.shape[1], 1 / scale if scale > 0 else 1.0))
    else:
        geometry = Geometry.learn(name, X)
    return geometry.with_covariates(data.X, data.n_covariates, covariate_weight)
