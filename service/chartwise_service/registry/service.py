"""Looking up, adding, promoting, exporting and deleting models and versions."""

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import msgspec
import sqlalchemy as sa

from chartwise import Model
from chartwise.data.table import column_label
from chartwise.errors import message, option_ref, quoted
from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.errors import Conflict, PreconditionFailed
from chartwise_service.infrastructure.logs import log
from chartwise_service.infrastructure.names import Ref, check_alias, check_name
from chartwise_service.infrastructure.object_store import ObjectStore
from chartwise_service.infrastructure.trash import empty_trash
from chartwise_service.registry import store
from chartwise_service.registry.artifacts import BrokenVersion, read_artifact, store_model
from chartwise_service.registry.cache import ModelCache
from chartwise_service.registry.catalog import Catalog
from chartwise_service.registry.records import (
    AliasMove,
    Entry,
    Facts,
    ListedVersion,
    ModelIndex,
    ModelInfo,
    Version,
)

T = TypeVar("T")


class Page(msgspec.Struct, Generic[T]):
    """Part of a list. Send `next` as `cursor` for the next part; it is null after the last."""

    items: list[T]
    next: str | None


class Versions:
    """Every call blocks. `on_delete` runs within the transaction that deletes a model."""

    def __init__(
        self,
        database: Database,
        objects: ObjectStore,
        catalog: Catalog,
        on_delete: Callable[[sa.Connection, str], None],
    ) -> None:
        self._database, self._objects, self._catalog = database, objects, catalog
        self._on_delete = on_delete

    def list_models(self, after: str, limit: int) -> Page[ModelInfo]:
        with self._database.read() as connection:
            found = store.list_models(connection, after, limit + 1)
        return _page(found, limit, lambda info: info.model)

    def model(self, name: str) -> ModelInfo:
        with self._reading(name) as (_, index):
            return store.model_info(index)

    def list_versions(self, name: str, after: int, limit: int) -> Page[ListedVersion]:
        with self._reading(name) as (connection, index):
            found = store.list_versions(connection, index, after, limit + 1)
        return _page(found, limit, lambda listed: listed.version)

    def version(self, name: str, ref: Ref) -> Version:
        with self._reading(name) as (connection, index):
            return store.version(connection, index, index.resolve(ref))

    def entry(self, name: str, ref: Ref) -> Entry:
        with self._reading(name) as (_, index):
            return index.resolve(ref)

    def alias_history(self, name: str, alias: str, after: int, limit: int) -> Page[AliasMove]:
        with self._reading(name) as (connection, index):
            found = store.alias_history(connection, name, check_alias(alias), after, limit + 1)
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
            return store.add_version(connection, self._objects, index, draft)

    def delete_version(self, name: str, ref: Ref, *, force: bool) -> None:
        with self._catalog.change(name) as (connection, index):
            entry = index.resolve(ref)
            if (aliases := index.aliases_of(entry.version)) and not force:
                raise _in_use(f"Version {entry.version} of '{name}'", aliases)
            if len(index.entries) == 1:
                store.remove_model(connection, index)
            else:
                store.remove_version(connection, index, entry)
        log.info("version deleted", model=name, version=entry.version)
        empty_trash(self._database, self._objects)

    def delete_model(self, name: str, *, force: bool) -> None:
        with self._catalog.change(name) as (connection, index):
            index.require_model()
            if index.aliases and not force:
                raise _in_use(f"Model '{name}'", tuple(index.aliases))
            store.remove_model(connection, index)
            self._on_delete(connection, name)
        log.info("model deleted", model=name)
        empty_trash(self._database, self._objects)

    @contextmanager
    def _reading(self, name: str) -> Iterator[tuple[sa.Connection, ModelIndex]]:
        with self._database.read() as connection:
            index = store.model_index(connection, check_name(name))
            index.require_model()
            yield connection, index


def _page(found: list[T], limit: int, cursor_of: Callable[[T], object]) -> Page[T]:
    return Page(found[:limit], str(cursor_of(found[limit - 1])) if len(found) > limit else None)


def _in_use(subject: str, aliases: tuple[str, ...]) -> Conflict:
    return Conflict(
        message(
            "{} is in use as {}; move or remove the alias, or say `force=true`.",
            subject,
            quoted(aliases),
        ),
        "alias_in_use",
    )


_MAX_NAMED_CHANGES = 8
Expected = Collection[str] | None
"""The version numbers, as text, that the caller believes the alias to have. "*" is any."""


class Alias(msgspec.Struct, frozen=True):
    """A movable name for a version."""

    model: str
    alias: str
    version: int


class Aliases:
    """An alias moves only to a version that loads, and that its callers can use."""

    def __init__(self, catalog: Catalog, cache: ModelCache) -> None:
        self._catalog, self._cache = catalog, cache

    def get(self, name: str, alias: str) -> Alias:
        index = self._catalog.refresh_model(check_name(name))
        return Alias(name, alias, index.resolve(check_alias(alias)).version)

    async def promote(
        self, name: str, alias: str, ref: Ref, *, force: bool, expected: Expected
    ) -> Alias:
        check_alias(alias)
        index = await asyncio.to_thread(self._catalog.refresh_model, check_name(name))
        entry = index.resolve(ref)
        try:
            # A copy in memory would not show that other replicas, or a restart, can load it.
            await self._cache.load(entry)
        except BrokenVersion as error:
            raise Conflict(str(error), error.code) from error
        await asyncio.to_thread(self._move, entry, alias, force, expected)
        return Alias(name, alias, entry.version)

    def remove(self, name: str, alias: str, *, expected: Expected) -> None:
        with self._catalog.change(name) as (connection, index):
            index.resolve(check_alias(alias))
            _check_expected(index, alias, expected)
            store.move_alias(connection, index, alias, None)
        log.info("alias removed", model=name, alias=alias)

    def _move(self, entry: Entry, alias: str, force: bool, expected: Expected) -> None:
        with self._catalog.change(entry.model) as (connection, index):
            index.resolve(entry.version)
            _check_expected(index, alias, expected)
            current = index.find(alias)
            if current == entry:
                return
            if current is not None and not force:
                old, new = (store.facts(connection, each) for each in (current, entry))
                if differences := "; ".join(_differences(old, new)):
                    raise Conflict(
                        message(
                            "Version {} would break callers of '{}' (version {}): {}. "
                            "Send {} to promote it anyway.",
                            entry.version,
                            alias,
                            current.version,
                            differences,
                            option_ref("force", "true", '"force": true'),
                        ),
                        "incompatible_version",
                    )
            store.move_alias(connection, index, alias, entry.version, forced=force)
        log.info("alias moved", model=entry.model, alias=alias, version=entry.version)


def _check_expected(index: ModelIndex, alias: str, expected: Expected) -> None:
    current = index.aliases.get(alias)
    if expected is not None and (current is None or not {"*", str(current)} & set(expected)):
        state = "does not exist" if current is None else f"is at version {current}"
        raise PreconditionFailed(f"The alias '{alias}' {state}, which is not what If-Match says.")


def _cell_types(facts: Facts) -> list[str]:
    """What callers send in each column, which for a part is a number too."""
    if facts.schema is None:
        return ["number"] * facts.n_features
    return ["number" if column.type == "part" else column.type for column in facts.schema]


def _unnamed_classes(facts: Facts) -> tuple[object, ...] | None:
    """The class of each column of an external model, if only its place tells them apart."""
    if facts.kind != "external" or facts.features is not None:
        return None
    usual = (facts.positive,) if facts.n_features == 1 else facts.classes
    return tuple(facts.spec["classes"] or usual or ())


def _differences(old: Facts, new: Facts) -> Iterator[str]:
    if old.features is not None and new.features is not None:
        before, after = set(old.features), set(new.features)
        if after - before:
            yield f"it adds the columns {quoted(sorted(after - before))}"
        if before - after:
            yield f"it drops the columns {quoted(sorted(before - after))}"
        if before == after and old.features != new.features:
            yield "its columns are in another order, which matters to rows sent as lists"
    elif old.n_features != new.n_features:
        yield f"it takes {new.n_features} columns, not {old.n_features}"
    elif old.features != new.features:
        yield "only one of the two matches columns by name"
    if old.features == new.features and old.n_features == new.n_features:
        pairs = zip(_cell_types(old), _cell_types(new), strict=True)
        changed = [(at, was, now) for at, (was, now) in enumerate(pairs) if was != now]
        for at, was, now in changed[:_MAX_NAMED_CHANGES]:
            yield f"it takes a {now} in the column {column_label(at, new.features)}, not a {was}"
    old_order, new_order = _unnamed_classes(old), _unnamed_classes(new)
    both_predict = "predict" in old.operations and "predict" in new.operations
    if both_predict and bool(old.classes) != bool(new.classes):
        yield "it predicts " + ("classes, not a number" if new.classes else "a number, not classes")
    # As JSON, because true and 1 are equal in Python.
    elif msgspec.json.encode(old.classes) != msgspec.json.encode(new.classes):
        yield f"its classes are [{quoted(new.classes or ())}], not [{quoted(old.classes or ())}]"
    elif old.positive != new.positive:
        yield f"its positive class is {quoted([new.positive])}, not {quoted([old.positive])}"
    elif old_order and new_order and old_order != new_order:
        yield f"its columns are the classes [{quoted(new_order)}], not [{quoted(old_order)}]"
    if old.operations != new.operations:
        yield f"it offers {quoted(new.operations)}, not {quoted(old.operations)}"
