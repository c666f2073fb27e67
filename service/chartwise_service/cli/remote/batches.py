"""Sending a file's rows in batches, and joining the answers."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

from chartwise import ChartwiseError
from chartwise.columns import Columns
from chartwise_service.cli.remote.connection import Connection
from chartwise_service.cli.remote.failures import Refused
from chartwise_service.cli.remote.requests import as_form, model_path
from chartwise_service.wire import FileOptions
from chartwise_service.wire.media import CSV
from chartwise_service.wire.npy import write_npy
from chartwise_service.wire.parts import Part, read_in_parts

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
        self.n_rows = 0
        self._service, self._version, self._most_rows = service, version, most_rows
        self._path = model_path(version["model"], operation)
        for_file = options.keys() & FileOptions.__struct_fields__
        self._file_options = FileOptions(**{name: options[name] for name in for_file})
        self._fields = {name: options[name] for name in options.keys() - for_file}
        names = version["features"] and tuple(version["features"])
        self._columns = Columns(version["n_features"], names, tuple(version["set_aside"]))

    def answer(self, file: IO[bytes], metadata: bytes | None) -> Iterator[bytes]:
        """The text of the CSV file that one request would give."""
        try:
            for part in read_in_parts(file, metadata, self._file_options, self._columns.set_aside):
                self._check_columns(part)
                yield from self._answer_part(part)
        except ChartwiseError as error:
            raise Refused(str(error)) from None

    def _check_columns(self, part: Part) -> None:
        """Columns of text are not sent, so it is here that they are refused."""
        chosen = self._version["spec"] | self._fields
        first_row = replace(part.table, values=part.table.values[:1])
        self._columns.align(first_row, chosen["absent"], chosen["unknown"])

    def _answer_part(self, part: Part) -> Iterator[bytes]:
        n_rows, n_columns = part.table.values.shape
        most_for_width = max(_MOST_CELLS // max(n_columns, self._columns.count), 1)
        start = 0
        while start < n_rows:
            size = min(self._most_rows, most_for_width, n_rows - start)
            batch = part.take(start, start + size)
            try:
                text = self._send(batch)
            except Refused as refusal:
                if refusal.status == 413 and size > 1:
                    self._most_rows = size // 2
                    continue
                raise type(refusal)(refusal.detail, refusal.status, batch.first_row) from None
            header = _HEADER.match(text)
            yield text[header.end() :] if self.n_rows and header else text
            start += size
            self.n_rows += size

    def _send(self, batch: Part) -> bytes:
        """As `.npy`, in which nothing is left to interpret."""
        rows = {"file": write_npy(batch.table.values), "features": batch.table.columns}
        form = as_form(self._fields | rows | {"ids": batch.ids, "groups": batch.groups})
        query, headers = {"version": self._version["version"]}, {"Accept": CSV}
        return self._service.send("POST", self._path, params=query, headers=headers, **form).content
