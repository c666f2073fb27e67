"""A fitted chart model."""

import math
from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from chartwise.arrays import AnyArray, FloatArray, Outputs, check_array
from chartwise.base import Extra, Fit, FitContext, Operation
from chartwise.charts.atlas import Atlas, Chart, global_constant, learn_geometry
from chartwise.charts.kernels import layout
from chartwise.charts.kernels.blend import MEMBER, blend
from chartwise.charts.spec import ChartSpec
from chartwise.dataset import Dataset
from chartwise.geometry import Geometry
from chartwise.labels import Classes
from chartwise.table import LARGEST_CELL
from chartwise.threads import map_slices

_VERDICTS = np.array(layout.VERDICTS, dtype=object)
_DETAILS = ("radius", "clearance", "distance_error", "variance_fraction", "gradient")


class Member(msgspec.Struct, frozen=True):
    chart: Chart
    weight: float
    radius_limit: float


class ChartFit(Fit, frozen=True, kw_only=True, eq=False, dict=True, tag="chart"):
    spec: ChartSpec
    classes: Classes
    X: FloatArray
    outcomes: FloatArray
    """The share of the second class in each row."""
    weights: FloatArray | None
    geometry: Geometry
    members: tuple[Member, ...]

    @classmethod
    def train(cls, spec: ChartSpec, data: Dataset, context: FitContext) -> Self:
        y = data.require_y("chart")
        data.refuse_gaps("chart")
        classes = Classes.learn(y, spec.positive)
        outcomes = classes.second_class_share(y).copy()
        weights = None if data.weights is None else data.weights / data.weights.max()
        geometry = learn_geometry(spec.geometry, data.X)
        prepared = geometry.prepare(data.X)
        atlas = Atlas(prepared, outcomes, weights, spec, geometry.name == "simplex")
        chart = Chart(spec.directions, spec.support_size, spec.dimension, spec.ridge)
        limit = atlas.radius_limits(atlas.plan([chart]), prepared, data.groups, spec.seed)
        return cls(
            spec=spec,
            n_features=data.X.shape[1],
            classes=classes,
            X=data.X.copy(),
            outcomes=outcomes,
            weights=weights,
            geometry=geometry,
            members=(Member(chart, 1.0, float(limit[0])),),
        )

    def validate(self) -> None:
        check_array("X", self.X, (None, self.n_features))
        if not len(self.X) or np.abs(self.X).max() > LARGEST_CELL:
            raise ValueError("X must have rows, and cells within the permitted range")
        for name, shares in (("outcomes", self.outcomes), ("weights", self.weights)):
            if shares is not None:
                check_array(name, shares, (len(self.X),))
                if shares.min() < 0 or shares.max() > 1:
                    raise ValueError(f"{name} must lie within [0, 1]")
        self.geometry.validate(self.n_features)
        if len(self.members) != 1 or len(self.classes.labels) != 2:
            raise ValueError("a chart has one member and two classes")

    @property
    def operations(self) -> frozenset[Operation]:
        return frozenset({"predict"})

    @property
    def extras(self) -> frozenset[Extra]:
        return frozenset({"details"})

    @property
    def label_classes(self) -> Classes:
        return self.classes

    @property
    def is_compositional(self) -> bool:
        return self.geometry.is_compositional

    @cached_property
    def row_cost(self) -> float:
        return self._atlas.row_cost(self._plan)

    def summary(self) -> Outputs:
        return {"classes": self.classes.labels}

    def fitted(self) -> Outputs:
        return {"X": self.X, "y": self.outcomes, "weights": self.weights}

    def warm_up(self) -> None:
        self.predict(self.X[:1], frozenset())

    def predict(self, X: FloatArray, include: frozenset[Extra]) -> Outputs:
        n_rows = len(X)

        def fit_rows(rows: slice) -> AnyArray:
            queries = self.geometry.prepare(X[rows], rows.start)
            return self._atlas.fit(self._plan, queries, bool(include))

        parts = map_slices(fit_rows, n_rows, self.row_cost)
        results = parts[0] if len(parts) == 1 else np.concatenate(parts)
        probabilities, figures = np.empty((n_rows, 2)), np.empty((2, n_rows))
        counts, flags = np.empty((5, n_rows), np.int64), np.empty((2, n_rows), np.bool_)
        blend(results, self._members, self._link, probabilities, figures, counts, flags)
        outputs = self.classes.outputs(probabilities, self.spec.threshold)
        outputs["diagnostics"] = diagnostics = {
            "status": _VERDICTS[counts[0]],
            "fallback": flags[0],
            "certificate": _VERDICTS[counts[1]],
            "dimension": counts[2],
            "iterations": counts[3],
            "effective_support": figures[0],
            "out_of_support": flags[1],
        }
        if "details" in include:
            diagnostics |= {name: results[name][np.arange(n_rows), counts[4]] for name in _DETAILS}
        return outputs

    @cached_property
    def _atlas(self) -> Atlas:
        prepared, on_surface = self.geometry.prepare(self.X), self.geometry.name == "simplex"
        return Atlas(prepared, self.outcomes, self.weights, self.spec, on_surface)

    @cached_property
    def _plan(self) -> AnyArray:
        return self._atlas.plan([member.chart for member in self.members])

    @cached_property
    def _members(self) -> AnyArray:
        return np.array([(member.weight, member.radius_limit) for member in self.members], MEMBER)

    @cached_property
    def _link(self) -> tuple[float, float, bool]:
        shift = 0.0
        if (prevalence := self.spec.prevalence) is not None:
            wanted = prevalence if self.classes.positive_index == 1 else 1 - prevalence
            share = global_constant(self.outcomes, self.weights, 1e-9)
            shift = math.log(wanted / (1 - wanted) * (1 - share) / share)
        return shift, 1.0, self.spec.fallback == "abstain"
