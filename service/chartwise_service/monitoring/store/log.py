"""Whole records, for people to read. A `+` keeps the planner from an index on that column."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from chartwise_service.infrastructure.database.bulk import execute, is_sqlite, scalar


class Stored(NamedTuple):
    made_at: int
    version_id: int
    id_key: bytes
    group_key: bytes | None
    value: float | None
    class_index: int | None
    status: str
    label: str | None
    segments: str | None
    inputs: bytes | None


class Filter(NamedTuple):
    after: int
    up_to: int
    id_key: bytes | None
    group_key: bytes | None
    is_labelled: bool
    once_among: Sequence[int] = ()
    """For a training file: only records with inputs, and each id on the first of these versions."""


def following(
    connection: sa.Connection, version_id: int, time: int, wanted: Filter, limit: int
) -> list[Stored]:
    """A version's next records, in order of time."""
    made_at = "made_at" if wanted.id_key is None else "+made_at"
    conditions = ["version_id = ?", f"{made_at} > ?", f"{made_at} <= ?"]
    values: list[object] = [version_id, max(time, wanted.after), wanted.up_to]
    for column, key in (("id_key", wanted.id_key), ("group_key", wanted.group_key)):
        if key is not None:
            conditions.append(f"{column} = ?")
            values.append(key)
    if wanted.is_labelled:
        conditions.append("label IS NOT NULL")
    if wanted.once_among:
        conditions.append("inputs IS NOT NULL")
    if earlier := [each for each in wanted.once_among if each < version_id]:
        conditions.append(
            "NOT EXISTS (SELECT 1 FROM predictions AS other WHERE other.id_key = ours.id_key "
            f"AND +other.version_id IN ({_listed(earlier)}) AND other.inputs IS NOT NULL "
            "AND +other.made_at > ? AND +other.made_at <= ? LIMIT 1)"
        )
        values += wanted.after, wanted.up_to
    index = _by_group(connection) if wanted.group_key and not wanted.id_key else ""
    sql = (
        f"SELECT {', '.join(Stored._fields)} FROM predictions AS ours {index} "
        f"WHERE {' AND '.join(conditions)} ORDER BY {made_at} LIMIT ?"
    )
    return list(map(Stored._make, execute(connection, sql, *values, limit).fetchall()))


def has_groups(connection: sa.Connection, version_ids: Sequence[int]) -> bool:
    sql = (
        f"SELECT 1 FROM predictions {_by_group(connection)} WHERE group_key IS NOT NULL "
        f"AND +version_id IN ({_listed(version_ids)}) LIMIT 1"
    )
    return scalar(connection, sql) is not None


def _by_group(connection: sa.Connection) -> str:
    return "INDEXED BY predictions_by_group" if is_sqlite(connection) else ""


def _listed(numbers: Sequence[int]) -> str:
    return ", ".join(f"{number:d}" for number in numbers)
