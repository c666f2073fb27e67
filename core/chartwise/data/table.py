"""The typed table that every input becomes. What its columns mean is left to a schema."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec
import numpy as np

from chartwise.data.dates import iso_date
from chartwise.errors import (
    InvalidInput,
    Message,
    Segment,
    column_ref,
    id_ref,
    message,
    row_ref,
)
from chartwise.numerics.arrays import BoolArray, FloatArray, IntArray

# Sums of squares of such cells stay finite in a table of any permitted size.
LARGEST_CELL = 1e100


class Unreadable(msgspec.Struct, frozen=True):
    """A cell that no model takes, such as a list. It matters only if its column is needed."""

    description: str

    def __repr__(self) -> str:
        return self.description


Cell: TypeAlias = str | float | Unreadable | None
Declared: TypeAlias = Literal["category", "date"]


class FileInfo(NamedTuple):
    """What a reader knows of the file that a table came from."""

    row_names: list[str] | None = None
    """The samples' names, if the file has a row per feature."""
    rank: str | None = None
    """The rank at which lineages were read."""
    notes: tuple[str, ...] = ()
    """What the reader left out or changed."""
    omits_zeros: bool = False
    """Whether the file lists only the features that it found."""


class Table(msgspec.Struct, frozen=True, eq=False):
    values: FloatArray
    """C-contiguous, of shape (n_rows, n_columns). NaN is a missing value."""
    columns: tuple[str, ...] | None = None
    levels: Mapping[int, Sequence[Cell]] = {}
    """For each column with more than numbers, the cells that its `values` are indices into.

    A cell may stand there more than once.
    """
    declared: Mapping[int, Declared] = {}
    """Types that the source states. Such a date is held as seconds since 1970, in UTC."""
    absent: BoolArray | None = None
    """Cells that a row given as an object did not mention. They are held as missing."""
    is_keyed: bool = False
    """Whether the rows were objects, so that the order of the columns means nothing."""
    file: FileInfo | None = None
    first_row: int = 0
    """Where these rows start in a table that is read in parts, for messages."""
    booleans: frozenset[int] = frozenset()
    """Columns whose 1 and 0 stand for true and false."""

    def __post_init__(self) -> None:
        n_rows, n_columns = self.values.shape
        if n_rows == 0:
            raise InvalidInput("X has no rows; send at least one.", "empty_table")
        if self.columns is not None:
            check_names(self.columns, n_columns)

    def coded(self, column: int) -> tuple[Sequence[Cell], IntArray]:
        """Any column as a list of cells, and each row's index among them."""
        if column in self.levels:
            return self.levels[column], self.values[:, column].astype(np.int64)
        distinct, codes = np.unique(self.values[:, column], return_inverse=True)
        spell = iso_date if self.declared.get(column) == "date" else float
        return [None if cell != cell else spell(cell) for cell in distinct.tolist()], codes

    def select(self, columns: Sequence[int]) -> "Table":
        new = {old: at for at, old in enumerate(columns)}
        return msgspec.structs.replace(
            self,
            values=self.values.take(columns, axis=1),
            columns=self.columns and tuple(self.columns[at] for at in columns),
            levels={new[at]: cells for at, cells in self.levels.items() if at in new},
            declared={new[at]: kind for at, kind in self.declared.items() if at in new},
            absent=None if self.absent is None else self.absent.take(columns, axis=1),
            booleans=frozenset(new[at] for at in self.booleans if at in new),
        )

    def row_label(self, row: int) -> Message:
        """Name a row for a message."""
        if self.file and self.file.row_names:
            return message("The sample {}", id_ref([self.file.row_names[row]]))
        return message("{}", row_ref(self.first_row + row))


def stacked(tables: Sequence[Table]) -> Table:
    """One table's rows after another's. They have names that may differ, or else one width."""
    first, absent = tables[0], None
    if any(table.columns != first.columns or table.absent is not None for table in tables):
        tables, absent = _with_all_columns(tables)
    values = np.concatenate([table.values for table in tables])
    levels: dict[int, list[Cell]] = {at: [] for table in tables for at in table.levels}
    if levels:
        offsets, start = list[int](), 0
        for table in tables:
            offsets += map(len, levels.values())
            end = start + len(table.values)
            for at, cells in levels.items():
                if (own := table.levels.get(at)) is None:
                    own = [None if cell != cell else cell for cell in table.values[:, at].tolist()]
                    values[start:end, at] = np.arange(len(own))
                cells += own
            start = end
        shifts = np.zeros((len(tables), values.shape[1]))
        shifts[:, list(levels)] = np.array(offsets).reshape(len(tables), -1)
        values += shifts.repeat([len(table.values) for table in tables], axis=0)
    return Table(values, tables[0].columns, levels, first.declared, absent, first.is_keyed)


def _with_all_columns(tables: Sequence[Table]) -> tuple[list[Table], BoolArray | None]:
    """Tables with all of one another's columns, and which cells of their stack are absent."""
    names = tuple(dict.fromkeys(name for table in tables for name in table.columns or ()))
    positions, widened, masks = dict(zip(names, range(len(names)), strict=True)), [], []
    for table in tables:
        places = [positions[name] for name in table.columns or ()]
        values = np.full((len(table.values), len(names)), np.nan)
        masks.append(np.ones(values.shape, np.bool_))
        values[:, places] = table.values
        masks[-1][:, places] = False if table.absent is None else table.absent
        widened.append(Table(values, names, {places[at]: v for at, v in table.levels.items()}))
    absent = np.concatenate(masks)
    return widened, absent if absent.any() else None


def column_label(column: int, names: Sequence[str] | None) -> Segment:
    return column_ref([column if names is None else names[column]])


def ragged(row: int, n_cells: int, other_row: int, width: int) -> InvalidInput:
    rows = row_ref(row), n_cells, row_ref(other_row, "row"), width
    return InvalidInput(message("{} has {} cells, but {} has {}.", *rows), "ragged_rows")


def unmasked(values: Any) -> Any:
    """An array with NaN in place of its masked cells, which netCDF fills with real numbers."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    return np.where(values.mask, np.nan, values.data) if values.mask.any() else values.data


def is_missing(value: Any) -> bool:
    """Whether this is None, NaN or pandas' NA, which is neither equal nor unequal to itself."""
    return value is None or not isinstance(same := value == value, bool | np.bool_) or not same


def span_text(span: Any) -> str | None:
    """A pandas interval as its label, and a period as the date on which it starts."""
    if is_missing(span):
        return None
    if hasattr(span, "start_time"):
        return iso_date(span.start_time.timestamp())
    # One missing cell turns the ends of a whole column into floats.
    return re.sub(r"\.0(?=[],)])", "", str(span))


def check_names(names: Sequence[str], n_columns: int) -> None:
    if len(names) != n_columns:
        raise InvalidInput(
            f"features has {len(names)} names, but the rows of X have {n_columns} cells.",
            "invalid_table",
        )
    if len(set(names)) < n_columns:
        repeated = (name for name, count in Counter(names).items() if count > 1)
        raise InvalidInput(
            message(
                "Column names {} are repeated; give each column its own name.", column_ref(repeated)
            ),
            "repeated_column",
        )
