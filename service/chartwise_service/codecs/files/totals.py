"""A row of totals, which spreadsheets put below the data."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chartwise.data.column_checks import MIN_ROWS, TOTAL, adds_up
from chartwise.data.columns import fold
from chartwise.data.hints import Hints
from chartwise.data.table import Table
from chartwise.errors import InvalidInput, message, quoted
from chartwise.numerics.arrays import FloatArray
from chartwise_service.codecs.files.cells import read_columns
from chartwise_service.codecs.files.raw_table import RawTable

_SAY_TOTALS = message("Say `totals=true` to leave it out, or `totals=false` if it is data.")


def without_totals_row(
    raw: RawTable, features: list[int], totals: bool | None, hints: Hints
) -> RawTable:
    """Drop a last row that is labelled as a total and adds up, or that the request says is one."""
    if totals is False or raw.n_rows < 2:
        return raw
    if totals is None:
        if (found := _last_label(raw)) is None:
            return raw
        at, label = found
        is_category = fold(raw.names[at]) in hints.text
        numbers = raw.select(features)
        above, last = (
            only_numbers(read_columns(numbers.rows(rows))) for rows in (slice(-1), slice(-1, None))
        )
        if not adds_up(above, last[0]) or (is_category and len(above) < 2):
            # Such as the level "All" or "Average".
            if is_category:
                return raw
            raise InvalidInput(
                message("The last row is labelled {}. {}", quoted([label]), _SAY_TOTALS),
                "ambiguous_totals",
            )
    return raw.rows(slice(-1)).noting("The last row holds totals, and is left out.")


def refuse_bare_totals_row(table: Table) -> None:
    if len(table.values) < MIN_ROWS:
        return
    values = only_numbers(table)
    if _is_sum(values[-1], values[:-1]):
        raise InvalidInput(
            message("The last row is the sum of the rows above it. {}", _SAY_TOTALS),
            "ambiguous_totals",
        )
    if _is_sum(values[0], values[1:]):
        raise InvalidInput(
            message(
                "The first row is the sum of the rows below it. Remove it, or say `totals=false` "
                "if it is data."
            ),
            "ambiguous_totals",
        )


def only_numbers(table: Table) -> FloatArray:
    """The table's values, with NaN throughout its categories and dates."""
    if not (others := [*table.levels, *table.declared]):
        return table.values
    values = table.values.copy()
    values[:, others] = np.nan
    return values


def _last_label(raw: RawTable) -> tuple[int, str] | None:
    """A word such as Total in the last row's first text, which no other row has there."""
    for at in range(raw.n_numbers, min(len(raw.names), raw.n_numbers + 3)):
        column = raw.column(at)
        if pa.types.is_string(column.type) and (label := (column[-1].as_py() or "").strip()):
            is_total = (
                TOTAL.fullmatch(label) and pc.index(column, column[-1]).as_py() == raw.n_rows - 1
            )
            return (at, label) if is_total else None
    return None


def _is_sum(row: FloatArray, others: FloatArray) -> bool:
    # A few columns rule out nearly every table, at little cost.
    some = np.flatnonzero(~np.isnan(row))[:2]
    if not (adds_up(others[:, some], row[some], True) and adds_up(others, row, True)):
        return False
    # Sparse and centred columns add up to one of their cells by chance.
    return bool(np.count_nonzero(np.abs(row) > np.fmax.reduce(np.abs(others), axis=0)) >= 2)
