"""A JSON list of rows into a table."""

import threading
from itertools import chain
from operator import countOf

import msgspec
import numpy as np
import simdjson

from chartwise.data.conversion import as_table
from chartwise.data.table import Table, ragged, stacked
from chartwise.errors import InvalidInput, LimitExceeded
from chartwise.limits import Limits
from chartwise.numerics.arrays import FloatArray
from chartwise_service.codecs.json_in import (
    JSON_ERRORS,
    LongArray,
    Member,
    count,
    decode_piece,
    refuse_repeated_keys,
)
from chartwise_service.codecs.json_scan import WINDOW_BYTES

# Below this size, Python's floats cost less than simdjson's set-up and the checks after it.
_FEW_BYTES = 1024
_MANY_BYTES = 4 * WINDOW_BYTES
_ANYTHING = msgspec.json.Decoder()
_NUMBERS = msgspec.json.Decoder(list[list[float | None]])


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.parser = simdjson.Parser()


_THREAD = _PerThread()


def read_rows(name: str, member: Member, features: list[str] | None, limits: Limits) -> Table:
    if not isinstance(member, LongArray):
        return _read_part(name, member, features, limits, 0)
    parts: list[Table] = []
    names: dict[str, None] = {}
    n_rows = 0
    for piece in member.pieces(name):
        part = _read_part(name, piece, features, limits, n_rows)
        width = part.values.shape[1]
        if parts and (part.columns is None) != (parts[0].columns is None):
            raise InvalidInput(
                f"X row {n_rows} is unlike row 0; rows must be all lists or all objects.",
                "invalid_table",
            )
        if part.columns is not None:
            names |= dict.fromkeys(part.columns)
        elif parts and width != parts[0].values.shape[1]:
            raise ragged(n_rows, width, 0, parts[0].values.shape[1])
        parts.append(part)
        n_rows += len(part.values)
        limits.check_shape(f"The start of {name}", n_rows, max(width, len(names)))
    return stacked(parts)


def _read_part(
    name: str,
    piece: msgspec.Raw | bytes,
    features: list[str] | None,
    limits: Limits,
    first_row: int,
) -> Table:
    piece = bytes(piece)
    if len(piece) < _FEW_BYTES:
        values = None if b'"' in piece else _few_numbers(piece)
    else:
        # A piece has no more than one long row, and a cell takes at least two bytes.
        if len(piece) > _MANY_BYTES and count(piece, ",") > limits.columns + _MANY_BYTES // 2:
            raise LimitExceeded(f"{name} has a row of over {limits.columns:,} cells, the limit.")
        values = _many_numbers(piece)
    if values is None:
        # The core reads the other forms of rows, and words the complaints.
        rows = decode_piece(name, piece, _ANYTHING, first_row)
        table = as_table(rows, features, limits, first_row)
        if table.is_keyed and count(piece, ":") > (n_keys := sum(map(len, rows))):
            n_texts = countOf(map(type, chain.from_iterable(map(dict.values, rows))), str)
            refuse_repeated_keys(name, piece, n_keys, n_texts)
        return table
    limits.check_shape(name, *values.shape)
    return Table(values, None if features is None else tuple(features), first_row=first_row)


def _few_numbers(piece: msgspec.Raw | bytes) -> FloatArray | None:
    try:
        rows = _NUMBERS.decode(piece)
        return np.array(rows, np.float64) if rows else None
    except (*JSON_ERRORS, ValueError):
        return None


def _many_numbers(piece: bytes) -> FloatArray | None:
    """Read equally long lists of numbers without making Python objects of them."""
    if b'"' in piece or b"n" in piece:
        return None
    # A parser keeps the memory of its largest document.
    parser = _THREAD.parser if len(piece) <= _MANY_BYTES else simdjson.Parser()
    try:
        rows = parser.parse(piece)
        if not isinstance(rows, simdjson.Array):
            return None
        (width,) = set(map(len, rows))  # type: ignore[arg-type]
        # as_buffer would flatten lists of any depth.
        if count(piece, "[") != len(rows) + 1:
            return None
        return np.frombuffer(rows.as_buffer(of_type="d")).reshape(len(rows), width)
    except (ValueError, TypeError, RuntimeError):
        return None
