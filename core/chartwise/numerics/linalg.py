"""Shared linear algebra: Gram matrices, leading eigenpairs and Cholesky factors."""

from collections.abc import Callable

import numpy as np

from chartwise.numerics.arrays import FloatArray
from chartwise.numerics.compilation import inlined
from chartwise.numerics.kernels import MATRIX, OUT_MATRIX, VECTOR, kernel
from chartwise.numerics.simd import WIDTH, load, prefetch, store
from chartwise.numerics.threads import map_slices

_BLOCK_ROWS = 128
# Microseconds, whatever the width, so that a slice is long beside the matrix that it returns.
_ROW_COST = 0.2

_OVERSAMPLING = 6
_MIN_BLOCKS = 8
_MIN_LANCZOS_ROWS = 64


def suits_gram_kernel(shape: tuple[int, ...]) -> bool:
    """With few columns, one SIMD pass that also centres is faster than BLAS."""
    return shape[1] <= 640 and shape[0] >= max(shape[1], 256)


def gram(Z: FloatArray) -> FloatArray:
    """The Gram matrix ZᵀZ."""
    return centered_gram(Z, np.zeros(Z.shape[1]))[0] if suits_gram_kernel(Z.shape) else Z.T @ Z


def centered_gram(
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
    """Copy a row into the panels, each of which holds one vector of columns for a block."""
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


def leading_eigenpairs(
    matrix: FloatArray, count: int, *, may_repeat: bool = True
) -> tuple[FloatArray, FloatArray]:
    """The `count` largest eigenvalues, descending, and their vectors as columns.

    With `may_repeat` false, the check that ARPACK missed no repeated eigenvalue is skipped.
    """
    is_few = len(matrix) >= max(_MIN_LANCZOS_ROWS, 4 * count)
    if is_few and (found := _by_lanczos(matrix, count, may_repeat)):
        return found
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def _by_lanczos(
    matrix: FloatArray, count: int, may_repeat: bool
) -> tuple[FloatArray, FloatArray] | None:
    """ARPACK, or None if it is in doubt or would take longer than a full solve."""
    from scipy.linalg.blas import dsymv
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

    # ARPACK's test of convergence has an absolute floor.
    unit = float(np.abs(matrix.diagonal()).max()) or 1.0
    columns = np.asfortranarray(matrix.T)
    max_restarts = 2 * len(matrix) // max(count, 10)

    def multiply(v: FloatArray) -> FloatArray:
        return dsymv(1 / unit, columns, v)

    def solve(
        product: Callable[[FloatArray], FloatArray], k: int, tolerance: float, seed: int
    ) -> tuple[FloatArray, FloatArray]:
        operator = LinearOperator(matrix.shape, product, dtype=float)
        values, vectors = eigsh(
            operator, k, which="LA", maxiter=max_restarts, tol=tolerance, rng=seed
        )
        order = np.argsort(-values, kind="stable")
        return values[order], vectors[:, order]

    try:
        values, vectors = solve(multiply, count, 0, seed=0)
        # It finds the copies of a repeated eigenvalue one by one, and may stop before the last.
        if np.isclose(values[1:], values[:-1], 1e-9, 0).any():
            return None
        if may_repeat and count > 1:
            rest = solve(lambda v: multiply(v) - vectors @ (values * (v @ vectors)), 1, 1e-4, 1)
            if rest[0][0] > values[-1]:
                return None
    except ArpackError:
        return None
    return values * unit, vectors


def suits_block_lanczos(count: int, budget: int) -> bool:
    return budget >= _MIN_BLOCKS * (count + _OVERSAMPLING)


def block_lanczos(
    multiply: Callable[[FloatArray], FloatArray], size: int, count: int, budget: int
) -> tuple[FloatArray, FloatArray] | None:
    """Block Lanczos, or None unless it converges within `budget` products with a vector.

    It serves a matrix that is given by a large table, which a block reads once for many vectors.
    A block also finds repeated eigenvalues together. `eigsh` can miss them, and is slower on a
    table once it checks for that.
    """
    width = count + _OVERSAMPLING
    basis, images = np.empty((budget, size)), np.empty((budget, size))
    projected = np.zeros((budget, budget))
    # The start decides only the rounding, so it need not follow the spec's seed.
    block = np.random.default_rng(0).standard_normal((size, width))
    unit = 0.0
    for end in range(width, budget + 1, width):
        known = basis[: end - width]
        for _ in range(2):
            block = np.linalg.qr(block - known.T @ (known @ block))[0]
        if np.abs(known @ block).max(initial=0) > 1e-10:
            return None
        basis[end - width : end] = block.T
        block = multiply(block)
        # Working in units of the matrix keeps the squares below within range.
        unit = unit or float(np.abs(block).max()) or 1.0
        block = block / unit
        images[end - width : end] = block.T
        projected[end - width : end, :end] = (basis[:end] @ block).T
        if (blocks := end // width) > _MIN_BLOCKS and blocks % 4:
            continue
        values, ritz_vectors = np.linalg.eigh(projected[:end, :end])
        values, ritz_vectors = values[::-1][:count], ritz_vectors[:, ::-1][:, :count]
        vectors = basis[:end].T @ ritz_vectors
        residuals = np.linalg.norm(images[:end].T @ ritz_vectors - vectors * values, axis=0)
        if (residuals <= 1e-10 * np.abs(values) + 1e-14 * abs(values[0])).all():
            return values * unit, vectors
    return None


def cholesky_factor(matrix: FloatArray, min_ratio: float) -> FloatArray | None:
    """L with LLᵀ = matrix, or None if its reciprocal condition number is below `min_ratio`.

    That is estimated with the diagonal scaled to 1, which is what decides the factor's accuracy.
    Where it is accurate, the factor takes a tenth of an eigensolver's time.
    """
    from scipy.linalg.lapack import dpocon, dpotrf

    if not matrix.size or not matrix.diagonal().min() > 1e-250:
        return None
    roots = np.sqrt(matrix.diagonal())
    scaled = matrix / roots
    scaled /= roots[:, None]
    norm = np.linalg.norm(scaled, 1)
    lower, failed = dpotrf(scaled.T, lower=True, overwrite_a=True)
    if failed or not dpocon(lower, norm, uplo="L")[0] >= min_ratio:
        return None
    lower *= roots[:, None]
    return np.asarray(lower)


def cholesky_solve(lower: FloatArray, right: FloatArray) -> FloatArray:
    from scipy.linalg.blas import dtrsv
    from scipy.linalg.lapack import dpotrs

    if right.size > len(right):
        return np.asarray(dpotrs(lower, right, lower=True)[0])
    # The routine for several columns first copies the factor, which doubles the time for one.
    half = dtrsv(lower, right.ravel(), lower=True)
    return np.asarray(dtrsv(lower, half, lower=True, trans=1)).reshape(right.shape)
