"""Monitoring's use cases, wired together."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import ParamSpec, TypeVar

from chartwise_service.limits import limits_of
from chartwise_service.metrics import Metrics
from chartwise_service.settings import Settings
from chartwise_service.storage.database import Database
from chartwise_service.storage.ledger import Ledger
from chartwise_service.storage.objects import Objects
from chartwise_service.usecases.batches import LONG, Batches
from chartwise_service.usecases.cache import ModelCache
from chartwise_service.usecases.catalog import Catalog
from chartwise_service.usecases.monitoring import staging
from chartwise_service.usecases.monitoring.erasure import Eraser
from chartwise_service.usecases.monitoring.outcomes import Outcomes
from chartwise_service.usecases.monitoring.recalibrating import Recalibrator
from chartwise_service.usecases.monitoring.recorder import Recorder
from chartwise_service.usecases.monitoring.recording import Recording
from chartwise_service.usecases.monitoring.reports import Reports
from chartwise_service.usecases.monitoring.shadow import Shadow
from chartwise_service.usecases.monitoring.watcher import Watcher
from chartwise_service.usecases.upkeep import repeat
from chartwise_service.usecases.versions import Versions

P = ParamSpec("P")
T = TypeVar("T")

_WATCH_SECONDS = 2.0
_SHADOW_DRAIN_SECONDS = 3.0


class Monitoring:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        objects: Objects,
        catalog: Catalog,
        cache: ModelCache,
        versions: Versions,
        metrics: Metrics,
    ) -> None:
        limits = limits_of(settings)
        self.ledger = ledger = Ledger(database)
        self._recorder = Recorder(ledger, settings.record_seconds, settings.max_queued_records)
        self._shadow = Shadow(catalog, cache, self._recorder, metrics)
        self.recording = Recording(self._recorder, self._shadow, metrics)
        self.outcomes = Outcomes(ledger)
        self.eraser = Eraser(ledger, catalog, objects, limits)
        self.watcher = Watcher(ledger, catalog, metrics)
        self.reports = Reports(ledger, self.watcher, metrics)
        self.recalibrator = Recalibrator(ledger, self.reports, versions, objects, limits)
        # Threads of their own, so that neither takes a turn from predictions or from the other.
        self._readers = Batches(settings.max_queued_batches, threads=2)
        self._writers = Batches(settings.max_queued_records, threads=2)
        metrics.queued_records.set_function(lambda: self._recorder.queued_rows)
        metrics.calibration.list_aliases = lambda: [
            (index.name, *alias) for index in catalog.indexes() for alias in index.aliases.items()
        ]

    async def read(self, use_case: Callable[P, T], *args: P.args, **options: P.kwargs) -> T:
        """Run a use case that may read many records, such as any of `reports`."""
        return await self._readers.run(LONG, partial(use_case, *args, **options))

    async def write(self, use_case: Callable[P, T], *args: P.args, **options: P.kwargs) -> T:
        """Run a use case that changes records."""
        return await self._writers.run(LONG, partial(use_case, *args, **options))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._recorder.start()
        watching = asyncio.gather(*(repeat(d, _WATCH_SECONDS) for d in (self._watch, self._finish)))
        try:
            yield
        finally:
            await self._shadow.finish(_SHADOW_DRAIN_SECONDS)
            watching.cancel()
            with suppress(asyncio.CancelledError):
                await watching
            for threads in (self._recorder, self._readers, self._writers):
                threads.close()

    async def _watch(self) -> None:
        await asyncio.to_thread(self.watcher.round)

    async def _finish(self) -> None:
        """Batches of outcomes whose request was cut short."""
        deadline = time.monotonic() + _WATCH_SECONDS
        await asyncio.to_thread(staging.finish, self.ledger, deadline=deadline)
