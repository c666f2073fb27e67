"""A replica's background duties: following the registry, loading aliased versions, tidying."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from chartwise_service.errors import Unavailable
from chartwise_service.logs import log
from chartwise_service.metrics import Metrics
from chartwise_service.storage import queue
from chartwise_service.storage.database import Database
from chartwise_service.storage.objects import Objects
from chartwise_service.storage.records import ModelIndex
from chartwise_service.storage.trash import empty_trash
from chartwise_service.usecases.artifacts import BrokenVersion
from chartwise_service.usecases.cache import ModelCache
from chartwise_service.usecases.catalog import Catalog

_FOLLOW_SECONDS = 0.5
_TIDY_SECONDS = 60.0


async def repeat(duty: Callable[[], Awaitable[None]], seconds: float) -> None:
    """Do a duty for ever, with pauses. No fault ends it, and an outage is logged once."""
    interrupted = False
    while True:
        try:
            await duty()
            interrupted = False
        except Unavailable as error:
            if not interrupted:
                log.warning(
                    "outage", duty=duty.__name__, code=error.code, cause=str(error.__cause__)
                )
            interrupted = True
        except Exception:
            log.exception("background fault", duty=duty.__name__)
        await asyncio.sleep(seconds)


class Upkeep:
    def __init__(
        self,
        database: Database,
        objects: Objects,
        catalog: Catalog,
        cache: ModelCache,
        metrics: Metrics,
    ) -> None:
        self._database, self._objects, self._catalog = database, objects, catalog
        self._cache, self._metrics = cache, metrics
        self._indexes: list[ModelIndex] = []
        self._followed = asyncio.Event()
        self.not_ready_because: str | None = "The aliased versions are loading."

    async def run(self) -> None:
        await asyncio.gather(
            repeat(self._follow_registry, _FOLLOW_SECONDS),
            repeat(self._load_aliased, _FOLLOW_SECONDS),
            repeat(self._tidy, _TIDY_SECONDS),
        )

    async def _follow_registry(self) -> None:
        try:
            await asyncio.to_thread(self._poll)
        except Unavailable:
            self._metrics.database_up.set(0)
            raise
        self._metrics.database_up.set(1)
        # An index that has not changed is the same object, so this comparison is quick.
        if (indexes := self._catalog.indexes()) != self._indexes:
            self._indexes = indexes
            existing = {entry for index in indexes for entry in index.entries.values()}
            self._cache.retain(existing, self._catalog.aliased())
        self._metrics.forget_deleted(lambda *version: self._catalog.find(*version) is not None)
        self._followed.set()

    def _poll(self) -> None:
        self._catalog.refresh()
        with self._database.read() as connection:
            for state, count in queue.count_unfinished(connection).items():
                self._metrics.jobs.labels(state).set(count)

    async def _load_aliased(self) -> None:
        """An outage of the store ends the round early, and leaves readiness as it was."""
        await self._followed.wait()
        aliased = self._catalog.aliased()
        for entry in aliased:
            if entry not in self._cache and self._cache.has_room_for(entry):
                with suppress(BrokenVersion):
                    await self._cache.get(entry)
        broken = sum(map(self._cache.is_broken, aliased))
        self._metrics.broken_versions.set(broken)
        all_broken = broken and broken == len(aliased)
        self.not_ready_because = "No aliased version can be loaded." if all_broken else None

    async def _tidy(self) -> None:
        def tidy() -> None:
            with self._database.write() as connection:
                queue.remove_old(connection)
            empty_trash(self._database, self._objects)

        await asyncio.to_thread(tidy)
