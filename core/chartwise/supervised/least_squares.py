"""Linear regression with a ridge, a free intercept and unscaled columns."""

import numpy as np

from chartwise.numerics.arrays import FloatArray
from chartwise.numerics.linalg import cholesky_factor, cholesky_solve
from chartwise.supervised.design import Design
from chartwise.supervised.rules import LinearRule

# The normal equations then keep five digits, and a refinement adds as many.
_MIN_RATIO = 1e-11


def solve_linear(Z: FloatArray, y: FloatArray, weights: FloatArray, ridge: float) -> LinearRule:
    """Least squares, in which columns that depend on each other share their effect evenly."""
    if not weights.all():
        Z, y, weights = Z[weights > 0], y[weights > 0], weights[weights > 0]
    design = Design.of(Z, weights)
    A, w, penalties = design.matrix, design.weights, design.penalties(ridge)
    coefficients = np.zeros(A.shape[1])
    coefficients[0] = level = np.average(y, weights=w)
    products = design.products(w)
    # A constant column is all zeros, and any diagonal entry gives it the slope 0.
    np.fill_diagonal(products, np.where(products.diagonal(), products.diagonal() + penalties, 1))
    if (lower := cholesky_factor(products, _MIN_RATIO)) is None:
        coefficients[1:] = _by_qr(design, y - level, penalties[1:])
        return design.rule(coefficients[:, None])
    coefficients += cholesky_solve(lower, (w * (y - level)) @ A)
    # Taken on the table itself, the residuals also correct the rounding in a wide one's rotation.
    residuals = y - design.rule(coefficients[:, None])(Z)[:, 0]
    coefficients += cholesky_solve(lower, (w * residuals) @ A - penalties * coefficients)
    return design.rule(coefficients[:, None])


def _by_qr(design: Design, y: FloatArray, penalties: FloatArray) -> FloatArray:
    """The slopes, without squaring the condition number."""
    system = np.column_stack([design.matrix[:, 1:], y])
    system *= np.sqrt(design.weights)[:, None]
    triangle = np.asarray(np.linalg.qr(system, mode="r"))
    left, right = triangle[:, :-1], triangle[:, -1]
    if penalties.any():
        left = np.vstack([left, np.diag(np.sqrt(penalties))])
        right = np.pad(right, (0, len(penalties)))
    norms = np.maximum(np.linalg.norm(left, axis=0), 1e-30)
    return np.asarray(np.linalg.lstsq(left / norms, right, rcond=1e-11)[0] / norms)
