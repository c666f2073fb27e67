"""Messages for the webhook, stored with the change that they announce until they are delivered."""

import html
import re
import time
import uuid
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.database.tables import outbox
from chartwise_service.infrastructure.logs import log

MAX_MESSAGES = 10_000
# Within @name, [label](address) and scheme://address.
_INSIDE_MARKUP = re.compile(r"(?<=@)|(?<=\])(?=\()|(?<=:)(?=//)")


class Message(NamedTuple):
    id: str
    model: str
    body: str
    attempts: int


def enqueue(
    connection: sa.Connection, event: str, model: str, text: str, /, **fields: object
) -> None:
    """Announce an event, in the transaction that makes it happen, and so exactly once.

    `text` is a plain sentence for people. `fields` join the JSON message. They must hold no ids or
    groups, as erasure does not look here.
    """
    key, now = str(uuid.uuid4()), time.time()
    head = {"id": key, "event": event, "time": datetime.fromtimestamp(now, UTC), "model": model}
    body = msgspec.json.encode(head | {"text": _for_chat(text)} | fields).decode()
    row = {"id": key, "model": model, "body": body, "created_at": now, "due_at": now, "attempts": 0}
    connection.execute(outbox.insert().values(row))
    oldest = sa.select(outbox.c.id).order_by(outbox.c.created_at.desc()).offset(MAX_MESSAGES)
    if n_dropped := connection.execute(outbox.delete().where(outbox.c.id.in_(oldest))).rowcount:
        log.warning("webhook messages dropped", count=n_dropped)


def _for_chat(text: str) -> str:
    """Chat services would make links and mentions of a user's text, in <…> or as in Markdown."""
    return _INSIDE_MARKUP.sub("\N{ZERO WIDTH SPACE}", html.escape(text, quote=False))


class Outbox:
    """The sender's side. Every call blocks."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def backlog(self) -> tuple[int, float | None]:
        """The number of messages, and the time of the oldest."""
        with self._database.read() as connection:
            query = sa.select(sa.func.count(), sa.func.min(outbox.c.created_at))
            count, oldest = connection.execute(query).one()
        return count, oldest

    def claim(self, seconds: float) -> Message | None:
        """Take the message that is longest due. No replica takes it again for this long."""
        query = sa.select(*(outbox.c[name] for name in Message._fields))
        query = query.where(outbox.c.due_at <= time.time()).order_by(outbox.c.due_at).limit(1)
        with self._database.read() as connection:
            if (row := connection.execute(query).first()) is None:
                return None
        message = Message(*row)._replace(attempts=row.attempts + 1)
        return message if self._update(Message(*row), seconds, message.attempts) else None

    def postpone(self, message: Message, seconds: float) -> None:
        self._update(message, seconds, message.attempts)

    def remove(self, message: Message) -> None:
        with self._database.write() as connection:
            connection.execute(outbox.delete().filter_by(id=message.id))

    def remove_unclaimed(self, seconds: float) -> None:
        """Drop what has been due for this long."""
        is_stale = outbox.c.due_at < time.time() - seconds
        with self._database.read() as connection:
            if not connection.scalar(sa.select(sa.exists().where(is_stale))):
                return
        with self._database.write() as connection:
            connection.execute(outbox.delete().where(is_stale))

    def _update(self, message: Message, seconds: float, attempts: int) -> bool:
        """It fails if another replica has claimed the message since."""
        unchanged = outbox.update().filter_by(id=message.id, attempts=message.attempts)
        with self._database.write() as connection:
            statement = unchanged.values(due_at=time.time() + seconds, attempts=attempts)
            return bool(connection.execute(statement).rowcount)
