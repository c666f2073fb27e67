"""A file's cells with their column names, before any column has a role."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chartwise.data.arrow import NUMERIC, as_matrix, listed, plain
from chartwise.data.columns import fold
from chartwise.data.table import check_names
from chartwise.errors import InvalidInput, column_ref, message, option_ref, quoted
from chartwise.numerics.arrays import FloatArray
from chartwise_service.codecs.files.dialects import MOTHUR_LABELS, UNNAMED
from chartwise_service.codecs.text import FORMULA_SIGNS

ROW_NAMES = "row_names"
"""What a request calls a first column that has no name."""


@dataclass(frozen=True)
class RawTable:
    names: list[str]
    numbers: FloatArray | None = None
    """The leading columns. pyarrow takes microseconds for each step on each of its own."""
    cells: Any = None
    """The other columns, as a pyarrow table whose own column names mean nothing."""
    has_header: bool = True
    """If not, the names are the columns' numbers."""
    index: tuple[str, ...] = ()
    """Columns that label the rows, and so are not features."""
    decimal: str | None = None
    """The decimal mark of numbers that are still text, if it is settled."""
    usual_decimal: str = "."
    is_single_precision: bool = False
    """Whether `numbers` were stored so."""
    directives: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """What lines such as QIIME's #q2:types say of each column."""
    is_transposed: bool = False
    """Whether the file has a row per feature."""
    lineages: Mapping[str, str] = field(default_factory=dict)
    """Of each feature, if the file gives them beside the names."""
    omits_zeros: bool = False
    """Whether the file lists only the features that it found."""
    notes: tuple[str, ...] = ()

    @property
    def n_rows(self) -> int:
        content = self.cells if self.numbers is None else self.numbers
        return 0 if content is None else len(content)

    @property
    def n_numbers(self) -> int:
        return 0 if self.numbers is None else self.numbers.shape[1]

    def column(self, at: int) -> Any:
        if self.numbers is None or at >= self.n_numbers:
            return self.cells[at - self.n_numbers]
        cells = pa.chunked_array([pa.array(self.numbers[:, at], from_pandas=True)])
        return cells.cast(pa.float32()) if self.is_single_precision else cells

    def texts(self, at: int) -> list[str]:
        return listed(pc.utf8_trim_whitespace(joined([self.column(at)]).fill_null("")))

    def rows(self, rows: slice | Sequence[int]) -> "RawTable":
        cells = self.cells
        if cells is not None:
            cells = cells[rows] if isinstance(rows, slice) else cells.take(pa.array(rows, "int64"))
        numbers = None if self.numbers is None else self.numbers[rows]
        return replace(self, numbers=numbers, cells=cells)

    def select(self, columns: Sequence[int]) -> "RawTable":
        """`columns` ascend."""
        if len(columns) == len(self.names):
            return self
        first, numbers = self.n_numbers, self.numbers
        leading = [at for at in columns if at < first]
        if numbers is not None and len(leading) < first:
            numbers = numbers.take(leading, axis=1)
        others = [at - first for at in columns[len(leading) :]]
        cells = self.cells.select(others) if others else None
        if numbers is None and cells is None:
            numbers = np.empty((self.n_rows, 0))
        return replace(self, names=[self.names[at] for at in columns], numbers=numbers, cells=cells)

    def transposed(self, names: list[str] | None, id_name: str | None) -> "RawTable":
        """With a row for each column. `id_name` is for a last column that has the former names."""
        numbers, columns = None, []
        if self.cells is None or NUMERIC.issuperset(kind.id for kind in self.cells.schema.types):
            parts = self.numbers, None if self.cells is None else as_matrix(self.cells)
            numbers = np.vstack([part.T for part in parts if part is not None])
        else:
            width = len(self.names)
            flat = joined([self._as_text(self.column(at)) for at in range(width)])
            flat = flat.take(np.arange(len(flat)).reshape(width, -1).T.ravel())
            columns = [flat.slice(start, width) for start in range(0, len(flat), width)]
        index = [] if id_name is None else [id_name]
        columns += [pa.array(self.names, pa.string())] * len(index)
        return replace(
            self,
            names=numbered(self.n_rows) if names is None else [*names, *index],
            numbers=None if numbers is None else np.ascontiguousarray(numbers),
            cells=pa.Table.from_arrays(columns, [""] * len(columns)) if columns else None,
            has_header=names is not None,
            index=tuple(index),
            is_transposed=True,
        )

    def noting(self, *notes: str) -> "RawTable":
        return replace(self, notes=self.notes + notes)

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
                message(
                    "{} names the column {}, but {} has {}.",
                    option_ref(option),
                    column_ref([name]),
                    subject,
                    quoted(self.names),
                ),
                "missing_column",
            )
        return at

    @cached_property
    def positions(self) -> dict[str, int]:
        return dict(zip(self.names, range(len(self.names)), strict=True))

    def _as_text(self, column: Any) -> Any:
        if column.type.id not in NUMERIC or (self.decimal or self.usual_decimal) == ".":
            return column
        # Numbers that go back to text must be spelled like those that still are.
        return pc.replace_substring(column.cast(pa.string()), ".", ",")


def numbered(count: int) -> list[str]:
    return list(map(str, range(count)))


def tidied(raw: RawTable) -> RawTable:
    """Drop empty columns that have no name, name the row names, and refuse repeated names."""
    names = list(map(str.strip, raw.names))
    if "'" in "".join(names):
        # Undo what a CSV reply does to keep a name from running as a formula.
        names = [n[1:] if n[:1] == "'" and n[1:].startswith(FORMULA_SIGNS) else n for n in names]
    if "" in names:
        filled = [at for at, name in enumerate(names) if name or not _is_empty(raw.column(at))]
        raw, names = raw.select(filled), [names[at] for at in filled]
    index = raw.index
    for at in (0, -1) if names else ():
        unnamed = names[at] in UNNAMED if at == 0 else names[at] == UNNAMED[-1]
        if unnamed and ROW_NAMES not in names:
            names[at], index = ROW_NAMES, (ROW_NAMES, *index)
    if names[:3] == MOTHUR_LABELS:
        index = ("Group", "label", "numOtus")
    if "" in names:
        raise InvalidInput(
            message(
                "Column {}, counting from 0, holds values but has no name in the header ({}); "
                "name it or remove it.",
                column_ref([names.index("")]),
                quoted(names),
            ),
            "invalid_column",
        )
    check_names(names, len(names))
    is_same = names == raw.names and index == raw.index
    return raw if is_same else replace(raw, names=names, index=index)


def joined(columns: list[Any]) -> Any:
    """The columns, one after the other, as one array of text."""
    chunks = []
    for column in columns:
        if column.type.num_fields:
            raise InvalidInput(
                f"A column holds {column.type!s:.80}; expected numbers or text.", "invalid_column"
            )
        if column.type != pa.string():
            is_date = pa.types.is_date(column.type)
            column = (column if is_date else plain(column)).cast(pa.string())
        chunks += column.chunks
    return pa.chunked_array(chunks, pa.string()).combine_chunks()


def _is_empty(column: Any) -> bool:
    if pa.types.is_string(column.type):
        return not pc.any(pc.not_equal(pc.utf8_trim_whitespace(column), "")).as_py()
    return bool(column.null_count == len(column))
