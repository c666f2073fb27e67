"""Loaded models, keyed by digest and bounded by memory. Used from the event loop only."""

import asyncio
import gc
import sys
import time
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from types import FunctionType, ModuleType
from typing import NamedTuple

import numpy as np

from chartwise import Limits, Model
from chartwise_service.infrastructure.logs import log
from chartwise_service.infrastructure.names import Ref
from chartwise_service.infrastructure.object_store import ObjectStore
from chartwise_service.registry.artifacts import BrokenVersion, load_model
from chartwise_service.registry.catalog import Catalog
from chartwise_service.registry.records import Entry

_RETRY_SECONDS = 5.0


class _Failure(NamedTuple):
    detail: str
    retry_at: float


class LoadedVersion(NamedTuple):
    entry: Entry
    model: Model


class ModelCache:
    def __init__(
        self, catalog: Catalog, objects: ObjectStore, limits: Limits, capacity: int
    ) -> None:
        self._catalog = catalog
        self._objects, self._limits, self._capacity = objects, limits, capacity
        self._loaded: OrderedDict[str, Model] = OrderedDict()
        # Kept after an eviction, so that a model which does not fit is not loaded ahead again.
        self._sizes: dict[str, int] = {}
        self._loading: dict[Entry, asyncio.Task[Model]] = {}
        self._failures: dict[Entry, _Failure] = {}
        self._aliased: set[str] = set()
        self._loaders = ThreadPoolExecutor(2, thread_name_prefix="load")

    def __len__(self) -> int:
        return len(self._loaded)

    def __contains__(self, entry: Entry) -> bool:
        return entry.artifact.digest in self._loaded

    @property
    def size(self) -> int:
        return sum(self._sizes.get(digest, 0) for digest in list(self._loaded))

    def has_room_for(self, entry: Entry) -> bool:
        aliased = sum(self._sizes[digest] for digest in self._aliased & self._loaded.keys())
        needed = self._sizes.get(entry.artifact.digest, entry.artifact.size)
        return aliased + needed <= self._capacity

    def is_broken(self, entry: Entry) -> bool:
        return entry in self._failures and entry not in self

    async def open(self, name: str, ref: Ref) -> LoadedVersion:
        entry = await self._catalog.resolve(name, ref)
        try:
            return LoadedVersion(entry, await self.get(entry))
        except BrokenVersion:
            # Its artifact is also missing if another replica has just deleted it.
            index = await asyncio.to_thread(self._catalog.refresh_model, name)
            entry = index.resolve(ref)
            return LoadedVersion(entry, await self.get(entry))

    async def get(self, entry: Entry) -> Model:
        digest = entry.artifact.digest
        if model := self._loaded.get(digest):
            self._loaded.move_to_end(digest)
            return model
        if (failure := self._failures.get(entry)) and time.monotonic() < failure.retry_at:
            raise BrokenVersion(failure.detail)
        return await self.load(entry)

    async def load(self, entry: Entry) -> Model:
        """Load from the store, even if a copy is in memory. Concurrent callers share one load."""
        if entry not in self._loading:
            self._loading[entry] = asyncio.create_task(self._load(entry))
        return await asyncio.shield(self._loading[entry])

    def retain(self, existing: set[Entry], aliased: set[Entry]) -> None:
        """Forget deleted versions, and note which ones to evict last."""
        self._aliased = {entry.artifact.digest for entry in aliased}
        for digest in self._sizes.keys() - {entry.artifact.digest for entry in existing}:
            self._loaded.pop(digest, None)
            del self._sizes[digest]
        for entry in self._failures.keys() - existing:
            del self._failures[entry]

    def close(self) -> None:
        self._loaders.shutdown(cancel_futures=True)

    async def _load(self, entry: Entry) -> Model:
        try:
            loop = asyncio.get_running_loop()
            model, size = await loop.run_in_executor(self._loaders, self._read, entry)
        except BrokenVersion as error:
            if entry not in self._failures:
                log.error("version is broken", detail=str(error))
            self._failures[entry] = _Failure(str(error), time.monotonic() + _RETRY_SECONDS)
            raise
        finally:
            del self._loading[entry]
        self._failures.pop(entry, None)
        digest = entry.artifact.digest
        self._loaded.pop(digest, None)
        self._make_room(size)
        self._loaded[digest], self._sizes[digest] = model, size
        return model

    def _read(self, entry: Entry) -> tuple[Model, int]:
        model = load_model(self._objects, entry, self._limits)
        return model, _bytes_held(model)

    def _make_room(self, needed: int) -> None:
        excess = self.size + needed - self._capacity
        # The sort is stable: within each group, the least recently used go first.
        for digest in sorted(self._loaded, key=self._aliased.__contains__):
            if excess <= 0:
                return
            del self._loaded[digest]
            excess -= self._sizes[digest]


def _bytes_held(model: Model) -> int:
    """An artifact's size is no guide: it may be compressed, and it lacks what is derived."""
    sizes: dict[int, int] = {}
    waiting: list[object] = [model]
    while waiting:
        item = waiting.pop()
        if id(item) not in sizes and not isinstance(item, type | ModuleType | FunctionType):
            sizes[id(item)] = sys.getsizeof(item)
            waiting += [item.base] if isinstance(item, np.ndarray) else gc.get_referents(item)
    return sum(sizes.values())
