"""How people spell numbers and missing values. The patterns suit both Python's `re` and pyarrow."""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

MISSING = ("", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "null", "NULL", "#N/A", "<NA>")
MISSING_NUMBER = "?"
"""Among numbers this is missing too. Among text it may be an answer."""
TRUTHS = {
    spelled: float(word == "true")
    for word in ("true", "false")
    for spelled in (word, word.title(), word.upper())
}
MARKS = {"point": ".", "comma": ","}
OTHER_MARK = {".": ",", ",": "."}
SPACERS = " \u00a0\u202f'’"
"""These, too, separate thousands."""
PADDED = "0[0-9]+"
"""A whole number with a leading zero is a code, such as 02134, and not a quantity."""


def number_pattern(mark: str, spacers: str) -> str:
    """A number with this decimal mark, whose thousands may be set apart by any of `spacers`."""
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{spacers}][0-9]{{3}})+)"
    return f"^[-+−]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?$"


NUMBERS = {mark: number_pattern(mark, other + SPACERS) for mark, other in OTHER_MARK.items()}
"""A cell that fits one of these and not the other proves the decimal mark. 1,234 fits both."""

_WITH_POINT, _WITH_COMMA = (re.compile(NUMBERS[mark]).match for mark in ".,")
_PLAIN_ROW = re.compile(r"(?:-?[0-9]++(?:\.[0-9]++)?+(?:e[-+]?[0-9]++)?+(?:\n|\Z))++")


def is_number(cell: str) -> bool:
    return bool(_WITH_POINT(cell) or _WITH_COMMA(cell))


def are_numbers(cells: list[str]) -> list[bool]:
    """Which cells are numbers or missing."""
    # The usual row is settled at once.
    if _PLAIN_ROW.fullmatch("\n".join(cells)):
        return [True] * len(cells)
    return [cell in MISSING or is_number(cell) for cell in cells]


def are_codes(cells: Iterable[object]) -> bool:
    """Whether these cells are all digits as text, and some have a leading zero.

    >>> are_codes(["02134", "10001"]), are_codes(["0", "10"]), are_codes(["01", "2.5"])
    (True, False, False)
    """
    is_padded = False
    for cell in cells:
        if not (isinstance(cell, str) and (text := cell.strip()).isdecimal()):
            return False
        is_padded = is_padded or bool(re.fullmatch(PADDED, text))
    return is_padded


def missing_numbers(na: Iterable[str]) -> list[float]:
    """The numbers among these spellings, each also as it is once stored in single precision."""
    numbers = set()
    for text in na:
        with suppress(ValueError), np.errstate(over="ignore"):
            numbers |= {float(text), float(np.float32(text))}
    return sorted(number for number in numbers if np.isfinite(number))


def proven_mark(cells: list[str]) -> str | None:
    """The decimal mark of the first cell that can be read in only one way.

    >>> proven_mark(["7", "1,234", "1.234"]), proven_mark(["1.234", "0,125"])
    (None, ',')
    """
    for cell in cells:
        if (point := bool(_WITH_POINT(cell))) != bool(_WITH_COMMA(cell)):
            return "." if point else ","
    return None
