"""A child process that performs tasks, so that no fit can stall or crash the one that serves."""

import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TypeAlias

from chartwise import ChartwiseError
from chartwise_service.errors import FitFailed, Unavailable
from chartwise_service.logs import log
from chartwise_service.settings import Settings
from chartwise_service.storage.queue import Failure, Task
from chartwise_service.storage.records import Draft
from chartwise_service.usecases.child import Child
from chartwise_service.usecases.fitting.failures import as_failure, out_of_memory
from chartwise_service.usecases.fitting.tasks import Tasks

Message: TypeAlias = float | Draft | Failure
"""The share of the task that is done, or its result."""


class FitProcess(Child[Task, Message]):
    def __init__(self, settings: Settings) -> None:
        super().__init__(_serve, settings)


def _serve(pipe: Connection, settings: Settings) -> None:
    sending = threading.Lock()

    def send(message: Message) -> None:
        with sending:
            pipe.send(message)

    tasks = Tasks(settings, lambda share: send(float(share)))
    with suppress(EOFError):
        while task := pipe.recv():
            try:
                send(tasks.perform(task))
            except Exception as error:
                send(as_failure(_explain(error)))


def _explain(error: Exception) -> ChartwiseError:
    if isinstance(error, Unavailable):
        log.warning("outage", code=error.code, cause=str(error.__cause__))
    if isinstance(error, ChartwiseError):
        return error
    if isinstance(error, MemoryError):
        return out_of_memory()
    log.error("fit failed", exc_info=error)
    return FitFailed("The fit failed through a fault in chartwise; the server's log has details.")
