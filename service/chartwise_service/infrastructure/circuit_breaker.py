"""Keeping the threads free while a server that they need hangs."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SLOW_SECONDS = 2.0


class CircuitBreaker:
    """After a slow failure, one caller at a time tries again, and the others fail at once."""

    def __init__(self) -> None:
        self._is_tripped = False
        self._trial = threading.Lock()

    @contextmanager
    def attempt(self) -> Iterator[None]:
        is_trial, started = self._is_tripped, time.monotonic()
        if is_trial and not self._trial.acquire(blocking=False):
            raise TimeoutError("It did not answer the last call in time.")
        try:
            yield
            self._is_tripped = False
        except Exception:
            self._is_tripped = time.monotonic() - started > _SLOW_SECONDS
            raise
        finally:
            if is_trial:
                self._trial.release()
