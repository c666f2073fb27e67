"""Rough microseconds to decode and encode, so that a server knows what to keep off its loop."""

import math
import sys
from collections.abc import Callable
from operator import attrgetter

import numpy as np

from chartwise.numerics.arrays import AnyArray, Outputs
from chartwise_service.codecs.forms import FileOptions
from chartwise_service.codecs.media import ARROW, ARROW_MAGICS, CSV, JSON, NPY
from chartwise_service.codecs.requests import Payload

# By the first byte, for JSON and .npy. Any other body may be compressed, whatever its
# Content-Type, so its size alone says nothing about its cost.
_PER_BYTE = {b"{": 0.01, b"\x93": 0.001}
_PER_CELL = {JSON: 0.05, NPY: 0.002, ARROW: 0.02, CSV: 0.15}
_PER_COLUMN = {ARROW: 3, CSV: 0.5}
_CELLS = attrgetter("size")


def payload_cost(payload: Payload) -> float:
    body = payload.body
    # Transposing, for one, takes far longer than reading.
    if payload.query and not payload.query.keys().isdisjoint(FileOptions.__struct_fields__):
        return math.inf
    if body.startswith(ARROW_MAGICS[0]) and _is_imported("files.reader", "read_file"):
        from chartwise_service.codecs.files.arrow import arrow_cost

        return arrow_cost(body)
    return decoding_cost(len(body), body)


def decoding_cost(size: int, start: bytes) -> float:
    return _PER_BYTE.get(start[:1], math.inf) * (size + 1)


def encoding_cost(outputs: Outputs, media_type: str) -> float:
    cost = _PER_CELL[media_type] * _total(outputs, _CELLS)
    if media_type in (JSON, NPY):
        return cost
    if media_type == ARROW and not _is_imported("arrow_writer", "write_arrow"):
        return math.inf
    return cost + _PER_COLUMN[media_type] * _total(
        outputs, lambda array: math.prod(array.shape[1:])
    )


def _is_imported(module: str, function: str) -> bool:
    """Whether a module's imports are done. pyarrow's are put off until first use, and are long."""
    return hasattr(sys.modules.get(f"{__package__}.{module}"), function)


def _total(outputs: Outputs, measure: Callable[[AnyArray], int]) -> int:
    total = 0
    for value in outputs.values():
        if type(value) is np.ndarray:
            total += measure(value)
        elif type(value) is dict:
            total += _total(value, measure)
    return total
