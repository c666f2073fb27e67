"""Staged batches of outcomes. Every change is made under `MonitoringStore.locked`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import sqlalchemy as sa

from chartwise_service.infrastructure.database.bulk import (
    ColumnType,
    Rows,
    concatenate,
    execute,
    fetch_columns,
    in_clause,
    scalar,
    values_table,
)
from chartwise_service.monitoring.store import clock

BatchState: TypeAlias = Literal["open", "accepted", "refused"]

_OPEN_TIMEOUT_SECONDS = 3600
_TYPES: dict[str, ColumnType] = {"id_key": "bytes", "label": "json"}


class StagedBatch(NamedTuple):
    id: int
    model: str
    state: BatchState
    received_at: int
    expires_at: int


def open_batch(connection: sa.Connection, model: str, received_at: int) -> int:
    sql = (
        "INSERT INTO outcome_batches (model, state, received_at, expires_at) "
        "VALUES (?, 'open', ?, ?) RETURNING id"
    )
    expires_at = clock.now() + clock.microseconds(_OPEN_TIMEOUT_SECONDS)
    batch_id: int = scalar(connection, sql, model, received_at, expires_at)
    return batch_id


def batches(connection: sa.Connection, model: str | None = None) -> list[StagedBatch]:
    """Those of one model, or of all. Mostly there are none."""
    rows = execute(connection, f"SELECT {', '.join(StagedBatch._fields)} FROM outcome_batches")
    return [batch for batch in map(StagedBatch._make, rows) if model in (None, batch.model)]


def batch_state(connection: sa.Connection, batch_id: int) -> BatchState | None:
    sql = "SELECT state FROM outcome_batches WHERE id = ?"
    state: BatchState | None = scalar(connection, sql, batch_id)
    return state


def decide_batch(connection: sa.Connection, batch_id: int, state: BatchState) -> None:
    """The first decision stands."""
    sql = "UPDATE outcome_batches SET state = ? WHERE id = ? AND state = 'open'"
    execute(connection, sql, state, batch_id)


def close_batch(connection: sa.Connection, batch_id: int) -> None:
    execute(connection, "DELETE FROM outcome_batches WHERE id = ?", batch_id)


def add(connection: sa.Connection, batch_id: int, rows: Sequence[tuple[bytes, str]]) -> None:
    """Each row is a key, and a label as JSON."""
    for table, values in values_table(connection, ("bytes", "json"), rows):
        sql = "INSERT INTO staged_outcomes (batch_id, id_key, label) SELECT ?, column1, column2"
        execute(connection, f"{sql} FROM {table}", batch_id, *values)


def find(connection: sa.Connection, batch_id: int, keys: Sequence[bytes]) -> Rows:
    """A batch's `id_key` and `label` for those of the keys that it has."""
    query = "SELECT id_key, label FROM staged_outcomes WHERE batch_id = ? AND id_key "
    tests = in_clause(connection, "bytes", keys)
    return concatenate(
        [
            fetch_columns(connection, _TYPES, query + clause, batch_id, *part)
            for clause, part in tests
        ]
    )


def page_after(connection: sa.Connection, batch_id: int, after: bytes, limit: int) -> Rows:
    query = (
        "SELECT id_key, label FROM staged_outcomes WHERE batch_id = ? AND id_key > ? "
        "ORDER BY id_key LIMIT ?"
    )
    return fetch_columns(connection, _TYPES, query, batch_id, after, limit)


def remove(connection: sa.Connection, batch_id: int, keys: Sequence[bytes]) -> None:
    for clause, values in in_clause(connection, "bytes", keys):
        sql = f"DELETE FROM staged_outcomes WHERE batch_id = ? AND id_key {clause}"
        execute(connection, sql, batch_id, *values)
