"""Each version's stream of predictions, with its monitor's stored state and settings.

`recording_state`, `extend` and `save` run in every commit of predictions or outcomes, so they
bypass SQLAlchemy.
"""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

import msgspec
import sqlalchemy as sa
from msgspec import Meta

from chartwise_service.infrastructure.database.bulk import execute
from chartwise_service.infrastructure.database.engine import upsert
from chartwise_service.infrastructure.database.tables import (
    monitoring_settings,
    streams,
    versions,
    watches,
)

_DAY = 86_400.0
_CENTURY = 36_500 * _DAY


class Stream(NamedTuple):
    version_id: int
    model: str
    version: int | None
    """None once the version is deleted."""
    last_at: int
    due_at: int
    """When its monitor next has work to do."""


def list_streams(connection: sa.Connection, **columns: object) -> list[Stream]:
    ours = streams.c
    query = sa.select(ours.version_id, ours.model, versions.c.version, ours.last_at, ours.due_at)
    query = query.outerjoin(versions, versions.c.id == ours.version_id)
    query = query.where(*(ours[name] == value for name, value in columns.items()))
    return [Stream(*row) for row in connection.execute(query)]


def last_recorded_at(
    connection: sa.Connection, version_id: int, model: str, version: int
) -> int | None:
    """When a version last recorded, 0 if it never has, or None if it is deleted."""
    return recording_state(connection, version_id, model, version)[0]


def recording_state(
    connection: sa.Connection, version_id: int, model: str, version: int
) -> tuple[int | None, bool | None]:
    """`last_recorded_at`, and whether the model stores inputs. A second query would cost more."""
    sql = (
        "SELECT coalesce(last_at, 0), store_inputs FROM versions "
        "LEFT JOIN streams ON version_id = id "
        "LEFT JOIN monitoring_settings AS settings ON settings.model = versions.model "
        "WHERE id = ? AND versions.model = ? AND version = ?"
    )
    rows = execute(connection, sql, version_id, model, version).fetchall()
    return rows[0] if rows else (None, None)


def extend(connection: sa.Connection, version_id: int, model: str, last_at: int, due: int) -> None:
    sql = (
        "INSERT INTO streams (version_id, model, last_at, due_at) VALUES (?, ?, ?, ?) "
        "ON CONFLICT (version_id) DO UPDATE SET last_at = excluded.last_at, due_at = CASE "
        "WHEN streams.due_at < excluded.due_at THEN streams.due_at ELSE excluded.due_at END"
    )
    execute(connection, sql, version_id, model, last_at, due)


def states(connection: sa.Connection, version_ids: Iterable[int]) -> dict[int, str]:
    query = watches.select().where(watches.c.version_id.in_(version_ids))
    return {row.version_id: row.state for row in connection.execute(query)}


def save(connection: sa.Connection, version_id: int, state: str, due_at: int) -> None:
    sql = (
        "INSERT INTO watches (version_id, state) VALUES (?, ?) "
        "ON CONFLICT (version_id) DO UPDATE SET state = excluded.state"
    )
    execute(connection, sql, version_id, state)
    execute(connection, "UPDATE streams SET due_at = ? WHERE version_id = ?", due_at, version_id)


def remove(connection: sa.Connection, version_id: int) -> None:
    for table in (watches, streams):
        connection.execute(table.delete().filter_by(version_id=version_id))


def mark_due(connection: sa.Connection, model: str, now: int) -> None:
    idle = streams.update().where(streams.c.model == model, streams.c.due_at > now)
    connection.execute(idle.values(due_at=now))


class MonitoringSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A model's settings. Times are in seconds. What a request leaves out stays as it is."""

    outcome_wait: Annotated[
        float, Meta(ge=0, le=_CENTURY, description="How long the alarm waits for an outcome.")
    ] = 14 * _DAY
    window: Annotated[
        float, Meta(gt=0, le=_CENTURY, description="How far back the gauges look.")
    ] = 30 * _DAY
    retention: Annotated[
        Annotated[float, Meta(gt=0, le=_CENTURY)] | None,
        Meta(description="The age at which records are deleted. With null, they are kept."),
    ] = None
    store_inputs: Annotated[
        bool, Meta(description="Whether new records hold their rows too, for the log to export.")
    ] = False


def load_settings(connection: sa.Connection, model: str) -> MonitoringSettings:
    row = connection.execute(monitoring_settings.select().filter_by(model=model)).first()
    if row is None:
        return MonitoringSettings()
    return MonitoringSettings(row.outcome_wait, row.window, row.retention, bool(row.store_inputs))


def save_settings(connection: sa.Connection, model: str, settings: MonitoringSettings) -> None:
    values = msgspec.structs.asdict(settings)
    statement = upsert(connection, monitoring_settings).values(model=model, **values)
    connection.execute(statement.on_conflict_do_update(index_elements=["model"], set_=values))
