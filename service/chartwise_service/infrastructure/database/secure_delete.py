"""Removing erased keys from SQLite's database file and write-ahead log."""

import time
from collections.abc import Iterable

from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.database.file_scan import may_contain

_CHECKPOINT_ATTEMPTS = 20


def purge_deleted_keys(database: Database, keys: Iterable[bytes]) -> bool:
    """Return False if an open reader keeps copies of the keys in the write-ahead log."""
    if not database.is_sqlite:
        return True
    if not _truncate_wal(database):
        return False
    if not may_contain(str(database.engine.url.database), keys):
        return True
    # VACUUM blocks recording while it rewrites the whole file. The scan blocks nothing, and mostly
    # shows that there is no need.
    with database.outside_transaction() as connection:
        connection.exec_driver_sql("VACUUM")
    return _truncate_wal(database)


def _truncate_wal(database: Database) -> bool:
    for _ in range(_CHECKPOINT_ATTEMPTS):
        with database.outside_transaction() as connection:
            busy_timeout = connection.exec_driver_sql("PRAGMA busy_timeout").scalar()
            # Writers are blocked while this waits for readers.
            connection.exec_driver_sql("PRAGMA busy_timeout = 200").close()
            try:
                if not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                    return True
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {busy_timeout}").close()
        time.sleep(0.2)
    return False
