"""Connections to SQLite, and the one that all of a process's writers share."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from chartwise import InvalidInput
from chartwise_service.infrastructure.database.bulk import execute
from chartwise_service.infrastructure.private_files import make_private_file

# Each recorded id rewrites a page of an index, so pages are small. A smaller one would split the
# longest keys, which `file_scan` must find whole. Only a new database takes this size.
_PAGE_BYTES = 2048
# On macOS, a plain fsync leaves the data in the drive's cache.
_PRAGMAS = ("synchronous=FULL", "fullfsync=ON", "foreign_keys=ON", "secure_delete=ON")
_WRITER_PRAGMAS = ("cache_size=-32768", "wal_autocheckpoint=4000", f"journal_size_limit={2**25}")


class Writer:
    """One connection, which threads share under a lock.

    SQLite's own waiting polls, which lets a busy writer starve the others. And a connection
    forgets its cached pages whenever another has written.
    """

    def __init__(self, engine: sa.Engine, wait_seconds: float) -> None:
        self._engine, self._wait_seconds = engine, wait_seconds
        self._lock = threading.Lock()
        self._connection: sa.Connection | None = None

    @contextmanager
    def turn(self) -> Iterator[sa.Connection]:
        if not self._lock.acquire(timeout=self._wait_seconds):
            raise TimeoutError("Another write has not ended in time.")
        try:
            if self._connection is None:
                self._connection = self._engine.connect()
                # This also begins a transaction in SQLAlchemy's eyes, which it is never asked to
                # end. The real ones are the driver's.
                for pragma in _WRITER_PRAGMAS:
                    self._connection.exec_driver_sql(f"PRAGMA {pragma}").close()
            yield self._connection
        finally:
            self._lock.release()

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None


def begin(connection: sa.Connection) -> AbstractContextManager[object]:
    """Begin a transaction, which the driver commits or rolls back as its block ends."""
    # A deferred transaction fails, rather than waits, if another process wrote since it read.
    driver: sqlite3.Connection = execute(connection, "BEGIN IMMEDIATE").connection
    return driver


def create_engine(path: Path, wait_seconds: int) -> sa.Engine:
    if sqlite3.sqlite_version_info < (3, 35):
        raise InvalidInput(
            f"This Python has SQLite {sqlite3.sqlite_version}; use one with 3.35 or later, "
            "or set a database URL."
        )
    # SQLite gives its log and its index the permissions of this file.
    make_private_file(path)
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)),
        # Left to itself, the driver would begin transactions late, and none for DDL.
        connect_args={"isolation_level": None, "timeout": wait_seconds},
        max_overflow=-1,
        hide_parameters=True,
    )

    @sa.event.listens_for(engine, "first_connect")
    def keep_scratch_files_here(connection: sqlite3.Connection, _record: object) -> None:
        """An erasure's VACUUM copies the whole database, and /tmp may be small or read-only.

        This is for the whole process. SQLITE_TMPDIR would be too late, once sqlite3 is imported.
        """
        folder = str(path.absolute().parent).replace("'", "''")
        with suppress(sqlite3.OperationalError):
            connection.execute(f"PRAGMA temp_store_directory = '{folder}'")

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        connection.execute(f"PRAGMA page_size={_PAGE_BYTES}")
        _use_write_ahead_log(connection)
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """Of processes that make a new database together, all but one are refused without a wait."""
    for tries_left in reversed(range(20)):
        try:
            connection.execute("PRAGMA journal_mode=WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not tries_left:
                raise
            time.sleep(0.05)
        else:
            return
