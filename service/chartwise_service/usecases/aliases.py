"""Promotion: moving an alias only to a version that loads, and that its callers can use."""

import asyncio
from collections.abc import Collection, Iterator

import msgspec

from chartwise.data.table import column_label
from chartwise.errors import quoted
from chartwise_service.errors import Conflict, PreconditionFailed
from chartwise_service.logs import log
from chartwise_service.names import Ref, check_alias, check_name
from chartwise_service.storage import changes, registry
from chartwise_service.storage.records import Entry, Facts, ModelIndex
from chartwise_service.usecases.artifacts import BrokenVersion
from chartwise_service.usecases.cache import ModelCache
from chartwise_service.usecases.catalog import Catalog

_MAX_NAMED_CHANGES = 8
Expected = Collection[str] | None
"""The version numbers, as text, that the caller believes the alias to have. "*" is any."""


class Alias(msgspec.Struct, frozen=True):
    """A movable name for a version."""

    model: str
    alias: str
    version: int


class Aliases:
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
            changes.move_alias(connection, index, alias, None)
        log.info("alias removed", model=name, alias=alias)

    def _move(self, entry: Entry, alias: str, force: bool, expected: Expected) -> None:
        with self._catalog.change(entry.model) as (connection, index):
            index.resolve(entry.version)
            _check_expected(index, alias, expected)
            current = index.find(alias)
            if current == entry:
                return
            if current is not None and not force:
                old, new = (registry.facts(connection, each) for each in (current, entry))
                if differences := "; ".join(_differences(old, new)):
                    raise Conflict(
                        f"Version {entry.version} would break callers of '{alias}' "
                        f"(version {current.version}): {differences}. "
                        'Send "force": true to promote it anyway.',
                        "incompatible_version",
                    )
            changes.move_alias(connection, index, alias, entry.version, forced=force)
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
    # As JSON, because true and 1 are equal in Python.
    if msgspec.json.encode(old.classes) != msgspec.json.encode(new.classes):
        yield f"its classes are [{quoted(new.classes or ())}], not [{quoted(old.classes or ())}]"
    elif old.positive != new.positive:
        yield f"its positive class is {quoted([new.positive])}, not {quoted([old.positive])}"
    if old.operations != new.operations:
        yield f"it offers {quoted(new.operations)}, not {quoted(old.operations)}"
