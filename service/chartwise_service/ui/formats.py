"""How the pages write numbers, times and users' values."""

import math
import re
from datetime import datetime
from typing import Any

import msgspec
from markupsafe import Markup

from chartwise.plots.text import counted

_UNDEFINED = "–"
_LONGEST = 160
_BETWEEN_WORDS = re.compile(r"(?<=[;|])|(?<=[^_]{2}_)(?!_)")


def number(value: float | None) -> str:
    """
    >>> [number(x) for x in (12345, 12345.6, 0.123456, -1e-7, 3e20, None)]
    ['12,345', '12,346', '0.1235', '−1e−07', '3e+20', '–']
    """
    if value is None:
        return _UNDEFINED
    is_whole = isinstance(value, int) or 1000 <= abs(value) < 1e12
    return format(value, ",.0f" if is_whole else ".4g").replace("-", "−")


def fixed(value: float | None, decimals: int = 3) -> str:
    return _UNDEFINED if value is None else f"{value:z,.{decimals}f}".replace("-", "−")


def like(value: float, largest: float) -> str:
    """To the decimals at which the largest of a list shows three digits.

    >>> [like(x, 0.25) for x in (0.25, -1e-5)], like(1234.5, 2000), like(2e-9, 3e-9)
    (['0.250', '0.000'], '1,234', '2e−09')
    """
    if not 1e-4 <= largest < 1e9:
        return number(value)
    return fixed(value, max(2 - math.floor(math.log10(largest)), 0))


def percent(share: float | None) -> str:
    """Only none is 0%, and only all is 100%.

    >>> [percent(x) for x in (0, 1e-5, 0.1234, 0.99999, 1)]
    ['0%', '<0.1%', '12.3%', '>99.9%', '100%']
    """
    if share is None:
        return _UNDEFINED
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 - 1e-12 else f"{share:.1%}".replace(".0%", "%")


def when(moment: datetime) -> str:
    return f"{moment.day} {moment:%b %Y, %H:%M} UTC"


def label(value: object) -> str:
    """A name or a class, spelled as in the API."""
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]}…{text[-_LONGEST // 2 :]}"


def breakable(name: str) -> Markup:
    """A long name's lines end between its words.

    >>> print(breakable("g__Blautia;s__<obeum>"))
    g__Blautia;<wbr>s__&lt;obeum&gt;
    """
    return Markup("<wbr>").join(_BETWEEN_WORDS.split(name))


def brief(value: object) -> str:
    """A value of a spec or a summary, on one line.

    >>> brief({"method": "kfold", "folds": [[0, 1], list(range(20))], "center": True})
    'method kfold, folds [[0, 1], [0, 1, 2, 3, 4, 5, 6, 7 and 12 more]], center true'
    """
    if isinstance(value, dict):
        return ", ".join(f"{name} {brief(each)}" for name, each in given(value).items())
    if isinstance(value, list):
        more = f" and {len(value) - 8:,} more" if value[8:] else ""
        return f"[{', '.join(map(brief, value[:8]))}{more}]"
    return number(value) if isinstance(value, float) else label(value)


def given(values: dict[str, Any], *left_out: str) -> dict[str, Any]:
    return {
        name: each for name, each in values.items() if each is not None and name not in left_out
    }


def scalars(values: dict[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in values.items() if isinstance(each, str | int | float)}


def first_row(columns: dict[str, list[Any]]) -> dict[str, Any]:
    return {name: column[0] for name, column in columns.items()}


FILTERS = {
    each.__name__: each
    for each in (
        number,
        fixed,
        like,
        percent,
        counted,
        when,
        label,
        breakable,
        brief,
        given,
        scalars,
        first_row,
    )
}
