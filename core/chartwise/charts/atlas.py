"""The training rows in one geometry, and the charts that can be fitted among them."""

from collections.abc import Sequence

import msgspec
import numpy as np

from chartwise.arrays import AnyArray, FloatArray, IntArray
from chartwise.base import Count, Index
from chartwise.charts.index import build_index
from chartwise.charts.kernels import layout
from chartwise.charts.kernels.charts import fit_charts
from chartwise.charts.spec import ChartSpec, Directions, Penalty
from chartwise.geometry import Geometry, GeometryName
from chartwise.threads import map_slices

NO_SLOPES = np.empty((0, 0, 0))
_NO_GROUPS = np.empty(0, np.int64)
_NO_WEIGHTS = np.empty(0)
_RADIUS_SAMPLE = 1000


class Chart(msgspec.Struct, frozen=True):
    """The options that may differ between charts in one geometry."""

    directions: Directions
    support_size: Count
    dimension: Index
    ridge: Penalty

    @property
    def order(self) -> tuple[int, str, int, float]:
        """Charts that are fitted in this order share the most work."""
        return -self.support_size, self.directions, self.dimension, -self.ridge


def learn_geometry(name: GeometryName, X: FloatArray) -> Geometry:
    """As `Geometry.learn`, but `euclidean` gets one scale, so that no floor depends on units."""
    if name != "euclidean":
        return Geometry.learn(name, X)
    # A middle value, unlike the mean, leaves zeros and whole numbers as they are.
    sample = np.sort(X[:: len(X) // 1000 + 1], axis=0)
    center = sample[len(sample) // 2].copy()
    scale = np.sqrt((X - center).var(axis=0, ddof=min(1, len(X) - 1)).mean())
    return Geometry(name, 0.0, center, np.full(X.shape[1], 1 / scale if scale > 0 else 1.0))


def global_constant(outcomes: FloatArray, weights: FloatArray | None, mass: float) -> float:
    """The smoothed share of the second class."""
    share = np.average(outcomes, weights=weights)
    return float((len(outcomes) * share + mass) / (len(outcomes) + 2 * mass))


class Atlas:
    """Prepared training rows, ready to be searched."""

    def __init__(
        self,
        prepared: FloatArray,
        outcomes: FloatArray,
        weights: FloatArray | None,
        spec: ChartSpec,
        on_surface: bool,
    ) -> None:
        self.n_rows, self.n_columns = prepared.shape
        self.index = build_index(prepared, on_surface)
        options = layout.Options(
            spec.unfold,
            layout.KERNELS.index(spec.kernel),
            float(spec.bandwidth),
            float(spec.intercept_mass),
            spec.max_iterations,
            float(spec.tolerance),
            global_constant(outcomes, weights, spec.intercept_mass),
        )
        row_weights = _NO_WEIGHTS if weights is None else weights
        self._training = tuple(self.index), tuple(options), outcomes, row_weights

    def plan(self, charts: Sequence[Chart]) -> AnyArray:
        """Charts, given in their `order`, as the kernel takes them."""
        plan = np.empty(len(charts), layout.CHART)
        for number, chart in enumerate(charts):
            support = min(chart.support_size, self.n_rows)
            dimension = min(chart.dimension, support, self.n_columns)
            plan[number] = support, chart.directions == "pls", dimension, chart.ridge
        return plan

    def fit(
        self,
        plan: AnyArray,
        queries: FloatArray,
        detailed: bool = False,
        slopes: FloatArray = NO_SLOPES,
    ) -> AnyArray:
        """A `layout.RESULT` for each prepared query and each chart."""
        results = np.empty((len(queries), len(plan)), layout.RESULT)
        fit_charts(
            *self._training, plan, queries, _NO_GROUPS, _NO_GROUPS, detailed, slopes, results
        )
        return results

    def row_cost(self, plan: AnyArray) -> float:
        """Rough microseconds for one query."""
        cost = 2 + 0.03 * plan["support"][0] + 4e-5 * self.index.screen.size
        if len(self.index.children):
            cost += 1e-3 * min(self.n_rows * self.n_columns / 8, 150 * 2**self.n_columns)
        for support, supervised, dimension, _ in plan.tolist():
            passes = 2 * dimension + (0 if supervised else min(support, self.n_columns))
            cost += support * (3e-3 * dimension**2 + 2e-4 * self.n_columns * passes)
        return float(cost)

    def radius_limits(
        self, plan: AnyArray, prepared: FloatArray, groups: IntArray | None, seed: int
    ) -> FloatArray:
        """For each chart, the 99th percentile of the training rows' radii among other groups."""
        if groups is None or groups.min() == groups.max():
            groups = np.arange(self.n_rows)
        sample = np.random.default_rng(seed).permutation(self.n_rows)[:_RADIUS_SAMPLE]
        slot_groups, constants = groups[self.index.rows], plan.copy()
        constants["dimension"] = 0
        results = np.empty((len(sample), len(plan)), layout.RESULT)

        def measure(part: slice) -> None:
            rows = sample[part]
            queries = prepared[rows], slot_groups, groups[rows]
            fit_charts(*self._training, constants, *queries, False, NO_SLOPES, results[part])

        map_slices(measure, len(sample), self.row_cost(constants))
        # The allowance keeps a radius that equals the limit, as on a grid, within it.
        limits: FloatArray = np.quantile(results["radius"], 0.99, axis=0) * (1 + 1e-9)
        return limits
