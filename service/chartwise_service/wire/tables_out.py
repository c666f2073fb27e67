"""Replies as CSV and Arrow. Imported on first use, since it needs pyarrow."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from chartwise.arrays import AnyArray
from chartwise_service.wire.text import FORMULA_SIGNS

_SLICE_ROWS = 32_768
# The first call imports pandas, if that is installed. Later replies may be made on the event loop.
pa.array([])


def write_csv(names: list[str], arrays: list[AnyArray]) -> bytes:
    names = [f"'{name}" if name.startswith(FORMULA_SIGNS) else name for name in names]
    columns = [_defused(column) for column in _columns(arrays)]
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.Table.from_arrays(columns, names), sink)
    return _as_bytes(sink.getvalue())


def write_arrow(names: list[str], arrays: list[AnyArray], about: dict[str, bytes]) -> bytes:
    table = pa.Table.from_arrays(list(_columns(arrays)), names, metadata=about)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return _as_bytes(sink.getvalue())


def _columns(arrays: list[AnyArray]) -> Iterator[Any]:
    for array in arrays:
        n_rows = len(array)
        by_column = array.reshape(n_rows, -1).T
        if array.dtype.kind in "OU":
            yield from map(_from_objects, by_column)
            continue
        whole = _from_numbers(np.ascontiguousarray(by_column).ravel())
        for start in range(0, len(whole), n_rows):
            yield whole.slice(start, n_rows)


def _from_numbers(cells: AnyArray) -> Any:
    defined = np.isfinite(cells)
    validity = None if defined.all() else _bits(defined)
    content = _bits(cells) if cells.dtype == np.bool_ else pa.py_buffer(cells)
    return pa.Array.from_buffers(pa.from_numpy_dtype(cells.dtype), len(cells), [validity, content])


def _bits(flags: AnyArray) -> Any:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _from_objects(cells: AnyArray) -> Any:
    kinds = {type(cell) for cell in _distinct(cells)} - {type(None)}
    if kinds <= {str}:
        kind = pa.string()
    elif kinds == {bool}:
        kind = pa.bool_()
    else:
        kind = pa.int64() if kinds == {int} else pa.float64()
    return pa.chunked_array([pa.array(part, kind) for part in _slices(cells)], kind)


def _distinct(cells: AnyArray) -> Iterator[Any]:
    """One cell of each type in each slice."""
    for part in _slices(cells):
        yield from dict(zip(map(type, part), part, strict=True)).values()


def _slices(cells: AnyArray) -> Iterator[list[Any]]:
    for start in range(0, len(cells), _SLICE_ROWS):
        yield cells[start : start + _SLICE_ROWS].tolist()


def _defused(column: Any) -> Any:
    if column.type != pa.string():
        return column
    return pc.replace_substring_regex(column, r"^([=+\-@\t\r])", r"'\1")


def _as_bytes(buffer: Any) -> bytes:
    """Copy without holding the GIL for long: a join of large bytes releases it."""
    step = 1 << 22
    return b"".join([buffer[at : at + step].to_pybytes() for at in range(0, buffer.size, step)])
