"""Parquet and Arrow files into a sheet, with their unpacked size checked first."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chartwise.errors import ChartwiseError
from chartwise.limits import Limits
from chartwise.table import check_names
from chartwise_service.wire.bodies import check_unpacked
from chartwise_service.wire.errors import Undecodable
from chartwise_service.wire.layout import QIIME_CORNER
from chartwise_service.wire.sheet import Sheet

_ROLES = 4
_TEXT = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())
_READY = {kind.id for kind in (pa.float64(), pa.float32(), pa.int64(), pa.int32())}
_MOST_PRICED_BATCHES = 16
_LONGEST_PRICED_SCHEMA = 2**16
_LONGEST_PRICED_STREAM = 2**21
_LONGEST_REMEMBERED_SCHEMA = 2**20


class _PandasMetadata(msgspec.Struct):
    index_columns: list[str | dict[str, Any]] = []


def read_parquet(data: bytes, limits: Limits) -> Sheet:
    import pyarrow.parquet

    with _reading("Parquet"):
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
        about, schema = file.metadata, file.schema_arrow
        # Never ask a group for its columns: if they are damaged, pyarrow ends the process.
        groups = [about.row_group(at) for at in range(about.num_row_groups)]
        n_rows = sum(max(group.num_rows, 0) for group in groups)
        _check_shape(n_rows, about.num_columns, limits)
        sizes = [max(group.total_byte_size, 1) for group in groups]
        leaves = [about.schema.column(at) for at in range(about.num_columns)]
        check_unpacked(max(sum(sizes), n_rows * sum(max(c.length, 0) for c in leaves)), limits)
        check_names(schema.names, len(schema))

        def read(names: list[str], step: int, as_dictionary: list[int]) -> dict[str, Any]:
            file = pyarrow.parquet.ParquetFile(
                pa.BufferReader(data), metadata=about, read_dictionary=as_dictionary
            )
            batches, size = [], 0
            for batch in file.iter_batches(step, columns=names, use_threads=False) if names else ():
                size += batch.get_total_buffer_size()
                check_unpacked(size, limits)
                batches.append(batch)
            table = pa.Table.from_batches(batches) if batches else pa.table({})
            return dict(zip(table.column_names, table.columns, strict=True))

        # One stored value may stand for any number of a list's entries, so lists are not read.
        flat = [field for field in schema if not field.type.num_fields]
        stored_as_text = [at for at, c in enumerate(leaves) if c.physical_type == "BYTE_ARRAY"]
        texts = {leaves[at].path for at in stored_as_text} & {field.name for field in flat}
        columns = read([field.name for field in flat if field.name not in texts], n_rows + 1, [])
        try:
            # As a dictionary, a long text that is repeated takes up its memory only once.
            columns |= read(list(texts), n_rows + 1, stored_as_text)
        except OSError:
            # pyarrow makes no dictionary of delta-encoded text. No text is longer than its group.
            columns |= read(list(texts), limits.artifact_bytes // max(sizes), [])
        for name in set(schema.names) - columns.keys():
            columns[name] = pa.nulls(n_rows, pa.list_(pa.null()))
        ordered = [columns[name] for name in schema.names]
        return _sheet(pa.Table.from_arrays(ordered, schema.names, metadata=schema.metadata), limits)


def read_arrow(data: bytes, limits: Limits) -> Sheet:
    with _reading("Arrow"):
        is_file = data.startswith(b"ARROW1")
        # The file format is the stream format between a padded signature and an index.
        stream = pa.py_buffer(data).slice(data.index(b"\xff\xff\xff\xff") if is_file else 0)
        n_rows = size = 0
        is_float64 = None
        for message in pa.ipc.MessageReader.open_stream(stream):
            if is_float64 is None:
                is_float64 = _numeric_schema(message)[1]
            if message.type != "schema":
                more_rows, more_bytes = _batch_size(message)
                n_rows, size = n_rows + more_rows, size + more_bytes
                check_unpacked(size, limits)
        reader = pa.ipc.open_stream(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
        _check_shape(n_rows, len(reader.schema), limits)
        return _sheet(reader.read_all(), limits, bool(is_float64))


def arrow_cost(data: bytes) -> float:
    """Rough microseconds to read a short stream of numbers, and infinity for any other."""
    if len(data) > _LONGEST_PRICED_STREAM:
        return math.inf
    try:
        with _reading("Arrow"):
            messages = pa.ipc.MessageReader.open_stream(data)
            schema, *batches = islice(messages, _MOST_PRICED_BATCHES + 2)
            if schema.metadata.size > _LONGEST_PRICED_SCHEMA or len(batches) > _MOST_PRICED_BATCHES:
                return math.inf
            n_columns, _ = _numeric_schema(schema)
            # Columns may share their bytes, so the cells count too.
            sizes = (max(size, 8 * n_columns * rows) for rows, size in map(_batch_size, batches))
            return sum(0.001 * size + 3 * n_columns for size in sizes) if n_columns else math.inf
    except Undecodable:
        return math.inf


def _numeric_schema(message: Any) -> tuple[int, bool]:
    """The number of columns if all are numbers, or else 0, and whether all are float64."""
    if message.type != "schema" or message.metadata.size > _LONGEST_REMEMBERED_SCHEMA:
        return 0, False
    return _numeric_columns(message.serialize().to_pybytes())


@lru_cache(maxsize=16)
def _numeric_columns(schema: bytes) -> tuple[int, bool]:
    fields = pa.ipc.read_schema(pa.py_buffer(schema))
    kinds = {kind.id for kind in fields.types}
    # A QIIME table is transposed unasked.
    if not kinds or not kinds <= _READY or QIIME_CORNER.match(fields[0].name.strip()):
        return 0, False
    return len(fields), kinds == {pa.float64().id}


@contextmanager
def _reading(format_name: str) -> Iterator[None]:
    try:
        yield
    except ChartwiseError:
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError, OverflowError, struct.error) as e:
        raise Undecodable(f"The {format_name} file cannot be read: {e!s:.200}") from None


def _check_shape(n_rows: int, n_columns: int, limits: Limits) -> None:
    limits.check_shape("The file", n_rows, max(n_columns - _ROLES, 1))


def _batch_size(message: Any) -> tuple[int, int]:
    """The rows and unpacked bytes of a batch, which pyarrow tells only after unpacking it.

    The numbers are those of the fields in Arrow's Message.fbs.
    """
    metadata = message.metadata.to_pybytes()

    def number(layout: str, at: int) -> int:
        return int(struct.unpack_from(layout, metadata, at)[0])

    def field(table: int, index: int) -> int:
        slots, slot = table - number("<i", table), 4 + 2 * index
        offset = number("<H", slots + slot) if slot < number("<H", slots) else 0
        return table + offset if offset else 0

    def follow(at: int) -> int:
        return at + number("<I", at)

    batch = follow(field(follow(0), 2))
    if message.type == "dictionary":
        batch, n_rows = follow(field(batch, 1)), 0
    else:
        n_rows = max(number("<q", at), 0) if (at := field(batch, 0)) else 0
    body = message.body or b""
    if not field(batch, 3):
        return n_rows, len(body)
    # A compressed buffer starts with its unpacked length.
    buffers = follow(field(batch, 2))
    spans = metadata[buffers + 4 : buffers + 4 + 16 * number("<I", buffers)]
    starts = (start for start, length in struct.iter_unpack("<qq", spans) if length)
    return n_rows, sum(max(struct.unpack_from("<q", body, start)[0], 0) for start in starts)


def _sheet(cells: Any, limits: Limits, is_float64: bool = False) -> Sheet:
    # Offsets are used unchecked from here on.
    cells.validate(full=True)
    schema = cells.schema
    if not is_float64 and not _READY.issuperset([kind.id for kind in schema.types]):
        columns, size = [], 0
        for column in cells.columns:
            size += _text_size(column)
            check_unpacked(size, limits)
            columns.append(_plain(column))
        cells = pa.Table.from_arrays(columns, schema.names)
    index: tuple[str, ...] = ()
    if pandas := (schema.metadata or {}).get(b"pandas"):
        listed = msgspec.json.decode(pandas, type=_PandasMetadata).index_columns
        index = tuple(name for name in listed if isinstance(name, str))
    return Sheet(cells, schema.names, index=index, is_float64=is_float64)


def _text_size(column: Any) -> int:
    """The bytes that a column takes once every row has its own copy of its text."""
    if column.type == pa.string_view():
        # A view is four integers, and the first is its length.
        views = (np.frombuffer(c.buffers()[1], "<u4", 4 * len(c)) for c in column.chunks if len(c))
        return sum(int(view[::4].sum(dtype=np.int64)) for view in views)
    if column.type in _TEXT:
        return int(column.nbytes)
    if not pa.types.is_dictionary(column.type) or column.type.value_type not in _TEXT:
        return 0
    lengths = (
        pc.binary_length(chunk.dictionary.cast(pa.large_binary())).take(chunk.indices)
        for chunk in column.chunks
    )
    return sum(pc.sum(length, min_count=0).as_py() for length in lengths)


def _plain(column: Any) -> Any:
    """Text as string, and numbers in a type that pyarrow makes matrices of."""
    kind = column.type
    if pa.types.is_dictionary(kind) and not pa.types.is_nested(kind.value_type):
        if kind.value_type in _TEXT:
            chunks = [c.dictionary.cast(pa.string()).take(c.indices) for c in column.chunks]
            return pa.chunked_array(chunks, pa.string())
        if pa.types.is_primitive(kind.value_type):
            return _plain(column.cast(kind.value_type))
    # Decimals go through text, which gives the nearest float.
    if kind in _TEXT or pa.types.is_decimal(kind):
        return column.cast(pa.string())
    if pa.types.is_float16(kind) or pa.types.is_null(kind):
        return column.cast(pa.float64())
    return column
