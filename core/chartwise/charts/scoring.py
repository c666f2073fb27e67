"""Cross-validation of every candidate: the charts of a grid, and the stops of global models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from chartwise.charts.atlas import Atlas, Chart
from chartwise.charts.extent import Extent
from chartwise.charts.family import Family
from chartwise.charts.global_models import GlobalSpace, Stops, Table, global_spaces, score_path
from chartwise.charts.grid import Space
from chartwise.charts.spec import ChartSpec
from chartwise.charts.view import View
from chartwise.data.dataset import Dataset
from chartwise.data.folds import held_out_rows, split_fold
from chartwise.errors import InvalidInput
from chartwise.kinds.base import FitContext
from chartwise.numerics.arrays import AnyArray, BoolArray, FloatArray, IntArray
from chartwise.numerics.threads import in_parallel
from chartwise.preprocessing.geometry import GeometryName

DIAGNOSIS = np.dtype(
    [("standard_error", "f4"), ("noise", "f4"), ("status", "i1"), ("out_of_support", "?")]
)
_MAX_SCORED_ROWS, _MIN_SCORED_ROWS = 6000, 400
_MAX_SCORES = 64_000
"""For each candidate, which bounds the memory when classes are many."""
_MAX_RESULTS = 100_000
_RADIUS_SAMPLE = 200
_SCORING_PROGRESS = 0.8


@dataclass(frozen=True)
class CandidateScores:
    """Candidates are in the grid's order, and then the global models' stops follow."""

    held_out: list[IntArray]
    """The rows of each fold that was used."""
    rows: IntArray
    """Those that were scored, fold by fold."""
    folds: IntArray
    weights: FloatArray
    """The rows' own weights, times their inverse sampling rates."""
    scores: AnyArray
    """By candidate, row and score."""
    diagnoses: AnyArray
    """A `DIAGNOSIS` for each chart and row."""
    constants: AnyArray
    """The scores of the local constant, for each support of each space."""
    index_bytes: FloatArray
    """About how much memory each space would take, for the whole table."""
    outside: dict[bool, BoolArray]
    """Which rows lie outside their fold's `Extent`, by whether the model is compositional."""
    views: dict[Space, list[View]]
    """What each fold learned."""
    stops: dict[GlobalSpace, list[Stops]]
    paths: IntArray
    """Which global model each stop belongs to."""


class _SpaceScores(NamedTuple):
    scores: AnyArray
    diagnoses: AnyArray
    constants: AnyArray
    row_bytes: float
    view: View


def score_candidates(
    grid: dict[Space, list[Chart]],
    data: Dataset,
    family: Family,
    spec: ChartSpec,
    context: FitContext,
    labels: Sequence[object],
) -> CandidateScores:
    """`data.y` holds the family's encoded outcomes."""
    assert data.y is not None
    held_out, rows, folds, weights = _scored_rows(data, family, spec, labels)
    targets, wholes = family.targets(data.y[rows]), global_spaces(spec, len(data.X))
    outside: dict[bool, list[BoolArray]] = {space.is_compositional: [] for space in grid}
    layouts = [space.layout(len(data.X)) for space in wholes]
    tables: dict[tuple[GeometryName, int], list[tuple[Table, FloatArray]]] = {
        layout: [] for layout in layouts
    }

    def tasks() -> Iterator[tuple[Any, ...]]:
        for fold, own in enumerate(held_out):
            training, rest = split_fold(data, own)
            if training.weights is not None and not training.weights.any():
                raise InvalidInput(f"Fold {fold} holds out every row with weight.", "too_few_rows")
            queries = rest[np.searchsorted(own, rows[folds == fold])]
            for is_compositional, flags in outside.items():
                flags.append(np.zeros(len(queries), np.bool_))
                Extent.learn(training, is_compositional, spec.seed).flag(queries, flags[-1])
            for layout, made in tables.items():
                table = Table.of(*layout, training, family, spec, sampled=True)
                made.append((table, table.view.coordinates(queries)))
            for space, charts in grid.items():
                yield _score_space, space, charts, training, queries, family, spec
        for (name, _), layout in zip(wholes, layouts, strict=True):
            shared = targets, weights, family, spec.seed, len(data.X)
            yield score_path, name, tables[layout], *shared

    parts, n_local = [], len(held_out) * len(grid)
    for part in in_parallel(tasks()):
        parts.append(part)
        done = len(parts) + (len(held_out) - 1) * max(len(parts) - n_local, 0)
        context.report_progress(_SCORING_PROGRESS * done / (n_local + len(held_out) * len(wholes)))
    by_space, paths = [parts[at : n_local : len(grid)] for at in range(len(grid))], parts[n_local:]

    def joined(field: str) -> list[AnyArray]:
        return [np.concatenate([getattr(each, field) for each in own], axis=1) for own in by_space]

    return CandidateScores(
        held_out,
        rows,
        folds,
        weights,
        np.concatenate([*joined("scores"), *(scores for scores, _ in paths)], dtype=np.float32),
        np.concatenate(joined("diagnoses")),
        np.concatenate(joined("constants")),
        len(data.X) * np.array([max(each.row_bytes for each in own) for own in by_space]),
        {is_compositional: np.concatenate(flags) for is_compositional, flags in outside.items()},
        {space: [each.view for each in own] for space, own in zip(grid, by_space, strict=True)},
        {space: stops for space, (_, stops) in zip(wholes, paths, strict=True)},
        np.repeat(np.arange(len(paths)), [len(scores) for scores, _ in paths]),
    )


def _scored_rows(
    data: Dataset, family: Family, spec: ChartSpec, labels: Sequence[object]
) -> tuple[list[IntArray], IntArray, IntArray, FloatArray]:
    """The folds that are used, and a sample of their rows, with each one's fold and weight."""
    assert data.y is not None
    strata = family.strata(data.y)
    # Among many classes, one that a fold lacks is simply missed there.
    held_out = held_out_rows(
        spec.folds,
        strata,
        data.groups,
        seed=spec.seed,
        labels=labels,
        every_class=family.width == 1,
    )
    weights = data.row_weights
    fold_of_row = np.full(len(data.X), -1)
    for fold, own in enumerate(held_out):
        fold_of_row[own] = fold
    max_rows = min(max(_MAX_SCORES // family.width, _MIN_SCORED_ROWS), _MAX_SCORED_ROWS)
    rows, rates = family.sample(data.y, weights * (fold_of_row >= 0), max_rows, spec.seed)
    if not len(rows):
        raise InvalidInput("No row that folds holds out has any weight.", "invalid_folds")
    used, folds = np.unique(fold_of_row[rows], return_inverse=True)
    order = np.argsort(folds, kind="stable")
    return [held_out[at] for at in used], rows[order], folds[order], (weights[rows] * rates)[order]


def _score_space(
    space: Space,
    charts: list[Chart],
    training: Dataset,
    X: FloatArray,
    family: Family,
    spec: ChartSpec,
) -> _SpaceScores:
    assert training.y is not None
    view, coordinates = View.learn(space, training, family, spec.seed)
    atlas = Atlas(coordinates, training.y, training.weights, family, spec, space.on_surface)
    plan, queries = atlas.plan(charts), view.coordinates(X)
    limits = atlas.radius_limits(plan, training.groups, spec.seed, _RADIUS_SAMPLE)
    supports = np.unique([chart.support_size for chart in charts], return_index=True)[1]
    scores = np.empty((len(charts), len(X), family.width), np.float32)
    constants, diagnoses = scores[supports], np.empty(scores.shape[:2], DIAGNOSIS)
    step = max(_MAX_RESULTS // (len(charts) * family.width), 16)
    for start in range(0, len(X), step):
        rows = slice(start, start + step)
        results = atlas.fit(plan, queries[rows]).swapaxes(0, 1)
        scores[:, rows] = results["score"].clip(-family.bound, family.bound)
        constants[:, rows] = results["constant"][supports]
        diagnoses["status"][:, rows] = results["status"].max(axis=2)
        diagnoses["out_of_support"][:, rows] = results["radius"][:, :, 0] > limits[:, None]
        for name in ("standard_error", "noise"):
            diagnoses[name][:, rows] = results[name][:, :, 0].clip(0, 1e30)
    return _SpaceScores(scores, diagnoses, constants, atlas.nbytes / atlas.n_rows, view)
