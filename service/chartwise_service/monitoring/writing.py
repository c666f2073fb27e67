"""One transaction that records the predictions of many requests."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from chartwise.data.labels import as_outcomes
from chartwise.evaluation import monitored
from chartwise.numerics.arrays import Outputs
from chartwise_service.monitoring.judging import Judge, label_text
from chartwise_service.monitoring.store import clock, predictions, streams
from chartwise_service.monitoring.store.ledger import Ledger
from chartwise_service.monitoring.store.predictions import IN_TURN, LEFT_OUT, as_key
from chartwise_service.registry.records import Entry

_NO_OUTCOME = (IN_TURN, None, None)
# Replicas on other processors round differently, and a retry may reach any of them.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-9, 1e-12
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
    is_atomic: bool = False
    """Whether one conflict keeps all of the rows out."""
    is_dry_run: bool = False
    """Whether to look for conflicts only."""
    conflicts: list[int] = []
    """The rows whose ids already have a different answer. Writing adds them."""


def write(ledger: Ledger, batches: Sequence[Batch]) -> set[int]:
    """Return the ids of the versions that have been deleted, and so recorded nothing."""
    by_version: dict[int, list[tuple[Batch, list[Answer]]]] = defaultdict(list)
    for batch in batches:
        by_version[batch.entry.id].append((batch, _answers(batch)))
    with ledger.locked(*{batch.entry.model for batch in batches}) as connection:
        return {key for key, group in by_version.items() if not _write_version(connection, group)}


def _answers(batch: Batch) -> list[Answer]:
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


def _write_version(connection: sa.Connection, batches: list[tuple[Batch, list[Answer]]]) -> bool:
    entry = batches[0][0].entry
    last_at = streams.last_time(connection, entry.id, entry.model, entry.version)
    if last_at is None:
        return False
    present, known, labels = set(), set(), {}
    keys = [answer[0] for _, answers in batches for answer in answers]
    for key, version_id, label in predictions.labels_of(connection, entry.model, keys):
        known.add(key)
        if version_id == entry.id:
            present.add(key)
        if label is not None:
            labels[key] = label
    judge = Judge.of(connection, entry.id) if labels else Judge(None)
    first = predictions.values_of(connection, entry.model, entry.id, [*present]) if present else {}

    rows: list[tuple[Any, ...]] = []
    for batch, answers in batches:
        start = len(rows)
        for position, answer in enumerate(answers):
            key = answer[0]
            if key in labels and not batch.is_shadow:
                batch.too_late.add(key)
            if key in first:
                if not _agrees(batch.outputs, batch.rows[position], answer, *first[key]):
                    batch.conflicts.append(batch.rows[position])
            # A shadow's id is unknown if it was erased while the shadow waited.
            elif not batch.is_shadow or key in known:
                first[key] = answer[2], answer[3]
                last_at = batch.made_at if batch.made_at > last_at else last_at + 1
                rest = (
                    _labelled(judge, batch, answer, labels[key]) if key in labels else _NO_OUTCOME
                )
                rows.append((entry.id, last_at, *answer, *rest))
        if batch.is_dry_run or (batch.is_atomic and batch.conflicts):
            # The batches that follow must not conflict with rows that are never stored.
            for _, _, key, *_ in rows[start:]:
                del first[key]
            del rows[start:]
    if rows:
        predictions.insert(connection, rows)
        streams.extend(connection, entry.id, entry.model, rows[-1][1], clock.now())
    return True


def _agrees(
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


def _labelled(judge: Judge, batch: Batch, answer: Answer, label: Any) -> tuple[int, str, Any]:
    key, _, _, class_index, *_ = answer
    if key not in batch.too_late:
        outcome = judge.outcomes(np.array([class_index or 0]), as_outcomes([label])).item()
        if not np.isnan(outcome):
            return IN_TURN, label_text(label), outcome
    return LEFT_OUT, label_text(label), None
