"""The per-row path: one search for each query, shared by any number of charts."""

import math
from typing import Any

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
from chartwise.charts.kernels.newton import Solver, minimise, new_solver, standard_error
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
# Without any intercept mass, a local constant can be 0 or 1.
_MAX_LOG_ODDS = 36.0


@entry_point
def fit_charts(
    training: Any,
    charts: AnyArray,
    queries: FloatArray,
    groups: IntArray,
    detailed: bool,
    slopes: FloatArray,
    results: AnyArray,
) -> None:
    """Fill `results`, of shape (n_queries, n_charts), with each chart's fit at each query.

    `training` holds the index and the options as plain tuples, which numba dispatches on sooner,
    then the outcomes by slot and the weights by row. These may be empty: the weights; `groups`,
    each query's and then each slot's, to search only other groups; and `slopes`, zeros of shape
    (n_queries, n_charts, n_columns).
    """
    index_fields, option_fields, outcomes, weights = training
    index, options = Index(*index_fields), Options(*option_fields)
    space = _new_workspace(index, charts, len(queries))
    _fit_rows(
        index, options, outcomes, weights, charts, queries, groups, detailed, slopes, results, space
    )


@allocator
def _new_workspace(index: Index, charts: AnyArray, n_queries: int) -> tuple[Any, ...]:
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
        (new_eigen(largest_pca), new_solver(deepest)),
    )


@inlined
def _fit_rows(
    index: Index,
    options: Options,
    outcomes: FloatArray,
    weights: FloatArray,
    charts: AnyArray,
    queries: FloatArray,
    groups: IntArray,
    detailed: bool,
    slopes: FloatArray,
    results: AnyArray,
    workspace: tuple[Any, ...],
) -> None:
    """Apart from its entry point, which would count references to every slice."""
    (query, origin), (spare_row, spare_origin), (pool, scratch), (patch, frame), (eigen, solver) = (
        workspace
    )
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

        k = n_varying = n_directions = supervised = -1
        certificate, other, clearance, error = layout.NOT_REQUESTED, -1, math.nan, math.nan
        radius = effective_support = mean = 0.0
        for number, chart in enumerate(charts):
            if min(chart.support, count) != k:
                k, supervised = min(chart.support, count), -1
                radius, effective_support = _weigh(
                    index.rows, outcomes, weights, options, pool, k, frame
                )
                mean = dot(frame.shares, frame.outcomes, k)
                if on_surface and options.unfold:
                    certificate, other, clearance, error = certify(
                        index,
                        options,
                        query,
                        origin,
                        pool.slots[:k],
                        radius,
                        spare_origin,
                        spare_row,
                    )
            result = results[row, number]
            result.radius, result.effective_support = radius, effective_support
            result.certificate, result.clearance = certificate, clearance
            result.distance_error = error
            _start_at_constant(result, chart, k, mean, options)
            if result.status != layout.CONVERGED or _all_agree(frame, k, chart):
                continue

            if n_varying < 0:
                n_varying = gather(index, query, pool.slots[:k], origin.faces[0], other, patch)
            if chart.supervised != supervised:
                supervised, wanted = chart.supervised, _deepest_alike(charts, number)
                if supervised:
                    n_directions = pls_directions(patch, n_varying, frame, k, wanted)
                else:
                    n_directions = pca_directions(patch, n_varying, frame, k, wanted, eigen)
            dimension = min(chart.dimension, n_directions)
            if dimension == 0 or not _fit(
                result, frame, k, dimension, chart.ridge, options, solver
            ):
                continue
            if detailed:
                result.variance_fraction = variance_fraction(patch, n_varying, frame, k, dimension)
                result.standard_error = standard_error(
                    frame, k, dimension + 1, chart.ridge, options.intercept_mass, solver
                )
            for line in range(n_varying if len(slopes) else 0):
                for score in range(1, dimension + 1):
                    slope = solver.coefficients[score] * frame.axes[score, line]
                    slopes[row, number, patch.columns[line]] += slope


@inlined
def _weigh(
    rows: AnyArray,
    outcomes: FloatArray,
    weights: FloatArray,
    options: Options,
    pool: Pool,
    k: int,
    frame: Frame,
) -> tuple[float, float]:
    """Fill the frame's shares and outcomes. Return the radius and the effective support."""
    shares, largest = frame.shares, 0.0
    for at in range(k):
        largest = max(largest, pool.squared[at])
        frame.outcomes[at] = outcomes[pool.slots[at]]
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
def _start_at_constant(result: Any, chart: Any, k: int, mean: float, options: Options) -> None:
    """Give the result of a chart without directions, which is also every fallback's."""
    mass = k + 2 * options.intercept_mass
    constant = min((k * mean + options.intercept_mass) / mass, 1.0)
    if result.effective_support == 0:
        result.status, constant = layout.ZERO_WEIGHT, options.global_constant
    elif chart.dimension == 0:
        result.status = layout.CONSTANT
    elif result.certificate >= layout.FIRST_FALLBACK:
        result.status = result.certificate
    else:
        result.status = layout.CONVERGED
    log_odds = math.log(constant / (1 - constant))
    result.log_odds = min(max(log_odds, -_MAX_LOG_ODDS), _MAX_LOG_ODDS)
    result.constant = result.log_odds
    result.standard_error = 1 / math.sqrt(mass * constant * (1 - constant))
    result.dimension = result.iterations = 0
    result.gradient = result.variance_fraction = (
        0.0 if result.status == layout.CONVERGED else math.nan
    )


@inlined
def _all_agree(frame: Frame, k: int, chart: Any) -> bool:
    """Whether PLS can find no direction, because the support has a single outcome."""
    if not chart.supervised:
        return False
    for at in range(1, k):  # noqa: SIM110
        if frame.outcomes[at] != frame.outcomes[0]:
            return False
    return True


@inlined
def _deepest_alike(charts: AnyArray, first: int) -> int:
    """The most directions that any chart with the same support and kind of directions needs."""
    deepest = 0
    for chart in charts[first:]:
        if chart.support != charts[first].support or chart.supervised != charts[first].supervised:
            break
        deepest = max(deepest, chart.dimension)
    return deepest


@inlined
def _fit(
    result: Any,
    frame: Frame,
    k: int,
    dimension: int,
    ridge: float,
    options: Options,
    solver: Solver,
) -> bool:
    """Replace the local constant by the local fit, if that converges."""
    coefficients = solver.coefficients
    coefficients[0] = result.log_odds
    for score in range(1, dimension + 1):
        coefficients[score] = 0.0
    status, steps, gradient = minimise(frame, k, dimension + 1, ridge, options, solver)
    result.status, result.iterations, result.gradient = status, steps, gradient
    result.variance_fraction = math.nan
    if status != layout.CONVERGED:
        return False
    result.dimension, result.log_odds = dimension, 0.0
    for score in range(dimension + 1):
        result.log_odds += coefficients[score] * frame.query[score]
    return True
