"""Fitting the observed cells of each row by least squares."""

import numpy as np

from chartwise.numerics.arrays import BoolArray, FloatArray
from chartwise.numerics.compilation import inlined
from chartwise.numerics.kernels import (
    MATRIX,
    OUT_FLAGS,
    OUT_MATRIX,
    kernel,
    product_cost,
)

# A direction that the observed cells show this faintly, beside the strongest, is left at 0.
_FAINT = 1e-10
# Below this share of its diagonal entry, a pivot has lost too many digits to the normal equations.
_SMALLEST_PIVOT = 1e-6


def fit_observed(Z: FloatArray, basis: FloatArray) -> FloatArray:
    """For each row, the shortest coefficients whose sum of `basis` rows best fits its cells.

    Z has shape (n_rows, n_features), with gaps. `basis` has shape (n_coefficients, n_features).
    """
    size = np.abs(basis).max() or 1.0
    basis = basis / size
    coefficients, solved = np.zeros((len(Z), len(basis))), np.zeros(len(Z), np.bool_)
    cost = product_cost(basis) * (len(basis) + 10)
    solve_normal_equations.run_by_rows(cost, Z, (basis,), (coefficients, solved))
    for row in np.flatnonzero(~solved):
        seen = ~np.isnan(Z[row])
        left, singular, right = np.linalg.svd(basis[:, seen], full_matrices=False)
        kept = singular > _FAINT
        coefficients[row] = left[:, kept] @ (right[kept] @ Z[row, seen] / singular[kept])
    coefficients /= size
    return coefficients


@inlined
def _factor_gram(A: FloatArray, size: int, length: int, L: FloatArray) -> bool:
    """The Cholesky factor of AAᵀ for A[:size, :length], unless that is ill-conditioned."""
    for a in range(size):
        for b in range(a + 1):
            product = known = 0.0
            for j in range(length):
                product += A[a, j] * A[b, j]
            for j in range(b):
                known += L[a, j] * L[b, j]
            if b < a:
                L[a, b] = (product - known) / L[b, b]
            elif product - known > max(_SMALLEST_PIVOT * product, _FAINT**2):
                L[a, a] = np.sqrt(product - known)
            else:
                return False
    return True


@inlined
def _solve_factored(L: FloatArray, size: int, x: FloatArray) -> None:
    for a in range(size):
        for b in range(a):
            x[a] -= L[a, b] * x[b]
        x[a] /= L[a, a]
    for a in range(size - 1, -1, -1):
        x[a] /= L[a, a]
        for b in range(a):
            x[b] -= L[a, b] * x[a]


@kernel(MATRIX, MATRIX, OUT_MATRIX, OUT_FLAGS)
def solve_normal_equations(
    Z: FloatArray, basis: FloatArray, coefficients: FloatArray, solved: BoolArray
) -> None:
    rank, n_features = basis.shape
    seen, values = np.empty(n_features, np.uint64), np.empty(n_features)
    A, L = np.empty((rank, max(rank, n_features))), np.empty((rank, rank))
    for row in range(len(Z)):
        # A row with the gaps of the one before it shares that one's factor.
        count, changes = 0, 0 if row else 1
        for j in range(n_features):
            changes += np.isnan(Z[row, j]) != np.isnan(Z[max(row - 1, 0), j])
            seen[count], values[count] = j, Z[row, j]
            count += not np.isnan(Z[row, j])
        if count >= rank:
            for a in range(rank if changes else 0):
                for j in range(count):
                    A[a, j] = basis[a, seen[j]]
            solved[row] = _factor_gram(A, rank, count, L) if changes else solved[row - 1]
            for a in range(rank):
                total = 0.0
                for j in range(count):
                    total += A[a, j] * values[j]
                coefficients[row, a] = total
            _solve_factored(L, rank, coefficients[row])
        else:
            for j in range(count):
                for a in range(rank):
                    A[j, a] = basis[a, seen[j]]
            solved[row] = _factor_gram(A, count, rank, L)
            _solve_factored(L, count, values)
            for j in range(count):
                for a in range(rank):
                    coefficients[row, a] += values[j] * A[j, a]
