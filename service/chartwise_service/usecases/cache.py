"""Loaded models, keyed by digest and bounded by memory. Used from the event loop only."""

import asyncio
import time
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from chartwise import Limits, Model
from chartwise_service.logs import log
from chartwise_service.storage.objects import Objects
from chartwise_service.storage.records import Entry
from chartwise_service.usecases.artifacts import BrokenVersion, load_model

# With its search structures, a loaded model takes at most three times its stored arrays.
_BYTES_PER_STORED_BYTE = 3
_LEAST_BYTES = 64 * 1024
_RETRY_SECONDS = 5.0


class _Loaded(NamedTuple):
    model: Model
    size: int


class _Failure(NamedTuple):
    detail: str
    retry_at: float


class ModelCache:
    def __init__(self, objects: Objects, limits: Limits, capacity: int) -> None:
        self._objects, self._limits, self._capacity = objects, limits, capacity
        self._loaded: OrderedDict[str, _Loaded] = OrderedDict()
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
        return sum(loaded.size for loaded in self._loaded.values())

    def has_room_for(self, entry: Entry) -> bool:
        aliased = sum(size for digest, (_, size) in self._loaded.items() if digest in self._aliased)
        return aliased + _size(entry) <= self._capacity

    def is_broken(self, entry: Entry) -> bool:
        return entry in self._failures and entry not in self

    async def get(self, entry: Entry) -> Model:
        digest = entry.artifact.digest
        if loaded := self._loaded.get(digest):
            self._loaded.move_to_end(digest)
            return loaded.model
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
        for digest in self._loaded.keys() - {entry.artifact.digest for entry in existing}:
            del self._loaded[digest]
        for entry in self._failures.keys() - existing:
            del self._failures[entry]

    def close(self) -> None:
        self._loaders.shutdown(cancel_futures=True)

    async def _load(self, entry: Entry) -> Model:
        try:
            model = await asyncio.get_running_loop().run_in_executor(
                self._loaders, load_model, self._objects, entry, self._limits
            )
        except BrokenVersion as error:
            if entry not in self._failures:
                log.error("version is broken", detail=str(error))
            self._failures[entry] = _Failure(str(error), time.monotonic() + _RETRY_SECONDS)
            raise
        finally:
            del self._loading[entry]
        self._failures.pop(entry, None)
        self._make_room(_size(entry))
        self._loaded[entry.artifact.digest] = _Loaded(model, _size(entry))
        return model

    def _make_room(self, needed: int) -> None:
        excess = self.size + needed - self._capacity
        # The sort is stable: within each group, the least recently used go first.
        for digest in sorted(self._loaded, key=self._aliased.__contains__):
            if excess <= 0:
                return
            excess -= self._loaded.pop(digest).size


def _size(entry: Entry) -> int:
    return max(_LEAST_BYTES, _BYTES_PER_STORED_BYTE * entry.artifact.size)
