"""Shortest paths on the surface of the max-normalised simplex, and the unfolding certificate."""

import math
from typing import NamedTuple

import numpy as np

from chartwise.charts.kernels.layout import (
    CORNER_CLEARANCE,
    DISTANCE_MISMATCH,
    MULTIPLE_FACES,
    ONE_FACE,
    TIED_MAXIMA,
    TWO_FACES,
    Index,
    Options,
    cell,
)
from chartwise.numerics.arrays import FloatArray, IntArray
from chartwise.numerics.compilation import allocator, entry_point, inlined, kernel

_TIED_ENTRIES = 1e-12
_MAX_DISTANCE_ERROR = 1e-8


class Origin(NamedTuple):
    """A row from which paths start."""

    faces: IntArray
    """The columns of its positive entries, largest first."""
    gaps: FloatArray
    """1 minus each of those entries, and then 1."""
    front: FloatArray
    """Scratch space for `detour`."""


@allocator
def new_origin(n_columns: int) -> Origin:
    return Origin(np.empty(n_columns, np.int64), np.empty(n_columns + 1), np.empty((n_columns, 2)))


@kernel
def set_origin(origin: Origin, row: FloatArray) -> None:
    faces, gaps = origin.faces, origin.gaps
    count = 0
    for column in range(len(row)):
        faces[count] = column
        count += row[column] > 0
    for at in range(count):
        gaps[at] = 1 - row[faces[at]]
    gaps[count] = 1.0
    # Batcher's merge exchange, which needs no memory and has no branch that depends on the data.
    top = 1
    while 2 * top < count:
        top *= 2
    bit = top
    while bit:
        _exchange(origin, count, bit, 0, bit)
        reach = top
        while reach > bit:
            _exchange(origin, count, bit, bit, reach - bit)
            reach //= 2
        bit //= 2


@inlined
def _exchange(origin: Origin, count: int, bit: int, wanted: int, distance: int) -> None:
    """Order each entry whose position has `bit` as `wanted` with the one `distance` after it."""
    faces, gaps = origin.faces, origin.gaps
    at = wanted
    while at + distance < count:
        left, right = np.uint64(at), np.uint64(at + distance)
        first, second = gaps[left], gaps[right]
        swap = (faces[left] ^ faces[right]) * (second < first)
        gaps[left], gaps[right] = min(first, second), max(first, second)
        faces[left], faces[right] = faces[left] ^ swap, faces[right] ^ swap
        at += 1
        at += (at & bit) ^ wanted


@inlined
def detour(origin: Origin, cells: FloatArray, slot: int, end_gap: float) -> float:
    """What the surface adds to the squared straight distance from the origin to a slot.

    With a = 1 − origin and b = 1 − row, the step from face i to face j costs aⱼ(bᵢ + bⱼ), and
    `end_gap` is a on the row's face. Along a cheapest path a rises and b falls, so one pass over
    the origin's faces, in order, finds it.
    """
    faces, gaps, front = origin
    front[0, 0], front[0, 1] = 1 - cell(cells, slot, faces[0]), 0.0
    best: float = end_gap * front[0, 0]
    last, at = 0, 1
    while gaps[at] < end_gap:
        a, b = gaps[at], 1 - cell(cells, slot, faces[at])
        if b < front[last, 0] and a * b < best:
            cost = math.inf
            for earlier in range(last + 1):
                cost = min(cost, front[earlier, 1] + a * (front[earlier, 0] + b))
            last += 1
            front[last, 0], front[last, 1] = b, cost
            best = min(best, cost + end_gap * b)
        at += 1
    return 2 * best


@inlined
def straight_squared(row: FloatArray, cells: FloatArray, slot: int) -> float:
    squared = 0.0
    if cells.shape[2] == 1:
        for column in range(cells.shape[1]):
            squared += (row[column] - cells[slot, column, 0]) ** 2
    else:
        for column in range(cells.shape[1]):
            squared += (row[column] - cell(cells, slot, column)) ** 2
    return squared


@entry_point
def pairwise_distances(rows: FloatArray, faces: IntArray, distances: FloatArray) -> None:
    origin = new_origin(rows.shape[1])
    cells = rows.reshape((rows.shape[0], rows.shape[1], 1))
    for first in range(len(rows)):
        row = rows[first]
        set_origin(origin, row)
        for second in range(first + 1):
            squared = straight_squared(row, cells, second)
            squared += detour(origin, cells, second, 1 - row[faces[second]])
            distances[first, second] = distances[second, first] = math.sqrt(squared)


@inlined
def certify(
    index: Index,
    options: Options,
    query: FloatArray,
    origin: Origin,
    slots: IntArray,
    radius: float,
    spare: Origin,
    spare_row: FloatArray,
) -> tuple[int, int, float, float]:
    """Whether the query and `slots` unfold into one plane with their distances unchanged.

    Returns the certificate, the second face or -1, the clearance and the largest distance error.
    """
    home, other = origin.faces[0], -1
    tied, crowded = origin.gaps[1] <= _TIED_ENTRIES, False
    for slot in slots:
        tied |= options.refuses_tied_rows & (index.gaps[slot] <= _TIED_ENTRIES)
        other = max(other, -1 if index.faces[slot] == home else index.faces[slot])
    for slot in slots:
        crowded |= (index.faces[slot] != home) & (index.faces[slot] != other)
    if tied or crowded:
        return TIED_MAXIMA if tied else MULTIPLE_FACES, -1, math.nan, math.nan
    if other < 0:
        return ONE_FACE, -1, math.nan, 0.0

    # With two columns there is no corner, and the clearance is undefined.
    clearance = math.nan
    if index.cells.shape[1] > 2:
        beside_seam = origin.gaps[1] < 1 and origin.faces[1] == other
        clearance = origin.gaps[2 if beside_seam else 1]
    if radius >= clearance:
        return CORNER_CLEARANCE, -1, clearance, math.nan

    # A path gains from a third face only if both of its ends are nearer to one than to the seam.
    error, cornered = 0.0, False
    for slot in slots:
        cornered |= (index.faces[slot] == other) & _is_cornered(index, slot, home)
    for at in range(len(slots) + 1 if cornered else 0):
        if at == len(slots):
            row, start = query, origin
        elif index.faces[slots[at]] == home and _is_cornered(index, slots[at], other):
            row, start = spare_row, spare
            for column in range(index.cells.shape[1]):
                row[column] = cell(index.cells, slots[at], column)
            set_origin(start, row)
        else:
            continue
        if start.gaps[1] < 1 - row[other]:
            error = max(error, _unfolding_error(index, row, start, slots, other))
    if error > _MAX_DISTANCE_ERROR:
        return DISTANCE_MISMATCH, -1, clearance, error
    return TWO_FACES, other, clearance, error


@inlined
def _is_cornered(index: Index, slot: int, across: int) -> bool:
    return bool(index.gaps[slot] < 1 - cell(index.cells, slot, across))


@inlined
def _unfolding_error(
    index: Index, row: FloatArray, origin: Origin, slots: IntArray, other: int
) -> float:
    """The most by which unfolding lengthens a path from `row` to a slot on the other face."""
    home, end_gap, error = origin.faces[0], 1 - row[other], 0.0
    for slot in slots:
        if index.faces[slot] == other and _is_cornered(index, slot, home):
            across_seam = 2 * end_gap * (1 - cell(index.cells, slot, home))
            shortest = detour(origin, index.cells, slot, end_gap)
            if shortest < across_seam:
                straight = straight_squared(row, index.cells, slot)
                excess = math.sqrt(straight + across_seam) - math.sqrt(straight + shortest)
                error = max(error, excess)
    return error
