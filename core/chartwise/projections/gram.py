"""The products of a table's columns. With few columns, one pass that also centres outruns BLAS."""

import numpy as np

from chartwise.numerics.arrays import FloatArray
from chartwise.numerics.compilation import inlined
from chartwise.numerics.kernels import MATRIX, OUT_MATRIX, VECTOR, kernel
from chartwise.numerics.simd import WIDTH, load, prefetch, store
from chartwise.numerics.threads import map_slices

_BLOCK_ROWS = 128
# Microseconds, whatever the width, so that a slice is long beside the matrix that it returns.
_ROW_COST = 0.2


def suits_kernel(shape: tuple[int, ...]) -> bool:
    return shape[1] <= 640 and shape[0] >= max(shape[1], 256)


def gram(Z: FloatArray) -> FloatArray:
    return products_about(Z, np.zeros(Z.shape[1]))[0] if suits_kernel(Z.shape) else Z.T @ Z


def products_about(
    Y: FloatArray, origin: FloatArray, copy: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """DᵀD and the column sums of D = Y − origin. `copy` receives Y, while that is in the cache."""
    size = Y.shape[1]
    padded = -(-size // WIDTH) * WIDTH

    def of_rows(rows: slice) -> FloatArray:
        sums = np.zeros((padded + 1, padded))
        copied = np.empty((0, size)) if copy is None else copy[rows]
        _add_products.run(np.ascontiguousarray(Y[rows]), origin, copied, sums)
        return sums

    sums, *others = map_slices(of_rows, len(Y), _ROW_COST)
    for other in others:
        sums += other
    return sums[:size, :size].copy(), sums[-1, :size]


@inlined
def _pack_row(
    Y: FloatArray, row: int, origin: FloatArray, copy: FloatArray, panels: FloatArray, G: FloatArray
) -> None:
    """Deal a row out to the panels, each of which holds one vector of columns for a block."""
    slot, whole, last = row % _BLOCK_ROWS, Y.shape[1] // WIDTH, len(G) - 1
    for panel in range(whole):
        j = panel * WIDTH
        cells = load(Y, (row, j))
        if len(copy):
            store(copy, (row, j), cells)
        cells -= load(origin, j)
        store(panels, (panel, slot, 0), cells)
        store(G, (last, j), load(G, (last, j)) + cells)
    for j in range(whole * WIDTH, Y.shape[1]):
        if len(copy):
            copy[row, j] = Y[row, j]
        panels[whole, slot, j - whole * WIDTH] = cell = Y[row, j] - origin[j]
        G[last, j] += cell


@inlined
def _add_tile(A: FloatArray, B: FloatArray, n_rows: int, a: int, b: int, G: FloatArray) -> None:
    """Add AᵀB at G[a, b]. Its 8 × 8 sums stay in registers."""
    s0, s1, s2, s3 = load(G, (a, b)), load(G, (a + 1, b)), load(G, (a + 2, b)), load(G, (a + 3, b))
    s4, s5 = load(G, (a + 4, b)), load(G, (a + 5, b))
    s6, s7 = load(G, (a + 6, b)), load(G, (a + 7, b))
    for i in range(n_rows):
        v = load(B, (i, 0))
        s0, s1, s2, s3 = s0 + v * A[i, 0], s1 + v * A[i, 1], s2 + v * A[i, 2], s3 + v * A[i, 3]
        s4, s5, s6, s7 = s4 + v * A[i, 4], s5 + v * A[i, 5], s6 + v * A[i, 6], s7 + v * A[i, 7]
    store(G, (a, b), s0)
    store(G, (a + 1, b), s1)
    store(G, (a + 2, b), s2)
    store(G, (a + 3, b), s3)
    store(G, (a + 4, b), s4)
    store(G, (a + 5, b), s5)
    store(G, (a + 6, b), s6)
    store(G, (a + 7, b), s7)


@kernel(MATRIX, VECTOR, OUT_MATRIX, OUT_MATRIX)
def _add_products(Y: FloatArray, origin: FloatArray, copy: FloatArray, G: FloatArray) -> None:
    """The last row of G takes the column sums."""
    n_panels = G.shape[1] // WIDTH
    # Panels start on cache lines, and a spare row keeps them from competing for the same ones.
    size = n_panels * (_BLOCK_ROWS + 1) * WIDTH
    space = np.zeros(size + WIDTH)
    skip = -(np.int64(space.ctypes.data) // 8) % WIDTH
    panels = space[skip : skip + size].reshape(n_panels, _BLOCK_ROWS + 1, WIDTH)
    share = 2 * _BLOCK_ROWS * Y.shape[1] // (n_panels * (n_panels + 1))
    for first in range(0, len(Y), _BLOCK_ROWS):
        end = min(first + _BLOCK_ROWS, len(Y))
        for row in range(first, end):
            _pack_row(Y, row, origin, copy, panels, G)
        ahead = end * Y.shape[1]
        for a in range(n_panels):
            for b in range(a + 1):
                # Spread over the arithmetic, the wait for the next block costs nothing.
                prefetch(Y, ahead, share)
                ahead += share
                _add_tile(panels[a], panels[b], end - first, a * WIDTH, b * WIDTH, G)
    for a in range(G.shape[1]):
        for b in range(a):
            G[b, a] = G[a, b]
