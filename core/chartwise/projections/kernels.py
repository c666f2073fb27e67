"""Per-row scoring, reconstruction and least squares.

Unlike a matrix product, these kernels round a row in the same way in any batch.
"""

import numpy as np

from chartwise.numerics.arrays import BoolArray, FloatArray
from chartwise.numerics.compilation import inlined
from chartwise.numerics.kernels import (
    FLAG,
    MATRIX,
    NUMBER,
    OUT_FLAGS,
    OUT_MATRIX,
    OUT_VECTOR,
    VECTOR,
    kernel,
    product_cost,
)
from chartwise.numerics.simd import prefetch

_MAX_FLOAT = float(np.finfo(np.float64).max)
_BLOCK = 4

# Relative to the basis, a smaller singular value is treated as 0.
_MIN_SINGULAR_VALUE = 1e-10
# Below this share of its diagonal entry, a pivot has lost too many digits to the normal equations.
_MIN_PIVOT = 1e-6


@inlined
def _score_block(
    X: FloatArray,
    first: int,
    center: FloatArray,
    inverse_scale: FloatArray,
    weights: FloatArray,
    Z: FloatArray,
    squares: FloatArray,
    scores: FloatArray,
) -> None:
    """Prepare and score four rows, which share each load of the weights. The last may repeat."""
    n_scores, n_features = weights.shape
    last = len(X) - 1
    r0, r1, r2, r3 = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
    for slot in range(_BLOCK):
        row, total = min(first + slot, last), 0.0
        for j in range(n_features):
            z = (X[row, j] - center[j]) * inverse_scale[j]
            Z[slot, j] = z
            total += z * z
        squares[slot] = total
    # Spread over the arithmetic, the wait for later rows costs nothing.
    share = _BLOCK * n_features // ((n_scores + 1) // 2) if first + 3 * _BLOCK <= len(X) else 0
    for a in range(0, n_scores, 2):
        prefetch(X, (first + 2 * _BLOCK) * n_features + a // 2 * share, share)
        b = min(a + 1, n_scores - 1)
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
        for j in range(n_features):
            u, v = weights[a, j], weights[b, j]
            a0 += Z[0, j] * u
            a1 += Z[1, j] * u
            a2 += Z[2, j] * u
            a3 += Z[3, j] * u
            b0 += Z[0, j] * v
            b1 += Z[1, j] * v
            b2 += Z[2, j] * v
            b3 += Z[3, j] * v
        scores[r0, a], scores[r1, a], scores[r2, a], scores[r3, a] = a0, a1, a2, a3
        scores[r0, b], scores[r1, b], scores[r2, b], scores[r3, b] = b0, b1, b2, b3


@kernel(MATRIX, VECTOR, VECTOR, MATRIX, OUT_MATRIX)
def score_rows(
    X: FloatArray,
    center: FloatArray,
    inverse_scale: FloatArray,
    weights: FloatArray,
    scores: FloatArray,
) -> None:
    Z, squares = np.empty((_BLOCK, X.shape[1])), np.empty(_BLOCK)
    for first in range(0, len(X), _BLOCK):
        _score_block(X, first, center, inverse_scale, weights, Z, squares, scores)


@kernel(
    *(MATRIX, VECTOR, VECTOR, MATRIX, VECTOR, FLAG, NUMBER, NUMBER),
    *(OUT_MATRIX, OUT_VECTOR, OUT_VECTOR, OUT_FLAGS),
)
def score_and_diagnose_rows(
    X: FloatArray,
    center: FloatArray,
    inverse_scale: FloatArray,
    components: FloatArray,
    inverse_sdev: FloatArray,
    whiten: bool,
    t2_limit: float,
    q_limit: float,
    scores: FloatArray,
    t2: FloatArray,
    q: FloatArray,
    outlier: BoolArray,
) -> None:
    """Score rows on orthonormal components. `t2` and `q` saturate rather than overflow."""
    n_scores, n_features = components.shape
    Z, squares = np.empty((_BLOCK, n_features)), np.empty(_BLOCK)
    for first in range(0, len(X), _BLOCK):
        _score_block(X, first, center, inverse_scale, components, Z, squares, scores)
        for slot in range(min(_BLOCK, len(X) - first)):
            row = first + slot
            explained = distance = 0.0
            for a in range(n_scores):
                explained += scores[row, a] ** 2
                distance += (scores[row, a] * inverse_sdev[a]) ** 2
            residual = squares[slot] - explained
            if n_scores == n_features:
                residual = 0.0
            elif not residual > 1e-5 * squares[slot]:
                # The difference has lost too many digits.
                for a in range(n_scores):
                    score = scores[row, a]
                    for j in range(n_features):
                        Z[slot, j] -= score * components[a, j]
                residual = 0.0
                for j in range(n_features):
                    residual += Z[slot, j] ** 2
            t2[row], q[row] = min(distance, _MAX_FLOAT), min(residual, _MAX_FLOAT)
            outlier[row] = distance > t2_limit or residual > q_limit
            if whiten:
                for a in range(n_scores):
                    scores[row, a] *= inverse_sdev[a]


@kernel(MATRIX, MATRIX, OUT_MATRIX)
def combine_patterns(scores: FloatArray, patterns: FloatArray, Z: FloatArray) -> None:
    for row in range(len(scores)):
        Z[row] = 0.0
        for a in range(len(patterns)):
            score = scores[row, a]
            for j in range(patterns.shape[1]):
                Z[row, j] += score * patterns[a, j]


def fit_observed(Z: FloatArray, basis: FloatArray) -> FloatArray:
    """The minimum-norm least-squares coefficients of each row's observed cells on `basis`.

    Z has shape (n_rows, n_features), with NaN for missing values.
    `basis` has shape (n_coefficients, n_features).
    """
    size = np.abs(basis).max() or 1.0
    basis = basis / size
    coefficients, solved = np.zeros((len(Z), len(basis))), np.zeros(len(Z), np.bool_)
    cost = product_cost(basis) * (len(basis) + 10)
    solve_normal_equations.run_by_rows(cost, Z, (basis,), (coefficients, solved))
    for row in np.flatnonzero(~solved):
        observed = ~np.isnan(Z[row])
        left, singular, right = np.linalg.svd(basis[:, observed], full_matrices=False)
        kept = singular > _MIN_SINGULAR_VALUE
        coefficients[row] = left[:, kept] @ (right[kept] @ Z[row, observed] / singular[kept])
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
            elif product - known > max(_MIN_PIVOT * product, _MIN_SINGULAR_VALUE**2):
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
    observed, values = np.empty(n_features, np.uint64), np.empty(n_features)
    A, L = np.empty((rank, max(rank, n_features))), np.empty((rank, rank))
    for row in range(len(Z)):
        # A row that is missing the same columns as the previous one reuses its factor.
        count, changes = 0, 0 if row else 1
        for j in range(n_features):
            changes += np.isnan(Z[row, j]) != np.isnan(Z[max(row - 1, 0), j])
            observed[count], values[count] = j, Z[row, j]
            count += not np.isnan(Z[row, j])
        if count >= rank:
            for a in range(rank if changes else 0):
                for j in range(count):
                    A[a, j] = basis[a, observed[j]]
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
                    A[j, a] = basis[a, observed[j]]
            solved[row] = _factor_gram(A, count, rank, L)
            _solve_factored(L, count, values)
            for j in range(count):
                for a in range(rank):
                    coefficients[row, a] += values[j] * A[j, a]
