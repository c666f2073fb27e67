"""A replica's background tasks, and whether it is ready for traffic."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from chartwise_service.infrastructure.errors import Unavailable
from chartwise_service.infrastructure.logs import log

Task = Callable[[], Awaitable[None]]


class Readiness:
    def __init__(self) -> None:
        self.is_draining = False
        self.obstacle: str | None = "The aliased versions are loading."

    def check(self) -> None:
        if reason := "The server is stopping." if self.is_draining else self.obstacle:
            raise Unavailable(reason, "not_ready")


@asynccontextmanager
async def periodically(intervals: dict[Task, float]) -> AsyncIterator[None]:
    """Repeat each task, with its pause in seconds, for the length of the block."""
    running = asyncio.gather(*(_repeat(task, seconds) for task, seconds in intervals.items()))
    try:
        yield
    finally:
        running.cancel()
        with suppress(asyncio.CancelledError):
            await running


async def _repeat(task: Task, seconds: float) -> None:
    """No fault ends it, and an outage is logged once."""
    interrupted = False
    while True:
        try:
            await task()
            interrupted = False
        except Unavailable as error:
            if not interrupted:
                log.warning(
                    "outage", task=task.__name__, code=error.code, cause=str(error.__cause__)
                )
            interrupted = True
        except Exception:
            log.exception("background fault", task=task.__name__)
        await asyncio.sleep(seconds)
