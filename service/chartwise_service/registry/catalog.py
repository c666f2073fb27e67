"""This replica's copy of which versions and aliases exist, so that no prediction reads SQL."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.names import Ref, check_name
from chartwise_service.registry import store
from chartwise_service.registry.records import Entry, ModelIndex


class Catalog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._indexes: dict[str, ModelIndex] = {}
        # Held from reading to storing, or a slow reader could put back an older state.
        self._refreshing = threading.Lock()

    async def resolve(self, name: str, ref: Ref) -> Entry:
        if entry := self.find(name, ref):
            return entry
        # Another replica may have made it a moment ago.
        index = await asyncio.to_thread(self.refresh_model, check_name(name))
        return index.resolve(ref)

    async def index(self, name: str) -> ModelIndex:
        known = self._indexes.get(name)
        return known or await asyncio.to_thread(self.refresh_model, check_name(name))

    def find(self, name: str, ref: Ref) -> Entry | None:
        index = self._indexes.get(name)
        return None if index is None else index.find(ref)

    def indexes(self) -> list[ModelIndex]:
        return list(self._indexes.values())

    def aliased(self) -> set[Entry]:
        return {
            index.entries[version] for index in self.indexes() for version in index.aliases.values()
        }

    @contextmanager
    def change(self, name: str) -> Iterator[tuple[sa.Connection, ModelIndex]]:
        """A transaction on one model. This replica serves the result as soon as it commits."""
        with self._database.write() as connection:
            yield connection, store.lock_model(connection, check_name(name))
        self.refresh_model(name)

    def refresh_model(self, name: str) -> ModelIndex:
        with self._database.read() as connection, self._refreshing:
            return self._store(store.model_index(connection, name))

    def refresh(self) -> None:
        with self._database.read() as connection, self._refreshing:
            revisions = store.revisions(connection)
            for name in self._indexes.keys() - revisions.keys():
                del self._indexes[name]
            for name, revision in revisions.items():
                if name not in self._indexes or self._indexes[name].revision != revision:
                    self._store(store.model_index(connection, name))

    def _store(self, index: ModelIndex) -> ModelIndex:
        if index.entries:
            self._indexes[index.name] = index
        else:
            self._indexes.pop(index.name, None)
        return index
