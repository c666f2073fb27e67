"""Scoring recorded requests with the `shadow` version too, after they have been answered."""

import asyncio
from collections import defaultdict
from typing import NamedTuple

import msgspec

from chartwise import ChartwiseError, Model
from chartwise.numerics.arrays import Outputs
from chartwise_service.codecs import Decoded, PredictForm
from chartwise_service.infrastructure.logs import log
from chartwise_service.monitoring.metrics import MonitoringMetrics
from chartwise_service.monitoring.prediction_log import LogResult, NotRecorded, PredictionLog
from chartwise_service.monitoring.segments import RowSegments
from chartwise_service.registry.cache import ModelCache
from chartwise_service.registry.catalog import Catalog
from chartwise_service.registry.records import Entry

SHADOW = "shadow"
_MAX_CELLS = 16_000_000
# What a waiting request and each of its rows hold besides the table, counted in cells.
_REQUEST_CELLS, _ROW_CELLS = 1000, 16
_BATCH_DELAY_SECONDS = 0.02


class _Request(NamedTuple):
    decoded: Decoded[PredictForm]
    features: tuple[str, ...] | None
    """Those of the version that answered, which are what the caller meant by unnamed columns."""
    ids: list[str]
    served: LogResult
    """That of the version that answered."""
    cells: int
    segments: RowSegments | None


class ShadowScorer:
    """Used from the event loop only. Under overload, it drops requests and counts them."""

    def __init__(
        self,
        catalog: Catalog,
        cache: ModelCache,
        prediction_log: PredictionLog,
        metrics: MonitoringMetrics,
    ) -> None:
        self._catalog, self._cache = catalog, cache
        self._prediction_log, self._count = prediction_log, metrics.count_shadow_rows
        self._queue: dict[Entry, list[_Request]] = defaultdict(list)
        self._cells = 0
        self._scorer: asyncio.Task[None] | None = None

    def submit(
        self,
        served: Entry,
        model: Model,
        request: Decoded[PredictForm],
        result: LogResult,
        segments: RowSegments | None,
    ) -> None:
        entry = self._catalog.find(served.model, SHADOW)
        if entry is None or entry == served or request.table is None or request.ids is None:
            return
        if not result.n_recorded:
            return
        cells = request.table.values.size + _ROW_CELLS * len(request.ids) + _REQUEST_CELLS
        if self._cells and self._cells + cells > _MAX_CELLS:
            self._count(entry.model, "dropped", result.n_recorded)
            return
        self._cells += cells
        self._queue[entry].append(
            _Request(request, model.features, request.ids, result, cells, segments)
        )
        if self._scorer is None:
            self._scorer = asyncio.create_task(self._score_queue())

    async def drain(self, seconds: float) -> None:
        if self._scorer is not None:
            await asyncio.wait([self._scorer], timeout=seconds)

    async def _score_queue(self) -> None:
        while self._queue:
            await asyncio.sleep(_BATCH_DELAY_SECONDS)
            entry = next(iter(self._queue))
            requests = self._queue.pop(entry)
            try:
                await self._score(entry, requests)
            except Exception as error:
                if not isinstance(error, ChartwiseError):
                    log.exception("shadow fault", model=entry.model)
                self._count(entry.model, "failed", sum(r.served.n_recorded for r in requests))
            self._cells -= sum(request.cells for request in requests)
        self._scorer = None

    async def _score(self, entry: Entry, requests: list[_Request]) -> None:
        model = await self._cache.get(entry)
        replies = await asyncio.to_thread(lambda: [_predict(model, r) for r in requests])
        await asyncio.gather(
            *(self._record(entry, *each) for each in zip(requests, replies, strict=True))
        )

    async def _record(self, entry: Entry, request: _Request, outputs: Outputs | None) -> None:
        result, reason = LogResult(request.served.late_ids), "failed"
        if outputs is not None:
            ids, groups = request.ids, request.decoded.groups
            # A row in conflict is not the event that its id's record and outcome describe.
            skip = set(request.served.conflicts)
            try:
                await self._prediction_log.record(
                    entry,
                    outputs,
                    ids,
                    groups,
                    result,
                    skip=skip,
                    is_shadow=True,
                    segments=request.segments,
                )
                reason = "conflict"
            except NotRecorded:
                reason = "dropped"
        if result.n_recorded:
            self._count(entry.model, "recorded", result.n_recorded)
        if n_missed := request.served.n_recorded - result.n_recorded:
            self._count(entry.model, reason, n_missed)


def _predict(model: Model, request: _Request) -> Outputs | None:
    """None if the version cannot take the request, as when it has other columns."""
    fields, table = request.decoded.fields, request.decoded.table
    try:
        if table is not None and table.columns is None and request.features != model.features:
            table = msgspec.structs.replace(table, columns=request.features)
        return model.predict(
            table,
            include=("interval",) if model.is_judged_by_interval else (),
            absent=fields.absent,
            unknown=fields.unknown,
            missing=fields.missing,
        )
    except ChartwiseError:
        return None
