"""Reading the log of predictions, as records, as a table or as a training file. Calls block."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import numpy as np
import sqlalchemy as sa

from chartwise.data.columns import fold
from chartwise.errors import InvalidInput, LimitExceeded, message
from chartwise.numerics.arrays import AnyArray
from chartwise_service import codecs
from chartwise_service.codecs.replies import encode_table
from chartwise_service.infrastructure.names import LATEST, PRODUCTION, Ref, check_name
from chartwise_service.monitoring import inputs
from chartwise_service.monitoring.outcomes import finish_staged_batches
from chartwise_service.monitoring.replies import Record
from chartwise_service.monitoring.reports import TimeRange
from chartwise_service.monitoring.store import MonitoringStore, log, segments, streams
from chartwise_service.monitoring.store.log import Filter, Stored
from chartwise_service.monitoring.store.predictions import as_key, key_text
from chartwise_service.monitoring.store.segments import Segment
from chartwise_service.registry import store as registry_store
from chartwise_service.registry.records import Entry, as_time

_DEFAULT_ITEMS = 100
_MAX_REPLY_CELLS = 4_000_000
_RECORD_CELLS = 20
"""What a record takes in memory besides its inputs, counted in cells."""
# Work on this many cells holds the GIL for a few milliseconds.
_CHUNK_CELLS = 50_000
_FIELDS = ("id", "group", "version", "time", "probability", "label", "prediction", "status")

Columns = dict[str, AnyArray]


class Selection(NamedTuple):
    version: Ref | None
    time_range: TimeRange
    id: str | None
    group: str | None
    is_labelled: bool
    limit: int | None
    cursor: str
    """The time and the version's id of the last record before."""


class _Version(NamedTuple):
    """What it takes to read a version's records."""

    number: int
    features: tuple[str, ...]
    classes: tuple[Any, ...] | None
    spellings: dict[Any, Any]
    """Outcomes are stored as text or as floats, and shown as the classes that they equal."""
    segments: dict[int, Segment]

    @classmethod
    def of(cls, connection: sa.Connection, entry: Entry) -> "_Version":
        facts = registry_store.facts(connection, entry)
        features = facts.features or tuple(f"x{at}" for at in range(facts.n_features))
        spellings = {label: label for label in facts.classes or ()}
        known = segments.of_version(connection, entry.id)
        return cls(entry.version, features, facts.classes, spellings, known)

    def record(self, row: Stored, asked: dict[bytes, str]) -> Record:
        outcome = None if row.label is None else msgspec.json.decode(row.label)
        own = filter(None, map(self.segments.get, segments.ids_in(row.segments)))
        cells = None if row.inputs is None else inputs.decode(row.inputs)
        is_answered = row.value is not None
        return Record(
            id=asked.get(row.id_key) or key_text(row.id_key),
            group=asked.get(row.group_key) or key_text(row.group_key) if row.group_key else None,
            version=self.number,
            time=as_time(row.made_at / 1e6),
            probability=row.value if self.classes else None,
            label=self.classes[row.class_index or 0] if self.classes and is_answered else None,
            prediction=None if self.classes else row.value,
            status=row.status,
            outcome=self.spellings.get(outcome, outcome),
            segments={segment.name: segment.value for segment in own},
            inputs=None if cells is None else dict(zip(self.features, cells, strict=True)),
        )


class LogReader:
    def __init__(self, store: MonitoringStore) -> None:
        self._store = store

    def read(self, name: str, selection: Selection, media_type: str) -> tuple[bytes, str | None]:
        """The body of a reply, and the cursor of the next. A file's columns depend on no page."""
        finish_staged_batches(self._store, check_name(name))
        is_file = media_type != codecs.JSON
        is_training = is_file and selection.is_labelled
        with self._store.read() as connection:
            versions = _versions(connection, name, selection.version, is_training)
            stores_inputs = streams.load_settings(connection, name).store_inputs
            has_groups = is_training and log.has_groups(connection, list(versions))
        features = list(dict.fromkeys(f for each in versions.values() for f in each.features))
        records, cursor = self._page(versions, selection, len(features), is_file)
        if not is_file:
            return _as_json(records, cursor), cursor
        if not is_training:
            columns = _log_columns(records, versions, features if stores_inputs else [])
        elif records or stores_inputs or selection.cursor:
            columns = _training_columns(records, features, has_groups)
        else:
            raise InvalidInput(
                "No labelled record has its inputs, so there is no training file. Turn on "
                "store_inputs in the model's monitoring settings.",
                "inputs_not_stored",
            )
        metadata = {"next": codecs.encode_json(cursor)}
        return encode_table(list(columns), list(columns.values()), media_type, metadata), cursor

    def _page(
        self, versions: dict[int, _Version], selection: Selection, width: int, is_file: bool
    ) -> tuple[list[Record], str | None]:
        texts = selection.id, selection.group
        id_key, group_key = (None if text is None else as_key(text) for text in texts)
        wanted = Filter(
            *selection.time_range.bounds(),
            id_key,
            group_key,
            selection.is_labelled,
            list(versions) if is_file and selection.is_labelled else (),
        )
        cells = width + _RECORD_CELLS
        room = max(_MAX_REPLY_CELLS // cells, 1)
        limit = min(selection.limit or (room if is_file else _DEFAULT_ITEMS), room)
        chunk = max(min(limit + 1, _CHUNK_CELLS // cells) // max(len(versions), 1), 2)
        time, last_id = map(int, (selection.cursor or "0-0").split("-"))
        # Versions may have recorded at the same time, and then go by their ids.
        merged = heapq.merge(
            *(self._rows(key, time - (key > last_id), wanted, chunk) for key in versions)
        )
        rows = list(islice(merged, limit))
        cursor = f"{rows[-1].made_at}-{rows[-1].version_id}" if next(merged, None) else None
        if cursor and is_file and selection.limit is None:
            # A file that was cut short would pass for the whole.
            raise LimitExceeded(
                message(
                    "There are more than the {} records that fit in one reply. Give a `limit` and "
                    "follow the header Chartwise-Next, or use the command chartwise log.",
                    f"{room:,}",
                )
            )
        asked = {as_key(text): text for text in texts if text is not None}
        return [versions[row.version_id].record(row, asked) for row in rows], cursor

    def _rows(self, version_id: int, time: int, wanted: Filter, chunk: int) -> Iterator[Stored]:
        """Each chunk has its own transaction, as a long one would keep SQLite's log growing."""
        while True:
            with self._store.read() as connection:
                rows = log.following(connection, version_id, time, wanted, chunk)
            yield from rows
            if len(rows) < chunk:
                return
            time = rows[-1].made_at


def _versions(
    connection: sa.Connection, name: str, ref: Ref | None, is_training: bool
) -> dict[int, _Version]:
    """A training file draws on the versions that have the columns of the one in production."""
    index = registry_store.model_index(connection, name)
    index.require_model()
    if ref is not None:
        entry = index.resolve(ref)
        return {entry.id: _Version.of(connection, entry)}
    main = index.find(PRODUCTION) or index.resolve(LATEST)
    ids = {main.id, *(each.version_id for each in streams.list_streams(connection, model=name))}
    entries = [main, *(each for each in index.entries.values() if each.id in ids - {main.id})]
    versions = {entry.id: _Version.of(connection, entry) for entry in entries}
    columns = set(versions[main.id].features)
    return {
        key: each
        for key, each in versions.items()
        if not is_training or {*each.features} == columns
    }


def _as_json(records: list[Record], cursor: str | None) -> bytes:
    # One call for all of them would hold the GIL for long.
    items = b",".join(map(msgspec.json.encode, records))
    return b'{"items":[%b],"next":%b}' % (items, msgspec.json.encode(cursor))


def _log_columns(
    records: list[Record], versions: dict[int, _Version], features: list[str]
) -> Columns:
    cells = {name: [getattr(each, name) for each in records] for name in (*_FIELDS, "outcome")}
    cells["time"] = [f"{time:%Y-%m-%dT%H:%M:%S.%fZ}" for time in cells["time"]]
    columns = {name: _as_array(column) for name, column in cells.items()}
    for name in ("probability", "prediction"):
        columns[name] = np.array(cells[name], np.float64)
    for name in sorted({s.name for each in versions.values() for s in each.segments.values()}):
        columns[f"segment_{name}"] = _as_array([each.segments.get(name) for each in records])
    return columns | {f"input_{name}": _input_column(records, name) for name in features}


def _training_columns(records: list[Record], features: list[str], has_groups: bool) -> Columns:
    """Nothing that the model answered is among them, as a fit would take it for a feature."""
    taken = set(map(fold, features))

    def role(name: str, cells: list[Any]) -> Columns:
        while name in taken:
            name += "_"
        return {name: _as_array(cells)}

    columns = role("id", [each.id for each in records])
    if has_groups:
        # A row without a group stands alone.
        columns |= role("group", [each.group or each.id for each in records])
    columns |= {name: _input_column(records, name) for name in features}
    return columns | role("outcome", [each.outcome for each in records])


def _input_column(records: list[Record], name: str) -> AnyArray:
    return _as_array([each.inputs.get(name) if each.inputs else None for each in records])


def _as_array(cells: Sequence[Any]) -> AnyArray:
    types = set(map(type, cells)) - {type(None)}
    if float in types and str not in types:
        return np.array(cells, np.float64)
    if len(types) > 1:
        # Versions disagree on the column's type.
        cells = [None if cell is None or cell != cell else str(cell) for cell in cells]
    return np.array(cells, object)
