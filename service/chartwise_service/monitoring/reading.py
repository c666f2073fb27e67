"""Reading a span of a version's records into arrays, without holding up the event loop."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import count
from typing import NamedTuple

import msgspec
import numpy as np

from chartwise import InvalidInput
from chartwise_service.infrastructure.database.bulk import Rows, joined
from chartwise_service.monitoring.store import clock, predictions, streams
from chartwise_service.monitoring.store.clock import microseconds
from chartwise_service.monitoring.store.ledger import Ledger
from chartwise_service.registry.records import Entry

# Turning this many rows into arrays holds the GIL for a millisecond or two.
_PART_ROWS = 4000


class Span(msgspec.Struct, frozen=True):
    """The predictions from `since` to before `until` that are at least `min_age` seconds old."""

    since: datetime | None = None
    until: datetime | None = None
    min_age: float | None = None

    def bounds(self) -> tuple[int, int]:
        after = 0 if self.since is None else _stored(self.since) - 1
        up_to = clock.NEVER if self.until is None else _stored(self.until) - 1
        if self.since is not None and after > up_to:
            raise InvalidInput("since is later than until; swap them.")
        if self.min_age:
            up_to = min(up_to, clock.now() - microseconds(self.min_age))
        return after, up_to


class Records(NamedTuple):
    rows: Rows
    """In order of time. `status` is an index, and `group_key` a number that a group shares."""
    statuses: list[str]


def read(
    ledger: Ledger, entry: Entry, span: Span, columns: Sequence[str], against: Entry | None = None
) -> Records:
    """Each part has a transaction of its own, as a long one would keep SQLite's log growing."""
    after, up_to = span.bounds()
    with ledger.read() as connection:
        last_at = streams.last_time(connection, entry.id, entry.model, entry.version)
    up_to, other = min(up_to, last_at or 0), against and against.id
    codes: dict[str, int] = defaultdict(count().__next__)
    parts = []
    while True:
        with ledger.read() as connection:
            rows = predictions.between(
                connection, entry.id, after, up_to, _PART_ROWS, columns, against=other or None
            )
        times = rows["made_at"]
        if "status" in rows:
            rows["status"] = np.fromiter(map(codes.__getitem__, rows["status"]), np.uint8)
        if "group_key" in rows:
            # A row without a group stands alone.
            keys = zip(rows["group_key"], times.tolist(), strict=True)
            rows["group_key"] = np.fromiter((hash(key or at) for key, at in keys), np.int64)
        for name in rows.keys() & {"standing", "fallback", "out_of_support"}:
            rows[name] = rows[name].astype(np.int8)
        parts.append(rows)
        if len(times) < _PART_ROWS:
            return Records(joined(parts), list(codes))
        after = int(times[-1])


def _stored(time: datetime) -> int:
    """A time without a zone is in UTC."""
    return microseconds((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp())
