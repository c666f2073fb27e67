"""Segments: named ways to divide rows, such as by site, so that each part gets its own report."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from chartwise.data.columns import fold
from chartwise.data.levels import Levels
from chartwise.data.table import is_missing, unmasked
from chartwise.errors import InvalidInput, column_ref, message, quoted, row_ref
from chartwise.numerics.arrays import IntArray

MAX_SEGMENTS = 8
MAX_VALUES = 200
"""Over all segments, as each value costs a report."""
MAX_LENGTH = 200


@dataclass(frozen=True)
class Segmentation:
    name: str
    values: tuple[str, ...]
    """Sorted."""
    codes: IntArray
    """Each row's index into `values`, or −1 if it has none."""

    def parts(self) -> Iterator[tuple[str, IntArray]]:
        """Each value, with its rows in their order."""
        order = np.argsort(self.codes, kind="stable")
        starts = self.codes[order].searchsorted(np.arange(len(self.values)))
        return zip(self.values, np.split(order, starts)[1:], strict=True)

    @property
    def notes(self) -> tuple[str, ...]:
        if not (n_missing := np.count_nonzero(self.codes < 0)):
            return ()
        name = quoted([self.name])
        return (f"Rows without a value of {name} are in none of its segments: {n_missing:,} here.",)


def as_segments(given: Any, n_rows: int) -> tuple[Segmentation, ...]:
    """Check a mapping, or a data frame, with a column of values under each name.

    Values become text, so that 7, 7.0 and "7" are the same one. Like a category's levels, they
    match whatever their case or outer spaces, and go by their most frequent spelling.

    >>> (site,) = as_segments({"site": ["west", 7.0, None, "7"]}, 4)
    >>> site.values, site.codes.tolist()
    (('7', 'west'), [1, 0, -1, 0])
    """
    if hasattr(given, "columns"):
        names = list(getattr(given, "column_names", given.columns))
    elif isinstance(given, dict) or (hasattr(given, "keys") and not hasattr(given, "shape")):
        names = list(given)
    else:
        raise InvalidInput(
            "segments must give each name a list with a value for each row, "
            'as in {"site": ["east", "west"]}.',
            "invalid_segments",
        )
    check_segment_count(len(names))
    segments = tuple(_segmentation(name, given[name], n_rows) for name in names)
    if (n_values := sum(len(each.values) for each in segments)) > MAX_VALUES:
        largest = max(segments, key=lambda each: len(each.values))
        raise InvalidInput(
            message(
                "The segments have {} different values, and {} has {} of them; the limit is {} in "
                "all. Merge rare values, or cut numbers and dates into ranges.",
                f"{n_values:,}",
                column_ref([largest.name]),
                f"{len(largest.values):,}",
                MAX_VALUES,
            ),
            "too_many_segments",
        )
    return segments


def check_segment_count(n_names: int) -> None:
    if n_names > MAX_SEGMENTS:
        raise InvalidInput(
            f"There are {n_names:,} segment names; a request takes at most {MAX_SEGMENTS}.",
            "too_many_segments",
        )


def _segmentation(name: Any, column: Any, n_rows: int) -> Segmentation:
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_LENGTH:
        raise InvalidInput(
            f"A segment is named {quoted([name])}; a name is text of 1 to {MAX_LENGTH} characters.",
            "invalid_segments",
        )
    subject = message("The segment {}", column_ref([name]))
    if (
        isinstance(column, str | bytes | dict | set)
        or not hasattr(column, "__len__")
        or getattr(column, "ndim", 1) != 1
    ):
        raise InvalidInput(
            message("{} must be a flat list, with one value per row.", subject), "invalid_segments"
        )
    if len(column) != n_rows:
        raise InvalidInput(
            message("{} has {} values, but X has {} rows.", subject, len(column), n_rows),
            "wrong_length",
        )
    cells = column.to_pylist() if hasattr(column, "to_pylist") else unmasked(column)
    # Each distinct cell is spelled once. Its type keeps True apart from 1.
    spelled: dict[tuple[type, Any], str] = {}
    texts = []
    for row, cell in enumerate(cells):
        try:
            if (text := spelled.get(key := (type(cell), cell))) is None:
                text = spelled[key] = _text(cell)
        except TypeError:
            text = None
        if text is None or len(text) > MAX_LENGTH:
            raise InvalidInput(
                message(
                    "{} has {} in {}; a value is a number, a boolean or text of at most {} "
                    "characters.",
                    subject,
                    quoted([cell]),
                    row_ref(row, "row"),
                    MAX_LENGTH,
                ),
                "invalid_segments",
            )
        texts.append(text)
    counts = Counter(texts)
    values = tuple(sorted(Levels.learn(counts.items(), na=[""]).labels))
    folded = {fold(value): code for code, value in enumerate(values)}
    index = {text: folded.get(fold(text), -1) for text in counts}
    return Segmentation(str(name), values, np.fromiter(map(index.get, texts), np.int64, n_rows))


def _text(cell: Any) -> str:
    """Empty for a missing value."""
    if is_missing(cell):
        return ""
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, Real) and not isinstance(cell, Integral):
        return str(cell).removesuffix(".0")
    return str(cell).strip()
