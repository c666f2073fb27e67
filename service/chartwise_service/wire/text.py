"""Bytes into UTF-8."""

from chartwise_service.wire.errors import Undecodable

FORMULA_SIGNS = ("=", "+", "-", "@", "\t", "\r")
"""A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first."""


def as_utf8(data: bytes) -> bytes:
    """Recode text as editors and spreadsheets save it: Unicode with a BOM, UTF-8, Windows-1252."""
    if data.isascii():
        return data
    from bs4.dammit import UnicodeDammit

    text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None:
        raise Undecodable("The text is in an unknown encoding; save it as UTF-8.")
    return text.encode(errors="replace")
