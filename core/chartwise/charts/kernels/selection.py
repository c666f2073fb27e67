"""Keeping the nearest of many rows, by counting against a threshold."""

from typing import NamedTuple

import numpy as np

from chartwise.arrays import AnyArray, FloatArray, IntArray
from chartwise.charts.kernels.lanes import WIDTH, at_most, count_bits, load
from chartwise.charts.kernels.layout import BLOCK
from chartwise.compiled import allocator, inlined, kernel

TIE = 1e-10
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
    capacity = 2 * support + 3 * BLOCK
    return Pool(np.zeros(capacity), np.zeros(capacity, np.int64), np.zeros(capacity))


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
    kept = 0
    if _count(squared, count, bound) <= support + slack:
        for at in range(count):
            distance, slot = squared[at], slots[at]
            squared[at], slots[at] = squared[kept], slots[kept]
            squared[kept], slots[kept] = distance, slot
            kept += distance <= bound
        return kept, bound

    beyond = len(rows) + 1.0
    for at in range(count):
        tied_rank = rows[slots[at]] + 1.0 if squared[at] <= bound else beyond
        ranks[at] = 0.0 if squared[at] < edge * (1 - TIE) else tied_rank
    last_rank = _threshold(ranks, count, support, slack, beyond)
    for at in range(count):
        if ranks[at] <= last_rank:
            squared[at], squared[kept] = squared[kept], squared[at]
            slots[at], slots[kept] = slots[kept], slots[at]
            kept += 1
    return kept, bound


@inlined
def _threshold(values: FloatArray, count: int, least: int, slack: int, high: float) -> float:
    """A value with `least` to `least + slack` entries at or below it, or else a tie's value."""
    low, below_low, below_high = 0.0, _count(values, count, 0.0), count
    if below_low >= least:
        return 0.0
    aim = least + slack / 2
    while below_high > least + slack and high - low > high * (TIE / 8) + 1 / FAR:
        share = (aim - below_low) / (below_high - below_low)
        trial = low + (high - low) * min(max(share, 0.2), 0.8)
        below = _count(values, count, trial)
        if below < least:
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
