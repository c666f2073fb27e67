"""Deciding what each column of a training table means. It happens here, once, and nowhere else."""

import re
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import msgspec
import numpy as np

from chartwise.data import column_checks
from chartwise.data.columns import Absent, Columns
from chartwise.data.dates import day_comes_first, is_date
from chartwise.data.levels import Levels
from chartwise.data.number_formats import MISSING, MISSING_NUMBER, are_codes, is_number
from chartwise.data.schema import (
    SAY_CATEGORY,
    SPEC_TYPES,
    UNSETTLED_DECIMAL,
    ColumnType,
    Missing,
    Schema,
)
from chartwise.data.statistics import ColumnStatistics
from chartwise.data.table import Cell, Table, Unreadable, column_label
from chartwise.errors import InvalidInput, Message, Segment, column_ref, message, option_ref, quoted
from chartwise.numerics.arrays import FloatArray

_SAMPLE_ROWS = 500
_MAX_DISTINCT_SHARE = 0.9
_MANY_LEVELS = 20
_MAX_EXACT_INTEGER = 2**53 - 1
_BLANKS = frozenset({MISSING_NUMBER, *MISSING})
_AFFIXES = re.compile(r"[$€£¥%()\s]")
_UNIT = re.compile(r"(?<=[0-9]) ?[^\W\d]{1,6}$")


class ColumnRules(NamedTuple):
    """What the spec and the request say of the columns."""

    predicts: bool = True
    is_compositional: bool = False
    types: Mapping[str, ColumnType] = {}
    covariates: Sequence[int | str] = ()
    absent: Absent = "error"
    missing: Missing | None = None
    na: Sequence[str] = ()
    keep: Sequence[str] = ()
    set_aside: Sequence[str] = ()


class Inferred(NamedTuple):
    schema: Schema
    X: FloatArray
    """The table as the schema reads it."""
    statistics: ColumnStatistics
    """Of `X`."""
    notes: tuple[str, ...]


def infer_schema(table: Table, rules: ColumnRules) -> Inferred:
    notes = table.file.notes if table.file else ()
    if rules.covariates and not rules.is_compositional:
        raise InvalidInput(
            message(
                "{} lists the columns that are not parts, so it needs a compositional geometry. "
                "Name one in `geometry`, or leave `covariates` out.",
                option_ref("covariates", text="spec: covariates"),
            ),
            "invalid_spec",
        )
    if rules.covariates and not rules.predicts:
        table, rules, left_out = _without_covariates(table, rules)
        notes += (f"A projection has no use for the covariates {quoted(left_out)}.",)
    if not (width := table.values.shape[1]):
        raise InvalidInput("X has no feature columns; send at least one.", "empty_table")

    columns = Columns(width, table.columns)
    stated = {column_position(columns, "types", name): kind for name, kind in rules.types.items()}
    types = _types(table, rules, stated)
    na = tuple(text.strip() for text in rules.na)
    schema = Schema(
        width,
        table.columns,
        tuple(rules.set_aside),
        tuple(types),
        np.zeros(width),
        {at: _levels(table, at, na) for at in _having(types, "category")},
        _day_orders(table, _having(types, "date")),
        na,
        table.file.rank if table.file else None,
    )
    # The statistics take one pass, which serves the check of the cells' range too.
    X = schema.as_numbers(table, rules.absent, "error")[0]
    statistics = ColumnStatistics.of(X)
    if statistics.is_out_of_range:
        schema.check_range(table, X)
    schema = msgspec.structs.replace(schema, missing_shares=(len(X) - statistics.n_filled) / len(X))
    if rules.missing == "zero" and statistics.n_filled.min() < len(X):
        X = schema.zeroed(X)[0]
        statistics = ColumnStatistics.of(X)
    trusted = {*stated, *(column_position(columns, "keep", name) for name in rules.keep)}
    column_checks.check_columns(table, schema, X, statistics, trusted)
    return Inferred(schema, X, statistics, notes)


def _having(types: list[ColumnType], wanted: ColumnType) -> list[int]:
    return [at for at, kind in enumerate(types) if kind == wanted] if wanted in types else []


def column_position(columns: Columns, option: str, name: int | str) -> int:
    """Of the column with this name, or else with this number."""
    width, names = columns.count, columns.names
    if isinstance(name, str) and names:
        if (at := columns.position(name)) is not None:
            return at
    elif str(name).isdecimal() and len(str(name)) < 10 and int(name) < width:
        return int(name)
    has = quoted(names) if names else f"no names, and columns 0 to {width - 1}"
    raise InvalidInput(
        message(
            "{} names the column {}, but the features have {}.",
            option_ref(option),
            column_ref([name]),
            has,
        ),
        "missing_column",
    )


def _without_covariates(table: Table, rules: ColumnRules) -> tuple[Table, ColumnRules, list[str]]:
    if table.columns is None:
        raise InvalidInput(
            "A projection takes the parts alone; remove the covariates from X.", "invalid_spec"
        )
    columns = Columns(len(table.columns), table.columns)
    left_out = {column_position(columns, "covariates", name) for name in rules.covariates}
    names = [table.columns[at] for at in sorted(left_out)]
    rules = rules._replace(
        covariates=(),
        types={
            k: v
            for k, v in rules.types.items()
            if column_position(columns, "types", k) not in left_out
        },
        keep=[
            name for name in rules.keep if column_position(columns, "keep", name) not in left_out
        ],
        set_aside=(*rules.set_aside, *names),
    )
    return (
        table.select([at for at in range(len(table.columns)) if at not in left_out]),
        rules,
        names,
    )


def _types(table: Table, rules: ColumnRules, stated: dict[int, ColumnType]) -> list[ColumnType]:
    types: list[ColumnType] = ["part" if rules.is_compositional else "number"]
    types *= table.values.shape[1]
    columns = Columns(len(types), table.columns)
    covariates = {column_position(columns, "covariates", name) for name in rules.covariates}
    for at in covariates:
        types[at] = "number"
    undecided = sorted((table.levels.keys() | table.declared.keys()) - stated.keys())
    profiles = {
        at: _Profile.of(table, at, rules.na) for at in undecided if at not in table.declared
    }
    _refuse_row_of_text(
        table, [at for at, profile in profiles.items() if profile.is_numeric], rules
    )
    for at in undecided:
        if (kind := table.declared.get(at) or profiles[at].infer(table, at, rules)) != "number":
            types[at] = kind
    unasked = [at for at in undecided if types[at] in ("category", "date") and at not in covariates]
    if unasked and rules.is_compositional:
        raise column_checks.not_parts(table, unasked)
    if unasked and not rules.predicts:
        raise InvalidInput(
            message(
                "The columns {} hold text or dates, which a projection takes only if {} names "
                "them.{}",
                _labels(table, unasked),
                SPEC_TYPES,
                _if_not_a_feature(table, unasked[0]),
            ),
            "invalid_column",
        )
    for at, kind in stated.items():
        may_be_part = rules.is_compositional and at not in covariates
        if kind == "part" and not may_be_part:
            raise InvalidInput(
                message(
                    "{} makes {} a part, which needs a compositional geometry, and a column that "
                    "is not among the covariates.",
                    option_ref("types", text="spec: types"),
                    column_label(at, table.columns),
                ),
                "invalid_spec",
            )
        types[at] = kind
    if rules.is_compositional and ("part" not in types if rules.predicts else {*types} != {"part"}):
        takes = "at least one part" if rules.predicts else "parts alone in a projection"
        raise InvalidInput(f"A compositional geometry takes {takes}.", "invalid_spec")
    return types


class _Profile(NamedTuple):
    """What a sample of the filled cells of a column with text looks like."""

    cells: list[str | float]
    numbers: list[str | float]
    dates: list[str | float]

    @classmethod
    def of(cls, table: Table, column: int, na: Sequence[str]) -> "_Profile":
        levels, codes = table.coded(column)
        is_filled = np.fromiter((_is_filled(cell, na) for cell in levels), np.bool_, len(levels))
        codes = codes if is_filled.all() else codes[is_filled[codes]]
        if len(codes) > _SAMPLE_ROWS:
            # Evenly spaced rows would miss some of the levels that come in turns.
            codes = np.random.default_rng(0).choice(codes, _SAMPLE_ROWS, replace=False)
        cells = [levels[code] for code in codes.tolist()]
        if any(isinstance(cell, Unreadable) for cell in cells):
            # Reading it as numbers names the cell.
            return cls([], [], [])
        filled = [cell for cell in cells if isinstance(cell, str | int | float)]
        if are_codes(cell for cell in compress(levels, is_filled) if cell not in _BLANKS):
            return cls(filled, [], [])
        distinct = set(filled) - _BLANKS
        filled = [cell for cell in filled if cell in distinct] or filled
        numbers = set(filter(_is_amount, distinct))
        dates = {cell for cell in distinct - numbers if is_date(str(cell))}
        return cls(filled, *([c for c in filled if c in found] for found in (numbers, dates)))

    @property
    def is_numeric(self) -> bool:
        """Mostly numbers, or many different ones beside a word or two, such as "<LOD"."""
        n_distinct, n_all = len(set(self.numbers)), len(set(self.cells))
        are_varied = n_distinct >= 10 and n_distinct >= 0.75 * n_all
        return 2 * len(self.numbers) >= len(self.cells) or are_varied

    def infer(self, table: Table, column: int, rules: ColumnRules) -> ColumnType:
        if self.is_numeric:
            _refuse_text_among_numbers(table, column, rules.na)
            return "number"
        if 2 * len(self.dates) > len(self.cells):
            return "date"
        distinct = set(map(str, self.cells))
        with_units = [cell for cell in distinct if is_number(_UNIT.sub("", cell))]
        are_amounts = len(with_units) > 0.9 * len(distinct) and any(map(_UNIT.search, distinct))
        if len(distinct) > _MANY_LEVELS and are_amounts:
            _refuse_text_among_numbers(table, column, rules.na)
        if not (table.columns and table.columns[column] in rules.keep):
            _refuse_identifiers(table, column)
        return "category"


def _is_filled(cell: Cell, na: Sequence[str]) -> bool:
    if isinstance(cell, str):
        return bool(text := cell.strip()) and text not in na
    return cell is not None and cell == cell


def _is_amount(cell: str | float) -> bool:
    """A number, with or without a currency or a percent sign."""
    return not isinstance(cell, str) or is_number(_AFFIXES.sub("", cell))


def _rows_with_text(table: Table, column: int, na: Sequence[str]) -> tuple[list[int], list[int]]:
    """In a column of numbers, the first few rows whose text is no number, and those with any."""
    levels, codes = table.coded(column)
    texts = {
        code: text
        for code, cell in enumerate(levels)
        if isinstance(cell, str) and (text := cell.strip()) not in (MISSING_NUMBER, *na)
    }
    words = [code for code, text in texts.items() if not is_number(text)]
    first, second = (np.flatnonzero(np.isin(codes, list(each)))[:2] for each in (words, texts))
    return first.tolist(), second.tolist()


def _refuse_row_of_text(table: Table, columns: list[int], rules: ColumnRules) -> None:
    """One row that spoils several columns of numbers is the cause, and none of them is."""
    found = [_rows_with_text(table, column, rules.na)[0] for column in columns[:3]]
    if len(found) > 1 and len(found[0]) == 1 and all(rows == found[0] for rows in found):
        (row,) = found[0]
        cells = [table.levels[at][int(table.values[row, at])] for at in columns]
        raise InvalidInput(
            message(
                "{} has {} in the columns {}, which otherwise hold numbers. If the row holds "
                "units or a second header, remove it.",
                table.row_label(row),
                quoted(cells, 4),
                _labels(table, columns),
            ),
            "invalid_column",
        )


def _refuse_text_among_numbers(table: Table, column: int, na: Sequence[str]) -> None:
    words, texts = _rows_with_text(table, column, na)
    if not texts:
        return
    row, name = (words or texts)[0], column_label(column, table.columns)
    cell = table.levels[column][int(table.values[row, column])]
    cause = message(
        "which is not a plain number. Write one there, or leave the cell empty. If that spells a "
        "missing value, name it in `na`"
    )
    if not words and table.file:
        cause = UNSETTLED_DECIMAL
    elif not words:
        cause = message("which is a number written as text. Send the column's numbers as numbers")
    raise InvalidInput(
        message(
            "{}, column {} is {}, {}. If the column is a category, {}.",
            table.row_label(row),
            name,
            quoted([cell]),
            cause,
            SAY_CATEGORY,
        ),
        "invalid_column" if table.file or table.is_keyed else "invalid_cell",
    )


def _refuse_identifiers(table: Table, column: int) -> None:
    levels, codes = table.coded(column)
    counts = np.bincount(codes, minlength=len(levels))
    is_filled = [cell is not None and cell != "" for cell in levels]
    n_distinct, n_filled = len(set(levels) - {None, ""}), counts[is_filled].sum()
    is_telling = n_distinct > _MANY_LEVELS or n_filled == len(codes) > 1
    if is_telling and n_distinct > _MAX_DISTINCT_SHARE * n_filled:
        cause = "is different in nearly every row, as ids and notes are"
    elif n_distinct > _MANY_LEVELS and column_checks.names_subjects(table, column):
        cause = "seems to name each row's subject, whom new rows will not share"
    else:
        return
    raise InvalidInput(
        message(
            "Column {} holds text that {}.{} If it is a category, {}.",
            column_label(column, table.columns),
            cause,
            _if_not_a_feature(table, column),
            SAY_CATEGORY,
        ),
        "invalid_column",
    )


def _if_not_a_feature(table: Table, column: int) -> str | Message:
    if table.file is None:
        return " Leave out of X whatever is not a feature."
    may_be_names = column == 0 and len(table.levels) == 1 < table.values.shape[1]
    turn = message(" If the file has a row per feature, say `transpose=true`.")
    return message(
        " If it is not a feature, name it in `drop`, or in `target`, `id` or `group`.{}",
        turn if may_be_names else "",
    )


def _levels(table: Table, column: int, na: Sequence[str]) -> Levels:
    cells, codes = table.coded(column)
    counts = np.bincount(codes, minlength=len(cells)).tolist()
    seen = [
        (cell, count)
        for cell, count in zip(cells, counts, strict=True)
        if count and isinstance(cell, str | int | float) and _is_filled(cell, na)
    ]
    if any(isinstance(cell, float) and abs(cell) > _MAX_EXACT_INTEGER for cell, _ in seen):
        raise InvalidInput(
            message(
                "Column {} is a category of numbers too large to be told apart exactly. "
                "Send its codes as text.",
                column_label(column, table.columns),
            ),
            "invalid_column",
        )
    return Levels.learn(seen, na)


def _day_orders(table: Table, columns: list[int]) -> dict[int, bool]:
    orders = {
        at: day_comes_first(cell for cell in table.levels.get(at, ()) if isinstance(cell, str))
        for at in columns
    }
    return {at: order for at, order in orders.items() if order is not None}


def _labels(table: Table, columns: Sequence[int]) -> Segment:
    return column_ref(at if table.columns is None else table.columns[at] for at in columns)
