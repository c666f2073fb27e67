"""What each version's answers mean: how they are recorded, and how outcomes judge them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from chartwise import InvalidInput
from chartwise.arrays import AnyArray, FloatArray, IntArray, Outputs
from chartwise.errors import quoted
from chartwise.evaluation import came_true, monitored
from chartwise.labels import Classes
from chartwise_service.storage import clock, registry
from chartwise_service.storage.predictions import Answer, as_key
from chartwise_service.storage.streams import Stream
from chartwise_service.usecases.monitoring.watch import Watch


def answers_of(
    outputs: Outputs, ids: Sequence[str], groups: Sequence[str] | None, rows: Sequence[int]
) -> list[Answer]:
    """These rows of a `predict` reply, in the form in which they are stored."""
    diagnostics = outputs["diagnostics"]
    status, fallback = diagnostics["status"], diagnostics["fallback"]
    outside = diagnostics.get("out_of_support")
    values, labels = outputs["monitored"]
    index = None if labels is None else {c: at for at, c in enumerate(outputs["classes"])}
    return [
        Answer(
            as_key(ids[row]),
            None if groups is None else as_key(groups[row]),
            value if (value := values.item(row)) - value == 0 else None,
            None if index is None else index[labels[row]],
            status[row],
            int(fallback[row]),
            None if outside is None else int(outside[row]),
        )
        for row in rows
    ]


def with_monitored(outputs: Outputs) -> Outputs:
    """A reply with `monitored`: each row's number, and for a classifier its label."""
    pair: tuple[FloatArray, Any]
    if "positive" in outputs:
        pair = outputs["probability"], [outputs["positive"]] * len(outputs["probability"])
    else:
        pair = monitored(outputs) if "classes" in outputs else (outputs["prediction"], None)
    return outputs | {"monitored": pair}


class Judge(msgspec.Struct, frozen=True):
    """Turns labels into the numbers that one version's answers are held against."""

    classes: Classes | None
    """None for a regression."""

    @classmethod
    def of(cls, connection: sa.Connection, version_id: int) -> "Judge":
        facts = registry.facts_by_id(connection, version_id)
        if facts is None or facts.classes is None:
            return cls(None)
        positive = None if facts.positive is None else facts.classes.index(facts.positive)
        return cls(Classes(facts.classes, positive))

    def outcomes(self, class_indices: IntArray, y: AnyArray) -> FloatArray:
        """NaN for a label that means nothing to this version."""
        with suppress(InvalidInput):
            return self.checked(class_indices, y)
        outcomes = np.full(len(y), np.nan)
        for row in range(len(y)):
            with suppress(InvalidInput):
                outcomes[row] = self.checked(class_indices[row : row + 1], y[row : row + 1])[0]
        return outcomes

    def checked(self, class_indices: IntArray, y: AnyArray) -> FloatArray:
        if self.classes is not None:
            return came_true(self.classes, np.array(self.classes.labels, object)[class_indices], y)
        if y.dtype == object:
            raise InvalidInput(
                f"y row 0 is {quoted(y[:1])}; a regression's outcomes are numbers.",
                "invalid_target",
            )
        return y.astype(np.float64)


def label_text(label: Any) -> str:
    return msgspec.json.encode(label).decode()


def open_watch(connection: sa.Connection, stream: Stream, now: int | None = None) -> Watch:
    judges = Judge.of(connection, stream.version_id).classes is not None
    return Watch(connection, stream, now or clock.now(), judges=judges)
