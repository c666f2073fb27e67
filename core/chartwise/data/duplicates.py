"""Finding the copies in a table, so that recognising one does not pass for skill."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat

import msgspec
import numpy as np

from chartwise.data.dataset import Dataset
from chartwise.data.folds import Folds, is_fractional, linked_groups, renumbered
from chartwise.data.schema import ColumnType
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray
from chartwise.preprocessing.geometry import proportions

_MIN_ORIGINALS, _MANY_ORIGINALS = 5, 20
_FEW_COPIES = 5
_ROWS_PER_COLUMN = 10
_IF_COPIES = "If they are copies, send groups, or the validation is too favourable."


class RepeatedRows(msgspec.Struct, frozen=True):
    """What cross-validation did with the rows that equal an earlier one."""

    n: int
    n_grouped: int
    """Those that were kept in that row's fold."""
    note: str


def with_duplicates_grouped(
    data: Dataset, folds: Folds | None, compositional: bool = False
) -> Dataset:
    """Group the rows that share an id and, unless groups are given, each row with its copies."""
    if data.y is None or isinstance(folds, tuple):
        return data
    groups = data.groups
    if groups is None:
        groups, _ = find_repeated_rows(data, folds, compositional)
    return replace(data, groups=linked_groups(groups, data.ids))


def find_repeated_rows(
    data: Dataset, folds: Folds | None, compositional: bool
) -> tuple[IntArray | None, RepeatedRows | None]:
    """The groups that copies form, if any, and the report, if any row is repeated.

    Copies come from oversampling or a join, and in a composition a multiple is one too. Equal rows
    may instead be separate observations of a few categories, which new rows will repeat, and which
    every fold must therefore train on.
    """
    source, y = data, data.y
    while origin := source.origin:
        source, compositional = origin.data, origin.is_compositional
    X, every = source.X, np.arange(len(source.X))
    # Rounding hides the last digits, in which the proportions of multiples differ.
    firsts = _first_copies(proportions(X).astype(np.float32) if compositional else X)
    originals = np.flatnonzero(firsts == every)
    if y is None or not (n_repeats := len(X) - len(originals)):
        return None, None

    def report(n_grouped: int, decision: str) -> RepeatedRows:
        subject = "1 row repeats" if n_repeats == 1 else f"{n_repeats:,} rows repeat"
        return RepeatedRows(n_repeats, n_grouped, f"{subject} an earlier one. {decision}")

    if isinstance(folds, tuple) or data.groups is not None:
        given = "folds" if isinstance(folds, tuple) else "groups"
        return None, report(0, f"The given {given} alone decide which rows share a fold.")
    is_few = len(originals) < _MANY_ORIGINALS
    if len(originals) < (folds or _MIN_ORIGINALS) or (is_few and _has_a_lone_class(y[originals])):
        return None, report(0, f"Too few rows differ to keep repeats in one fold. {_IF_COPIES}")
    if not _repeats_are_unlikely(X[originals], source.types):
        cause = "Repeats count as separate observations, as the columns allow few different rows."
        return None, report(0, f"{cause} {_IF_COPIES}")
    # A common row with mixed outcomes, such as one of zeros, is a category among the copies.
    is_mixed = np.bincount(firsts, y != y[firsts]) > 0
    is_category = is_mixed & (np.bincount(firsts) > len(X) / _MANY_ORIGINALS)
    groups = np.where(is_category[firsts], every, firsts)
    if not (n_grouped := int(np.count_nonzero(groups != every))):
        cause = "Repeats count as separate observations, as they are common and differ in outcome."
        return None, report(0, f"{cause} {_IF_COPIES}")
    return renumbered(groups), report(
        n_grouped,
        f"Of those, {n_grouped:,} stayed in that row's fold, as these columns would seldom repeat "
        "by chance. If they are separate observations, give each row its own group.",
    )


def count_copies(X: FloatArray, sample: IntArray) -> IntArray:
    """How many rows must be left out with each sampled row, itself included, to make it new."""
    n_rows, n_columns = X.shape
    alone = np.ones(len(sample), np.int64)
    # Among many more distinct rows than columns, no row and its copies can shape a linear fit.
    if len(sample) < n_rows:
        n_distinct = len(np.unique(_first_copies(X[sample])))
        if n_distinct >= min(len(sample), _ROWS_PER_COLUMN * n_columns):
            return alone
    firsts = _first_copies(X)
    counts = np.bincount(firsts)[firsts[sample]]
    # A common row, such as one of zeros, is a category that new rows will repeat.
    return np.where(counts > max(n_rows / _MANY_ORIGINALS, _FEW_COPIES), alone, counts)


def _first_copies(rows: AnyArray) -> IntArray:
    """For each row, the first that equals it."""
    if len(np.unique(rows[:, 0])) == len(rows):
        return np.arange(len(rows))
    seen: dict[int, int] = {}
    # Adding 0 turns -0 into 0.
    return np.array([seen.setdefault(hash(row.tobytes()), at) for at, row in enumerate(rows + 0)])


def _repeats_are_unlikely(originals: FloatArray, types: Sequence[ColumnType] | None) -> bool:
    """Whether a column is a measurement, or the discrete ones allow far more rows than occur."""
    count, entropy = len(originals), 0.0
    for column, kind in zip(originals.T, types or repeat("number"), strict=False):
        values, counts = np.unique(column, return_counts=True)
        is_continuous = kind == "date" or (kind != "category" and (values % 1 > 0).any())
        # Entropy, unlike a count of values, does not take one category's indicators for many.
        entropy -= float(counts / count @ np.log(counts / count))
        if (is_continuous and len(values) > count / 2) or entropy >= 1.5 * np.log(count):
            return True
    return False


def _has_a_lone_class(y: AnyArray) -> bool:
    """Whether a fold of these rows would leave a class with nothing to train on."""
    return not is_fractional(y) and bool(np.unique(y, return_counts=True)[1].min() == 1)
