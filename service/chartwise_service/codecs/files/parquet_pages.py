"""The sizes in the headers of Parquet's pages, which pyarrow does not show.

A header is a struct in Thrift's compact protocol.
"""

import re
from contextlib import suppress

_STOP, _BOOLEANS, _I32, _I64, _BINARY, _STRUCT = 0, (1, 2), 5, 6, 8, 12
_MAX_FIELDS = 100
# Each header starts with its type, its unpacked size and its stored size, all 32-bit integers.
_SIZES = re.compile(rb"\x15[\0-\x7f]" + rb"\x15([\x80-\xff]{0,4}[\0-\x7f])" * 2)
_DAMAGED = "a page has a damaged header"


def unpacked_size(chunk: bytes) -> int:
    """The bytes that a column's pages in one row group unpack to."""
    size = at = 0
    # Where a header is cut short, pyarrow stops too.
    with suppress(IndexError):
        while at < len(chunk):
            if not (sizes := _SIZES.match(chunk, at)):
                raise ValueError(_DAMAGED)
            # The lowest bit is the sign, and pyarrow refuses a negative size.
            size += _varint(chunk, sizes.start(1))[0] >> 1
            at = _end_of_header(chunk, sizes.end()) + (_varint(chunk, sizes.start(2))[0] >> 1)
    return size


def _end_of_header(data: bytes, at: int) -> int:
    depth, n_fields = 1, 0
    while depth:
        byte, at = data[at], at + 1
        kind, n_fields = byte & 15, n_fields + 1
        if byte == _STOP:
            depth -= 1
        # A field's number is a step up from the last, so none can state a size again.
        elif byte < 16 or n_fields > _MAX_FIELDS:
            raise ValueError(_DAMAGED)
        elif kind in (_I32, _I64):
            while data[at] > 127:
                at += 1
            at += 1
        elif kind == _BINARY:
            length, at = _varint(data, at)
            at += length
        elif kind == _STRUCT:
            depth += 1
        elif kind not in _BOOLEANS:
            raise ValueError(_DAMAGED)
    return at


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while (byte := data[at]) > 127:
        number, shift, at = number | (byte & 127) << shift, shift + 7, at + 1
        if shift > 28:
            raise ValueError(_DAMAGED)
    # Thrift keeps 32 bits.
    return (number | byte << shift) & 0xFFFFFFFF, at + 1
