"""One transaction that records the predictions of many requests."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from chartwise.data.labels import as_outcomes
from chartwise.evaluation import monitored
from chartwise.numerics.arrays import Outputs
from chartwise_service.storage import clock, predictions, streams
from chartwise_service.storage.ledger import Ledger
from chartwise_service.storage.predictions import IN_TURN, LEFT_OUT, as_key
from chartwise_service.storage.records import Entry
from chartwise_service.usecases.monitoring.judging import Judge, label_text

_NO_OUTCOME = (IN_TURN, None, None)
Answer = tuple[Any, ...]
"""The values of `predictions.ANSWER`."""


class Batch(msgspec.Struct, eq=False):
    """Some rows of a `predict` reply."""

    entry: Entry
    made_at: int
    outputs: Outputs
    ids: Sequence[str]
    groups: Sequence[str] | None
    rows: Sequence[int]
    """Which to record, and in what order."""
    too_late: set[bytes] = set()
    """The ids whose outcomes came before the request. Writing adds them, except for a shadow."""
    is_shadow: bool = False
    """A shadow is written after its request, but stands in the request's place in time."""


def write(ledger: Ledger, batches: Sequence[Batch]) -> set[int]:
    """Return the ids of the versions that have been deleted, and so recorded nothing."""
    by_version: dict[int, list[tuple[Batch, Answer]]] = defaultdict(list)
    for batch in batches:
        _add_answers(batch, by_version[batch.entry.id])
    with ledger.locked(*{batch.entry.model for batch in batches}) as connection:
        return {key for key, group in by_version.items() if not _write_version(connection, group)}


def _add_answers(batch: Batch, answers: list[tuple[Batch, Answer]]) -> None:
    outputs, ids, groups = batch.outputs, batch.ids, batch.groups
    diagnostics, classes = outputs["diagnostics"], outputs.get("classes")
    status, fallback = diagnostics["status"], diagnostics["fallback"]
    outside = diagnostics.get("out_of_support")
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
        answers.append((batch, answer))


def _monitored(outputs: Outputs, rows: Sequence[int]) -> tuple[list[float], list[Any]]:
    """Each row's number, and for a classifier the label that it refers to."""
    if (values := outputs.get("probability", outputs.get("prediction"))) is not None:
        return list(map(values.item, rows)), [outputs.get("positive")] * len(rows)
    values, labels = monitored(outputs | {"probabilities": outputs["probabilities"][rows]})
    return values.tolist(), labels.tolist()


def _write_version(connection: sa.Connection, answers: list[tuple[Batch, Answer]]) -> bool:
    entry = answers[0][0].entry
    last_at = streams.last_time(connection, entry.id, entry.model, entry.version)
    if last_at is None:
        return False
    present, known, labels = set(), set(), {}
    keys = [answer[0] for _, answer in answers]
    for key, version_id, label in predictions.labels_of(connection, entry.model, keys):
        known.add(key)
        if version_id == entry.id:
            present.add(key)
        if label is not None:
            labels[key] = label
    judge = Judge.of(connection, entry.id) if labels else Judge(None)

    rows = []
    for key, (batch, answer) in zip(keys, answers, strict=True):
        if key in labels and not batch.is_shadow:
            batch.too_late.add(key)
        # A shadow's id is unknown if it was erased while the shadow waited.
        if key in present or (batch.is_shadow and key not in known):
            continue
        present.add(key)
        last_at = batch.made_at if batch.made_at > last_at else last_at + 1
        rest = _labelled(judge, batch, answer, labels[key]) if key in labels else _NO_OUTCOME
        rows.append((entry.id, last_at, *answer, *rest))
    if rows:
        predictions.insert(connection, rows)
        streams.extend(connection, entry.id, entry.model, last_at, clock.now())
    return True


def _labelled(judge: Judge, batch: Batch, answer: Answer, label: Any) -> tuple[int, str, Any]:
    key, _, _, class_index, *_ = answer
    if key not in batch.too_late:
        outcome = judge.outcomes(np.array([class_index or 0]), as_outcomes([label])).item()
        if not np.isnan(outcome):
            return IN_TURN, label_text(label), outcome
    return LEFT_OUT, label_text(label), None
