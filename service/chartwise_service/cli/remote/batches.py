"""Sending a file's rows in batches, and joining the answers."""

import re
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, pairwise
from typing import IO, Any

from chartwise import ChartwiseError
from chartwise.data.columns import Columns
from chartwise.data.table import Table
from chartwise_service.cli.remote.connection import Connection
from chartwise_service.cli.remote.failures import Refused
from chartwise_service.cli.remote.requests import as_form, model_path
from chartwise_service.cli.remote.spool import Spool
from chartwise_service.codecs import FileOptions
from chartwise_service.codecs.files.chunked_reader import Part, read_in_parts
from chartwise_service.codecs.media import CSV
from chartwise_service.codecs.npy import write_npy

_MOST_CELLS = 1 << 21
_HEADER = re.compile(rb'(?:"[^"]*"|[^"\n])*+\n')


class Batches:
    def __init__(
        self,
        service: Connection,
        version: dict[str, Any],
        operation: str,
        options: dict[str, Any],
        most_rows: int,
    ) -> None:
        self.n_rows, self.has_unrecorded_rows = 0, False
        self._service, self._version, self._most_rows = service, version, most_rows
        self._path = model_path(version["model"], operation)
        for_file = options.keys() & FileOptions.__struct_fields__
        self._file_options = FileOptions(**{name: options[name] for name in for_file})
        self._fields = {name: options[name] for name in options.keys() - for_file}
        names = version["features"] and tuple(version["features"])
        self._columns = Columns(version["n_features"], names, tuple(version["set_aside"]))

    def answer(self, file: IO[bytes], metadata: bytes | None) -> Iterator[bytes]:
        """The text of the CSV file that one request would give.

        The server shuffles the rows of each request, but a file that is sorted by class would
        still raise a false alarm from batch to batch. So such rows are recorded afterwards.
        """
        try:
            parts = read_in_parts(file, metadata, self._file_options, self._columns.set_aside)
            with closing(Spool(self._columns.names)) as spool:
                for part, following in pairwise(chain(parts, [None])):
                    assert part is not None
                    self._check_columns(part)
                    is_whole = following is None and not self.n_rows
                    yield from self._answer_part(part, spool, is_whole=is_whole)
                for batch in spool.shuffled(self._most_rows_of(self._columns.count)):
                    self._record(batch)
        except ChartwiseError as error:
            raise Refused(str(error)) from None

    def _check_columns(self, part: Part) -> None:
        """Columns of text are not sent, so it is here that they are refused."""
        self._aligned(part.take(0, 1))

    def _aligned(self, part: Part) -> Part:
        chosen = self._version["spec"] | self._fields
        values, _ = self._columns.align(part.table, chosen["absent"], chosen["unknown"])
        return part._replace(table=Table(values, self._columns.names))

    def _most_rows_of(self, n_columns: int) -> int:
        return min(self._most_rows, max(_MOST_CELLS // max(n_columns, self._columns.count), 1))

    def _answer_part(self, part: Part, spool: Spool, *, is_whole: bool) -> Iterator[bytes]:
        n_rows, n_columns = part.table.values.shape
        records = part.ids is not None and self._fields.get("record", "off") != "off"
        start = 0
        while start < n_rows:
            size = min(self._most_rows_of(n_columns), n_rows - start)
            batch = part.take(start, start + size)
            records_later = records and not (is_whole and size == n_rows)
            try:
                text = self._send(batch, {"record": "off"} if records_later else {})
            except Refused as refusal:
                if refusal.status == 413 and size > 1:
                    self._most_rows = size // 2
                    continue
                raise type(refusal)(refusal.detail, refusal.status, batch.first_row) from None
            if records_later:
                spool.add(self._aligned(batch))
            header = _HEADER.match(text)
            yield text[header.end() :] if self.n_rows and header else text
            start += size
            self.n_rows += size

    def _record(self, batch: Part) -> None:
        try:
            self._send(batch, {"include": None})
        except Refused as refusal:
            if refusal.status != 413 or not (half := len(batch.table.values) // 2):
                raise
            self._record(batch.take(0, half))
            self._record(batch.take(half))

    def _send(self, batch: Part, changes: dict[str, Any]) -> bytes:
        """As `.npy`, in which nothing is left to interpret."""
        rows = {"file": write_npy(batch.table.values), "features": batch.table.columns}
        form = as_form(self._fields | changes | rows | {"ids": batch.ids, "groups": batch.groups})
        query, headers = {"version": self._version["version"]}, {"Accept": CSV}
        reply = self._service.send("POST", self._path, params=query, headers=headers, **form)
        if (self._fields | changes).get("record") == "best_effort":
            self.has_unrecorded_rows |= reply.headers.get("Chartwise-Recorded") == "false"
        return reply.content
