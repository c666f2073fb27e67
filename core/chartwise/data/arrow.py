"""Arrow columns into a typed table. Imported on first use, as pyarrow takes long to load."""

from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from chartwise.data.table import Cell, Declared, Table, Unreadable, span_text
from chartwise.numerics.arrays import FloatArray

NUMERIC = {
    pa.from_numpy_dtype(np.dtype(code)).id
    for code in ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
}
"""The ids of the types that pyarrow makes matrices of."""
TEXT = (
    *(pa.string(), pa.large_string(), pa.string_view()),
    *(pa.binary(), pa.large_binary(), pa.binary_view()),
)

# Work on this many cells fits in the cache, and holds the GIL only briefly.
_SLICE_CELLS = 1 << 16
_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def from_arrow(cells: Any, names: tuple[str, ...] | None) -> Table:
    """`cells` is a pyarrow table, whose own column names are not used."""
    levels: dict[int, list[Cell]] = {}
    declared: dict[int, Declared] = {}
    booleans = set[int]()
    kinds = [kind.id for kind in cells.schema.types]
    if not NUMERIC.issuperset(kinds):
        columns = cells.columns
        for at, kind in enumerate(kinds):
            if kind in NUMERIC:
                continue
            column = plain(columns[at])
            if pa.types.is_timestamp(column.type):
                ticks = column.cast(pa.int64()).to_numpy(zero_copy_only=False)
                columns[at], declared[at] = pa.array(ticks / _TICKS[column.type.unit]), "date"
            elif pa.types.is_dictionary(columns[at].type):
                (levels[at], columns[at]), declared[at] = _coded(column), "category"
            elif column.type.id in NUMERIC or column.type == pa.bool_():
                columns[at] = column.cast(pa.float64())
                if column.type == pa.bool_():
                    booleans.add(at)
            else:
                levels[at], columns[at] = _coded(column)
        cells = pa.Table.from_arrays(columns, [""] * len(columns))
    return Table(as_matrix(cells), names, levels, declared, booleans=frozenset(booleans))


def plain(column: Any) -> Any:
    """A chunked array with text as string, dates as timestamps, and no dictionary."""
    kind = column.type
    if pa.types.is_dictionary(kind) and not pa.types.is_nested(kind.value_type):
        values = plain(pa.chunked_array([], kind.value_type)).type
        chunks = [plain(pa.chunked_array([c.dictionary])).take(c.indices) for c in column.chunks]
        return pa.chunked_array([part for chunk in chunks for part in chunk.chunks], values)
    if kind in TEXT:
        return column.cast(pa.string())
    if kind == pa.uuid():
        texts = [cell and str(cell) for cell in map(_as_uuid, listed(column))]
        return pa.chunked_array([texts], pa.string())
    if getattr(kind, "extension_name", None) in ("pandas.interval", "pandas.period"):
        spans = kind.to_pandas_dtype().__from_arrow__(column)
        return pa.chunked_array([list(map(span_text, spans))], pa.string())
    # Decimals go through text, which gives the nearest float.
    if pa.types.is_decimal(kind):
        return column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_date(kind):
        return column.cast(pa.timestamp("s"), safe=False)
    if pa.types.is_float16(kind) or pa.types.is_null(kind):
        return column.cast(pa.float64())
    return column


def as_matrix(cells: Any) -> FloatArray:
    """A pyarrow table of `NUMERIC` columns."""
    values = np.empty(cells.shape)
    if not values.size:
        return values
    # A tensor takes the widest of its columns' types, and float32 would round integers.
    if cells.schema.field(0).type != pa.float64():
        cells = cells.set_column(0, "", cells[0].cast(pa.float64(), safe=False))
    start = 0
    # Columns turn into rows far faster while they fit in the cache, and lie an odd way apart.
    for batch in cells.to_batches(max(_SLICE_CELLS // cells.num_columns, 256) | 1):
        if batch.num_rows:
            by_column = batch.to_tensor(null_to_nan=True, row_major=False)
            values[start : start + batch.num_rows] = by_column.to_numpy()
            start += batch.num_rows
    return values


def listed(column: Any) -> list[Any]:
    cells = []
    for start in range(0, len(column), _SLICE_CELLS // 4):
        cells += column.slice(start, _SLICE_CELLS // 4).to_pylist()
    return cells


def _coded(column: Any) -> tuple[list[Cell], Any]:
    if column.type.id not in NUMERIC and column.type not in (pa.string(), pa.bool_()):
        return [Unreadable(f"of type {column.type!s:.60}")], pa.array(np.zeros(len(column)))
    coded = column.dictionary_encode(null_encoding="encode").combine_chunks()
    return listed(coded.dictionary), coded.indices


def _as_uuid(cell: UUID | bytes | None) -> UUID | None:
    return UUID(bytes=cell) if isinstance(cell, bytes) else cell
