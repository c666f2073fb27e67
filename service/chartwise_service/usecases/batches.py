"""Where work runs: on the event loop if it is brief, or else on a bounded queue of threads."""

import asyncio
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from chartwise_service.errors import Overloaded

T = TypeVar("T")

LONG = float("inf")
"""The cost of work that must never run on the loop."""
INLINE_MICROSECONDS = 2_000
_THREADS = 4


class Batches:
    def __init__(self, most_waiting: int, threads: int = _THREADS) -> None:
        self.in_progress = 0
        self.is_backed_up = False
        """Whether clients have yet to collect so much that no more should be made."""
        self._most = threads + most_waiting
        self._threads = ThreadPoolExecutor(threads, "batch", _give_way)
        self._turns = asyncio.Semaphore(threads)
        self._between_steps: set[object] = set()

    async def run(self, microseconds: float, work: Callable[[], T], *, admitted: bool = False) -> T:
        """Do work of about this cost. The last step of an `admitted` request is never refused.

        A request that goes straight on to its next step keeps its turn. Otherwise every waiting
        body would be unpacked before the first was answered.
        """
        if microseconds <= INLINE_MICROSECONDS:
            return work()
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        if task in self._between_steps:
            self._between_steps.remove(task)
        else:
            await self._take_turn(admitted)
        try:
            return await loop.run_in_executor(self._threads, work)
        finally:
            self._between_steps.add(task)
            loop.call_soon(self._end_turn, task)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    async def _take_turn(self, admitted: bool) -> None:
        if (self.in_progress >= self._most or self.is_backed_up) and not admitted:
            raise Overloaded("Too many large requests are in progress; try again shortly.")
        self.in_progress += 1
        try:
            await self._turns.acquire()
        except asyncio.CancelledError:
            self.in_progress -= 1
            raise

    def _end_turn(self, task: object) -> None:
        if task in self._between_steps:
            self._between_steps.remove(task)
            self.in_progress -= 1
            self._turns.release()


def _give_way() -> None:
    """Rank below the event loop, and above the fits. Threads that this one starts do so too."""
    # Elsewhere, a priority is the whole process's.
    if sys.platform == "linux":
        os.nice(5)
