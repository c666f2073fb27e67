"""CSV and its relatives into a raw table."""

import csv
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, reduce
from itertools import compress, islice
from operator import not_
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from chartwise.data.number_formats import MARKS, MISSING, PADDED, TRUTHS, proven_mark
from chartwise.errors import InvalidInput, LimitExceeded, column_ref, message, quoted
from chartwise.limits import Limits
from chartwise_service.codecs.errors import Undecodable
from chartwise_service.codecs.files.cells import are_padded, read_columns
from chartwise_service.codecs.files.dialects import DIRECTIVE, MOTHUR_LABELS, UNNAMED, dialect_of
from chartwise_service.codecs.files.layout import Layout, find_layout
from chartwise_service.codecs.files.raw_table import RawTable, joined
from chartwise_service.codecs.files.skip_rows import (
    has_blank_rows,
    has_comments,
    is_padded,
    without_blank_end,
    without_clutter,
)
from chartwise_service.codecs.forms import FileOptions
from chartwise_service.codecs.text import as_utf8, unescape_formulas, whole_lines

_BLOCK_BYTES = 1 << 20


Blanks: TypeAlias = Literal["spacers", "missing", "missing_if_others"]
"""What rows of nothing but separators are. `missing_if_others` asks that other cells be so too."""


def read_delimited(
    data: bytes,
    options: FileOptions,
    limits: Limits,
    is_text: Callable[[str], bool] | None,
    blanks: Blanks,
    is_ragged: bool = False,
    separator: str | None = None,
    finds_codes: bool = False,
) -> RawTable:
    """Read numbers as numbers where that is quick and sure, and leave the rest as text.

    Columns for whose name `is_text` holds stay as they are written. A known `separator` means
    that we wrote the text, with decimal points. `finds_codes` also leaves as text the columns
    that have a leading zero in any row.
    """
    data = _as_text(data)
    layout = find_layout(data, options, limits, is_text, is_ragged, separator)
    names = layout.names or list(map(str, range(len(layout.first_row))))
    numeric = layout.is_numeric.copy()
    if blanks != "spacers" and _has_labels(names, layout.first_row, numeric):
        blanks = "spacers"
    # The first column may hold row names, and only those need their exact spelling.
    numeric[0] &= not _are_row_names(names[0]) and not options.transpose
    if names[:3] == MOTHUR_LABELS:
        numeric[:2] = False, False
    if is_text:
        numeric = [wanted and not is_text(n) for wanted, n in zip(numeric, names, strict=True)]
    samples = list(islice(compress(layout.first_row, numeric), 64))
    decimal = MARKS[options.decimal] if options.decimal else proven_mark(samples)
    decimal = decimal if separator is None else "."
    usual = "," if layout.separator == ";" else "."

    def read(keeps_blanks: bool, kinds: list[bool] = numeric) -> RawTable:
        rows = data if options.totals is False or not keeps_blanks else without_blank_end(data)
        max_rows = _max_rows(len(numeric), sum(numeric), limits)
        # Counting lines refuses a file before its cells take up memory.
        if len(rows) > max_rows * len(numeric) and _max_lines(rows) > max_rows:
            rows = _without_spare_lines(rows, layout, keeps_blanks, max_rows, limits)
        cells = _read(rows, layout, tuple(kinds), decimal or usual, keeps_blanks)
        numbers, others = (cells, None) if isinstance(cells, np.ndarray) else (None, cells)
        return RawTable(names, numbers, others, layout.names is not None, (), decimal, usual)

    has_samples_in_rows = not (options.transpose or dialect_of(names))
    if finds_codes and has_samples_in_rows and any(numeric) and _may_have_codes(data, layout):
        text, columns = read(False, [False] * len(numeric)), np.flatnonzero(numeric).tolist()
        padded = are_padded(joined([text.column(at) for at in columns]))
        for at in np.compress(padded.reshape(len(columns), text.n_rows).any(axis=1), columns):
            numeric[at] = False
        del text
    raw = read(keeps_blanks=blanks == "missing")
    if blanks == "missing_if_others" and has_blank_rows(data, layout) and _has_missing(raw):
        raw = read(keeps_blanks=True)
    if b'"' in data:
        _refuse_open_quote(data, raw)
    if layout.is_ragged:
        raw = replace(raw, directives=_directives(data, layout))
    if layout.n_titles:
        raw = raw.noting(f"Lines of text above the header are left out: {layout.n_titles:,}.")
    return raw


def _may_have_codes(data: bytes, layout: Layout) -> bool:
    """One quick pass over the bytes, which spares most files a reading as text."""
    edge = f"[\r\n{layout.separator}]"
    offsets = pa.py_buffer(np.array([layout.start, len(data)], np.int64))
    rows = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(data)])
    pattern = f'(^|{edge})[ "]*{PADDED}[ "]*({edge}|$)'
    return bool(pc.match_substring_regex(rows, pattern)[0].as_py())


def _directives(data: bytes, layout: Layout) -> dict[str, dict[str, str]]:
    found = list(DIRECTIVE.finditer(data, 0, layout.start + _BLOCK_BYTES))
    rows = csv.reader((line[0].decode() for line in found), delimiter=layout.separator)
    return {
        line[1].decode(): dict(zip((layout.names or [])[1:], map(str.strip, row[1:]), strict=False))
        for line, row in zip(found, rows, strict=False)
    }


def _are_row_names(name: str) -> bool:
    return name in UNNAMED or name[0] == "#"


def _has_labels(names: list[str], first_row: list[str], numeric: list[bool]) -> bool:
    """Whether rows have names or other text, so that one with nothing at all is not data."""
    if _are_row_names(names[0]) and first_row[0]:
        return True
    return not TRUTHS.keys() >= set(compress(first_row, map(not_, numeric)))


def _as_text(data: bytes) -> bytes:
    data = unescape_formulas(as_utf8(data))
    if b"\0" in data[:4096]:
        raise Undecodable("The file is in no format that is read here: it holds zero bytes.")
    return data if b"\n" in data else data.replace(b"\r", b"\n")


def _has_missing(raw: RawTable) -> bool:
    return bool(np.isnan(read_columns(raw).values).any())


def _read(
    data: bytes, layout: Layout, numeric: tuple[bool, ...], decimal: str, keeps_blanks: bool
) -> Any:
    multiline = data.find(b'"', layout.start) >= 0
    # Blocks must hold whole rows, and many of them if the table is wide.
    block = max(_BLOCK_BYTES, min(len(data), 4096 * len(numeric)))

    def attempt(rows: Any, numeric: tuple[bool, ...], block: int, **parsing: Any) -> Any:
        names, convert = _conversion(numeric, decimal)
        read = pyarrow.csv.ReadOptions(use_threads=False, block_size=block, column_names=names)
        parse = pyarrow.csv.ParseOptions(
            delimiter=layout.separator, newlines_in_values=multiline, **parsing
        )
        return pyarrow.csv.read_csv(pa.BufferReader(rows), read, parse, convert)

    if not is_padded(data, layout) and not has_comments(data, layout):
        with suppress(pa.ArrowInvalid):
            if all(numeric) and not multiline and (column := _as_one_column(data, layout)):
                cells = attempt(column, (True,), block, ignore_empty_lines=False)
                values = cells[0].to_numpy().reshape(-1, len(numeric))
                if keeps_blanks or not np.isnan(values).all(axis=1).any():
                    return values.copy()
            cells = attempt(pa.py_buffer(data).slice(layout.start), numeric, block)
            if keeps_blanks or not _may_have_blank_rows(cells):
                return cells
    rows = pa.py_buffer(b"".join(without_clutter(data, layout, keeps_blanks)))
    ragged: list[Any] = []
    padded: list[str] = []

    def note(row: Any) -> str:
        n_lacking = row.expected_columns - row.actual_columns
        if layout.is_ragged and (n_lacking > 0 or row.text.startswith("#")):
            padded.extend([row.text + layout.separator * n_lacking + "\n"] * (n_lacking > 0))
            return "skip"
        ragged.append(row)
        return "error"

    for kinds, size in ((numeric, block), ((False,) * len(numeric), len(data) + 1)):
        try:
            padded.clear()
            cells = attempt(rows, kinds, size, invalid_row_handler=note)
            # Such rows are matched by their names, so they may come last.
            more = [attempt("".join(padded).encode(), kinds, size)] if padded else []
            return pa.concat_tables([cells, *more])
        except pa.ArrowInvalid as error:
            if ragged:
                raise InvalidInput(
                    f"The row {quoted([ragged[0].text])} has {ragged[0].actual_columns} cells, but "
                    f"the table has {len(numeric)} columns. Fill it in or remove it, and quote "
                    "cells that hold the separator.",
                    "ragged_rows",
                ) from None
            failure = error
    raise Undecodable(f"The file cannot be read as a table: {failure!s:.200}.")


def _as_one_column(data: bytes, layout: Layout) -> bytes | None:
    """A few even rows with a cell on each line, since pyarrow takes long to set up a column."""
    if len(data) - layout.start > min(_BLOCK_BYTES * 4, 1024 * len(layout.first_row)):
        return None
    separator = layout.separator.encode()
    lines = [line for line in data[layout.start :].splitlines() if line]
    if {line.count(separator) + 1 for line in lines} != {len(layout.first_row)}:
        return None
    return b"\n".join([*lines, b""]).replace(separator, b"\n")


@lru_cache(maxsize=8)
def _conversion(numeric: tuple[bool, ...], decimal: str) -> tuple[list[str], Any]:
    names = [str(at) for at in range(len(numeric))]
    kinds = pa.string(), pa.float64()
    types = {name: kinds[wanted] for name, wanted in zip(names, numeric, strict=True)}
    convert = pyarrow.csv.ConvertOptions(
        check_utf8=False, column_types=types, null_values=MISSING, decimal_point=decimal
    )
    return names, convert


def _may_have_blank_rows(cells: Any) -> bool:
    def blanks() -> Iterator[Any]:
        for column in cells.itercolumns():
            text = pa.types.is_string(column.type)
            yield pc.equal(pc.utf8_trim_whitespace(column), "") if text else column.is_null()

    if any(c.null_count == 0 and not pa.types.is_string(c.type) for c in cells.itercolumns()):
        return False
    return bool(pc.any(reduce(pc.and_, blanks())).as_py())


def _max_lines(data: bytes) -> int:
    """Line ends, and a few other control characters, counted quickly."""
    codes = (np.frombuffer(lines, np.uint8) for lines in whole_lines(data))
    return sum(int(np.count_nonzero((part >= ord("\n")) & (part <= ord("\r")))) for part in codes)


def _max_rows(width: int, n_numeric: int, limits: Limits) -> int:
    # Up to four columns of a file at the limit have roles, and are not features.
    n_features = max(n_numeric, width - 4, 1)
    limits.check_shape("The file", 1, n_features)
    return min(limits.rows, limits.cells // n_features)


def _without_spare_lines(
    data: bytes, layout: Layout, keeps_blanks: bool, max_rows: int, limits: Limits
) -> bytes:
    kept, n_rows = [data[: layout.start]], 0
    for rows in without_clutter(data, layout, keeps_blanks):
        kept.append(rows)
        n_rows += max(rows.count(b"\n"), rows.count(b"\r"))
        if n_rows > max_rows + 2:
            raise LimitExceeded(
                f"The file has over {max_rows:,} rows of {len(layout.first_row):,} columns; the "
                f"limits are {limits.rows:,} rows and {limits.cells:,} cells."
            )
    return b"".join(kept)


def _refuse_open_quote(data: bytes, raw: RawTable) -> None:
    """A quote that never closes takes the rest of the file into one cell, without complaint."""
    last = raw.column(len(raw.names) - 1)
    if pa.types.is_string(last.type) and len(last):
        text = last[-1].as_py()
        if "\n" in text.rstrip() and not data[-4096:].rstrip(b"\r\n \t,;").endswith(b'"'):
            raise Undecodable(
                message(
                    "A quote opens before {} in the column {}, and never closes.",
                    quoted([text]),
                    column_ref(raw.names[-1:]),
                )
            )
