"""A version's plots, drawn one at a time and kept for a while. Used from the event loop only."""

import asyncio
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import msgspec

from chartwise import plots
from chartwise.plots.monitoring import MonitoringPlot
from chartwise_service.infrastructure.errors import NotFound, Overloaded
from chartwise_service.infrastructure.keys import Access
from chartwise_service.infrastructure.names import Ref
from chartwise_service.infrastructure.settings import MIB, Settings
from chartwise_service.registry.cache import ModelCache
from chartwise_service.registry.records import Entry
from chartwise_service.ui.plots.process import Drawing, PlotProcess, Task

_KEPT_BYTES = 16 * MIB
_Key: TypeAlias = tuple[str, Drawing] | MonitoringPlot


class PlotInfo(msgspec.Struct):
    """`access` is the least scope that may draw it. `options` has a JSON Schema for each."""

    name: str
    title: str
    description: str
    access: Access
    options: dict[str, dict[str, Any]]


class PlotList(msgspec.Struct):
    model: str
    version: int
    items: list[PlotInfo]


def access_to(offer: plots.Offer) -> Access:
    return "manage" if offer.shows_rows else "read"


class Plots:
    def __init__(self, settings: Settings, cache: ModelCache) -> None:
        self._settings, self._cache = settings, cache
        self._process = PlotProcess(settings)
        # The one thread that speaks to the process. Its queue is the queue of drawings.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="plot")
        self._waiting: dict[_Key, asyncio.Task[bytes]] = {}
        self._kept: OrderedDict[_Key, bytes] = OrderedDict()
        self._idle: asyncio.TimerHandle | None = None

    async def available(self, name: str, ref: Ref) -> PlotList:
        entry, model = await self._cache.open(name, ref)
        items = [
            PlotInfo(offer.name, offer.title, offer.description, access_to(offer), offer.options)
            for offer in plots.available(model).values()
        ]
        return PlotList(entry.model, entry.version, items)

    async def find(self, name: str, ref: Ref, plot: str) -> tuple[Entry, plots.Offer]:
        entry, model = await self._cache.open(name, ref)
        try:
            return entry, plots.find(model, plot)
        except plots.UnknownPlot as error:
            raise NotFound(str(error), error.code) from None

    async def draw(
        self,
        entry: Entry,
        offer: plots.Offer,
        options: dict[str, str],
        format: plots.Format,
        *,
        narrow: bool = False,
    ) -> bytes:
        """The caller has checked `access_to(offer)`. Equal requests share one drawing."""
        drawing = Drawing(offer.name, offer.checked(options), format, narrow)
        return await self._shared((entry.artifact.digest, drawing), (entry, drawing))

    async def draw_readout(self, readout: MonitoringPlot) -> bytes:
        """As SVG."""
        return await self._shared(readout, readout)

    async def _shared(self, key: _Key, task: Task) -> bytes:
        if key in self._kept:
            self._kept.move_to_end(key)
            return self._kept[key]
        if key not in self._waiting:
            if len(self._waiting) >= self._settings.max_queued_plots:
                raise Overloaded("Too many plots are waiting to be drawn; try again shortly.")
            self._waiting[key] = asyncio.create_task(self._draw(key, task))
        return await asyncio.shield(self._waiting[key])

    def close(self) -> None:
        if self._idle:
            self._idle.cancel()
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._process.interrupt()
        self._thread.shutdown()
        self._process.stop()

    async def _draw(self, key: _Key, task: Task) -> bytes:
        loop = asyncio.get_running_loop()
        try:
            image = await loop.run_in_executor(self._thread, self._process.draw, task)
        finally:
            del self._waiting[key]
            if self._idle:
                self._idle.cancel()
            self._idle = loop.call_later(self._settings.plot_idle_seconds, self._rest)
        self._kept[key] = image
        while sum(map(len, self._kept.values())) > _KEPT_BYTES:
            self._kept.popitem(last=False)
        return image

    def _rest(self) -> None:
        if not self._waiting:
            self._thread.submit(self._process.stop)
