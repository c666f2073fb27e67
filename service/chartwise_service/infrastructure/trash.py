"""Deleting the objects that no row owns, at whatever step a process is killed.

Nothing is deleted for being unknown to the database, which may have been set back or mistaken
for another. An object is listed here before it is written, and again when it is disowned.
"""

import time

import sqlalchemy as sa

from chartwise_service.infrastructure.database.engine import Database, upsert
from chartwise_service.infrastructure.database.tables import trash
from chartwise_service.infrastructure.errors import Unavailable
from chartwise_service.infrastructure.logs import log
from chartwise_service.infrastructure.object_store import ObjectStore

_UNOWNED_SECONDS = 3600
# Longer than a transaction lasts, and than the clocks of two replicas differ.
_MARGIN_SECONDS = 600


def put_unowned(database: Database, objects: ObjectStore, key: str, data: bytes) -> None:
    """Store an object, which is deleted after an hour unless a transaction adopts it."""
    with database.write() as connection:
        connection.execute(trash.insert().values(key=key, due_at=time.time() + _UNOWNED_SECONDS))
    objects.put(key, data)


def adopt(connection: sa.Connection, key: str) -> None:
    in_time = trash.c.due_at > time.time() + _MARGIN_SECONDS
    if not connection.execute(trash.delete().where(trash.c.key == key, in_time)).rowcount:
        raise Unavailable("An outage outlasted this request; send it again.", "upload_expired")


def discard(connection: sa.Connection, key: str) -> None:
    statement = upsert(connection, trash).values(key=key, due_at=0)
    connection.execute(statement.on_conflict_do_update(index_elements=["key"], set_={"due_at": 0}))


def empty_trash(database: Database, objects: ObjectStore) -> None:
    """What an outage leaves behind stays listed for the next call."""
    try:
        with database.read() as connection:
            due = sa.select(trash.c.key).where(trash.c.due_at < time.time())
            keys = connection.scalars(due).all()
        for key in keys:
            objects.delete(key)
            with database.write() as connection:
                connection.execute(trash.delete().where(trash.c.key == key))
    except Unavailable as error:
        log.warning("deletion postponed", cause=str(error.__cause__))
