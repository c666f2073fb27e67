"""The penalised logistic regression in a chart's coordinates, by Newton's method."""

import math
from typing import NamedTuple

import numpy as np

from chartwise.charts.kernels.directions import Frame
from chartwise.charts.kernels.layout import (
    CONVERGED,
    ITERATION_LIMIT,
    LINE_SEARCH_FAILED,
    SINGULAR_HESSIAN,
    Options,
)
from chartwise.charts.kernels.vectors import decay, dot, logistic, softplus, weighted_dot
from chartwise.numerics.arrays import FloatArray
from chartwise.numerics.compilation import allocator, inlined, kernel
from chartwise.numerics.simd import WIDTH, Lanes, filled, if_less, load, store, total

_LOSS_ROUNDING = 1e-12
_MIN_STEP = 2.0**-40
_MIN_PIVOT_RATIO = 1e-14


class Solver(NamedTuple):
    coefficients: FloatArray
    previous: FloatArray
    gradient: FloatArray
    step: FloatArray
    factor: FloatArray
    """L and 1/D of the Hessian's LDLᵀ."""


@allocator
def new_solver(dimension: int) -> Solver:
    size = dimension + 1
    vectors = np.empty((4, size))
    return Solver(vectors[0], vectors[1], vectors[2], vectors[3], np.empty((size, size)))


@kernel
def minimise(
    frame: Frame, k: int, size: int, ridge: float, options: Options, solver: Solver
) -> tuple[int, int, float]:
    """Newton's method with backtracking, from the first `size` of `solver.coefficients`.

    Returns the status, the number of steps, and the largest gradient entry at the end.
    """
    coefficients, previous, gradient, step, _ = solver
    steps, length, fall = 0, 1.0, 0.0
    while True:
        _differentiate(frame, k, size, ridge, options, solver)
        if steps and not _has_descended(frame, k, size, ridge, options, solver, fall):
            length /= 2
            if length < _MIN_STEP:
                return LINE_SEARCH_FAILED, steps, math.nan
        else:
            largest = 0.0
            for at in range(size):
                largest = max(largest, abs(gradient[at]))
            if largest < options.tolerance:
                return CONVERGED, steps, largest
            if steps == options.max_iterations:
                return ITERATION_LIMIT, steps, largest
            if not _factorise(frame, k, size, ridge, options, solver):
                return SINGULAR_HESSIAN, steps, largest
            _solve(solver.factor, size, gradient, step)
            steps, length, fall = steps + 1, 1.0, 0.0
            for at in range(size):
                previous[at] = coefficients[at]
                fall += gradient[at] * step[at]
        for at in range(size):
            coefficients[at] = previous[at] - length * step[at]


@kernel
def standard_error(
    frame: Frame, k: int, size: int, ridge: float, options: Options, solver: Solver
) -> float:
    """Of the log odds at the query, from the inverse Hessian where `minimise` stopped."""
    if not _factorise(frame, k, size, ridge, options, solver):
        return math.inf
    _solve(solver.factor, size, frame.query, solver.step)
    variance = 0.0
    for at in range(size):
        variance += frame.query[at] * solver.step[at]
    return math.sqrt(max(variance, 0.0))


@inlined
def _log_odds(scores: FloatArray, coefficients: FloatArray, size: int, at: int) -> Lanes:
    sums = filled(coefficients[0])
    for score in range(1, size):
        sums += coefficients[score] * load(scores, (score, at))
    return sums


@inlined
def _differentiate(
    frame: Frame, k: int, size: int, ridge: float, options: Options, solver: Solver
) -> None:
    """Fill the gradient, and leave each row's curvature in `frame.work[2]`."""
    coefficients = solver.coefficients
    for at in range(0, k, WIDTH):
        log_odds = _log_odds(frame.scores, coefficients, size, at)
        odds = decay(if_less(log_odds, 0.0, 0.0 - log_odds, log_odds))
        likelier = 1.0 / (1.0 + odds)
        weights = load(frame.shares, at) * k
        fitted = if_less(log_odds, 0.0, odds * likelier, likelier)
        store(frame.work, (1, at), weights * (fitted - load(frame.outcomes, at)))
        store(frame.work, (2, at), weights * odds * likelier * likelier)
    for score in range(size):
        prior = ridge * coefficients[score]
        if score == 0:
            prior = 2 * options.intercept_mass * (logistic(coefficients[0]) - options.prior_share)
        solver.gradient[score] = dot(frame.work[1], frame.scores[score], k) + prior


@inlined
def _has_descended(
    frame: Frame, k: int, size: int, ridge: float, options: Options, solver: Solver, fall: float
) -> bool:
    """Whether the loss is no higher than before the step. It seldom needs to be computed.

    `fall` is the rate at which the loss was falling where the step began.
    """
    slope = 0.0
    for at in range(size):
        slope += solver.gradient[at] * solver.step[at]
    # The loss is convex, so if it is still falling, it has fallen all the way.
    if slope >= 0:
        return True
    # No row's curvature grows by more than a factor of exp(its move). So the loss fell for at
    # least 2 / (2 + move) of the step, at half its first rate on average, before it could rise.
    squares = filled(solver.step[0] ** 2)
    for at in range(0, k, WIDTH):
        move = _log_odds(frame.scores, solver.step, size, at)
        squares = if_less(squares, move * move, move * move, squares)
    if -slope * (2 + math.sqrt(total(squares))) <= fall:
        return True
    before = _loss(frame, k, size, ridge, options, solver.previous)
    after = _loss(frame, k, size, ridge, options, solver.coefficients)
    return after - before < _LOSS_ROUNDING * (1 + abs(before))


@kernel
def _loss(
    frame: Frame, k: int, size: int, ridge: float, options: Options, coefficients: FloatArray
) -> float:
    loss: float = softplus(coefficients[0]) - options.prior_share * coefficients[0]
    loss *= 2 * options.intercept_mass
    for score in range(1, size):
        loss += ridge * coefficients[score] ** 2 / 2
    for at in range(0, k, WIDTH):
        store(frame.work, (1, at), _log_odds(frame.scores, coefficients, size, at))
    for at in range(k):
        log_odds = frame.work[1, at]
        loss += k * frame.shares[at] * (softplus(log_odds) - frame.outcomes[at] * log_odds)
    return loss


@inlined
def _factorise(
    frame: Frame, k: int, size: int, ridge: float, options: Options, solver: Solver
) -> bool:
    factor, scores = solver.factor, frame.scores
    at_centre = logistic(solver.coefficients[0])
    for row in range(size):
        # The upper triangle holds L·D.
        for column in range(row):
            entry = weighted_dot(frame.work[2], scores[row], scores[column], k)
            for earlier in range(column):
                entry -= factor[earlier, row] * factor[column, earlier]
            factor[column, row], factor[row, column] = entry, entry * factor[column, column]
        diagonal = weighted_dot(frame.work[2], scores[row], scores[row], k)
        diagonal += ridge if row else 2 * options.intercept_mass * at_centre * (1 - at_centre)
        pivot = diagonal
        for earlier in range(row):
            pivot -= factor[earlier, row] * factor[row, earlier]
        if not pivot > _MIN_PIVOT_RATIO * diagonal:
            return False
        factor[row, row] = 1 / pivot
    return True


@inlined
def _solve(factor: FloatArray, size: int, target: FloatArray, solution: FloatArray) -> None:
    for row in range(size):
        value = target[row]
        for earlier in range(row):
            value -= factor[row, earlier] * solution[earlier]
        solution[row] = value
    for row in range(size - 1, -1, -1):
        value = solution[row] * factor[row, row]
        for later in range(row + 1, size):
            value -= factor[later, row] * solution[later]
        solution[row] = value
