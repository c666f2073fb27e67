"""Rows kept on disk, so that a file of any size can be recorded in a shuffled order."""

import hashlib
import sqlite3
from collections.abc import Iterator
from itertools import zip_longest

import msgspec
import numpy as np

from chartwise.data.columns import Columns
from chartwise.data.conversion import coded_cells
from chartwise.data.table import Cell, Declared, Table
from chartwise_service.codecs.files.chunked_reader import Part

_DECODER = msgspec.msgpack.Decoder()
_NO_TEXTS = msgspec.msgpack.encode({})


class Spool:
    """Keeps those of a file's columns that the model has."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._names: tuple[str, ...] | None = None
        self._declared: dict[int, Declared] = {}
        self._coded: set[int] = set()
        self._segments: list[str] = []
        # Without a name, it is a temporary file.
        self._database = sqlite3.connect("")
        self._database.execute(
            "CREATE TABLE spooled (place, id, subject, numbers, texts, segments)"
        )
        self._database.execute("CREATE INDEX by_place ON spooled (place)")

    def add(self, part: Part) -> None:
        ids, table = part.ids or [], part.table
        if (known := self._columns.places(table)) is not None and (known < 0).any():
            table = table.select(np.flatnonzero(known >= 0).tolist())
        self._names, self._declared = table.columns, dict(table.declared)
        self._coded |= table.levels.keys()
        places = (hashlib.blake2b(key.encode(), digest_size=8).digest() for key in ids)
        numbers = (row.tobytes() for row in table.values)
        # Codes mean nothing outside their part, so each row takes its text along.
        columns = (
            map(cells.__getitem__, codes.tolist())
            for cells, codes in map(table.coded, table.levels)
        )
        texts = (
            msgspec.msgpack.encode(dict(zip(table.levels, cells, strict=True)))
            for cells in zip(*columns, strict=True)
        )
        self._segments = list(segments := part.segments or {})
        values = map(msgspec.msgpack.encode, zip(*segments.values(), strict=True))
        rows = zip_longest(places, ids, part.groups or [], numbers, texts, values)
        self._database.executemany("INSERT INTO spooled VALUES (?, ?, ?, ?, ?, ?)", rows)

    def shuffled(self, max_rows: int) -> Iterator[Part]:
        """The rows of one id keep their order, so that its first record still stands."""
        found = self._database.execute(
            "SELECT id, subject, numbers, texts, segments FROM spooled ORDER BY place, rowid"
        )
        while rows := found.fetchmany(max_rows):
            ids, groups, numbers, texts, packed = map(list, zip(*rows, strict=True))
            values = np.frombuffer(bytearray().join(numbers)).reshape(len(ids), -1)
            by_row: list[dict[int, Cell]] = [
                _DECODER.decode(text or _NO_TEXTS) for text in texts if self._coded
            ]
            levels: dict[int, list[Cell]] = {}
            for at in self._coded:
                plain = (None if cell != cell else cell for cell in values[:, at].tolist())
                cells = [row.get(at, cell) for row, cell in zip(by_row, plain, strict=True)]
                levels[at], values[:, at] = coded_cells(cells)
            table = Table(values, self._names, levels, self._declared)
            columns = zip(*map(_DECODER.decode, filter(None, packed)), strict=True)
            segments = dict(zip(self._segments, map(list, columns), strict=True))
            yield Part(0, table, ids, None if groups[0] is None else groups, segments or None)

    def close(self) -> None:
        self._database.close()
