"""What a person looks through: each view is one consistent reading. Every call blocks."""

import msgspec
import sqlalchemy as sa

from chartwise.calibration import AlarmStatus
from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.names import LATEST, PRODUCTION, Ref, check_name
from chartwise_service.monitoring.monitor import MonitorState
from chartwise_service.monitoring.store import streams
from chartwise_service.registry import store as registry_store
from chartwise_service.registry.records import AliasMove, Entry, ListedVersion, ModelIndex, Version
from chartwise_service.training import store as training_store
from chartwise_service.training.store import Job

PAGE_SIZE = 25
MAX_MOVES = 20


class ListedModel(msgspec.Struct, frozen=True):
    index: ModelIndex
    leading: ListedVersion
    alarm: AlarmStatus | None


class ModelList(msgspec.Struct, frozen=True):
    models: list[ListedModel]
    next: str | None
    jobs: list[Job]


class ModelView(msgspec.Struct, frozen=True):
    index: ModelIndex
    leading: ListedVersion | None
    """None while the first version is being made."""
    versions: list[ListedVersion]
    """Newest first."""
    alarms: dict[int, AlarmStatus]
    next: int | None
    moves: list[tuple[str, AliasMove]]
    jobs: list[Job]


class VersionView(msgspec.Struct, frozen=True):
    index: ModelIndex
    version: Version
    moves: list[tuple[str, AliasMove]]
    """Those to or from this version."""
    jobs: list[Job]


class Views:
    def __init__(self, database: Database) -> None:
        self._database = database

    def models(self, after: str) -> ModelList:
        with self._database.read() as connection:
            found = registry_store.list_models(connection, after, PAGE_SIZE + 1)
            indexes = [
                registry_store.model_index(connection, info.model) for info in found[:PAGE_SIZE]
            ]
            return ModelList(
                [_listed(connection, index) for index in indexes],
                indexes[-1].name if len(found) > PAGE_SIZE else None,
                training_store.unfinished(connection),
            )

    def model(self, name: str, before: int | None) -> ModelView:
        with self._database.read() as connection:
            index = registry_store.model_index(connection, check_name(name))
            if not (jobs := training_store.unfinished(connection, name)):
                index.require_model()
            older = [number for number in index.entries if before is None or number < before]
            shown = older[-PAGE_SIZE:]
            after = min(shown, default=1) - 1
            return ModelView(
                index,
                _leading(connection, index) if index.entries else None,
                registry_store.list_versions(connection, index, after, len(shown))[::-1],
                _alarms(connection, index, shown),
                shown[0] if len(older) > PAGE_SIZE else None,
                registry_store.latest_moves(connection, name, None, MAX_MOVES),
                jobs,
            )

    def version(self, name: str, ref: Ref | None) -> VersionView:
        """Without a ref, the leading version."""
        with self._database.read() as connection:
            index = registry_store.model_index(connection, check_name(name))
            entry = _leading_entry(index) if ref is None else index.resolve(ref)
            return VersionView(
                index,
                registry_store.version(connection, index, entry),
                registry_store.latest_moves(connection, name, entry.version, MAX_MOVES),
                training_store.unfinished(connection, name),
            )


def _leading_entry(index: ModelIndex) -> Entry:
    """The version that stands for its model."""
    return index.find(PRODUCTION) or index.resolve(LATEST)


def _leading(connection: sa.Connection, index: ModelIndex) -> ListedVersion:
    return registry_store.list_versions(connection, index, _leading_entry(index).version - 1, 1)[0]


def _listed(connection: sa.Connection, index: ModelIndex) -> ListedModel:
    leading = _leading(connection, index)
    alarms = _alarms(connection, index, [leading.version])
    return ListedModel(index, leading, alarms.get(leading.version))


def _alarms(
    connection: sa.Connection, index: ModelIndex, numbers: list[int]
) -> dict[int, AlarmStatus]:
    """As the scheduler last left them, so that no list reads any records."""
    number_of = {index.entries[number].id: number for number in numbers}
    states = streams.states(connection, number_of)
    return {number_of[key]: MonitorState.decode(text).worst_status for key, text in states.items()}
