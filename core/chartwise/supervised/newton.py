"""Logistic regression with a ridge, by Newton's method with conjugate gradients."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.special import expit

from chartwise.calibration.maps import softplus
from chartwise.numerics.arrays import FloatArray
from chartwise.numerics.linalg import cholesky_solve
from chartwise.supervised.design import Design

_MAX_ITERATIONS = 100
_MAX_CONJUGATE_STEPS = 250
_MAX_EXACT_COLUMNS = 100
_MAX_FACTORED_COLUMNS = 3000
_MAX_CELLS_BY_CLASS = 600**2
# Forming a block costs about one conjugate step for this many columns.
_COLUMNS_PER_STEP = 30
# Chasing a smaller gain runs off along directions in which columns depend on each other.
_ROUNDING = 1e-18


def solve_logistic(
    design: Design,
    targets: FloatArray,
    ridge: float,
    start: FloatArray | None,
    tolerance: float,
    preconditioner: "Preconditioner",
) -> tuple[FloatArray, bool]:
    """The coefficients for `Design.rule`, by Newton's method, and whether they converged.

    `targets` has a column for each class. Two classes get one score, and more get one each.
    The last step moves no row's score by more than `tolerance`.
    """
    A, total = design.matrix, design.weights.sum()
    w, penalties = design.weights[:, None] / total, design.penalties(ridge)[:, None] / total
    binary = targets.shape[1] == 2
    Y = targets[:, 1:] if binary else targets

    def loss(eta: FloatArray, coefficients: FloatArray) -> float:
        if binary:
            losses = softplus(eta) - Y * eta
        else:
            eta = eta - eta.max(axis=1, keepdims=True)
            losses = np.log(np.exp(eta).sum(axis=1, keepdims=True)) - np.vecdot(Y, eta)[:, None]
        return float(np.vdot(w, losses) + np.vdot(penalties * coefficients, coefficients) / 2)

    if (coefficients := start) is None:
        coefficients = np.zeros((A.shape[1], Y.shape[1]))
        log_shares = np.log(w[:, 0] @ targets)
        coefficients[0] = np.diff(log_shares) if binary else log_shares - log_shares.mean()
    eta = A @ coefficients
    current = loss(eta, coefficients)
    for _ in range(_MAX_ITERATIONS):
        P = expit(eta) if binary else softmax(eta)
        gradient = A.T @ (w * (P - Y)) + penalties * coefficients
        step = _newton_step(A, w, P, penalties, gradient, preconditioner)
        change = A @ step
        largest = float(np.abs(change[w[:, 0] > 0]).max())
        if largest <= tolerance:
            return coefficients - step, True
        if np.vdot(gradient, step) < 1e-14:
            # Nothing is left to gain. Unpenalised, long steps then mean that there is no optimum.
            return coefficients, ridge > 0 or largest < 0.01
        size = 1.0
        while not (lowered := loss(eta - size * change, coefficients - size * step)) <= (
            current + 1e-12 * (1 + current)
        ):
            if (size := size / 2) < 1e-20:
                return coefficients, False
        coefficients, eta, current = coefficients - size * step, eta - size * change, lowered
    return coefficients, False


def softmax(scores: FloatArray) -> FloatArray:
    odds: FloatArray = np.exp(scores - scores.max(axis=1, keepdims=True))
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def _newton_step(
    A: FloatArray,
    w: FloatArray,
    P: FloatArray,
    penalties: FloatArray,
    gradient: FloatArray,
    preconditioner: "Preconditioner",
) -> FloatArray:
    """Conjugate gradients, which never form the Hessian across classes."""
    many = P.shape[1] > 1
    curvature = w * np.maximum(P * (1 - P), 1e-18)
    precondition = preconditioner.at(curvature, penalties)
    if not many and A.shape[1] <= _MAX_EXACT_COLUMNS:
        return precondition(gradient)

    def centred(V: FloatArray) -> FloatArray:
        # Adding the same to every class changes no probability.
        return V - V.mean(axis=1, keepdims=True) if many else V

    step, residual = np.zeros_like(gradient), centred(gradient)
    direction = centred(precondition(residual))
    size = first = float(np.vdot(residual, direction))
    for done in range(_MAX_CONJUGATE_STEPS):
        if size <= max(1e-3 * first, _ROUNDING):
            break
        preconditioner.extra_steps += done > 0
        E = A @ direction
        E = w * P * (E - np.vecdot(P, E)[:, None]) if many else curvature * E
        image = A.T @ E + penalties * direction
        if not (bend := float(np.vdot(direction, image))) > 0:
            break
        step += size / bend * direction
        residual = residual - size / bend * image
        guided = centred(precondition(residual))
        before, size = size, float(np.vdot(residual, guided))
        direction = guided + size / before * direction
    return step


class Preconditioner:
    """Rough inverses of the Hessian, for the Newton steps of all fits to one design.

    It starts as the diagonal. Whenever the conjugate steps that it left to do have cost as much as
    the Hessian's blocks would, it forms those anew: one for each class if they are small, or else
    one for all.
    """

    def __init__(self, design: Design) -> None:
        self.extra_steps = 0
        self._design = design
        self._blocks: list[FloatArray] = []
        self._factors: list[FloatArray] = []
        self._penalties = np.empty(0)

    def at(
        self, curvature: FloatArray, penalties: FloatArray
    ) -> Callable[[FloatArray], FloatArray]:
        n_columns = len(penalties)
        is_due = self.extra_steps * _COLUMNS_PER_STEP > n_columns
        if n_columns <= _MAX_EXACT_COLUMNS or (is_due and n_columns <= _MAX_FACTORED_COLUMNS):
            by_class = n_columns**2 * curvature.shape[1] <= _MAX_CELLS_BY_CLASS
            columns = curvature.T if by_class else [curvature.mean(axis=1)]
            self._blocks, self._factors = [self._design.products(each) for each in columns], []
            self.extra_steps = 0
        if not self._blocks:
            diagonal = self._squares.T @ curvature + penalties + 1e-300
            return lambda V: V / diagonal
        if not (self._factors and np.array_equal(penalties, self._penalties)):
            self._factors = [_factor(block, penalties[:, 0]) for block in self._blocks]
            self._penalties = penalties
        if len(factors := self._factors) == 1:
            return lambda V: np.ascontiguousarray(cholesky_solve(factors[0], V))
        return lambda V: np.column_stack(list(map(cholesky_solve, factors, V.T)))

    @cached_property
    def _squares(self) -> FloatArray:
        return np.square(self._design.matrix)


def _factor(block: FloatArray, penalties: FloatArray) -> FloatArray:
    from scipy.linalg.lapack import dpotrf

    penalised = block.copy()
    # The slight excess lets columns that depend on each other be factored.
    np.fill_diagonal(penalised, block.diagonal() * (1 + 1e-11) + penalties + 1e-300)
    lower: FloatArray = dpotrf(penalised.T, lower=True, overwrite_a=True, clean=False)[0]
    return lower
