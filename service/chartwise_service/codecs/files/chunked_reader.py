"""Rows to predict from a file of any size, in parts, read as if the file came in one request.

The file is cut into a head and blocks. The head and any blocks are a file of their own.
"""

import codecs
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice, pairwise
from typing import IO, Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from bs4.dammit import EncodingDetector
from msgspec.structs import replace

from chartwise.data.arrow import TEXT, plain
from chartwise.data.column_checks import adds_up
from chartwise.data.hints import NO_HINTS, Hints
from chartwise.data.table import Table
from chartwise.errors import ChartwiseError, InvalidInput
from chartwise.limits import Limits
from chartwise_service.codecs.bodies import GZIP_MAGIC, unpacked
from chartwise_service.codecs.errors import Undecodable
from chartwise_service.codecs.files.arrow import reading
from chartwise_service.codecs.files.containers import CONTAINER_MAGICS, container_format
from chartwise_service.codecs.files.feature_tables import has_row_per_feature
from chartwise_service.codecs.files.reader import open_file, read_file
from chartwise_service.codecs.files.skip_rows import without_blank_end
from chartwise_service.codecs.files.totals import only_numbers
from chartwise_service.codecs.forms import FileOptions, RowsForm
from chartwise_service.codecs.media import ARROW_MAGICS, NPY_MAGIC, is_parquet
from chartwise_service.codecs.npy import write_npy
from chartwise_service.codecs.text import BLANK

BLOCK_BYTES = 1 << 22
_NO_LIMITS = Limits(*[sys.maxsize] * 4)
# More than the reader looks at to find a table's layout.
_HEAD_LINES = 64
_WIDE_HEAD_LINES = 12
_WIDE_HEAD_BYTES = 1 << 20
_MAX_RECORD_BYTES = 1 << 27
# Whole records. A quote opens a cell only at the cell's start, and a line end within one is text.
_RECORDS = re.compile(
    rb'(?:(?:[^"\n]++|(?:(?<![^\n\t;,|])|(?<=[;,] ))"(?:[^"]++|"")*+"'
    rb'|(?<=[^\n\t;,|])(?<![;,] )")*+\n)*+'
)


class Part(NamedTuple):
    first_row: int
    """Where the part starts among the file's rows."""
    table: Table
    ids: list[str] | None
    groups: list[str] | None
    segments: dict[str, list[str]] | None = None

    def take(self, start: int, end: int | None = None) -> "Part":
        rows = slice(start, end)
        table, file = self.table, self.table.file
        file = file and file._replace(row_names=file.row_names and file.row_names[rows])
        table = replace(
            table, values=table.values[rows], file=file, first_row=self.first_row + start
        )
        ids, groups = self.ids and self.ids[rows], self.groups and self.groups[rows]
        segments = self.segments and {name: v[rows] for name, v in self.segments.items()}
        return Part(self.first_row + start, table, ids, groups, segments)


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
            raise error.shifted(first_row) from None
        table = replace(content["table"], first_row=first_row)
        return Part(first_row, table, *map(content.get, ("ids", "groups", "segments")))

    if _is_container(file):
        yield read(unpacked(file.read(), _NO_LIMITS), 0)
        return
    pieces = _cut(file, block_bytes)
    head = next(pieces)
    # Only the head of a text file has rows.
    first = [] if _is_text(head) else list(islice(pieces, 1))
    pieces = chain(first, pieces)
    if options.transpose or (
        head and _has_row_per_feature(b"".join([head, *first]), options, hints)
    ):
        # Every row of such a file holds a cell of each sample.
        yield read(_whole(head, pieces), 0)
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
        rows = without_blank_end(data) if _is_text(head) else data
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
        if following is not None and not n_repeated and _is_text(head):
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
        if len(held) > (1 if _is_npy(head) else 2):
            yield held.pop(0)
    yield b"".join(held)


def _names(table: Table) -> Sequence[Any]:
    return table.columns or range(table.values.shape[1])


def _is_npy(head: bytes) -> bool:
    """Its header states its length, so its head is empty, and its blocks cannot be joined."""
    return not head


def _is_text(head: bytes) -> bool:
    return not _is_npy(head) and not head.startswith(ARROW_MAGICS)


def _is_container(file: IO[bytes]) -> bool:
    """Whether it is a workbook or a BIOM table, which cannot be cut."""
    with reading("The file"):
        start = _start(_unzipped(file), 512)
    file.seek(0)
    if start.startswith(CONTAINER_MAGICS) or start.lstrip(codecs.BOM_UTF8 + b" \r\n\t")[:1] == b"{":
        return True
    return container_format(start) is not None


def _whole(head: bytes, blocks: Iterable[bytes]) -> bytes:
    if _is_npy(head) and len(blocks := list(blocks)) > 1:
        return write_npy(np.concatenate([np.load(io.BytesIO(block)) for block in blocks]))
    return b"".join([head, *blocks])


def _cut(file: IO[bytes], block_bytes: int) -> Iterator[bytes]:
    """The head, then the blocks. Only the head of a text file has rows."""
    with reading("The file"):
        file = _unzipped(file)
        start = _start(file)
        if is_parquet(start):
            parquet = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
            step = _rows_per_block(len(parquet.schema_arrow), block_bytes)
            batches = parquet.iter_batches(step, use_threads=False)
            enums = [leaf.name for leaf in parquet.schema if leaf.logical_type.type == "ENUM"]
            yield from _arrow(parquet.schema_arrow, batches, block_bytes, enums)
        elif start.startswith(b"ARROW1"):
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
            yield from _arrow(reader.schema, batches, block_bytes)
        elif start.startswith(ARROW_MAGICS):
            reader = pa.ipc.open_stream(file)
            yield from _arrow(reader.schema, reader, block_bytes)
        elif start.startswith(NPY_MAGIC):
            yield from _npy(file, block_bytes)
        else:
            yield from _text(file, start, block_bytes)


def _unzipped(file: IO[bytes]) -> IO[bytes]:
    is_zipped = _start(file).startswith(GZIP_MAGIC)
    return cast("IO[bytes]", gzip.GzipFile(fileobj=file)) if is_zipped else file


def _start(file: IO[bytes], size: int = 256) -> bytes:
    start = file.read(size)
    file.seek(0)
    return start


def _rows_per_block(n_columns: int, block_bytes: int) -> int:
    return max(2, block_bytes // (8 * max(n_columns, 1)))


def _arrow(
    schema: Any, batches: Iterable[Any], block_bytes: int, enums: Iterable[str] = ()
) -> Iterator[bytes]:
    # Each block would need all of a dictionary, or of the text that views point into.
    coded = [at for at, kind in enumerate(schema.types) if pa.types.is_dictionary(kind)]
    shared = coded + [at for at, kind in enumerate(schema.types) if kind in TEXT]

    def flattened(table: Any) -> Any:
        for at in shared:
            table = table.set_column(at, schema.field(at).name, plain(table[at]))
        return table

    # The categories stay so by the note that pandas leaves for the same purpose.
    about = json.loads((schema.metadata or {}).get(b"pandas") or "{}")
    about["columns"] = about.get("columns", []) + [
        {"field_name": name, "pandas_type": "categorical"}
        for name in (*enums, *(schema.field(at).name for at in coded))
    ]
    head = flattened(pa.Table.from_batches([], schema)).schema if shared else schema
    yield head.with_metadata({"pandas": json.dumps(about)}).serialize().to_pybytes()
    block, step = bytearray(), _rows_per_block(len(schema), block_bytes)
    for batch in batches:
        batch.validate(full=True)
        for start in range(0, batch.num_rows, step):
            for rows in flattened(pa.Table.from_batches([batch.slice(start, step)])).to_batches():
                block += rows.serialize()
            if 2 * len(block) >= block_bytes:
                yield bytes(block)
                block.clear()
    if block:
        yield bytes(block)


def _npy(file: IO[bytes], block_bytes: int) -> Iterator[bytes]:
    npy = np.lib.format
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    (shape, by_column, dtype), first_cell = read_header(file), file.tell()
    yield b""
    n_blocks = shape[0] // _rows_per_block(shape[1], block_bytes) if len(shape) == 2 else 0
    if n_blocks < 2 or dtype.kind not in "fiub":
        file.seek(0)
        yield file.read()
        return

    def cells(start: int, count: int) -> Any:
        file.seek(first_cell + start * dtype.itemsize)
        return np.frombuffer(file.read(count * dtype.itemsize), dtype, count)

    n_rows, n_columns = shape
    for start, end in pairwise(n_rows * at // n_blocks for at in range(n_blocks + 1)):
        if by_column:
            rows = np.array([cells(at * n_rows + start, end - start) for at in range(n_columns)]).T
        else:
            rows = cells(start * n_columns, (end - start) * n_columns).reshape(-1, n_columns)
        yield write_npy(rows)


def _text(file: IO[bytes], start: bytes, block_bytes: int) -> Iterator[bytes]:
    head_bytes = max(block_bytes // 16, 1)
    chunks: Iterator[bytes] = iter(partial(file.read, head_bytes), b"")
    unmarked, encoding = EncodingDetector.strip_byte_order_mark(start)
    if encoding:
        file.seek(len(start) - len(unmarked))
    if encoding and encoding != "utf-8":
        chunks = map(str.encode, codecs.iterdecode(chunks, encoding))
    rest, has_head, has_line_feeds = bytearray(), False, False
    empty: list[bytes] = []
    for chunk in chunks:
        rest += chunk
        has_line_feeds = has_line_feeds or b"\n" in chunk
        line_end = b"\n" if has_line_feeds else b"\r"
        is_full = len(rest) >= block_bytes
        if not has_head:
            is_wide = len(rest) > _WIDE_HEAD_BYTES
            is_full = rest.count(line_end) >= (_WIDE_HEAD_LINES if is_wide else _HEAD_LINES)
            # The head is read again with each block, so it must be the lesser part.
            block_bytes = max(block_bytes, 4 * len(rest)) if is_wide else block_bytes
        if is_full and (end := _end_of_records(rest.replace(line_end, b"\n"))):
            block = bytes(rest[:end])
            del rest[:end]
            # Spreadsheets may save a million empty rows after the last one.
            if has_head and not block.strip(BLANK):
                empty.append(zlib.compress(block, 1))
            else:
                yield from map(zlib.decompress, empty)
                empty.clear()
                yield block
            has_head = True
        elif is_full and len(rest) > _MAX_RECORD_BYTES:
            raise Undecodable("The file has a quote that never closes, or a row without an end.")
    yield from map(zlib.decompress, empty if rest.strip(BLANK) else ())
    yield bytes(rest) if has_head else bytes(rest) or b"\n"


def _end_of_records(text: bytearray) -> int:
    if b'"' not in text:
        return text.rfind(b"\n") + 1
    records = _RECORDS.match(text)
    return records.end() if records else 0
