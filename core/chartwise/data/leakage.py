"""A column that gives the outcome away, as one that is filled in after the event does."""

import numpy as np

from chartwise.data.schema import Schema
from chartwise.errors import quoted
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray

_SAMPLE_ROWS = 1000
_MIN_ROWS = 40
_SCREENED_COLUMNS = 8
_MAX_CLASSES = 50
_MAX_CATEGORIES = 200
_CLASS_ERROR, _NUMBER_ERROR = 0.1, 0.01
"""The share of the outcome's variance that such a column leaves, at most."""


def leakage_warnings(
    schema: Schema, X: FloatArray, y: AnyArray, groups: IntArray | None, has_classes: bool
) -> tuple[str, ...]:
    rows = _sample(y, groups, has_classes)
    if len(rows) < _MIN_ROWS or schema.count < 2:
        return ()
    X, y = X[rows], y[rows]
    labels, codes = np.unique(y, return_inverse=True)
    is_coded = has_classes and len(labels) <= _MAX_CLASSES
    if len(labels) < 2 or (y.dtype == object and not is_coded):
        return ()
    Y = np.eye(len(labels))[codes] if is_coded else y.astype(np.float64)[:, None]
    Y = Y - Y.mean(axis=0)
    Y /= np.abs(Y).max()
    most = (_CLASS_ERROR if is_coded else _NUMBER_ERROR) * 2 * np.square(Y).sum()
    columns = _candidates(schema, X, Y)
    # If a column determines the outcome, rows that are neighbours in it agree.
    steps = np.diff(Y[X.T[columns].argsort(axis=1, kind="stable")], axis=1)
    columns = columns[np.einsum("crk,crk->c", steps, steps) <= most]
    found = [at if schema.names is None else schema.names[at] for at in columns.tolist()]
    if not found:
        return ()
    return (
        f"On its own, {'each of the columns' if found[1:] else 'the column'} {quoted(found)} all "
        "but determines the outcome. If it is only known afterwards, or is derived from the "
        "outcome, leave it out: the validation then overstates what new rows will get.",
    )


def _sample(y: AnyArray, groups: IntArray | None, has_classes: bool) -> IntArray:
    """Shuffled rows, one of each group at most, among which a rare class has its place."""
    random = np.random.default_rng(0)
    rows = random.choice(len(y), min(len(y), 20 * _SAMPLE_ROWS), replace=False)
    if groups is not None:
        rows = rows[np.sort(np.unique(groups[rows], return_index=True)[1])]
    if len(rows) > _SAMPLE_ROWS and has_classes:
        is_like_first = y[rows] == y[rows[0]]
        sides = [rows[side][: _SAMPLE_ROWS // 2] for side in (is_like_first, ~is_like_first)]
        rows = random.permutation(np.concatenate(sides))
    return rows[:_SAMPLE_ROWS]


def _candidates(schema: Schema, X: FloatArray, Y: FloatArray) -> IntArray:
    """The categories, and the columns whose values or absence most follow the outcome."""
    if X.shape[1] <= 2 * _SCREENED_COLUMNS:
        return np.arange(X.shape[1])
    found, blank = [schema.positions("category", "date")[:_MAX_CATEGORIES]], np.isnan(X)
    for cells in (np.nan_to_num(X), 1.0 * blank) if blank.any() else (X,):
        cells = cells - cells[0]
        squares = np.einsum("ij,ij->j", cells, cells) - cells.sum(axis=0) ** 2 / len(X)
        strength = np.square(Y.T @ cells).sum(axis=0) / np.where(squares > 0, squares, np.inf)
        found.append(np.argsort(-strength, kind="stable")[:_SCREENED_COLUMNS])
    return np.unique(np.concatenate(found))
