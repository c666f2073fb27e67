"""The local constant and the local regression, for each family of outcomes."""

import math
from typing import Any

from chartwise.charts.kernels import layout
from chartwise.charts.kernels.directions import Frame
from chartwise.charts.kernels.layout import Options
from chartwise.charts.kernels.newton import Solver, minimise, standard_error
from chartwise.charts.kernels.vectors import softplus, weighted_dot
from chartwise.numerics.compilation import inlined

# Without any intercept mass, a local constant can be 0 or 1.
_MAX_LOG_ODDS = 36.0


@inlined
def start_at_constant(
    result: Any,
    chart: Any,
    frame: Frame,
    k: int,
    mean: float,
    global_mean: float,
    options: Options,
) -> float:
    """Give the result of a chart without directions, which is also every fallback's.

    Returns the intercept from which a local fit starts.
    """
    if result.effective_support == 0:
        result.status = layout.ZERO_WEIGHT
    elif chart.dimension == 0:
        result.status = layout.CONSTANT
    elif result.certificate >= layout.FIRST_FALLBACK:
        result.status = result.certificate
    else:
        result.status = layout.CONVERGED
    result.dimension = result.iterations = 0
    result.gradient = result.variance_fraction = (
        0.0 if result.status == layout.CONVERGED else math.nan
    )
    is_empty = result.status == layout.ZERO_WEIGHT
    if options.family == layout.GAUSSIAN_OUTCOME:
        intercept = global_mean if is_empty else mean
        # The outcomes have been scaled to a variance of 1.
        _set_errors(result, 1.0 if is_empty else _variance(frame, k, mean), 1.0, 0)
    else:
        prior = 2 * options.intercept_mass
        share = min((k * mean + prior * options.prior_share) / (k + prior), 1.0)
        share = global_mean if is_empty else share
        intercept = min(max(math.log(share / (1 - share)), -_MAX_LOG_ODDS), _MAX_LOG_ODDS)
        result.standard_error, result.noise = 1 / math.sqrt((k + prior) * share * (1 - share)), 0.0
    result.score = result.constant = _as_score(intercept, options)
    return intercept


@inlined
def fit_locally(
    result: Any,
    start: float,
    frame: Frame,
    k: int,
    dimension: int,
    ridge: float,
    options: Options,
    solver: Solver,
    detailed: bool,
) -> bool:
    """Replace the local constant by the local fit, if that converges."""
    coefficients, size = solver.coefficients, dimension + 1
    coefficients[0], result.variance_fraction = start, math.nan
    if options.family == layout.GAUSSIAN_OUTCOME:
        # The scores are orthonormal, so each slope is found on its own.
        variance, leverage = _variance(frame, k, start), 1.0
        for axis in range(1, size):
            covariance = weighted_dot(frame.shares, frame.outcomes, frame.scores[axis], k)
            coefficients[axis] = covariance * k / (k + ridge)
            variance -= coefficients[axis] * (2 * covariance - coefficients[axis])
            leverage += frame.query[axis] ** 2
        result.iterations = 1
        _set_errors(result, variance, leverage, dimension)
    else:
        for axis in range(1, size):
            coefficients[axis] = 0.0
        status, steps, gradient = minimise(frame, k, size, ridge, options, solver)
        result.status, result.iterations, result.gradient = status, steps, gradient
        if status != layout.CONVERGED:
            return False
        if detailed:
            result.standard_error = standard_error(frame, k, size, ridge, options, solver)
    at_query = 0.0
    for axis in range(size):
        at_query += coefficients[axis] * frame.query[axis]
    result.dimension, result.score = dimension, _as_score(at_query, options)
    return True


@inlined
def _variance(frame: Frame, k: int, mean: float) -> float:
    return weighted_dot(frame.shares, frame.outcomes, frame.outcomes, k) - mean**2


@inlined
def _set_errors(result: Any, variance: float, leverage: float, dimension: int) -> None:
    n_rows = max(result.effective_support, 1.0)
    result.noise = math.sqrt(max(variance, 0.0) * n_rows / max(n_rows - dimension - 1, 1.0))
    result.standard_error = result.noise * math.sqrt(leverage / n_rows)


@inlined
def _as_score(predictor: float, options: Options) -> float:
    """Of many classes, the log probability of one against the rest. Else the linear predictor."""
    return -softplus(-predictor) if options.family == layout.MULTINOMIAL else predictor
