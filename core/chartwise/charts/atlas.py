"""Training rows indexed for nearest-neighbour search, and the charts fitted among them.

The index is built when a model loads, and is never stored.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from chartwise.charts.family import Family
from chartwise.charts.kernels import layout
from chartwise.charts.kernels.charts import fit_charts
from chartwise.charts.kernels.layout import BLOCK
from chartwise.charts.kernels.search import MAX_SCREENED, find_leaves
from chartwise.charts.metric import Metric
from chartwise.charts.spec import ChartSpec, Directions, Penalty
from chartwise.kinds.base import Count, Index
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray
from chartwise.numerics.simd import WIDTH
from chartwise.numerics.threads import one_blas_thread

_MAX_ROW_SPACE_ROWS = 1000
_CACHED_BYTES = 2**23
_NO_SLOPES = np.empty((0, 0, 0)), np.empty((0, 0))
_NO_GROUPS = np.empty(0, np.int64)
_NO_WEIGHTS = np.empty(0)

MAX_TREE_COLUMNS = 12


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


class Atlas:
    """Prepared training rows, ready to be searched."""

    def __init__(
        self,
        prepared: FloatArray,
        outcomes: FloatArray,
        weights: FloatArray | None,
        family: Family,
        spec: ChartSpec,
        on_surface: bool,
    ) -> None:
        self._row_space = None
        is_wide = len(prepared) <= min(prepared.shape[1] // 2, _MAX_ROW_SPACE_ROWS)
        # This repays its cost only over many charts.
        if is_wide and spec.is_tuned and not on_surface:
            self._row_space, prepared = RowSpace.of(prepared)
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
            family.code,
            1 / max(family.width, 2),
        )
        row_weights = _NO_WEIGHTS if weights is None else weights
        self._width, means = family.width, family.means(outcomes, weights)
        by_slot = outcomes[self.index.rows]
        self._training = tuple(self.index), tuple(options), by_slot, row_weights, means

    def plan(self, charts: Sequence[Chart]) -> AnyArray:
        """Charts, given in their `order`, as the kernel takes them."""
        plan = np.empty(len(charts), layout.CHART)
        for number, chart in enumerate(charts):
            support = min(chart.support_size, self.n_rows)
            dimension = min(chart.dimension, support, self.n_columns)
            plan[number] = support, chart.directions == "pls", dimension, chart.ridge
        return plan

    def fit(self, plan: AnyArray, queries: FloatArray, detailed: bool = False) -> AnyArray:
        """A `layout.RESULT` for each prepared query, each chart and each score."""
        return self._fit(plan, self._in_row_space(queries), _NO_GROUPS, detailed)

    def slopes(self, plan: AnyArray, queries: FloatArray, pulls: FloatArray) -> FloatArray:
        """Along each column, of the sum of the local fits, each times its entry of `pulls`."""
        slopes = np.zeros((len(queries), self.n_columns))
        pulled = np.ascontiguousarray(pulls), slopes
        self._fit(plan, self._in_row_space(queries), _NO_GROUPS, False, pulled)
        if self._row_space is not None:
            slopes = np.einsum("rc,cj->rj", slopes[:, :-1], self._row_space.axes)
        return slopes

    def leave_out(self, plan: AnyArray, rows: IntArray, groups: IntArray | None) -> AnyArray:
        """The results for these training rows, each among the other groups."""
        if groups is None or groups.min() == groups.max():
            groups = np.arange(self.n_rows)
        return self._fit(plan, self._rows(rows), groups[np.r_[rows, self.index.rows]], False)

    def _fit(
        self,
        plan: AnyArray,
        queries: FloatArray,
        groups: IntArray,
        detailed: bool,
        pulled: tuple[FloatArray, FloatArray] = _NO_SLOPES,
    ) -> AnyArray:
        results = np.empty((len(queries), len(plan), self._width), layout.RESULT)
        fit_charts(self._training, plan, queries, groups, detailed, *pulled, results)
        return results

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
        if self._row_space is not None:
            cost += 2e-4 * self._row_space.axes.size
        if len(self.index.children):
            cost += 1e-3 * min(self.n_rows * self.n_columns / 8, 150 * 2**self.n_columns)
        for support, supervised, dimension, _ in plan.tolist():
            passes = 2 * dimension + (0 if supervised else min(support, self.n_columns))
            each = support * (3e-3 * dimension**2 + 2e-4 * self.n_columns * passes)
            cost += each * min(self._width, 1 + support / 8) + 0.03 * self._width
        return float(cost)

    @property
    def nbytes(self) -> int:
        arrays = [
            *self.index,
            self._training[2],
            *([self._row_space.axes] if self._row_space else []),
        ]
        return sum(array.nbytes for array in arrays)

    def radius_limits(
        self, plan: AnyArray, groups: IntArray | None, seed: int, sample_size: int = 1000
    ) -> FloatArray:
        """For each chart, the 99th percentile of the training rows' radii among other groups."""
        sample = np.random.default_rng(seed).permutation(self.n_rows)[:sample_size]
        supports, of_chart = np.unique(-plan["support"], return_inverse=True)
        constants = np.zeros(len(supports), layout.CHART)
        constants["support"] = -supports
        radii = self.leave_out(constants, sample, groups)["radius"][:, :, 0]
        # The allowance keeps a radius that equals the limit, as on a grid, within it.
        limits: FloatArray = np.quantile(radii, 0.99, axis=0)[of_chart] * (1 + 1e-9)
        return limits

    def _rows(self, rows: IntArray) -> FloatArray:
        slots = np.empty(self.n_rows + 1, np.int64)
        slots[self.index.rows] = np.arange(len(self.index.rows))
        blocks, lanes = np.divmod(slots[rows], self.index.cells.shape[2])
        return np.ascontiguousarray(self.index.cells[blocks, :, lanes])

    def _in_row_space(self, queries: FloatArray) -> FloatArray:
        return queries if self._row_space is None else self._row_space.coordinates(queries)


class RowSpace(NamedTuple):
    """A basis of a wide table's row space, with a last coordinate for the distance from it.

    No distance or direction changes, but there are hardly more columns than rows.
    """

    axes: FloatArray
    rotation: Metric

    @classmethod
    def of(cls, prepared: FloatArray) -> tuple["RowSpace", FloatArray]:
        """The row space, and the rows' coordinates."""
        with one_blas_thread():
            axes, coordinates = np.linalg.qr(prepared.T)
        axes, n_columns = axes.T.copy(), len(axes)
        rotation = Metric("plain", np.arange(n_columns), None, np.ones((n_columns, 1)), axes)
        return cls(axes, rotation), np.pad(coordinates.T.copy(), ((0, 0), (0, 1)))

    def coordinates(self, queries: FloatArray) -> FloatArray:
        within = self.rotation.apply(queries)
        beyond = np.square(queries).sum(axis=1) - np.square(within).sum(axis=1)
        return np.column_stack([within, np.sqrt(np.maximum(beyond, 0))])


def build_index(prepared: FloatArray, on_surface: bool) -> layout.Index:
    n_rows, n_columns = prepared.shape
    faces = prepared.argmax(axis=1) if on_surface else np.zeros(n_rows, np.int64)
    if n_columns <= MAX_TREE_COLUMNS:
        slots, children, boxes = _grow_tree(prepared, faces)
        # Padding is infinitely far from every query.
        cells = _in_blocks(np.where(slots[:, None] < 0, np.inf, prepared[slots]), np.float64)
        screen, norms = np.empty((0, n_columns, BLOCK), np.float32), np.empty(0)
        rows = slots
    else:
        rows = np.arange(n_rows)
        slots = np.pad(rows, (0, -n_rows % BLOCK))
        children, boxes = np.empty(0, np.int32), np.empty((0, 2, 0))
        cells = prepared.reshape(n_rows, n_columns, 1)
        screen = _in_blocks(prepared[slots].clip(-MAX_SCREENED, MAX_SCREENED), np.float32)
        norms = np.einsum("ij,ij->i", prepared, prepared)[slots]
    faces, gaps = (faces[slots], _gaps(prepared)[slots]) if on_surface else (faces[:0], np.empty(0))
    return layout.Index(
        cells, rows.astype(np.int32), faces.astype(np.int32), gaps, children, boxes, screen, norms
    )


def _gaps(prepared: FloatArray) -> FloatArray:
    if prepared.shape[1] == 1:
        return np.ones(len(prepared))
    return 1 - np.partition(prepared, -2, axis=1)[:, -2]


def _in_blocks(rows: FloatArray, dtype: type[np.floating]) -> AnyArray:
    """Column-major blocks, placed so that no vector straddles two cache lines."""
    n_bytes = rows.size * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    blocks = memory[start : start + n_bytes].view(dtype).reshape(-1, rows.shape[1], BLOCK)
    blocks[:] = rows.reshape(-1, BLOCK, rows.shape[1]).transpose(0, 2, 1)
    return blocks


def _grow_tree(prepared: FloatArray, faces: IntArray) -> tuple[IntArray, AnyArray, FloatArray]:
    """Split by face, then near the middle of the widest column. Return slots, children, boxes."""
    n_rows, n_columns = prepared.shape
    order = np.argsort(faces, kind="stable")
    columns, faces = np.ascontiguousarray(prepared[order].T), faces[order]
    max_leaves = n_rows // BLOCK + n_columns
    slots = np.full((max_leaves, BLOCK), -1)
    children = np.empty(2 * max_leaves, np.int32)
    boxes = np.zeros((2 * max_leaves, 2, n_columns + -n_columns % WIDTH))
    stack, n_nodes, n_leaves = [(0, 0, n_rows)], 1, 0
    while stack:
        node, start, stop = stack.pop()
        part = columns[:, start:stop]
        low, high = boxes[node, :, :n_columns] = part.min(axis=1), part.max(axis=1)
        if faces[start] != faces[stop - 1]:
            middle_face = (faces[start] + faces[stop - 1]) // 2
            n_left = int(np.searchsorted(faces[start:stop], middle_face, side="right"))
        elif stop - start > BLOCK:
            widest = (high - low).argmax()
            n_below = np.count_nonzero(part[widest] < (low[widest] + high[widest]) / 2)
            n_left = _whole_leaves(int(n_below), stop - start)
            arranged = part[widest].argpartition(n_left)
            part[:], order[start:stop] = part.take(arranged, axis=1), order[start:stop][arranged]
        else:
            slots[n_leaves, : stop - start] = order[start:stop]
            children[node] = ~n_leaves
            n_leaves += 1
            continue
        children[node] = n_nodes
        stack += (n_nodes + 1, start + n_left, stop), (n_nodes, start, start + n_left)
        n_nodes += 2
    return slots[:n_leaves].ravel(), children[:n_nodes], boxes[:n_nodes]


def _whole_leaves(n_below: int, n_rows: int) -> int:
    """The nearest split that fills its leaves, and is even enough to bound the tree's depth."""
    n_leaves = -(-n_rows // BLOCK)
    min_leaves = max(1, n_leaves // 8)
    return BLOCK * min(max(round(n_below / BLOCK), min_leaves), n_leaves - min_leaves)
