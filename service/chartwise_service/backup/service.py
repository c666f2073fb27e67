"""Backing up, restoring and verifying. A backup is a data folder, whichever set-up it is from."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from chartwise import InvalidInput
from chartwise.limits import DEFAULT_LIMITS
from chartwise_service.backup import store
from chartwise_service.backup.store import Owned, replace_rows
from chartwise_service.infrastructure.database.engine import FILE_NAME, Database, latest_revision
from chartwise_service.infrastructure.errors import Conflict
from chartwise_service.infrastructure.object_store import ObjectStore
from chartwise_service.infrastructure.settings import Settings
from chartwise_service.registry import store as registry_store
from chartwise_service.registry.artifacts import BrokenVersion, load_model

_FINISHED = "backup-finished"


class Findings(NamedTuple):
    notes: list[str]
    faults: list[str]


def back_up(settings: Settings, folder: Path) -> Findings:
    """Copy the state of one moment, without holding up the service."""
    if folder.exists() and any(folder.iterdir()):
        raise InvalidInput(f"{folder} is not empty; name a new folder for each backup.")
    in_folder = Settings(data_dir=str(folder))
    with _existing(settings) as database, closing(Database(in_folder)) as copy:
        objects, copies = ObjectStore(settings), ObjectStore(in_folder)
        copy.migrate()
        copied: set[Owned] = set()
        unreadable: set[Owned] = set()
        while True:
            with database.read() as snapshot:
                owned = store.owned_objects(snapshot)
                new = [each for each in owned if each not in copied and each not in unreadable]
                failed = _copy(new, objects, copies)
                copied.update(set(new) - set(failed))
                unreadable.update(failed)
                # A failure is damage only if a later snapshot still owns the object.
                if not failed:
                    with copy.write() as target:
                        replace_rows(snapshot, target)
                    break
    for deleted in copied - set(owned):
        copies.delete(deleted.key)
    copies.put(_FINISHED, b"")
    faults = [_damaged(each) for each in owned if each in unreadable]
    return Findings([f"Backed up the database and {len(owned) - len(faults)} objects."], faults)


def restore(
    settings: Settings, folder: Path, *, replace: bool, skip_numbers: int, allow_damage: bool
) -> Findings:
    """Copy the objects, and then change the database in one transaction."""
    with _backup(folder) as (copy, copies), closing(Database(settings)) as database:
        database.migrate()
        _require_this_release(database)
        objects = ObjectStore(settings)
        with database.read() as connection:
            if not replace and (count := len(registry_store.revisions(connection))):
                raise Conflict(
                    f"The database has models already ({count}). "
                    "To discard them, and all else that it holds, add --replace."
                )
        with copy.read() as source:
            owned = store.owned_objects(source)
            with database.write() as connection:
                store.take_from_trash(connection, {each.key for each in owned})
            faults = [_damaged(each) for each in _repair(owned, copies, objects)[1]]
            if faults and not allow_damage:
                raise Conflict(
                    f"{' '.join(faults[:8])} The database is unchanged. "
                    "To restore all the rest, add --allow-damage."
                )
            claims = store.highest_claims(objects)
            with database.write() as target:
                replace_rows(source, target)
                guessed = store.retire_numbers(target, claims, skip_numbers)
    notes = [f"Restored the database and {len(owned) - len(faults)} objects."]
    if guessed:
        notes.append(
            "This store cannot tell which version numbers were used after the backup, "
            f"so each model skips the next {skip_numbers}."
        )
    return Findings(notes, faults)


def mend_objects(settings: Settings, folder: Path) -> Findings:
    """Put back what is missing or damaged in the store, and leave the database as it is."""
    with _backup(folder) as (_, copies), _existing(settings) as database:
        with database.read() as connection:
            owned = store.owned_objects(connection)
        repaired, failed = _repair(owned, copies, ObjectStore(settings))
        faults = list(map(_damaged, _still_owned(database, failed)))
    return Findings([f"Put back {repaired} objects."], faults)


def verify(settings: Settings) -> Findings:
    """Check the database, and load every version."""
    with _existing(settings) as database:
        objects, faults = ObjectStore(settings), database.find_damage()
        stored = {*objects.keys("artifacts"), *objects.keys("uploads")}
        with database.read() as connection:
            owned = store.owned_objects(connection)
            strays = stored - {each.key for each in owned} - store.keys_in_trash(connection)
            indexes = [
                registry_store.model_index(connection, n)
                for n in registry_store.revisions(connection)
            ]
        entries = [entry for index in indexes for entry in index.entries.values()]
        broken = {}
        for entry in entries:
            try:
                load_model(objects, entry, DEFAULT_LIMITS)
            except BrokenVersion as error:
                broken[entry.artifact.key] = str(error)
        suspects = [
            each
            for each in owned
            if each.key in broken or (each.digest is None and each.read(objects) is None)
        ]
        faults += [
            broken.get(each.key, _damaged(each)) for each in _still_owned(database, suspects)
        ]
        strays &= {*objects.keys("artifacts"), *objects.keys("uploads")}
    notes = [f"No version or job owns the object {key}." for key in sorted(strays)]
    return Findings([*notes, f"Checked the database and {len(entries)} versions."], faults)


@contextmanager
def _existing(settings: Settings) -> Iterator[Database]:
    if settings.database_url is None and not (settings.data_path / FILE_NAME).exists():
        raise InvalidInput(f"{settings.data_path} has no database; name the folder in --data-dir.")
    with closing(Database(settings)) as database:
        _require_this_release(database)
        yield database


@contextmanager
def _backup(folder: Path) -> Iterator[tuple[Database, ObjectStore]]:
    """Its database is migrated in a temporary copy, so that the backup itself never changes."""
    if not (folder / "objects" / _FINISHED).exists():
        raise InvalidInput(f"{folder} is not a finished backup from `chartwise backup`.")
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copyfile(folder / FILE_NAME, Path(scratch, FILE_NAME))
        with closing(Database(Settings(data_dir=scratch))) as copy:
            if faults := copy.find_damage():
                raise InvalidInput(f"The backup cannot be used. {faults[0]}")
            copy.migrate()
            _require_this_release(copy)
            yield copy, ObjectStore(Settings(data_dir=str(folder)))


def _require_this_release(database: Database) -> None:
    """With any other schema, some tables or columns would be missed."""
    if (revision := database.revision()) != latest_revision():
        raise InvalidInput(
            f"The database has schema {revision or 'none'}, and this release has "
            f"{latest_revision()}. Use the release that last migrated it."
        )


def _copy(owned: list[Owned], source: ObjectStore, target: ObjectStore) -> list[Owned]:
    """Return those that the source lacks, or holds damaged."""
    failed = []
    for each in owned:
        if (data := each.read(source)) is None:
            failed.append(each)
        else:
            target.put(each.key, data)
    return failed


def _repair(
    owned: list[Owned], source: ObjectStore, target: ObjectStore
) -> tuple[int, list[Owned]]:
    lacking = [each for each in owned if each.read(target) is None]
    failed = _copy(lacking, source, target)
    return len(lacking) - len(failed), failed


def _still_owned(database: Database, suspects: list[Owned]) -> list[Owned]:
    """Leave out what the running service has deleted meanwhile."""
    with database.read() as connection:
        owned = set(store.owned_objects(connection))
    return [each for each in suspects if each in owned]


def _damaged(owned: Owned) -> str:
    return f"{owned.title} is missing or damaged."
