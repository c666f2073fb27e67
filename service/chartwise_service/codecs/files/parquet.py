"""Parquet files into a raw table."""

import io
import re
from contextlib import suppress
from typing import Any

import pyarrow as pa

from chartwise.data.table import check_names
from chartwise.limits import Limits
from chartwise_service.codecs.bodies import check_file_shape, check_unpacked
from chartwise_service.codecs.files.arrow import as_raw_table, reading
from chartwise_service.codecs.files.raw_table import RawTable

# A page's header is a struct in Thrift's compact protocol.
_STOP, _BOOLEANS, _I32, _I64, _BINARY, _STRUCT = 0, (1, 2), 5, 6, 8, 12
_MAX_HEADER_FIELDS = 100
# Each header starts with its type, its unpacked size and its stored size, all 32-bit integers.
_PAGE_SIZES = re.compile(rb"\x15[\0-\x7f]" + rb"\x15([\x80-\xff]{0,4}[\0-\x7f])" * 2)
_DAMAGED = "a page has a damaged header"


class _SizeCheckedFile(io.BytesIO):
    """A file that adds up its pages' own sizes, as pyarrow fetches each column of each group.

    pyarrow unpacks a page to the size that the page states, whatever the footer declares. It shows
    no page headers, and Python can set no limit on a page or on a memory pool.
    """

    def __init__(self, data: bytes, limits: Limits) -> None:
        super().__init__(data)
        self._limits = limits
        self.size = 0

    def read(self, size: int | None = -1) -> bytes:
        chunk = super().read(size)
        self.size += _uncompressed_size(chunk)
        check_unpacked(self.size, self._limits)
        return chunk


def read_parquet(data: bytes, limits: Limits) -> RawTable:
    with reading("The Parquet file"):
        reader = _open_reader(pa.BufferReader(data))
        metadata, schema = reader.metadata, reader.schema_arrow
        # Never ask a group for its columns: if they are damaged, pyarrow ends the process.
        groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
        n_rows = sum(max(group.num_rows, 0) for group in groups)
        check_file_shape("The file", n_rows, metadata.num_columns, limits)
        leaves = list(map(metadata.schema.column, range(metadata.num_columns)))
        declared_size = sum(max(group.total_byte_size, 0) for group in groups)
        check_unpacked(max(declared_size, n_rows * sum(max(c.length, 0) for c in leaves)), limits)
        names = schema.names
        check_names(names, len(names))

        # One stored value may stand for any number of a list's entries, so lists are not read.
        flat = [at for at, path in enumerate(reader.column_paths) if len(path) == 1]
        flat = [at for at in flat if not leaves[at].max_repetition_level]
        texts = [at for at in flat if leaves[at].physical_type == "BYTE_ARRAY"]
        categories = [leaves[at].name for at in texts if leaves[at].logical_type.type == "ENUM"]
        if texts:
            categories += [field.name for field in schema if pa.types.is_dictionary(field.type)]
        try:
            # As a dictionary, a long text that is repeated takes up its memory only once.
            reader = _open_reader(
                _SizeCheckedFile(data, limits), metadata=metadata, read_dictionary=texts
            )
            cells = _read_batches(reader, flat, n_rows + 1, limits)
        except OSError:
            # pyarrow makes no dictionary of delta-encoded text.
            step = limits.artifact_bytes // _max_row_bytes(data, metadata, texts, limits)
            cells = _read_batches(
                _open_reader(_SizeCheckedFile(data, limits), metadata=metadata), flat, step, limits
            )
        if cells.num_columns < len(names):
            found = dict(zip(cells.column_names, cells.columns, strict=True))
            unread = pa.nulls(n_rows, pa.list_(pa.null()))
            cells = pa.Table.from_arrays([found.get(name, unread) for name in names], names)
        return as_raw_table(cells.replace_schema_metadata(schema.metadata), limits, categories)


def _open_reader(file: Any, **options: Any) -> Any:
    """ParquetFile, which wraps this, takes longer to index a wide file than to read it."""
    import pyarrow.parquet

    reader = pyarrow.parquet.ParquetReader()
    reader.open(file, pre_buffer=False, **options)
    return reader


def _read_batches(reader: Any, columns: list[int], step: int, limits: Limits) -> Any:
    batches, size, groups = [], 0, range(reader.num_row_groups)
    for batch in reader.iter_batches(step, groups, columns, use_threads=False) if columns else ():
        size += batch.get_total_buffer_size()
        check_unpacked(size, limits)
        batches.append(batch)
    return pa.Table.from_batches(batches) if batches else pa.table({})


def _max_row_bytes(data: bytes, metadata: Any, texts: list[int], limits: Limits) -> int:
    """No row has more text than the pages of its group."""
    file, longest = _SizeCheckedFile(data, limits), 1
    reader = _open_reader(file, metadata=metadata)
    for group in range(metadata.num_row_groups):
        before = file.size
        next(reader.iter_batches(1, [group], texts, use_threads=False), None)
        longest = max(longest, file.size - before)
    return longest


def _uncompressed_size(chunk: bytes) -> int:
    """The bytes that a column's pages in one row group unpack to."""
    size = at = 0
    # Where a header is cut short, pyarrow stops too.
    with suppress(IndexError):
        while at < len(chunk):
            if not (sizes := _PAGE_SIZES.match(chunk, at)):
                raise ValueError(_DAMAGED)
            # The lowest bit is the sign, and pyarrow refuses a negative size.
            size += _varint(chunk, sizes.start(1))[0] >> 1
            at = _end_of_header(chunk, sizes.end()) + (_varint(chunk, sizes.start(2))[0] >> 1)
    return size


def _end_of_header(data: bytes, at: int) -> int:
    depth, n_fields = 1, 0
    while depth:
        byte, at = data[at], at + 1
        kind, n_fields = byte & 15, n_fields + 1
        if byte == _STOP:
            depth -= 1
        # A field's number is a step up from the last, so none can state a size again.
        elif byte < 16 or n_fields > _MAX_HEADER_FIELDS:
            raise ValueError(_DAMAGED)
        elif kind in (_I32, _I64):
            while data[at] > 127:
                at += 1
            at += 1
        elif kind == _BINARY:
            length, at = _varint(data, at)
            at += length
        elif kind == _STRUCT:
            depth += 1
        elif kind not in _BOOLEANS:
            raise ValueError(_DAMAGED)
    return at


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while (byte := data[at]) > 127:
        number, shift, at = number | (byte & 127) << shift, shift + 7, at + 1
        if shift > 28:
            raise ValueError(_DAMAGED)
    # Thrift keeps 32 bits.
    return (number | byte << shift) & 0xFFFFFFFF, at + 1
