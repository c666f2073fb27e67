"""Arrow streams and files into a raw table, and Arrow tables from Parquet too.

Sizes are checked before anything is decompressed.
"""

import math
import struct
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chartwise.data.arrow import TEXT, plain
from chartwise.errors import ChartwiseError
from chartwise.limits import Limits
from chartwise.numerics.arrays import FloatArray
from chartwise_service.codecs.bodies import check_file_shape, check_unpacked
from chartwise_service.codecs.errors import Undecodable
from chartwise_service.codecs.files.dialects import dialect_of
from chartwise_service.codecs.files.raw_table import RawTable

_CONTINUATION = b"\xff\xff\xff\xff"
_MAX_ESTIMATED_BATCHES = 16
_MAX_ESTIMATED_SCHEMA_BYTES = 2**16
_MAX_SHORT_STREAM_BYTES = 2**21
_MAX_CACHED_SCHEMA_BYTES = 2**20

_NATIVE_TYPES = {kind.id for kind in (pa.float64(), pa.float32(), pa.int64(), pa.int32())}


class _NumericSchema(NamedTuple):
    """A schema whose columns are all numbers."""

    names: list[str]
    row_labels: tuple[str, ...]
    dtype: np.dtype[Any] | None
    """That of every column, if they have the same."""


class _FlatBufferTable:
    """A table in a message's metadata, which pyarrow shows only once it has unpacked the body.

    Fields go by their numbers in Arrow's Message.fbs and Schema.fbs.
    """

    def __init__(self, metadata: bytes, pointer: int = 0) -> None:
        self._metadata = metadata
        self._start = pointer + self._read("<I", pointer)
        self._slots = self._start - self._read("<i", self._start)

    def find(self, field: int) -> int:
        """Its offset, or 0 if it is left out."""
        slot = 4 + 2 * field
        offset = self._read("<H", self._slots + slot) if slot < self._read("<H", self._slots) else 0
        return self._start + offset if offset else 0

    def number(self, field: int, layout: str) -> int:
        return self._read(layout, at) if (at := self.find(field)) else 0

    def table(self, field: int) -> "_FlatBufferTable":
        return _FlatBufferTable(self._metadata, self.find(field))

    def pairs(self, field: int) -> bytes:
        """A list of pairs of 64-bit integers."""
        start = self.find(field) + self.number(field, "<I")
        return self._metadata[start + 4 : start + 4 + 16 * self._read("<I", start)]

    def _read(self, layout: str, at: int) -> int:
        number: int = struct.unpack_from(layout, self._metadata, at)[0]
        return number


class _Batch(NamedTuple):
    n_rows: int
    size: int
    """In bytes, once unpacked."""
    nodes: bytes
    """Each column's length and number of nulls."""
    buffers: bytes | None
    """Each buffer's offset and length, unless they are compressed."""


def read_arrow(data: bytes, limits: Limits) -> RawTable:
    with reading("The Arrow file"):
        stream = _as_stream(data)
        n_rows = size = 0
        numbers = None
        for at, message in enumerate(pa.ipc.MessageReader.open_stream(stream)):
            if at == 0:
                numbers = _numeric_schema(message)
                continue
            batch = _batch(message.type, message.metadata.to_pybytes(), message.body or b"")
            n_rows, size = n_rows + batch.n_rows, size + batch.size
            check_unpacked(size, limits)
        if numbers and n_rows and at == 1 and len(data) <= _MAX_SHORT_STREAM_BYTES:
            check_file_shape("The file", n_rows, len(numbers.names), limits)
            if (values := _as_matrix(numbers, batch, message.body)) is not None:
                is_single = numbers.dtype == np.float32
                return RawTable(
                    numbers.names, values, index=numbers.row_labels, is_single_precision=is_single
                )
        reader = pa.ipc.open_stream(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
        check_file_shape("The file", n_rows, len(reader.schema), limits)
        return as_raw_table(reader.read_all(), limits)


def _as_stream(data: bytes) -> Any:
    """The file format is the stream format between a padded signature and an index."""
    if not data.startswith(b"ARROW1"):
        return pa.py_buffer(data)
    start = data.index(_CONTINUATION)
    while start % 8:
        start = data.index(_CONTINUATION, start + 1)
    stream = pa.py_buffer(data).slice(start)
    if not data[6:start].strip(b"\0"):
        return stream
    # Polars counts on the index: its schema has no marker or length, and dictionaries come last.
    # The index is not followed here, as it could point past the checks of each message's size.
    messages = sorted(
        pa.ipc.MessageReader.open_stream(stream), key=lambda m: m.type != "dictionary"
    )
    schema = _CONTINUATION, struct.pack("<i", start - 8), data[8:start]
    return pa.py_buffer(b"".join([*schema, *(message.serialize() for message in messages)]))


def arrow_cost(data: bytes) -> float:
    """Rough microseconds to read a short stream of numbers, and infinity for any other."""
    if len(data) > _MAX_SHORT_STREAM_BYTES:
        return math.inf
    try:
        with reading("The Arrow file"):
            messages = pa.ipc.MessageReader.open_stream(data)
            schema, *rest = islice(messages, _MAX_ESTIMATED_BATCHES + 2)
            if (
                schema.metadata.size > _MAX_ESTIMATED_SCHEMA_BYTES
                or len(rest) > _MAX_ESTIMATED_BATCHES
            ):
                return math.inf
            # A QIIME table is transposed unasked.
            if not (numbers := _numeric_schema(schema)) or dialect_of([numbers.names[0].strip()]):
                return math.inf
            width = len(numbers.names)
            batches = (_batch(m.type, m.metadata.to_pybytes(), m.body or b"") for m in rest)
            # Columns may share their bytes, so the cells count too.
            return sum(0.001 * max(b.size, 8 * width * b.n_rows) + 3 * width for b in batches)
    except Undecodable:
        return math.inf


def _numeric_schema(message: Any) -> _NumericSchema | None:
    if message.type != "schema" or message.metadata.size > _MAX_CACHED_SCHEMA_BYTES:
        return None
    return _cached_numeric_schema(message.serialize().to_pybytes())


@lru_cache(maxsize=16)
def _cached_numeric_schema(message: bytes) -> _NumericSchema | None:
    schema = pa.ipc.read_schema(pa.py_buffer(message))
    kinds = {kind.id for kind in schema.types}
    if not kinds or not kinds <= _NATIVE_TYPES:
        return None
    is_big_endian = _FlatBufferTable(message[8:]).table(2).number(0, "<h")
    # Integers may be ids, which float64 would round.
    is_uniform = len(kinds) == 1 and pa.types.is_floating(schema[0].type) and not is_big_endian
    dtype = np.dtype(f"<f{schema[0].type.byte_width}") if is_uniform else None
    return _NumericSchema(schema.names, _pandas_index(schema), dtype)


@lru_cache(maxsize=16)
def _batch_header(kind: str, metadata: bytes) -> tuple[int, bytes, bytes, bool]:
    """The rows, nodes and buffers, and whether those are compressed. Callers repeat a shape."""
    header = _FlatBufferTable(metadata).table(2)
    if kind == "dictionary":
        header, n_rows = header.table(1), 0
    else:
        n_rows = max(header.number(0, "<q"), 0)
    return n_rows, header.pairs(1), header.pairs(2), bool(header.find(3))


def _batch(kind: str, metadata: bytes, body: Any) -> _Batch:
    is_short = len(metadata) <= _MAX_ESTIMATED_SCHEMA_BYTES
    read = _batch_header if is_short else _batch_header.__wrapped__
    n_rows, nodes, buffers, is_compressed = read(kind, metadata)
    if not is_compressed:
        return _Batch(n_rows, len(body), nodes, buffers)
    # A compressed buffer starts with its unpacked length.
    starts = (start for start, length in struct.iter_unpack("<qq", buffers) if length)
    size = sum(max(struct.unpack_from("<q", body, start)[0], 0) for start in starts)
    return _Batch(n_rows, size, nodes, None)


def _as_matrix(numbers: _NumericSchema, batch: _Batch, body: Any) -> FloatArray | None:
    """Floats without nulls, whose columns lie evenly apart, are a matrix as they stand."""
    width, dtype = len(numbers.names), numbers.dtype
    if dtype is None or batch.buffers is None or len(batch.buffers) != 32 * width:
        return None
    if batch.nodes != struct.pack("<qq", batch.n_rows, 0) * width:
        return None
    # Each column has a buffer for its nulls, and then one for its values.
    spans = struct.unpack(f"<{4 * width}q", batch.buffers)
    step, length = len(body or b"") // width, batch.n_rows * dtype.itemsize
    if not length <= min(step, *spans[3::4]) or spans[2::4] != (*range(0, width * step, step),):
        return None
    cells = np.ndarray((batch.n_rows, width), dtype, body, strides=(dtype.itemsize, step))
    with np.errstate(invalid="ignore"):
        return cells.astype(np.float64, order="C")


class _PandasColumn(msgspec.Struct):
    field_name: str | None = None
    pandas_type: str = ""


class _PandasMetadata(msgspec.Struct):
    index_columns: list[str | dict[str, Any]] = []
    columns: list[_PandasColumn] = []

    @property
    def categories(self) -> list[str | None]:
        """Parquet itself keeps no trace of those whose levels are numbers."""
        return [each.field_name for each in self.columns if each.pandas_type == "categorical"]


@contextmanager
def reading(subject: str) -> Iterator[None]:
    try:
        yield
    except ChartwiseError:
        raise
    except (
        pa.ArrowException,
        OSError,
        EOFError,
        ValueError,
        LookupError,
        OverflowError,
        struct.error,
        zlib.error,
    ) as error:
        raise Undecodable(f"{subject} cannot be read: {error!s:.200}") from None


def as_raw_table(cells: Any, limits: Limits, categories: Collection[str] | None = None) -> RawTable:
    """`categories` names the columns that are, if not every dictionary is one."""
    # Offsets are used unchecked from here on.
    cells.validate(full=True)
    schema = cells.schema
    declared = {*(categories or ()), *_pandas(schema).categories}
    if declared or not _NATIVE_TYPES.issuperset([kind.id for kind in schema.types]):
        columns, size = [], 0
        for name, column in zip(schema.names, cells.columns, strict=True):
            size += _text_size(column)
            check_unpacked(size, limits)
            is_dictionary = pa.types.is_dictionary(column.type)
            if name in declared and not is_dictionary:
                column = plain(column).dictionary_encode()
            elif column.type in TEXT or (
                is_dictionary and categories is not None and name not in declared
            ):
                column = plain(column)
            columns.append(column)
        cells = pa.Table.from_arrays(columns, schema.names)
    return RawTable(schema.names, cells=cells, index=_pandas_index(schema))


def _pandas_index(schema: Any) -> tuple[str, ...]:
    return tuple(name for name in _pandas(schema).index_columns if isinstance(name, str))


def _pandas(schema: Any) -> _PandasMetadata:
    text = (schema.metadata or {}).get(b"pandas") or b"{}"
    return msgspec.json.decode(text, type=_PandasMetadata)


def _text_size(column: Any) -> int:
    """The bytes that a column takes once every row has its own copy of its text."""
    if column.type in (pa.string_view(), pa.binary_view()):
        # A view is four integers, and the first is its length.
        views = (np.frombuffer(c.buffers()[1], "<u4", 4 * len(c)) for c in column.chunks if len(c))
        return sum(int(view[::4].sum(dtype=np.int64)) for view in views)
    if column.type in TEXT:
        return int(column.nbytes)
    if not pa.types.is_dictionary(column.type) or column.type.value_type not in TEXT:
        return 0
    lengths = (
        pc.binary_length(chunk.dictionary.cast(pa.large_binary())).take(chunk.indices)
        for chunk in column.chunks
    )
    return sum(pc.sum(length, min_count=0).as_py() for length in lengths)
