"""Columns of numbers that would be misread: ids, totals, fill values, and covariates as parts."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from chartwise.data.schema import Schema
from chartwise.data.statistics import ColumnStatistics
from chartwise.data.table import Table, column_label
from chartwise.errors import InvalidInput, column_ref, message, option_ref, quoted
from chartwise.numerics.arrays import BoolArray, FloatArray, IntArray

# pandas calls its margins All, whereas ALL is a disease.
TOTAL = re.compile(r"(?i:((grand|row) )?(totals?|sums?|summe|gesamt|mean|average)\W*)|All")
UNASSIGNED = "unassigned"
"""What a feature without a name is called. It may as well be an unlabelled total."""
MIN_ROWS = 5
"""In a shorter table, a row may well be a sum, or a column count, by chance."""

_NUMBERED = r"([ _.-]?(id|no|nr|num|number|name))?"
_SUBJECT = rf"(sample|subject|patient|participant|person|donor){_NUMBERED}"
_KEY = re.compile(
    rf"(?i:#|{_SUBJECT}|(group|batch|cluster|site|record|row){_NUMBERED}"
    r"|ids?|idx|index|level_0|unnamed: [\d.]+|.*[ _.-]id)|.*[a-z](ID|Id)"
)
# Also names of features, so these must count the rows. R reads unnamed row numbers back as X.
_COUNTER = re.compile(
    r"X(\.\d+)?|V1|Column1|_c0|(?i:(s\.? ?)?no\.?|nr\.?|number|obs|order|rowname)"
)
_WORD = re.compile(r"pH|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_COVARIATE_WORDS = frozenset(
    {
        *("age", "bmi", "sex", "gender", "height", "weight", "smoker", "smoking", "dose", "visit"),
        *("timepoint", "temperature", "latitude", "longitude", "depth", "ph"),
    }
)
_MAX_COVARIATE_WORDS = 5
# Lineages, strains and pathways, whose names may hold any word.
_FEATURE = re.compile(
    r"__|[;|:]|(?i:(?<![a-z])(sp|str|strain|bacterium|clone|group|protein)(?![a-z]))|PH[ _.-]?\d"
)
_PERIOD = re.compile(
    r"(?i:(host[ _.-])?(year|month|week(day|end)?|day|morning|afternoon|evening|night))"
)
# Those of climate archives, surveys, netCDF, GIS rasters and 16-bit integers.
_FILL_VALUES = np.array(
    [
        *(sign * nines for sign in (1, -1) for nines in (999, 9999, 99999, 999999, 999.9, 9999.9)),
        *(-99, -99.9, -99.99, -999.99, -32767, -32768, 1e20, 1e30, -1e30, 1e35, 1e36, -1e34),
        *(9.969209968386869e36, -9.969209968386869e36, -3.4028234663852886e38, -9.99e8),
        *(32767, -888, -8888, -7777),
    ]
)
# Surveys have further codes beside those, for answers such as "refused".
_FILL_CODES = np.r_[
    _FILL_VALUES,
    np.outer((1, -1), (77, 88, 97, 98, 99, 997, 998, 9997, 9998)).ravel(),
    888,
    7777,
    8888,
]
_FILL_DISTANCE = 3
"""A fill value lies beyond the other values by this many times their range."""
_SAMPLE_ROWS = 300
_MAX_COVARIATES = 12
_BULK = (0.1, 0.9)


def is_key(name: str) -> bool:
    """Whether a column of this name usually holds ids or groups."""
    return bool(_KEY.fullmatch(name))


def names_subjects(table: Table, column: int) -> bool:
    names = table.columns if table.file else None
    return bool(names and re.fullmatch(_SUBJECT, names[column], re.IGNORECASE))


def check_columns(
    table: Table,
    schema: Schema,
    X: FloatArray,
    statistics: ColumnStatistics,
    trusted: Collection[int],
) -> None:
    """`trusted` are the columns whose meaning the request states."""
    is_checked = schema.is_numeric.copy()
    is_checked[list(trusted)] = False
    # Other sources list their features, where a file has them among its ids and totals.
    if table.file and table.columns:
        _refuse_keys_and_totals(table.columns, X, is_checked, schema.is_numeric)
    parts = schema.positions("part")
    _refuse_fill_values(table, X, statistics, is_checked, parts)
    if parts.size and (found := [at for at in _doubtful_parts(table, X, parts) if is_checked[at]]):
        raise not_parts(table, found)


def not_parts(table: Table, columns: Sequence[int]) -> InvalidInput:
    """The refusal of these columns, which names any others that are no parts as well."""
    typed = table.levels.keys() | table.declared.keys()
    numbers = np.array([at for at in range(table.values.shape[1]) if at not in typed], np.int64)
    if typed.issuperset(columns):
        columns = sorted({*columns, *_doubtful_parts(table, table.values, numbers)})
    names = column_ref((at if table.columns is None else table.columns[at] for at in columns), 20)
    return InvalidInput(
        message(
            "The geometry is compositional, but the columns {} are unlike parts of a whole. "
            "List them in {}, or {}. If a column of numbers is a part, name it in `keep`.",
            names,
            option_ref("covariates", text="the spec's covariates"),
            message("in `drop`") if table.file else "leave them out",
        ),
        "invalid_column" if typed.issuperset(columns) else "ambiguous_column",
    )


def adds_up(parts: FloatArray, totals: FloatArray, or_blank: bool = False) -> bool:
    """Whether the totals that are given are the sums of the rows of `parts`, up to rounding."""
    with np.errstate(all="ignore"):
        sums = parts.sum(axis=0)
        if np.isnan(sums.sum()):
            sums = np.nansum(parts, axis=0)
        wrong = np.abs(sums - totals) > 1e-3 * np.abs(totals) + 1e-12 * np.abs(sums).max(initial=0)
    return not wrong.any() and (or_blank or not np.isnan(totals).all())


def _refuse_keys_and_totals(
    names: Sequence[str], X: FloatArray, is_checked: BoolArray, is_numeric: BoolArray
) -> None:
    checked = [(at, names[at]) for at in np.flatnonzero(is_checked).tolist()]
    if doubtful := [name for _, name in checked if is_key(name)]:
        raise InvalidInput(
            message(
                "The columns {} hold numbers, but are named like ids or groups. "
                "Name each in `group`, `id` or `drop`, or in `keep` if it is a feature.",
                column_ref(doubtful),
            ),
            "ambiguous_column",
        )
    for at, name in checked:
        if _COUNTER.fullmatch(name) and _counts_rows(X, at):
            raise InvalidInput(
                message(
                    "Column {} only numbers the rows. Name it in `id` or `drop`, or in `keep` "
                    "if it is a feature.",
                    column_ref([name]),
                ),
                "ambiguous_column",
            )
        if TOTAL.fullmatch(name) or name == UNASSIGNED:
            others = is_numeric & (np.arange(len(names)) != at)
            if adds_up(X[:, others].T, X[:, at]):
                raise InvalidInput(
                    message(
                        "Column {} is the sum of the others. Name it in `drop`, or in `keep` "
                        "if it is a feature.",
                        column_ref([name]),
                    ),
                    "ambiguous_column",
                )


def _counts_rows(X: FloatArray, at: int) -> bool:
    is_large = len(X) >= MIN_ROWS and X.shape[1] > 1
    return is_large and X[0, at] in (0, 1) and bool((np.diff(X[:, at]) == 1).all())


def _refuse_fill_values(
    table: Table,
    X: FloatArray,
    statistics: ColumnStatistics,
    is_checked: BoolArray,
    parts: IntArray,
) -> None:
    if max(statistics.high.max(), -statistics.low.min()) < 99:
        return
    # Counts reach any such number, and then a rare taxon's other counts are all far below it.
    may_be_count = np.zeros(len(is_checked), np.bool_)
    may_be_count[parts] = True
    for ends in (statistics.low, statistics.high):
        suspects = np.flatnonzero(is_checked & (np.abs(ends) >= 99) & ~(may_be_count & (ends > 0)))
        is_customary = _are_among(ends[suspects], _FILL_VALUES)
        flagged = [at for at in suspects[is_customary] if _is_fill(X, at, ends[at], statistics)]
        if flagged:
            value, same = ends[flagged[0]], [at for at in flagged if ends[at] == ends[flagged[0]]]
            row = int(np.argmax(X[:, same[0]] == value))
            text = (
                str(int(value)) if value.is_integer() and abs(value) < 1e15 else repr(float(value))
            )
            names = quoted(int(at) if table.columns is None else table.columns[at] for at in same)
            raise InvalidInput(
                message(
                    "{}, column {} is {}, a customary fill value that lies far from all the "
                    "others. If it marks missing values, say {}. If it is data, name the columns "
                    "{} in `keep`.",
                    table.row_label(row),
                    column_label(same[0], table.columns),
                    text,
                    option_ref("na", text),
                    names,
                ),
                "ambiguous_value",
            )


def _are_among(values: FloatArray, customary: FloatArray) -> BoolArray:
    # A fill value may have been stored in single precision.
    found: BoolArray = np.zeros(len(values), np.bool_)
    for each in customary:
        found |= np.abs(values - each) < 1e-6 * abs(each)
    return found


def _is_fill(X: FloatArray, column: int, value: float, statistics: ColumnStatistics) -> bool:
    cells = X[:, column]
    others = np.unique(cells[(cells != value) & (cells == cells)])
    # One fill value must not hide another.
    is_code = _are_among(others, _FILL_CODES)
    if len(plain := others[~is_code]) > 1:
        if value < 0 <= plain[0]:
            return True
        reach = _FILL_DISTANCE * np.ptp(plain)
        others = others[(plain[0] - reach <= others) & (others <= plain[-1] + reach)]
    # A measurement may be 999 once, and a price may be 0 or 999.
    may_be_data = 0 < value < 1e6
    if not others.size:
        # Such as land in a field of the sea.
        ends = np.r_[statistics.low, statistics.high]
        others = ends[np.isfinite(ends) & (ends != value) & (not may_be_data)]
    elif may_be_data and (np.count_nonzero(cells == value) < 2 or not np.ptp(others)):
        return False
    return bool(others.size and np.abs(others - value).min() > _FILL_DISTANCE * np.ptp(others))


def _doubtful_parts(table: Table, X: FloatArray, parts: IntArray) -> list[int]:
    """Those of the supposed parts that are something else."""
    sample = np.nan_to_num(X[:: -(-len(X) // _SAMPLE_ROWS)].take(parts, axis=1), copy=False)
    is_doubtful = np.zeros(len(parts), np.bool_)
    if table.columns and parts.size:
        is_doubtful |= _are_named_as_covariates([table.columns[at] for at in parts.tolist()])
        # Whatever its name, a part varies far more than the constant total that it helps make up.
        is_doubtful[is_doubtful] = (
            sample[:, is_doubtful].std(axis=0) <= 3 * sample.sum(axis=1).std() + 1e-9
        )
    # A table of nothing but booleans records presence and absence.
    if not (is_boolean := np.isin(parts, list(table.booleans))).all():
        is_doubtful |= is_boolean
    if len(sample) >= MIN_ROWS and len(parts) > 2:
        for find in (_beside_counts, _beside_a_constant_total, _beside_varying_depths, _totals):
            if len(others := np.flatnonzero(~is_doubtful)) < 2:
                break
            found = find(sample.take(others, axis=1) if is_doubtful.any() else sample)
            is_doubtful[others[found]] = True
    doubtful: list[int] = parts[is_doubtful].tolist()
    return doubtful


def _are_named_as_covariates(names: Sequence[str]) -> list[bool]:
    """A word that most names share, as in age_0_14 and age_15_64, describes the composition."""
    words = list(map(_covariate_word, names))
    counts = Counter(words)
    return [word is not None and 2 * counts[word] <= max(len(names), 2) for word in words]


def _covariate_word(name: str) -> str | None:
    if _PERIOD.fullmatch(name):
        return "period"
    if _FEATURE.search(name) or len(words := _WORD.findall(name)) > _MAX_COVARIATE_WORDS:
        return None
    return next((word for word in map(str.lower, words) if word in _COVARIATE_WORDS), None)


def _totals(X: FloatArray) -> list[int]:
    """The column that is the sum of the others, and any copies of it."""
    sums = X.sum(axis=0)
    is_largest = sums == sums.max()
    rest = X[:, ~is_largest]
    is_total = (
        rest.shape[1] > 1 and (rest != rest[0]).any() and adds_up(rest.T, X[:, sums.argmax()])
    )
    return np.flatnonzero(is_largest).tolist() if is_total else []


def _beside_counts(X: FloatArray) -> list[int]:
    """A few columns with fractions, where the others are whole numbers."""
    has_fractions = (np.rint(X) != X).any(axis=0)
    found, n_counts = (
        np.flatnonzero(has_fractions),
        np.count_nonzero(X.any(axis=0) & ~has_fractions),
    )
    return found.tolist() if n_counts >= max(2 * len(found), 2) else []


def _beside_a_constant_total(X: FloatArray) -> list[int]:
    """The few columns without which the rows add up to one number, as percentages do."""
    totals, variances = X.sum(axis=1), X.var(axis=0)
    # Some rows of a filtered table fall short, so the bulk of them decides.
    found, spread = list[int](), np.ptp(np.quantile(totals, _BULK))
    if spread <= 1e-3 * totals.mean():
        return []
    for _ in range(min(_MAX_COVARIATES, X.shape[1] - 2)):
        gains = 2 * (totals - totals.mean()) @ X / len(X) - variances
        gains[found] = -np.inf
        if gains.max() <= 0.05 * totals.var():
            break
        found.append(int(gains.argmax()))
        totals = totals - X[:, found[-1]]
    low, high = np.quantile(totals, _BULK)
    if not 0 <= high - low <= min(0.01 * low, 0.05 * spread):
        return []
    # Parts that make up a whole vary against one another, unlike columns that hardly vary at all.
    rest = np.delete(X[(low <= totals) & (totals <= high)], found, axis=1)
    return (
        found
        if len(rest) and rest.var(axis=0).sum() > 25 * (high - low) ** 2 + 1e-20 * low**2
        else []
    )


def _beside_varying_depths(X: FloatArray) -> list[int]:
    """Columns that stay level, where the common counts all rise and fall with the row's total."""
    totals = X.sum(axis=1)
    common = np.flatnonzero((X > 0).mean(axis=0) > 0.9)
    if len(X) < 30 or len(common) < 4 or totals.min() <= 0 or X.min() < 0:
        return []
    depth, logs = np.log(totals), np.log1p(X[:, common])
    if depth.std() < 0.5 or (np.rint(totals) != totals).any():
        return []
    slopes = (depth - depth.mean()) @ logs / (len(X) * depth.var())
    is_level = (np.abs(slopes) < 0.15) & (logs.std(axis=0) < 0.6 * depth.std())
    return common[is_level].tolist() if np.median(slopes) > 0.7 else []
