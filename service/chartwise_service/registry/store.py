"""The registry's SQL. Every change starts from `lock_model`, in a write transaction."""

import time
import uuid
from collections import defaultdict
from typing import Any

import msgspec
import sqlalchemy as sa

from chartwise_service.infrastructure.database.engine import upsert
from chartwise_service.infrastructure.database.tables import (
    alias_moves,
    aliases,
    jobs,
    models,
    monitoring_settings,
    outbox,
    versions,
)
from chartwise_service.infrastructure.names import PRODUCTION
from chartwise_service.infrastructure.object_store import ObjectStore
from chartwise_service.infrastructure.trash import adopt, discard
from chartwise_service.registry.records import (
    AliasMove,
    Draft,
    Entry,
    Facts,
    ListedVersion,
    ModelIndex,
    ModelInfo,
    StoredArtifact,
    Version,
    as_time,
)

_LISTED = (versions.c.version, versions.c.created_at, versions.c.digest, versions.c.facts)


def revisions(connection: sa.Connection) -> dict[str, str]:
    """Each model that has a version, with a token that changes whenever the model does."""
    has_version = sa.exists().where(versions.c.model == models.c.name)
    rows = connection.execute(sa.select(models.c.name, models.c.revision).where(has_version))
    return {row.name: row.revision for row in rows}


def model_index(connection: sa.Connection, name: str) -> ModelIndex:
    revision = connection.scalar(sa.select(models.c.revision).where(models.c.name == name))
    artifact = (versions.c.artifact_key, versions.c.digest, versions.c.artifact_bytes)
    rows = connection.execute(
        sa.select(versions.c.id, versions.c.version, *artifact)
        .where(versions.c.model == name)
        .order_by(versions.c.version)
    )
    entries = {
        row.version: Entry(row.id, name, row.version, StoredArtifact(*row[2:])) for row in rows
    }
    return ModelIndex(name, revision, entries, _aliases(connection, [name])[name])


def model_info(index: ModelIndex) -> ModelInfo:
    index.require_model()
    return ModelInfo(index.name, max(index.entries), len(index.entries), index.aliases)


def list_models(connection: sa.Connection, after: str, limit: int) -> list[ModelInfo]:
    rows = connection.execute(
        sa.select(versions.c.model, sa.func.max(versions.c.version), sa.func.count())
        .where(versions.c.model > after)
        .group_by(versions.c.model)
        .order_by(versions.c.model)
        .limit(limit)
    ).all()
    by_model = _aliases(connection, [row.model for row in rows])
    return [ModelInfo(name, latest, count, by_model[name]) for name, latest, count in rows]


def list_versions(
    connection: sa.Connection, index: ModelIndex, after: int, limit: int
) -> list[ListedVersion]:
    rows = connection.execute(
        sa.select(*_LISTED)
        .where(versions.c.model == index.name, versions.c.version > after)
        .order_by(versions.c.version)
        .limit(limit)
    )
    return [ListedVersion(**_listed_fields(row, index)) for row in rows]


def version(connection: sa.Connection, index: ModelIndex, entry: Entry) -> Version:
    query = sa.select(*_LISTED, versions.c.summary).where(versions.c.id == entry.id)
    row = connection.execute(query).one()
    return Version(**_listed_fields(row, index), summary=msgspec.json.decode(row.summary))


def facts(connection: sa.Connection, entry: Entry) -> Facts:
    text = connection.execute(sa.select(versions.c.facts).where(versions.c.id == entry.id))
    return msgspec.json.decode(text.scalar_one(), type=Facts)


def facts_by_id(connection: sa.Connection, version_id: int) -> Facts | None:
    """None if the version has been deleted."""
    text = connection.scalar(sa.select(versions.c.facts).where(versions.c.id == version_id))
    return None if text is None else msgspec.json.decode(text, type=Facts)


def alias_history(
    connection: sa.Connection, name: str, alias: str, after: int, limit: int
) -> list[AliasMove]:
    moves = alias_moves.c
    rows = connection.execute(
        alias_moves.select()
        .where(moves.model == name, moves.alias == alias, moves.id > after)
        .order_by(moves.id)
        .limit(limit)
    )
    return [_move(row) for row in rows]


def latest_moves(
    connection: sa.Connection, name: str, version: int | None, limit: int
) -> list[tuple[str, AliasMove]]:
    """The moves of all a model's aliases, or those to and from one version, newest first."""
    moves = alias_moves.c
    query = alias_moves.select().where(moves.model == name).order_by(moves.id.desc()).limit(limit)
    if version is not None:
        query = query.where(sa.or_(moves.version == version, moves.previous == version))
    return [(row.alias, _move(row)) for row in connection.execute(query)]


def _move(row: sa.Row[*tuple[Any, ...]]) -> AliasMove:
    return AliasMove(row.id, row.previous, row.version, row.forced, as_time(row.moved_at))


def _aliases(connection: sa.Connection, names: list[str]) -> dict[str, dict[str, int]]:
    by_model: dict[str, dict[str, int]] = defaultdict(dict)
    query = aliases.select().where(aliases.c.model.in_(names)).order_by(aliases.c.alias)
    for row in connection.execute(query):
        by_model[row.model][row.alias] = row.version
    return by_model


def _listed_fields(row: sa.Row[*tuple[Any, ...]], index: ModelIndex) -> dict[str, Any]:
    return msgspec.structs.asdict(msgspec.json.decode(row.facts, type=Facts)) | {
        "model": index.name,
        "version": row.version,
        "created_at": as_time(row.created_at),
        "digest": row.digest,
        "aliases": index.aliases_of(row.version),
    }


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
    connection: sa.Connection, objects: ObjectStore, index: ModelIndex, draft: Draft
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
    connection.execute(outbox.delete().filter_by(model=index.name))
    connection.execute(alias_moves.delete().filter_by(model=index.name))
    connection.execute(monitoring_settings.delete().filter_by(model=index.name))
