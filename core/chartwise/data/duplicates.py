"""Finding the copies in a table, so that recognising one does not pass for skill."""

from dataclasses import replace

import numpy as np

from chartwise.data.dataset import Dataset
from chartwise.data.folds import Folds, is_fractional, linked_groups, renumbered
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray
from chartwise.preprocessing.geometry import proportions

_MIN_ORIGINALS, _MANY_ORIGINALS = 5, 20
_FEW_COPIES = 5
_ROWS_PER_COLUMN = 10


def with_duplicates_grouped(
    data: Dataset, folds: Folds | None, compositional: bool = False
) -> Dataset:
    """Group the rows that share an id and, unless groups are given, each row with its copies.

    Copies come from oversampling or a join, and in a composition a multiple is one too. Equal rows
    may instead be separate observations of a few categories, which new rows will repeat, and which
    every fold must therefore train on.
    """
    if data.y is None or isinstance(folds, tuple):
        return data
    groups = data.groups
    if groups is None:
        source = data
        while origin := source.origin:
            source, compositional = origin.data, origin.is_compositional
        groups = _copies(source.X, data.y, folds, compositional)
    return replace(data, groups=linked_groups(groups, data.ids))


def _copies(
    X: FloatArray, y: AnyArray, n_folds: int | None, compositional: bool
) -> IntArray | None:
    # Rounding hides the last digits, in which the proportions of multiples differ.
    rows = proportions(X).astype(np.float32) if compositional else X
    firsts = _first_copies(rows)
    originals = np.flatnonzero(firsts == np.arange(len(X)))
    if not (n_folds or _MIN_ORIGINALS) <= len(originals) < len(X):
        return None
    signs = [_outcomes_repeat(y, firsts), *_columns_are_fine(X[originals])]
    if len(originals) >= _MANY_ORIGINALS:
        are_copies = sum(signs) >= 2
    else:
        are_copies = all(signs) and not _has_a_lone_class(y[originals])
    if not are_copies:
        return None
    # A common row with mixed outcomes, such as one of zeros, is a category among the copies.
    is_mixed = np.bincount(firsts, y != y[firsts]) > 0
    is_category = is_mixed & (np.bincount(firsts) > len(X) / _MANY_ORIGINALS)
    groups = np.where(is_category[firsts], np.arange(len(X)), firsts)
    return renumbered(groups)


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


def _outcomes_repeat(y: AnyArray, firsts: IntArray) -> bool:
    shares = np.unique(y, return_counts=True)[1] / len(y)
    n_repeats = np.count_nonzero(firsts != np.arange(len(y)))
    return bool(np.count_nonzero(y != y[firsts]) <= 0.1 * n_repeats * (1 - shares @ shares))


def _columns_are_fine(originals: FloatArray) -> tuple[bool, bool]:
    """Whether one column tells most rows apart, and whether all allow far more rows than occur."""
    ordered, count = np.sort(originals, axis=0), len(originals)
    n_values = 1 + np.count_nonzero(ordered[1:] > ordered[:-1], axis=0)
    return bool(n_values.max() > count / 2), bool(np.log(n_values).sum() >= 1.5 * np.log(count))


def _has_a_lone_class(y: AnyArray) -> bool:
    """Whether a fold of these rows would leave a class with nothing to train on."""
    return not is_fractional(y) and bool(np.unique(y, return_counts=True)[1].min() == 1)
