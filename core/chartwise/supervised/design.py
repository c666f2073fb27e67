"""The design matrix of a ridge regression, and the map back to the original columns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from chartwise.numerics.arrays import FloatArray
from chartwise.numerics.linalg import gram
from chartwise.supervised.covariance import principal_axes
from chartwise.supervised.rules import LinearRule

# Below this share of the first, a pivot of the rows' products has fewer than eight accurate digits.
_MIN_PIVOT = 1e-8
_BLOCK_CELLS = 2**16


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
    rotate_back: Callable[[FloatArray], FloatArray]
    units: FloatArray | None

    @classmethod
    def of(cls, Z: FloatArray, weights: FloatArray, units: FloatArray | None = None) -> "Design":
        """A ridge applies to the slopes per `units` of each column, by default per 1."""
        weight_unit = float(weights.max())
        weights = weights / weight_unit
        matrix = np.empty((len(Z), 1 + Z.shape[1]))
        # Averaging differences from one row gives a constant column exact zeros.
        anchor = Z[weights.argmax()]
        center = anchor + weights / weights.sum() @ np.subtract(Z, anchor, out=matrix[:, 1:])
        deviations = np.subtract(Z, center, out=matrix[:, 1:])
        if units is not None:
            deviations /= units
        rotate_back: Callable[[FloatArray], FloatArray] = np.asarray
        if Z.shape[1] >= len(Z):
            coordinates, rotate_back = _row_span(deviations)
            matrix = np.empty((len(Z), 1 + coordinates.shape[1]))
            matrix[:, 1:] = coordinates
        matrix[:, 0] = 1.0
        scale = np.sqrt(np.einsum("ij,ij->j", matrix, matrix) / len(Z))
        # A nearly constant column gets the slope 0.
        scale[scale < 1e-100] = np.inf
        matrix *= 1 / scale
        return cls(matrix, weights, weight_unit, center, scale[1:], rotate_back, units)

    def products(self, weights: FloatArray) -> FloatArray:
        """The Gram matrix, with these weights on the rows."""
        A, roots = self.matrix, np.sqrt(weights)[:, None]
        step = max(_BLOCK_CELLS // A.shape[1], 2 * A.shape[1])
        products = gram(A[:step] * roots[:step])
        for start in range(step, len(A), step):
            products += gram(A[start : start + step] * roots[start : start + step])
        return products

    def penalties(self, ridge: float) -> FloatArray:
        with np.errstate(over="ignore"):
            penalties = np.minimum(ridge / self.scale**2 / self.weight_unit, 1e150)
        return np.concatenate([[0.0], penalties])

    def rule(self, coefficients: FloatArray) -> LinearRule:
        """The rule on the original columns, from one column of coefficients for each score."""
        slopes = np.ascontiguousarray(self.rotate_back(coefficients[1:].T / self.scale))
        if self.units is not None:
            slopes /= self.units
        return LinearRule(self.center, slopes, coefficients[0].copy())


def standard_units(Z: FloatArray, weights: FloatArray, is_projected: bool) -> FloatArray:
    """Each column's standard deviation, or the step between its values if it has only two.

    Standardising an indicator would all but free a rare level from the ridge. A projection's
    scores share one unit, so that its weakest components do not count as much as its first.
    """
    if not weights.all():
        Z, weights = Z[weights > 0], weights[weights > 0]
    low, high, shares = Z.min(axis=0), Z.max(axis=0), weights / weights.sum()
    # A column that varies only by rounding is constant, and gets the slope 0.
    span = high - low
    varies = span > np.maximum(1e-14 * np.abs(high), 1e-140)
    deviations = Z - low
    deviations -= shares @ deviations
    variances = shares @ np.square(deviations, out=deviations)
    if is_projected:
        units = np.full(len(span), np.sqrt(variances.mean()))
    else:
        units = np.where(((low == Z) | (high == Z)).all(axis=0), span, np.sqrt(variances))
    return np.where(varies & (units > 0), units, np.inf)


def _row_span(D: FloatArray) -> tuple[FloatArray, Callable[[FloatArray], FloatArray]]:
    """Centred rows on an orthonormal basis of their span, and the map from it to the columns."""
    from scipy.linalg import solve_triangular
    from scipy.linalg.lapack import dpstrf

    rank, products = len(D) - 1, D @ D.T
    min_pivot = _MIN_PIVOT * products.diagonal().max()
    lower, order, found, _ = dpstrf(products.T, tol=min_pivot, lower=True, overwrite_a=True)
    if not 0 < rank <= found:
        axes = _axes_in_any_units(D)
        return D @ axes.T, lambda slopes: slopes @ axes
    # With DDᵀ = LLᵀ, the basis is L⁻¹D. It is as large as the table, and is never formed.
    lower, order = np.tril(lower[:, :rank]), order - 1

    def rotate_back(slopes: FloatArray) -> FloatArray:
        mixes = np.zeros((len(slopes), len(D)))
        solved = solve_triangular(lower[:rank], slopes.T, "T", lower=True, check_finite=False)
        mixes[:, order[:rank]] = solved.T
        return mixes @ D

    return lower[np.argsort(order)], rotate_back


def _axes_in_any_units(D: FloatArray) -> FloatArray:
    """Orthonormal rows that span centred ones, in which no column is lost beside a larger one."""
    from scipy.linalg import qr

    sizes = np.abs(D).max(axis=0)
    rank = len(principal_axes(D / np.where(sizes > 0, sizes, 1.0), len(D) - 1)[0])
    # Sorted and pivoted, Householder's method rounds each column in proportion to its own size.
    order = np.argsort(-sizes, kind="stable")
    basis = qr(D[:, order].T, overwrite_a=True, mode="economic", pivoting=True)[0]
    return np.asarray(basis[np.argsort(order), :rank].T)
