"""Replies as JSON."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import orjson

# One call to the encoder holds the GIL. This many cells take it a third of a millisecond.
_SLICE_CELLS = 8_192
_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_UTC_Z


def encode_json(value: Any) -> bytes:
    """Encode plain values, numpy's and Structs. NaN and the infinities become null."""
    return b"".join(_pieces(value)) if _is_large(value) else _dumps(value)


def _is_large(value: Any) -> bool:
    if type(value) is not dict:
        return _n_cells(value) > _SLICE_CELLS
    for member in value.values():
        kind = type(member)
        if kind is np.ndarray:
            if member.size > _SLICE_CELLS:
                return True
        elif (kind is dict or kind is list) and _is_large(member):
            return True
    return False


def _n_cells(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.size
    return len(value) if isinstance(value, list) else 1


def _pieces(value: Any) -> Iterator[bytes]:
    if not _is_large(value):
        yield _dumps(value)
    elif isinstance(value, dict):
        for index, (name, member) in enumerate(value.items()):
            yield (b"," if index else b"{") + _dumps(str(name)) + b":"
            yield from _pieces(member)
        yield b"}"
    else:
        step = max(1, _SLICE_CELLS * len(value) // _n_cells(value))
        for start in range(0, len(value), step):
            yield b"," if start else b"["
            yield _dumps(value[start : start + step])[1:-1]
        yield b"]"


def _dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value, _for_orjson, _OPTIONS)
    except TypeError:
        # orjson refuses keys that are not text, and integers beyond 64 bits, such as a seed.
        return _GENERAL.encode(value)


def _for_orjson(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return orjson.Fragment(_GENERAL.encode(value))
    if value.dtype.hasobject or value.flags.c_contiguous:
        return value.tolist()
    return np.ascontiguousarray(value)


def _for_msgspec(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} has no JSON form")


_GENERAL = msgspec.json.Encoder(enc_hook=_for_msgspec)
