"""Scoring columns by their correlation with the outcome, and the rules that select among them."""

from collections.abc import Sequence

import numpy as np

from chartwise.data.labels import Classes
from chartwise.errors import InvalidInput
from chartwise.kinds.base import FitContext
from chartwise.limits import Limits
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray
from chartwise.projections.checks import check_work

_BATCH_CELLS = 2**20


def as_targets(y: AnyArray, n_columns: int, limits: Limits) -> FloatArray:
    """Centred rows of unit length: y itself, or for text an indicator of each class."""
    if y.dtype == object:
        classes = Classes.learn(y)
        # The indicators of two classes mirror each other.
        count = 1 if len(classes.labels) == 2 else len(classes.labels)
        limits.check_shape("The table of class indicators", len(y), count)
        limits.check_shape("The table of scores by class", n_columns, count)
        columns = (classes.codes(y)[:, None] == np.arange(count)).astype(np.float64)
    else:
        columns = y.astype(np.float64)[:, None]
        if columns.min() == columns.max():
            raise InvalidInput(
                f"y is {y[0]} in every row; screening needs two different values.", "single_class"
            )
    return np.ascontiguousarray(unit_columns(columns).T)


def unit_columns(Z: FloatArray) -> FloatArray:
    """Centre each column and give it unit length, so that products are correlations."""
    U: FloatArray = Z - Z.mean(axis=0)
    U /= np.maximum(np.maximum(U.max(axis=0), -U.min(axis=0)), np.finfo(np.float64).tiny)
    U /= np.maximum(np.sqrt(np.einsum("ij,ij->j", U, U)), 1e-100)
    return U


def score_columns(U: FloatArray, targets: FloatArray) -> FloatArray:
    """The absolute correlation of each target (rows) with each unit column."""
    scores: FloatArray = np.minimum(np.abs(targets @ U), 1.0)
    return scores


def highest(scores: FloatArray, count: int, among: IntArray | None = None) -> IntArray:
    """The columns with the highest scores, best first. Ties go to the earlier column."""
    columns: IntArray = np.arange(len(scores)) if among is None else among
    # Equal columns can differ in their last digits, by their place in a matrix product.
    order = np.argsort(-scores[columns].round(13), kind="stable")
    return np.asarray(columns[order[:count]], np.int64)


def above_threshold(scores: FloatArray, ranked: IntArray, threshold: float) -> IntArray:
    """Those of the ranked columns that reach this share of the way from lowest to highest."""
    high, low = scores[ranked].max(), scores[ranked].min()
    return ranked[: np.count_nonzero(scores[ranked] >= low + threshold * (high - low) - 1e-14)]


def permutation_p_values(
    U: FloatArray,
    targets: FloatArray,
    scores: FloatArray,
    permutations: int | Sequence[Sequence[int]],
    seed: int,
    context: FitContext,
) -> FloatArray:
    """The share of orders of y, counting the observed one, that score each column as high."""
    n_rows, n_columns = U.shape
    count = permutations if isinstance(permutations, int) else len(permutations)
    # Shuffling a row costs as much as hundreds of multiplications.
    work = count * (n_rows * 200 + len(targets) * (n_rows + 20) * (n_columns + 20))
    check_work("The permutation test", work, context.limits, "Use fewer permutations")
    if not isinstance(permutations, int) and len(permutations[0]) != n_rows:
        raise InvalidInput(
            f"spec: permutations orders {len(permutations[0])} rows, but X has {n_rows}.",
            "invalid_spec",
        )
    generator, bar = np.random.default_rng(seed), scores - 1e-12
    as_high: FloatArray = np.zeros(n_columns)
    batch = max(min(_BATCH_CELLS // n_rows, 255), 1)
    width = _BATCH_CELLS // 8 // batch
    for start in range(0, count, batch):
        if isinstance(permutations, int):
            orders = np.tile(np.arange(n_rows), (min(batch, count - start), 1))
            generator.permuted(orders, axis=1, out=orders)
        else:
            orders = np.array(permutations[start : start + batch])
        reached = np.zeros((len(orders), n_columns), np.bool_)
        for target in targets:
            shuffled = target[orders]
            for first in range(0, n_columns, width):
                columns = slice(first, first + width)
                products = shuffled @ U[:, columns]
                reached[:, columns] |= np.abs(products, out=products) >= bar[columns]
        as_high += reached.view(np.uint8).sum(axis=0, dtype=np.uint8)
        context.report_progress((start + len(orders)) / count)
    p_values: FloatArray = (as_high + 1) / (count + 1)
    return p_values
