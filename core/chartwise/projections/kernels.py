"""The per-row path. Unlike a matrix product, it rounds a row in the same way in any batch."""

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
)
from chartwise.numerics.simd import prefetch

_LARGEST = float(np.finfo(np.float64).max)
_BLOCK = 4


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
            t2[row], q[row] = min(distance, _LARGEST), min(residual, _LARGEST)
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
