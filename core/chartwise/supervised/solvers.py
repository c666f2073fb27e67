"""Ridge regression, linear and logistic, with a free intercept and unscaled columns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from chartwise.arrays import FloatArray
from chartwise.calibration.maps import softplus
from chartwise.supervised.covariance import principal_axes
from chartwise.supervised.rules import LinearRule

_MOST_ITERATIONS = 100
_MOST_FACTORED_COLUMNS = 600
_MOST_SHARED_COLUMNS = 3000
_MOST_CONJUGATE_STEPS = 250
# Independent columns have no eigenvalue of their correlations above 4.
_CORRELATED_EIGENVALUE = 15


@dataclass(frozen=True)
class Design:
    """Centred rows in columns of unit size, after a column of ones.

    A wide table is first rotated onto the span of its rows, where the optimum lies.
    """

    matrix: FloatArray
    weights: FloatArray
    """In multiples of `weight_unit`, the largest."""
    weight_unit: float
    center: FloatArray
    scale: FloatArray
    axes: FloatArray | None

    @classmethod
    def of(cls, Z: FloatArray, weights: FloatArray) -> "Design":
        weight_unit = float(weights.max())
        weights = weights / weight_unit
        # Averaging differences from one row gives a constant column exact zeros.
        anchor = Z[weights.argmax()]
        center = anchor + weights / weights.sum() @ (Z - anchor)
        deviations, axes = Z - center, None
        if Z.shape[1] >= len(Z):
            axes = principal_axes(deviations, len(Z) - 1)[0]
            deviations = deviations @ axes.T
        scale = np.maximum(deviations.max(axis=0), -deviations.min(axis=0))
        # A column that all but never varies gets the slope 0.
        scale[scale < 1e-100] = np.inf
        matrix = np.ones((len(Z), 1 + len(scale)))
        np.divide(deviations, scale, out=matrix[:, 1:])
        return cls(matrix, weights, weight_unit, center, scale, axes)

    @cached_property
    def squares(self) -> FloatArray:
        return np.square(self.matrix)

    @cached_property
    def is_correlated(self) -> bool:
        """By the power method. It decides only how fast a fit converges."""
        norms = np.maximum(np.sqrt(self.squares.sum(axis=0)), 1e-100)
        vector = np.random.default_rng(0).standard_normal(len(norms))
        for _ in range(5):
            vector = self.matrix @ (vector / np.linalg.norm(vector) / norms) @ self.matrix / norms
        return bool(np.linalg.norm(vector) > _CORRELATED_EIGENVALUE)

    def penalties(self, ridge: float) -> FloatArray:
        with np.errstate(over="ignore"):
            penalties = np.minimum(ridge / self.scale**2 / self.weight_unit, 1e150)
        return np.concatenate([[0.0], penalties])

    def rule(self, coefficients: FloatArray) -> LinearRule:
        """The rule on the original columns, from one column of coefficients for each score."""
        slopes = np.ascontiguousarray(coefficients[1:].T) / self.scale
        slopes = slopes if self.axes is None else slopes @ self.axes
        return LinearRule(self.center, slopes, coefficients[0].copy())


def solve_linear(design: Design, y: FloatArray, ridge: float) -> LinearRule:
    """Least squares, in which columns that depend on each other share their effect evenly."""
    roots, level = np.sqrt(design.weights)[:, None], np.average(y, weights=design.weights)
    system = roots * np.column_stack([design.matrix[:, 1:], y - level])
    triangle = np.asarray(np.linalg.qr(system, mode="r"))
    penalties = np.sqrt(design.penalties(ridge)[1:])
    left = np.vstack([triangle[:, :-1], np.diag(penalties)])
    norms = np.maximum(np.linalg.norm(left, axis=0), 1e-30)
    right = np.concatenate([triangle[:, -1], np.zeros(len(penalties))])
    slopes = np.linalg.lstsq(left / norms, right, rcond=1e-11)[0] / norms
    return design.rule(np.concatenate([[level], slopes])[:, None])


def solve_logistic(
    design: Design, targets: FloatArray, ridge: float, start: FloatArray | None, tolerance: float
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
    current, preconditioner = loss(eta, coefficients), _Preconditioner(design, penalties)
    for _ in range(_MOST_ITERATIONS):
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
    preconditioner: "_Preconditioner",
) -> FloatArray:
    """Conjugate gradients, which never form the Hessian across classes."""
    many = P.shape[1] > 1
    curvature = w * np.maximum(P * (1 - P), 1e-18)
    precondition = preconditioner.at(curvature)
    if not many and A.shape[1] <= _MOST_FACTORED_COLUMNS:
        return precondition(gradient)

    def centred(V: FloatArray) -> FloatArray:
        # Adding the same to every class changes no probability.
        return V - V.mean(axis=1, keepdims=True) if many else V

    step, residual = np.zeros_like(gradient), centred(gradient)
    direction = centred(precondition(residual))
    size = first = float(np.vdot(residual, direction))
    for _ in range(_MOST_CONJUGATE_STEPS):
        E = A @ direction
        E = w * P * (E - np.vecdot(P, E)[:, None]) if many else curvature * E
        image = A.T @ E + penalties * direction
        if not (bend := float(np.vdot(direction, image))) > 0:
            break
        step += size / bend * direction
        residual = residual - size / bend * image
        guided = centred(precondition(residual))
        before, size = size, float(np.vdot(residual, guided))
        if size <= 1e-3 * first:
            break
        direction = guided + size / before * direction
    return step


class _Preconditioner:
    """Rough inverses of the Hessian, for the Newton steps of one fit."""

    def __init__(self, design: Design, penalties: FloatArray) -> None:
        self._design, self._A, self._penalties = design, design.matrix, penalties
        self._shared: FloatArray | None = None
        self._shared_curvature = 0.0

    def at(self, curvature: FloatArray) -> Callable[[FloatArray], FloatArray]:
        """Each class's own block if those are small, and else the diagonals or one shared block."""
        from scipy.linalg.lapack import dpotrs

        n_columns = self._A.shape[1]
        if n_columns**2 * curvature.shape[1] <= _MOST_FACTORED_COLUMNS**2:
            factors = [self._factor(column) for column in curvature.T]
            return lambda V: np.column_stack(
                [dpotrs(factor, v)[0] for factor, v in zip(factors, V.T, strict=True)]
            )
        if n_columns > _MOST_SHARED_COLUMNS or not self._design.is_correlated:
            diagonal = self._design.squares.T @ curvature + self._penalties + 1e-300
            return lambda V: V / diagonal
        if not 0.25 < self._shared_curvature / curvature.sum() < 4:
            self._shared = self._factor(curvature.mean(axis=1))
            self._shared_curvature = curvature.sum()
        return lambda V: np.ascontiguousarray(dpotrs(self._shared, V)[0])

    def _factor(self, curvature: FloatArray) -> FloatArray:
        from scipy.linalg.lapack import dpotrf

        rooted = self._A * np.sqrt(curvature)[:, None]
        block = rooted.T @ rooted
        # The slight excess lets columns that depend on each other be factored.
        np.fill_diagonal(block, block.diagonal() * (1 + 1e-11) + self._penalties[:, 0] + 1e-300)
        factor: FloatArray = dpotrf(block.T, overwrite_a=True)[0]
        return factor
