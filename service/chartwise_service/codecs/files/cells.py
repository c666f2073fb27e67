"""A raw table's columns as typed columns, as labels and as keys."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chartwise.data.arrow import NUMERIC, from_arrow, listed, plain
from chartwise.data.dataset import as_keys
from chartwise.data.labels import MAX_CODES
from chartwise.data.number_formats import (
    MISSING,
    MISSING_NUMBER,
    NUMBERS,
    OTHER_MARK,
    PADDED,
    SPACERS,
    TRUTHS,
    is_number,
    missing_numbers,
    number_pattern,
)
from chartwise.data.schema import UNSETTLED_DECIMAL
from chartwise.data.table import Cell, Table
from chartwise.errors import (
    InvalidInput,
    Message,
    Segment,
    column_ref,
    id_ref,
    message,
    option_ref,
    quoted,
    row_ref,
)
from chartwise.numerics.arrays import AnyArray, BoolArray, FloatArray, IntArray
from chartwise_service.codecs.files.raw_table import RawTable, joined

_TELLING_ROWS = 32
_MANY_ROWS = 1000


def read_columns(
    raw: RawTable,
    na: Collection[str] = (),
    is_text: Callable[[str], bool] = lambda name: False,
    is_verbatim: Callable[[str], bool] = lambda name: False,
) -> Table:
    """A column holds numbers if all its cells spell them, unless `is_text` says otherwise.

    Any other keeps its text, without what spells a missing value, unless it `is_verbatim`. So do
    codes with leading zeros.
    """
    names, first = tuple(raw.names) if raw.has_header else None, raw.n_numbers
    if raw.cells is None:
        assert raw.numbers is not None
        return Table(_without(na, raw.numbers, ()), names)
    kinds, string = [kind.id for kind in raw.cells.schema.types], pa.string().id
    texts = [
        at
        for at, kind in enumerate(kinds)
        if kind == string and not (is_text(name := raw.names[first + at]) or is_verbatim(name))
    ]
    texts, parsed = _numbers_among(raw, texts, na)
    others = np.delete(np.arange(len(kinds)), texts).tolist()
    rest = from_arrow(raw.cells.select(others) if texts else raw.cells, None) if others else None
    if rest is not None and not (texts or first):
        values = rest.values
    else:
        values = np.empty((raw.n_rows, len(raw.names)))
        values[:, :first], values[:, first:][:, texts] = raw.numbers, parsed
        values[:, first:][:, others] = rest.values if rest else 0
    levels, declared = (
        {},
        {first + others[at]: v for at, v in rest.declared.items()} if rest else {},
    )
    for at, cells in rest.levels.items() if rest else ():
        # The source of a declared category has its own way to say that a cell is missing.
        is_exact = (column := first + others[at]) in declared or is_verbatim(raw.names[column])
        levels[column] = _trimmed(cells, {"", *na} if is_exact else {*MISSING, *na})
    binary = np.compress(~((parsed > 1) | (parsed < 0)).any(axis=0), texts).tolist()
    booleans = [at for at in binary if _are_truths(raw.cells[at])]
    booleans += [others[at] for at in rest.booleans] if rest else []
    values = _without(na, values, [*levels, *declared])
    return Table(values, names, levels, declared, booleans=frozenset(first + at for at in booleans))


def read_labels(raw: RawTable, at: int, verbatim: bool, na: Collection[str] = ()) -> AnyArray:
    """Outcomes: numbers if they all are, else booleans if they all are, else text."""
    column = plain(raw.column(at))
    if not verbatim and (column.type.id in NUMERIC or column.type == pa.bool_()):
        labels: AnyArray = column.to_numpy()
        _refuse_missing(raw, at, are_missing(raw, at, verbatim, na))
        return labels
    coded = _filled_text(raw, at, verbatim, na).dictionary_encode()
    codes: IntArray = coded.indices.to_numpy()
    distinct = coded.dictionary
    if not verbatim:
        values, wrong = _parse(distinct, raw, ())
        truths = _holds(pc.is_in(distinct, pa.array(list(TRUTHS))))
        if truths.all():
            return values.astype(np.bool_)[codes]
        # As numbers, 007 and 01 would come back under other names.
        padded = pc.any(pc.match_substring_regex(distinct, f"^{PADDED}$")).as_py()
        if not wrong.any() and not padded:
            return values[codes]
        # A factor may have levels such as 1, 2 and "more". With many, it was made by mistake.
        is_factor = pa.types.is_dictionary(raw.column(at).type) and len(distinct) <= MAX_CODES
        if wrong.any() and not is_factor:
            numbers = _holds(pc.match_substring_regex(distinct, "|".join(NUMBERS.values())))
            if 2 * (numbers | truths)[codes].sum() > len(codes):
                remedy = message("If its labels are text, say {}.", _verbatim(raw.names[at]))
                raise InvalidInput(_complaint(raw, at, wrong[codes], remedy), "invalid_target")
    return np.array(listed(distinct), dtype=object)[codes]


def read_keys(raw: RawTable, at: int, verbatim: bool) -> list[str]:
    """Ids or groups, as they are written."""
    if pa.types.is_floating(raw.column(at).type):
        return as_keys(
            message("Column {},", column_ref([raw.names[at]])), raw.column(at).to_numpy()
        )
    text = _filled_text(raw, at, verbatim)
    return listed(text if verbatim else _without_point_zero(text))


def read_segment(raw: RawTable, at: int, verbatim: bool, na: Collection[str] = ()) -> list[str]:
    """Values as they are written. A missing one is empty."""
    text = pc.utf8_trim_whitespace(joined([raw.column(at)]))
    text = pc.if_else(pa.array(are_missing(raw, at, verbatim, na)), "", text)
    return listed(text if verbatim else _without_point_zero(text))


def _without_point_zero(text: Any) -> Any:
    """pandas writes whole numbers so once their column has had a missing value."""
    if pc.any(pc.ends_with(text, ".0")).as_py():
        return pc.replace_substring_regex(text, r"^([0-9]+)\.0$", r"\1")
    return text


def read_weights(raw: RawTable, at: int) -> FloatArray:
    if raw.column(at).type.id in NUMERIC:
        return np.asarray(raw.column(at).to_numpy(), np.float64)
    values, wrong = _parse(joined([raw.column(at)]), raw, ())
    if wrong.any():
        raise InvalidInput(_complaint(raw, at, wrong, "Write a weight there."), "invalid_weights")
    return values


def are_missing(raw: RawTable, at: int, verbatim: bool, na: Collection[str] = ()) -> BoolArray:
    if (column := raw.column(at)).type.id in NUMERIC:
        cells = column.cast(pa.float64(), safe=False).to_numpy()
        return np.asarray(np.isnan(cells) | np.isin(cells, missing_numbers(na)))
    spellings = pa.array(["", *na] if verbatim else [*MISSING, *na])
    return _holds(pc.is_in(pc.utf8_trim_whitespace(joined([column]).fill_null("")), spellings))


def are_padded(text: Any) -> BoolArray:
    return _matches(text, PADDED)


def _matches(text: Any, pattern: str) -> BoolArray:
    return _holds(pc.match_substring_regex(text, rf"^\s*{pattern}\s*$").fill_null(False))


def _are_truths(column: Any) -> bool:
    cells = {cell.strip() for cell in column[:_TELLING_ROWS].drop_null().to_pylist()}
    return bool(cells := cells.difference(MISSING)) and cells <= TRUTHS.keys()


def _numbers_among(
    raw: RawTable, texts: list[int], na: Collection[str]
) -> tuple[list[int], FloatArray]:
    """Those of these columns of `raw.cells` that hold nothing but numbers, and their values."""
    spellings = {*MISSING, MISSING_NUMBER, *na}
    if raw.n_rows > _MANY_ROWS:
        # One word rules a column out, and spares parsing it.
        taken = {*spellings, *TRUTHS}
        starts = {at: raw.cells[at][:_TELLING_ROWS].drop_null().to_pylist() for at in texts}
        texts = [
            at
            for at, cells in starts.items()
            if all(cell in taken or is_number(cell) for cell in map(str.strip, cells))
        ]
    if not texts:
        return [], np.empty((raw.n_rows, 0))
    text, shape = joined([raw.cells[at] for at in texts]), (len(texts), -1)
    values, wrong = _parse(text, raw, spellings)
    is_clean = ~wrong.reshape(shape).any(axis=1)
    if (is_padded := are_padded(text).reshape(shape).any(axis=1)).any():
        are_digits = _matches(text, "[0-9]+") | np.isnan(values)
        is_clean &= ~(is_padded & are_digits.reshape(shape).all(axis=1))
    return np.compress(is_clean, texts).tolist(), values.reshape(len(texts), -1)[is_clean].T


def _without(na: Collection[str], values: FloatArray, others: Collection[int]) -> FloatArray:
    """With NaN for the numbers that `na` lists, except in the `others` columns."""
    if not na:
        return values
    is_missing = np.isin(values, missing_numbers(na))
    is_missing[:, list(others)] = False
    return np.where(is_missing, np.nan, values)


def _trimmed(cells: Collection[Cell], missing: Collection[str]) -> list[Cell]:
    trimmed = (cell.strip() if isinstance(cell, str) else cell for cell in cells)
    return [None if cell in missing else cell for cell in trimmed]


def _parse(text: Any, raw: RawTable, missing: Collection[str]) -> tuple[FloatArray, BoolArray]:
    """The numbers that cells spell, with NaN for the missing, and which cells are neither."""
    text = pc.utf8_trim_whitespace(text.fill_null(""))
    mark = raw.decimal or _decimal_mark(text)
    # While the mark is open, 1,234 passes only as the file's separator suggests.
    spacers = SPACERS + (OTHER_MARK[mark] if mark else "")
    mark = mark or raw.usual_decimal
    is_missing = pc.is_in(text, pa.array([*MISSING, *missing]))
    fits = pc.and_not(pc.match_substring_regex(text, number_pattern(mark, spacers)), is_missing)
    digits = pc.if_else(fits, text, pa.scalar(None, pa.string()))
    try:
        numbers = digits.cast(pa.float64()) if mark == "." else None
    except pa.ArrowInvalid:
        numbers = None
    if numbers is None:
        digits = pc.replace_substring_regex(digits, f"[{spacers}]", "")
        digits = pc.replace_substring(pc.replace_substring(digits, "−", "-"), mark, ".")
        numbers = digits.cast(pa.float64())
    truths = pa.array(list(TRUTHS.values())).take(pc.index_in(text, pa.array(list(TRUTHS))))
    numbers = pc.coalesce(numbers, truths)
    wrong = pc.and_not(numbers.is_null(), is_missing)
    return numbers.to_numpy(zero_copy_only=False), _holds(wrong)


def _decimal_mark(text: Any) -> str | None:
    point, comma = (_holds(pc.match_substring_regex(text, NUMBERS[mark])) for mark in ".,")
    for_point, for_comma = (point & ~comma).sum(), (comma & ~point).sum()
    if not for_point and not for_comma:
        return None
    return "." if for_point >= for_comma else ","


def _complaint(raw: RawTable, at: int, wrong: BoolArray, remedy: str | Message) -> Message:
    row = int(wrong.argmax())
    cell = raw.rows([row]).texts(at)[0]
    start = message(
        "Column {} has {} {}", column_ref([raw.names[at]]), quoted([cell]), _place(raw, row)
    )
    if is_number(cell):
        return message("{}, {}.", start, UNSETTLED_DECIMAL)
    return message(
        "{}, which is not a number. If the row holds units, remove it. {}", start, remedy
    )


def _filled_text(raw: RawTable, at: int, verbatim: bool, na: Collection[str] = ()) -> Any:
    text = pc.utf8_trim_whitespace(joined([raw.column(at)]).fill_null(""))
    _refuse_missing(
        raw, at, _holds(pc.is_in(text, pa.array(["", *na] if verbatim else [*MISSING, *na])))
    )
    return text


def _refuse_missing(raw: RawTable, at: int, missing: BoolArray) -> None:
    if missing.any():
        row, name = int(missing.argmax()), raw.names[at]
        cell = raw.column(at)[row].as_py()
        hint = Message()
        if isinstance(cell, str) and cell.strip() in MISSING[1:]:
            hint = message(" If {} is a value, say {}.", quoted([cell]), _verbatim(name))
        raise InvalidInput(
            message(
                "Column {} has no value {}; fill it in or remove the row.{}",
                column_ref([name]),
                _place(raw, row),
                hint,
            ),
            "missing_value",
        )


def _verbatim(name: str) -> Segment:
    return option_ref("verbatim", name, f"verbatim={name:.80}")


def _place(raw: RawTable, row: int) -> Message:
    if raw.is_transposed and raw.index:
        return message(
            "for the sample {}", id_ref(raw.rows([row]).texts(raw.positions[raw.index[0]]))
        )
    return message("in {}", row_ref(row, "row"))


def _holds(condition: Any) -> BoolArray:
    holds: BoolArray = condition.to_numpy(zero_copy_only=False)
    return holds
