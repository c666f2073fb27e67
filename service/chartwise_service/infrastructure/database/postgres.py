"""Connections to PostgreSQL that notice within seconds when it is down, cut off or frozen."""

import select
from contextlib import suppress
from typing import Any

import psycopg
import sqlalchemy as sa
from sqlalchemy import exc

from chartwise import InvalidInput

_ANSWER_SECONDS = 3


def create_engine(url: str, wait_seconds: int) -> sa.Engine:
    parsed = _parse_url(url)
    defaults = {
        "client_encoding": "utf8",
        "connect_timeout": _ANSWER_SECONDS,
        "tcp_user_timeout": 1000 * wait_seconds,
        # Without these, a wait for a reply from a host that has vanished lasts for hours.
        "keepalives_idle": wait_seconds // 2,
        "keepalives_interval": 1,
    }
    engine = sa.create_engine(
        parsed.set(drivername="postgresql+psycopg"),
        connect_args={name: value for name, value in defaults.items() if name not in parsed.query},
        # Whatever the server's default. A writer must see all that preceded its lock.
        isolation_level="READ COMMITTED",
        pool_timeout=wait_seconds,
        hide_parameters=True,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: psycopg.Connection[Any], _record: object) -> None:
        connection.execute(f"SET lock_timeout = '{wait_seconds}s'")
        # A replica that freezes in a transaction must not keep its locks.
        connection.execute("SET idle_in_transaction_session_timeout = '60s'")
        # With less, a server rounds the probabilities that it sends.
        connection.execute("SET extra_float_digits = 1")
        # A commit must be on disk when it returns. Every other value promises that.
        connection.execute(
            "SELECT set_config('synchronous_commit', 'on', false) "
            "WHERE current_setting('synchronous_commit') = 'off'"
        )
        connection.commit()

    sa.event.listen(engine, "checkout", _ping)
    return engine


def _ping(connection: psycopg.Connection[Any], *_: object) -> None:
    """SQLAlchemy's own ping has no time limit."""
    line = connection.pgconn
    with suppress(psycopg.Error):
        line.send_query(b"")
        replies = select.poll()
        replies.register(line.socket, select.POLLIN)
        if replies.poll(1000 * _ANSWER_SECONDS):
            statuses = [result.status for result in iter(line.get_result, None)]
            if statuses == [psycopg.pq.ExecStatus.EMPTY_QUERY]:
                return
    raise exc.InvalidatePoolError("The database does not answer.")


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
