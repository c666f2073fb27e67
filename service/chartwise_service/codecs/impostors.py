"""Rows and columns of numbers that are probably not data: totals, ids and groups."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from chartwise.errors import InvalidInput, quoted
from chartwise.numerics.arrays import FloatArray
from chartwise_service.codecs.cells import read_numbers
from chartwise_service.codecs.sheet import Sheet

# pandas calls its margins All, whereas ALL is a disease.
_TOTAL = re.compile(r"(?i:((grand|row) )?(totals?|sums?|summe|gesamt|mean|average)\W*)|All")
_KEY = re.compile(
    r"(?i:#|(sample|subject|patient|participant|person|donor|group|batch|cluster|site|record|row)"
    r"([ _.-]?(id|no|nr|num|number|name))?|ids?|idx|index|level_0|unnamed: [\d.]+|.*[ _.-]id)"
    r"|.*[a-z](ID|Id)"
)
# Also names of features, so these must count the rows. R reads unnamed row numbers back as X.
_COUNTER = re.compile(
    r"X(\.\d+)?|V1|Column1|_c0|(?i:(s\.? ?)?no\.?|nr\.?|number|obs|order|rowname)"
)
# In a shorter table, a row may well be a sum, or a column count, by chance.
_FEWEST_ROWS = 4
_SAY_TOTALS = "Say totals=true to leave it out, or totals=false if it is data."


def is_key(name: str) -> bool:
    """Whether a column of this name usually holds ids or groups."""
    return bool(_KEY.fullmatch(name))


def without_totals_row(sheet: Sheet, features: list[int], totals: bool | None) -> Sheet:
    """Drop a last row that is labelled as a total and adds up, or that the request says is one."""
    if totals is False or sheet.n_rows < 2:
        return sheet
    if totals is None:
        texts = (sheet.column(at)[-1].as_py() for at in _text_columns(sheet))
        label = next((text.strip() for text in texts if text and text.strip()), "")
        if not _TOTAL.fullmatch(label):
            return sheet
        numbers = sheet.select(features)
        above, _ = read_numbers(numbers.rows(slice(-1)))
        last, _ = read_numbers(numbers.rows(slice(-1, None)))
        if not adds_up(above, last[0]):
            raise InvalidInput(
                f"The last row is labelled {quoted([label])}. {_SAY_TOTALS}", "ambiguous_totals"
            )
    return sheet.rows(slice(-1))


def refuse_total_column(samples: Sheet) -> None:
    """In a sheet that is yet to be transposed. Its last column becomes the last row."""
    for name in samples.names[:-1]:
        if _TOTAL.fullmatch(name):
            raise InvalidInput(
                f"The column {quoted([name])} would become a sample. Name it in drop, or say "
                "totals=false if it is one.",
                "ambiguous_totals",
            )


def refuse_bare_totals_row(values: FloatArray) -> None:
    if len(values) <= _FEWEST_ROWS:
        return
    if _is_sum(values[-1], values[:-1]):
        raise InvalidInput(
            f"The last row is the sum of the rows above it. {_SAY_TOTALS}", "ambiguous_totals"
        )
    if _is_sum(values[0], values[1:]):
        raise InvalidInput(
            "The first row is the sum of the rows below it. Remove it, or say totals=false if it "
            "is data.",
            "ambiguous_totals",
        )


def _is_sum(row: FloatArray, others: FloatArray) -> bool:
    # A few columns rule out nearly every table, at little cost.
    if not (adds_up(others[:, :2], row[:2], True) and adds_up(others, row, True)):
        return False
    # Sparse and centred columns add up to one of their cells by chance.
    return bool(np.count_nonzero(np.abs(row) > np.fmax.reduce(np.abs(others), axis=0)) >= 2)


def refuse_doubtful_columns(
    names: Sequence[str], values: FloatArray, kept: Collection[str]
) -> None:
    doubtful = [name for name in names if is_key(name) and name not in kept]
    if doubtful:
        raise InvalidInput(
            f"The columns {quoted(doubtful)} hold numbers, but are named like ids or groups. "
            "Name each in group, id or drop, or in keep if it is a feature.",
            "ambiguous_column",
        )
    for at, name in enumerate(names):
        if _COUNTER.fullmatch(name) and name not in kept and _counts_rows(values, at):
            raise InvalidInput(
                f"Column {quoted([name])} only numbers the rows. Name it in id or drop, or in "
                "keep if it is a feature.",
                "ambiguous_column",
            )
        if (
            _TOTAL.fullmatch(name)
            and name not in kept
            and adds_up(np.delete(values, at, axis=1).T, values[:, at])
        ):
            raise InvalidInput(
                f"Column {quoted([name])} is the sum of the others. Name it in drop, or in "
                "keep if it is a feature.",
                "ambiguous_column",
            )


def _counts_rows(values: FloatArray, at: int) -> bool:
    is_large = len(values) > _FEWEST_ROWS and values.shape[1] > 1
    return is_large and values[0, at] in (0, 1) and bool((np.diff(values[:, at]) == 1).all())


def _text_columns(sheet: Sheet) -> list[int]:
    """Among the first few, where a total's label stands."""
    first = range(0 if sheet.is_matrix else min(len(sheet.names), 3))
    return [at for at in first if pa.types.is_string(sheet.column(at).type)]


def adds_up(parts: FloatArray, totals: FloatArray, or_blank: bool = False) -> bool:
    """Whether the totals that are given are the sums of the rows of `parts`, up to rounding."""
    with np.errstate(all="ignore"):
        sums = parts.sum(axis=0)
        if np.isnan(sums.sum()):
            sums = np.nansum(parts, axis=0)
        wrong = np.abs(sums - totals) > 1e-3 * np.abs(totals) + 1e-12
    return not wrong.any() and (or_blank or not np.isnan(totals).all())
