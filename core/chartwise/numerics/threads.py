"""Spreading work over the processors that this process may use."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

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
    if n_rows <= size:
        return [work(slice(0, n_rows))]
    slices = [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]
    if (count := thread_count()) == 1:
        return [work(rows) for rows in slices]
    return list(_pool(count, os.getpid()).map(work, slices))


def in_parallel(tasks: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    """Call each function with the arguments that follow it: on threads, or on joblib's backend."""
    from joblib import Parallel, delayed
    from joblib.parallel import ThreadingBackend, get_active_backend

    n_jobs = get_active_backend()[1]
    if n_jobs is None and isinstance(get_active_backend(prefer="threads")[0], ThreadingBackend):
        n_jobs = thread_count()
    run = Parallel(n_jobs, prefer="threads", return_as="generator", max_nbytes=None)
    yield from run(delayed(_on_one_blas_thread)(*task) for task in tasks)


class _SharedLimit:
    """A limit on BLAS threads is the whole process's, so the last one to leave lifts it."""

    lock = threading.Lock()
    holders = 0
    limit: Any = None


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep sums in one order, so that a result does not depend on the number of processors."""
    with _SharedLimit.lock:
        if not _SharedLimit.holders:
            _SharedLimit.limit = _blas().limit(limits=1)
        _SharedLimit.holders += 1
    try:
        yield
    finally:
        with _SharedLimit.lock:
            _SharedLimit.holders -= 1
            if not _SharedLimit.holders:
                _SharedLimit.limit.restore_original_limits()


def _on_one_blas_thread(task: Callable[..., Result], *arguments: Any) -> Result:
    with one_blas_thread():
        return task(*arguments)


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (It has a BLAS of its own, which must be loaded to be found.)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _usable_processors() -> int:
    import joblib

    return int(joblib.cpu_count())


@cache
def _pool(count: int, process: int) -> ThreadPoolExecutor:
    """One pool for all callers. A forked process inherits no threads, so it gets its own."""
    return ThreadPoolExecutor(count, thread_name_prefix="chartwise-rows")
