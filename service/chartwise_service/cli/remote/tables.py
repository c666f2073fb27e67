"""A file's parts as tables that mean the same to the server, whichever rows share a request."""

from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import IO, Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from chartwise.data.columns import Absent, Unknown
from chartwise.data.dates import AmbiguousDate, day_comes_first, iso_date, parse_date
from chartwise.data.schema import Schema
from chartwise.data.table import Cell, Table, Unreadable
from chartwise.numerics.arrays import FloatArray, IntArray
from chartwise_service.codecs.files.chunked_reader import Part
from chartwise_service.codecs.npy import write_npy
from chartwise_service.registry.records import Facts


class Preparer:
    """Does what takes more of the file than a batch. Levels are left to the server to match."""

    def __init__(self, facts: Facts, file: IO[bytes], read: Callable[[], Iterator[Part]]) -> None:
        self._types = tuple(column.type for column in facts.schema or ())
        self.columns = Schema(
            facts.n_features, facts.features, facts.set_aside, self._types or None
        )
        self._na, self._spec = facts.read_options.na, facts.spec
        self._file, self._read = file, read
        self._settled = {at for at, c in enumerate(facts.schema or ()) if c.day_first is not None}
        self._day_first: dict[int, bool | None] = {}

    def prepare(self, table: Table, absent: Absent | None, unknown: Unknown | None) -> Table:
        """With text only in the model's categories and dates, and the zeros of a profile."""
        if (places := self.columns.places(table)) is None:
            return self._typed(table, places)
        omits_zeros = absent is None and table.file is not None and table.file.omits_zeros
        optional = self.columns.is_taxon if omits_zeros else None
        absent, unknown = absent or self._spec["absent"], unknown or self._spec["unknown"]
        # Unknown columns of text are not sent, so it is here that they are refused.
        first = replace(table, values=table.values[:1])
        _, given = self.columns.align(first, places, absent, unknown, optional)
        table = self._typed(table, places)
        if optional is None:
            return table
        omitted = tuple(compress(self.columns.names or (), optional & ~given[0]))
        values = np.pad(table.values, ((0, 0), (0, len(omitted))))
        return replace(table, values=values, columns=(*(table.columns or ()), *omitted))

    def _typed(self, table: Table, places: IntArray | None) -> Table:
        if not (others := sorted({*table.levels, *table.declared})):
            return table
        values, levels, declared = table.values.copy(), dict(table.levels), dict(table.declared)
        unused = set()
        for at in others:
            if (target := at if places is None else places[at]) < 0:
                unused.add(at)
                continue
            kind, cells = self._types[target] if self._types else "number", levels.get(at, [None])
            if kind in ("number", "part") or isinstance(cells[0], Unreadable):
                column = _column(table, at)
                values[:, at] = Schema(1, column.columns, na=self._na).read(column).X[:, 0]
                levels.pop(at, None)
                declared.pop(at, None)
            elif kind == "date" and at in levels and target not in self._settled:
                levels[at] = self._dates(table, at)
        names = table.columns or self.columns.names
        table = replace(table, values=values, columns=names, levels=levels, declared=declared)
        kept = [at for at in range(values.shape[1]) if at not in unused]
        return table.select(kept) if unused else table

    def _dates(self, table: Table, at: int) -> Sequence[Cell]:
        """With dates such as 01/02/2024 in ISO 8601, if the file settles which is the day."""
        cells = table.levels[at]
        if at not in self._day_first:
            if (found := _day_first(table, at)) is not None:
                self._day_first[at] = found
            elif any(map(_is_ambiguous, cells)):
                self._day_first[at] = self._look_ahead(at)
        if (day_first := self._day_first.get(at)) is None:
            return cells
        column = _column(table, at)
        schema = Schema(1, column.columns, types=("date",), day_first={0: day_first}, na=self._na)
        schema.read(column)
        return [_as_iso(str(cell), day_first) if _is_ambiguous(cell) else cell for cell in cells]

    def _look_ahead(self, at: int) -> bool | None:
        position = self._file.tell()
        self._file.seek(0)
        orders = (_day_first(part.table, at) for part in self._read())
        found = next((order for order in orders if order is not None), None)
        self._file.seek(position)
        return found


def as_fields(table: Table) -> dict[str, Any]:
    """The fields of a request that carry a table, and leave its reader nothing to interpret."""
    if not (table.levels or table.declared):
        return {"file": write_npy(table.values), "features": table.columns}
    arrays = []
    for at, values in enumerate(np.ascontiguousarray(table.values.T)):
        if at in table.levels:
            arrays.append(_as_dictionary(table.levels[at], values))
        else:
            arrays.append(_as_timestamps(values) if at in table.declared else pa.array(values))
    batch = pa.record_batch(arrays, list(table.columns or map(str, range(len(arrays)))))
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
        writer.write_batch(batch)
    return {"file": sink.getvalue().to_pybytes(), "totals": False, "transpose": False}


def _as_dictionary(levels: Sequence[Cell], codes: FloatArray) -> Any:
    used, indices = np.unique(codes.astype(np.intp), return_inverse=True)
    cells = [levels[code] for code in used.tolist()]
    if any(isinstance(cell, str) for cell in cells):
        cells = [None if cell is None else str(cell) for cell in cells]
        return pa.array(cells, pa.string()).take(indices).dictionary_encode()
    return pa.array(np.array(cells, np.float64)[indices])


def _as_timestamps(seconds: FloatArray) -> Any:
    is_missing, seconds = np.isnan(seconds), np.nan_to_num(seconds)
    # Nanoseconds span only six centuries, so they are for the times that need them.
    is_fine = ((seconds * 1e6).round() / 1e6 != seconds).any() and abs(seconds).max() < 9e9
    unit, ticks = ("ns", 1e9) if is_fine else ("us", 1e6)
    return pa.array((seconds * ticks).round().astype(np.int64), pa.timestamp(unit), is_missing)


def _column(table: Table, at: int) -> Table:
    """One column, under the name that messages know it by."""
    return replace(table.select([at]), columns=(table.columns[at] if table.columns else str(at),))


def _day_first(table: Table, at: int) -> bool | None:
    return day_comes_first(cell for cell in table.levels.get(at, ()) if isinstance(cell, str))


def _is_ambiguous(cell: Cell) -> bool:
    try:
        if isinstance(cell, str) and not cell[:4].isdigit():
            parse_date(cell)
    except (ValueError, OverflowError) as error:
        return isinstance(error, AmbiguousDate)
    return False


def _as_iso(text: str, day_first: bool) -> str:
    try:
        return iso_date(parse_date(text, day_first))
    except (ValueError, OverflowError):
        # It spells a missing value, as 01/02/0000 may.
        return text
