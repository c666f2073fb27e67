"""CSV and its relatives into a sheet."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from chartwise.errors import InvalidInput, LimitExceeded, quoted
from chartwise.limits import Limits
from chartwise_service.wire.errors import Undecodable, UnsupportedMediaType
from chartwise_service.wire.forms import FileOptions
from chartwise_service.wire.layout import Layout, find_layout
from chartwise_service.wire.sheet import Sheet
from chartwise_service.wire.spelling import GAPS, MARKS, is_number, proven_mark
from chartwise_service.wire.text import as_utf8, whole_lines

_BLOCK_BYTES = 1 << 20
_NUMBER_START = frozenset("0123456789-+.,")


def read_delimited(
    data: bytes, options: FileOptions, limits: Limits, is_text: Callable[[str], bool]
) -> Sheet:
    """Read numbers as numbers where that is quick and sure, and leave the rest as text.

    Columns for whose name `is_text` holds stay as they are written.
    """
    data = _as_text(data)
    layout = find_layout(data, options.header, bool(options.transpose), limits)
    names = layout.names or [str(at) for at in range(len(layout.first_row))]
    numeric = [
        not is_text(name) and (cell in GAPS or (cell[0] in _NUMBER_START and is_number(cell)))
        for name, cell in zip(names, layout.first_row, strict=True)
    ]
    # The first column may hold row names, and only those need their exact spelling.
    numeric[0] &= bool(names[0]) and names[0][0] != "#" and not options.transpose
    samples = [cell for cell, wanted in zip(layout.first_row, numeric, strict=True) if wanted]
    decimal = MARKS[options.decimal] if options.decimal else proven_mark(samples[:64])
    usual = "," if layout.separator == ";" else "."
    _check_size(data, layout, sum(numeric), limits)
    cells = _read(data, layout, tuple(numeric), decimal or usual)
    if b'"' in data:
        _refuse_open_quote(data, cells, names)
    return Sheet(cells, names, layout.names is not None, (), decimal, usual)


def _as_text(data: bytes) -> bytes:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UnsupportedMediaType("The file is a workbook or a zip archive; save it as CSV.")
    data = as_utf8(data)
    if b"\0" in data[:4096]:
        raise Undecodable("The file is not CSV, TSV, Parquet, Arrow or .npy: it holds zero bytes.")
    return data if b"\n" in data else data.replace(b"\r", b"\n")


def _read(data: bytes, layout: Layout, numeric: tuple[bool, ...], decimal: str) -> Any:
    rows = pa.py_buffer(data).slice(layout.start)
    multiline = data.find(b'"', layout.start) >= 0
    padded = f'{layout.separator} "'.encode() in data[layout.start : layout.start + 4096]
    # Blocks must hold whole rows, and many of them if the table is wide.
    block = max(_BLOCK_BYTES, min(len(data), 4096 * len(numeric)))

    def attempt(rows: Any, numeric: tuple[bool, ...], block: int, on_ragged: Any = None) -> Any:
        names, convert = _conversion(numeric, decimal)
        read = pyarrow.csv.ReadOptions(use_threads=False, block_size=block, column_names=names)
        parse = pyarrow.csv.ParseOptions(
            delimiter=layout.separator, newlines_in_values=multiline, invalid_row_handler=on_ragged
        )
        return pyarrow.csv.read_csv(pa.BufferReader(rows), read, parse, convert)

    if not padded and data.find(b"#", layout.start) < 0:
        try:
            if not _may_have_blank_rows(cells := attempt(rows, numeric, block)):
                return cells
        except pa.ArrowInvalid:
            pass
    rows = pa.py_buffer(b"".join(_without_clutter(data, layout, padded)))
    ragged: list[Any] = []

    def note(row: Any) -> str:
        ragged.append(row)
        return "error"

    for kinds, size in ((numeric, block), ((False,) * len(numeric), len(data) + 1)):
        try:
            return attempt(rows, kinds, size, note)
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


@lru_cache(maxsize=8)
def _conversion(numeric: tuple[bool, ...], decimal: str) -> tuple[list[str], Any]:
    names = [str(at) for at in range(len(numeric))]
    kinds = pa.string(), pa.float64()
    types = {name: kinds[wanted] for name, wanted in zip(names, numeric, strict=True)}
    convert = pyarrow.csv.ConvertOptions(
        check_utf8=False, column_types=types, null_values=GAPS, decimal_point=decimal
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


def _without_clutter(data: bytes, layout: Layout, padded: bool) -> Iterator[bytes]:
    """The rows, without blank lines and comments, in slices that end with a line."""
    clutter, separator = _clutter(layout.separator), layout.separator.encode()
    for lines in whole_lines(data, layout.start):
        rows = clutter.sub(b"", b"\n" + lines.removesuffix(b"\n"))
        yield rows.replace(separator + b' "', separator + b'"') if padded else rows
    yield b"\n"


@cache
def _clutter(separator: str) -> re.Pattern[bytes]:
    s = re.escape(separator)
    # A lone "" is a gap in a table of one column.
    blank = rf'[ \t{s}]*+|(?:""{s})++(?:"")?'
    # Neither an id such as #12 nor a spreadsheet's #N/A or #DIV/0! starts a comment.
    remark = rf"#(?![0-9]|N/A|[A-Z/0]++[!?])[^{s}\n]*+{s}*+"
    sentence = rf'# (?![0-9])(?![^\n]*{s} *"?-?[0-9.,]+"? *(?:{s}|\r?$))[^\n]*+'
    pattern = rf'\n(?:{blank}|{remark}|{sentence}|"?#q2:[^\n]*+)\r?$'
    return re.compile(pattern.encode(), re.MULTILINE)


def _most_lines(data: bytes) -> int:
    """Line ends, and a few other control characters, counted quickly."""
    codes = (np.frombuffer(lines, np.uint8) for lines in whole_lines(data))
    return sum(int(np.count_nonzero((part >= ord("\n")) & (part <= ord("\r")))) for part in codes)


def _check_size(data: bytes, layout: Layout, n_numeric: int, limits: Limits) -> None:
    """Refuse a file by its count of lines, before its cells take up memory."""
    width = len(layout.first_row)
    # Up to four columns of a file at the limit have roles, and are not features.
    n_features = max(n_numeric, width - 4, 1)
    limits.check_shape("The file", 1, n_features)
    most_rows = min(limits.rows, limits.cells // n_features)
    if len(data) <= most_rows * width or _most_lines(data) <= most_rows:
        return
    n_rows = 0
    for rows in _without_clutter(data, layout, padded=False):
        n_rows += max(rows.count(b"\n"), rows.count(b"\r"))
        if n_rows > most_rows + 2:
            raise LimitExceeded(
                f"The file has over {most_rows:,} rows of {width:,} columns; the limits are "
                f"{limits.rows:,} rows and {limits.cells:,} cells."
            )


def _refuse_open_quote(data: bytes, cells: Any, names: list[str]) -> None:
    """A quote that never closes takes the rest of the file into one cell, without complaint."""
    last = cells[-1]
    if pa.types.is_string(last.type) and len(last):
        text = last[-1].as_py()
        if "\n" in text.rstrip() and not data[-4096:].rstrip(b"\r\n \t,;").endswith(b'"'):
            raise Undecodable(
                f"A quote opens before {quoted([text])} in the column {quoted(names[-1:])}, "
                "and never closes."
            )
