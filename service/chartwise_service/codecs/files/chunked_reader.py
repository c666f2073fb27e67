"""Rows to predict from a file of any size, in parts, read as if the file came in one request."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, pairwise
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

    def read(data: bytes, first_row: int, hints: Hints = hints, **changes: Any) -> Part:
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
    # Only the head of a text file has rows.
    first = [] if blocks.is_text(head) else list(islice(pieces, 1))
    pieces = chain(first, pieces)
    if options.transpose or (
        head and _has_row_per_feature(b"".join([head, *first]), options, hints)
    ):
        # Every row of such a file holds a cell of each sample.
        yield read(blocks.whole(head, pieces), 0)
        return

    n_read = n_repeated = 0
    sums: dict[Any, float] = {}

    def read_end(data: bytes, first_row: int) -> Part:
        """Whether a labelled last row holds totals depends on all the rows above it."""
        try:
            # Told of no categories, the reader questions every such label.
            part = read(data, first_row, replace(hints, text=frozenset()))
            return read(data, first_row) if hints.text else part
        except InvalidInput as error:
            if error.code != "ambiguous_totals":
                return read(data, first_row)
        roles = tuple(name for name in (options.id, options.group) if name and not about)
        changes = {"id": None, "group": None, "drop": options.drop + roles} if roles else {}
        rows = without_blank_end(data) if blocks.is_text(head) else data
        table = read(rows, first_row, hints, totals=False, **changes).table
        before, numbers = [sums.get(name, 0.0) for name in _names(table)], only_numbers(table)
        is_total = adds_up(np.vstack([before, numbers[n_repeated:-1]]), numbers[-1])
        return read(data, first_row, totals=True if is_total else None)

    for block, following in pairwise(chain(_with_long_end(head, pieces), [None])):
        assert block is not None
        first_row = n_read - n_repeated
        if following is not None:
            part = read(head + block, first_row, totals=False)
        elif n_read and options.totals is None:
            part = read_end(head + block, first_row)
        else:
            part = read(head + block, first_row)
        if len(part.table.values) > n_repeated:
            yield (part := part.take(n_repeated))
            n_read += len(part.table.values)
            added = np.nansum(only_numbers(part.table), 0)
            for name, amount in zip(_names(part.table), added, strict=True):
                sums[name] = sums.get(name, 0.0) + amount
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
