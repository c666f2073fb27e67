"""The entry point to monitoring: it records predictions, and runs reports and background tasks."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, ParamSpec, TypeVar

from chartwise import Model
from chartwise.errors import InvalidInput, id_ref, message
from chartwise.numerics.arrays import Outputs
from chartwise_service.codecs import Decoded, PredictForm
from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.errors import Conflict, Unavailable
from chartwise_service.infrastructure.executor import LONG, BoundedExecutor
from chartwise_service.infrastructure.lifecycle import periodically
from chartwise_service.infrastructure.limits import limits_of
from chartwise_service.infrastructure.logs import log
from chartwise_service.infrastructure.metrics import Metrics
from chartwise_service.infrastructure.object_store import ObjectStore
from chartwise_service.infrastructure.settings import Settings
from chartwise_service.monitoring.column_drift import FLUSH_SECONDS, ColumnMonitor
from chartwise_service.monitoring.erasure import Eraser
from chartwise_service.monitoring.inputs import Inputs
from chartwise_service.monitoring.log_reader import LogReader
from chartwise_service.monitoring.metrics import MonitoringMetrics
from chartwise_service.monitoring.outcomes import Outcomes, finish_staged_batches
from chartwise_service.monitoring.prediction_log import LogResult, NotRecorded, PredictionLog
from chartwise_service.monitoring.recalibration import Recalibrator
from chartwise_service.monitoring.reports import Reports
from chartwise_service.monitoring.scheduler import Scheduler
from chartwise_service.monitoring.segments import RowSegments
from chartwise_service.monitoring.shadow import ShadowScorer
from chartwise_service.monitoring.store import MonitoringStore
from chartwise_service.registry.cache import ModelCache
from chartwise_service.registry.catalog import Catalog
from chartwise_service.registry.records import Entry
from chartwise_service.registry.service import Versions

P = ParamSpec("P")
T = TypeVar("T")

_SCHEDULER_SECONDS = 2.0
_FORGET_SECONDS = 0.5
_SHADOW_DRAIN_SECONDS = 3.0
_MAX_INLINE_SEGMENT_CELLS = 200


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
        self.store = store = MonitoringStore(database)
        self._prediction_log = PredictionLog(
            store, settings.record_seconds, settings.max_queued_records
        )
        self._shadow = ShadowScorer(catalog, cache, self._prediction_log, metrics)
        self.outcomes = Outcomes(store)
        self.log = LogReader(store)
        self.eraser = Eraser(store, catalog, objects, limits)
        self.scheduler = Scheduler(store, catalog, metrics)
        self.columns = ColumnMonitor(store, catalog)
        registry.registry.register(self.columns)
        self.reports = Reports(store, self.scheduler, metrics, self.columns)
        self.recalibrator = Recalibrator(store, self.reports, versions, objects, limits)
        # Threads of their own, so that neither delays predictions or the other.
        self._readers = BoundedExecutor(settings.max_queued_batches, threads=2)
        self._writers = BoundedExecutor(settings.max_queued_records, threads=2)
        metrics.queued_records.set_function(lambda: self._prediction_log.queued_rows)
        metrics.calibration.list_aliases = lambda: [
            (index.name, *alias) for index in catalog.indexes() for alias in index.aliases.items()
        ]

    async def record(
        self, entry: Entry, model: Model, request: Decoded[PredictForm], outputs: Outputs
    ) -> Outputs:
        """Log a `predict` reply. Return its `recorded`, and its `conflicts` if there are any."""
        ids, mode = request.ids, request.fields.record
        if ids is None or mode == "off":
            return {"recorded": False}
        result, is_required = LogResult(), mode == "required"
        segments = await _row_segments(request.segments, len(ids)) if request.segments else None
        try:
            await self._prediction_log.record(
                entry,
                outputs,
                ids,
                request.groups,
                result,
                is_atomic=is_required,
                segments=segments,
                inputs=Inputs(model, request),
            )
        except InvalidInput as error:
            self._count_recorded(result, len(ids), error.code)
            raise
        except NotRecorded as error:
            self._count_recorded(result, len(ids), error.reason)
            if is_required:
                raise
        else:
            self._count_recorded(result, len(ids), "conflict")
            if is_required and result.conflicts:
                raise _conflict_error(entry, _conflicting_ids(ids, result))
            self._shadow.submit(entry, model, request, result, segments)
        if result.conflicts:
            return {"recorded": False, "conflicts": _conflicting_ids(ids, result)}
        return {"recorded": result.n_recorded == len(ids)}

    async def read(self, call: Callable[P, T], *args: P.args, **options: P.kwargs) -> T:
        """Run a call that may read many records, such as any of `reports`."""
        return await self._readers.run(LONG, partial(call, *args, **options))

    async def write(self, call: Callable[P, T], *args: P.args, **options: P.kwargs) -> T:
        """Run a call that changes records."""
        return await self._writers.run(LONG, partial(call, *args, **options))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._prediction_log.start()
        intervals = dict.fromkeys(
            [self._update_monitors, self._finish_staged_batches], _SCHEDULER_SECONDS
        )
        intervals[self._update_columns] = FLUSH_SECONDS
        try:
            async with periodically(intervals | {self._forget_deleted: _FORGET_SECONDS}):
                try:
                    yield
                finally:
                    await self._shadow.drain(_SHADOW_DRAIN_SECONDS)
                    await self._flush_columns()
        finally:
            for threads in (self._prediction_log, self._readers, self._writers):
                threads.close()

    def _count_recorded(self, result: LogResult, n_rows: int, reason: str) -> None:
        self.metrics.recorded.inc(result.n_recorded)
        if n_rows > result.n_recorded:
            self.metrics.unrecorded.labels(reason).inc(n_rows - result.n_recorded)

    async def _forget_deleted(self) -> None:
        self.metrics.forget_deleted(lambda *version: self._catalog.find(*version) is not None)
        self.columns.forget_deleted()

    async def _update_monitors(self) -> None:
        await asyncio.to_thread(self.scheduler.run_due)

    async def _update_columns(self) -> None:
        await asyncio.to_thread(self.columns.run_due)

    async def _flush_columns(self) -> None:
        try:
            await asyncio.to_thread(self.columns.counter.flush)
        except Unavailable as error:
            log.warning("column counts lost", code=error.code)

    async def _finish_staged_batches(self) -> None:
        """Apply the batches of outcomes whose request was interrupted."""
        deadline = time.monotonic() + _SCHEDULER_SECONDS
        await asyncio.to_thread(finish_staged_batches, self.store, deadline=deadline)


async def _row_segments(given: dict[str, Any], n_rows: int) -> RowSegments:
    if n_rows * len(given) <= _MAX_INLINE_SEGMENT_CELLS:
        return RowSegments.of(given, n_rows)
    return await asyncio.to_thread(RowSegments.of, given, n_rows)


def _conflicting_ids(ids: list[str], result: LogResult) -> list[str]:
    return list(dict.fromkeys(ids[row] for row in sorted(result.conflicts)))


def _conflict_error(entry: Entry, ids: list[str]) -> Conflict:
    subject, verb = ("The id", "has") if len(ids) == 1 else ("The ids", "have")
    return Conflict(
        message(
            "{} {} {} a different answer on version {} already, from an earlier row or request. "
            "Give each event an id of its own, or say `record=best_effort` to keep the first "
            "answers and record the other rows.",
            subject,
            id_ref(ids),
            verb,
            entry.version,
        ),
        "conflicting_prediction",
    )
