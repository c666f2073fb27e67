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
    values_table,
)
from chartwise_service.infrastructure.database.tables import outcome_batches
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
    expires_at = clock.now() + clock.microseconds(_OPEN_TIMEOUT_SECONDS)
    statement = outcome_batches.insert().values(
        model=model, state="open", received_at=received_at, expires_at=expires_at
    )
    batch_id: int = connection.execute(statement.returning(outcome_batches.c.id)).scalar_one()
    return batch_id


def batches(connection: sa.Connection, model: str | None = None) -> list[StagedBatch]:
    """Those of one model, or of all. Mostly there are none."""
    rows = connection.execute(outcome_batches.select())
    return [StagedBatch(**row) for row in rows.mappings() if model in (None, row["model"])]


def batch_state(connection: sa.Connection, batch_id: int) -> BatchState | None:
    query = sa.select(outcome_batches.c.state).filter_by(id=batch_id)
    state: BatchState | None = connection.scalar(query)
    return state


def decide_batch(connection: sa.Connection, batch_id: int, state: BatchState) -> None:
    """The first decision stands."""
    undecided = outcome_batches.update().filter_by(id=batch_id, state="open")
    connection.execute(undecided.values(state=state))


def close_batch(connection: sa.Connection, batch_id: int) -> None:
    connection.execute(outcome_batches.delete().filter_by(id=batch_id))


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
