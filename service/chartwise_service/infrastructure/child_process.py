"""A child process of low priority, for work that must not stall or crash the one that serves."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Generic, TypeAlias, TypeVar

import psutil

from chartwise_service.infrastructure.logs import configure_logs
from chartwise_service.infrastructure.settings import Settings

Task = TypeVar("Task")
Message = TypeVar("Message")
Serve: TypeAlias = Callable[[Connection, Settings], None]
"""Runs in the child: receives tasks from the pipe, and sends messages back."""


class ProcessDied(Exception):
    pass


class ChildProcess(Generic[Task, Message]):
    """Starts on demand, and stays for the next task until it is stopped."""

    def __init__(self, serve: Serve, settings: Settings) -> None:
        self._arguments = serve, settings
        self._child: tuple[multiprocessing.process.BaseProcess, Connection] | None = None

    def start(self, task: Task) -> None:
        if self._child is None or not self._child[0].is_alive():
            self.stop()
            # Forking a process that has threads is unsafe.
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            process = context.Process(target=_run, args=(theirs, *self._arguments), daemon=True)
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

    def interrupt(self) -> None:
        """From another thread, make `receive` raise `ProcessDied`."""
        if child := self._child:
            child[0].kill()

    def stop(self) -> None:
        if self._child is not None:
            (process, pipe), self._child = self._child, None
            process.kill()
            process.join()
            pipe.close()


def _run(pipe: Connection, serve: Serve, settings: Settings) -> None:
    _become_subordinate()
    configure_logs(settings.log_level)
    serve(pipe, settings)


def _become_subordinate() -> None:
    """Yield the processor and, under pressure, the memory to the parent, and end with it."""
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, signal.SIG_IGN)
    niceness = os.nice(10)
    # On Linux each thread has a priority of its own, and BLAS has already started some.
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, int(thread.name), niceness)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
