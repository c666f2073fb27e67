"""Which objects the database owns, and whether the store holds them whole."""

import hashlib
from collections import defaultdict
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from chartwise_service.storage.objects import Objects
from chartwise_service.storage.queue import UNFINISHED, Task
from chartwise_service.storage.schema import jobs, models, trash, versions


class Owned(NamedTuple):
    key: str
    digest: str | None
    title: str

    def read(self, objects: Objects) -> bytes | None:
        """The object, or None if it is missing or damaged."""
        data = objects.get(self.key)
        is_whole = data is not None and self.digest in (None, hashlib.sha256(data).hexdigest())
        return data if is_whole else None


def owned_objects(connection: sa.Connection) -> list[Owned]:
    """Uploads come first, as they are the soonest to go."""
    owned = []
    for job in connection.execute(jobs.select().where(jobs.c.state.in_(UNFINISHED))):
        key = msgspec.json.decode(job.task, type=Task).upload_key
        owned.append(Owned(key, None, f"The upload of job {job.id}"))
    columns = (versions.c.artifact_key, versions.c.digest, versions.c.version, versions.c.model)
    for key, digest, number, model in connection.execute(sa.select(*columns).order_by("id")):
        owned.append(Owned(key, digest, f"The artifact of version {number} of '{model}'"))
    return owned


def keys_in_trash(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(trash.c.key)))


def take_from_trash(connection: sa.Connection, keys: set[str]) -> None:
    for key in keys & keys_in_trash(connection):
        connection.execute(trash.delete().filter_by(key=key))


def highest_claims(objects: Objects) -> dict[str, int]:
    """The last version number that the store has seen for each model."""
    highest: dict[str, int] = defaultdict(int)
    for key in objects.keys("numbers"):
        _, name, number = key.split("/")
        highest[name] = max(highest[name], int(number))
    return dict(highest)


def retire_numbers(connection: sa.Connection, claims: dict[str, int], skip: int) -> list[str]:
    """Pass over the numbers used since a backup. Return the models for which that is a guess."""
    guessed = []
    for name, last in connection.execute(sa.select(models.c.name, models.c.last_version)).all():
        if claims.get(name, 0) < last and skip:
            guessed.append(name)
            last += skip
        last = max(last, claims.get(name, 0))
        connection.execute(models.update().filter_by(name=name).values(last_version=last))
    return guessed
