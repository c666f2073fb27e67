"""Ridding SQLite's files of erased keys."""

import time
from collections.abc import Iterable

from chartwise_service.infrastructure.database.bulk import execute, scalar
from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.database.file_scan import may_remain

_CHECKPOINT_ATTEMPTS = 20


def scrub(database: Database, keys: Iterable[bytes]) -> bool:
    """False if a reader keeps copies of the keys in the log."""
    if not database.is_sqlite:
        return True
    if not _empty_log(database):
        return False
    if not may_remain(str(database.engine.url.database), keys):
        return True
    # It rewrites the whole file and shuts out writers meanwhile, so it is the last resort.
    with database.outside_transaction() as connection:
        execute(connection, "VACUUM")
    return _empty_log(database)


def _empty_log(database: Database) -> bool:
    for _ in range(_CHECKPOINT_ATTEMPTS):
        with database.outside_transaction() as connection:
            patience = scalar(connection, "PRAGMA busy_timeout")
            # Writers are shut out while this waits for readers.
            execute(connection, "PRAGMA busy_timeout = 200")
            try:
                if not scalar(connection, "PRAGMA wal_checkpoint(TRUNCATE)"):
                    return True
            finally:
                execute(connection, f"PRAGMA busy_timeout = {patience}")
        time.sleep(0.2)
    return False
