"""Monitoring's use cases, wired together."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import ParamSpec, TypeVar

from chartwise import Model
from chartwise.errors import quoted
from chartwise.numerics.arrays import Outputs
from chartwise_service.codecs import Decoded, PredictForm
from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.errors import Conflict
from chartwise_service.infrastructure.executor import LONG, BoundedExecutor
from chartwise_service.infrastructure.lifecycle import periodically
from chartwise_service.infrastructure.metrics import Metrics
from chartwise_service.infrastructure.object_store import ObjectStore
from chartwise_service.infrastructure.settings import Settings, limits_of
from chartwise_service.monitoring.erasure import Eraser
from chartwise_service.monitoring.metrics import MonitoringMetrics
from chartwise_service.monitoring.outcomes import Outcomes, finish_staged_batches
from chartwise_service.monitoring.prediction_log import NotRecorded, Receipt, Recorder
from chartwise_service.monitoring.recalibration import Recalibrator
from chartwise_service.monitoring.reports import Reports
from chartwise_service.monitoring.scheduler import Watcher
from chartwise_service.monitoring.shadow import Shadow
from chartwise_service.monitoring.store import Ledger
from chartwise_service.registry.cache import ModelCache
from chartwise_service.registry.catalog import Catalog
from chartwise_service.registry.records import Entry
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

    async def record(
        self, entry: Entry, model: Model, request: Decoded[PredictForm], outputs: Outputs
    ) -> Outputs:
        """The reply's `recorded`, and its `conflicts` if there are any."""
        ids, mode = request.ids, request.fields.record
        if ids is None or mode == "off":
            return {"recorded": False}
        receipt, is_required = Receipt(), mode == "required"
        try:
            await self._recorder.record(
                entry, outputs, ids, request.groups, receipt, is_atomic=is_required
            )
        except NotRecorded as error:
            self._count_recorded(receipt, len(ids), error.reason)
            if is_required:
                raise
        else:
            self._count_recorded(receipt, len(ids), "conflict")
            if is_required and receipt.conflicts:
                raise _refusal(entry, _conflicting(ids, receipt))
            self._shadow.offer(entry, model, request, receipt)
        if receipt.conflicts:
            return {"recorded": False, "conflicts": _conflicting(ids, receipt)}
        return {"recorded": receipt.n_recorded == len(ids)}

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

    def _count_recorded(self, receipt: Receipt, n_rows: int, reason: str) -> None:
        self.metrics.recorded.inc(receipt.n_recorded)
        if n_rows > receipt.n_recorded:
            self.metrics.unrecorded.labels(reason).inc(n_rows - receipt.n_recorded)

    async def _forget_deleted(self) -> None:
        self.metrics.forget_deleted(lambda *version: self._catalog.find(*version) is not None)

    async def _watch(self) -> None:
        await asyncio.to_thread(self.watcher.round)

    async def _finish(self) -> None:
        """Batches of outcomes whose request was cut short."""
        deadline = time.monotonic() + _WATCH_SECONDS
        await asyncio.to_thread(finish_staged_batches, self.ledger, deadline=deadline)


def _conflicting(ids: list[str], receipt: Receipt) -> list[str]:
    return list(dict.fromkeys(ids[row] for row in sorted(receipt.conflicts)))


def _refusal(entry: Entry, ids: list[str]) -> Conflict:
    subject = f"The id {quoted(ids)} has" if len(ids) == 1 else f"The ids {quoted(ids)} have"
    return Conflict(
        f"{subject} a different answer on version {entry.version} already, from an earlier row "
        "or request. Give each event an id of its own, or say record=best_effort to keep the "
        "first answers and record the other rows.",
        "conflicting_prediction",
    )
