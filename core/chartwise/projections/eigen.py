"""The leading eigenpairs of a symmetric matrix, in algebraic order."""

from collections.abc import Callable

import numpy as np

from chartwise.numerics.arrays import FloatArray

_SPARE_VECTORS = 6
_MIN_BLOCKS = 8
_MIN_LANCZOS_ROWS = 64


def leading_eigenpairs(
    matrix: FloatArray, count: int, *, may_repeat: bool = True
) -> tuple[FloatArray, FloatArray]:
    """The `count` largest eigenvalues, descending, and their vectors as columns.

    Unless an eigenvalue `may_repeat`, the search for a copy that was passed over is spared.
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
    most_restarts = 2 * len(matrix) // max(count, 10)

    def multiply(v: FloatArray) -> FloatArray:
        return dsymv(1 / unit, columns, v)

    def solve(
        product: Callable[[FloatArray], FloatArray], k: int, tolerance: float, seed: int
    ) -> tuple[FloatArray, FloatArray]:
        operator = LinearOperator(matrix.shape, product, dtype=float)
        values, vectors = eigsh(
            operator, k, which="LA", maxiter=most_restarts, tol=tolerance, rng=seed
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


def suits_krylov(count: int, budget: int) -> bool:
    return budget >= _MIN_BLOCKS * (count + _SPARE_VECTORS)


def krylov_eigenpairs(
    multiply: Callable[[FloatArray], FloatArray], size: int, count: int, budget: int
) -> tuple[FloatArray, FloatArray] | None:
    """Block Lanczos, or None unless it converges within `budget` products with a vector.

    It serves a matrix that is given by a large table, which a block reads once for many vectors.
    """
    width = count + _SPARE_VECTORS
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
        values, mixes = np.linalg.eigh(projected[:end, :end])
        values, mixes = values[::-1][:count], mixes[:, ::-1][:, :count]
        vectors = basis[:end].T @ mixes
        residuals = np.linalg.norm(images[:end].T @ mixes - vectors * values, axis=0)
        if (residuals <= 1e-10 * np.abs(values) + 1e-14 * abs(values[0])).all():
            return values * unit, vectors
    return None
