"""Each version's stream of predictions, its watch, and the lock under which both change."""

import threading
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated, NamedTuple

import msgspec
import sqlalchemy as sa
from msgspec import Meta

from chartwise_service.storage.bulk import execute
from chartwise_service.storage.database import Database, upsert
from chartwise_service.storage.remnants import may_remain
from chartwise_service.storage.schema import monitoring_settings, streams, versions, watches

NEVER = 2**62
_DAY = 86_400.0
_CENTURY = 36_500 * _DAY
_CHECKPOINT_ATTEMPTS = 20
_LOCK_CLASS = 0x6D6F6E69
# Statistics lag behind a table that grows this fast, and every query here has an index.
_INDEXES_ONLY = ", ".join(
    f"set_config('{name}', 'off', true)"
    for name in ("enable_seqscan", "enable_hashjoin", "enable_mergejoin", "jit")
)


class MonitoringSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A model's settings, in seconds. What a request leaves out stays as it is."""

    outcome_wait: Annotated[
        float, Meta(ge=0, le=_CENTURY, description="How long the alarm waits for an outcome.")
    ] = 14 * _DAY
    window: Annotated[
        float, Meta(gt=0, le=_CENTURY, description="How far back the gauges look.")
    ] = 30 * _DAY
    retention: Annotated[
        Annotated[float, Meta(gt=0, le=_CENTURY)] | None,
        Meta(description="The age at which records are deleted. With null, they are kept."),
    ] = None


class Stream(NamedTuple):
    version_id: int
    model: str
    version: int | None
    """None once the version is deleted."""
    last_at: int
    due_at: int


def now() -> int:
    return time.time_ns() // 1000


def microseconds(seconds: float) -> int:
    return round(seconds * 1e6)


class Ledger:
    """Transactions on the records.

    All that changes a model's records holds one lock, on every replica. So times rise in the order
    of commits, one replica at a time moves an alarm, and an outcome comes either before its
    prediction or after it. In return, each holder does only a few thousand rows.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        # SQLite's own waiting polls, which would let a long job starve the recording.
        self._turn = threading.Lock() if database.is_sqlite else nullcontext()

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with self.database.read() as connection:
            if not self.database.is_sqlite:
                execute(connection, f"SELECT {_INDEXES_ONLY}")
            yield connection

    @contextmanager
    def locked(self, *models: str, in_turns: bool = False) -> Iterator[sa.Connection]:
        """A long job works `in_turns`: after each transaction, it lets others have the lock."""
        with self._turn, self.database.write() as connection:
            if not self.database.is_sqlite:
                # A replica that freezes must soon give the lock back, as recording waits for it.
                sql = (
                    "SELECT set_config('idle_in_transaction_session_timeout', '5s', true), "
                    f"{_INDEXES_ONLY}, pg_advisory_xact_lock({_LOCK_CLASS}, ?)"
                )
                for key in sorted({zlib.crc32(model.encode()) >> 1 for model in models}):
                    execute(connection, sql, key)
            started = time.monotonic()
            yield connection
        if in_turns:
            time.sleep(min(0.05, (time.monotonic() - started) / 4))

    def scrub(self, keys: Iterable[bytes]) -> bool:
        """Rid SQLite's files of deleted keys. False if a reader keeps that from happening."""
        if not self.database.is_sqlite:
            return True
        if not self._empty_log():
            return False
        if not may_remain(str(self.database.engine.url.database), keys):
            return True
        # It rewrites the whole file and shuts out writers meanwhile, so it is the last resort.
        with self._turn, self.database.outside_transaction() as connection:
            execute(connection, "VACUUM")
        return self._empty_log()

    def _empty_log(self) -> bool:
        for _ in range(_CHECKPOINT_ATTEMPTS):
            with self._turn, self.database.outside_transaction() as connection:
                patience = execute(connection, "PRAGMA busy_timeout").scalar()
                # Writers are shut out while this waits for readers.
                execute(connection, "PRAGMA busy_timeout = 200")
                try:
                    if not execute(connection, "PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                        return True
                finally:
                    execute(connection, f"PRAGMA busy_timeout = {patience}")
            time.sleep(0.2)
        return False


def list_streams(connection: sa.Connection, **columns: object) -> list[Stream]:
    ours = streams.c
    query = sa.select(ours.version_id, ours.model, versions.c.version, ours.last_at, ours.due_at)
    query = query.outerjoin(versions, versions.c.id == ours.version_id)
    query = query.where(*(ours[name] == value for name, value in columns.items()))
    return [Stream(*row) for row in connection.execute(query)]


def last_time(connection: sa.Connection, version_id: int, model: str, version: int) -> int | None:
    """When a version last recorded, 0 if it never has, or None if it is deleted."""
    sql = (
        "SELECT coalesce(last_at, 0) FROM versions LEFT JOIN streams ON version_id = id "
        "WHERE id = ? AND versions.model = ? AND version = ?"
    )
    last_at: int | None = execute(connection, sql, version_id, model, version).scalar()
    return last_at


def extend(connection: sa.Connection, version_id: int, model: str, last_at: int, due: int) -> None:
    sql = (
        "INSERT INTO streams (version_id, model, last_at, due_at) VALUES (?, ?, ?, ?) "
        "ON CONFLICT (version_id) DO UPDATE SET last_at = excluded.last_at, due_at = CASE "
        "WHEN streams.due_at < excluded.due_at THEN streams.due_at ELSE excluded.due_at END"
    )
    execute(connection, sql, version_id, model, last_at, due)


def states(connection: sa.Connection, version_ids: Iterable[int]) -> dict[int, str]:
    query = watches.select().where(watches.c.version_id.in_(version_ids))
    return {row.version_id: row.state for row in connection.execute(query)}


def save(connection: sa.Connection, version_id: int, state: str, due_at: int) -> None:
    sql = (
        "INSERT INTO watches (version_id, state) VALUES (?, ?) "
        "ON CONFLICT (version_id) DO UPDATE SET state = excluded.state"
    )
    execute(connection, sql, version_id, state)
    execute(connection, "UPDATE streams SET due_at = ? WHERE version_id = ?", due_at, version_id)


def remove(connection: sa.Connection, version_id: int) -> None:
    for table in (watches, streams):
        connection.execute(table.delete().filter_by(version_id=version_id))


def settings_of(connection: sa.Connection, model: str) -> MonitoringSettings:
    row = connection.execute(monitoring_settings.select().filter_by(model=model)).first()
    return MonitoringSettings(row.outcome_wait, row.window, row.retention) if row else _DEFAULTS


def store_settings(connection: sa.Connection, model: str, settings: MonitoringSettings) -> None:
    values = msgspec.structs.asdict(settings)
    statement = upsert(connection, monitoring_settings).values(model=model, **values)
    connection.execute(statement.on_conflict_do_update(index_elements=["model"], set_=values))
    idle = streams.update().where(streams.c.model == model, streams.c.due_at > now())
    connection.execute(idle.values(due_at=now()))


_DEFAULTS = MonitoringSettings()
