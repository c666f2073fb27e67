"""Looking up, adding, exporting and deleting models and versions. Every call blocks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import msgspec
import sqlalchemy as sa

from chartwise import Model
from chartwise.errors import quoted
from chartwise_service.errors import Conflict
from chartwise_service.logs import log
from chartwise_service.names import Ref, check_alias, check_name
from chartwise_service.storage import changes, queue, registry
from chartwise_service.storage.database import Database
from chartwise_service.storage.objects import Objects
from chartwise_service.storage.records import (
    AliasMove,
    Entry,
    ListedVersion,
    ModelIndex,
    ModelInfo,
    Version,
)
from chartwise_service.storage.trash import empty_trash
from chartwise_service.usecases.artifacts import read_artifact, store_model
from chartwise_service.usecases.catalog import Catalog

T = TypeVar("T")


class Page(msgspec.Struct, Generic[T]):
    """Part of a list. Send `next` as `cursor` for the next part; it is null after the last."""

    items: list[T]
    next: str | None


class Versions:
    def __init__(self, database: Database, objects: Objects, catalog: Catalog) -> None:
        self._database, self._objects, self._catalog = database, objects, catalog

    def list_models(self, after: str, limit: int) -> Page[ModelInfo]:
        with self._database.read() as connection:
            found = registry.list_models(connection, after, limit + 1)
        return _page(found, limit, lambda info: info.model)

    def model(self, name: str) -> ModelInfo:
        with self._reading(name) as (_, index):
            return registry.model_info(index)

    def list_versions(self, name: str, after: int, limit: int) -> Page[ListedVersion]:
        with self._reading(name) as (connection, index):
            found = registry.list_versions(connection, index, after, limit + 1)
        return _page(found, limit, lambda listed: listed.version)

    def version(self, name: str, ref: Ref) -> Version:
        with self._reading(name) as (connection, index):
            return registry.version(connection, index, index.resolve(ref))

    def entry(self, name: str, ref: Ref) -> Entry:
        with self._reading(name) as (_, index):
            return index.resolve(ref)

    def alias_history(self, name: str, alias: str, after: int, limit: int) -> Page[AliasMove]:
        with self._reading(name) as (connection, index):
            found = registry.alias_history(connection, name, check_alias(alias), after, limit + 1)
        if not found and not after:
            index.resolve(alias)
        return _page(found, limit, lambda move: move.sequence)

    def export(self, name: str, ref: Ref) -> tuple[Entry, bytes]:
        entry = self.entry(name, ref)
        return entry, read_artifact(self._objects, entry)

    def add(self, name: str, model: Model, description: str) -> int:
        """Publish a model that is already fitted, and return its number."""
        draft = store_model(self._database, self._objects, model, description)
        with self._catalog.change(name) as (connection, index):
            return changes.add_version(connection, self._objects, index, draft)

    def delete_version(self, name: str, ref: Ref, *, force: bool) -> None:
        with self._catalog.change(name) as (connection, index):
            entry = index.resolve(ref)
            if (aliases := index.aliases_of(entry.version)) and not force:
                raise _in_use(f"Version {entry.version} of '{name}'", aliases)
            if len(index.entries) == 1:
                changes.remove_model(connection, index)
            else:
                changes.remove_version(connection, index, entry)
        log.info("version deleted", model=name, version=entry.version)
        empty_trash(self._database, self._objects)

    def delete_model(self, name: str, *, force: bool) -> None:
        with self._catalog.change(name) as (connection, index):
            index.require_model()
            if index.aliases and not force:
                raise _in_use(f"Model '{name}'", tuple(index.aliases))
            changes.remove_model(connection, index)
            # Left to run, they would bring the model back.
            for job in queue.unfinished(connection, name):
                queue.cancel(connection, job)
        log.info("model deleted", model=name)
        empty_trash(self._database, self._objects)

    @contextmanager
    def _reading(self, name: str) -> Iterator[tuple[sa.Connection, ModelIndex]]:
        with self._database.read() as connection:
            index = registry.model_index(connection, check_name(name))
            index.require_model()
            yield connection, index


def _page(found: list[T], limit: int, cursor_of: Callable[[T], object]) -> Page[T]:
    return Page(found[:limit], str(cursor_of(found[limit - 1])) if len(found) > limit else None)


def _in_use(subject: str, aliases: tuple[str, ...]) -> Conflict:
    return Conflict(
        f"{subject} is in use as {quoted(aliases)}; move or remove the alias, or say force=true.",
        "alias_in_use",
    )
