"""What Parquet and Arrow files share: typed columns, whose unpacked size is checked first."""

import struct
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chartwise.data.arrow import TEXT, plain
from chartwise.errors import ChartwiseError
from chartwise.limits import Limits
from chartwise_service.codecs.bodies import check_unpacked
from chartwise_service.codecs.errors import Undecodable
from chartwise_service.codecs.files.raw_table import RawTable

READY = {kind.id for kind in (pa.float64(), pa.float32(), pa.int64(), pa.int32())}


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
    if declared or not READY.issuperset([kind.id for kind in schema.types]):
        columns, size = [], 0
        for name, column in zip(schema.names, cells.columns, strict=True):
            size += _text_size(column)
            check_unpacked(size, limits)
            is_coded = pa.types.is_dictionary(column.type)
            if name in declared and not is_coded:
                column = plain(column).dictionary_encode()
            elif column.type in TEXT or (
                is_coded and categories is not None and name not in declared
            ):
                column = plain(column)
            columns.append(column)
        cells = pa.Table.from_arrays(columns, schema.names)
    return RawTable(schema.names, cells=cells, index=pandas_index(schema))


def pandas_index(schema: Any) -> tuple[str, ...]:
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
