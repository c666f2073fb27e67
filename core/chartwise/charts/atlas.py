"""The training rows in one geometry, and the charts that can be fitted among them."""

from collections.abc import Sequence

import msgspec
import numpy as np

from chartwise.charts.index import Span, build_index
from chartwise.charts.kernels import layout
from chartwise.charts.kernels.charts import fit_charts
from chartwise.charts.kernels.search import find_leaves
from chartwise.charts.spec import ChartSpec, Directions, Penalty
from chartwise.kinds.base import Count, Index
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray

_MAX_SPANNED_ROWS = 1000
_CACHED_BYTES = 2**23
_NO_SLOPES = np.empty((0, 0, 0))
_NO_GROUPS = np.empty(0, np.int64)
_NO_WEIGHTS = np.empty(0)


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

    @property
    def complexity(self) -> tuple[int, int, float]:
        return self.dimension, -self.support_size, -self.ridge


def _global_constant(outcomes: FloatArray, weights: FloatArray | None, mass: float) -> float:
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
        self._span = None
        is_wide = len(prepared) <= min(prepared.shape[1] // 2, _MAX_SPANNED_ROWS)
        # This repays its cost only over many charts.
        if is_wide and spec.is_tuned and not on_surface:
            self._span, prepared = Span.of(prepared)
        self.n_rows, self.n_columns = prepared.shape
        self.index = build_index(prepared, on_surface)
        options = layout.Options(
            spec.unfold,
            # Counts often tie, and one such row would spoil every support that holds it.
            not spec.is_tuned,
            layout.KERNELS.index(spec.kernel),
            float(spec.bandwidth),
            float(spec.intercept_mass),
            spec.max_iterations,
            float(spec.tolerance),
            _global_constant(outcomes, weights, spec.intercept_mass),
        )
        row_weights = _NO_WEIGHTS if weights is None else weights
        self._training = tuple(self.index), tuple(options), outcomes[self.index.rows], row_weights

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
        slopes: FloatArray = _NO_SLOPES,
    ) -> AnyArray:
        """A `layout.RESULT` for each prepared query and each chart."""
        results = np.empty((len(queries), len(plan)), layout.RESULT)
        queries = self._placed(queries)
        fit_charts(self._training, plan, queries, _NO_GROUPS, detailed, slopes, results)
        return results

    def fit_with_slopes(
        self, plan: AnyArray, queries: FloatArray, weights: Sequence[float]
    ) -> tuple[AnyArray, FloatArray]:
        """The results, and the slopes of the charts' weighted log odds along each column."""
        slopes = np.zeros((len(queries), len(plan), self.n_columns))
        results = self.fit(plan, queries, True, slopes)
        blended = np.einsum("rmc,m->rc", slopes, weights)
        if self._span is not None:
            blended = np.einsum("rc,cj->rj", blended[:, :-1], self._span.axes)
        return results, blended

    @property
    def outgrows_cache(self) -> bool:
        """Whether a batch gains from being fitted in its `visiting_order`."""
        return len(self.index.children) > 0 and self.index.cells.nbytes > _CACHED_BYTES

    def visiting_order(self, queries: FloatArray) -> IntArray:
        """An order in which each query finds its neighbours in the cache, left by the last."""
        leaves = np.empty(len(queries), np.int64)
        find_leaves(self.index.children, self.index.boxes, queries, leaves)
        return leaves.argsort()

    def row_cost(self, plan: AnyArray) -> float:
        """Rough microseconds for one query."""
        cost = 2 + 0.03 * plan["support"][0] + 4e-5 * self.index.screen.size
        if self._span is not None:
            cost += 2e-4 * self._span.axes.size
        if len(self.index.children):
            cost += 1e-3 * min(self.n_rows * self.n_columns / 8, 150 * 2**self.n_columns)
        for support, supervised, dimension, _ in plan.tolist():
            passes = 2 * dimension + (0 if supervised else min(support, self.n_columns))
            cost += support * (3e-3 * dimension**2 + 2e-4 * self.n_columns * passes)
        return float(cost)

    @property
    def nbytes(self) -> int:
        arrays = [*self.index, self._training[2], *([self._span.axes] if self._span else [])]
        return sum(array.nbytes for array in arrays)

    def radius_limits(
        self, plan: AnyArray, groups: IntArray | None, seed: int, sample_size: int = 1000
    ) -> FloatArray:
        """For each chart, the 99th percentile of the training rows' radii among other groups."""
        if groups is None or groups.min() == groups.max():
            groups = np.arange(self.n_rows)
        sample = np.random.default_rng(seed).permutation(self.n_rows)[:sample_size]
        supports, of_chart = np.unique(-plan["support"], return_inverse=True)
        constants = np.zeros(len(supports), layout.CHART)
        constants["support"] = -supports
        results = np.empty((len(sample), len(constants)), layout.RESULT)
        queries, groups = self._rows(sample), groups[np.r_[sample, self.index.rows]]
        fit_charts(self._training, constants, queries, groups, False, _NO_SLOPES, results)
        # The allowance keeps a radius that equals the limit, as on a grid, within it.
        limits: FloatArray = np.quantile(results["radius"], 0.99, axis=0)[of_chart] * (1 + 1e-9)
        return limits

    def _rows(self, rows: IntArray) -> FloatArray:
        slots = np.empty(self.n_rows + 1, np.int64)
        slots[self.index.rows] = np.arange(len(self.index.rows))
        blocks, lanes = np.divmod(slots[rows], self.index.cells.shape[2])
        return np.ascontiguousarray(self.index.cells[blocks, :, lanes])

    def _placed(self, queries: FloatArray) -> FloatArray:
        return queries if self._span is None else self._span.coordinates(queries)
