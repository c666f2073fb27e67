"""The leading eigenvectors of a small covariance or Gram matrix, by the Lanczos method."""

import math
from typing import NamedTuple

from chartwise.charts.kernels.vectors import add, add_rows, assign, dot, fill, new_rows
from chartwise.numerics.arrays import FloatArray
from chartwise.numerics.compilation import allocator, inlined, kernel

_RESIDUAL = 1e-11
_ROUNDING = 1e-15


class Eigen(NamedTuple):
    matrix: FloatArray
    """Symmetric, with a trace of 1, and padded with zeros."""
    basis: FloatArray
    """The eigenvectors found so far, and then the Lanczos vectors of the next."""
    bands: FloatArray
    """The tridiagonal matrix's diagonal and off-diagonal, its pivots and its top eigenvector.

    A fifth row is scratch space.
    """


@allocator
def new_eigen(size: int) -> Eigen:
    rows = new_rows(2 * size + 6, size + 1)
    return Eigen(rows[:size], rows[size : 2 * size + 1], rows[2 * size + 1 :])


@kernel
def next_eigenvector(eigen: Eigen, size: int, found: int) -> float:
    """Put the next eigenvector in `basis[found]`, and return its eigenvalue.

    Each has a run of its own, so that repeated eigenvalues are all found. A run that does not
    converge early spans the whole space, and is then exact.
    """
    matrix, basis, bands = eigen
    fill(basis[found], 0.0, size)
    for at in range(size):
        # Any start will do that has no pattern in common with the data.
        basis[found, at] = (0.7548776662466927 * (at + 1 + found * size) ** 2) % 1 - 0.5
    _orthonormalise(basis, found, size, bands[4])
    steps, value = 0, 0.0
    while True:
        current, following = basis[found + steps], basis[found + steps + 1]
        fill(following, 0.0, size)
        add_rows(following, current, matrix, size, size)
        bands[0, steps] = dot(current, following, size)
        bands[1, steps] = length = _orthonormalise(basis, found + steps + 1, size, bands[4])
        steps += 1
        exhausted = found + steps == size or not length > _ROUNDING
        if exhausted or (steps >= 8 and steps % 4 == 0):
            value = _top_eigenpair(bands, steps)
            if exhausted or length * bands[3, steps - 1] <= _RESIDUAL * value + _ROUNDING:
                break
    assign(basis[found], bands[3, 0], basis[found], size)
    for step in range(1, steps):
        add(basis[found], bands[3, step], basis[found + step], size)
    return value


@kernel
def _orthonormalise(basis: FloatArray, row: int, size: int, overlaps: FloatArray) -> float:
    """Make a row a unit vector at right angles to those before it, and return what was left."""
    vector = basis[row]
    # The second pass removes the rounding errors of the first.
    for _ in range(2):
        for earlier in range(row):
            overlaps[earlier] = -dot(vector, basis[earlier], size)
        add_rows(vector, overlaps, basis, row, size)
    length = math.sqrt(dot(vector, vector, size))
    if length > 0:
        assign(vector, 1 / length, vector, size)
    return length


@inlined
def _top_eigenpair(bands: FloatArray, size: int) -> float:
    diagonal, beside, pivots, vector = bands[0], bands[1], bands[2], bands[3]
    # Rounding can leave a negative diagonal. The margin must outsize its last digit too, or the
    # steps below would be too small to move the value, and would never end.
    value = 0.0
    for at in range(size):
        value = max(value, abs(diagonal[at]) + beside[at] + (beside[at - 1] if at else 0.0))
    # From above, Newton's method on the characteristic polynomial cannot pass its largest root.
    margin = 8 * _ROUNDING * value + _ROUNDING**2
    step = math.inf
    while step > margin:
        inverse, slope, log_slope = 0.0, 0.0, 0.0
        for at in range(size):
            coupling = beside[at - 1] ** 2 * inverse if at else 0.0
            slope = 1 + coupling * slope * inverse
            pivots[at] = max(value + margin - diagonal[at] - coupling, margin / 8)
            inverse = 1 / pivots[at]
            log_slope += slope * inverse
        step = 1 / log_slope
        value -= max(step - margin, 0.0)
        step /= 2

    # Inverse iteration. The top eigenvector is positive, so ones are a safe start.
    for at in range(size):
        vector[at] = 1.0
    for _ in range(3):
        for at in range(1, size):
            vector[at] += beside[at - 1] / pivots[at - 1] * vector[at - 1]
        carried, squared = 0.0, 0.0
        for at in range(size - 1, -1, -1):
            vector[at] = carried = (vector[at] + beside[at] * carried) / pivots[at]
            squared += carried**2
        for at in range(size):
            vector[at] /= math.sqrt(squared)
    return value
