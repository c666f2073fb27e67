"""Matching a table's columns to those that a model was trained on."""

from collections import Counter
from functools import cached_property
from itertools import repeat
from typing import Literal, TypeAlias, get_args
from unicodedata import normalize

import msgspec
import numpy as np

from chartwise.data.table import Table
from chartwise.errors import InvalidInput, quoted
from chartwise.numerics.arrays import FloatArray, IntArray

Absent: TypeAlias = Literal["error", "zero"]
Unknown: TypeAlias = Literal["error", "ignore"]


def fold(name: str) -> str:
    """The form in which names that differ only in case or outer spaces are equal."""
    # The same letter may be stored as one character or two, and in a wide form.
    return normalize("NFKC", name).strip().casefold()


class Columns(msgspec.Struct, frozen=True, dict=True):
    count: int
    names: tuple[str, ...] | None = None
    set_aside: tuple[str, ...] = ()
    """Columns of the training file that were not features. Later tables may have them too."""

    def align(
        self, table: Table, absent: Absent, unknown: Unknown
    ) -> tuple[FloatArray, FloatArray | None]:
        """Return the model's columns in the model's order, and any ignored unknown columns."""
        if self.names is None or table.columns is None:
            return self._by_position(table), None
        if table.columns == self.names and table.absent is None and not table.unusable:
            return table.values, None

        if absent not in get_args(Absent) or unknown not in get_args(Unknown):
            raise InvalidInput(
                f"absent is {quoted([absent])} and unknown is {quoted([unknown])}; absent takes "
                f"{quoted(get_args(Absent))}, and unknown takes {quoted(get_args(Unknown))}."
            )
        for name, complaint in table.unusable.items():
            needed = self.position(name) is not None
            if needed or (unknown == "error" and fold(name) not in self._set_aside):
                raise InvalidInput(complaint, "invalid_column")
        places, strangers = self._places(table.columns)
        sources = np.flatnonzero(places >= 0)
        X, times_given = self._gather(table, sources, places[sources])
        complaints = []
        if absent == "error" and not times_given.all():
            row = int(np.argmin(times_given.all(axis=1)))
            missing = quoted(self.names[index] for index in np.flatnonzero(times_given[row] == 0))
            subject = "X" if table.absent is None else f"X row {row}"
            complaints.append(
                f"{subject} lacks the columns {missing}; add them, or say absent=zero."
            )
        code = "missing_column" if complaints else "unknown_column"
        if strangers and unknown == "error":
            complaints.append(
                f"The model does not know the columns {quoted(table.columns[i] for i in strangers)}"
                "; remove them, or say unknown=ignore."
            )
        if complaints:
            raise InvalidInput(" ".join(complaints), code)
        if not len(sources) and strangers and table.absent is None:
            raise InvalidInput(
                f"X has none of the model's columns, which are {quoted(self.names)}.",
                "missing_column",
            )
        return X, table.values[:, strangers] if strangers else None

    def _by_position(self, table: Table) -> FloatArray:
        table.refuse_unusable()
        if table.is_keyed:
            raise InvalidInput(
                "The model was fitted without column names, so it cannot place the keys of "
                "objects; send each row as a list, or fit again with features.",
                "unnamed_columns",
            )
        if (width := table.values.shape[1]) != self.count:
            names = "" if self.names is None else f": {quoted(self.names)}"
            turn = " If it has a row per feature, transpose it." * (len(table.values) == self.count)
            raise InvalidInput(
                f"X has rows of {width} cells, but the model takes {self.count} columns{names}."
                + turn,
                "wrong_column_count",
            )
        return table.values

    def _places(self, names: tuple[str, ...]) -> tuple[IntArray, list[int]]:
        """Each name's position among the model's or else −1, and which names are unknown."""
        places = np.fromiter(map(self._exact.get, names, repeat(-1)), np.int64, len(names))
        strangers = []
        for source in np.flatnonzero(places < 0).tolist():
            if (target := self.position(names[source])) is not None:
                places[source] = target
            elif fold(names[source]) not in self._set_aside:
                strangers.append(source)
        return places, strangers

    def _gather(
        self, table: Table, sources: IntArray, targets: IntArray
    ) -> tuple[FloatArray, np.ndarray[tuple[int, int], np.dtype[np.uint8]]]:
        """Place the columns, and count how often each row (or the whole table) gave each one."""
        origins = np.full(self.count, -1)
        origins[targets] = sources
        found = origins >= 0
        if 0 < np.count_nonzero(found) == len(targets):
            X = table.values.take(origins, axis=1)
            if len(targets) < self.count:
                np.copyto(X, 0.0, where=~found)
            given = found[None] if table.absent is None else found & ~table.absent[:, origins]
            return X, given.view(np.uint8)
        # Rows given as objects may each spell a name in their own way.
        given = np.ones((1, len(sources)), np.bool_)
        if table.absent is not None:
            given = ~table.absent[:, sources]
        X = np.zeros((len(table.values), self.count))
        times_given = np.zeros((len(given), self.count), np.uint8)
        for index, (source, target) in enumerate(zip(sources, targets, strict=True)):
            if (times_given[:, target] & given[:, index]).any():
                assert table.columns is not None
                rivals = (
                    table.columns[s] for s, t in zip(sources, targets, strict=True) if t == target
                )
                raise InvalidInput(
                    f"The columns {quoted(rivals)} name the same feature; keep one.",
                    "repeated_column",
                )
            X[:, target] += table.values[:, source]
            times_given[:, target] += given[:, index]
        return X, times_given

    def position(self, name: str) -> int | None:
        if (position := self._exact.get(name)) is not None or name in self.set_aside:
            return position
        return self._folded.get(fold(name))

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names or ())}

    @cached_property
    def _folded(self) -> dict[str, int]:
        """Names that collide once folded are left out, so they match only exactly."""
        counts = Counter(map(fold, self._exact))
        return {fold(name): at for name, at in self._exact.items() if counts[fold(name)] == 1}

    @cached_property
    def _set_aside(self) -> frozenset[str]:
        return frozenset(map(fold, self.set_aside))
