"""Arrays, data frames and lists of rows into a typed table."""

import datetime
from collections.abc import Sequence
from decimal import Decimal
from enum import Enum
from itertools import chain, repeat
from numbers import Real
from typing import Any

import numpy as np
from msgspec.structs import replace

from chartwise.data.table import (
    LARGEST_CELL,
    Cell,
    Declared,
    Table,
    Unreadable,
    check_names,
    is_missing,
    ragged,
    span_text,
    unmasked,
)
from chartwise.errors import InvalidInput, message, quoted, row_ref
from chartwise.limits import DEFAULT_LIMITS, Limits
from chartwise.numerics.arrays import FloatArray

_NUMBER_TYPES = frozenset({float, int, bool, type(None)})
_PLAIN_TYPES = _NUMBER_TYPES | {str}
_FEW_COLUMNS = 100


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
    if isinstance(X, list | tuple):
        read = _from_objects if X and isinstance(X[0], dict) else _from_lists
        return read(X, columns, limits, first_row)
    if hasattr(type(X), "collect"):
        raise InvalidInput("X is a lazy frame; call its collect() first.", "invalid_table")
    if hasattr(X, "columns"):
        return _from_frame(X, frame_names(X) or columns, limits)
    if hasattr(X, "toarray"):
        limits.check_shape("X", X.shape[0], X.shape[-1])
        return _from_array(X.toarray(), columns, limits)
    raise InvalidInput("X must be a list of rows.", "invalid_table")


def frame_names(X: Any) -> tuple[str, ...] | None:
    """A data frame's column names. Numbers, such as OTU ids, are names unless they only count."""
    # pandas offers each column as an attribute, so ask the type.
    is_arrow = hasattr(type(X), "column_names")
    labels = list(X.column_names if is_arrow else getattr(X, "columns", ()))
    return None if labels == list(range(len(labels))) else tuple(map(str, labels))


def coded_cells(cells: Sequence[Any]) -> tuple[list[Cell], list[int]]:
    """A column's distinct cells, and each row's index among them."""
    if not _PLAIN_TYPES.issuperset(map(type, cells)):
        cells = list(map(_plain, cells))
    return _coded(cells)


def _coded(cells: Sequence[Cell]) -> tuple[list[Cell], list[int]]:
    levels = list(dict.fromkeys(cells))
    return levels, list(map(dict(zip(levels, range(len(levels)), strict=True)).__getitem__, cells))


def _from_array(X: Any, columns: tuple[str, ...] | None, limits: Limits) -> Table:
    if X.ndim != 2:
        raise InvalidInput(f"X must have 2 dimensions, not {X.ndim}.", "invalid_table")
    limits.check_shape("X", *X.shape)
    if X.dtype.kind not in "fiub":
        return _from_lists(list(X) if X.dtype.kind == "M" else X.tolist(), columns, limits)
    return Table(np.ascontiguousarray(X, dtype=np.float64), columns)


def _from_frame(frame: Any, names: tuple[str, ...] | None, limits: Limits) -> Table:
    if names is not None:
        check_names(names, frame.shape[1])
    limits.check_shape("X", *frame.shape)
    dtypes = set(getattr(frame, "dtypes", [None]))
    if too_wide := {dtype for dtype in dtypes if str(type(dtype)).endswith("Int128")}:
        columns = quoted(name for name, dtype in frame.schema.items() if dtype in too_wide)
        raise InvalidInput(
            f"The columns {columns} hold 128-bit integers. Cast them to Float64, or to String if "
            "they are codes.",
            "invalid_column",
        )
    # Taking out a wide frame's columns one by one takes far longer than any model does.
    if all(map(_holds_numbers, dtypes)):
        return _from_array(np.asarray(frame), names, limits)

    import pyarrow as pa

    from chartwise.data.arrow import from_arrow

    if not hasattr(type(frame), "iloc"):
        return from_arrow(pa.table(frame), names)
    arrays, mixed = [], dict[int, list[Cell]]()
    for at, (_, column) in enumerate(frame.items()):
        try:
            arrays.append(pa.array(column, from_pandas=True))
        except (pa.ArrowException, TypeError, OverflowError):
            # An Arrow column has one type, where pandas may hold any objects.
            mixed[at], codes = coded_cells(column.tolist())
            arrays.append(pa.array(codes))
    table = from_arrow(pa.Table.from_arrays(arrays, [""] * len(arrays)), names)
    declared: dict[int, Declared] = {
        at: "category" for at in mixed if frame.dtypes.iloc[at] == "category"
    }
    return replace(table, levels={**table.levels, **mixed}, declared={**table.declared, **declared})


def _holds_numbers(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.kind in "fiu"
    # These are Polars' questions.
    return hasattr(dtype, "is_float") and (dtype.is_float() or dtype.is_integer())


def _from_lists(
    rows: Sequence[Any], columns: tuple[str, ...] | None, limits: Limits, first_row: int = 0
) -> Table:
    width = 0
    for index, row in enumerate(rows, first_row):
        if not isinstance(row, list | tuple | np.ndarray):
            raise InvalidInput(
                message(
                    "{} is {}; rows must be all lists or all objects. Write a single row as [[…]].",
                    row_ref(index),
                    quoted([row]),
                ),
                "invalid_table",
            )
        if index == first_row:
            width = len(row)
            limits.check_shape("X", len(rows), width)
        elif len(row) != width:
            raise ragged(index, len(row), first_row, width)
    cells = list(chain.from_iterable(rows))
    booleans = _booleans(cells, width)
    values, levels = _matrix(cells, len(rows), width)
    return Table(values, columns, levels, first_row=first_row, booleans=booleans)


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
                message(
                    "{} is not an object; rows must be all lists or all objects.", row_ref(index)
                ),
                "invalid_table",
            )
    names = tuple(rows[0])
    is_even = len(rows) == 1 or all(map(names.__eq__, map(tuple, rows)))
    if not is_even:
        names = tuple(dict.fromkeys(chain.from_iterable(rows)))
    if not all(map(isinstance, names, repeat(str))):
        raise InvalidInput("The keys of X's rows are column names, so text.", "invalid_table")
    limits.check_shape("X", len(rows), len(names))
    cells = list(chain.from_iterable(map(dict.values, rows)))
    if not is_even:
        return _placed(rows, cells, names, first_row)
    booleans = _booleans(cells, len(names))
    values, levels = _matrix(cells, len(rows), len(names))
    return Table(values, names, levels, is_keyed=True, first_row=first_row, booleans=booleans)


def _booleans(cells: list[Any], width: int) -> frozenset[int]:
    """The columns that start with true or false. Only a fit asks, so a single row is spared."""
    if len(cells) == width or bool not in map(type, cells[:width]):
        return frozenset()
    return frozenset(at for at in range(width) if type(cells[at]) is bool)


def _matrix(cells: list[Any], n_rows: int, width: int) -> tuple[FloatArray, dict[int, list[Cell]]]:
    """Cells, row after row, as a table's `values` and `levels`. The list is overwritten."""
    levels: dict[int, list[Cell]] = {}
    if n_rows == 1 and width <= _FEW_COLUMNS:
        # The usual request, which would feel the work for each column.
        for at, cell in enumerate(cells):
            if type(cell) not in _NUMBER_TYPES:
                cells[at] = cell = cell if type(cell) is str else _plain(cell)
                if type(cell) not in _NUMBER_TYPES:
                    levels[at], cells[at] = [cell], 0
    # numpy alone would read the text "nan" or "2" as a number.
    elif not _NUMBER_TYPES.issuperset(types := set(map(type, cells))):
        if not _PLAIN_TYPES.issuperset(types):
            cells = list(map(_plain, cells))
        for at in range(width):
            if not _NUMBER_TYPES.issuperset(map(type, column := cells[at::width])):
                levels[at], cells[at::width] = _coded(column)
    return _floats(cells).reshape(n_rows, width), levels


def _placed(rows: Sequence[Any], cells: list[Any], names: tuple[str, ...], first_row: int) -> Table:
    """Put each row's cells under the names that its keys give, and mark what it left out."""
    position = dict(zip(names, range(len(names)), strict=True))
    columns = list(map(position.__getitem__, chain.from_iterable(rows)))
    with_text = set()
    if not _NUMBER_TYPES.issuperset(map(type, cells)):
        for at, cell in enumerate(cells):
            if type(cell) not in _NUMBER_TYPES and type(_plain(cell)) not in _NUMBER_TYPES:
                with_text.add(columns[at])
                cells[at] = 0
            elif is_missing(cell):
                cells[at] = None
    places = np.arange(len(rows)).repeat(list(map(len, rows))), columns
    values = np.full((len(rows), len(names)), np.nan)
    absent = np.ones(values.shape, np.bool_)
    values[places], absent[places] = _floats(cells), False
    levels = {}
    for at in sorted(with_text):
        levels[at], values[:, at] = coded_cells([row.get(names[at]) for row in rows])
    return Table(values, names, levels, {}, absent if absent.any() else None, True, None, first_row)


def _plain(cell: Any) -> Any:
    """Any object as a number, text, None or `Unreadable`."""
    if type(cell) in _PLAIN_TYPES:
        return cell
    if isinstance(cell, Enum):
        return _plain(cell.value)
    if isinstance(cell, str):
        return str(cell)
    if isinstance(cell, list | tuple | dict | np.ndarray | np.timedelta64):
        return Unreadable(quoted([cell]))
    if is_missing(cell):
        return None
    if isinstance(cell, Real | Decimal | np.bool_):
        return float(cell)
    if isinstance(cell, datetime.date | np.datetime64):
        return str(cell)
    if type(cell).__name__ in ("Interval", "Period") and type(cell).__module__.startswith("pandas"):
        return span_text(cell)
    return Unreadable(quoted([cell]))


def _floats(cells: list[Any]) -> FloatArray:
    try:
        return np.array(cells, dtype=np.float64)
    except OverflowError:
        raise InvalidInput(
            f"X holds an integer beyond ±{LARGEST_CELL:g}, the range of a cell.", "invalid_cell"
        ) from None
