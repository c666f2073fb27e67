"""One transaction that records the predictions of many requests."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from chartwise.labels import as_outcomes
from chartwise_service.storage import clock, predictions, streams
from chartwise_service.storage.ledger import Ledger
from chartwise_service.storage.predictions import IN_TURN, LEFT_OUT, Answer
from chartwise_service.storage.records import Entry
from chartwise_service.usecases.monitoring.judging import Judge, label_text

_NO_OUTCOME = (IN_TURN, None, None)


class Batch(msgspec.Struct, eq=False):
    """Part of one request's answers, already shuffled."""

    entry: Entry
    made_at: int
    answers: list[Answer]
    too_late: set[bytes] = set()
    """The ids whose outcomes came before the request. Writing adds them, except for a shadow."""
    is_shadow: bool = False
    """A shadow is written after its request, but stands in the request's place in time."""


def write(ledger: Ledger, batches: Sequence[Batch]) -> set[int]:
    """Return the ids of the versions that have been deleted, and so recorded nothing."""
    by_version: dict[int, list[Batch]] = defaultdict(list)
    for batch in batches:
        by_version[batch.entry.id].append(batch)
    with ledger.locked(*{group[0].entry.model for group in by_version.values()}) as connection:
        return {key for key, group in by_version.items() if not _write_version(connection, group)}


def _write_version(connection: sa.Connection, batches: list[Batch]) -> bool:
    entry = batches[0].entry
    last_at = streams.last_time(connection, entry.id, entry.model, entry.version)
    if last_at is None:
        return False
    keys = [answer.id_key for batch in batches for answer in batch.answers]
    found = predictions.find(connection, entry.model, "id_key", keys, ("version_id", "label"))
    present, known, labels = set(), set(), {}
    for position, version_id, label in zip(*found.values(), strict=True):
        known.add(key := keys[position])
        if version_id == entry.id:
            present.add(key)
        if label is not None:
            labels[key] = label
    judge = Judge.of(connection, entry.id) if labels else Judge(None)

    rows = []
    for batch in batches:
        for answer in batch.answers:
            key = answer.id_key
            if key in labels and not batch.is_shadow:
                batch.too_late.add(key)
            # A shadow's id is unknown if it was erased while the shadow waited.
            if key in present or (batch.is_shadow and key not in known):
                continue
            present.add(key)
            last_at = max(last_at + 1, batch.made_at)
            rest = _labelled(judge, batch, answer, labels[key]) if key in labels else _NO_OUTCOME
            rows.append((entry.id, last_at, *answer, *rest))
    if rows:
        predictions.insert(connection, rows)
        streams.extend(connection, entry.id, entry.model, last_at, clock.now())
    return True


def _labelled(judge: Judge, batch: Batch, answer: Answer, label: Any) -> tuple[int, str, Any]:
    if answer.id_key not in batch.too_late:
        outcome = judge.outcomes(np.array([answer.class_index or 0]), as_outcomes([label])).item()
        if not np.isnan(outcome):
            return IN_TURN, label_text(label), outcome
    return LEFT_OUT, label_text(label), None
