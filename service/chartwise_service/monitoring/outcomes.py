"""Taking a batch of outcomes: all of it, or none. Every call blocks."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import sqlalchemy as sa

from chartwise.data.hints import NO_HINTS, Hints
from chartwise.data.labels import as_outcomes
from chartwise.errors import InvalidInput, UnsupportedOperation, quoted
from chartwise.numerics.arrays import AnyArray
from chartwise_service.infrastructure.errors import Conflict, Unavailable
from chartwise_service.infrastructure.names import PRODUCTION, check_name
from chartwise_service.monitoring import staging
from chartwise_service.monitoring.judging import Judge, label_text
from chartwise_service.monitoring.labelling import STEP_IDS, Labelling
from chartwise_service.monitoring.replies import Receipt
from chartwise_service.monitoring.store import clock, staged
from chartwise_service.monitoring.store.ledger import Ledger
from chartwise_service.monitoring.store.predictions import as_key
from chartwise_service.registry import store as registry_store
from chartwise_service.registry.records import Entry, Facts


class Outcomes:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def hints(self, name: str) -> Hints:
        """For reading a file of outcomes: labels keep their spelling if the classes are text."""
        with self._ledger.read() as connection:
            _, facts = next(_predictors(connection, check_name(name)), (None, None))
        return NO_HINTS if facts is None else facts.hints

    def add(
        self, name: str, ids: Sequence[str], y: Any, *, overwrite: bool, now: int | None = None
    ) -> Receipt:
        labels, received_at = as_outcomes(y), now or clock.now()
        with self._ledger.read() as connection:
            labels = _checked_labels(connection, check_name(name), labels)
        batch = _Batch(name, ids, labels, overwrite)
        if len(batch.rows) > STEP_IDS:
            self._add_in_steps(batch, received_at)
        elif batch.rows:
            with self._ledger.locked(name) as connection:
                batch.check(connection, batch.rows).write(received_at)
        return batch.receipt()

    def _add_in_steps(self, batch: "_Batch", received_at: int) -> None:
        ledger, model = self._ledger, batch.model
        with ledger.locked(model) as connection:
            batch_id = staged.open_batch(connection, model, received_at)
        try:
            for start in range(0, len(batch.rows), STEP_IDS):
                with ledger.locked(model, in_turns=True) as connection:
                    _require_open(connection, model, batch_id)
                    batch.stage(connection, batch.rows[start : start + STEP_IDS], batch_id)
                    if start + STEP_IDS >= len(batch.rows):
                        staged.decide(connection, batch_id, "accepted")
        except (Conflict, InvalidInput):
            with suppress(Unavailable), ledger.locked(model) as connection:
                staged.decide(connection, batch_id, "refused")
            raise
        # It is durable now. What an outage leaves, the watcher or the next report applies.
        with suppress(Unavailable):
            staging.finish(ledger, model)


class _Batch:
    """A request's outcomes, and what has been found of each row."""

    def __init__(self, model: str, ids: Sequence[str], labels: AnyArray, overwrite: bool) -> None:
        self.model, self._ids, self._overwrite = model, ids, overwrite
        # As numbers, true and 1 are one label.
        self._labels = labels if labels.dtype == object else labels.astype(np.float64)
        self.rows = _distinct(ids, self._labels)
        self._unknown, self._changed = np.zeros((2, len(ids)), np.bool_)

    def check(
        self, connection: sa.Connection, rows: list[int], batch_id: int | None = None
    ) -> Labelling:
        ids, labels = [self._ids[row] for row in rows], self._labels[rows]
        keys = list(map(as_key, ids))
        staging.claim(connection, self.model, keys, labels, batch_id)
        labelling = Labelling(connection, self.model, keys, labels)
        labelling.check(ids, overwrite=self._overwrite)
        self._unknown[rows], self._changed[rows] = ~labelling.known, labelling.changed
        return labelling

    def stage(self, connection: sa.Connection, rows: list[int], batch_id: int) -> None:
        changed = np.array(rows)[self.check(connection, rows, batch_id).changed].tolist()
        outcomes = [(as_key(self._ids[at]), label_text(self._labels.item(at))) for at in changed]
        staged.add(connection, batch_id, outcomes)

    def receipt(self) -> Receipt:
        unknown = [self._ids[row] for row in np.flatnonzero(self._unknown).tolist()]
        accepted, missing = int(self._changed.sum()), set(unknown)
        return Receipt(accepted, sum(key not in missing for key in self._ids) - accepted, unknown)


def _require_open(connection: sa.Connection, model: str, batch_id: int) -> None:
    if staged.state_of(connection, batch_id) != "open":
        registry_store.model_index(connection, model).require_model()
        raise Conflict(
            "Another request gave one of these ids a different outcome while this batch was being "
            "checked, so none of it is stored. Send it again to learn which.",
            "conflicting_outcome",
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


def _predictors(connection: sa.Connection, name: str) -> Iterator[tuple[Entry, Facts]]:
    """The versions that take outcomes: `production`, and then the newest first."""
    index = registry_store.model_index(connection, name)
    index.require_model()
    for entry in filter(None, [index.find(PRODUCTION), *reversed(index.entries.values())]):
        if "predict" in (facts := registry_store.facts(connection, entry)).operations:
            yield entry, facts


def _checked_labels(connection: sa.Connection, name: str, labels: AnyArray) -> AnyArray:
    """Some version must understand all the labels, even those of unknown ids.

    Text classes come back in that version's spelling, so that a repeat in another is no change.
    """
    refusal: InvalidInput | None = None
    for entry, _ in _predictors(connection, name):
        try:
            if len(labels):
                judge = Judge.of(connection, entry.id)
                judge.checked(np.zeros(len(labels), np.int64), labels)
                if (classes := judge.classes) and isinstance(classes.labels[0], str):
                    return np.array(classes.labels, object)[classes.codes(labels)]
            return labels
        except InvalidInput as error:
            refusal = refusal or error
    raise refusal or UnsupportedOperation(
        f"No version of '{name}' can predict, so it takes no outcomes."
    )
