"""The durable log of predictions that have ids.

`PredictionLog` does group commit: requests that arrive together share one call of `write_batches`,
and so one transaction and one sync.
"""

import asyncio
import math
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from queue import SimpleQueue
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from chartwise.calibration import hashed_order
from chartwise.data.labels import as_outcomes
from chartwise.errors import InvalidInput
from chartwise.evaluation import monitored
from chartwise.numerics.arrays import Outputs
from chartwise_service.infrastructure.errors import Unavailable
from chartwise_service.infrastructure.logs import log
from chartwise_service.monitoring.inputs import Inputs
from chartwise_service.monitoring.outcomes import OutcomeEncoder, label_json
from chartwise_service.monitoring.segments import RowSegments, SegmentWriter
from chartwise_service.monitoring.store import MonitoringStore, clock, predictions, streams
from chartwise_service.monitoring.store.predictions import EXCLUDED, ON_TIME, as_key
from chartwise_service.registry.records import Entry

_NO_OUTCOME = (ON_TIME, None, None)
# Replicas on other processors round differently, and a retry may reach any of them.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-9, 1e-12
Answer = tuple[Any, ...]
"""The values of `predictions.ANSWER_COLUMNS`."""

_CHUNK_ROWS = 1000
# In case the inputs are stored, a wide table goes in shorter chunks.
_CHUNK_CELLS = 500_000
_MAX_COMMIT_ROWS = 4000
_MAX_INLINE_SHUFFLE_ROWS = 500
# Callers that a commit has just answered need about this many idle loop iterations to return.
_MAX_IDLE_ITERATIONS = 16
_MAX_COMMIT_DELAY_SECONDS = 0.004
_FAILURE_DETAILS = {
    "database_unavailable": "The database cannot be reached or written to",
    "timeout": "The database did not answer in time",
    "queue_full": "Too many records are waiting to be written",
    "version_deleted": "The version has just been deleted",
}


class PredictionBatch(msgspec.Struct, eq=False):
    """Rows of one `predict` reply that are written together."""

    entry: Entry
    made_at: int
    outputs: Outputs
    ids: Sequence[str]
    groups: Sequence[str] | None
    rows: Sequence[int]
    """Which to record, and in what order."""
    late_ids: set[bytes] = set()
    """The ids whose outcomes came before the request. Writing adds them, except for a shadow."""
    is_shadow: bool = False
    """A shadow is written after its request, but stands in the request's place in time."""
    is_atomic: bool = False
    """Whether one conflict keeps all of the rows out."""
    is_dry_run: bool = False
    """Whether to look for conflicts only."""
    conflicts: list[int] = []
    """The rows whose ids already have a different answer. Writing adds them."""
    segments: RowSegments | None = None
    inputs: Inputs | None = None
    """Writing drops them, unless the model stores inputs."""
    refusal: InvalidInput | None = None
    """Writing sets it, and stores nothing, if the version has no room for the segments."""


def write_batches(store: MonitoringStore, batches: Sequence[PredictionBatch]) -> set[int]:
    """Write in one transaction. Return the ids of deleted versions, which recorded nothing."""
    by_version: dict[int, list[tuple[PredictionBatch, list[Answer]]]] = defaultdict(list)
    for batch in batches:
        by_version[batch.entry.id].append((batch, _answers(batch)))
    with store.locked(*{batch.entry.model for batch in batches}) as connection:
        return {key for key, group in by_version.items() if not _write_version(connection, group)}


def _answers(batch: PredictionBatch) -> list[Answer]:
    outputs, ids, groups = batch.outputs, batch.ids, batch.groups
    diagnostics, classes = outputs["diagnostics"], outputs.get("classes")
    status, fallback = diagnostics["status"], diagnostics["fallback"]
    outside = diagnostics.get("out_of_support")
    answers = []
    for row, value, label in zip(batch.rows, *_monitored(outputs, batch.rows), strict=True):
        answer = (
            as_key(ids[row]),
            None if groups is None else as_key(groups[row]),
            value if value - value == 0 else None,
            classes and classes.index(label),
            status[row],
            int(fallback.item(row)),
            None if outside is None else int(outside.item(row)),
        )
        answers.append(answer)
    return answers


def _monitored(outputs: Outputs, rows: Sequence[int]) -> tuple[list[float], list[Any]]:
    """Each row's number, and for a classifier the label that it refers to."""
    if (values := outputs.get("probability", outputs.get("prediction"))) is not None:
        return list(map(values.item, rows)), [outputs.get("positive")] * len(rows)
    values, labels = monitored(outputs | {"probabilities": outputs["probabilities"][rows]})
    return values.tolist(), labels.tolist()


def _write_version(
    connection: sa.Connection, batches: list[tuple[PredictionBatch, list[Answer]]]
) -> bool:
    entry = batches[0][0].entry
    last_at, stores_inputs = streams.recording_state(
        connection, entry.id, entry.model, entry.version
    )
    if last_at is None:
        return False
    present, known, labels = set(), set(), {}
    keys = [answer[0] for _, answers in batches for answer in answers]
    for key, version_id, label in predictions.find_labels(connection, entry.model, keys):
        known.add(key)
        if version_id == entry.id:
            present.add(key)
        if label is not None:
            labels[key] = label
    encoder = OutcomeEncoder.of(connection, entry.id) if labels else OutcomeEncoder(None)
    first = (
        predictions.find_values(connection, entry.model, entry.id, [*present]) if present else {}
    )

    rows: list[tuple[Any, ...]] = []
    writer = SegmentWriter(connection, entry) if any(b.segments for b, _ in batches) else None
    for batch, answers in batches:
        if not stores_inputs:
            batch.inputs = None
        if writer and batch.segments and (refusal := writer.refusal(batch.segments)):
            # A shadow has no caller to tell, and its records are of use without segments.
            batch.segments = None
            if not batch.is_shadow:
                batch.refusal = refusal
                continue
        start, stored = len(rows), []
        for position, answer in enumerate(answers):
            key = answer[0]
            if key in labels and not batch.is_shadow:
                batch.late_ids.add(key)
            if key in first:
                if not _is_retry(batch.outputs, batch.rows[position], answer, *first[key]):
                    batch.conflicts.append(batch.rows[position])
            # A shadow's id is unknown if it was erased while the shadow waited.
            elif not batch.is_shadow or key in known:
                first[key] = answer[2], answer[3]
                last_at = batch.made_at if batch.made_at > last_at else last_at + 1
                rest = (
                    _outcome_columns(encoder, batch, answer, labels[key])
                    if key in labels
                    else _NO_OUTCOME
                )
                rows.append((entry.id, last_at, *answer, *rest))
                stored.append(batch.rows[position])
        if batch.is_dry_run or (batch.is_atomic and batch.conflicts):
            # The batches that follow must not conflict with rows that are never stored.
            for _, _, key, *_ in rows[start:]:
                del first[key]
            del rows[start:]
        elif stored and (writer or stores_inputs):
            rows[start:] = _with_details(rows[start:], batch, stored, writer)
    if writer:
        writer.save()
    if rows:
        predictions.insert(connection, rows)
        if "prediction" in batches[0][0].outputs:
            predictions.set_margins(connection, _margins(batches, rows))
        streams.extend(connection, entry.id, entry.model, rows[-1][1], clock.now())
    return True


def _margins(
    batches: list[tuple[PredictionBatch, list[Answer]]], rows: list[tuple[Any, ...]]
) -> list[tuple[int, int, float]]:
    """For those of a regression's new records that have an interval."""
    margins: dict[tuple[bytes, float | None], float] = {}
    for batch, answers in batches:
        if "upper" in (outputs := batch.outputs):
            for row, (key, _, value, *_) in zip(batch.rows, answers, strict=True):
                margin = (outputs["upper"].item(row) - outputs["lower"].item(row)) / 2
                if math.isfinite(margin):
                    margins.setdefault((key, value), margin)
    return [
        (version_id, made_at, margins[key, value])
        for version_id, made_at, key, _, value, *_ in rows
        if (key, value) in margins
    ]


def _with_details(
    records: list[tuple[Any, ...]],
    batch: PredictionBatch,
    rows: list[int],
    writer: SegmentWriter | None,
) -> list[tuple[Any, ...]]:
    """The records of these rows, with their segments and inputs."""
    nulls = [None] * len(rows)
    segments = writer.cells(batch.segments, rows) if writer and batch.segments else nulls
    inputs = batch.inputs.encode(rows) if batch.inputs else nulls
    return [(*record, *rest) for record, *rest in zip(records, segments, inputs, strict=True)]


def _is_retry(
    outputs: Outputs, row: int, answer: Answer, first_value: float | None, first_class: int
) -> bool:
    """Whether a row repeats its id's first answer, up to rounding."""
    _, _, value, class_index, *_ = answer
    if first_value is None or math.isnan(first_value):
        return value is None
    if value is None or not _is_close(value, first_value):
        return False
    # Of two classes that tie, rounding may put either on top.
    return class_index in (None, first_class) or _is_close(
        outputs["probabilities"].item(row, first_class), first_value
    )


def _is_close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=_RELATIVE_TOLERANCE, abs_tol=_ABSOLUTE_TOLERANCE)


def _outcome_columns(
    encoder: OutcomeEncoder, batch: PredictionBatch, answer: Answer, label: Any
) -> tuple[int, str, Any]:
    key, _, _, class_index, *_ = answer
    if key not in batch.late_ids:
        outcome = encoder.encode(np.array([class_index or 0]), as_outcomes([label])).item()
        if not np.isnan(outcome):
            return ON_TIME, label_json(label), outcome
    return EXCLUDED, label_json(label), None


class NotRecorded(Unavailable):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"{_FAILURE_DETAILS[reason]}, so the predictions may not be recorded; send them again.",
            "not_recorded",
        )
        self.reason = reason


class LogResult(msgspec.Struct):
    """A request's progress so far. `PredictionBatch` describes the first two fields."""

    late_ids: set[bytes] = set()
    conflicts: list[int] = []
    n_recorded: int = 0
    """Rows whose answers are durable, including those that already were."""


Waiter = tuple[PredictionBatch, "asyncio.Future[str | None]"]
"""The future gives the reason for a failure, or None."""


class PredictionLog:
    """Used from the event loop only.

    It works by callbacks and a bare thread. A task and an executor would slow each commit.
    """

    def __init__(self, store: MonitoringStore, timeout_seconds: float, max_rows: int) -> None:
        self._store, self._timeout, self._max_rows = store, timeout_seconds, max_rows
        self._commits: SimpleQueue[tuple[list[Waiter], asyncio.TimerHandle] | None] = SimpleQueue()
        self._queue: list[Waiter] = []
        self._busy = self._stalled = self._failing = False
        self._n_callers = 1
        self.queued_rows = 0

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        threading.Thread(target=self._write_commits, name="record", daemon=True).start()

    async def record(
        self,
        entry: Entry,
        outputs: Outputs,
        ids: Sequence[str],
        groups: Sequence[str] | None,
        result: LogResult,
        *,
        skip: Collection[int] = (),
        is_shadow: bool = False,
        is_atomic: bool = False,
        segments: RowSegments | None = None,
        inputs: Inputs | None = None,
    ) -> None:
        """Return once each row is durable or in conflict, or raise `NotRecorded`.

        With `is_atomic`, a conflict keeps the other rows out too. Too many segments are refused.
        """
        made_at = clock.now()
        chunks: list[Sequence[int]] = [[0]]
        if len(ids) != 1 or skip:
            width = inputs.model.contents.schema.count if inputs else 1
            chunks = await _shuffled_chunks(ids, skip, min(_CHUNK_ROWS, _CHUNK_CELLS // width + 1))
        if inputs and len(chunks) > 1:
            # Reading a large table must not hold up the writer, so ask first if it is needed.
            probe = PredictionBatch(
                entry, made_at, outputs, ids, groups, [0], is_dry_run=True, inputs=inputs
            )
            if reason := await self._submit(probe):
                raise NotRecorded(reason)
            if inputs := probe.inputs:
                await asyncio.to_thread(inputs.prepare)
        # Each chunk is committed by itself, so all are checked before the first is written.
        for is_dry_run in (True, False) if is_atomic and len(chunks) > 1 else (False,):
            for rows in _overlapping(chunks) if is_dry_run else chunks:
                flags = is_shadow, is_atomic, is_dry_run
                batch = PredictionBatch(
                    entry, made_at, outputs, ids, groups, rows, result.late_ids, *flags
                )
                batch.segments, batch.inputs = segments, inputs
                if reason := await self._submit(batch):
                    raise NotRecorded(reason)
                if batch.refusal:
                    raise batch.refusal
                result.conflicts += batch.conflicts
                if is_dry_run:
                    continue
                if is_atomic and batch.conflicts:
                    return
                result.n_recorded += len(rows) - len(batch.conflicts)
            if is_atomic and result.conflicts:
                return

    def close(self) -> None:
        self._commits.put(None)

    def _submit(self, batch: PredictionBatch) -> "asyncio.Future[str | None]":
        if self._stalled:
            raise NotRecorded("timeout")
        if self.queued_rows and self.queued_rows + len(batch.rows) > self._max_rows:
            raise NotRecorded("queue_full")
        future: asyncio.Future[str | None] = self._loop.create_future()
        self._queue.append((batch, future))
        self.queued_rows += len(batch.rows)
        if not self._busy:
            self._schedule_commit()
        return future

    def _schedule_commit(self) -> None:
        self._busy = True
        self._loop.call_soon(
            self._commit_when_ready, time.monotonic() + _MAX_COMMIT_DELAY_SECONDS, 0, 0
        )

    def _commit_when_ready(self, deadline: float, n_before: int, n_idle: int) -> None:
        """Commit once the usual callers have all come, or no more are coming, or time is up."""
        n = len(self._queue)
        n_idle = n_idle + 1 if n == n_before else 0
        if n < self._n_callers and n_idle < _MAX_IDLE_ITERATIONS and time.monotonic() < deadline:
            self._loop.call_soon(self._commit_when_ready, deadline, n, n_idle)
        else:
            waiters = self._take()
            timer = self._loop.call_later(self._timeout, self._time_out, waiters)
            self._commits.put((waiters, timer))

    def _take(self, max_rows: float = _MAX_COMMIT_ROWS) -> list[Waiter]:
        count = rows = 0
        while count < len(self._queue) and rows < max_rows:
            rows += len(self._queue[count][0].rows)
            count += 1
        taken, self._queue = self._queue[:count], self._queue[count:]
        self.queued_rows -= rows
        return taken

    def _write_commits(self) -> None:
        for waiters, timer in iter(self._commits.get, None):
            deleted = self._write([batch for batch, _ in waiters])
            # A write that hangs can outlast the loop.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._on_commit, waiters, timer, deleted)
            # A large reply must not stay in memory until the next commit.
            del waiters

    def _write(self, batches: list[PredictionBatch]) -> set[int] | None:
        """As `write_batches`, or None if it fails."""
        try:
            deleted = write_batches(self._store, batches)
        except Exception as error:
            if not isinstance(error, Unavailable):
                log.exception("recording fault")
            elif not self._failing:
                log.warning("outage", task="record", code=error.code, cause=str(error.__cause__))
            deleted = None
        self._failing = deleted is None
        return deleted

    def _on_commit(
        self, waiters: list[Waiter], timer: asyncio.TimerHandle, deleted: set[int] | None
    ) -> None:
        timer.cancel()
        self._busy = self._stalled = False
        self._n_callers = len(waiters) + len(self._queue)
        if deleted is None:
            _resolve(waiters + self._take(float("inf")), "database_unavailable")
        elif deleted:
            _resolve([each for each in waiters if each[0].entry.id in deleted], "version_deleted")
        _resolve(waiters, None)
        if self._queue:
            self._schedule_commit()

    def _time_out(self, waiters: list[Waiter]) -> None:
        """Until this write ends, nobody else waits for the database either."""
        self._stalled = True
        _resolve(waiters + self._take(float("inf")), "timeout")


def _resolve(waiters: list[Waiter], reason: str | None) -> None:
    for _, future in waiters:
        if not future.done():
            future.set_result(reason)


async def _shuffled_chunks(
    ids: Sequence[str], skip: Collection[int], size: int
) -> list[Sequence[int]]:
    """The rows, in an order that says nothing of their outcomes.

    The rows of one id are adjacent and keep their order, so its first row stands. Between the
    chunks, other requests are written.
    """

    def shuffle() -> list[Sequence[int]]:
        order = [row for row in hashed_order(ids).tolist() if row not in skip]
        return [order[start : start + size] for start in range(0, len(order), size)]

    return shuffle() if len(ids) <= _MAX_INLINE_SHUFFLE_ROWS else await asyncio.to_thread(shuffle)


def _overlapping(chunks: Sequence[Sequence[int]]) -> Iterator[Sequence[int]]:
    """Each chunk after the last row of the one before, in case an id has rows in both."""
    yield chunks[0]
    for before, rows in pairwise(chunks):
        yield [before[-1], *rows]
