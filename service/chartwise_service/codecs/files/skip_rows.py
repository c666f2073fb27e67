"""What lies among a text file's rows: comments, blank lines, and spaces that align the cells."""

import re
from collections.abc import Iterator
from functools import lru_cache

from chartwise_service.codecs.files.layout import Layout
from chartwise_service.codecs.text import BLANK, whole_lines

_SAMPLE_BYTES = 4096
_QUOTED = re.compile(rb'"[^"\n]*"')
_SPACES = re.compile(rb'("[^"]*+")|(?<=\n) ++| ++(?=\r?$)|(?<= ) ++', re.MULTILINE)


def is_padded(data: bytes, layout: Layout) -> bool:
    """Whether spaces come before quotes, or align the columns."""
    sample = data[layout.start : layout.start + _SAMPLE_BYTES]
    if layout.separator != " ":
        return f'{layout.separator} "'.encode() in _QUOTED.sub(b'"', sample)
    # Otherwise, two spaces have an empty cell between them.
    lines = sample.splitlines()[: -1 if len(sample) == _SAMPLE_BYTES else None] or [sample]
    rows = (_QUOTED.sub(b"x", line) for line in lines if line.strip() and line[:1] != b"#")
    return any(row.count(b" ") + 1 != len(layout.first_row) for row in rows)


def without_clutter(data: bytes, layout: Layout, keeps_blanks: bool) -> Iterator[bytes]:
    """The rows, in slices that end with a line.

    `keeps_blanks` spares the empty rows that have as many cells as the others.
    """
    separator, padded = layout.separator.encode(), is_padded(data, layout)
    width = len(layout.first_row)
    clutter = _clutter(layout.separator, width if keeps_blanks and width > 1 else None)
    reopening = b""
    for lines in whole_lines(data, layout.start):
        rows = reopening + b"\n" + lines.removesuffix(b"\n")
        if padded and separator == b" ":
            rows = _SPACES.sub(rb"\1", rows)
        elif padded:
            rows = rows.replace(separator + b' "', separator + b'"')
        # An empty last line is clutter, unless it lies in a cell that goes on in the next slice.
        kept = b"".join(filter(None, clutter.split(rows + b"\n")))
        yield kept[len(reopening) :].removesuffix(b"\n")
        reopening = b'\n"' if kept.endswith(b"\n") else b""
    yield b"\n"


def has_comments(data: bytes, layout: Layout) -> bool:
    """Whether a line may be one. Text often has the sign elsewhere."""
    start = max(layout.start - 1, 0)
    if data.find(b"#", start) < 0:
        return False
    return data[start] == ord("#") or data.find(b"\n#", start) >= 0 or b'"#q2:' in data


def has_blank_rows(data: bytes, layout: Layout) -> bool:
    row = re.compile(rf"\n{_empty_row(layout.separator, len(layout.first_row))}".encode())
    return any(row.search(b"\n" + lines + b"\n") for lines in whole_lines(data, layout.start))


def without_blank_end(data: bytes) -> bytes:
    """Spreadsheets save empty rows after the last one. Leaving them out moves no other."""
    end = len(data)
    while end and not (last := data[(start := max(end - _SAMPLE_BYTES, 0)) : end].rstrip(BLANK)):
        end = start
    return data[: data.find(b"\n", start + len(last)) + 1 or None] if end else data


def _empty_row(separator: str, width: int) -> str:
    cell = '(?:"")?' if separator == " " else ' *+(?:"")?'
    return rf"{cell}(?:{re.escape(separator)}{cell}){{{width - 1}}}\r?(?:\n|\Z)"


@lru_cache(maxsize=16)
def _clutter(separator: str, spared_width: int | None) -> re.Pattern[bytes]:
    """Matches a line of clutter, or captures a row with quotes, whose cells may span lines."""
    s = re.escape(separator)
    # A lone "" is a missing value in a table of one column.
    blank = rf'[ \t{s}]*+|(?:""{s})++(?:"")?'
    spared = f"(?!{_empty_row(separator, spared_width)})" if spared_width else ""
    # Neither an id such as #12 nor a spreadsheet's #N/A or #DIV/0! starts a comment.
    remark = rf"#(?![0-9]|N/A|[A-Z/0]++[!?])[^{s}\n]*+{s}*+"
    sentence = rf'# (?![0-9])(?![^\n]*{s} *"?-?[0-9.,]+"? *(?:{s}|\r?$))[^\n]*+'
    pattern = rf'\n{spared}(?:{blank}|{remark}|{sentence}|"?#q2:[^\n]*+)\r?$'
    cell = rf'(?<=[\n{s}])"[^"]*+(?:""[^"]*+)*+"?'
    row = rf'\n(?:[^"\n]*+(?:{cell}|"))++'
    return re.compile(f"{pattern}|({row})".encode(), re.MULTILINE)
