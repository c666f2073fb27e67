"""The per-row path: one search for each query, shared by any number of charts."""

import math
from typing import Any

import numpy as np

from chartwise.charts.kernels import layout
from chartwise.charts.kernels.directions import (
    Frame,
    gather,
    new_frame,
    new_patch,
    pca_directions,
    pls_directions,
    variance_fraction,
)
from chartwise.charts.kernels.eigen import new_eigen
from chartwise.charts.kernels.layout import Index, Options
from chartwise.charts.kernels.local_fit import fit_locally, start_at_constant
from chartwise.charts.kernels.newton import new_solver
from chartwise.charts.kernels.search import (
    BATCH,
    multiply_batch,
    new_scratch,
    search_screen,
    search_tree,
)
from chartwise.charts.kernels.selection import Pool, keep_nearest, new_pool
from chartwise.charts.kernels.surface import certify, new_origin, set_origin
from chartwise.charts.kernels.vectors import decay, dot, new_rows, padded
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray
from chartwise.numerics.compilation import allocator, entry_point, inlined
from chartwise.numerics.simd import WIDTH, if_less, load, square_root, store

_RADIUS_FLOOR = 1.4901161193847656e-8


@entry_point
def fit_charts(
    training: Any,
    charts: AnyArray,
    queries: FloatArray,
    groups: IntArray,
    detailed: bool,
    pulls: FloatArray,
    slopes: FloatArray,
    results: AnyArray,
) -> None:
    """Fill `results`, of shape (n_queries, n_charts, n_scores), with the local fits.

    `training` holds the index and the options as plain tuples, which numba dispatches on sooner,
    then the outcomes by slot, the weights by row, and the global constant's means. The weights may
    be empty. So may `groups`, each query's and then each slot's, to search only other groups.

    Unless they are empty, `pulls` have the shape of `results`, and each local fit's slopes along
    the columns, times its pull, are added to the query's row of `slopes`.
    """
    index_fields, option_fields, outcomes, weights, constants = training
    index, options = Index(*index_fields), Options(*option_fields)
    space = _new_workspace(index, charts, len(queries), len(constants))
    table, outputs = (outcomes, weights, constants), (pulls, slopes, results)
    _fit_rows(index, options, table, charts, queries, groups, detailed, outputs, space)


@allocator
def _new_workspace(
    index: Index, charts: AnyArray, n_queries: int, n_scores: int
) -> tuple[Any, ...]:
    n_columns, widest = index.cells.shape[1], charts[0].support
    deepest, largest_pca = 0, 0
    for chart in charts:
        deepest = max(deepest, chart.dimension)
        if chart.dimension and not chart.supervised:
            largest_pca = max(largest_pca, min(chart.support, n_columns))
    rows = new_rows(2, n_columns)
    rows[0] = 0.0
    return (
        (rows[0], new_origin(n_columns)),
        (rows[1, :n_columns], new_origin(n_columns)),
        (new_pool(widest), new_scratch(index, n_queries)),
        (new_patch(widest if deepest else 0, n_columns), new_frame(widest, n_columns, deepest)),
        (new_eigen(largest_pca), new_solver(deepest), np.empty(n_scores)),
    )


@inlined
def _fit_rows(
    index: Index,
    options: Options,
    table: tuple[FloatArray, FloatArray, FloatArray],
    charts: AnyArray,
    queries: FloatArray,
    groups: IntArray,
    detailed: bool,
    outputs: tuple[FloatArray, FloatArray, AnyArray],
    workspace: tuple[Any, ...],
) -> None:
    """Apart from its entry point, which would count references to every slice."""
    (outcomes, weights, constants), (pulls, slopes, results) = table, outputs
    (query, origin), (spare_row, spare_origin), (pool, scratch), (patch, frame) = workspace[:4]
    eigen, solver, means = workspace[4]
    own_groups, groups = groups[: len(queries)], groups[len(queries) :]
    n_columns, widest = queries.shape[1], charts[0].support
    on_surface, has_tree = len(index.faces) > 0, len(index.children) > 0
    for row in range(len(queries)):
        for column in range(n_columns):
            query[column] = queries[row, column]
        if on_surface:
            set_origin(origin, query[:n_columns])
        own = own_groups[row] if len(groups) else -1
        if has_tree:
            count, bound = search_tree(index, query, origin, widest, groups, own, pool, scratch)
        else:
            if row % BATCH == 0:
                multiply_batch(index.screen, queries[row : row + BATCH], scratch)
            count, bound = search_screen(
                index, query, origin, widest, groups, own, pool, scratch, row % BATCH
            )
        # Each support becomes a prefix of the pool, so one patch serves them all.
        k = count
        for chart in charts:
            if chart.support < k:
                k, bound = keep_nearest(pool, index.rows, k, chart.support, 0, bound)

        n_varying, n_directions, end = -1, 0, 0
        certificate, other, clearance, error = layout.NOT_REQUESTED, -1, math.nan, math.nan
        while end < len(charts):
            first, k = end, min(charts[end].support, count)
            while end < len(charts) and min(charts[end].support, count) == k:
                end += 1
            slots = pool.slots[:k]
            radius, effective_support = _weigh(index.rows, weights, options, pool, k, frame)
            if on_surface and options.unfold:
                certificate, other, clearance, error = certify(
                    index, options, query, origin, slots, radius, spare_origin, spare_row
                )
            _local_means(outcomes, slots, frame, means)
            supervised = -1
            for score, mean in enumerate(means):
                varies = _select_outcome(outcomes, slots, frame, means, score)
                # The principal directions are the same for every class.
                supervised = -1 if supervised else 0
                for number in range(first, end):
                    chart, result = charts[number], results[row, number, score]
                    result.radius, result.effective_support = radius, effective_support
                    result.certificate, result.clearance = certificate, clearance
                    result.distance_error = error
                    start = start_at_constant(
                        result, chart, frame, k, mean, constants[score], options
                    )
                    # With a single outcome, PLS finds no direction, and an absent class needs none.
                    is_flat = not varies and (chart.supervised or len(means) > 1)
                    if result.status != layout.CONVERGED or is_flat:
                        continue

                    if n_varying < 0:
                        n_varying = gather(index, query, slots, origin.faces[0], other, patch)
                    if chart.supervised != supervised:
                        supervised, wanted = chart.supervised, _deepest_alike(charts, number)
                        if supervised:
                            n_directions = pls_directions(patch, n_varying, frame, k, wanted)
                        else:
                            n_directions = pca_directions(patch, n_varying, frame, k, wanted, eigen)
                    dimension = min(chart.dimension, n_directions)
                    if dimension == 0 or not fit_locally(
                        result, start, frame, k, dimension, chart.ridge, options, solver, detailed
                    ):
                        continue
                    if detailed:
                        fraction = variance_fraction(patch, n_varying, frame, k, dimension)
                        result.variance_fraction = fraction
                    for line in range(n_varying if len(pulls) else 0):
                        for axis in range(1, dimension + 1):
                            slope = solver.coefficients[axis] * frame.axes[axis, line]
                            slopes[row, patch.columns[line]] += pulls[row, number, score] * slope


@inlined
def _weigh(
    rows: AnyArray,
    weights: FloatArray,
    options: Options,
    pool: Pool,
    k: int,
    frame: Frame,
) -> tuple[float, float]:
    """Fill the frame's shares. Return the radius and the effective support."""
    shares, largest = frame.shares, 0.0
    for at in range(k):
        largest = max(largest, pool.squared[at])
    radius = math.sqrt(largest)
    scale = 1 / (options.bandwidth * (radius if radius > 0 else 1.0) + _RADIUS_FLOOR)
    for at in range(0, k, WIDTH):
        if options.kernel == layout.GAUSSIAN:
            store(shares, at, decay(load(pool.squared, at) * (scale * scale / 2)))
            continue
        u = square_root(load(pool.squared, at)) * scale
        height = 1.0 - u
        if options.kernel == layout.EPANECHNIKOV:
            height = 1.0 - u * u
        elif options.kernel == layout.TRICUBE:
            height = 1.0 - u * u * u
            height = height * height * height
        store(shares, at, if_less(u, 1.0, height, 0.0))
    for at in range(k, padded(k)):
        shares[at] = 0.0
    for at in range(k if len(weights) else 0):
        shares[at] *= weights[rows[pool.slots[at]]]
    mass = dot(shares, frame.scores[0], k)
    if not mass > 0:
        return radius, 0.0
    for at in range(0, k, WIDTH):
        store(shares, at, load(shares, at) / mass)
    return radius, 1 / dot(shares, shares, k)


@inlined
def _local_means(outcomes: FloatArray, slots: IntArray, frame: Frame, means: FloatArray) -> None:
    """The support's mean outcome, which is left in the frame, or else each class's share."""
    if len(means) == 1:
        for at, slot in enumerate(slots):
            frame.outcomes[at] = outcomes[slot]
        means[0] = dot(frame.shares, frame.outcomes, len(slots))
        return
    for score in range(len(means)):
        means[score] = 0.0
    for at, slot in enumerate(slots):
        means[int(outcomes[slot])] += frame.shares[at]


@inlined
def _select_outcome(
    outcomes: FloatArray, slots: IntArray, frame: Frame, means: FloatArray, score: int
) -> bool:
    """Of many classes, put one against the rest in the frame. Return whether the outcome varies."""
    if len(means) > 1:
        if means[score] == 0:
            return False
        for at, slot in enumerate(slots):
            frame.outcomes[at] = outcomes[slot] == score
    for at in range(1, len(slots)):  # noqa: SIM110
        if frame.outcomes[at] != frame.outcomes[0]:
            return True
    return False


@inlined
def _deepest_alike(charts: AnyArray, first: int) -> int:
    """The most directions that any chart with the same support and kind of directions needs."""
    deepest = 0
    for chart in charts[first:]:
        if chart.support != charts[first].support or chart.supervised != charts[first].supervised:
            break
        deepest = max(deepest, chart.dimension)
    return deepest
