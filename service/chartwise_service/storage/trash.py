"""Deleting objects that the database has disowned, however often the attempt is cut short."""

import sqlalchemy as sa

from chartwise_service.errors import Unavailable
from chartwise_service.logs import log
from chartwise_service.storage.database import Database, upsert
from chartwise_service.storage.objects import Objects
from chartwise_service.storage.schema import trash


def discard(connection: sa.Connection, key: str) -> None:
    connection.execute(upsert(connection, trash).values(key=key).on_conflict_do_nothing())


def empty_trash(database: Database, objects: Objects) -> None:
    """What an outage leaves behind stays listed for the next call."""
    try:
        with database.read() as connection:
            keys = connection.scalars(sa.select(trash.c.key)).all()
        for key in keys:
            objects.delete(key)
            with database.write() as connection:
                connection.execute(trash.delete().where(trash.c.key == key))
    except Unavailable as error:
        log.warning("deletion postponed", cause=str(error.__cause__))
