"""Each version's traffic as counts by column and bin, for periods that lengthen as they age."""

import uuid
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import numpy as np
import sqlalchemy as sa

from chartwise.drift import N_BINS, Counts, Reference
from chartwise_service.infrastructure.database.tables import (
    column_counts,
    column_references,
    monitoring_settings,
    versions,
)

_COUNTS = column_counts.c


class Period(NamedTuple):
    """A stored row, without its cells. It never changes: a merge gives a new key."""

    key: str
    first_at: int
    last_at: int
    n_rows: int


class CountedVersion(NamedTuple):
    id: int
    model: str | None
    """None once the version is deleted."""
    version: int | None
    first_at: int | None
    """None if it has no counts left."""
    last_at: int | None
    window: float | None
    retention: float | None


def counted_versions(connection: sa.Connection) -> list[CountedVersion]:
    version_id, settings = column_references.c.version_id, monitoring_settings.c
    ends = (
        sa.select(end).where(_COUNTS.version_id == version_id).scalar_subquery()
        for end in (sa.func.min(_COUNTS.first_at), sa.func.max(_COUNTS.last_at))
    )
    query = (
        sa.select(version_id, versions.c.model, versions.c.version, *ends)
        .add_columns(settings.window, settings.retention)
        .select_from(column_references)
        .outerjoin(versions, versions.c.id == version_id)
        .outerjoin(monitoring_settings, settings.model == versions.c.model)
    )
    return [CountedVersion(*row) for row in connection.execute(query)]


def has_reference(connection: sa.Connection, version_id: int) -> bool:
    query = sa.select(column_references.c.version_id).filter_by(version_id=version_id)
    return connection.scalar(query) is not None


def save_reference(connection: sa.Connection, version_id: int, reference: Reference) -> None:
    connection.execute(
        column_references.insert().values(
            version_id=version_id,
            names=msgspec.json.encode(reference.names).decode(),
            shares=reference.shares.astype("<f8").tobytes(),
            effective_rows=reference.effective_rows.astype("<f8").tobytes(),
        )
    )


def load_reference(connection: sa.Connection, version_id: int) -> Reference:
    row = connection.execute(column_references.select().filter_by(version_id=version_id)).one()
    return Reference(
        msgspec.json.decode(row.names, type=tuple[str, ...]),
        np.frombuffer(row.shares, "<f8").reshape(-1, N_BINS),
        np.frombuffer(row.effective_rows, "<f8"),
    )


def periods(connection: sa.Connection, version_id: int) -> list[Period]:
    """The latest first."""
    query = sa.select(*(_COUNTS[name] for name in Period._fields)).filter_by(version_id=version_id)
    return [Period(*row) for row in connection.execute(query.order_by(_COUNTS.first_at.desc()))]


def total(connection: sa.Connection, chosen: Iterable[Period]) -> Counts:
    """The sum of at least one period. They are read one by one, as each may be large."""
    query = sa.select(_COUNTS.cells, _COUNTS.n_rows, _COUNTS.squared_weights)
    query = query.where(_COUNTS.key == sa.bindparam("key"))
    counts = Counts(np.zeros((1, N_BINS)), 0, 0.0)
    for period in chosen:
        cells, *sizes = connection.execute(query, {"key": period.key}).one()
        counts += Counts(np.frombuffer(cells, "<f4").reshape(-1, N_BINS), *sizes)
    return counts


def insert(
    connection: sa.Connection, version_id: int, first_at: int, last_at: int, counts: Counts
) -> None:
    connection.execute(
        column_counts.insert(),
        {
            "key": uuid.uuid4().hex,
            "version_id": version_id,
            "first_at": first_at,
            "last_at": last_at,
            "n_rows": counts.n_rows,
            "squared_weights": counts.squared_weights,
            "cells": counts.cells.astype("<f4").tobytes(),
        },
    )


def merge(connection: sa.Connection, version_id: int, chosen: list[Period]) -> None:
    counts = total(connection, chosen)
    connection.execute(column_counts.delete().where(_COUNTS.key.in_(each.key for each in chosen)))
    first_at, last_at = min(each.first_at for each in chosen), max(each.last_at for each in chosen)
    insert(connection, version_id, first_at, last_at, counts)


def delete_before(connection: sa.Connection, version_id: int, time: int) -> None:
    """Every period that holds an earlier row."""
    old = column_counts.delete().where(_COUNTS.version_id == version_id, _COUNTS.first_at < time)
    connection.execute(old)


def remove(connection: sa.Connection, version_id: int) -> None:
    for table in (column_counts, column_references):
        connection.execute(table.delete().filter_by(version_id=version_id))
