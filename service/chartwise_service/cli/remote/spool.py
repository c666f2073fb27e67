"""Rows kept on disk, so that a file of any size can be recorded in a shuffled order."""

import hashlib
import sqlite3
from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

from chartwise.data.table import Table
from chartwise_service.codecs.files.chunked_reader import Part


class Spool:
    def __init__(self, columns: tuple[str, ...] | None) -> None:
        self._columns = columns
        # Without a name, it is a temporary file.
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE spooled (place, id, subject, cells)")
        self._database.execute("CREATE INDEX by_place ON spooled (place)")

    def add(self, part: Part) -> None:
        ids = part.ids or []
        places = (hashlib.blake2b(key.encode(), digest_size=8).digest() for key in ids)
        cells = (row.tobytes() for row in part.table.values)
        rows = zip_longest(places, ids, part.groups or [], cells)
        self._database.executemany("INSERT INTO spooled VALUES (?, ?, ?, ?)", rows)

    def shuffled(self, most_rows: int) -> Iterator[Part]:
        """The rows of one id keep their order, so that its first record still stands."""
        found = self._database.execute(
            "SELECT id, subject, cells FROM spooled ORDER BY place, rowid"
        )
        while rows := found.fetchmany(most_rows):
            ids, groups, cells = map(list, zip(*rows, strict=True))
            values = np.frombuffer(b"".join(cells)).reshape(len(ids), -1)
            yield Part(0, Table(values, self._columns), ids, None if groups[0] is None else groups)

    def close(self) -> None:
        self._database.close()
