"""Arithmetic on arrays that are padded to whole vectors."""

import math

import numpy as np

from chartwise.numerics.arrays import FloatArray
from chartwise.numerics.compilation import allocator, inlined
from chartwise.numerics.simd import (
    WIDTH,
    Lanes,
    filled,
    if_less,
    load,
    power_of_two,
    rounded,
    store,
    total,
)

_LOG_2 = math.log(2)
_TAYLOR = tuple((1 / math.factorial(n), 1 / math.factorial(n + 1)) for n in range(12, -1, -2))


@inlined
def padded(count: int) -> int:
    return (count + WIDTH - 1) & -WIDTH


@allocator
def new_rows(n_rows: int, count: int) -> FloatArray:
    """Padded rows, not yet filled, in which no vector straddles two cache lines."""
    size = n_rows * padded(count)
    memory = np.empty(size + WIDTH)
    start = -np.int64(memory.ctypes.data // 8) % WIDTH
    return memory[start : start + size].reshape((n_rows, padded(count)))


@inlined
def dot(left: FloatArray, right: FloatArray, count: int) -> float:
    sums = filled(0.0)
    for at in range(0, count, WIDTH):
        sums += load(left, at) * load(right, at)
    result: float = total(sums)
    return result


@inlined
def weighted_dot(weights: FloatArray, left: FloatArray, right: FloatArray, count: int) -> float:
    sums = filled(0.0)
    for at in range(0, count, WIDTH):
        sums += load(weights, at) * load(left, at) * load(right, at)
    result: float = total(sums)
    return result


@inlined
def fill(target: FloatArray, value: float, count: int) -> None:
    for at in range(0, count, WIDTH):
        store(target, at, filled(value))


@inlined
def assign(target: FloatArray, factor: float, source: FloatArray, count: int) -> None:
    """target = factor · source"""
    for at in range(0, count, WIDTH):
        store(target, at, factor * load(source, at))


@inlined
def add(target: FloatArray, factor: float, source: FloatArray, count: int) -> None:
    """target += factor · source"""
    for at in range(0, count, WIDTH):
        store(target, at, load(target, at) + factor * load(source, at))


@inlined
def add_rows(
    target: FloatArray, factors: FloatArray, rows: FloatArray, n_rows: int, count: int
) -> None:
    """target += factors · rows"""
    in_fours = n_rows & -4
    for row in range(0, in_fours, 4):
        a, b, c, d = factors[row], factors[row + 1], factors[row + 2], factors[row + 3]
        for at in range(0, count, WIDTH):
            sums = a * load(rows, (row, at)) + b * load(rows, (row + 1, at))
            sums += c * load(rows, (row + 2, at)) + d * load(rows, (row + 3, at))
            store(target, at, load(target, at) + sums)
    for row in range(in_fours, n_rows):
        add(target, factors[row], rows[row], count)


@inlined
def decay(lanes: Lanes) -> Lanes:
    """exp(−x) for x ≥ 0, to within rounding. It is 0 where that would be subnormal."""
    exponent = if_less(lanes, 708.0, 0.0 - lanes, -708.0)
    twos = rounded(exponent * (1 / _LOG_2))
    rest = exponent - twos * _LOG_2
    # Two short chains of operations finish sooner than one long one.
    even = odd = filled(0.0)
    for first, second in _TAYLOR:
        even, odd = even * (rest * rest) + first, odd * (rest * rest) + second
    return if_less(lanes, 708.0, (even + odd * rest) * power_of_two(twos), 0.0)


@inlined
def logistic(log_odds: float) -> float:
    small = math.exp(-abs(log_odds))
    return (1.0 if log_odds >= 0 else small) / (1 + small)


@inlined
def softplus(value: float) -> float:
    return max(value, 0.0) + math.log1p(math.exp(-abs(value)))
