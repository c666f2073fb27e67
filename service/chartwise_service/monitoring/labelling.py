"""Giving the records of some ids their outcomes, within one locked transaction."""

from collections.abc import Sequence

import numpy as np
import sqlalchemy as sa

from chartwise.errors import InvalidInput, quoted
from chartwise.numerics.arrays import AnyArray
from chartwise_service.infrastructure.database.bulk import Rows, take
from chartwise_service.infrastructure.errors import Conflict
from chartwise_service.monitoring.judging import Judge, label_text, open_watch
from chartwise_service.monitoring.store import predictions, streams
from chartwise_service.monitoring.store.predictions import IN_TURN, JUDGED, LEFT_OUT, OVERDUE
from chartwise_service.monitoring.store.streams import Stream

STEP_IDS = 2000
"""The most ids that are labelled under the lock at a time."""
_COLUMNS = (*JUDGED, "version_id", "class_index", "label")


class Labelling:
    """What these labels would change on each version. The keys are distinct."""

    def __init__(
        self, connection: sa.Connection, model: str, keys: Sequence[bytes], labels: AnyArray
    ) -> None:
        self._connection, self._labels = connection, labels
        self.known, self.changed, self._understood = np.zeros((3, len(keys)), np.bool_)
        self._changes: list[tuple[Stream, Rows]] = []
        found = predictions.find(connection, model, "id_key", keys, _COLUMNS)
        for stream in streams.list_streams(connection, model=model):
            rows = take(found, found["version_id"] == stream.version_id)
            if stream.version is None or not len(at := rows["position"]):
                continue
            judge = Judge.of(connection, stream.version_id)
            rows["new"] = judge.outcomes(rows["class_index"], labels[at])
            self.known[at] = True
            self._understood[at[~np.isnan(rows["new"])]] = True
            if (differs := rows["label"] != labels[at].astype(object)).any():
                self.changed[at[differs]] = True
                self._changes.append((stream, take(rows, differs)))

    def check(self, ids: Sequence[str], *, overwrite: bool) -> None:
        for position in np.flatnonzero(self.known & ~self._understood).tolist():
            raise InvalidInput(
                f"The outcome of {quoted([ids[position]])} is {self._shown(position)}, "
                "which is not a class of any version that predicted it.",
                "unknown_label",
            )
        for _, rows in [] if overwrite else self._changes:
            for position, earlier in zip(rows["position"], rows["label"], strict=True):
                if earlier is not None:
                    raise Conflict(
                        f"The id {quoted([ids[position]])} already has the outcome "
                        f"{quoted([earlier])}, not {self._shown(position)}. "
                        "Leave it out, or set overwrite to replace it.",
                        "conflicting_outcome",
                    )

    def write(self, received_at: int) -> None:
        for stream, old in self._changes:
            watch = open_watch(self._connection, stream, received_at)
            standing = old["standing"].copy()
            is_first = np.isnan(old["outcome"]) & (standing == IN_TURN)
            standing[is_first & watch.is_overdue(old)] = OVERDUE
            standing[np.isnan(old["new"])] = LEFT_OUT
            outcomes = np.where(standing == LEFT_OUT, np.nan, old["new"])
            columns = (
                old["version_id"].tolist(),
                old["made_at"].tolist(),
                standing.tolist(),
                map(label_text, self._labels[old["position"]].tolist()),
                [None if outcome != outcome else outcome for outcome in outcomes.tolist()],
            )
            predictions.set_outcomes(self._connection, list(zip(*columns, strict=True)))
            watch.replace(old, old | {"standing": standing, "outcome": outcomes})
            watch.save()

    def _shown(self, position: int) -> str:
        return quoted([self._labels.item(position)])
