"""Erasing the records of ids or groups. Every call blocks."""

import io
from collections.abc import Sequence
from typing import Literal

import numpy as np
import sqlalchemy as sa

import chartwise
from chartwise import InvalidInput, Limits
from chartwise.model import key_hashes
from chartwise.numerics.arrays import IntArray
from chartwise_service.infrastructure.database.bulk import take
from chartwise_service.infrastructure.database.secure_delete import purge_deleted_keys
from chartwise_service.infrastructure.errors import Unavailable
from chartwise_service.infrastructure.logs import log
from chartwise_service.infrastructure.names import check_name
from chartwise_service.infrastructure.object_store import ObjectStore
from chartwise_service.monitoring.monitor import Monitor
from chartwise_service.monitoring.replies import Erasure
from chartwise_service.monitoring.store import (
    MonitoringStore,
    predictions,
    segments,
    staged,
    streams,
)
from chartwise_service.monitoring.store.predictions import PAIR_COLUMNS, as_key
from chartwise_service.registry.artifacts import read_artifact
from chartwise_service.registry.catalog import Catalog
from chartwise_service.registry.records import Entry

KeyType = Literal["ids", "groups"]
_CHUNK_KEYS = 2000


class Eraser:
    def __init__(
        self, store: MonitoringStore, catalog: Catalog, objects: ObjectStore, limits: Limits
    ) -> None:
        self._store, self._catalog, self._objects, self._limits = store, catalog, objects, limits

    def erase(self, name: str, key_type: KeyType, texts: Sequence[str]) -> Erasure:
        index = self._catalog.refresh_model(check_name(name))
        index.require_model()
        keys = list(dict.fromkeys(map(as_key, texts)))
        counts, erased = np.zeros(2, np.int64), set(keys)
        for start in range(0, len(keys), _CHUNK_KEYS):
            part = keys[start : start + _CHUNK_KEYS]
            while True:
                with self._store.locked(name, pause_after=True) as connection:
                    ids = part if key_type == "ids" else _ids_of_groups(connection, name, part)
                    if ids:
                        counts += _erase_ids(connection, name, ids, erased)
                        erased.update(ids)
                if key_type == "ids" or not ids:
                    break
        if not purge_deleted_keys(self._store.database, erased):
            raise Unavailable(
                "The records are deleted, but a long reader, such as a backup, keeps copies of "
                "them in the database's log; send the request again when it has finished.",
                "erasure_incomplete",
            )
        n_predictions, n_outcomes = counts.tolist()
        log.info("records erased", model=name, predictions=n_predictions, outcomes=n_outcomes)
        hashes = key_hashes(texts)
        verdicts = {
            v: self._trained_on(entry, key_type, hashes) for v, entry in index.entries.items()
        }
        return Erasure(
            n_predictions,
            n_outcomes,
            [version for version, verdict in verdicts.items() if verdict],
            [version for version, verdict in verdicts.items() if verdict is None],
        )

    def _trained_on(self, entry: Entry, key_type: KeyType, hashes: IntArray) -> bool | None:
        try:
            artifact = io.BytesIO(read_artifact(self._objects, entry))
            contents = chartwise.load(artifact, self._limits).contents
        except (Unavailable, InvalidInput, chartwise.LimitExceeded):
            return None
        trained = contents.id_hashes if key_type == "ids" else contents.group_hashes
        return None if trained is None else bool(np.isin(hashes, trained).any())


def _ids_of_groups(connection: sa.Connection, model: str, groups: list[bytes]) -> list[bytes]:
    """Some of them. Another version may have recorded the same ids without their group."""
    found = predictions.find(
        connection, model, "group_key", groups, ("id_key",), _CHUNK_KEYS, include_deleted=True
    )
    return [bytes.fromhex(key) for key in set(found["id_key"])]


def _erase_ids(
    connection: sa.Connection, model: str, ids: list[bytes], erased: set[bytes]
) -> tuple[int, int]:
    """Return the numbers of predictions and of outcomes erased.

    A segment goes with its last record, and its key is added to `erased`.
    """
    for batch in staged.batches(connection, model):
        staged.remove(connection, batch.id, ids)
    columns = (*PAIR_COLUMNS, "version_id", "group_key", "label", "margin", "segments")
    found = predictions.find(connection, model, "id_key", ids, columns, include_deleted=True)
    for stream in streams.list_streams(connection, model=model):
        rows = take(found, found["version_id"] == stream.version_id)
        if len(rows["made_at"]):
            predictions.delete(connection, stream.version_id, rows["made_at"].tolist())
            erased.update(segments.release(connection, stream.version_id, rows["segments"]))
            monitor = Monitor(connection, stream)
            monitor.replace(rows, None)
            monitor.save()
    pairs = zip(found["position"].tolist(), found["label"], strict=True)
    return len(found["position"]), len({position for position, label in pairs if label is not None})
