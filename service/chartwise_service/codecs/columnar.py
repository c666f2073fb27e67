"""What Parquet and Arrow files share: typed columns, whose unpacked size is checked first."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chartwise.errors import ChartwiseError
from chartwise.limits import Limits
from chartwise_service.codecs.bodies import check_unpacked
from chartwise_service.codecs.errors import Undecodable
from chartwise_service.codecs.sheet import Sheet

READY = {kind.id for kind in (pa.float64(), pa.float32(), pa.int64(), pa.int32())}
_ROLES = 4
_TEXT = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


class _PandasMetadata(msgspec.Struct):
    index_columns: list[str | dict[str, Any]] = []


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


def check_shape(n_rows: int, n_columns: int, limits: Limits) -> None:
    limits.check_shape("The file", n_rows, max(n_columns - _ROLES, 1))


def as_sheet(cells: Any, limits: Limits) -> Sheet:
    # Offsets are used unchecked from here on.
    cells.validate(full=True)
    schema = cells.schema
    if not READY.issuperset([kind.id for kind in schema.types]):
        columns, size = [], 0
        for column in cells.columns:
            size += _text_size(column)
            check_unpacked(size, limits)
            columns.append(_plain(column))
        cells = pa.Table.from_arrays(columns, schema.names)
    return Sheet(cells, schema.names, index=pandas_index(schema))


def pandas_index(schema: Any) -> tuple[str, ...]:
    if not (pandas := (schema.metadata or {}).get(b"pandas")):
        return ()
    listed = msgspec.json.decode(pandas, type=_PandasMetadata).index_columns
    return tuple(name for name in listed if isinstance(name, str))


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
