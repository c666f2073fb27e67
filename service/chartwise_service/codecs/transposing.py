"""A sheet with a row per feature into one with a row per sample."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chartwise.data.columns import fold
from chartwise.errors import InvalidInput, quoted
from chartwise_service.codecs.dialects import ANNOTATIONS, GENE_PLACES
from chartwise_service.codecs.forms import FileOptions
from chartwise_service.codecs.impostors import refuse_total_column
from chartwise_service.codecs.sheet import ROW_NAMES, Sheet, joined, numbered, tidied
from chartwise_service.codecs.spelling import GAPS, TRUTHS, are_numbers, is_number

# More than can be the rows of a target, ids and groups.
_TELLING_ROWS = 5


def transposed(sheet: Sheet, options: FileOptions) -> tuple[Sheet, FileOptions]:
    """Turn a sheet whose first column names the features, and whose header names the samples.

    `drop` may name its columns as well as its rows. The options come back without the former.
    """
    named_by = sheet.positions.get(sheet.index[0], 0) if sheet.index else 0
    has_names = sheet.has_header or _are_names(sheet.column(named_by))
    names = _texts(sheet.column(named_by)) if has_names else []
    row_names = set(map(fold, names)) if options.drop and sheet.has_header else set()
    dropped = {
        name: at
        for name in (options.drop if sheet.has_header else ())
        if fold(name) not in row_names and (at := sheet.find(name)) is not None
    }
    left_out = {*dropped.values(), named_by if has_names else None}
    if sheet.names[1:6] == GENE_PLACES:
        left_out.update(range(1, 6))
    samples = sheet.select(
        [
            at
            for at, name in enumerate(sheet.names)
            if at not in left_out and not ANNOTATIONS.fullmatch(name)
        ]
    )
    if not samples.names:
        raise InvalidInput("The file has no samples beside its first column.", "empty_table")
    columns = [samples.column(at) for at in range(len(samples.names))]
    _refuse_descriptions(samples.names, columns)
    if options.totals is None:
        refuse_total_column(samples)
    turned, index = _turned(columns, sheet.decimal or sheet.usual_decimal), list[str]()
    if sheet.has_header:
        corner = sheet.names[named_by]
        index = [corner if fold(options.id or "") == fold(corner) else ROW_NAMES]
        turned.insert(0, pa.array(samples.names, pa.string()))
    cells = pa.Table.from_arrays(turned, [""] * len(turned))
    names = [*index, *names] if has_names else numbered(cells)
    sheet = replace(sheet, content=cells, names=names, index=tuple(index), has_header=has_names)
    drop = tuple(name for name in options.drop if name not in dropped)
    return tidied(sheet), msgspec.structs.replace(options, drop=drop)


def _are_names(column: Any) -> bool:
    """Whether the first column of a file without a header names the features, or is a sample."""
    if not pa.types.is_string(column.type):
        return False
    cells = list(map(str.strip, _texts(column)))
    if all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells):
        raise InvalidInput(
            f"The first column ({quoted(cells, 4)}) may name the features, or be a sample. Give "
            "the file both a header and a first column of names.",
            "ambiguous_header",
        )
    return not all(are_numbers(cells))


def _turned(columns: list[Any], decimal: str) -> list[Any]:
    numeric = all(pa.types.is_floating(c.type) or pa.types.is_integer(c.type) for c in columns)
    if not numeric and decimal == ",":
        # Numbers that go back to text must be spelled like those that still are.
        columns = [
            c if c.type == pa.string() else pc.replace_substring(c.cast(pa.string()), ".", ",")
            for c in columns
        ]
    flat = joined(columns, pa.float64() if numeric else pa.string())
    flat = flat.take(np.arange(len(flat)).reshape(len(columns), -1).T.ravel())
    return [flat.slice(start, len(columns)) for start in range(0, len(flat), len(columns))]


def _refuse_descriptions(names: list[str], columns: list[Any]) -> None:
    """Once turned, a column of text would spoil every feature, and none would be the cause."""

    def is_text(column: Any) -> bool:
        if column.type != pa.string():
            return False
        cells = {(cell or "").strip() for cell in column[:_TELLING_ROWS].to_pylist()} - {*GAPS}
        return bool(cells) and not any(is_number(cell) or cell in TRUTHS for cell in cells)

    texts = [name for name, column in zip(names, columns, strict=True) if is_text(column)]
    if 0 < len(texts) < len(names):
        raise InvalidInput(
            f"The file has a row per feature, so its columns are samples, but {quoted(texts)} "
            "hold text. Name each in drop.",
            "invalid_column",
        )


def _texts(column: Any) -> list[str]:
    texts: list[str] = joined([column], pa.string()).fill_null("").to_pylist()
    return texts
