"""A JSON list of rows into a table."""

import msgspec
import numpy as np
import simdjson

from chartwise.arrays import FloatArray
from chartwise.limits import Limits
from chartwise.table import Table, as_table
from chartwise_service.wire.json_in import Member, decode_member

_ANYTHING = msgspec.json.Decoder()


def read_rows(name: str, member: Member, features: list[str] | None, limits: Limits) -> Table:
    if isinstance(member, msgspec.Raw) and (values := _plain_numbers(member)) is not None:
        return as_table(values, features, limits)
    return as_table(decode_member(name, member, _ANYTHING), features, limits)


def _plain_numbers(piece: msgspec.Raw | bytes) -> FloatArray | None:
    """Read equally long lists of numbers without making Python objects of them, or give None."""
    try:
        rows = simdjson.Parser().parse(bytes(piece))
        if not isinstance(rows, simdjson.Array):
            return None
        cells = np.frombuffer(rows.as_buffer(of_type="d"))
        (width,) = set(map(len, rows))  # type: ignore[arg-type]
    except (ValueError, TypeError, RuntimeError):
        return None
    # as_buffer flattens lists of any depth.
    if np.count_nonzero(np.frombuffer(piece, np.uint8) == ord("[")) != len(rows) + 1:
        return None
    return cells.reshape(len(rows), width)
