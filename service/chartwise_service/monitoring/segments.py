"""Segments of recorded predictions: from a request into records, and from records into parts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from chartwise.data.columns import fold
from chartwise.data.segments import MAX_LENGTH, MAX_SEGMENTS, MAX_VALUES, as_segments
from chartwise.errors import InvalidInput, column_ref, message, quoted
from chartwise.numerics.arrays import AnyArray, IntArray
from chartwise_service.monitoring.store import segments as store
from chartwise_service.monitoring.store.segments import Segment
from chartwise_service.registry.records import Entry


class RowSegments(NamedTuple):
    """The segments of a request's rows."""

    segments: tuple[Segment, ...]
    codes: IntArray
    """For each row and name, an index into `segments`, or −1."""

    @classmethod
    def of(cls, given: dict[str, Any], n_rows: int) -> "RowSegments":
        # Checking would take a good part of a one-row request's time, and they repeat.
        if n_rows == 1 and all(map(_is_one_short_cell, given.values())):
            return _of_one_row(tuple((name, repr(v), v) for name, (v,) in given.items()))
        return _checked(given, n_rows)


def _is_one_short_cell(column: Any) -> bool:
    return len(column) == 1 and len(str(column[0])) <= MAX_LENGTH


@lru_cache(4096)
def _of_one_row(cells: tuple[tuple[str, str, Any], ...]) -> RowSegments:
    """Each name, and its cell after that cell's `repr`, which keeps True apart from 1."""
    return _checked({name: [cell] for name, _, cell in cells}, 1)


def _checked(given: dict[str, Any], n_rows: int) -> RowSegments:
    found, names = as_segments(given, n_rows), dict[str, str]()
    segments, codes = list[Segment](), np.empty((n_rows, len(found)), np.int64)
    for at, each in enumerate(found):
        if (other := names.setdefault(fold(each.name), each.name)) != each.name:
            raise InvalidInput(
                message(
                    "The segments {} differ only in case or spaces; keep one.",
                    column_ref([other, each.name]),
                ),
                "invalid_segments",
            )
        codes[:, at] = np.where(each.codes < 0, -1, each.codes + len(segments))
        segments += (Segment.of(each.name.strip(), value) for value in each.values)
    return RowSegments(tuple(segments), codes)


class SegmentWriter:
    """Gives records their segments, within one locked transaction. End with `save`."""

    def __init__(self, connection: sa.Connection, entry: Entry) -> None:
        self._connection, self._entry = connection, entry
        known = store.of_version(connection, entry.id)
        self._ids = {segment.folded: key for key, segment in known.items()}
        self._names = {segment.folded[0]: segment.name for segment in known.values()}
        self._added: list[int] = []

    def refusal(self, given: RowSegments) -> InvalidInput | None:
        """It covers the whole request, so that the first of its chunks is refused."""
        if not (new := [each for each in given.segments if each.folded not in self._ids]):
            return None
        names = {each.folded[0]: each.name for each in new if each.folded[0] not in self._names}
        if len(self._names) + len(names) > MAX_SEGMENTS:
            cause = message(
                "has the segment names {}, and {} would take it past the limit of {}",
                quoted(self._names.values()),
                column_ref(names.values()),
                MAX_SEGMENTS,
            )
        elif len(self._ids) + len(new) > MAX_VALUES:
            name = Counter(each.name for each in new).most_common(1)[0][0]
            cause = message(
                "has {} segment values, and new ones, such as {} under {}, would take it past the "
                "limit of {}",
                len(self._ids),
                quoted((each.value for each in new if each.name == name), 3),
                column_ref([name]),
                MAX_VALUES,
            )
        else:
            return None
        return InvalidInput(
            message(
                "Version {} {}. Merge rare values, or send null in their place.",
                self._entry.version,
                cause,
            ),
            "too_many_segments",
        )

    def cells(self, given: RowSegments, rows: Sequence[int]) -> list[str | None]:
        """For rows that are about to be stored."""
        cells = []
        for row in rows:
            ids = [self._id(given.segments[at]) for at in given.codes[row].tolist() if at >= 0]
            self._added += ids
            cells.append(store.as_cell(ids))
        return cells

    def save(self) -> None:
        store.count(self._connection, Counter(self._added))

    def _id(self, segment: Segment) -> int:
        if (key := self._ids.get(segment.folded)) is None:
            name = self._names.setdefault(segment.folded[0], segment.name)
            key = store.add(self._connection, self._entry.id, name, segment.value)
            self._ids[segment.folded] = key
        return key


class Partition:
    """Divides records among some of a version's segments, in a byte for each record and name."""

    def __init__(self, segments: Mapping[int, Segment]) -> None:
        self._ids: dict[str, list[int]] = defaultdict(list)
        self._places: dict[int, tuple[int, int]] = {}
        for key in sorted(segments, key=segments.__getitem__):
            (ids := self._ids[segments[key].name]).append(key)
            self._places[key] = len(self._ids) - 1, len(ids)

    def codes(self, cells: AnyArray) -> AnyArray:
        """From the records' `segments`. 0 stands for no value."""
        index = {cell: at for at, cell in enumerate(set(cells))}
        codes = np.zeros((len(index), len(self._ids)), np.uint8)
        for cell, at in index.items():
            for column, code in filter(None, map(self._places.get, store.ids_in(cell))):
                codes[at, column] = code
        return codes[np.fromiter(map(index.__getitem__, cells), np.intp, len(cells))]

    def parts(self, codes: AnyArray) -> Iterator[tuple[int, IntArray]]:
        """Each segment's id with its rows, if only none, in order of name and value."""
        for column, ids in zip(codes.T, self._ids.values(), strict=True):
            order = np.argsort(column, kind="stable")
            starts = column[order].searchsorted(np.arange(1, len(ids) + 1))
            yield from zip(ids, np.split(order, starts)[1:], strict=True)


def named(segments: Mapping[int, Segment], name: str, version: int) -> dict[int, Segment]:
    if found := {key: each for key, each in segments.items() if each.folded[0] == fold(name)}:
        return found
    names = sorted({each.name for each in segments.values()})
    remedy = f"it has {quoted(names)}" if names else "send segments with the rows that you predict"
    raise InvalidInput(
        f"No record of version {version} has the segment {quoted([name])}; {remedy}.",
        "unknown_segment",
    )
