"""Arithmetic on arrays that are padded to whole vectors."""

import math

from chartwise.arrays import FloatArray
from chartwise.charts.kernels.lanes import (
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
from chartwise.compiled import inlined

_LOG_2 = math.log(2)
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))


@inlined
def padded(count: int) -> int:
    return (count + WIDTH - 1) & -WIDTH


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
def decay(lanes: Lanes) -> Lanes:
    """exp(−x) for x ≥ 0, to within rounding. It is 0 where that would be subnormal."""
    exponent = if_less(lanes, 708.0, 0.0 - lanes, -708.0)
    twos = rounded(exponent * (1 / _LOG_2))
    rest = exponent - twos * _LOG_2
    series = filled(0.0)
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    return if_less(lanes, 708.0, series * power_of_two(twos), 0.0)


@inlined
def logistic(log_odds: float) -> float:
    small = math.exp(-abs(log_odds))
    return (1.0 if log_odds >= 0 else small) / (1 + small)
