"""Each version's segments, and their alarms' checkpoints. Changed under `MonitoringStore.locked`.

A segment is one value under one name. It lasts as long as some record is in it. A record lists the
ids of its segments as text, such as "3,17", and no id is ever used twice.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from chartwise.data.columns import fold
from chartwise_service.infrastructure.database.bulk import (
    execute,
    fetch_columns,
    scalar,
    values_table,
)
from chartwise_service.infrastructure.database.file_scan import KEY_END, KEY_START
from chartwise_service.infrastructure.database.tables import segment_checkpoints, segments


class Segment(NamedTuple):
    name: str
    value: str
    folded: tuple[str, str]
    """Spellings that differ only in case or outer spaces are one segment."""

    @classmethod
    def of(cls, name: str, value: str) -> "Segment":
        return cls(name, value, (fold(name), fold(value)))


def of_version(connection: sa.Connection, version_id: int) -> dict[int, Segment]:
    query = "SELECT id, key FROM segments WHERE version_id = ?"
    rows = fetch_columns(connection, {"id": "integer", "key": "bytes"}, query, version_id)
    return dict(zip(rows["id"].tolist(), map(_decode, rows["key"]), strict=True))


def add(connection: sa.Connection, version_id: int, name: str, value: str) -> int:
    # Marked as ids are, so that an erasure finds stale copies. Other versions' keys differ.
    key = KEY_START + msgspec.json.encode([version_id, name, value]) + KEY_END
    sql = "INSERT INTO segments (version_id, key, n_rows) VALUES (?, ?, 0) RETURNING id"
    segment_id: int = scalar(connection, sql, version_id, key)
    return segment_id


def as_cell(ids: Iterable[int]) -> str | None:
    return ",".join(map(str, ids)) or None


def ids_in(cell: str | None) -> list[int]:
    return list(map(int, cell.split(","))) if cell else []


def count(connection: sa.Connection, changes: Mapping[int, int]) -> None:
    for table, values in values_table(connection, ("integer", "integer"), list(changes.items())):
        sql = f"UPDATE segments SET n_rows = n_rows + column2 FROM {table} WHERE id = column1"
        execute(connection, sql, *values)


def release(connection: sa.Connection, version_id: int, cells: Iterable[str | None]) -> list[bytes]:
    """Account for deleted records. Return the keys of the segments that go with them."""
    changes = Counter[int]()
    for cell, n_rows in Counter(cells).items():
        changes.subtract(dict.fromkeys(ids_in(cell), n_rows))
    if not changes:
        return []
    count(connection, changes)
    sql = "DELETE FROM segments WHERE version_id = ? AND n_rows <= 0 RETURNING key"
    return [bytes(key) for (key,) in execute(connection, sql, version_id).fetchall()]


def checkpoint(connection: sa.Connection, version_id: int, at: int) -> str | None:
    """The state at a time, which is the last one saved up to then."""
    sql = "SELECT state FROM segment_checkpoints WHERE version_id = ? AND at <= ? ORDER BY at DESC"
    state: str | None = scalar(connection, f"{sql} LIMIT 1", version_id, at)
    return state


def save_checkpoint(connection: sa.Connection, version_id: int, at: int, state: str) -> None:
    sql = (
        "INSERT INTO segment_checkpoints (version_id, at, state) VALUES (?, ?, ?) "
        "ON CONFLICT (version_id, at) DO UPDATE SET state = excluded.state"
    )
    execute(connection, sql, version_id, at, state)


def keep_checkpoints(connection: sa.Connection, version_id: int, times: Collection[int]) -> None:
    """Delete all but those that give the states at these times."""
    sql = "SELECT at FROM segment_checkpoints WHERE version_id = ?"
    saved = {at for (at,) in execute(connection, sql, version_id).fetchall()}
    needed = {max((at for at in saved if at <= time), default=None) for time in times}
    for at in saved - needed:
        sql = "DELETE FROM segment_checkpoints WHERE version_id = ? AND at = ?"
        execute(connection, sql, version_id, at)


def remove(connection: sa.Connection, version_id: int) -> None:
    for table in (segments, segment_checkpoints):
        connection.execute(table.delete().filter_by(version_id=version_id))


@lru_cache(4096)
def _decode(key: str) -> Segment:
    """Every commit of records with segments reads its version's keys."""
    _, name, value = msgspec.json.decode(bytes.fromhex(key)[1:-1])
    return Segment.of(name, value)
