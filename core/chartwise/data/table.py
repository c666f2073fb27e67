"""The table that every input becomes: a float64 matrix, with column names if it has any."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from itertools import chain, compress
from numbers import Real
from typing import Any

import numpy as np

from chartwise.errors import InvalidInput, quoted
from chartwise.limits import DEFAULT_LIMITS, Limits
from chartwise.numerics.arrays import BoolArray, FloatArray

# Sums of squares of such cells stay finite in a table of any permitted size.
LARGEST_CELL = 1e100
# Below this, BLAS keeps to one thread, and its call costs less than any of numpy's own.
_FEW_CELLS = 4096
_PLAIN_CELL_TYPES = frozenset({float, int, type(None)})


@dataclass(frozen=True, slots=True)
class Table:
    values: FloatArray
    """C-contiguous, of shape (n_rows, n_columns). NaN is a gap."""
    columns: tuple[str, ...] | None = None
    absent: BoolArray | None = None
    """Cells that a row given as an object did not mention. They hold 0."""
    unusable: Mapping[str, str] = field(default_factory=dict)
    """Columns left out of `values`, each with the complaint to make if a model needs it."""
    first_row: InitVar[int] = 0
    """Where these rows start in a table that is read in parts, for messages."""
    is_keyed: bool = False
    """Whether the rows were objects, so that the order of the columns means nothing."""

    def __post_init__(self, first_row: int) -> None:
        n_rows, n_columns = self.values.shape
        if n_rows == 0:
            raise InvalidInput("X has no rows; send at least one.", "empty_table")
        if self.columns is not None:
            check_names(self.columns, n_columns)
        if self.values.size and not _within_range(self.values):
            row, column = np.argwhere(np.abs(self.values) > LARGEST_CELL)[0]
            raise InvalidInput(
                f"{place(first_row + row, column, self.columns)} is {self.values[row, column]}; "
                f"cells must lie within ±{LARGEST_CELL:g}.",
                "invalid_cell",
            )

    def refuse_unusable(self) -> None:
        """For a use that needs every column."""
        for complaint in self.unusable.values():
            raise InvalidInput(complaint, "invalid_column")


def place(row: int, column: int, columns: Sequence[str] | None) -> str:
    """Name a cell for a message."""
    return f"X row {row}, column {column if columns is None else quoted([columns[column]])}"


def ragged(row: int, n_cells: int, other_row: int, width: int) -> InvalidInput:
    return InvalidInput(
        f"X row {row} has {n_cells} cells, but row {other_row} has {width}.", "ragged_rows"
    )


def refuse_gaps(X: FloatArray, columns: Sequence[str] | None, remedy: str) -> None:
    # A NaN spreads through the sum, which needs no mask of the table's size.
    if math.isnan(np.vdot(X, X) if X.size < _FEW_CELLS else X.sum()):
        row, column = np.argwhere(np.isnan(X))[0]
        cause = f"{place(row, column, columns)} is a gap"
        if X.shape[1] > 1 and np.isnan(X[row]).all():
            cause = f"X row {row} has nothing but gaps, so fill it in or remove it"
        raise InvalidInput(f"{cause}; {remedy}.", "gap_not_allowed")


def as_table(
    X: Any,
    features: Sequence[str] | None = None,
    limits: Limits = DEFAULT_LIMITS,
    first_row: int = 0,
) -> Table:
    """Read a table, an array, a data frame, or a list of rows (lists, or dicts keyed by column).

    If `X` is a later part of a list, messages count its rows from `first_row`.
    """
    if isinstance(X, Table):
        return X
    columns = None if features is None else tuple(features)
    if isinstance(X, np.ndarray):
        return _from_array(X if type(X) is np.ndarray else unmasked(X), columns, limits)
    if hasattr(X, "columns"):
        return _from_frame(X, frame_names(X) or columns, limits)
    if hasattr(X, "toarray"):
        limits.check_shape("X", X.shape[0], X.shape[-1])
        return _from_array(X.toarray(), columns, limits)
    if not isinstance(X, list | tuple):
        raise InvalidInput("X must be a list of rows.", "invalid_table")
    if X and isinstance(X[0], dict):
        return _from_objects(X, columns, limits, first_row)
    return _from_lists(X, columns, limits, first_row)


def frame_names(X: Any) -> tuple[str, ...] | None:
    """A data frame's column names. Numbers, such as OTU ids, are names unless they only count."""
    labels = list(X.column_names if _is_arrow(X) else getattr(X, "columns", ()))
    return None if labels == list(range(len(labels))) else tuple(map(str, labels))


def unmasked(values: Any) -> Any:
    """An array with gaps in place of its masked cells, which netCDF fills with real numbers."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    return np.where(values.mask, np.nan, values.data) if values.mask.any() else values.data


def is_missing(value: Any) -> bool:
    """Whether this is None, NaN or pandas' NA, which is neither equal nor unequal to itself."""
    return value is None or not isinstance(same := value == value, bool | np.bool_) or not same


def _is_arrow(X: Any) -> bool:
    # pandas offers each column as an attribute, so ask the type.
    return hasattr(type(X), "column_names")


def _from_array(X: Any, columns: tuple[str, ...] | None, limits: Limits) -> Table:
    if X.ndim != 2:
        raise InvalidInput(f"X must have 2 dimensions, not {X.ndim}.", "invalid_table")
    if X.dtype.kind not in "fiub":
        return _from_lists(X.tolist(), columns, limits)
    limits.check_shape("X", *X.shape)
    return Table(np.ascontiguousarray(X, dtype=np.float64), columns)


def _from_frame(frame: Any, names: tuple[str, ...] | None, limits: Limits) -> Table:
    if names is None:
        return _from_array(np.asarray(frame), None, limits)
    check_names(names, frame.shape[1])
    limits.check_shape("X", *frame.shape)
    # Taking out a wide frame's columns one by one takes far longer than any model does.
    kinds = set(getattr(frame, "dtypes", [None]))
    if all(isinstance(kind, np.dtype) and kind.kind in "fiu" for kind in kinds):
        return _from_array(np.asarray(frame), names, limits)
    numeric, unusable = {}, {}
    for name, label in zip(names, names if _is_arrow(frame) else frame.columns, strict=True):
        column = np.asarray(frame[label])
        if column.dtype.kind in "fiub":
            numeric[name] = column
        elif column.dtype == object and all(_is_cell(c) or is_missing(c) for c in column):
            numeric[name] = _floats([None if is_missing(cell) else cell for cell in column])
        else:
            unusable[name] = f"Column {quoted([name])} does not hold numbers; leave it out."
    values = np.empty((len(frame), len(numeric)))
    for index, column in enumerate(numeric.values()):
        values[:, index] = column
    return Table(values, tuple(numeric), unusable=unusable)


def _from_lists(
    rows: Sequence[Any], columns: tuple[str, ...] | None, limits: Limits, first_row: int = 0
) -> Table:
    width = 0
    for index, row in enumerate(rows, first_row):
        if not isinstance(row, list | tuple | np.ndarray):
            raise InvalidInput(
                f"X row {index} is {quoted([row])}; rows must be all lists or all objects. "
                "Write a single row as [[…]].",
                "invalid_table",
            )
        if index == first_row:
            width = len(row)
            limits.check_shape("X", len(rows), width)
        elif len(row) != width:
            raise ragged(index, len(row), first_row, width)
    if columns is not None and rows:
        check_names(columns, width)
    # numpy alone would read the text "nan" or "2" as a number.
    if not _PLAIN_CELL_TYPES.issuperset(map(type, chain.from_iterable(rows))):
        for index, row in enumerate(rows, first_row):
            for column, cell in enumerate(row):
                if not _is_cell(cell):
                    raise InvalidInput(_not_a_number(index, column, columns, cell), "invalid_cell")
    return Table(_floats(rows).reshape(len(rows), width), columns, first_row=first_row)


def _from_objects(
    rows: Sequence[Any], columns: tuple[str, ...] | None, limits: Limits, first_row: int
) -> Table:
    if columns is not None:
        raise InvalidInput(
            "features names the columns of list rows; rows given as objects name their own.",
            "invalid_table",
        )
    for index, row in enumerate(rows, first_row):
        if not isinstance(row, dict):
            raise InvalidInput(
                f"X row {index} is not an object; rows must be all lists or all objects.",
                "invalid_table",
            )
    keys = list(chain.from_iterable(rows))
    names = list(rows[0])
    is_even = len(set(map(len, rows))) == 1 and keys == names * len(rows)
    if not is_even:
        names = list(dict.fromkeys(keys))
    if not all(issubclass(kind, str) for kind in set(map(type, names))):
        raise InvalidInput("The keys of X's rows are column names, so text.", "invalid_table")
    limits.check_shape("X", len(rows), len(names))
    cells = list(chain.from_iterable(map(dict.values, rows)))
    unusable: dict[str, str] = {}
    if not _PLAIN_CELL_TYPES.issuperset(map(type, cells)):
        for index, row in enumerate(rows, first_row):
            for name, cell in row.items():
                if name not in unusable and not _is_cell(cell):
                    unusable[name] = _not_a_number(index, 0, [name], cell)
        keys_and_cells = zip(keys, cells, strict=True)
        cells = [0.0 if name in unusable else cell for name, cell in keys_and_cells]
    if is_even:
        values, absent = _floats(cells).reshape(len(rows), len(names)), None
    else:
        values, absent = _placed(_floats(cells), keys, names, list(map(len, rows)))
    if unusable:
        usable = [name not in unusable for name in names]
        values, names = values.compress(usable, axis=1), list(compress(names, usable))
        absent = None if absent is None else absent.compress(usable, axis=1)
    return Table(values, tuple(names), absent, unusable, first_row, is_keyed=True)


def _placed(
    cells: FloatArray, keys: list[str], names: list[str], lengths: list[int]
) -> tuple[FloatArray, BoolArray | None]:
    """Put each row's cells under the names that its keys give, and mark what it left out."""
    shape = len(lengths), len(names)
    position = dict(zip(names, range(len(names)), strict=True))
    columns = np.fromiter(map(position.__getitem__, keys), np.intp, len(keys))
    places = np.arange(len(lengths)).repeat(lengths), columns
    values, absent = np.zeros(shape), np.ones(shape, np.bool_)
    values[places], absent[places] = cells, False
    return values, absent if len(cells) < values.size else None


def _floats(rows: Sequence[Any]) -> FloatArray:
    try:
        return np.array(rows, dtype=np.float64)
    except OverflowError:
        raise InvalidInput(
            f"X holds an integer beyond ±{LARGEST_CELL:g}, the range of a cell.", "invalid_cell"
        ) from None


def _is_cell(cell: object) -> bool:
    return cell is None or isinstance(cell, Real | np.bool_)


def _not_a_number(row: int, column: int, columns: Sequence[str] | None, cell: object) -> str:
    return f"{place(row, column, columns)} is {quoted([cell])}; expected a number or null."


def _within_range(values: FloatArray) -> bool:
    # One call settles most small tables, and one pass most of those that outgrow the cache.
    # A gap, or an overflow, fails the comparison.
    if not _FEW_CELLS < values.size < 2**21 and np.vdot(values, values) < LARGEST_CELL:
        return True
    # fmax and fmin pass over gaps.
    largest, smallest = np.fmax.reduce(values, axis=None), np.fmin.reduce(values, axis=None)
    return not (largest > LARGEST_CELL or smallest < -LARGEST_CELL)


def check_names(names: Sequence[str], n_columns: int) -> None:
    if len(names) != n_columns:
        raise InvalidInput(
            f"features has {len(names)} names, but the rows of X have {n_columns} cells.",
            "invalid_table",
        )
    if len(set(names)) < n_columns:
        repeated = (name for name, count in Counter(names).items() if count > 1)
        raise InvalidInput(
            f"Column names {quoted(repeated)} are repeated; give each column its own name.",
            "repeated_column",
        )
