"""Keeping a replica in step with the registry, with its aliased versions loaded."""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress

from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.errors import Unavailable
from chartwise_service.infrastructure.lifecycle import Readiness, periodically
from chartwise_service.infrastructure.metrics import Metrics
from chartwise_service.infrastructure.object_store import ObjectStore
from chartwise_service.infrastructure.trash import empty_trash
from chartwise_service.registry.artifacts import BrokenVersion
from chartwise_service.registry.cache import ModelCache
from chartwise_service.registry.catalog import Catalog
from chartwise_service.registry.records import ModelIndex

_POLL_SECONDS = 0.5
_TRASH_SECONDS = 60.0


class RegistrySync:
    def __init__(
        self,
        database: Database,
        objects: ObjectStore,
        catalog: Catalog,
        cache: ModelCache,
        metrics: Metrics,
        readiness: Readiness,
    ) -> None:
        self._database, self._objects, self._catalog = database, objects, catalog
        self._cache, self._readiness = cache, readiness
        self._indexes: list[ModelIndex] = []
        self._followed = asyncio.Event()
        self._database_up = metrics.gauge("database_up", "Whether the last poll succeeded.")
        self._broken = metrics.gauge("broken_versions", "Aliased versions that do not load.")
        metrics.gauge("loaded_models", "Models in memory.").set_function(lambda: len(cache))
        size = metrics.gauge("loaded_model_bytes", "Estimated memory of those models.")
        size.set_function(lambda: cache.size)

    def running(self) -> AbstractAsyncContextManager[None]:
        return periodically(
            {
                self._follow_registry: _POLL_SECONDS,
                self._load_aliased: _POLL_SECONDS,
                self._empty_trash: _TRASH_SECONDS,
            }
        )

    async def _follow_registry(self) -> None:
        try:
            await asyncio.to_thread(self._catalog.refresh)
        except Unavailable:
            self._database_up.set(0)
            raise
        self._database_up.set(1)
        # An index that has not changed is the same object, so this comparison is quick.
        if (indexes := self._catalog.indexes()) != self._indexes:
            self._indexes = indexes
            existing = {entry for index in indexes for entry in index.entries.values()}
            self._cache.retain(existing, self._catalog.aliased())
        self._followed.set()

    async def _load_aliased(self) -> None:
        """An outage of the store ends the round early, and leaves readiness as it was."""
        await self._followed.wait()
        aliased = self._catalog.aliased()
        for entry in aliased:
            if entry not in self._cache and self._cache.has_room_for(entry):
                with suppress(BrokenVersion):
                    await self._cache.get(entry)
        broken = sum(map(self._cache.is_broken, aliased))
        self._broken.set(broken)
        all_broken = broken and broken == len(aliased)
        self._readiness.obstacle = "No aliased version can be loaded." if all_broken else None

    async def _empty_trash(self) -> None:
        await asyncio.to_thread(empty_trash, self._database, self._objects)
