"""Drawing in a child process. matplotlib holds the GIL, so a thread would delay predictions."""

import importlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from multiprocessing.connection import Connection
from typing import NamedTuple, TypeAlias

from threadpoolctl import threadpool_limits

from chartwise import ChartwiseError, Model, plots
from chartwise.plots.base import Options
from chartwise.plots.monitoring import MonitoringPlot
from chartwise_service.infrastructure.child_process import ChildProcess, ProcessDied
from chartwise_service.infrastructure.errors import Failure, Unavailable, as_error, as_failure
from chartwise_service.infrastructure.limits import limits_of
from chartwise_service.infrastructure.logs import log
from chartwise_service.infrastructure.object_store import ObjectStore
from chartwise_service.infrastructure.settings import Settings
from chartwise_service.registry.artifacts import load_model
from chartwise_service.registry.records import Entry

_FAULT = "The plot failed through a fault in chartwise; the server's log has details."


class Drawing(NamedTuple):
    plot: str
    options: Options
    format: plots.Format
    narrow: bool


Task: TypeAlias = tuple[Entry, Drawing] | MonitoringPlot


class PlotFailed(ChartwiseError):
    """A drawing stopped through a fault of the service."""

    code = "plot_failed"


class PlotProcess(ChildProcess[Task, bytes | Failure]):
    def __init__(self, settings: Settings) -> None:
        super().__init__(_serve, settings)
        self._seconds = settings.plot_seconds

    def draw(self, task: Task) -> bytes:
        self.start(task)
        try:
            result = self.receive(self._seconds)
        except ProcessDied:
            raise Unavailable(
                "The process that draws plots died, most likely for want of memory; try again.",
                "plot_died",
            ) from None
        if result is None:
            self.stop()
            raise Unavailable(
                f"The plot passed its time limit of {self._seconds:g} seconds; try again when "
                "the server is less busy, or draw it from the artifact with chartwise.plots.",
                "plot_time_limit",
            )
        if isinstance(result, Failure):
            raise as_error(result)
        return result


def _serve(pipe: Connection, settings: Settings) -> None:
    _import_matplotlib()
    threadpool_limits(1)
    # A page asks for several plots of one version.
    load = lru_cache(1)(partial(load_model, ObjectStore(settings), limits=limits_of(settings)))
    with suppress(EOFError):
        while task := pipe.recv():
            try:
                pipe.send(_image(task, load))
            except ChartwiseError as error:
                pipe.send(as_failure(error))
            except Exception:
                log.exception("plot failed", task=repr(task)[:300])
                pipe.send(as_failure(PlotFailed(_FAULT)))


def _image(task: Task, load: Callable[[Entry], Model]) -> bytes:
    if isinstance(task, MonitoringPlot):
        return plots.render(task.draw())
    entry, drawing = task
    figure = plots.find(load(entry), drawing.plot).draw(drawing.options, narrow=drawing.narrow)
    return plots.render(figure, drawing.format)


def _import_matplotlib() -> None:
    """It writes a list of fonts as it loads, and the home folder may be read-only."""
    with tempfile.TemporaryDirectory(prefix="chartwise-plots-") as folder:
        os.environ.update(MPLCONFIGDIR=folder, MPL_IGNORE_SYSTEM_FONTS="1")
        importlib.import_module("chartwise.plots.figure")
