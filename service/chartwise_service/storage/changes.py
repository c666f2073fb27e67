"""Changing the registry. Every change starts from `lock_model`, in a write transaction."""

import time
import uuid

import msgspec
import sqlalchemy as sa

from chartwise_service.names import PRODUCTION
from chartwise_service.storage.database import upsert
from chartwise_service.storage.objects import Objects
from chartwise_service.storage.records import Draft, Entry, ModelIndex
from chartwise_service.storage.registry import model_index
from chartwise_service.storage.schema import (
    alias_moves,
    aliases,
    jobs,
    models,
    monitoring_settings,
    versions,
)
from chartwise_service.storage.trash import adopt, discard


def lock_model(connection: sa.Connection, name: str) -> ModelIndex:
    """Hold off other changes to the model, tell the replicas, and return its present state."""
    revision = uuid.uuid4().hex
    connection.execute(
        upsert(connection, models)
        .values(name=name, last_version=0, revision=revision)
        .on_conflict_do_update(index_elements=["name"], set_={"revision": revision})
    )
    return model_index(connection, name)


def add_version(
    connection: sa.Connection, objects: Objects, index: ModelIndex, draft: Draft
) -> int:
    adopt(connection, draft.artifact.key)
    this_model = models.c.name == index.name
    last = connection.execute(sa.select(models.c.last_version).where(this_model)).scalar_one()
    number: int = last + 1
    # The object store remembers the numbers that a database restored from a backup has forgotten.
    while not objects.claim(f"numbers/{index.name}/{number}"):
        number += 1
    connection.execute(models.update().where(this_model).values(last_version=number))
    connection.execute(
        versions.insert().values(
            model=index.name,
            version=number,
            created_at=time.time(),
            digest=draft.artifact.digest,
            artifact_key=draft.artifact.key,
            artifact_bytes=draft.artifact.size,
            facts=msgspec.json.encode(draft.facts).decode(),
            summary=draft.summary.decode(),
        )
    )
    if not index.entries:
        move_alias(connection, index, PRODUCTION, number)
    return number


def move_alias(
    connection: sa.Connection,
    index: ModelIndex,
    alias: str,
    version: int | None,
    *,
    forced: bool = False,
) -> None:
    """Point an alias at a version, or remove it, and add the move to its history."""
    row = {"model": index.name, "alias": alias, "version": version}
    connection.execute(aliases.delete().filter_by(model=index.name, alias=alias))
    if version is not None:
        connection.execute(aliases.insert().values(row))
    connection.execute(
        alias_moves.insert().values(
            **row, previous=index.aliases.get(alias), forced=forced, moved_at=time.time()
        )
    )


def remove_version(connection: sa.Connection, index: ModelIndex, entry: Entry) -> None:
    for alias in index.aliases_of(entry.version):
        move_alias(connection, index, alias, None, forced=True)
    connection.execute(versions.delete().filter_by(id=entry.id))
    # Its job holds the idempotency key, which must not answer with a version that is gone.
    connection.execute(jobs.delete().filter_by(model=entry.model, version=entry.version))
    discard(connection, entry.artifact.key)


def remove_model(connection: sa.Connection, index: ModelIndex) -> None:
    for entry in index.entries.values():
        remove_version(connection, index, entry)
    connection.execute(alias_moves.delete().filter_by(model=index.name))
    connection.execute(monitoring_settings.delete().filter_by(model=index.name))
