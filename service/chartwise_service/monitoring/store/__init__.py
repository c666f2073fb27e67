"""Monitoring's SQL. `MonitoringStore` opens transactions, and the submodules query within them."""

import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from chartwise_service.infrastructure.database.bulk import execute
from chartwise_service.infrastructure.database.engine import Database

_LOCK_CLASS = 0x6D6F6E69
# Statistics lag behind a table that grows this fast, and every query here has an index.
_PLANNING = {"plan_cache_mode": "force_custom_plan"} | dict.fromkeys(
    ("enable_seqscan", "enable_hashjoin", "enable_mergejoin", "enable_material", "jit"), "off"
)
_INDEXES_ONLY = ", ".join(f"set_config('{name}', '{to}', true)" for name, to in _PLANNING.items())
# A replica that freezes must soon give the lock back, as recording waits for it.
_LOCK = (
    "SELECT set_config('idle_in_transaction_session_timeout', '5s', true), "
    f"{_INDEXES_ONLY}, pg_advisory_xact_lock({_LOCK_CLASS}, ?)"
)


class MonitoringStore:
    """Every change to a model's records holds that model's lock, which all replicas share.

    So times rise in the order of commits, one replica at a time updates an alarm, and an outcome
    comes either before its prediction or after it. A transaction therefore handles only a few
    thousand rows.
    """

    def __init__(self, database: Database) -> None:
        self.database = database

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with self.database.read() as connection:
            if not self.database.is_sqlite:
                execute(connection, f"SELECT {_INDEXES_ONLY}")
            yield connection

    @contextmanager
    def locked(self, *models: str, pause_after: bool = False) -> Iterator[sa.Connection]:
        """A write transaction. Long jobs set `pause_after`, so that other writers get the lock."""
        with self.database.write() as connection:
            if not self.database.is_sqlite:
                for key in sorted({zlib.crc32(model.encode()) >> 1 for model in models}):
                    execute(connection, _LOCK, key)
            started = time.monotonic()
            yield connection
        if pause_after:
            time.sleep(min(0.05, (time.monotonic() - started) / 4))
