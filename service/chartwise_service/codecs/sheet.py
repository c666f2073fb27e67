"""A file's cells with their column names, before any column has a role."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chartwise.data.columns import fold
from chartwise.data.table import check_names
from chartwise.errors import InvalidInput, quoted
from chartwise_service.codecs.dialects import MOTHUR_LABELS, QIIME_CORNER, UNNAMED
from chartwise_service.codecs.text import FORMULA_SIGNS

ROW_NAMES = "row_names"
"""What a request calls a first column that has no name."""


@dataclass(frozen=True)
class Sheet:
    content: Any
    """A pyarrow table, whose own column names mean nothing, or else a matrix of float64.

    pyarrow takes microseconds for each step on each column, which a matrix is spared.
    """
    names: list[str]
    has_header: bool = True
    """If not, the names are the columns' numbers."""
    index: tuple[str, ...] = ()
    """Columns that label the rows, and so are not features."""
    decimal: str | None = None
    """The decimal mark of numbers that are still text, if it is settled."""
    usual_decimal: str = "."

    @property
    def n_rows(self) -> int:
        return len(self.content)

    @property
    def is_matrix(self) -> bool:
        return isinstance(self.content, np.ndarray)

    def column(self, at: int) -> Any:
        if self.is_matrix:
            return pa.chunked_array([pa.array(self.content[:, at], from_pandas=True)])
        return self.content[at]

    def rows(self, rows: slice | list[int]) -> "Sheet":
        is_direct = self.is_matrix or isinstance(rows, slice)
        return replace(self, content=self.content[rows] if is_direct else self.content.take(rows))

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
        content = self.content.take(columns, 1) if self.is_matrix else self.content.select(columns)
        return replace(self, content=content, names=names)

    @property
    def is_qiime(self) -> bool:
        return bool(self.names and QIIME_CORNER.match(self.names[0]))


def numbered(content: Any) -> list[str]:
    return list(map(str, range(content.shape[1])))


def tidied(sheet: Sheet) -> Sheet:
    """Drop empty columns that have no name, name the row names, and refuse repeated names."""
    names = list(map(str.strip, sheet.names))
    if "'" in "".join(names):
        # Undo what a CSV reply does to keep a name from running as a formula.
        names = [n[1:] if n[:1] == "'" and n[1:].startswith(FORMULA_SIGNS) else n for n in names]
    if "" in names:
        filled = [at for at, name in enumerate(names) if name or not _is_empty(sheet.column(at))]
        sheet, names = sheet.select(filled), [names[at] for at in filled]
    index = sheet.index
    for at in (0, -1) if names else ():
        unnamed = names[at] in UNNAMED if at == 0 else names[at] == UNNAMED[-1]
        if unnamed and ROW_NAMES not in names:
            names[at], index = ROW_NAMES, (ROW_NAMES, *index)
    if names[:3] == MOTHUR_LABELS:
        index = ("Group", "label", "numOtus")
    if "" in names:
        raise InvalidInput(
            f"Column {names.index('')}, counting from 0, holds values but has no name in the "
            f"header ({quoted(names)}); name it or remove it.",
            "invalid_column",
        )
    check_names(names, len(names))
    is_same = names == sheet.names and index == sheet.index
    return sheet if is_same else replace(sheet, names=names, index=index)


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
