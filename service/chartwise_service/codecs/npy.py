"""NumPy's .npy files."""

import io
from functools import lru_cache
from tokenize import TokenError
from typing import Any

import numpy as np

from chartwise.errors import InvalidInput
from chartwise.limits import Limits
from chartwise.numerics.arrays import AnyArray, FloatArray
from chartwise_service.codecs.errors import Undecodable

_MAX_HEADER_BYTES = 10_000


def read_npy(data: bytes, limits: Limits) -> FloatArray:
    start = _data_offset(data)
    shape, fortran_order, dtype = _header(data[: min(start, _MAX_HEADER_BYTES)])
    if dtype.kind not in "fiub" or len(shape) != 2:
        raise InvalidInput(
            f"The .npy file holds {dtype!s:.80} in the shape {shape}; send numbers in two "
            "dimensions. A single row has the shape (1, n).",
            "invalid_table",
        )
    limits.check_shape("The file", *shape)
    size = shape[0] * shape[1] * dtype.itemsize
    if min(shape) < 0 or len(data) - start != size:
        raise Undecodable(
            f"The .npy file has {len(data) - start:,} bytes of cells; its shape needs {size:,}."
        )
    cells = np.frombuffer(data, dtype, offset=start).reshape(
        shape, order="F" if fortran_order else "C"
    )
    # Always a copy: compiled kernels take aligned, writable arrays.
    with np.errstate(all="ignore"):
        return cells.astype(np.float64, order="C")


def is_single_precision(data: bytes) -> bool:
    return _header(data[: _data_offset(data)])[2].char in "ef"


def _data_offset(data: bytes) -> int:
    length_ends = 10 if data[6:7] == b"\x01" else 12
    return length_ends + int.from_bytes(data[8:length_ends], "little")


@lru_cache(maxsize=64)
def _header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    file = io.BytesIO(header)
    try:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, fortran_order, dtype = np.lib.format.read_array_header_2_0(file)
    # The header is a Python literal, and numpy lets the parser's own errors through.
    except (
        ValueError,
        TypeError,
        IndexError,
        SyntaxError,
        TokenError,
        MemoryError,
        RecursionError,
    ):
        raise Undecodable("The .npy file has a damaged header.") from None
    return tuple(map(int, shape)), fortran_order, dtype


def write_npy(array: AnyArray) -> bytes:
    array = np.ascontiguousarray(array)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(array))
    cells, step = array.reshape(-1), 1 << 19
    # A join of large bytes releases the GIL, which one long copy would hold.
    slices = [cells[at : at + step].tobytes() for at in range(0, len(cells), step)]
    return b"".join([header.getvalue(), *slices])
