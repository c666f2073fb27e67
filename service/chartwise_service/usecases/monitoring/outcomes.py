"""Labelling recorded predictions. Every call blocks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from chartwise.arrays import AnyArray, BoolArray
from chartwise.errors import InvalidInput, UnsupportedOperation, quoted
from chartwise.labels import as_outcomes
from chartwise_service.errors import Conflict
from chartwise_service.names import PRODUCTION, check_name
from chartwise_service.storage import predictions, registry, streams
from chartwise_service.storage.bulk import Rows, take
from chartwise_service.storage.ledger import Ledger
from chartwise_service.storage.predictions import IN_TURN, JUDGED, LEFT_OUT, OVERDUE, as_key
from chartwise_service.storage.streams import Stream
from chartwise_service.usecases.monitoring.judging import Judge, label_text, open_watch
from chartwise_service.usecases.monitoring.replies import Receipt

_STEP_IDS = 2000
_COLUMNS = (*JUDGED, "version_id", "class_index", "label")


class Outcomes:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def add(
        self, name: str, ids: Sequence[str], y: Any, *, overwrite: bool, now: int | None = None
    ) -> Receipt:
        """A large batch is checked as a whole, and then written in steps."""
        labels = as_outcomes(y)
        with self._ledger.read() as connection:
            _check_labels(connection, check_name(name), labels)
        # As numbers, true and 1 are one label.
        labels = labels if labels.dtype == object else labels.astype(np.float64)
        rows = _distinct(ids, labels)
        steps = [rows[start : start + _STEP_IDS] for start in range(0, len(rows), _STEP_IDS)]
        parts = [_Part(name, [ids[row] for row in step], labels[step], overwrite) for step in steps]
        for part in parts[1:]:
            with self._ledger.read() as connection:
                part.find(connection)
        accepted, unknown = 0, []
        for part in parts:
            try:
                with self._ledger.locked(name, in_turns=len(parts) > 1) as connection:
                    changed, known = part.write(connection, now)
            except (Conflict, InvalidInput) as refusal:
                if accepted:
                    raise _interrupted(refusal, accepted) from None
                raise
            accepted += changed
            unknown += [part.ids[position] for position in np.flatnonzero(~known)]
        missing = set(unknown)
        repeated = sum(key not in missing for key in ids) - accepted
        return Receipt(accepted, repeated, unknown)


class _Part:
    """Distinct ids, few enough for one transaction."""

    def __init__(self, model: str, ids: list[str], labels: AnyArray, overwrite: bool) -> None:
        self.model, self.ids, self.labels, self.overwrite = model, ids, labels, overwrite

    def find(self, connection: sa.Connection) -> tuple[list[tuple[Stream, Rows]], BoolArray]:
        """The rows to change on each version, with their `new` outcomes, and the known ids."""
        keys = [as_key(text) for text in self.ids]
        found = predictions.find(connection, self.model, "id_key", keys, _COLUMNS)
        known, understood = np.zeros((2, len(keys)), np.bool_)
        changes = []
        for stream in streams.list_streams(connection, model=self.model):
            rows = take(found, found["version_id"] == stream.version_id)
            if stream.version is None or not len(rows["position"]):
                continue
            labels = self.labels[rows["position"]]
            judge = Judge.of(connection, stream.version_id)
            rows["new"] = judge.outcomes(rows["class_index"], labels)
            known[rows["position"]] = True
            understood[rows["position"][~np.isnan(rows["new"])]] = True
            changes.append((stream, take(rows, rows["label"] != labels.astype(object))))
        for position in np.flatnonzero(known & ~understood).tolist():
            raise InvalidInput(
                f"The outcome of {quoted([self.ids[position]])} is {self._shown(position)}, "
                "which is not a class of any version that predicted it.",
                "unknown_label",
            )
        if not self.overwrite:
            self._refuse_contradictions([rows for _, rows in changes])
        return changes, known

    def write(self, connection: sa.Connection, now: int | None) -> tuple[int, BoolArray]:
        changes, known = self.find(connection)
        changed = np.zeros(len(known), np.bool_)
        for stream, rows in changes:
            if len(rows["position"]):
                changed[rows["position"]] = True
                self._label(connection, stream, rows, now)
        return int(changed.sum()), known

    def _label(self, connection: sa.Connection, stream: Stream, old: Rows, now: int | None) -> None:
        watch, standing = open_watch(connection, stream, now), old["standing"].copy()
        is_first = np.isnan(old["outcome"]) & (standing == IN_TURN)
        standing[is_first & watch.is_overdue(old)] = OVERDUE
        standing[np.isnan(old["new"])] = LEFT_OUT
        outcomes = np.where(standing == LEFT_OUT, np.nan, old["new"])
        columns = (
            old["version_id"].tolist(),
            old["made_at"].tolist(),
            standing.tolist(),
            map(label_text, self.labels[old["position"]].tolist()),
            [None if outcome != outcome else outcome for outcome in outcomes.tolist()],
        )
        predictions.set_outcomes(connection, list(zip(*columns, strict=True)))
        watch.replace(old, old | {"standing": standing, "outcome": outcomes})
        watch.save()

    def _refuse_contradictions(self, changes: list[Rows]) -> None:
        for rows in changes:
            for position, earlier in zip(rows["position"], rows["label"], strict=True):
                if earlier is not None:
                    raise Conflict(
                        f"The id {quoted([self.ids[position]])} already has the outcome "
                        f"{quoted([earlier])}, not {self._shown(position)}. "
                        "Leave it out, or set overwrite to replace it.",
                        "conflicting_outcome",
                    )

    def _shown(self, position: int) -> str:
        return quoted([self.labels.item(position)])


def _interrupted(refusal: Exception, accepted: int) -> Conflict:
    """The other refusals promise that nothing was stored."""
    return Conflict(
        f"Another request changed these records while this batch was being written, after "
        f"{accepted:,} of its outcomes had been stored. {refusal} Then send the batch again.",
        "outcomes_interrupted",
    )


def _distinct(ids: Sequence[str], labels: AnyArray) -> list[int]:
    """The first row of each id."""
    first: dict[str, int] = {}
    for row, key in enumerate(ids):
        if (earlier := first.setdefault(key, row)) != row and labels[earlier] != labels[row]:
            raise Conflict(
                f"Rows {earlier} and {row} give the id {quoted([key])} different outcomes; "
                "keep one.",
                "conflicting_outcome",
            )
    return list(first.values())


def _check_labels(connection: sa.Connection, name: str, labels: AnyArray) -> None:
    """Some version must understand all the labels, even those of unknown ids."""
    index = registry.model_index(connection, name)
    index.require_model()
    refusal: InvalidInput | None = None
    entries = [index.find(PRODUCTION), *reversed(index.entries.values())]
    for entry in filter(None, entries):
        if "predict" in registry.facts(connection, entry).operations:
            try:
                if len(labels):
                    Judge.of(connection, entry.id).checked(np.zeros(len(labels), np.int64), labels)
                return
            except InvalidInput as error:
                refusal = refusal or error
    raise refusal or UnsupportedOperation(
        f"No version of '{name}' can predict, so it takes no outcomes."
    )
