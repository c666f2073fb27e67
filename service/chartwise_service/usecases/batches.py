"""Where work runs: on the event loop if it is brief, or else on a bounded queue of threads."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from chartwise_service.errors import Overloaded

T = TypeVar("T")

LONG = float("inf")
"""The cost of work that must never run on the loop."""
_INLINE_MICROSECONDS = 2_000
_THREADS = 4


class Batches:
    def __init__(self, most_waiting: int) -> None:
        self.in_progress = 0
        self._most = _THREADS + most_waiting
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="batch")

    async def run(self, microseconds: float, work: Callable[[], T], *, admitted: bool = False) -> T:
        """Do work of about this cost. The last step of an `admitted` request is never refused."""
        if microseconds <= _INLINE_MICROSECONDS:
            return work()
        if self.in_progress >= self._most and not admitted:
            raise Overloaded("Too many large requests are waiting; try again shortly.")
        self.in_progress += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        finally:
            self.in_progress -= 1

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
