"""Replies as CSV."""

from typing import Any

from chartwise.numerics.arrays import AnyArray
from chartwise_service.codecs.json import encode_json
from chartwise_service.codecs.text import FORMULA_SIGNS

# Work on this many cells holds the GIL for under a millisecond.
_SLICE_CELLS = 8_192


def write_csv(names: list[str], arrays: list[AnyArray]) -> bytes:
    parts = [",".join(map(_quoted, names)).encode()]
    step = max(_SLICE_CELLS // len(names), 1)
    for start in range(0, len(arrays[0]), step):
        slices = (array[start : start + step] for array in arrays if array.size)
        lines = list(map(b",".join, zip(*map(_rows, slices), strict=True)))
        # Readers pass over an empty line.
        parts.append(b"\n".join(lines if all(lines) else [line or b'""' for line in lines]))
    return b"\n".join([*parts, b""])


def _rows(array: AnyArray) -> list[bytes]:
    """The text of each row. JSON spells numbers and booleans as CSV does, and far sooner."""
    cells = array.reshape(len(array), -1)
    if array.dtype.kind in "OU":
        columns = (_objects(column) for column in cells.T.tolist())
        return list(map(b",".join, zip(*columns, strict=True)))
    text = encode_json(cells)
    if b"n" in text:
        text = text.replace(b"null", b"")
    if array.dtype.kind == "f" and (cells == cells.round()).any():
        text = text.replace(b".0,", b",").replace(b".0]", b"]")
    return text[2:-2].split(b"],[")


def _objects(cells: list[Any]) -> list[bytes]:
    def spelled(cell: Any) -> bytes:
        if isinstance(cell, str):
            return _quoted(cell).encode()
        return encode_json(cell).replace(b"null", b"")

    distinct = {cell: spelled(cell) for cell in set(cells)}
    return list(map(distinct.__getitem__, cells))


def _quoted(text: str) -> str:
    start = "\"'" if text.startswith(FORMULA_SIGNS) else '"'
    return start + text.replace('"', '""') + '"'
