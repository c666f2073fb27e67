"""How outcomes judge each version's answers."""

from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from chartwise import InvalidInput
from chartwise.data.labels import Classes
from chartwise.errors import quoted
from chartwise.evaluation import came_true
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray
from chartwise_service.monitoring.store import clock
from chartwise_service.monitoring.store.streams import Stream
from chartwise_service.monitoring.watch import Watch
from chartwise_service.registry import store as registry_store


class Judge(msgspec.Struct, frozen=True):
    """Turns labels into the numbers that one version's answers are held against."""

    classes: Classes | None
    """None for a regression."""

    @classmethod
    def of(cls, connection: sa.Connection, version_id: int) -> "Judge":
        facts = registry_store.facts_by_id(connection, version_id)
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
