"""Rows to predict from a file of any size, in parts, read as if the file came in one request."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, pairwise
from typing import IO, Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from chartwise.data.column_checks import adds_up
from chartwise.data.hints import NO_HINTS, Hints
from chartwise.data.table import Table
from chartwise.errors import ChartwiseError, InvalidInput
from chartwise.limits import Limits
from chartwise_service.codecs.bodies import unpacked
from chartwise_service.codecs.files import blocks
from chartwise_service.codecs.files.feature_tables import has_row_per_feature
from chartwise_service.codecs.files.reader import open_file, read_file
from chartwise_service.codecs.files.skip_rows import without_blank_end
from chartwise_service.codecs.files.totals import only_numbers
from chartwise_service.codecs.forms import FileOptions, RowsForm
from chartwise_service.row_numbers import shifted

BLOCK_BYTES = 1 << 22
_NO_LIMITS = Limits(*[sys.maxsize] * 4)


class Part(NamedTuple):
    first_row: int
    """Where the part starts among the file's rows."""
    table: Table
    ids: list[str] | None
    groups: list[str] | None

    def take(self, start: int, end: int | None = None) -> "Part":
        rows = slice(start, end)
        table, file = self.table, self.table.file
        file = file and file._replace(row_names=file.row_names and file.row_names[rows])
        table = replace(
            table, values=table.values[rows], file=file, first_row=self.first_row + start
        )
        ids, groups = self.ids and self.ids[rows], self.groups and self.groups[rows]
        return Part(self.first_row + start, table, ids, groups)


def read_in_parts(
    file: IO[bytes],
    metadata: bytes | None,
    options: FileOptions,
    hints: Hints = NO_HINTS,
    block_bytes: int = BLOCK_BYTES,
) -> Iterator[Part]:
    """Read a seekable file. Errors count rows from the file's first, not from the part's.

    Each part is read behind the file's first rows, which settle the layout and the decimal mark.
    """
    about = metadata and unpacked(metadata, _NO_LIMITS)

    def read(data: bytes, first_row: int, **changes: Any) -> Part:
        chosen = replace(options, **changes)
        try:
            content = read_file(data, about, RowsForm(), chosen, _NO_LIMITS, hints)
        except ChartwiseError as error:
            raise type(error)(shifted(str(error), first_row), error.code) from None
        table = replace(content["table"], first_row=first_row)
        return Part(first_row, table, content.get("ids"), content.get("groups"))

    if blocks.is_container(file):
        yield read(unpacked(file.read(), _NO_LIMITS), 0)
        return
    pieces = blocks.cut(file, block_bytes)
    head = next(pieces)
    if options.transpose or (blocks.is_text(head) and _has_row_per_feature(head, options, hints)):
        # Every row of such a file holds a cell of each sample.
        yield read(blocks.whole(head, pieces), 0)
        return

    n_read = n_repeated = 0
    sums: dict[Any, float] = {}
    for block, following in pairwise(chain(_with_long_end(head, pieces), [None])):
        assert block is not None
        first_row, totals = n_read - n_repeated, options.totals if following is None else False
        try:
            part = read(head + block, first_row, totals=totals)
        except InvalidInput as error:
            if error.code != "ambiguous_totals" or not n_read:
                raise
            # The rows of this part alone do not add up to a row of totals.
            roles = tuple(name for name in (options.id, options.group) if name and not about)
            changes = {"id": None, "group": None, "drop": options.drop + roles} if roles else {}
            data = without_blank_end(head + block) if blocks.is_text(head) else head + block
            table = read(data, first_row, totals=False, **changes).table
            before = [sums.get(name, 0.0) for name in _names(table)]
            numbers = only_numbers(table)
            if not adds_up(np.vstack([before, numbers[n_repeated:-1]]), numbers[-1]):
                raise
            part = read(head + block, first_row, totals=True)
        if len(part.table.values) > n_repeated:
            yield (part := part.take(n_repeated))
            n_read += len(part.table.values)
            for name, added in zip(
                _names(part.table), np.nansum(part.table.values, 0), strict=True
            ):
                sums[name] = sums.get(name, 0.0) + added
        if following is not None and not n_repeated and blocks.is_text(head):
            n_repeated = len(read(head, 0, totals=False).table.values)


def _has_row_per_feature(head: bytes, options: FileOptions, hints: Hints) -> bool:
    # A fault in the head is reported when its rows are read.
    with suppress(ChartwiseError):
        return has_row_per_feature(open_file(head, options, _NO_LIMITS), options, hints)
    return False


def _with_long_end(head: bytes, pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Join the last two blocks, so that a row of totals is in the last, whatever notes follow."""
    held: list[bytes] = []
    for piece in pieces:
        held.append(piece)
        if len(held) > (1 if blocks.is_npy(head) else 2):
            yield held.pop(0)
    yield b"".join(held)


def _names(table: Table) -> Sequence[Any]:
    return table.columns or range(table.values.shape[1])
