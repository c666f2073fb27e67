"""Formatting names, labels and numbers for display."""

import re
from collections import Counter
from collections.abc import Iterable
from unicodedata import east_asian_width

MAX_LABEL_CHARS = 30
"""The default width of a name, in average characters."""
_RANK_SEPARATOR = re.compile(r"\s*[;|]\s*")
_EMPTY_RANK = re.compile(r"(\w?__)?")


def width(text: str) -> float:
    """The approximate width, in average characters."""
    return sum(map(_letter_width, text))


def display_name(name: object, max_chars: int = MAX_LABEL_CHARS) -> str:
    r"""One short line of printable characters. A long lineage keeps its last named ranks.

    >>> display_name("two\nlines\0")
    'two lines'
    >>> display_name("k__Bacteria; p__Firmicutes; c__Bacilli; o__Bacillales; f__; g__")
    '…c__Bacilli;o__Bacillales'
    >>> display_name("Prevotella_timonensis_4401737_DSM_22865")
    'Prevotella_tim…37_DSM_22865'
    """
    text = str(name).lower() if isinstance(name, bool) else str(name)
    if len(text) > 400:
        text = text[:200] + text[-200:]
    text = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    if width(text) <= max_chars:
        return text or "(blank)"
    ranks = [rank for rank in _RANK_SEPARATOR.split(text) if not _EMPTY_RANK.fullmatch(rank)]
    if len(ranks) > 2:
        endings = (f"…{';'.join(ranks[first:])}" for first in range(1, len(ranks)))
        return next(
            (each for each in endings if width(each) <= max_chars),
            display_name(ranks[-1], max_chars),
        )
    start, end = _truncate(text, 0.5 * max_chars), _truncate(text[::-1], 0.46 * max_chars)
    return f"{start}…{end[::-1]}"


def display_names(names: Iterable[object], max_chars: int = MAX_LABEL_CHARS) -> list[str]:
    r"""As `display_name`, with a number on those that would look alike.

    >>> display_names(["a b", "c", "a\tb"])
    ['a b (1)', 'c', 'a b (2)']
    """
    texts = [display_name(name, max_chars) for name in names]
    total, seen = Counter(texts), Counter[str]()
    for position, text in enumerate(texts):
        if total[text] > 1:
            seen[text] += 1
            texts[position] = f"{text} ({seen[text]})"
    return texts


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "row"), counted(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    """
    >>> percent(0.4567), percent(0.0123), percent(1e-5), percent(0)
    ('46%', '1.2%', '<0.1%', '0%')
    """
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.995 <= share < 0.9995 else f"{share:.0%}"


def significant(value: float) -> str:
    """
    >>> significant(0.012345), significant(31250.4), significant(2e15)
    ('0.0123', '31,250', '2e+15')
    """
    return format(value, ",.0f" if 999 <= abs(value) < 1e9 else ".3g")


def _letter_width(letter: str) -> float:
    if east_asian_width(letter) in "WF" or letter in "MW@%":
        return 1.8
    return 1.3 if letter.isupper() or letter in "mw" or not letter.isascii() else 1.0


def _truncate(text: str, max_width: float) -> str:
    return next(text[: end - 1] for end in range(1, len(text) + 1) if width(text[:end]) > max_width)
