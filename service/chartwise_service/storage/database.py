"""Connections and transactions, on SQLite or PostgreSQL."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy import exc

from chartwise import InvalidInput
from chartwise.extras import require_extra
from chartwise_service.errors import Unavailable
from chartwise_service.logs import log
from chartwise_service.settings import Settings

_MIGRATIONS = Path(__file__).with_name("migrations")
_MIGRATION_LOCK = 0x63686172
_WAIT_SECONDS = 10


class Database:
    def __init__(self, settings: Settings) -> None:
        if settings.database_url is None:
            settings.data_path.mkdir(parents=True, exist_ok=True, mode=0o700)
            self.engine = _sqlite_engine(settings.data_path / "chartwise.db")
        else:
            self.engine = _postgresql_engine(settings.database_url)
        self.is_sqlite = self.engine.dialect.name == "sqlite"

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A transaction whose queries all see one state."""
        with _reporting_outages(), self.engine.connect() as connection:
            connection.exec_driver_sql(
                "BEGIN" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            )
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that is durable once the block ends."""
        with _reporting_outages(), self.engine.begin() as connection:
            if self.is_sqlite:
                # A deferred transaction fails, rather than waits, if another wrote since it read.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def is_current(self) -> bool:
        """Whether the schema is this release's, or a later one's, on which it also runs."""
        latest = max(file.name[:4] for file in (_MIGRATIONS / "versions").glob("[0-9]*.py"))
        with self.read() as connection:
            if not sa.inspect(connection).has_table("alembic_version"):
                return False
            revision = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        return revision is not None and revision >= latest

    def migrate(self) -> None:
        if self.is_current():
            return
        # Slow to import, and seldom needed.
        from alembic import command
        from alembic.config import Config

        with self.write() as connection:
            if not self.is_sqlite:
                connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")
        log.info("database migrated")

    def close(self) -> None:
        self.engine.dispose()


def upsert(connection: sa.Connection, table: sa.Table) -> Any:
    """An INSERT that offers `on_conflict_do_nothing` and `on_conflict_do_update`."""
    if connection.dialect.name == "sqlite":
        from sqlalchemy.dialects import sqlite

        return sqlite.insert(table)
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(table)


@contextmanager
def _reporting_outages() -> Iterator[None]:
    try:
        yield
    except (exc.OperationalError, exc.InterfaceError, exc.TimeoutError) as error:
        raise Unavailable(
            "The database cannot be reached or written to; try again shortly.",
            "database_unavailable",
        ) from getattr(error, "orig", error)


def _sqlite_engine(path: Path) -> sa.Engine:
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)),
        # Left to itself, the driver would begin transactions late, and none for DDL.
        connect_args={"isolation_level": None, "timeout": _WAIT_SECONDS},
        max_overflow=-1,
        hide_parameters=True,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgresql_engine(url: str) -> sa.Engine:
    require_extra("postgres", "psycopg", "PostgreSQL")
    engine = sa.create_engine(
        _parse_url(url).set(drivername="postgresql+psycopg"),
        connect_args={"connect_timeout": 3, "tcp_user_timeout": 1000 * _WAIT_SECONDS},
        pool_pre_ping=True,
        pool_timeout=_WAIT_SECONDS,
        hide_parameters=True,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _record: object) -> None:
        connection.execute(f"SET lock_timeout = '{_WAIT_SECONDS}s'")
        connection.commit()

    return engine


def _parse_url(url: str) -> sa.URL:
    """No message quotes the URL, or what a wrong split of it would take for the host."""
    if url.count("@") <= 1:
        with suppress(exc.ArgumentError, ValueError):
            parsed = sa.make_url(url.strip())
            if parsed.get_backend_name() in ("postgres", "postgresql"):
                return parsed
    raise InvalidInput(
        "The database URL must have the form postgresql://user:password@host:port/database. "
        "Write any @ in the user or the password as %40."
    )
