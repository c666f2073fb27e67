"""The singular value decomposition of a prepared table, by the solver that suits its shape."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from chartwise.numerics.arrays import FloatArray
from chartwise.numerics.linalg import (
    block_lanczos,
    centered_gram,
    leading_eigenpairs,
    suits_block_lanczos,
    suits_gram_kernel,
)
from chartwise.projections.scaling import Scaling

_BLOCK_CELLS = 2**16
# Below this share of the largest, an eigenvalue of ZᵀZ has fewer than nine accurate digits.
_GRAM_RANGE = 1e-7
_N_PROBES = 32
_MIN_TRUNCATED = 400

_Truncated: TypeAlias = tuple[FloatArray, FloatArray, float, float]
"""Leading eigenvalues and vectors, with `total` and `residual_rank`."""


@dataclass(frozen=True)
class Decomposition:
    components: FloatArray
    """Signed orthonormal rows, no more than the table's numerical rank."""
    squares: FloatArray
    """Squared singular values, descending: all of them, unless the solver was truncated."""
    total: float
    """The sum of squares of the table."""
    residual_rank: float
    """(Σλ)² / Σλ² over the eigenvalues that were left out."""
    left: FloatArray | None
    """For a wide table, all its left singular vectors as columns, which came at no cost."""
    right: FloatArray | None
    """For a tall table, all its right ones, in any signs. A truncated solver gives neither."""


def decompose(
    Y: FloatArray,
    keep: int | Callable[[FloatArray], int],
    scaling: Scaling | None = None,
    scatter: FloatArray | None = None,
) -> Decomposition:
    """Decompose `scaling.standardize(Y)`, or Y as it stands.

    `keep` is the number of components, or finds it from the squared singular values.
    `scatter` holds the products of the columns about the scaling's centre, if they are known.
    """
    scaling = scaling or Scaling.identity(Y.shape[1])
    n_rows, n_features = Y.shape
    wide = n_rows < n_features
    max_rank = max(min(n_rows - (scaling.center is not None), n_features), 1)

    def count_kept(squares: FloatArray) -> int:
        return min(keep if isinstance(keep, int) else keep(squares), max_rank)

    # A table that is large both ways uses a truncated solver, if few components are wanted.
    n_truncated = keep if isinstance(keep, int) and min(Y.shape) >= _MIN_TRUNCATED else 0
    found = (
        _truncated_from_table(Y, scaling, n_truncated) if n_truncated and scatter is None else None
    )
    if not found:
        gram = _gram(Y, scaling, scatter)
        found = _truncated_from_gram(gram, n_truncated) if n_truncated else None
    if found:
        squares, vectors, total, residual_rank = found
        count = len(squares)
    else:
        values, vectors = np.linalg.eigh(gram)
        squares, vectors = np.maximum(values[::-1], 0), vectors[:, ::-1]
        count = count_kept(squares[:max_rank])
        if squares[count - 1] <= _GRAM_RANGE * squares[0]:
            squares, vectors = _solve_by_qr(Y, scaling)
            # A wide table's components are divided by their singular values, and so need more.
            rank = np.count_nonzero(squares > (1e-20 if wide else 1e-26) * squares[0])
            count = min(count_kept(squares[:max_rank]), int(rank))
        squares, total = squares[:max_rank], float(squares.sum())
        rest = squares[count:] / (squares[count:].sum() or 1.0)
        residual_rank = 1 / float(rest @ rest or 1.0)

    if wide:
        components, start = np.empty((count, n_features)), 0
        rotation = np.ascontiguousarray((vectors[:, :count] / np.sqrt(squares[:count])).T)
        for block in _blocks(Y, scaling):
            np.matmul(rotation, block.T, out=components[:, start : start + len(block)])
            start += len(block)
        if count and squares[count - 1] <= _GRAM_RANGE * squares[0]:
            # Rounding leaves a trace of the large components in the small, and swamps their scores.
            basis, triangle = np.linalg.qr(components.T)
            components = np.ascontiguousarray((basis * np.sign(triangle.diagonal()) + 0.0).T)
    else:
        components = vectors[:, :count].T.copy()
    # Drop components that are only rounding error around a large offset.
    resolution = scaling.resolution * np.sqrt(n_rows)
    while count > 1 and squares[count - 1] < np.square(components[count - 1] * resolution).sum():
        count -= 1
    components = components[:count]
    signs = fix_signs(components)
    left = right = None
    if wide and not found:
        left = vectors[:, :max_rank]
        left[:, :count] *= signs
    elif not found:
        right = vectors[:, :max_rank]
    return Decomposition(components, squares, total, residual_rank, left, right)


def fix_signs(components: FloatArray) -> FloatArray:
    """Make each row's first entry of largest magnitude positive, in place. Return the signs."""
    high, low = components.max(axis=1, keepdims=True), components.min(axis=1, keepdims=True)
    bar = (1 - 1e-9) * np.maximum(high, -low)
    first = ((components >= bar) | (components <= -bar)).argmax(axis=1)
    flipped = components[np.arange(len(components)), first] < 0
    # Negating would turn 0 into −0.
    np.subtract(0.0, components, out=components, where=flipped[:, None])
    signs: FloatArray = np.where(flipped, -1.0, 1.0)
    return signs


def _blocks(Y: FloatArray, scaling: Scaling, depth: int = 1) -> Iterator[FloatArray]:
    """Prepared pieces that span the table's short side, so that it is never copied whole."""
    n_rows, n_features = Y.shape
    short = min(Y.shape)
    step = max(_BLOCK_CELLS // short, depth * short)
    for start in range(0, max(Y.shape), step):
        if n_rows < n_features:
            yield scaling.standardize(Y, slice(start, start + step)).T
        else:
            yield scaling.standardize(Y[start : start + step])


def _gram(Y: FloatArray, scaling: Scaling, scatter: FloatArray | None) -> FloatArray:
    """ZᵀZ, or ZZᵀ for a wide table."""
    if scatter is None and suits_gram_kernel(Y.shape):
        scatter = centered_gram(Y, scaling.offset)[0]
    if scatter is not None:
        return scatter * scaling.inverse_scale * scaling.inverse_scale[:, None]
    gram = np.zeros((min(Y.shape),) * 2)
    for block in _blocks(Y, scaling):
        gram += block.T @ block
    return gram


def _solve_by_qr(Y: FloatArray, scaling: Scaling) -> tuple[FloatArray, FloatArray]:
    """Slower than the Gram matrix's eigenpairs, but it does not square the condition number."""
    triangle = np.empty((0, min(Y.shape)))
    for block in _blocks(Y, scaling, depth=8):
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, block]), mode="r"))
    _, singular, vectors = np.linalg.svd(triangle)
    return singular**2, vectors.T


def _truncated_from_gram(gram: FloatArray, count: int) -> _Truncated | None:
    # More could reach deep into the noise, where the limit on Q needs the whole spectrum.
    if 4 * count**2 > len(gram):
        return None
    squares, vectors = leading_eigenpairs(gram, count)
    total = float(np.trace(gram))
    if min(squares[-1], rest := total - squares.sum()) <= _GRAM_RANGE * squares[0]:
        return None
    left_out = (gram - vectors * squares @ vectors.T) / rest
    return squares, vectors, total, max(1 / float(np.vdot(left_out, left_out)), 1.0)


def _truncated_from_table(Y: FloatArray, scaling: Scaling, count: int) -> _Truncated | None:
    """Block Lanczos on the table, or None if forming the Gram matrix would be faster."""
    short, long = sorted(Y.shape)
    if not suits_block_lanczos(count, budget := short // 8):
        return None
    Z = scaling.standardize(Y)
    total = float(np.vdot(Z, Z))
    Z = Z.T if len(Z) == short < long else Z

    def multiply(block: FloatArray) -> FloatArray:
        return ((block.T @ Z.T) @ Z).T

    found = block_lanczos(multiply, short, count, budget)
    if found is None:
        return None
    squares, vectors = found
    if min(squares[-1], rest := total - squares.sum()) <= _GRAM_RANGE * squares[0]:
        return None
    # Hutchinson's estimate of Σλ² over the eigenvalues that were never computed.
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (short, _N_PROBES))
    images = multiply(probes - vectors @ (vectors.T @ probes)) / rest
    return squares, vectors, total, max(_N_PROBES / float(np.vdot(images, images)), 1.0)
