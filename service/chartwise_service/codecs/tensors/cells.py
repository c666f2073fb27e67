"""An input tensor's cells, from JSON or from the bytes that follow it."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from chartwise.errors import InvalidInput, quoted
from chartwise.limits import Limits
from chartwise.numerics.arrays import FloatArray
from chartwise_service.codecs.errors import Undecodable
from chartwise_service.codecs.json import (
    MIN_SIMDJSON_BYTES,
    as_member,
    decode_chunk,
    decode_member,
    decode_numbers,
    iter_numbers,
    read_rows,
)
from chartwise_service.codecs.tensors.messages import BYTES, DTYPES, InputTensor

_NESTED = re.compile(rb"\[\s*\[")
_CELLS = msgspec.json.Decoder(list[str | int | float | bool | None])
_CELLS_BY_ROW = msgspec.json.Decoder(list[tuple[str | int | float | bool | None]])
_CELL = msgspec.json.Decoder(str | int | float | bool | None)
_KEYS = msgspec.json.Decoder(list[str | int | float])
_KEYS_BY_ROW = msgspec.json.Decoder(list[tuple[str | int | float]])
_CONTENT_TYPES = ("str", "datetime", "np", "pd", "pd_json")


def read_matrix(tensor: InputTensor, binary: memoryview | None, limits: Limits) -> FloatArray:
    if len(tensor.shape) != 2 or tensor.datatype == BYTES:
        raise InvalidInput(
            f"The input {quoted([tensor.name])} holds {tensor.datatype} in the shape "
            f"{tensor.shape}; send numbers in two dimensions. A single row has the shape [1, n]. "
            "A table with text goes as one tensor per column, each under its column's name.",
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
        table = read_rows("X", as_member("X", text), None, limits)
        if table.levels:
            raise _not_numbers(tensor)
        values = table.values
        if list(values.shape) != shape:
            raise _unlike_shape(tensor, f"the shape {list(values.shape)}")
        return values
    if len(text) < MIN_SIMDJSON_BYTES:
        values = decode_numbers("data", text)
    else:
        values = _many_numbers(tensor, text)
    if len(values) != n_rows * n_columns:
        raise _unlike_shape(tensor, f"{len(values):,} cells")
    return values.reshape(shape)


def read_list(tensor: InputTensor, binary: memoryview | None, limits: Limits) -> Any:
    """Names, ids or groups."""
    count = math.prod(tensor.shape)
    if count not in tensor.shape:
        raise InvalidInput(
            f"The input {tensor.name} has the shape {tensor.shape}; give it one dimension.",
            "invalid_field",
        )
    limits.check_shape(tensor.name, *((1, count) if tensor.name == "features" else (count, 1)))
    if binary is not None and tensor.datatype != BYTES:
        return _fixed_width(tensor, binary)
    entries = _entries(tensor, binary, _KEYS, _KEYS_BY_ROW, limits)
    # The client has rounded them already, which only the datatype shows.
    if tensor.datatype == "FP32" and any(type(e) is float and abs(e) >= 2**24 for e in entries):
        with suppress(ValueError, OverflowError), np.errstate(over="ignore"):
            return np.array(entries, np.float32)
    return entries


def read_cells(tensor: InputTensor, binary: memoryview | None, limits: Limits) -> list[Any]:
    """A column of BYTES."""
    return _entries(tensor, binary, _CELLS, _CELLS_BY_ROW, limits)


def _entries(
    tensor: InputTensor,
    binary: memoryview | None,
    flat: msgspec.json.Decoder[Any],
    nested: msgspec.json.Decoder[Any],
    limits: Limits,
) -> list[Any]:
    count, name = math.prod(tensor.shape), f"{tensor.name:.80}"
    content_type = tensor.parameters.content_type if tensor.parameters else None
    if content_type and content_type not in _CONTENT_TYPES:
        raise InvalidInput(
            f"The input {quoted([name])} has the content_type {quoted([content_type])}; "
            f"use one of {quoted(_CONTENT_TYPES)}, or none.",
            "invalid_field",
        )
    if binary is None:
        text = bytes(tensor.data)
        member, by_row = as_member("data", text), _NESTED.match(text)
        entries: list[Any] = decode_member(name, member, nested if by_row else flat, limits)
        entries = [entry for (entry,) in entries] if by_row else entries
    else:
        entries = list(_texts(tensor, binary, count))
    if len(entries) != count:
        raise _unlike_shape(tensor, f"{len(entries):,} cells")
    if content_type != "pd_json":
        return entries
    # MLServer writes each cell as JSON if any is not text, as a missing one is not.
    texts = (entry for entry in set(entries) if isinstance(entry, str))
    cells = {text: decode_chunk(name, text.encode(), _CELL) for text in texts}
    return [cells.get(entry, entry) for entry in entries]


def _many_numbers(tensor: InputTensor, text: bytes) -> FloatArray:
    """Read a flat list in chunks, so that no single call holds the GIL for long."""
    if text[:1] != b"[" or b'"' in text or b"{" in text or text.find(b"[", 1) >= 0:
        raise _not_numbers(tensor)
    parts, count = [], 0
    for part in iter_numbers("data", text):
        if count > math.prod(tensor.shape):
            raise _unlike_shape(tensor, f"over {count:,} cells")
        parts.append(part)
        count += len(part)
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
        raise Undecodable(
            f"The input {quoted([tensor.name])} holds text that is not UTF-8."
        ) from None
    if end != len(data):
        raise _unlike_shape(tensor, f"{len(data):,} bytes, which are not that many texts")


def _not_numbers(tensor: InputTensor) -> InvalidInput:
    return InvalidInput(
        f"The data of {quoted([tensor.name])} must be a list of numbers, with null for a missing "
        "value. Text goes as BYTES, in one tensor per column.",
        "invalid_cell",
    )


def _unlike_shape(tensor: InputTensor, has: str) -> InvalidInput:
    return InvalidInput(
        f"The input {quoted([tensor.name])} declares {tensor.datatype} in the shape "
        f"{tensor.shape}, but its data has {has}.",
        "wrong_shape",
    )
