"""The levels of a category, and which of them a cell spells."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

import msgspec
import numpy as np

from chartwise.data.columns import fold
from chartwise.data.number_formats import TRUTHS
from chartwise.numerics.arrays import IntArray, check_array

MIN_PUBLIC_ROWS = 10
"""A level with fewer training rows could identify someone, so only the artifact holds it."""

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,15}(\.0)?")


class Levels(msgspec.Struct, frozen=True, eq=False, dict=True):
    labels: tuple[str, ...]
    """The most frequent first, each in its most frequent spelling."""
    counts: IntArray

    @classmethod
    def learn(cls, counted: Iterable[tuple[str | float, int]], na: Sequence[str]) -> "Levels":
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        for cell, count in counted:
            if (label := _label(cell)) not in na:
                spellings[fold(label)][label] += count
        # Sorted by name too, so that the order of the rows makes no difference.
        ranked = sorted((-found.total(), key) for key, found in spellings.items())
        labels = (min(spellings[key].items(), key=_most_frequent)[0] for _, key in ranked)
        return cls(tuple(labels), np.array([-count for count, _ in ranked], np.int64))

    @property
    def public(self) -> tuple[str, ...]:
        return self.labels[: np.count_nonzero(self.counts >= MIN_PUBLIC_ROWS)]

    @cached_property
    def codes(self) -> dict[object, float]:
        """By exact spelling, which is how nearly every cell comes."""
        return {None: np.nan, **{label: float(code) for code, label in enumerate(self.labels)}}

    def find(self, cell: str | float) -> int | None:
        """The level that differs at most in case or outer spaces, or else has the same value.

        JSON sends the level 007 as 7 or true as 1, and spreadsheets save them so.
        """
        if (code := self._folded.get(key := fold(_label(cell)))) is not None:
            return code
        if not isinstance(cell, str):
            return self._by_value.get(cell)
        if _WHOLE_NUMBER.fullmatch(key) or key in TRUTHS:
            return self._by_value.get(_value(key))
        return None

    def warm_up(self) -> None:
        _ = self.codes, self._by_value

    def validate(self) -> None:
        check_array("counts", self.counts, (len(self.labels),))

    @cached_property
    def _folded(self) -> dict[str, int]:
        return {fold(label): code for code, label in enumerate(self.labels)}

    @cached_property
    def _by_value(self) -> dict[float, int]:
        numeric = [key for key in self._folded if _NUMBER.fullmatch(key) or key in TRUTHS]
        times = Counter(map(_value, numeric))
        return {_value(key): self._folded[key] for key in numeric if times[_value(key)] == 1}


def _label(cell: str | float) -> str:
    if isinstance(cell, str):
        return cell.strip()
    return str(int(cell) if isinstance(cell, int) or cell.is_integer() else cell)


def _value(key: str) -> float:
    return TRUTHS[key] if key in TRUTHS else float(key)


def _most_frequent(spelling: tuple[str, int]) -> tuple[int, str]:
    return -spelling[1], spelling[0]
