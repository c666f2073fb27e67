"""Named arrays into the bytes of a reply."""

from typing import Any

import numpy as np

from chartwise.numerics.arrays import AnyArray, Outputs
from chartwise_service.codecs.errors import NotAcceptable
from chartwise_service.codecs.json import encode_json
from chartwise_service.codecs.media import CSV, JSON, NPY
from chartwise_service.codecs.npy import write_npy
from chartwise_service.codecs.text import FORMULA_SIGNS

_MAIN_ARRAYS = ("X", "probabilities", "prediction", "scores", "distances", "coordinates")
_COLUMN_PREFIXES = {
    "X": "x",
    "probabilities": "probability_",
    "scores": "score_",
    "distances": "distance_",
    "coordinates": "coordinate_",
}

# Work on this many cells holds the GIL for under a millisecond.
_CSV_SLICE_CELLS = 8_192


def encode(outputs: Outputs, media_type: str) -> bytes:
    """Encode a reply in a format that `choose_format` chose."""
    if media_type == JSON:
        return encode_json(outputs)
    arrays = flatten(outputs)
    main = next((arrays[name] for name in _MAIN_ARRAYS if name in arrays), None)
    if not arrays or (main is None and media_type == NPY):
        raise NotAcceptable(f"This reply is not a table; accept {JSON}.")
    if main is not None and media_type == NPY:
        return write_npy(main)

    names = [column for name in arrays for column in _column_names(name, arrays[name], outputs)]
    if media_type == CSV:
        return _write_csv(names, list(arrays.values()))
    metadata = {
        name: encode_json(value)
        for name, value in outputs.items()
        if name not in arrays and name != "features" and not isinstance(value, dict)
    }
    return encode_table(names, list(arrays.values()), media_type, metadata)


def encode_table(
    names: list[str], arrays: list[AnyArray], media_type: str, metadata: dict[str, bytes]
) -> bytes:
    """Columns as CSV, or as Arrow with this metadata."""
    if media_type == CSV:
        return _write_csv(names, arrays)

    from chartwise_service.codecs.arrow_writer import write_arrow

    return write_arrow(names, arrays, metadata)


def flatten(outputs: Outputs) -> dict[str, AnyArray]:
    """The arrays that have one entry per row, by name, with `ids` first.

    Diagnostics keep their own names. Members of any other dict get its name as a prefix.

    >>> one = np.ones(1)
    >>> list(flatten({"version": 1, "diagnostics": {"q": one}, "interval": {"lower": one}}))
    ['q', 'interval_lower']
    """
    arrays: dict[str, AnyArray] = {}
    if outputs.get("ids") is not None:
        arrays["ids"] = np.asarray(outputs["ids"], dtype=object)
    for name, value in outputs.items():
        if type(value) is np.ndarray:
            arrays.setdefault(name, value)
        elif name == "diagnostics":
            arrays |= value
        elif type(value) is dict:
            arrays |= {f"{name}_{inner}": array for inner, array in flatten(value).items()}
    return arrays


def _column_names(name: str, array: AnyArray, outputs: Outputs) -> list[str]:
    if array.ndim == 1:
        return ["id" if name == "ids" else name]
    if name == "X" and outputs.get("features"):
        return list(outputs["features"])
    prefix = _COLUMN_PREFIXES.get(name, f"{name}_")
    if name == "probabilities" and "classes" in outputs:
        labels = outputs["classes"]
        return [prefix + (str(c).lower() if isinstance(c, bool) else str(c)) for c in labels]
    return [f"{prefix}{index}" for index in range(array[0].size)]


def _write_csv(names: list[str], arrays: list[AnyArray]) -> bytes:
    parts = [",".join(map(_csv_quote, names)).encode()]
    step = max(_CSV_SLICE_CELLS // len(names), 1)
    for start in range(0, len(arrays[0]), step):
        slices = (array[start : start + step] for array in arrays if array.size)
        lines = list(map(b",".join, zip(*map(_csv_rows, slices), strict=True)))
        # Readers skip an empty line.
        parts.append(b"\n".join(lines if all(lines) else [line or b'""' for line in lines]))
    return b"\n".join([*parts, b""])


def _csv_rows(array: AnyArray) -> list[bytes]:
    """The text of each row. JSON formats numbers and booleans as CSV does, and far faster."""
    cells = array.reshape(len(array), -1)
    if array.dtype.kind in "OU":
        columns = (_csv_cells(column) for column in cells.T.tolist())
        return list(map(b",".join, zip(*columns, strict=True)))
    text = encode_json(cells)
    if b"n" in text:
        text = text.replace(b"null", b"")
    if array.dtype.kind == "f" and (cells == cells.round()).any():
        text = text.replace(b".0,", b",").replace(b".0]", b"]")
    return text[2:-2].split(b"],[")


def _csv_cells(cells: list[Any]) -> list[bytes]:
    def formatted(cell: Any) -> bytes:
        if isinstance(cell, str):
            return _csv_quote(cell).encode()
        return encode_json(cell).replace(b"null", b"")

    distinct = {cell: formatted(cell) for cell in set(cells)}
    return list(map(distinct.__getitem__, cells))


def _csv_quote(text: str) -> str:
    start = "\"'" if text.startswith(FORMULA_SIGNS) else '"'
    return start + text.replace('"', '""') + '"'
