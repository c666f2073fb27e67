"""An input tensor's cells, from JSON or from the bytes that follow it."""

import math
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import simdjson

from chartwise.errors import InvalidInput, quoted
from chartwise.limits import Limits
from chartwise.numerics.arrays import FloatArray
from chartwise_service.codecs.errors import Undecodable
from chartwise_service.codecs.json_in import as_member, decode_member, decode_piece
from chartwise_service.codecs.json_rows import read_rows
from chartwise_service.codecs.json_scan import WINDOW_BYTES
from chartwise_service.codecs.tensors.messages import BYTES, DTYPES, InputTensor

_FEW_BYTES = 1024
_NESTED = re.compile(rb"\[\s*\[")
_NUMBERS = msgspec.json.Decoder(list[float | bool | None])
_KEYS = msgspec.json.Decoder(list[str | int | float])
_KEYS_BY_ROW = msgspec.json.Decoder(list[tuple[str | int | float]])


def read_matrix(tensor: InputTensor, binary: memoryview | None, limits: Limits) -> FloatArray:
    if len(tensor.shape) != 2 or tensor.datatype == BYTES:
        raise InvalidInput(
            f"The input {quoted([tensor.name])} holds {tensor.datatype} in the shape "
            f"{tensor.shape}; send numbers in two dimensions. A single row has the shape [1, n].",
            "invalid_table",
        )
    n_rows, n_columns = shape = tensor.shape
    limits.check_shape("X", n_rows, n_columns)
    if binary is not None:
        # Always a copy: compiled kernels take aligned, writable arrays.
        with np.errstate(all="ignore"):
            return _fixed_width(tensor, binary).astype(np.float64).reshape(shape)
    text = bytes(tensor.data)
    if _NESTED.match(text):
        values = read_rows("X", as_member("X", text), None, limits).values
        if list(values.shape) != shape:
            raise _unlike_shape(tensor, f"the shape {list(values.shape)}")
        return values
    if len(text) < _FEW_BYTES:
        values = np.array(decode_piece("data", text, _NUMBERS), np.float64)
    else:
        values = _many_numbers(tensor, text)
    if len(values) != n_rows * n_columns:
        raise _unlike_shape(tensor, f"{len(values):,} cells")
    return values.reshape(shape)


def read_list(tensor: InputTensor, binary: memoryview | None, limits: Limits) -> list[Any]:
    """Names, ids or groups."""
    count = math.prod(tensor.shape)
    if count not in tensor.shape:
        raise InvalidInput(
            f"The input {tensor.name} has the shape {tensor.shape}; give it one dimension.",
            "invalid_field",
        )
    limits.check_shape(tensor.name, *((1, count) if tensor.name == "features" else (count, 1)))
    if binary is None:
        text = bytes(tensor.data)
        member, by_row = as_member(tensor.name, text), _NESTED.match(text)
        entries: list[Any] = decode_member(
            tensor.name, member, _KEYS_BY_ROW if by_row else _KEYS, limits
        )
        entries = [entry for (entry,) in entries] if by_row else entries
    elif tensor.datatype == BYTES:
        entries = list(_texts(tensor, binary, count))
    else:
        entries = _fixed_width(tensor, binary).tolist()
    if len(entries) != count:
        raise _unlike_shape(tensor, f"{len(entries):,} cells")
    return entries


def _many_numbers(tensor: InputTensor, text: bytes) -> FloatArray:
    """Read a flat list in pieces, so that no single call holds the GIL for long."""
    if text[:1] != b"[" or b'"' in text or b"{" in text or text.find(b"[", 1) >= 0:
        raise InvalidInput(
            f"The data of {quoted([tensor.name])} must be a list of numbers, with null for a gap.",
            "invalid_cell",
        )
    parser, parts, start, count = simdjson.Parser(), [], 1, 0
    while start < len(text):
        end = text.find(b",", start + WINDOW_BYTES) + 1 or len(text)
        piece = b"".join((b"[", memoryview(text)[start : end - 1], b"]"))
        try:
            part = np.frombuffer(parser.parse(piece).as_buffer(of_type="d"))  # type: ignore[union-attr]
        except (ValueError, TypeError, RuntimeError):
            part = np.array(decode_piece("data", piece, _NUMBERS, count), np.float64)
        parts.append(part)
        start, count = end, count + len(part)
        if count > math.prod(tensor.shape) and start < len(text):
            raise _unlike_shape(tensor, f"over {count:,} cells")
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _fixed_width(tensor: InputTensor, binary: memoryview) -> np.ndarray[Any, Any]:
    dtype = DTYPES[tensor.datatype]
    size = math.prod(tensor.shape) * dtype.itemsize
    if len(binary) != size:
        raise _unlike_shape(tensor, f"{len(binary):,} bytes, not {size:,}")
    return np.frombuffer(binary, dtype)


def _texts(tensor: InputTensor, binary: memoryview, count: int) -> Iterator[str]:
    """Each text follows its length, which takes four bytes."""
    data, end = bytes(binary), 0
    try:
        for _ in range(count):
            start = end + 4
            end = start + int.from_bytes(data[end:start], "little")
            if end > len(data):
                break
            yield data[start:end].decode()
    except UnicodeError:
        raise Undecodable(f"The input {tensor.name} holds text that is not UTF-8.") from None
    if end != len(data):
        raise _unlike_shape(tensor, f"{len(data):,} bytes, which are not that many texts")


def _unlike_shape(tensor: InputTensor, has: str) -> InvalidInput:
    return InvalidInput(
        f"The input {quoted([tensor.name])} declares {tensor.datatype} in the shape "
        f"{tensor.shape}, but its data has {has}.",
        "wrong_shape",
    )
