"""Every candidate's answers for rows that it was not trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from chartwise.charts.atlas import Atlas, Chart
from chartwise.charts.grid import Space
from chartwise.charts.sampling import balanced_sample
from chartwise.charts.spec import ChartSpec
from chartwise.charts.view import View
from chartwise.data.dataset import Dataset
from chartwise.data.folds import divide, held_out_rows
from chartwise.errors import InvalidInput
from chartwise.kinds.base import FitContext
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray
from chartwise.numerics.threads import in_parallel

ANSWER = np.dtype([("log_odds", "f4"), ("status", "i1"), ("out_of_support", "?")])
_MAX_SCORED_ROWS = 6000
_RADIUS_SAMPLE = 200
_SHARE_OF_THE_WORK = 0.85


@dataclass(frozen=True)
class Scores:
    rows: IntArray
    folds: IntArray
    """The fold that held out each of `rows`."""
    weights: FloatArray
    """The rows' own weights, times the number of rows that each stands for in a sample."""
    answers: AnyArray
    """An `ANSWER` for each row and each candidate, in the grid's order."""
    constants: AnyArray
    """The log odds of the local constant, for each row and each support of each space."""
    index_bytes: FloatArray
    """About how much memory each space would take, for the whole table."""


def score_candidates(
    grid: dict[Space, list[Chart]],
    data: Dataset,
    spec: ChartSpec,
    context: FitContext,
    labels: Sequence[object],
) -> Scores:
    """`data.y` holds the share of the second class."""
    assert data.y is not None
    held_out = held_out_rows(spec.folds, data.y, data.groups, seed=spec.seed, labels=labels)
    weights = np.ones(len(data.X)) if data.weights is None else data.weights
    fold_of_row = np.full(len(data.X), -1)
    for fold, rows in enumerate(held_out):
        fold_of_row[rows] = fold
    rows, stands_for = balanced_sample(
        data.y, weights * (fold_of_row >= 0), _MAX_SCORED_ROWS, spec.seed
    )
    if not len(rows):
        raise InvalidInput("No row that folds holds out has any weight.", "invalid_folds")
    folds = fold_of_row[rows]
    used_folds = np.unique(folds)

    def tasks() -> Iterator[tuple[Any, ...]]:
        for fold in used_folds:
            training, rest = divide(data, held_out[fold])
            if training.weights is not None and not training.weights.any():
                raise InvalidInput(f"Fold {fold} holds out every row with weight.", "too_few_rows")
            queries = rest[np.searchsorted(held_out[fold], rows[folds == fold])]
            yield from ((space, charts, training, queries, spec) for space, charts in grid.items())

    parts = []
    for part in in_parallel(_score_space, tasks()):
        parts.append(part)
        context.report_progress(_SHARE_OF_THE_WORK * len(parts) / (len(used_folds) * len(grid)))
    by_fold = [parts[start : start + len(grid)] for start in range(0, len(parts), len(grid))]
    answers, constants = (
        np.block([[part[field] for part in spaces] for spaces in by_fold]) for field in (0, 1)
    )
    order = np.argsort(folds, kind="stable")
    row_bytes = np.array([[part[2] for part in spaces] for spaces in by_fold], np.float64)
    index_bytes: FloatArray = len(data.X) * row_bytes.max(axis=0)
    weights = weights[rows] * stands_for
    return Scores(rows[order], folds[order], weights[order], answers, constants, index_bytes)


def _score_space(
    space: Space, charts: list[Chart], training: Dataset, X: FloatArray, spec: ChartSpec
) -> tuple[AnyArray, AnyArray, float]:
    assert training.y is not None
    view, coordinates = View.learn(space, training, spec.seed)
    atlas = Atlas(coordinates, training.y, training.weights, spec, space.on_surface)
    plan = atlas.plan(charts)
    results = atlas.fit(plan, view.coordinates(X))
    limits = atlas.radius_limits(plan, training.groups, spec.seed, _RADIUS_SAMPLE)
    answers = np.empty(results.shape, ANSWER)
    answers["log_odds"], answers["status"] = results["log_odds"].clip(-99, 99), results["status"]
    answers["out_of_support"] = results["radius"] > limits
    one_per_support = np.unique([chart.support_size for chart in charts], return_index=True)[1]
    return answers, results["constant"][:, one_per_support], atlas.nbytes / atlas.n_rows
