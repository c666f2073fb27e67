"""A child process that performs tasks, so that no fit can stall or crash the one that serves."""

import multiprocessing
import os
import signal
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeAlias

import psutil

from chartwise import ChartwiseError
from chartwise_service.errors import FitFailed, Unavailable
from chartwise_service.logs import configure_logs, log
from chartwise_service.settings import Settings
from chartwise_service.storage.queue import Failure, Task
from chartwise_service.storage.records import Draft
from chartwise_service.usecases.fitting.failures import as_failure, out_of_memory
from chartwise_service.usecases.fitting.tasks import Tasks

Message: TypeAlias = float | Draft | Failure
"""The share of the task that is done, or its result."""


class ProcessDied(Exception):
    pass


class FitProcess:
    """Starts on demand, and stays for the next task until it is stopped."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._child: tuple[multiprocessing.process.BaseProcess, Connection] | None = None

    def start(self, task: Task) -> None:
        if self._child is None or not self._child[0].is_alive():
            self.stop()
            # Forking a process that has threads is unsafe.
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, self._settings), daemon=True)
            process.start()
            theirs.close()
            self._child = process, ours
        # If the child has just died, `receive` says so.
        with suppress(OSError):
            self._child[1].send(task)

    def receive(self, seconds: float) -> Message | None:
        assert self._child is not None
        pipe = self._child[1]
        try:
            message: Message | None = pipe.recv() if pipe.poll(seconds) else None
        except (EOFError, OSError):
            self.stop()
            raise ProcessDied from None
        return message

    def memory(self) -> int:
        """Resident bytes. A limit on address space would count what libraries merely reserve."""
        if self._child is not None:
            with suppress(psutil.NoSuchProcess):
                return psutil.Process(self._child[0].pid).memory_info().rss
        return 0

    def stop(self) -> None:
        if self._child is not None:
            (process, pipe), self._child = self._child, None
            process.kill()
            process.join()
            pipe.close()


def _serve(pipe: Connection, settings: Settings) -> None:
    _become_subordinate()
    configure_logs(settings.log_level)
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


def _become_subordinate() -> None:
    """Yield the processor and, under pressure, the memory to the parent, and end with it."""
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, signal.SIG_IGN)
    os.nice(10)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _explain(error: Exception) -> ChartwiseError:
    if isinstance(error, Unavailable):
        log.warning("outage", code=error.code, cause=str(error.__cause__))
    if isinstance(error, ChartwiseError):
        return error
    if isinstance(error, MemoryError):
        return out_of_memory()
    log.error("fit failed", exc_info=error)
    return FitFailed("The fit failed through a fault in chartwise; the server's log has details.")
