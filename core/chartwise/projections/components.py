"""Which components a reconstruction uses, and which columns of scores belong to them."""

import re
from collections.abc import Sequence

import numpy as np

from chartwise.data.columns import fold
from chartwise.data.schema import Schema
from chartwise.data.table import Table
from chartwise.errors import InvalidInput, quoted
from chartwise.numerics.arrays import FloatArray, IntArray

_SCORE_NAME = re.compile(r"score_(0|[1-9][0-9]{0,8})")


def chosen_scores(
    scores: Table, count: int | None, listed: Sequence[int] | None, n_scores: int
) -> tuple[FloatArray, IntArray]:
    """A column of scores for each component that is used, and those components.

    Columns that are named as in a reply of `project` match by name, and others by position.
    """
    names = map(fold, scores.columns or ())
    named = sorted({int(found[1]) for found in map(_SCORE_NAME.fullmatch, names) if found})
    if count is None and listed is None:
        count, listed = (None, named) if named else (min(scores.values.shape[1], n_scores), None)
    used = used_components(count, listed, n_scores)
    if named:
        wanted = Schema(len(used), tuple(f"score_{component}" for component in used))
        return wanted.read(scores, unknown="ignore").X, used
    given = Schema(scores.values.shape[1], scores.columns).read(scores).X
    if scores.is_keyed:
        raise InvalidInput(
            "The keys of an object have no order; name scores score_0, score_1 and so on, "
            "or send each row as a list.",
            "unnamed_columns",
        )
    if given.shape[1] == n_scores:
        return np.ascontiguousarray(given[:, used]), used
    if given.shape[1] != len(used):
        raise InvalidInput(
            f"scores has {given.shape[1]} columns; expected one for each of the model's "
            f"{n_scores} components, or for each of the {len(used)} that are used.",
            "wrong_column_count",
        )
    return given, used


def used_components(count: int | None, listed: Sequence[int] | None, n_scores: int) -> IntArray:
    if listed is None:
        if count is None or not 1 <= count <= n_scores:
            raise InvalidInput(f"n_components is {count}; this model has 1 to {n_scores}.")
        return np.arange(count)
    if count is not None:
        raise InvalidInput("Send at most one of n_components and components.")
    listed = np.asarray(listed).tolist()
    if not listed or len(set(listed)) < len(listed) or min(listed) < 0 or max(listed) >= n_scores:
        raise InvalidInput(
            f"components is [{quoted(listed)}]; list distinct indices from 0 to {n_scores - 1}."
        )
    return np.array(listed, dtype=np.int64)
