"""What each of a model's columns means, and reading any table's cells accordingly."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Literal, NamedTuple, TypeAlias, get_args

import msgspec
import numpy as np

from chartwise.data.columns import Absent, Columns, Unknown
from chartwise.data.dates import AmbiguousDate, day_comes_first, is_timestamp, iso_date, parse_date
from chartwise.data.levels import Levels
from chartwise.data.number_formats import MISSING, MISSING_NUMBER, is_number, missing_numbers
from chartwise.data.table import LARGEST_CELL, Cell, Table, Unreadable, column_label
from chartwise.errors import InvalidInput, Message, message, option_ref, quoted
from chartwise.numerics.arrays import BoolArray, FloatArray, IntArray, check_array

ColumnType: TypeAlias = Literal["number", "category", "date", "part"]
Missing: TypeAlias = Literal["fill", "error", "zero"]

SAY_CATEGORY = message("say {}", option_ref("types", "category", "so in the spec's types"))
UNSETTLED_DECIMAL = message(
    "and the file does not settle how to read it. Use one decimal mark throughout, and say which "
    "with `decimal=point` or `decimal=comma`"
)
SPEC_TYPES = option_ref("types", text="the spec's types")

UNSEEN = -math.inf
"""Stands for a level that no training row had."""

_TYPES: tuple[ColumnType, ...] = get_args(ColumnType)
_MISSING_RULES = (None, *get_args(Missing))
_NUMERIC = ("number", "part")
_MAX_LISTED_LEVELS = 200
# Between these sizes, two passes without BLAS are quicker than one with its threads.
_FEW_CELLS, _MANY_CELLS = 4096, 2**21


class Column(msgspec.Struct, frozen=True, omit_defaults=True):
    """A column of a model. One without a name goes by its position."""

    name: str
    type: ColumnType
    missing: float
    """The share of training rows without a value."""
    n_levels: int | None = None
    levels: tuple[str, ...] | None = None
    """The most frequent. Those that are rare enough to identify someone are never listed."""
    day_first: bool | None = None
    """How a date such as 01/02/2024 is read, if the training rows settled that."""


class ReadOptions(msgspec.Struct, frozen=True):
    """The options that later files are read with, so that their columns mean the same."""

    na: tuple[str, ...] = ()
    rank: str | None = None
    verbatim: tuple[str, ...] = ()


class Rows(NamedTuple):
    """A table in a model's columns."""

    X: FloatArray
    """A category holds its level's index or `UNSEEN`, and a date seconds. NaN is missing."""
    is_complete: bool
    """Whether every cell is finite."""
    zeroed: IntArray | None = None
    """How many missing cells of each row became 0."""
    ignored: FloatArray | None = None
    """The numbers in columns that the model does not know."""
    is_zeroed: BoolArray | None = None
    """Which cells `zeroed` counts."""


class _WrongCell(Exception):
    """A cell that its column cannot hold. `complaint` says why, and how to correct it."""

    def __init__(self, complaint: str | Message) -> None:
        self.complaint = complaint


class Schema(Columns, frozen=True, eq=False, dict=True):
    """With its defaults, it is all numbers, as are the models of artifact format 1."""

    types: tuple[ColumnType, ...] | None = None
    missing_shares: FloatArray | None = None
    categories: dict[int, Levels] = msgspec.field(default_factory=dict)
    day_first: dict[int, bool] = msgspec.field(default_factory=dict)
    """For dates such as 01/02/2024, if the training rows settled it."""
    na: tuple[str, ...] = ()
    rank: str | None = None

    def describe(self) -> tuple[Column, ...] | None:
        if self.types is None or self.missing_shares is None:
            return None
        names = self.names or map(str, range(self.count))
        columns = list(map(Column, names, self.types, self.missing_shares.tolist()))
        for at, levels in self.categories.items():
            columns[at] = msgspec.structs.replace(
                columns[at], n_levels=len(levels.labels), levels=levels.public[:_MAX_LISTED_LEVELS]
            )
        for at, day_first in self.day_first.items():
            columns[at] = msgspec.structs.replace(columns[at], day_first=day_first)
        return tuple(columns)

    @cached_property
    def read_options(self) -> ReadOptions:
        verbatim = (
            self.names[at]
            for at, levels in self.categories.items()
            if self.names and any(map(levels.codes.__contains__, MISSING))
        )
        return ReadOptions(self.na, self.rank, tuple(verbatim))

    def positions(self, *types: ColumnType) -> IntArray:
        """Of the columns that have one of these types."""
        return np.flatnonzero(self._has_type(types))

    def read(
        self,
        table: Table,
        absent: Absent = "error",
        unknown: Unknown = "error",
        missing: Missing | None = None,
        omits_zeros: bool = False,
    ) -> Rows:
        """The table in the model's columns. Only `zero` fills any missing cell in.

        A table that `omits_zeros` may lack taxa, whatever `absent` says of other columns.
        """
        if missing not in _MISSING_RULES:
            raise InvalidInput(
                f"missing is {quoted([missing])}; it takes {quoted(get_args(Missing))}."
            )
        X, ignored = self.as_numbers(table, absent, unknown, omits_zeros)
        if _is_plainly_finite(X):
            return Rows(X, True, None, ignored)
        self.check_range(table, X)
        if missing != "zero":
            return Rows(X, bool(np.isfinite(X).all()), None, ignored)
        X, blank = self.zeroed(X)
        return Rows(X, bool(np.isfinite(X).all()), blank.sum(axis=1), ignored, blank)

    def as_numbers(
        self, table: Table, absent: Absent, unknown: Unknown, omits_zeros: bool = False
    ) -> tuple[FloatArray, FloatArray | None]:
        """`X` and `ignored`, as `Rows` describes them."""
        places, ignored = self.places(table), None
        X = table.values
        if table.levels or table.declared or self._typed:
            X = self._parsed(table, places)
        if places is not None or table.absent is not None:
            places = np.arange(self.count) if places is None else places
            parsed = msgspec.structs.replace(table, values=X)
            optional = self.is_taxon if omits_zeros else None
            X, given = self.align(parsed, places, absent, unknown, optional)
            if self._typed:
                np.copyto(X, np.nan, where=~given & ~self.is_numeric)
            if unknown_places := self.unknown_places(table, places):
                numbers = [at for at in unknown_places if at not in table.levels]
                ignored = table.values[:, [at for at in numbers if at not in table.declared]]
                ignored = ignored.clip(-LARGEST_CELL, LARGEST_CELL)
        for number in self._na_numbers:
            X = np.where((number == X) & self.is_numeric, np.nan, X)
        return X, ignored

    def zeroed(self, X: FloatArray) -> tuple[FloatArray, BoolArray]:
        """With 0 for each missing number, and which cells those are."""
        blank = np.isnan(X) & self.is_numeric
        return np.where(blank, 0.0, X), blank

    def refuse_missing(
        self, table: Table, X: FloatArray, remedy: str | Message, columns: IntArray | None = None
    ) -> None:
        """Name the first missing cell among `columns`, or among all."""
        blank = np.isnan(X) if columns is None else np.isnan(X)[:, columns]
        if not blank.any():
            return
        row, at = map(int, np.unravel_index(blank.argmax(), blank.shape))
        column = column_label(at if columns is None else columns[at], self.names)
        cause = message("{}, column {} is missing", table.row_label(row), column)
        if X.shape[1] > 1 and np.isnan(X[row]).all():
            cause = message("{} has nothing but missing values", table.row_label(row))
        raise InvalidInput(message("{}; {}.", cause, remedy), "gap_not_allowed")

    def validate(self) -> None:
        if self.names is not None and not len(set(self.names)) == len(self.names) == self.count:
            raise ValueError("its column names do not match its model")
        if (self.types is None) != (self.missing_shares is None):
            raise ValueError("a schema has both types and shares of missing cells, or neither")
        if self.types is not None and self.missing_shares is not None:
            check_array("missing_shares", self.missing_shares, (self.count,))
            if len(self.types) != self.count:
                raise ValueError("types must cover every column")
        if self.categories.keys() != {at for at, kind in self._typed.items() if kind == "category"}:
            raise ValueError("exactly the categories have levels")
        if any(self._typed.get(at) != "date" for at in self.day_first):
            raise ValueError("only dates have an order of day and month")
        for levels in self.categories.values():
            levels.validate()

    def _parsed(self, table: Table, places: IntArray | None) -> FloatArray:
        """The table's `values`, with each column that the model has in the model's terms."""
        if places is None:
            targets = {at: at for at in (*self._typed, *table.levels, *table.declared)}
        else:
            is_wanted = ~self.is_numeric[places]
            is_wanted[[*table.levels, *table.declared]] = True
            wanted = np.flatnonzero(is_wanted & (places >= 0))
            targets = dict(zip(wanted.tolist(), places[wanted].tolist(), strict=True))
        # All columns look their codes up in one list, which a single row needs to be quick.
        values, sources, starts, meanings = table.values.copy(), [], [], list[float]()
        for source, target in targets.items():
            if (cells := table.levels.get(source)) is None:
                if self._holds_dates(table, source, target):
                    continue
                cells, values[:, source] = table.coded(source)
            sources.append(source)
            starts.append(len(meanings))
            meanings += self._meanings(table, source, target, cells)
        if sources:
            columns = np.array(sources)
            codes = values.take(columns, axis=1).astype(np.intp) + np.array(starts)
            values[:, columns] = np.array(meanings, np.float64).take(codes)
        return values

    def _holds_dates(self, table: Table, source: int, target: int) -> bool:
        if table.declared.get(source) != "date":
            return False
        if (kind := self._typed.get(target, "number")) == "number":
            raise InvalidInput(
                message(
                    "Column {} holds dates, but its type is number. Send numbers in the unit that "
                    "you mean, or make it a date in {}.",
                    column_label(target, self.names),
                    SPEC_TYPES,
                ),
                "invalid_column",
            )
        return kind == "date"

    def _meanings(
        self, table: Table, source: int, target: int, cells: Sequence[Cell]
    ) -> list[float]:
        """The number that stands for each of a column's distinct cells."""
        read: Callable[[str | float], float]
        if (levels := self.categories.get(target)) is not None:
            codes = list(map(levels.codes.get, cells))
            if None not in codes:
                return codes  # type: ignore[return-value]
            read = partial(self._level, levels)
        elif target in self._typed:
            day_first = self.day_first.get(target)
            # Only a file's rows are sure to come from one source, in one spelling.
            if day_first is None and table.file:
                day_first = day_comes_first(cell for cell in cells if isinstance(cell, str))
            read = partial(self._date, day_first)
        else:
            texts = (cell.strip() for cell in cells if isinstance(cell, str))
            has_words = not all(is_number(text) or text == MISSING_NUMBER for text in texts)
            read = partial(self._number, table, source, has_words)
        meanings = []
        for cell in cells:
            try:
                if isinstance(cell, Unreadable):
                    raise _WrongCell("; a cell is a number, text, a date or null")
                meanings.append(math.nan if cell is None or cell != cell else read(cell))
            except _WrongCell as wrong:
                rows = np.flatnonzero(table.coded(source)[1] == len(meanings))
                if rows.size:
                    raise _refusal(table, int(rows[0]), source, cell, wrong.complaint) from None
                meanings.append(math.nan)
        return meanings

    def _level(self, levels: Levels, cell: str | float) -> float:
        if (code := levels.find(cell)) is not None:
            return code
        if isinstance(cell, str) and cell[4:5] == "-":
            # Levels that came as native dates match any ISO spelling of the same time.
            with suppress(ValueError, OverflowError):
                if (code := levels.find(iso_date(parse_date(cell)))) is not None:
                    return code
        return math.nan if self._spells_missing(cell) else UNSEEN

    def _date(self, day_first: bool | None, cell: str | float) -> float:
        text = cell if isinstance(cell, str) else f"{cell:.20g}"
        try:
            return parse_date(text, day_first)
        except (ValueError, OverflowError) as error:
            if self._spells_missing(cell):
                return math.nan
            cause = "which is not a date"
            if isinstance(error, AmbiguousDate):
                cause = f"and the column does not settle {error}"
            elif is_timestamp(text):
                cause = "which is a number, and does not say whether it counts seconds or less"
            elif day_first is not None:
                cause += f" with the {'day' if day_first else 'month'} first, as the others have it"
            raise _WrongCell(
                message(
                    ", {}. Send it as ISO 8601 text: 2024-12-31. If the column is a category, {}",
                    cause,
                    SAY_CATEGORY,
                )
            ) from None

    def _number(self, table: Table, source: int, has_words: bool, cell: str | float) -> float:
        if not isinstance(cell, str):
            return cell if abs(cell) <= LARGEST_CELL else math.inf
        text = cell.strip()
        if text == MISSING_NUMBER or text in self.na:
            return math.nan
        if is_number(text) and table.declared.get(source) == "category" and _is_float(text):
            return float(text)
        if table.file is None:
            raise _WrongCell("; expected a number or null")
        if text.isdecimal():
            return float(text)
        if is_number(text):
            if has_words:
                # Another of its cells is the cause.
                return math.nan
            raise _WrongCell(message(", {}", UNSETTLED_DECIMAL))
        raise _WrongCell(
            message(
                ", which is not a number. Write a plain number there, or leave the cell empty. "
                "If that spells a missing value, name it in `na`"
            )
        )

    def _spells_missing(self, cell: str | float) -> bool:
        if isinstance(cell, str):
            return (text := cell.strip()) in MISSING or text in self.na
        return cell in self._na_numbers

    def check_range(self, table: Table, X: FloatArray) -> None:
        # fmax and fmin pass over NaN.
        reach = np.fmax(np.fmax.reduce(X, axis=0), -np.fmin.reduce(X, axis=0))
        for column in np.flatnonzero((reach > LARGEST_CELL) & ~self._has_type(("category",)))[:1]:
            row = int(np.argmax(np.abs(X[:, column]) > LARGEST_CELL))
            raise InvalidInput(
                message(
                    "{}, column {} is {}; cells must lie within ±{}.",
                    table.row_label(row),
                    column_label(column, self.names),
                    X[row, column],
                    f"{LARGEST_CELL:g}",
                ),
                "invalid_cell",
            )

    def _has_type(self, types: Sequence[str]) -> BoolArray:
        return np.array([kind in types for kind in _TYPES])[self._type_codes]

    @cached_property
    def _type_codes(self) -> IntArray:
        types = self.types or _TYPES[:1]
        if types.count(types[0]) == len(types):
            return np.full(self.count, _TYPES.index(types[0]))
        return np.fromiter(map(_TYPES.index, types), np.int64, self.count)

    @cached_property
    def _typed(self) -> dict[int, ColumnType]:
        """The columns that do not hold quantities."""
        return {
            at: _TYPES[self._type_codes[at]] for at in np.flatnonzero(~self.is_numeric).tolist()
        }

    @cached_property
    def is_numeric(self) -> BoolArray:
        return self._has_type(_NUMERIC)

    @cached_property
    def is_taxon(self) -> BoolArray:
        """The parts, or in a model without any, the numbers named like k__Bacteria."""
        if (is_part := self._has_type(("part",))).any():
            return is_part
        return self.is_numeric & np.array(["__" in name for name in self.names or ()], np.bool_)

    @cached_property
    def _na_numbers(self) -> list[float]:
        return missing_numbers(self.na)


def complete_numbers(table: Table, remedy: str) -> FloatArray:
    """A table that no model describes, which must have a number in every cell."""
    schema = Schema(table.values.shape[1], table.columns)
    rows = schema.read(table)
    if not rows.is_complete:
        schema.refuse_missing(table, rows.X, remedy)
    return rows.X


def _is_plainly_finite(X: FloatArray) -> bool:
    """A quick test, which NaN fails, as may cells that are large but within range."""
    if _FEW_CELLS < X.size < _MANY_CELLS:
        return bool(X.max() <= LARGEST_CELL and X.min() >= -LARGEST_CELL)
    return bool(np.vdot(X, X) < LARGEST_CELL)


def _is_float(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _refusal(
    table: Table, row: int, column: int, cell: Cell, complaint: str | Message
) -> InvalidInput:
    place = message("{}, column {}", table.row_label(row), column_label(column, table.columns))
    code = "invalid_column" if table.file or table.is_keyed else "invalid_cell"
    return InvalidInput(message("{} is {}{}.", place, quoted([cell]), complaint), code)
