"""Sending a file's rows in batches, and joining the answers."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain, pairwise
from typing import IO, Any

import msgspec

from chartwise import ChartwiseError
from chartwise_service.cli.remote.connection import Connection
from chartwise_service.cli.remote.failures import Refused, Rows
from chartwise_service.cli.remote.requests import as_form, model_path, split_header
from chartwise_service.cli.remote.spool import Spool
from chartwise_service.cli.remote.tables import Preparer, as_fields
from chartwise_service.codecs import FileOptions
from chartwise_service.codecs.files.chunked_reader import Part, read_in_parts
from chartwise_service.codecs.media import CSV
from chartwise_service.registry.records import Facts

_MAX_CELLS = 1 << 21


class Batches:
    def __init__(
        self,
        service: Connection,
        version: dict[str, Any],
        operation: str,
        options: dict[str, Any],
        max_rows: int,
    ) -> None:
        self.n_rows, self.has_unrecorded_rows = 0, False
        self._service, self._number, self._max_rows = service, version["version"], max_rows
        self._facts = msgspec.convert(version, Facts)
        self._path = model_path(version["model"], operation)
        for_file = options.keys() & FileOptions.__struct_fields__
        self._file_options = FileOptions(**{name: options[name] for name in for_file})
        self._fields = {name: options[name] for name in options.keys() - for_file}

    def answer(self, file: IO[bytes], metadata: bytes | None) -> Iterator[bytes]:
        """The text of the CSV file that one request would give.

        The server shuffles the rows of each request, but a file that is sorted by class would
        still raise a false alarm from batch to batch. So such rows are recorded afterwards.
        """
        hints = self._facts.hints
        if missing := self._fields.get("missing"):
            hints = msgspec.structs.replace(hints, missing_is_zero=missing == "zero")
        read = partial(read_in_parts, file, metadata, self._file_options, hints)
        preparer = Preparer(self._facts, file, read)
        try:
            with closing(Spool(preparer.columns)) as spool:
                for part, following in pairwise(chain(read(), [None])):
                    assert part is not None
                    table = preparer.prepare(
                        part.table, self._fields.get("absent"), self._fields.get("unknown")
                    )
                    is_whole = following is None and not self.n_rows
                    yield from self._answer_part(part._replace(table=table), spool, is_whole)
                for batch in spool.shuffled(self._batch_rows(0)):
                    self._record(batch)
        except ChartwiseError as error:
            raise Refused.of(error) from None

    def _batch_rows(self, n_columns: int) -> int:
        return min(self._max_rows, max(_MAX_CELLS // max(n_columns, self._facts.n_features), 1))

    def _answer_part(self, part: Part, spool: Spool, is_whole: bool) -> Iterator[bytes]:
        n_rows, n_columns = part.table.values.shape
        records = part.ids is not None and self._fields.get("record", "off") != "off"
        start = 0
        while start < n_rows:
            size = min(self._batch_rows(n_columns), n_rows - start)
            batch = part.take(start, start + size)
            records_later = records and not (is_whole and size == n_rows)
            try:
                text = self._send(batch, {"record": "off"} if records_later else {})
            except Refused as refusal:
                if refusal.status == 413 and size > 1:
                    self._max_rows = size // 2
                    continue
                raise _in_file(refusal, _rows(batch)) from None
            if records_later:
                spool.add(batch)
            yield split_header(text)[1] if self.n_rows else text
            start += size
            self.n_rows += size

    def _record(self, batch: Part) -> None:
        try:
            self._send(batch, {"include": None})
        except Refused as refusal:
            if refusal.status != 413 or not (half := len(batch.table.values) // 2):
                raise _in_file(refusal, Rows(None, batch.ids)) from None
            self._record(batch.take(0, half))
            self._record(batch.take(half))

    def _send(self, batch: Part, changes: dict[str, Any]) -> bytes:
        ids = batch.ids or (batch.table.file and batch.table.file.row_names)
        fields = self._fields | changes | {"ids": ids, "groups": batch.groups}
        if fields.get("record", "off") != "off":
            fields["segments"] = batch.segments
        form = as_form(fields | as_fields(batch.table))
        query, headers = {"version": self._number}, {"Accept": CSV}
        reply = self._service.send("POST", self._path, params=query, headers=headers, **form)
        if fields.get("record") == "best_effort":
            self.has_unrecorded_rows |= reply.headers.get("Chartwise-Recorded") == "false"
        return reply.content


def _rows(batch: Part) -> Rows:
    if batch.table.file and batch.table.file.row_names:
        return Rows(None, batch.table.file.row_names)
    return Rows(batch.first_row, batch.ids)


def _in_file(refusal: Refused, rows: Rows) -> Refused:
    """The server knows a row only by its place in the batch."""
    return type(refusal)(refusal.problem, refusal.status, rows)
