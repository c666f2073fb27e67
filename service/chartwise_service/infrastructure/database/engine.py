"""Connections and transactions, on SQLite or PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy import exc

from chartwise_service.infrastructure.circuit_breaker import CircuitBreaker
from chartwise_service.infrastructure.database import sqlite
from chartwise_service.infrastructure.errors import Unavailable
from chartwise_service.infrastructure.extras import require_extra
from chartwise_service.infrastructure.logs import log
from chartwise_service.infrastructure.settings import Settings

FILE_NAME = "chartwise.db"
_MIGRATIONS = Path(__file__).with_name("migrations")
_MIGRATION_LOCK = 0x63686172
_WAIT_SECONDS = 10
# A reader holds up nobody, so it may take its time, as a backup does.
_POSTGRES_SNAPSHOT = (
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;"
    "SET LOCAL idle_in_transaction_session_timeout = 0"
)


class Database:
    def __init__(self, settings: Settings) -> None:
        if settings.database_url is None:
            self.engine = sqlite.create_engine(settings.data_path / FILE_NAME, _WAIT_SECONDS)
        else:
            require_extra("postgres", "psycopg", "PostgreSQL")
            from chartwise_service.infrastructure.database import postgres

            self.engine = postgres.create_engine(settings.database_url, _WAIT_SECONDS)
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        self._breaker = CircuitBreaker()
        self._writer = sqlite.Writer(self.engine, _WAIT_SECONDS)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A transaction whose queries all see one state."""
        with self._reporting_outages(), self._connect() as connection:
            connection.exec_driver_sql("BEGIN" if self.is_sqlite else _POSTGRES_SNAPSHOT)
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that is durable once the block ends."""
        with self._reporting_outages():
            if self.is_sqlite:
                with self._writer.turn() as connection, sqlite.begin(connection):
                    yield connection
            else:
                with self._connect() as connection, connection.begin():
                    yield connection

    @contextmanager
    def outside_transaction(self) -> Iterator[sa.Connection]:
        """For SQLite's statements of maintenance."""
        with self._reporting_outages(), self._writer.turn() as connection:
            yield connection

    def revision(self) -> str:
        """The number of the last migration that has run, or "" for a new database."""
        with self.read() as connection:
            if not sa.inspect(connection).has_table("alembic_version"):
                return ""
            return connection.scalar(sa.text("SELECT version_num FROM alembic_version")) or ""

    def is_current(self) -> bool:
        """Whether the schema is this release's, or a later one's, on which it also runs."""
        return self.revision() >= latest_revision()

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

    def find_damage(self) -> list[str]:
        """What SQLite's own checks find. PostgreSQL's health is its operator's to check."""
        if not self.is_sqlite:
            return []
        with self.read() as connection:
            found = connection.exec_driver_sql("PRAGMA integrity_check").scalars().all()
        return [f"The database is damaged: {line}" for line in found if line != "ok"]

    def close(self) -> None:
        self._writer.close()
        self.engine.dispose()

    def _connect(self) -> sa.Connection:
        with self._breaker.attempt():
            return self.engine.connect()

    @contextmanager
    def _reporting_outages(self) -> Iterator[None]:
        driver: Any = self.engine.dialect.loaded_dbapi
        try:
            yield
        except (driver.Error, exc.DBAPIError, exc.TimeoutError, TimeoutError) as error:
            cause = getattr(error, "orig", error)
            faults = driver.IntegrityError, driver.DataError, driver.ProgrammingError
            if isinstance(cause, faults):
                raise
            # The rest includes a damaged file, and a server that a failover has made read-only.
            raise Unavailable(
                "The database cannot be reached or written to; try again shortly.",
                "database_unavailable",
            ) from cause


def latest_revision() -> str:
    return max(file.name[:4] for file in (_MIGRATIONS / "versions").glob("[0-9]*.py"))


def upsert(connection: sa.Connection, table: sa.Table) -> Any:
    """An INSERT that offers `on_conflict_do_nothing` and `on_conflict_do_update`."""
    dialect = import_module(f"sqlalchemy.dialects.{connection.dialect.name}")
    return dialect.insert(table)
