"""A support's weights and coordinates, and the local PCA or PLS directions through them."""

import math
from typing import NamedTuple

import numpy as np

from chartwise.charts.kernels.eigen import Eigen, next_eigenvector
from chartwise.charts.kernels.layout import BLOCK, Index, cell, position
from chartwise.charts.kernels.vectors import (
    add,
    add_rows,
    assign,
    dot,
    fill,
    new_rows,
    padded,
    weighted_dot,
)
from chartwise.numerics.arrays import FloatArray, IntArray
from chartwise.numerics.compilation import allocator, inlined, kernel
from chartwise.numerics.simd import (
    WIDTH,
    filled,
    if_less,
    load,
    lowest_bit,
    pick,
    store,
    total,
)

_MIN_COVARIANCE = 1e-12
_MIN_VARIANCE = 1e-14
_MIN_EIGENVALUE_RATIO = 1e-10


class Patch(NamedTuple):
    """The support's rows less its first one, in the columns that vary among them."""

    columns: IntArray
    cells: FloatArray
    """One row for each of those columns."""
    query: FloatArray


class Frame(NamedTuple):
    """The support in a chart's coordinates. Entry 0 of the last three is the intercept's."""

    shares: FloatArray
    """Weights that sum to 1, padded with zeros."""
    outcomes: FloatArray
    work: FloatArray
    """Three rows of scratch space."""
    scores: FloatArray
    query: FloatArray
    axes: FloatArray
    """The slope of each score along each column of the patch."""


@allocator
def new_patch(support: int, n_columns: int) -> Patch:
    cells = new_rows(n_columns, support)
    return Patch(np.empty(n_columns, np.int64), cells, np.empty(padded(n_columns)))


@allocator
def new_frame(support: int, n_columns: int, dimension: int) -> Frame:
    rows, axes = new_rows(dimension + 6, support), new_rows(dimension + 1, n_columns)
    rows[:], axes[:] = 0.0, 0.0
    rows[5] = 1.0
    return Frame(rows[0], rows[1], rows[2:5], rows[5:], np.ones(dimension + 1), axes)


@inlined
def gather(
    index: Index, query: FloatArray, slots: IntArray, home: int, other: int, patch: Patch
) -> int:
    """Fill the patch, rotating any `other` face into `home`, and return its number of columns."""
    cells, first = index.cells, slots[0]
    n_columns = cells.shape[1]
    spread = patch.query
    fill(spread, 1.0 if cells.shape[2] > 1 else 0.0, n_columns)
    if cells.shape[2] == 1:
        for at, slot in enumerate(slots):
            for column in range(n_columns):
                spread[column] += abs(cells[slot, column, 0] - cells[first, column, 0])
            # In a dense table, a few rows show that every column varies.
            if at == 3 and _all_positive(spread, n_columns):
                break
    if other >= 0:
        spread[home] = spread[other] = 1.0
    count = 0
    for column in range(n_columns):
        patch.columns[count] = column
        count += spread[column] > 0

    fill(patch.query, 0.0, count)
    for line in range(count):
        column = patch.columns[line]
        patch.query[line] = query[column] - cell(cells, first, column)
    # A few slots at a time, so that both the rows read and the columns written stay in the cache.
    for start in range(0, len(slots), WIDTH):
        positions = _positions(cells, slots, start)
        for line in range(count):
            column = patch.columns[line]
            values = pick(cells, positions, column * cells.shape[2])
            base = cell(cells, first, column)
            if other >= 0 and column == home:
                values, base = filled(1.0), 1.0
                patch.query[line] = 0.0
            elif column == other:
                on_home = pick(cells, positions, home * cells.shape[2])
                values = if_less(on_home, 1.0, 2.0 - on_home, values)
            store(patch.cells, (line, start), values - base)
    return count


@inlined
def _all_positive(values: FloatArray, count: int) -> bool:
    n_positive = 0
    for at in range(count):
        n_positive += values[at] > 0
    return n_positive == count


@inlined
def _positions(cells: FloatArray, slots: IntArray, start: int) -> tuple[int, ...]:
    """Of one vector's worth of slots. The last slot stands in for the padding."""
    last = len(slots) - 1
    return (
        position(cells, slots[start]),
        position(cells, slots[min(start + 1, last)]),
        position(cells, slots[min(start + 2, last)]),
        position(cells, slots[min(start + 3, last)]),
        position(cells, slots[min(start + 4, last)]),
        position(cells, slots[min(start + 5, last)]),
        position(cells, slots[min(start + 6, last)]),
        position(cells, slots[min(start + 7, last)]),
    )


@inlined
def pls_directions(patch: Patch, n_columns: int, frame: Frame, k: int, wanted: int) -> int:
    """PLS1. Deflating the outcomes alone gives the same scores as NIPALS."""
    shares, residuals = frame.shares, frame.work[0]
    assign(residuals, 1.0, frame.outcomes, k)
    for found in range(wanted):
        last, axis = frame.scores[found], frame.axes[found + 1]
        add(residuals, -weighted_dot(shares, residuals, last, k), last, k)
        _weighted_sums(patch, n_columns, frame, shares, residuals, k, axis)
        length = math.sqrt(dot(axis, axis, n_columns))
        if not length >= _MIN_COVARIANCE:
            return found
        assign(axis, 1 / length, axis, n_columns)
        if not _add_score(patch, n_columns, frame, k, found + 1):
            return found
    return wanted


@kernel
def pca_directions(
    patch: Patch, n_columns: int, frame: Frame, k: int, wanted: int, eigen: Eigen
) -> int:
    """PCA, through the smaller of the covariance and Gram matrices."""
    size, matrix, roots = min(n_columns, k), eigen.matrix, frame.work[0]
    for row in range(size):
        fill(matrix[row], 0.0, size)
    if n_columns <= k:
        _covariance(patch, n_columns, frame, k, matrix)
    else:
        for at in range(padded(k)):
            roots[at] = math.sqrt(frame.shares[at])
        _gram(patch, n_columns, frame, k, roots, matrix)
    trace = 0.0
    for row in range(size):
        trace += matrix[row, row]
    if not _MIN_VARIANCE < trace < math.inf:
        return 0
    for row in range(size):
        assign(matrix[row], 1 / trace, matrix[row], size)

    min_variance = _MIN_VARIANCE
    for found in range(min(wanted, size)):
        variance = trace * next_eigenvector(eigen, size, found)
        min_variance = max(min_variance, _MIN_EIGENVALUE_RATIO * variance)
        if not variance > min_variance:
            return found
        axis = frame.axes[found + 1]
        if n_columns <= k:
            assign(axis, 1.0, eigen.basis[found], size)
        else:
            _weighted_sums(patch, n_columns, frame, roots, eigen.basis[found], k, axis)
            assign(axis, 1 / math.sqrt(variance), axis, n_columns)
        if not _add_score(patch, n_columns, frame, k, found + 1):
            return found
    return min(wanted, size)


@kernel
def variance_fraction(patch: Patch, n_columns: int, frame: Frame, k: int, dimension: int) -> float:
    """The share of the support's variance that its first `dimension` scores account for."""
    explained = variance = 0.0
    for line in range(n_columns):
        _centre(patch.cells[line], frame, k)
        variance += weighted_dot(frame.shares, frame.work[1], frame.work[1], k)
        for score in range(1, dimension + 1):
            explained += weighted_dot(frame.shares, frame.work[1], frame.scores[score], k) ** 2
    return min(explained / variance, 1.0)


@inlined
def _centre(values: FloatArray, frame: Frame, k: int) -> None:
    """Put the values, less their mean, in `frame.work[1]`."""
    mean = dot(frame.shares, values, k)
    for at in range(0, k, WIDTH):
        store(frame.work, (1, at), load(values, at) - mean)


@inlined
def _weighted_sums(
    patch: Patch,
    n_columns: int,
    frame: Frame,
    weights: FloatArray,
    values: FloatArray,
    k: int,
    out: FloatArray,
) -> None:
    products = frame.work[1]
    for at in range(0, k, WIDTH):
        store(products, at, load(weights, at) * load(values, at))
    fill(out, 0.0, n_columns)
    # Two at a time share their loads. The last of an odd number is done twice.
    for line in range(0, n_columns, 2):
        following = min(line + 1, n_columns - 1)
        first = second = filled(0.0)
        for at in range(0, k, WIDTH):
            first += load(products, at) * load(patch.cells, (line, at))
            second += load(products, at) * load(patch.cells, (following, at))
        out[line], out[following] = total(first), total(second)


@kernel
def _add_score(patch: Patch, n_columns: int, frame: Frame, k: int, new: int) -> bool:
    """Project on a unit axis, take out the earlier scores, and scale to unit deviation."""
    axis, score = frame.axes[new], frame.scores[new]
    fill(score, 0.0, k)
    add_rows(score, axis, patch.cells, n_columns, k)
    at_query = dot(axis, patch.query, n_columns)
    for earlier in range(new):
        overlap = weighted_dot(frame.shares, score, frame.scores[earlier], k)
        add(score, -overlap, frame.scores[earlier], k)
        add(axis, -overlap, frame.axes[earlier], n_columns)
        at_query -= overlap * frame.query[earlier]
    variance = weighted_dot(frame.shares, score, score, k)
    if not _MIN_VARIANCE <= variance < math.inf:
        return False
    scale = 1 / math.sqrt(variance)
    assign(score, scale, score, k)
    assign(axis, scale, axis, n_columns)
    frame.query[new] = scale * at_query
    return True


@inlined
def _covariance(patch: Patch, n_columns: int, frame: Frame, k: int, matrix: FloatArray) -> None:
    for first in range(n_columns):
        _centre(patch.cells[first], frame, k)
        for second in range(first + 1):
            product = weighted_dot(frame.shares, frame.work[1], patch.cells[second], k)
            matrix[first, second] = matrix[second, first] = product


@inlined
def _gram(
    patch: Patch, n_columns: int, frame: Frame, k: int, roots: FloatArray, matrix: FloatArray
) -> None:
    # Centring comes last, so that the zeros of a sparse table can be passed over.
    for line in range(n_columns):
        values = patch.cells[line]
        for start in range(0, k, BLOCK):
            used = 0
            for row in range(start, min(start + BLOCK, k)):
                used |= int(values[np.uint64(row)] != 0) << (row - start)
            while used:
                row = start + lowest_bit(used)
                used &= used - 1
                add(matrix[row], values[row], values, k)
    means = frame.work[1]
    fill(means, 0.0, k)
    for row in range(k):
        means[row] = dot(frame.shares, matrix[row], k)
    grand_mean = dot(frame.shares, means, k)
    for row in range(k):
        for at in range(0, k, WIDTH):
            centred = load(matrix, (row, at)) - load(means, at) + (grand_mean - means[row])
            store(matrix, (row, at), centred * load(roots, at) * roots[row])
