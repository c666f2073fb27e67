"""Cross-validation: which rows each fold holds out, and the two tables that it makes.

scikit-learn's splitters are not used: `StratifiedGroupKFold` is too slow for a group per row,
which ids and duplicate detection produce, and the same seed must keep giving the same model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, TypeAlias

import numpy as np
from msgspec import Meta

from chartwise.data.dataset import Dataset, Preprocess
from chartwise.errors import InvalidInput, message, quoted, row_ref
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray

MAX_FOLDS = 1000
_Row: TypeAlias = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Folds: TypeAlias = (
    Annotated[int, Meta(ge=2, le=MAX_FOLDS)]
    | Annotated[tuple[tuple[_Row, ...], ...], Meta(min_length=1, max_length=MAX_FOLDS)]
)
"""A count, or lists of held-out rows. A single list is a holdout."""

_GROUPS_NOTE = " Rows that share an id count as one group, and so do copies of a row."
_FRACTION_STRATA = 5
_MAX_GREEDY_GROUPS = 2000


def held_out_rows(
    folds: Folds,
    y: AnyArray,
    groups: IntArray | None = None,
    *,
    seed: int = 0,
    labels: Sequence[object] = (),
    every_class: bool = True,
) -> list[IntArray]:
    """The ascending rows that each fold holds out. No row is held out twice.

    `y` holds class numbers, or fractions. Counted folds are stratified by it. A group stays in
    one fold. With `every_class`, each fold must leave every class to train on. `labels` names the
    classes in messages.

    >>> [rows.tolist() for rows in held_out_rows(((3, 0),), np.array([0, 0, 1, 1]))]
    [[0, 3]]
    """
    if y.min() == y.max():
        raise InvalidInput("y has a single class; two are needed.", "single_class")
    fractional = is_fractional(y)
    strata = _quantile_strata(y) if fractional else renumbered(y)
    groups = None if groups is None else renumbered(groups)
    if isinstance(folds, int):
        fold_of_row = _stratified_folds(folds, strata, groups, np.random.default_rng(seed))
        held_out = [np.flatnonzero(fold_of_row == fold) for fold in range(folds)]
    else:
        held_out = _checked_folds(folds, len(y), groups)
    sizes = np.bincount(strata)
    for fold, rows in enumerate(held_out):
        taken_whole = np.bincount(strata[rows], minlength=len(sizes)) == sizes
        if every_class and not fractional and taken_whole.any():
            row = int(np.argmax(taken_whole[strata]))
            copies = "" if groups is None else _GROUPS_NOTE
            name = (
                quoted([labels[int(y[row])]]) if labels else message("of {}", row_ref(row, "row"))
            )
            raise InvalidInput(
                message(
                    "Fold {} holds out every row of the class {}, which leaves none to train on; "
                    "each class needs {} in two folds or more.{}",
                    fold,
                    name,
                    _unit(groups),
                    copies,
                ),
                f"too_few_{_unit(groups)}",
            )
    return held_out


@dataclass(frozen=True)
class Fold:
    """Any preprocessing is refitted on the training rows alone, so folds may differ in columns."""

    training: Dataset
    """Preprocessed. It can be divided again."""
    rows: IntArray
    """Those that are held out."""
    raw: FloatArray
    """The held-out rows, in the user's columns."""
    preprocess: Preprocess
    """From rows in the user's columns to those of `training`."""

    @property
    def held_out(self) -> FloatArray:
        return self.preprocess(self.raw)


def make_fold(data: Dataset, held_out: IntArray) -> Fold:
    kept = np.delete(np.arange(len(data.X)), held_out)
    if data.origin is None:
        return Fold(data.take(kept), held_out, data.X[held_out], np.asarray)
    earlier = make_fold(data.origin.data, held_out)
    training, last = data.origin.refit(earlier.training)
    first = earlier.preprocess
    return Fold(data.with_rows(kept, training), held_out, earlier.raw, lambda X: last(first(X)))


def split_fold(data: Dataset, held_out: IntArray) -> tuple[Dataset, FloatArray]:
    """One fold's training table and its held-out rows, both preprocessed."""
    fold = make_fold(data, held_out)
    return fold.training, fold.held_out


def linked_groups(first: IntArray | None, second: IntArray | None) -> IntArray | None:
    """The smallest groups in which rows that share either number stay together."""
    if first is None or second is None:
        return second if first is None else first
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    second = second + first.max() + 1
    links = coo_array((np.ones(len(first)), (first, second)), shape=(int(second.max()) + 1,) * 2)
    return renumbered(connected_components(links, directed=False)[1][first])


def is_fractional(y: AnyArray) -> bool:
    return y.dtype.kind == "f" and bool((y % 1).any())


def renumbered(values: AnyArray) -> IntArray:
    return np.unique(values, return_inverse=True)[1].astype(np.int64)


def _quantile_strata(y: AnyArray) -> IntArray:
    edges = np.quantile(y, np.linspace(0, 1, _FRACTION_STRATA + 1)[1:-1])
    # Counting from both sides gives a value that many rows share a stratum of its own.
    return renumbered(np.searchsorted(edges, y, "left") + np.searchsorted(edges, y, "right"))


def _unit(groups: IntArray | None) -> str:
    return "rows" if groups is None else "groups"


def _stratified_folds(
    n_folds: int, strata: IntArray, groups: IntArray | None, random: np.random.Generator
) -> IntArray:
    n_units = len(strata) if groups is None else int(groups.max()) + 1
    if n_units < n_folds:
        raise InvalidInput(
            f"{n_folds} folds need at least {n_folds} {_unit(groups)}, but there are {n_units}; "
            f"send more {_unit(groups)}, or ask for fewer folds."
            + ("" if groups is None else _GROUPS_NOTE),
            f"too_few_{_unit(groups)}",
        )
    if groups is not None:
        return _folds_of_groups(n_folds, strata, groups, random)[groups]
    order = random.permutation(n_units)
    fold_of_row = np.empty(n_units, dtype=np.int64)
    fold_of_row[order[np.argsort(strata[order], kind="stable")]] = np.arange(n_units) % n_folds
    return fold_of_row


def _folds_of_groups(
    n_folds: int, strata: IntArray, groups: IntArray, random: np.random.Generator
) -> IntArray:
    """Put each large group where its classes are scarcest, and the small ones round-robin."""
    sizes = np.bincount(strata)
    cells, counts = np.unique(groups * len(sizes) + strata, return_counts=True)
    group, stratum = np.divmod(cells, len(sizes))
    share = counts / sizes[stratum]
    weight = np.bincount(group, share**2)
    starts = np.searchsorted(group, np.arange(len(weight) + 1))
    order = random.permutation(len(weight))
    order = order[np.argsort(-weight[order], kind="stable")]
    large, small = np.split(order, [_MAX_GREEDY_GROUPS])

    fold_of_group = np.empty(len(weight), dtype=np.int64)
    load = np.zeros((n_folds, len(sizes)))
    total = np.zeros(n_folds)
    for placed in large:
        own = slice(starts[placed], starts[placed + 1])
        fold = np.lexsort((total, load[:, stratum[own]] @ share[own]))[0]
        load[fold, stratum[own]] += share[own]
        total[fold] += share[own].sum()
        fold_of_group[placed] = fold
    small = small[np.argsort(stratum[starts[small]], kind="stable")]
    fold_of_group[small] = np.arange(len(small)) % n_folds
    return fold_of_group


def _checked_folds(
    folds: tuple[tuple[int, ...], ...], n_rows: int, groups: IntArray | None
) -> list[IntArray]:
    held_out = [np.sort(np.array(rows, dtype=np.int64)) for rows in folds]
    fold_of_row = np.full(n_rows, -1)
    for fold, rows in enumerate(held_out):
        if not 0 < len(rows) < n_rows or rows[-1] >= n_rows:
            raise InvalidInput(
                f"folds[{fold}] must list some, but not all, of the rows 0 to {n_rows - 1}.",
                "invalid_folds",
            )
        fold_of_row[rows] = fold
    times = np.bincount(np.concatenate(held_out))
    if times.max() > 1:
        raise InvalidInput(
            message(
                "folds lists {} more than once; hold each row out once at most.",
                row_ref(times.argmax(), "row"),
            ),
            "invalid_folds",
        )
    if groups is not None:
        first_row = np.unique(groups, return_index=True)[1][groups]
        if (split := np.flatnonzero(fold_of_row != fold_of_row[first_row])).size:
            raise InvalidInput(
                f"folds separates rows {first_row[split[0]]} and {split[0]}, which share a group; "
                "hold out whole groups.",
                "invalid_folds",
            )
    return held_out
