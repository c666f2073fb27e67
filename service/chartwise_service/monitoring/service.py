"""Monitoring's use cases, wired together."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import ParamSpec, TypeVar

from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.executor import LONG, BoundedExecutor
from chartwise_service.infrastructure.lifecycle import periodically
from chartwise_service.infrastructure.metrics import Metrics
from chartwise_service.infrastructure.object_store import ObjectStore
from chartwise_service.infrastructure.settings import Settings, limits_of
from chartwise_service.monitoring import staging
from chartwise_service.monitoring.erasure import Eraser
from chartwise_service.monitoring.metrics import MonitoringMetrics
from chartwise_service.monitoring.outcomes import Outcomes
from chartwise_service.monitoring.recalibrating import Recalibrator
from chartwise_service.monitoring.recorder import Recorder
from chartwise_service.monitoring.recording import Recording
from chartwise_service.monitoring.reports import Reports
from chartwise_service.monitoring.shadow import Shadow
from chartwise_service.monitoring.store.ledger import Ledger
from chartwise_service.monitoring.watcher import Watcher
from chartwise_service.registry.cache import ModelCache
from chartwise_service.registry.catalog import Catalog
from chartwise_service.registry.service import Versions

P = ParamSpec("P")
T = TypeVar("T")

_WATCH_SECONDS = 2.0
_FORGET_SECONDS = 0.5
_SHADOW_DRAIN_SECONDS = 3.0


class Monitoring:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        objects: ObjectStore,
        catalog: Catalog,
        cache: ModelCache,
        versions: Versions,
        registry: Metrics,
    ) -> None:
        self._catalog = catalog
        self.metrics = metrics = MonitoringMetrics(registry)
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
        self._readers = BoundedExecutor(settings.max_queued_batches, threads=2)
        self._writers = BoundedExecutor(settings.max_queued_records, threads=2)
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
        intervals = dict.fromkeys([self._watch, self._finish], _WATCH_SECONDS)
        try:
            async with periodically(intervals | {self._forget_deleted: _FORGET_SECONDS}):
                try:
                    yield
                finally:
                    await self._shadow.finish(_SHADOW_DRAIN_SECONDS)
        finally:
            for threads in (self._recorder, self._readers, self._writers):
                threads.close()

    async def _forget_deleted(self) -> None:
        self.metrics.forget_deleted(lambda *version: self._catalog.find(*version) is not None)

    async def _watch(self) -> None:
        await asyncio.to_thread(self.watcher.round)

    async def _finish(self) -> None:
        """Batches of outcomes whose request was cut short."""
        deadline = time.monotonic() + _WATCH_SECONDS
        await asyncio.to_thread(staging.finish, self.ledger, deadline=deadline)
