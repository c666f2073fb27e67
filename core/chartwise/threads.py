"""Spreading the rows of a large batch over the processors that this process may use."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from chartwise.errors import InvalidInput

Result = TypeVar("Result")

# Microseconds of work: enough to repay a hand-over, and little enough to share out evenly.
_SLICE_COST = 4_000


def thread_count() -> int:
    """CHARTWISE_THREADS, or else the processors that affinity and the CPU quota allow."""
    setting = os.environ.get("CHARTWISE_THREADS", "").strip()
    if not setting:
        return _usable_processors()
    if not setting.isdecimal() or int(setting) < 1:
        raise InvalidInput(f"CHARTWISE_THREADS is {setting!r}; it takes a whole number from 1.")
    return int(setting)


def map_slices(work: Callable[[slice], Result], n_rows: int, row_cost: float) -> list[Result]:
    """Call `work` on consecutive slices of the rows, and return its results in order.

    `row_cost` is in microseconds. `work` should release the GIL, and must not call this function.
    """
    size = max(16, int(_SLICE_COST / row_cost))
    slices = [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]
    if len(slices) == 1 or (count := thread_count()) == 1:
        return [work(rows) for rows in slices]
    return list(_pool(count, os.getpid()).map(work, slices))


@cache
def _usable_processors() -> int:
    import joblib

    return int(joblib.cpu_count())


@cache
def _pool(count: int, process: int) -> ThreadPoolExecutor:
    """One pool for all callers. A forked process inherits no threads, so it gets its own."""
    return ThreadPoolExecutor(count, thread_name_prefix="chartwise-rows")
