"""Text as editors and spreadsheets save it."""

import re
from collections.abc import Iterator

from chartwise_service.codecs.errors import Undecodable

FORMULA_SIGNS = ("=", "+", "-", "@", "\t", "\r")
"""A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first."""
BLANK = b' \t\r\n;,|"'
"""All that a row without any value may hold."""

_SLICE_BYTES = 1 << 17
_ESCAPED_FORMULA = re.compile(
    rb"""\"(?<![^,\n]")'(?=[%b])""" % re.escape("".join(FORMULA_SIGNS)).encode()
)


def as_utf8(data: bytes) -> bytes:
    """Recode Unicode with a byte-order mark, UTF-8 or Windows-1252."""
    if data.isascii():
        return data
    # The whole text is tried as UTF-8, then as Windows-1252. Statistical detectors misread short
    # texts, and a fallback byte by byte misreads pairs such as É” that are valid UTF-8 too.
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
    if decoded.unicode_markup is None or decoded.contains_replacement_characters:
        raise Undecodable("The text is in an unknown encoding; save it as UTF-8.")
    return decoded.unicode_markup.encode(errors="replace")


def unescape_formulas(data: bytes) -> bytes:
    """Undo what a CSV reply does to keep a cell from running as a formula."""
    return _ESCAPED_FORMULA.sub(b'"', data) if b"'" in data else data


def whole_lines(data: bytes, start: int = 0) -> Iterator[bytes]:
    """Slices that end with a line, and are each quick to work through."""
    while start < len(data):
        end = data.find(b"\n", start + _SLICE_BYTES) + 1 or len(data)
        yield data[start:end]
        start = end
