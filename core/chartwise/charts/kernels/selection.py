"""Keeping the nearest of many rows, by counting against a threshold."""

import math
from typing import NamedTuple

import numpy as np

from chartwise.charts.kernels.layout import BLOCK
from chartwise.charts.kernels.vectors import new_rows
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray
from chartwise.numerics.compilation import allocator, inlined, kernel
from chartwise.numerics.simd import WIDTH, at_most, count_bits, load, lowest_bit

TIE = 2e-12
"""Squared distances that agree to this share are equal, so that rounding never breaks a tie."""
FAR = 1e300
"""More than any squared distance."""


class Pool(NamedTuple):
    """The rows that may yet be among the nearest."""

    squared: FloatArray
    slots: IntArray
    ranks: FloatArray
    """Scratch space for breaking ties."""


@allocator
def new_pool(support: int) -> Pool:
    rows = new_rows(3, 2 * support + 4 * BLOCK)
    rows[0] = 0.0
    return Pool(rows[0], rows[1].view(np.int64), rows[2])


@inlined
def tighten(
    pool: Pool, rows: AnyArray, count: int, support: int, bound: float
) -> tuple[int, float]:
    """Make room for another block, and lower the bound once that is worth its cost."""
    if count < (support if bound == FAR else support + support // 2 + BLOCK // 4):
        return count, bound
    return keep_nearest(pool, rows, count, support, support // 8, bound)


@kernel
def keep_nearest(
    pool: Pool, rows: AnyArray, count: int, support: int, slack: int, bound: float
) -> tuple[int, float]:
    """Move the `support` nearest entries, and up to `slack` more, to the front of the pool.

    No entry exceeds `bound`. Ties go to the earlier row. Returns the number kept, and their bound.
    """
    squared, slots, ranks = pool
    if bound == FAR:
        bound = 0.0
        for at in range(count):
            bound = max(bound, squared[at])
    edge = _threshold(squared, count, support, slack, bound)
    bound = edge * (1 + TIE)
    kept = _count(squared, count, bound)
    if kept <= support + slack:
        _move_to_front(pool, squared, count, kept, bound)
        return kept, bound

    beyond = len(rows) + 1.0
    for at in range(count):
        tied_rank = rows[slots[at]] + 1.0 if squared[at] <= bound else beyond
        ranks[at] = 0.0 if squared[at] < edge * (1 - TIE) else tied_rank
    last_rank = _threshold(ranks, count, support, slack, beyond)
    kept = _count(ranks, count, last_rank)
    _move_to_front(pool, ranks, count, kept, last_rank)
    return kept, bound


@inlined
def _move_to_front(pool: Pool, keys: FloatArray, count: int, kept: int, bound: float) -> None:
    """Swap the `kept` entries whose keys are within the bound with those in their way."""
    squared, slots = pool.squared, pool.slots
    back, waiting = kept - BLOCK, 0
    for front in range(0, kept, BLOCK):
        in_the_way = flag_block(keys, front, kept - front, math.inf)
        in_the_way ^= flag_block(keys, front, kept - front, bound)
        while in_the_way:
            while not waiting:
                back += BLOCK
                waiting = flag_block(keys, back, count - back, bound)
            left, right = (
                np.uint64(front + lowest_bit(in_the_way)),
                np.uint64(back + lowest_bit(waiting)),
            )
            squared[left], squared[right] = squared[right], squared[left]
            slots[left], slots[right] = slots[right], slots[left]
            in_the_way &= in_the_way - 1
            waiting &= waiting - 1


@inlined
def flag_block(values: FloatArray, start: int, n_left: int, bound: float) -> int:
    """A bit for each of a block's first `n_left` values that is within the bound."""
    near = 0
    for at in range(0, BLOCK, WIDTH):
        near |= at_most(load(values, start + at), bound) << at
    return near if n_left >= BLOCK else near & ((1 << n_left) - 1)


@inlined
def _threshold(values: FloatArray, count: int, min_count: int, slack: int, high: float) -> float:
    """A value with `min_count` to `min_count + slack` entries at or below it, or a tied one."""
    low, below_low, below_high = 0.0, _count(values, count, 0.0), count
    if below_low >= min_count:
        return 0.0
    aim = min_count + slack / 2
    while below_high > min_count + slack and high - low > high * (TIE / 8) + 1 / FAR:
        share = (aim - below_low) / (below_high - below_low)
        trial = low + (high - low) * min(max(share, 0.2), 0.8)
        below = _count(values, count, trial)
        if below < min_count:
            low, below_low = trial, below
        else:
            high, below_high = trial, below
    return high


@inlined
def _count(values: FloatArray, count: int, bound: float) -> int:
    whole = count & -WIDTH
    below: int = count_bits(at_most(load(values, whole), bound) & ((1 << (count - whole)) - 1))
    for at in range(0, whole, WIDTH):
        below += count_bits(at_most(load(values, at), bound))
    return below
