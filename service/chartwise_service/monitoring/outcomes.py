"""Joining outcomes to recorded predictions. A batch is stored atomically. Every call blocks.

One long transaction would keep predictions from being recorded. So a large batch is checked and
staged in chunks, accepted by updating one row, and then applied in chunks. Once accepted it cannot
fail, and any replica can finish it.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from chartwise.data.hints import NO_HINTS, Hints
from chartwise.data.labels import Classes, as_outcomes
from chartwise.errors import InvalidInput, UnsupportedOperation, id_ref, message, quoted, row_ref
from chartwise.evaluation import came_true
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray
from chartwise_service.infrastructure.database.bulk import Rows, take
from chartwise_service.infrastructure.errors import Conflict, Unavailable
from chartwise_service.infrastructure.names import PRODUCTION, check_name
from chartwise_service.monitoring.monitor import Monitor
from chartwise_service.monitoring.replies import Receipt
from chartwise_service.monitoring.store import MonitoringStore, clock, predictions, staged, streams
from chartwise_service.monitoring.store.predictions import (
    EXCLUDED,
    ON_TIME,
    OVERDUE,
    PAIR_COLUMNS,
    as_key,
)
from chartwise_service.monitoring.store.staged import StagedBatch
from chartwise_service.monitoring.store.streams import Stream
from chartwise_service.registry import store as registry_store
from chartwise_service.registry.records import Entry, Facts

_CHUNK_IDS = 2000
"""The maximum number of ids per transaction."""
_COLUMNS = (*PAIR_COLUMNS, "version_id", "class_index", "label", "margin")


class OutcomeEncoder(msgspec.Struct, frozen=True):
    """Turns labels into the numbers that one version's answers are scored against."""

    classes: Classes | None
    """None for a regression."""

    @classmethod
    def of(cls, connection: sa.Connection, version_id: int) -> "OutcomeEncoder":
        facts = registry_store.facts_by_id(connection, version_id)
        if facts is None or facts.classes is None:
            return cls(None)
        positive = None if facts.positive is None else facts.classes.index(facts.positive)
        return cls(Classes(facts.classes, positive))

    def encode(self, class_indices: IntArray, y: AnyArray) -> FloatArray:
        """NaN for a label that means nothing to this version."""
        with suppress(InvalidInput):
            return self.encode_strictly(class_indices, y)
        outcomes = np.full(len(y), np.nan)
        for row in range(len(y)):
            with suppress(InvalidInput):
                outcomes[row] = self.encode_strictly(
                    class_indices[row : row + 1], y[row : row + 1]
                )[0]
        return outcomes

    def encode_strictly(self, class_indices: IntArray, y: AnyArray) -> FloatArray:
        if self.classes is not None:
            return came_true(self.classes, np.array(self.classes.labels, object)[class_indices], y)
        if y.dtype == object:
            raise InvalidInput(
                f"y row 0 is {quoted(y[:1])}; a regression's outcomes are numbers.",
                "invalid_target",
            )
        return y.astype(np.float64)


def label_json(label: Any) -> str:
    return msgspec.json.encode(label).decode()


class OutcomeUpdate:
    """What these labels would change on each version. The keys are distinct."""

    def __init__(
        self, connection: sa.Connection, model: str, keys: Sequence[bytes], labels: AnyArray
    ) -> None:
        self._connection, self._labels = connection, labels
        self.known, self.changed, self._recognised = np.zeros((3, len(keys)), np.bool_)
        self._changes: list[tuple[Stream, Rows]] = []
        found = predictions.find(connection, model, "id_key", keys, _COLUMNS)
        for stream in streams.list_streams(connection, model=model):
            rows = take(found, found["version_id"] == stream.version_id)
            if stream.version is None or not len(at := rows["position"]):
                continue
            encoder = OutcomeEncoder.of(connection, stream.version_id)
            rows["new"] = encoder.encode(rows["class_index"], labels[at])
            self.known[at] = True
            self._recognised[at[~np.isnan(rows["new"])]] = True
            if (differs := rows["label"] != labels[at].astype(object)).any():
                self.changed[at[differs]] = True
                self._changes.append((stream, take(rows, differs)))

    def check(self, ids: Sequence[str], *, overwrite: bool) -> None:
        for position in np.flatnonzero(self.known & ~self._recognised).tolist():
            raise InvalidInput(
                f"The outcome of {quoted([ids[position]])} is {self._quoted_label(position)}, "
                "which is not a class of any version that predicted it.",
                "unknown_label",
            )
        for _, rows in [] if overwrite else self._changes:
            for position, earlier in zip(rows["position"], rows["label"], strict=True):
                if earlier is not None:
                    raise Conflict(
                        message(
                            "The id {} already has the outcome {}, not {}. "
                            "Leave it out, or set `overwrite` to replace it.",
                            id_ref([ids[position]]),
                            quoted([earlier]),
                            self._quoted_label(position),
                        ),
                        "conflicting_outcome",
                    )

    def write(self, received_at: int) -> None:
        for stream, old in self._changes:
            monitor = Monitor(self._connection, stream, received_at)
            standing = old["standing"].copy()
            is_first = np.isnan(old["outcome"]) & (standing == ON_TIME)
            standing[is_first & monitor.is_overdue(old)] = OVERDUE
            standing[np.isnan(old["new"])] = EXCLUDED
            outcomes = np.where(standing == EXCLUDED, np.nan, old["new"])
            columns = (
                old["version_id"].tolist(),
                old["made_at"].tolist(),
                standing.tolist(),
                map(label_json, self._labels[old["position"]].tolist()),
                [None if outcome != outcome else outcome for outcome in outcomes.tolist()],
            )
            predictions.set_outcomes(self._connection, list(zip(*columns, strict=True)))
            monitor.replace(old, old | {"standing": standing, "outcome": outcomes})
            monitor.save()

    def _quoted_label(self, position: int) -> str:
        return quoted([self._labels.item(position)])


class Outcomes:
    def __init__(self, store: MonitoringStore) -> None:
        self._store = store

    def hints(self, name: str) -> Hints:
        """For reading a file of outcomes: labels keep their spelling if the classes are text."""
        with self._store.read() as connection:
            _, facts = next(_predictors(connection, check_name(name)), (None, None))
        return NO_HINTS if facts is None else facts.hints

    def add(
        self, name: str, ids: Sequence[str], y: Any, *, overwrite: bool, now: int | None = None
    ) -> Receipt:
        labels, received_at = as_outcomes(y), now or clock.now()
        with self._store.read() as connection:
            labels = _checked_labels(connection, check_name(name), labels)
        batch = _OutcomeBatch(name, ids, labels, overwrite)
        if len(batch.rows) > _CHUNK_IDS:
            self._add_in_chunks(batch, received_at)
        elif batch.rows:
            with self._store.locked(name) as connection:
                batch.check(connection, batch.rows).write(received_at)
        return batch.receipt()

    def _add_in_chunks(self, batch: "_OutcomeBatch", received_at: int) -> None:
        store, model = self._store, batch.model
        with store.locked(model) as connection:
            batch_id = staged.open_batch(connection, model, received_at)
        try:
            for start in range(0, len(batch.rows), _CHUNK_IDS):
                with store.locked(model, pause_after=True) as connection:
                    _require_open(connection, model, batch_id)
                    batch.stage(connection, batch.rows[start : start + _CHUNK_IDS], batch_id)
                    if start + _CHUNK_IDS >= len(batch.rows):
                        staged.decide_batch(connection, batch_id, "accepted")
        except (Conflict, InvalidInput):
            with suppress(Unavailable), store.locked(model) as connection:
                staged.decide_batch(connection, batch_id, "refused")
            raise
        # It is durable now. What an outage leaves, the scheduler or the next report applies.
        with suppress(Unavailable):
            finish_staged_batches(store, model)


class _OutcomeBatch:
    """A request's outcomes, and what has been found of each row."""

    def __init__(self, model: str, ids: Sequence[str], labels: AnyArray, overwrite: bool) -> None:
        self.model, self._ids, self._overwrite = model, ids, overwrite
        # As numbers, true and 1 are one label.
        self._labels = labels if labels.dtype == object else labels.astype(np.float64)
        self.rows = _distinct_rows(ids, self._labels)
        self._unknown, self._changed = np.zeros((2, len(ids)), np.bool_)

    def check(
        self, connection: sa.Connection, rows: list[int], batch_id: int | None = None
    ) -> OutcomeUpdate:
        ids, labels = [self._ids[row] for row in rows], self._labels[rows]
        keys = list(map(as_key, ids))
        _resolve_overlaps(connection, self.model, keys, labels, batch_id)
        update = OutcomeUpdate(connection, self.model, keys, labels)
        update.check(ids, overwrite=self._overwrite)
        self._unknown[rows], self._changed[rows] = ~update.known, update.changed
        return update

    def stage(self, connection: sa.Connection, rows: list[int], batch_id: int) -> None:
        changed = np.array(rows)[self.check(connection, rows, batch_id).changed].tolist()
        outcomes = [(as_key(self._ids[at]), label_json(self._labels.item(at))) for at in changed]
        staged.add(connection, batch_id, outcomes)

    def receipt(self) -> Receipt:
        unknown = [self._ids[row] for row in np.flatnonzero(self._unknown).tolist()]
        accepted, missing = int(self._changed.sum()), set(unknown)
        return Receipt(accepted, sum(key not in missing for key in self._ids) - accepted, unknown)


def _require_open(connection: sa.Connection, model: str, batch_id: int) -> None:
    if staged.batch_state(connection, batch_id) != "open":
        registry_store.model_index(connection, model).require_model()
        raise Conflict(
            "Another request gave one of these ids a different outcome while this batch was being "
            "checked, so none of it is stored. Send it again to learn which.",
            "conflicting_outcome",
        )


def _distinct_rows(ids: Sequence[str], labels: AnyArray) -> list[int]:
    """The first row of each id."""
    first: dict[str, int] = {}
    for row, key in enumerate(ids):
        if (earlier := first.setdefault(key, row)) != row and labels[earlier] != labels[row]:
            raise Conflict(
                message(
                    "{} and {} give the id {} different outcomes; keep one.",
                    row_ref(earlier, "Row"),
                    row_ref(row, "row"),
                    id_ref([key]),
                ),
                "conflicting_outcome",
            )
    return list(first.values())


def _predictors(connection: sa.Connection, name: str) -> Iterator[tuple[Entry, Facts]]:
    """The versions that take outcomes: `production`, and then the newest first."""
    index = registry_store.model_index(connection, name)
    index.require_model()
    for entry in filter(None, [index.find(PRODUCTION), *reversed(index.entries.values())]):
        if "predict" in (facts := registry_store.facts(connection, entry)).operations:
            yield entry, facts


def _checked_labels(connection: sa.Connection, name: str, labels: AnyArray) -> AnyArray:
    """Some version must recognise all the labels, even those of unknown ids.

    Text classes come back in that version's spelling, so that a repeat in another is no change.
    """
    first_error: InvalidInput | None = None
    for entry, _ in _predictors(connection, name):
        try:
            if len(labels):
                encoder = OutcomeEncoder.of(connection, entry.id)
                encoder.encode_strictly(np.zeros(len(labels), np.int64), labels)
                if (classes := encoder.classes) and isinstance(classes.labels[0], str):
                    return np.array(classes.labels, object)[classes.codes(labels)]
            return labels
        except InvalidInput as error:
            first_error = first_error or error
    raise first_error or UnsupportedOperation(
        f"No version of '{name}' can predict, so it takes no outcomes."
    )


def _resolve_overlaps(
    connection: sa.Connection,
    model: str,
    keys: Sequence[bytes],
    labels: AnyArray,
    own: int | None = None,
) -> None:
    """Resolve the overlap of these ids with other staged batches.

    An accepted batch came first, so its outcomes are applied. An open one that differs is refused.
    """
    for batch in staged.batches(connection, model):
        if batch.id == own or batch.state == "refused":
            continue
        theirs = staged.find(connection, batch.id, keys)
        if batch.state == "accepted":
            _unstage(connection, batch, theirs)
        else:
            ours = dict(zip(keys, labels.tolist(), strict=True))
            if [ours[key] for key in _keys(theirs)] != theirs["label"].tolist():
                staged.decide_batch(connection, batch.id, "refused")


def finish_staged_batches(
    store: MonitoringStore, model: str | None = None, deadline: float = math.inf
) -> None:
    """Apply the accepted batches of a model, or of all, and clear away those that have failed."""
    with store.read() as connection:
        batches = staged.batches(connection, model)
        gone = {
            b.model for b in batches if not registry_store.model_index(connection, b.model).entries
        }
    for batch in batches:
        if batch.state != "open":
            _drain(store, batch, deadline)
        elif batch.expires_at < clock.now() or batch.model in gone:
            with store.locked(batch.model) as connection:
                staged.decide_batch(connection, batch.id, "refused")


def _drain(store: MonitoringStore, batch: StagedBatch, deadline: float) -> None:
    after = b""
    while time.monotonic() < deadline:
        with store.locked(batch.model, pause_after=True) as connection:
            rows = staged.page_after(connection, batch.id, after, _CHUNK_IDS)
            _unstage(connection, batch, rows)
            if len(rows["id_key"]) < _CHUNK_IDS:
                staged.close_batch(connection, batch.id)
                return
        after = max(_keys(rows))


def _unstage(connection: sa.Connection, batch: StagedBatch, rows: Rows) -> None:
    keys = _keys(rows)
    if keys and batch.state == "accepted":
        labels = as_outcomes(rows["label"].tolist())
        OutcomeUpdate(connection, batch.model, keys, labels).write(batch.received_at)
    staged.remove(connection, batch.id, keys)


def _keys(rows: Rows) -> list[bytes]:
    return list(map(bytes.fromhex, rows["id_key"]))
