"""Matching a table's columns to those that a model was trained on."""

from collections import Counter
from functools import cached_property, partial, reduce
from itertools import repeat
from typing import Literal, TypeAlias, get_args
from unicodedata import normalize

import msgspec
import numpy as np

from chartwise.data.table import Table
from chartwise.errors import InvalidInput, Message, column_ref, message, quoted
from chartwise.numerics.arrays import BoolArray, FloatArray, IntArray

Absent: TypeAlias = Literal["error", "zero"]
Unknown: TypeAlias = Literal["error", "ignore"]


def fold(name: str) -> str:
    """The form in which names that differ only in case or outer spaces are equal."""
    # The same letter may be stored as one character or two, and in a wide form.
    return normalize("NFKC", name).strip().casefold()


class Columns(msgspec.Struct, frozen=True, eq=False, dict=True):
    count: int
    names: tuple[str, ...] | None = None
    set_aside: tuple[str, ...] = ()
    """Columns of the training file that were not features. Later tables may have them too."""

    def places(self, table: Table) -> IntArray | None:
        """Each of the table's columns' position among these, or −1. None if they are the same."""
        if self.names is None or table.columns is None:
            self._check_by_position(table)
            return None
        if table.columns == self.names:
            return None
        names = table.columns
        places = np.fromiter(map(self._exact.get, names, repeat(-1)), np.int64, len(names))
        for source in np.flatnonzero(places < 0).tolist():
            if (target := self.position(names[source])) is not None:
                places[source] = target
        return places

    def unknown_places(self, table: Table, places: IntArray) -> list[int]:
        """The table's columns that are neither the model's nor set aside."""
        names, others = table.columns or (), np.flatnonzero(places < 0).tolist()
        return [at for at in others if fold(names[at]) not in self._set_aside]

    def align(
        self,
        table: Table,
        places: IntArray,
        absent: Absent,
        unknown: Unknown,
        optional: BoolArray | None = None,
    ) -> tuple[FloatArray, BoolArray]:
        """A table of numbers in the model's order, and which cells it gave. The others hold 0.

        The `optional` columns may always be absent.
        """
        if absent not in get_args(Absent) or unknown not in get_args(Unknown):
            raise InvalidInput(
                f"absent is {quoted([absent])} and unknown is {quoted([unknown])}; absent takes "
                f"{quoted(get_args(Absent))}, and unknown takes {quoted(get_args(Unknown))}."
            )
        assert self.names is not None and table.columns is not None
        sources, unknown_places = np.flatnonzero(places >= 0), self.unknown_places(table, places)
        X, given = self._gather(table, sources, places[sources])
        complaints = list[Message]()
        is_met = given if optional is None else given | optional
        if absent == "error" and not is_met.all():
            row = int(np.argmin(is_met.all(axis=1)))
            missing = column_ref(self.names[index] for index in np.flatnonzero(~is_met[row]))
            subject = "X" if table.absent is None else table.row_label(row)
            complaints.append(
                message(
                    "{} lacks the columns {}; add them, or say `absent=zero`.", subject, missing
                )
            )
        code = "missing_column" if complaints else "unknown_column"
        if unknown_places and unknown == "error":
            remedy = message("name them in `drop` or `id`") if table.file else "remove them"
            names = column_ref(table.columns[at] for at in unknown_places)
            complaints.append(
                message(
                    "The model does not know the columns {}; {}, or say `unknown=ignore`.",
                    names,
                    remedy,
                )
            )
        if not len(sources) and unknown_places and table.absent is None:
            if not complaints:
                code = "missing_column"
                complaints = [
                    message("X has none of the model's columns, which are {}.", quoted(self.names))
                ]
            if table.file:
                complaints.append(
                    message("If the file has a row per feature, say `transpose=true`.")
                )
        if complaints:
            raise InvalidInput(reduce(partial(message, "{} {}"), complaints), code)
        return X, given

    def _check_by_position(self, table: Table) -> None:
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

    def _gather(
        self, table: Table, sources: IntArray, targets: IntArray
    ) -> tuple[FloatArray, BoolArray]:
        """Place the columns, and mark those that each row (or the whole table) gave."""
        origins = np.full(self.count, -1)
        origins[targets] = sources
        found = origins >= 0
        if 0 < np.count_nonzero(found) == len(targets):
            X = table.values.take(origins, axis=1)
            given = found[None] if table.absent is None else found & ~table.absent[:, origins]
            if len(targets) < self.count or table.absent is not None:
                np.copyto(X, 0.0, where=~given)
            return X, given
        # Rows given as objects may each spell a name in their own way.
        spelled = np.ones((1, len(sources)), np.bool_)
        if table.absent is not None:
            spelled = ~table.absent[:, sources]
        X = np.zeros((len(table.values), self.count))
        given = np.zeros((len(spelled), self.count), np.bool_)
        for index, (source, target) in enumerate(zip(sources, targets, strict=True)):
            if (given[:, target] & spelled[:, index]).any():
                assert table.columns is not None
                rivals = (table.columns[at] for at in sources[targets == target])
                raise InvalidInput(
                    message("The columns {} name the same feature; keep one.", column_ref(rivals)),
                    "repeated_column",
                )
            np.copyto(X[:, target], table.values[:, source], where=spelled[:, index])
            given[:, target] |= spelled[:, index]
        return X, given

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
