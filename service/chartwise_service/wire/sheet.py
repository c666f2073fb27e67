"""A file's cells with their column names, before any column has a role."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chartwise.columns import fold
from chartwise.errors import InvalidInput, quoted
from chartwise.table import check_names
from chartwise_service.wire.layout import QIIME_CORNER
from chartwise_service.wire.text import FORMULA_SIGNS

ROW_NAMES = "row_names"
"""What a request calls a first column that has no name."""

_QIIME_LINEAGES = ("taxonomy", "consensus lineage", "consensuslineage")
# pandas and readr give these names to a first column that had none.
_UNNAMED = ("", "Unnamed: 0", "...1", "__index_level_0__")


@dataclass(frozen=True)
class Sheet:
    cells: Any
    """A pyarrow table. Its own column names mean nothing."""
    names: list[str]
    has_header: bool = True
    """If not, the names are the columns' numbers."""
    index: tuple[str, ...] = ()
    """Columns that label the rows, and so are not features."""
    decimal: str | None = None
    """The decimal mark of numbers that are still text, if it is settled."""
    usual_decimal: str = "."
    is_float64: bool = False
    """Whether every column is known to be. Asking each for its type takes long."""

    def find(self, name: str) -> int | None:
        """The column of this name, or else the only one that differs just in case or spaces."""
        if (at := self.positions.get(name)) is not None:
            return at
        wanted = fold(name)
        alike = [at for at, other in enumerate(self.names) if fold(other) == wanted]
        return alike[0] if len(alike) == 1 else None

    def require(self, option: str, name: str, subject: str = "the file") -> int:
        if (at := self.find(name)) is None:
            raise InvalidInput(
                f"{option} names the column {quoted([name])}, but {subject} has "
                f"{quoted(self.names)}.",
                "missing_column",
            )
        return at

    @cached_property
    def positions(self) -> dict[str, int]:
        return dict(zip(self.names, range(len(self.names)), strict=True))

    def select(self, columns: list[int]) -> "Sheet":
        names = [self.names[at] for at in columns]
        return replace(self, cells=self.cells.select(columns), names=names)

    @property
    def is_qiime(self) -> bool:
        return bool(self.names and QIIME_CORNER.match(self.names[0]))


def numbered(cells: Any) -> list[str]:
    return [str(at) for at in range(cells.num_columns)]


def tidied(sheet: Sheet) -> Sheet:
    """Drop empty columns that have no name, name the row names, and refuse repeated names."""
    names = [name.strip() for name in sheet.names]
    if "'" in "".join(names):
        # Undo what a CSV reply does to keep a name from running as a formula.
        names = [n[1:] if n[:1] == "'" and n[1:].startswith(FORMULA_SIGNS) else n for n in names]
    if "" in names:
        filled = [at for at, name in enumerate(names) if name or not _is_empty(sheet.cells[at])]
        sheet, names = sheet.select(filled), [names[at] for at in filled]
    index = sheet.index
    for at in (0, -1) if names else ():
        unnamed = names[at] in _UNNAMED if at == 0 else names[at] == _UNNAMED[-1]
        if unnamed and ROW_NAMES not in names:
            names[at], index = ROW_NAMES, (ROW_NAMES, *index)
    if "" in names:
        raise InvalidInput(
            f"Column {names.index('')}, counting from 0, holds values but has no name in the "
            f"header ({quoted(names)}); name it or remove it.",
            "invalid_column",
        )
    check_names(names, len(names))
    return sheet if names == sheet.names else replace(sheet, names=names, index=index)


def transposed(sheet: Sheet, id_option: str | None) -> Sheet:
    """Turn a sheet whose first column names the features, and whose header names the samples."""
    sheet = replace(sheet, is_float64=False)
    if sheet.is_qiime and fold(sheet.names[-1]) in _QIIME_LINEAGES:
        sheet = sheet.select(list(range(len(sheet.names) - 1)))
    named_by = sheet.positions.get(sheet.index[0], 0) if sheet.index else 0
    has_names = sheet.has_header or pa.types.is_string(sheet.cells[named_by].type)
    samples = [at for at in range(len(sheet.names)) if at != named_by or not has_names]
    if not samples:
        raise InvalidInput("The file has no samples beside its first column.", "empty_table")
    columns = [sheet.cells[at] for at in samples]
    numeric = all(pa.types.is_floating(c.type) or pa.types.is_integer(c.type) for c in columns)
    if not numeric and (sheet.decimal or sheet.usual_decimal) == ",":
        # Numbers that go back to text must be spelled like those that still are.
        columns = [
            c if c.type == pa.string() else pc.replace_substring(c.cast(pa.string()), ".", ",")
            for c in columns
        ]
    flat = joined(columns, pa.float64() if numeric else pa.string())
    flat = flat.take(np.arange(len(flat)).reshape(len(samples), -1).T.ravel())
    turned = [flat.slice(start, len(samples)) for start in range(0, len(flat), len(samples))]
    if not has_names:
        cells = pa.Table.from_arrays(turned, [""] * len(turned))
        return replace(sheet, cells=cells, names=numbered(cells))
    names = joined([sheet.cells[named_by]], pa.string()).fill_null("").to_pylist()
    index: tuple[str, ...] = ()
    if sheet.has_header:
        corner = sheet.names[named_by]
        index = (corner if fold(id_option or "") == fold(corner) else ROW_NAMES,)
        turned.insert(0, pa.array([sheet.names[at] for at in samples], pa.string()))
    cells = pa.Table.from_arrays(turned, [""] * len(turned))
    return tidied(replace(sheet, cells=cells, names=[*index, *names], index=index, has_header=True))


def joined(columns: list[Any], kind: Any) -> Any:
    """The columns, one after the other, as one array of this type."""
    for column in columns:
        if column.type.num_fields:
            raise InvalidInput(
                f"A column holds {column.type!s:.80}; expected numbers or text.", "invalid_column"
            )
    cast = (c if c.type == kind else c.cast(kind, safe=False) for c in columns)
    return pa.chunked_array([chunk for c in cast for chunk in c.chunks], kind).combine_chunks()


def _is_empty(column: Any) -> bool:
    if pa.types.is_string(column.type):
        return not pc.any(pc.not_equal(pc.utf8_trim_whitespace(column), "")).as_py()
    return bool(column.null_count == len(column))
