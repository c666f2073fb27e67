"""Replies as Arrow. Imported on first use, since it needs pyarrow."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from chartwise.numerics.arrays import AnyArray

_SLICE_ROWS = 32_768
_SLICE_BYTES = 1 << 22
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
# The first call imports pandas, if that is installed. Later replies may be made on the event loop.
pa.array([])


def write_arrow(names: list[str], arrays: list[AnyArray], metadata: dict[str, bytes]) -> bytes:
    batch = pa.RecordBatch.from_arrays(list(_columns(arrays)), names, metadata=metadata)
    messages = batch.schema.serialize(), batch.serialize()
    # A join of large bytes releases the GIL, which one long copy would hold.
    parts = (m[at : at + _SLICE_BYTES] for m in messages for at in range(0, m.size, _SLICE_BYTES))
    return b"".join([*(part.to_pybytes() for part in parts), _END_OF_STREAM])


def _columns(arrays: list[AnyArray]) -> Iterator[Any]:
    for array in arrays:
        if not (n_rows := len(array)):
            yield pa.array(array, pa.string() if array.dtype.kind in "OU" else None)
            continue
        by_column = array.reshape(n_rows, -1).T
        if array.dtype.kind in "OU":
            yield from map(_from_objects, by_column)
            continue
        whole = _from_numbers(by_column.ravel())
        for start in range(0, len(whole), n_rows):
            yield whole.slice(start, n_rows)


def _from_numbers(cells: AnyArray) -> Any:
    validity = None
    if cells.dtype.kind == "f" and np.count_nonzero(defined := np.isfinite(cells)) < len(cells):
        validity = _bits(defined)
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
    return pa.concat_arrays([pa.array(part, kind) for part in _slices(cells)])


def _distinct(cells: AnyArray) -> Iterator[Any]:
    """One cell of each type in each slice."""
    for part in _slices(cells):
        yield from dict(zip(map(type, part), part, strict=True)).values()


def _slices(cells: AnyArray) -> Iterator[list[Any]]:
    for start in range(0, len(cells), _SLICE_ROWS):
        yield cells[start : start + _SLICE_ROWS].tolist()
