"""ZᵀZ for a tall table, prepared on the way. With few columns this outruns BLAS's own routine."""

import numpy as np

from chartwise.arrays import FloatArray
from chartwise.projections.compiled import MATRIX, OUT_MATRIX, VECTOR, helper, kernel

_MOST_COLUMNS = 400
_BLOCK_ROWS = 256
_TILE = 4


def suits_kernel(shape: tuple[int, ...]) -> bool:
    return shape[1] <= _MOST_COLUMNS and shape[0] >= _BLOCK_ROWS


def prepared_gram(Y: FloatArray, offset: FloatArray, inverse_scale: FloatArray) -> FloatArray:
    """The products of the columns of (Y − offset) × inverse_scale."""
    size = Y.shape[1]
    padded = np.zeros((-(-size // _TILE) * _TILE,) * 2)
    _add_products.run(np.ascontiguousarray(Y), offset, inverse_scale, padded)
    return np.ascontiguousarray(padded[:size, :size])


def gram(Z: FloatArray) -> FloatArray:
    if suits_kernel(Z.shape):
        return prepared_gram(Z, np.zeros(Z.shape[1]), np.ones(Z.shape[1]))
    return Z.T @ Z


@helper
def _add_tile(T: FloatArray, a: int, b: int, G: FloatArray) -> None:
    """Sixteen sums stay in registers, fed by eight loads."""
    s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = 0.0
    s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = 0.0
    for i in range(_BLOCK_ROWS):
        u0, u1, u2, u3 = T[a, i], T[a + 1, i], T[a + 2, i], T[a + 3, i]
        v0, v1, v2, v3 = T[b, i], T[b + 1, i], T[b + 2, i], T[b + 3, i]
        s00, s01, s02, s03 = s00 + u0 * v0, s01 + u0 * v1, s02 + u0 * v2, s03 + u0 * v3
        s10, s11, s12, s13 = s10 + u1 * v0, s11 + u1 * v1, s12 + u1 * v2, s13 + u1 * v3
        s20, s21, s22, s23 = s20 + u2 * v0, s21 + u2 * v1, s22 + u2 * v2, s23 + u2 * v3
        s30, s31, s32, s33 = s30 + u3 * v0, s31 + u3 * v1, s32 + u3 * v2, s33 + u3 * v3
    _add_four(G, a, b, s00, s01, s02, s03)
    _add_four(G, a + 1, b, s10, s11, s12, s13)
    _add_four(G, a + 2, b, s20, s21, s22, s23)
    _add_four(G, a + 3, b, s30, s31, s32, s33)


@helper
def _add_four(G: FloatArray, a: int, b: int, s0: float, s1: float, s2: float, s3: float) -> None:
    G[a, b] += s0
    G[a, b + 1] += s1
    G[a, b + 2] += s2
    G[a, b + 3] += s3


@kernel(MATRIX, VECTOR, VECTOR, OUT_MATRIX)
def _add_products(
    Y: FloatArray, offset: FloatArray, inverse_scale: FloatArray, G: FloatArray
) -> None:
    # Rows start on cache lines, and their padding keeps them from competing for the same ones.
    stride = _BLOCK_ROWS + 8
    space = np.zeros(len(G) * stride + 8)
    skip = (8 - np.int64(space.ctypes.data) // 8 % 8) % 8
    T = space[skip : skip + len(G) * stride].reshape(len(G), stride)
    for first in range(0, len(Y), _BLOCK_ROWS):
        block = Y[first : first + _BLOCK_ROWS]
        if len(block) < _BLOCK_ROWS:
            T[:] = 0.0
        for i in range(len(block)):
            for j in range(Y.shape[1]):
                T[j, i] = (block[i, j] - offset[j]) * inverse_scale[j]
        for a in range(0, len(G), _TILE):
            for b in range(0, a + 1, _TILE):
                _add_tile(T, a, b, G)
    for a in range(len(G)):
        for b in range(a):
            G[b, a] = G[a, b]
