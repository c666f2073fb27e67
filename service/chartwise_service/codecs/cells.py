"""A sheet's columns as numbers, as labels and as keys."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chartwise.data.dataset import as_keys
from chartwise.errors import InvalidInput, quoted
from chartwise.numerics.arrays import AnyArray, BoolArray, FloatArray, IntArray
from chartwise_service.codecs.dialects import FEATURE_NAMES
from chartwise_service.codecs.sheet import Sheet, joined
from chartwise_service.codecs.spelling import (
    GAPS,
    NUMBERS,
    OTHER_MARK,
    SPACERS,
    TRUTHS,
    is_number,
    number_pattern,
)

_NAME_IT = "If it is not a feature, name it in drop, or in target, id or group."
_REMOVE_IT = "If the row holds units or a second header, remove it."
_SLICE_CELLS = 1 << 16
_SLICE_ROWS = 1 << 14
_NUMERIC = {
    pa.from_numpy_dtype(np.dtype(code)).id
    for code in ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
}


def read_numbers(sheet: Sheet) -> tuple[FloatArray, dict[int, str]]:
    """The sheet as a matrix, and a complaint for each column that is not all numbers and gaps."""
    cells = sheet.content
    if sheet.is_matrix:
        return cells, {}
    kinds = [kind.id for kind in cells.schema.types]
    if kinds and _NUMERIC.issuperset(kinds):
        return _matrix(cells, pa.float64().id in kinds), {}
    values = np.full((cells.num_rows, len(kinds)), np.nan)
    numeric, texts, complaints = [], [], {}
    for at, kind in enumerate(kinds):
        if kind in _NUMERIC:
            numeric.append(at)
        elif kind == pa.string().id:
            texts.append(at)
        elif kind == pa.bool_().id:
            values[:, at] = cells[at].cast(pa.float64()).to_numpy()
        else:
            complaints[at] = (
                f"Column {quoted([sheet.names[at]])} holds {cells[at].type!s:.80}, not numbers. "
                f"{_NAME_IT}"
            )
    if numeric:
        values[:, numeric] = _matrix(cells.select(numeric), pa.float64().id in kinds)
    if texts:
        parsed, wrong = _parse(joined([cells[at] for at in texts], pa.string()), sheet)
        values[:, texts] = parsed.reshape(len(texts), -1).T
        wrong = wrong.reshape(len(texts), -1)
        spoiled = np.flatnonzero(wrong.any(axis=1))
        is_one_row = np.count_nonzero(wrong.any(axis=0)) == 1 < min(len(spoiled), len(values))
        remedy = _REMOVE_IT if is_one_row else _NAME_IT
        for index in spoiled:
            complaints[texts[index]] = _complaint(sheet, texts[index], wrong[index], remedy)
    return values, dict(sorted(complaints.items()))


def read_labels(sheet: Sheet, at: int, verbatim: bool) -> AnyArray:
    """Outcomes: numbers if they all are, else booleans if they all are, else text."""
    column = sheet.column(at)
    if not verbatim and (column.type.id in _NUMERIC or column.type == pa.bool_()):
        _refuse_missing(sheet, at, column.is_null(nan_is_null=True))
        labels: AnyArray = column.to_numpy()
        return labels
    coded = _filled_text(sheet, at, verbatim).dictionary_encode()
    codes: IntArray = coded.indices.to_numpy()
    distinct = coded.dictionary
    if not verbatim:
        values, wrong = _parse(distinct, sheet)
        truths = _holds(pc.is_in(distinct, pa.array(list(TRUTHS))))
        if truths.all():
            return values.astype(np.bool_)[codes]
        # As numbers, 007 and 01 would come back under other names.
        padded = pc.any(pc.match_substring_regex(distinct, "^0[0-9]+$")).as_py()
        if not wrong.any() and not padded:
            return values[codes]
        if wrong.any():
            numbers = _holds(pc.match_substring_regex(distinct, "|".join(NUMBERS.values())))
            if 2 * (numbers | truths)[codes].sum() > len(codes):
                remedy = f"If its labels are text, say verbatim={sheet.names[at]:.80}."
                raise InvalidInput(_complaint(sheet, at, wrong[codes], remedy), "invalid_target")
    return np.array(_listed(distinct), dtype=object)[codes]


def read_keys(sheet: Sheet, at: int, verbatim: bool) -> list[str]:
    """Ids or groups, as they are written."""
    if pa.types.is_floating(sheet.column(at).type):
        return as_keys(f"Column {quoted([sheet.names[at]])},", _listed(sheet.column(at)))
    text = _filled_text(sheet, at, verbatim)
    # pandas writes whole numbers so once their column has had a gap.
    floats = not verbatim and text[0].as_py().endswith(".0")
    if floats and pc.all(pc.match_substring_regex(text, r"^[0-9]+\.0$")).as_py():
        text = pc.utf8_slice_codeunits(text, 0, -2)
    return _listed(text)


def _matrix(cells: Any, has_float64: bool) -> FloatArray:
    if not has_float64:
        # A tensor takes the widest of its columns' types, and float32 would round integers.
        cells = cells.set_column(0, "", cells[0].cast(pa.float64(), safe=False))
    values = np.empty(cells.shape)
    start = 0
    # Columns turn into rows far faster while they fit in the cache, and lie an odd way apart.
    for batch in cells.to_batches(max(_SLICE_CELLS // cells.num_columns, 256) | 1):
        if batch.num_rows:
            by_column = batch.to_tensor(null_to_nan=True, row_major=False)
            values[start : start + batch.num_rows] = by_column.to_numpy()
            start += batch.num_rows
    return values


def _parse(text: Any, sheet: Sheet) -> tuple[FloatArray, BoolArray]:
    """The numbers that cells spell, with NaN for gaps, and which cells are neither."""
    text = pc.utf8_trim_whitespace(text.fill_null(""))
    mark = sheet.decimal or _decimal_mark(text)
    # While the mark is open, 1,234 passes only as the file's separator suggests.
    spacers = SPACERS + (OTHER_MARK[mark] if mark else "")
    mark = mark or sheet.usual_decimal
    fits = pc.match_substring_regex(text, number_pattern(mark, spacers))
    plain = pc.if_else(fits, text, pa.scalar(None, pa.string()))
    try:
        numbers = plain.cast(pa.float64()) if mark == "." else None
    except pa.ArrowInvalid:
        numbers = None
    if numbers is None:
        plain = pc.replace_substring_regex(plain, f"[{spacers}]", "")
        plain = pc.replace_substring(pc.replace_substring(plain, "−", "-"), mark, ".")
        numbers = plain.cast(pa.float64())
    truths = pa.array(list(TRUTHS.values())).take(pc.index_in(text, pa.array(list(TRUTHS))))
    numbers = pc.coalesce(numbers, truths)
    wrong = pc.and_not(numbers.is_null(), pc.is_in(text, pa.array(GAPS)))
    return numbers.to_numpy(zero_copy_only=False), _holds(wrong)


def _decimal_mark(text: Any) -> str | None:
    point, comma = (_holds(pc.match_substring_regex(text, NUMBERS[mark])) for mark in ".,")
    for_point, for_comma = (point & ~comma).sum(), (comma & ~point).sum()
    if not for_point and not for_comma:
        return None
    return "." if for_point >= for_comma else ","


def _complaint(sheet: Sheet, at: int, wrong: BoolArray, remedy: str = _NAME_IT) -> str:
    row = int(wrong.argmax())
    cell = sheet.column(at)[row].as_py().strip()
    start = f"Column {quoted([sheet.names[at]])} has {quoted([cell])} in row {row}"
    if is_number(cell):
        return (
            f"{start}, and the file does not settle how to read it. Use one decimal mark "
            "throughout, and say which with decimal=point or decimal=comma."
        )
    if at == 0 and wrong.all() and FEATURE_NAMES.fullmatch(sheet.names[at]):
        remedy = f"If the file has a row per feature, say transpose=true. {remedy}"
    mend = "" if wrong.all() else " Write a plain number there, or leave the cell empty for a gap."
    return f"{start}, which is not a number.{mend} {remedy}"


def _filled_text(sheet: Sheet, at: int, verbatim: bool) -> Any:
    text = pc.utf8_trim_whitespace(joined([sheet.column(at)], pa.string()).fill_null(""))
    _refuse_missing(sheet, at, pc.is_in(text, pa.array([""] if verbatim else GAPS)))
    return text


def _refuse_missing(sheet: Sheet, at: int, missing: Any) -> None:
    if pc.any(missing).as_py():
        row, name = pc.index(missing, True).as_py(), sheet.names[at]
        cell = sheet.column(at)[row].as_py()
        hint = ""
        if isinstance(cell, str) and cell.strip():
            hint = f" If {quoted([cell])} is a value, say verbatim={name:.80}."
        raise InvalidInput(
            f"Column {quoted([name])} has no value in row {row}; "
            f"fill it in or remove the row.{hint}",
            "missing_value",
        )


def _holds(condition: Any) -> BoolArray:
    holds: BoolArray = condition.to_numpy(zero_copy_only=False)
    return holds


def _listed(column: Any) -> list[Any]:
    values = []
    for start in range(0, len(column), _SLICE_ROWS):
        values += column.slice(start, _SLICE_ROWS).to_pylist()
    return values
