"""Copying the database's rows, and listing the objects that they own."""

import hashlib
from collections import defaultdict
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from chartwise_service.infrastructure.database.tables import jobs, metadata, models, trash, versions
from chartwise_service.infrastructure.object_store import ObjectStore
from chartwise_service.training.store import UNFINISHED, Task


class Owned(NamedTuple):
    key: str
    digest: str | None
    title: str

    def read(self, objects: ObjectStore) -> bytes | None:
        """The object, or None if it is missing or damaged."""
        data = objects.get(self.key)
        is_whole = data is not None and self.digest in (None, hashlib.sha256(data).hexdigest())
        return data if is_whole else None


def owned_objects(connection: sa.Connection) -> list[Owned]:
    """Uploads come first, as they are the soonest to go."""
    owned = []
    for job in connection.execute(jobs.select().where(jobs.c.state.in_(UNFINISHED))):
        key = msgspec.json.decode(job.task, type=Task).upload_key
        owned.append(Owned(key, None, f"The upload of job {job.id}"))
    columns = (versions.c.artifact_key, versions.c.digest, versions.c.version, versions.c.model)
    for key, digest, number, model in connection.execute(sa.select(*columns).order_by("id")):
        owned.append(Owned(key, digest, f"The artifact of version {number} of '{model}'"))
    return owned


def keys_in_trash(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(trash.c.key)))


def take_from_trash(connection: sa.Connection, keys: set[str]) -> None:
    for key in keys & keys_in_trash(connection):
        connection.execute(trash.delete().filter_by(key=key))


def highest_claims(objects: ObjectStore) -> dict[str, int]:
    """The last version number that the store has seen for each model."""
    highest: dict[str, int] = defaultdict(int)
    for key in objects.keys("numbers"):
        _, name, number = key.split("/")
        highest[name] = max(highest[name], int(number))
    return dict(highest)


def retire_numbers(connection: sa.Connection, claims: dict[str, int], skip: int) -> list[str]:
    """Pass over the numbers used since a backup. Return the models for which that is a guess."""
    guessed = []
    for name, last in connection.execute(sa.select(models.c.name, models.c.last_version)).all():
        if claims.get(name, 0) < last and skip:
            guessed.append(name)
            last += skip
        last = max(last, claims.get(name, 0))
        connection.execute(models.update().filter_by(name=name).values(last_version=last))
    return guessed


_BATCH_ROWS = 2_000
_SEQUENCES = sa.table("sqlite_sequence", sa.column("name"), sa.column("seq"))


def replace_rows(source: sa.Connection, target: sa.Connection) -> None:
    # The trash describes one object store, so it stays with that store's database.
    tables = [table for table in metadata.sorted_tables if table is not trash]
    for table in reversed(tables):
        target.execute(table.delete())
    for table in tables:
        rows = source.execute(table.select().execution_options(yield_per=_BATCH_ROWS))
        for batch in rows.partitions():
            target.execute(table.insert(), [row._asdict() for row in batch])
        if (column := table.autoincrement_column) is not None:
            # Records may still name a deleted version, so no id that either side used comes again.
            _set_last_id(target, column, max(_last_id(each, column) for each in (source, target)))


def _last_id(connection: sa.Connection, column: sa.Column[int]) -> int:
    if connection.dialect.name == "sqlite":
        query = sa.select(_SEQUENCES.c.seq).where(_SEQUENCES.c.name == column.table.name)
    else:
        query = sa.select(sa.func.pg_sequence_last_value(_sequence_of(column)))
    return connection.scalar(query) or 0


def _set_last_id(connection: sa.Connection, column: sa.Column[int], last: int) -> None:
    if connection.dialect.name == "sqlite":
        connection.execute(_SEQUENCES.delete().where(_SEQUENCES.c.name == column.table.name))
        connection.execute(_SEQUENCES.insert().values(name=column.table.name, seq=last))
    elif last:
        connection.execute(sa.select(sa.func.setval(_sequence_of(column), last)))


def _sequence_of(column: sa.Column[int]) -> sa.Function[str]:
    return sa.func.pg_get_serial_sequence(column.table.name, column.name)
