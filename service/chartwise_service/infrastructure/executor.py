"""Where work runs: on the event loop if it is brief, or else on a bounded queue of threads."""

import asyncio
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias, TypeVar

from chartwise_service.infrastructure.errors import Overloaded

T = TypeVar("T")
Work: TypeAlias = tuple[float, Callable[[], T]]
"""A rough cost in microseconds, and the call that has it."""

LONG = float("inf")
"""The cost of work that must never run on the loop."""
INLINE_MICROSECONDS = 2_000
_THREADS = 4


class BoundedExecutor:
    def __init__(self, max_waiting: int, threads: int = _THREADS) -> None:
        self.in_progress = 0
        self.is_backed_up = False
        """Whether clients have yet to collect so much that no more should be made."""
        self._capacity = threads + max_waiting
        self._threads = ThreadPoolExecutor(threads, "batch", _lower_priority)
        self._slots = asyncio.Semaphore(threads)
        self._between_steps: set[object] = set()

    async def run(self, microseconds: float, work: Callable[[], T], *, admitted: bool = False) -> T:
        """Do work of about this cost. The last step of an `admitted` request is never refused.

        A request that goes straight on to its next step keeps its slot. Otherwise every waiting
        body would be unpacked before the first was answered.
        """
        if microseconds <= INLINE_MICROSECONDS:
            return work()
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        if task in self._between_steps:
            self._between_steps.remove(task)
        else:
            await self._acquire(admitted)
        try:
            return await loop.run_in_executor(self._threads, work)
        finally:
            self._between_steps.add(task)
            loop.call_soon(self._release, task)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    async def _acquire(self, admitted: bool) -> None:
        if (self.in_progress >= self._capacity or self.is_backed_up) and not admitted:
            raise Overloaded("Too many large requests are in progress; try again shortly.")
        self.in_progress += 1
        try:
            await self._slots.acquire()
        except asyncio.CancelledError:
            self.in_progress -= 1
            raise

    def _release(self, task: object) -> None:
        if task in self._between_steps:
            self._between_steps.remove(task)
            self.in_progress -= 1
            self._slots.release()


def _lower_priority() -> None:
    """Rank below the event loop, and above the fits. Threads that this one starts do so too."""
    # Elsewhere, a priority is the whole process's.
    if sys.platform == "linux":
        os.nice(5)
