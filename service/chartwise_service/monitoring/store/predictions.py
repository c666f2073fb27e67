"""Recorded predictions. Every change is made under `MonitoringStore.locked`.

A `+` before a column keeps the planner from using it to choose an index.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import sqlalchemy as sa

from chartwise_service.infrastructure.database.bulk import (
    ColumnType,
    Rows,
    concatenate,
    execute,
    fetch_columns,
    in_clause,
    index_join,
    is_sqlite,
    or_fail,
    take,
    values_table,
)
from chartwise_service.infrastructure.database.file_scan import KEY_END, KEY_START
from chartwise_service.infrastructure.database.tables import predictions

# Values of the `standing` column, which says what counts a row. These numbers are stored.
ON_TIME = 0
"""Its outcome came in time, or has yet to come. The alarm and reports count it."""
OVERDUE = 1
"""Its outcome came after the alarm had stopped waiting. Reports count it."""
GROUP_REPEAT = 2
"""The alarm has counted another of its group. Reports count it."""
EXCLUDED = 3
"""It was made after its outcome arrived, or its version has no such class. Nothing counts it."""

_MAX_KEY_BYTES = 128
_TYPES: dict[str, ColumnType] = {
    "version_id": "integer",
    "made_at": "integer",
    "id_key": "bytes",
    "group_key": "bytes",
    "value": "real",
    "class_index": "integer",
    "status": "text",
    "fallback": "integer",
    "out_of_support": "integer",
    "standing": "integer",
    "label": "json",
    "outcome": "real",
    "segments": "text",
    "inputs": "bytes",
}
_ALL_TYPES, _ALL_COLUMNS = tuple(_TYPES.values()), tuple(_TYPES)
# `insert` leaves it out, so that a classifier's records do not pay for it.
_TYPES["margin"] = "real"
ANSWER_COLUMNS = (
    "id_key",
    "group_key",
    "value",
    "class_index",
    "status",
    "fallback",
    "out_of_support",
)
"""A version's answer for one id."""
PAIR_COLUMNS = ("made_at", "value", "outcome", "standing")
"""What it takes to evaluate a prediction against its outcome."""
ERROR_COLUMNS = (*PAIR_COLUMNS, "margin")
"""The same for a regression."""


def as_key(text: str) -> bytes:
    """An id or a group as it is stored: bytes, which may hold NUL, and few enough to index."""
    key = text.encode(errors="surrogatepass")
    if len(key) > _MAX_KEY_BYTES:
        # No UTF-8 starts with this byte.
        key = b"\x80" + hashlib.sha256(key).hexdigest().encode()
    return KEY_START + key + KEY_END


def key_text(key: bytes) -> str:
    """The id or group of a key, or what is known of a long one."""
    if key[1:2] == b"\x80":
        return "sha256:" + key[2:-1].decode()
    return key[1:-1].decode(errors="replace")


def insert(connection: sa.Connection, rows: Sequence[tuple[Any, ...]]) -> None:
    """Each row is a version's id, a time, `ANSWER_COLUMNS`, a standing, a label and an outcome.

    Segments and inputs follow in all of the rows, or in none.
    """
    width = len(rows[0]) if rows else 0
    columns = ", ".join(_ALL_COLUMNS[:width])
    for table, values in values_table(connection, _ALL_TYPES[:width], rows):
        sql = f"INSERT {or_fail(connection)} INTO predictions ({columns}) SELECT * FROM {table}"
        execute(connection, sql, *values)


def find_labels(
    connection: sa.Connection, model: str, keys: Sequence[bytes]
) -> Iterator[tuple[bytes, int, Any]]:
    """The key, version's id and label of each record of these ids, which mostly have none."""
    found = find(connection, model, "id_key", keys, ("version_id", "label"))
    for position, version_id, label in zip(*found.values(), strict=True):
        yield keys[position], version_id, label


def find_values(
    connection: sa.Connection, model: str, version_id: int, keys: Sequence[bytes]
) -> dict[bytes, tuple[float, int]]:
    """The value and class index that a version has recorded for these ids. Nulls as in `Rows`."""
    found = find(connection, model, "id_key", keys, ("version_id", "value", "class_index"))
    columns = (
        column.tolist() for column in take(found, found["version_id"] == version_id).values()
    )
    return {keys[at]: (value, index) for at, _, value, index in zip(*columns, strict=True)}


def find(
    connection: sa.Connection,
    model: str,
    by: Literal["id_key", "group_key"],
    keys: Sequence[bytes],
    columns: Sequence[str],
    limit: int = 2**31,
    *,
    include_deleted: bool = False,
) -> Rows:
    """The rows of these keys on all of a model's versions, with each key's `position`.

    `unswept` adds what is left of the records of deleted versions.
    """
    owners = "version_id FROM streams" if include_deleted else "id FROM versions"
    types: dict[str, ColumnType] = {"position": "integer", **_types(columns)}
    parts, remaining, join = [], limit, index_join(connection, "predictions", f"{by} = column2")
    for table, values in values_table(connection, ("integer", "bytes"), list(enumerate(keys))):
        query = (
            f"SELECT column1 AS position, {', '.join(columns)} FROM {table} {join} "
            f"WHERE +version_id IN (SELECT {owners} WHERE model = ?) LIMIT ?"
        )
        parts.append(fetch_columns(connection, types, query, *values, model, remaining))
        remaining -= len(parts[-1]["position"])
    return concatenate(parts)


def between(
    connection: sa.Connection,
    version_id: int,
    after: int,
    up_to: int,
    limit: int,
    columns: Sequence[str] = PAIR_COLUMNS,
    *,
    newest: bool = False,
    against: int | None = None,
) -> Rows:
    """The oldest rows of a time range, or the newest, in ascending order.

    With the id of another version, `their_value` and so on are its answers to the same ids.
    """
    types = _types(columns)
    query = (
        f"SELECT {', '.join(columns)}{'' if against is None else ', id_key'} FROM predictions "
        "WHERE version_id = ? AND made_at > ? AND made_at <= ? "
        f"ORDER BY made_at {'DESC' if newest else ''} LIMIT ?"
    )
    values = [version_id, after, up_to, limit]
    if against is not None:
        theirs = [name for name in ("value", "outcome", "margin") if name in columns]
        types |= {f"their_{name}": "real" for name in theirs}
        same_id = "predictions.id_key = ours.id_key AND +predictions.version_id = ?"
        join = index_join(connection, "predictions", same_id, keep_unmatched=True)
        selected = ", ".join(f"predictions.{name} AS their_{name}" for name in theirs)
        query = f"SELECT ours.*, {selected} FROM ({query}) AS ours {join}"
        values.append(against)
    rows = fetch_columns(connection, types, query, *values)
    return take(rows, np.argsort(rows["made_at"], kind="stable"))


def first_after(connection: sa.Connection, version_id: int, after: int) -> int | None:
    query = sa.select(sa.func.min(predictions.c.made_at)).where(
        predictions.c.version_id == version_id, predictions.c.made_at > after
    )
    first: int | None = connection.scalar(query)
    return first


def counted_groups(
    connection: sa.Connection, version_id: int, groups: Iterable[str], after: int, up_to: int
) -> set[str]:
    """Those of the groups, in hexadecimal, of which the alarm has a pair in a time range."""
    is_pair = f"standing = {ON_TIME} AND value + outcome IS NOT NULL"
    condition = f"(standing = {GROUP_REPEAT} OR {is_pair})"
    return _groups_with(connection, version_id, groups, after, up_to, condition)


def awaiting_groups(
    connection: sa.Connection, version_id: int, groups: Iterable[str], after: int, up_to: int
) -> set[str]:
    """Those of the groups that have a prediction without an outcome in a time range."""
    condition = f"standing = {ON_TIME} AND value IS NOT NULL AND outcome IS NULL"
    return _groups_with(connection, version_id, groups, after, up_to, condition)


def _groups_with(
    connection: sa.Connection,
    version_id: int,
    groups: Iterable[str],
    after: int,
    up_to: int,
    condition: str,
) -> set[str]:
    matched: set[str] = set()
    # Left to itself, SQLite would walk the whole range for each group.
    index = "INDEXED BY predictions_by_group" if is_sqlite(connection) else ""
    for table, values in values_table(
        connection, ("bytes",), [(bytes.fromhex(g),) for g in groups]
    ):
        query = (
            f"SELECT column1 AS group_key FROM {table} WHERE (SELECT 1 FROM predictions {index} "
            "WHERE group_key = column1 AND version_id = ? AND made_at > ? AND made_at <= ? "
            f"AND {condition} ORDER BY made_at DESC LIMIT 1) = 1"
        )
        found = fetch_columns(
            connection, _types(["group_key"]), query, *values, version_id, after, up_to
        )
        matched.update(found["group_key"])
    return matched


def set_outcomes(connection: sa.Connection, rows: Sequence[tuple[Any, ...]]) -> None:
    """Each row is a version's id, a time, a standing, a label and an outcome."""
    for table, values in values_table(connection, ("integer",) * 3 + ("json", "real"), rows):
        changes = "standing = column3, label = column4, outcome = column5"
        sql = f"UPDATE {or_fail(connection)} predictions SET {changes} FROM {table}"
        execute(connection, f"{sql} WHERE version_id = column1 AND made_at = column2", *values)


def set_margins(connection: sa.Connection, rows: Sequence[tuple[int, int, float]]) -> None:
    """Each row is a version's id, a time and a margin."""
    for table, values in values_table(connection, ("integer", "integer", "real"), rows):
        sql = f"UPDATE {or_fail(connection)} predictions SET margin = column3 FROM {table}"
        execute(connection, f"{sql} WHERE version_id = column1 AND made_at = column2", *values)


def mark_repeats(connection: sa.Connection, version_id: int, times: Sequence[int]) -> None:
    for clause, values in in_clause(connection, "integer", times):
        sql = f"UPDATE predictions SET standing = ? WHERE version_id = ? AND made_at {clause}"
        execute(connection, sql, GROUP_REPEAT, version_id, *values)


def reopen_groups(connection: sa.Connection, version_id: int, groups: Iterable[str]) -> None:
    """Let the alarm choose a first pair again for these groups, in hexadecimal."""
    for clause, values in in_clause(connection, "bytes", list(map(bytes.fromhex, groups))):
        sql = (
            f"UPDATE predictions SET standing = {ON_TIME} "
            f"WHERE standing = {GROUP_REPEAT} AND +version_id = ? AND group_key {clause}"
        )
        execute(connection, sql, version_id, *values)


def delete(connection: sa.Connection, version_id: int, times: Sequence[int]) -> None:
    for clause, values in in_clause(connection, "integer", times):
        sql = f"DELETE FROM predictions WHERE version_id = ? AND made_at {clause}"
        execute(connection, sql, version_id, *values)


def delete_up_to(connection: sa.Connection, version_id: int, up_to: int) -> None:
    statement = predictions.delete().filter_by(version_id=version_id)
    connection.execute(statement.where(predictions.c.made_at <= up_to))


def _types(columns: Sequence[str]) -> dict[str, ColumnType]:
    return {name: _TYPES[name] for name in columns}
