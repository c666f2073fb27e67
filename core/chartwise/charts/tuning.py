"""Tuning: score every candidate out of fold, stack them, and validate the ensemble."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
from scipy.special import expit

from chartwise.calibration import LogisticMap
from chartwise.charts.atlas import Atlas, Chart
from chartwise.charts.extent import Extent
from chartwise.charts.grid import Space
from chartwise.charts.kernels import layout
from chartwise.charts.metric import MetricName, balanced_sample
from chartwise.charts.spec import ChartSpec
from chartwise.charts.stacking import (
    MEMBER_LOG_ODDS,
    Blender,
    MemoryBudget,
    Stack,
    log_prior,
    stack,
)
from chartwise.charts.view import View
from chartwise.data.dataset import Dataset
from chartwise.data.folds import held_out_rows, split_fold
from chartwise.errors import InvalidInput
from chartwise.kinds.base import FitContext
from chartwise.numerics.arrays import AnyArray, BoolArray, FloatArray, IntArray, Outputs
from chartwise.numerics.threads import in_parallel
from chartwise.preprocessing.geometry import GeometryName
from chartwise.supervised.base import Outcomes
from chartwise.supervised.validation import Validation

PREDICTION = np.dtype([("log_odds", "f4"), ("status", "i1"), ("out_of_support", "?")])
_MAX_SCORED_ROWS = 6000
_RADIUS_SAMPLE = 200
_SCORING_PROGRESS = 0.85

SMALL_INDEX_BYTES = 2**23
"""Below this, saving memory is not worth any accuracy."""
_OUTER_FOLDS = 5
_SAME_LOG_ODDS = 4
"""Candidates that agree to this many decimals count once."""


@dataclass(frozen=True)
class CandidateScores:
    rows: IntArray
    folds: IntArray
    """The fold that held out each of `rows`."""
    weights: FloatArray
    """The rows' own weights, times their inverse sampling rates."""
    predictions: AnyArray
    """A `PREDICTION` for each row and each candidate, in the grid's order."""
    constants: AnyArray
    """The log odds of the local constant, for each row and each support of each space."""
    index_bytes: FloatArray
    """About how much memory each space would take, for the whole table."""
    outside: dict[bool, BoolArray]
    """Which rows lie outside their fold's `Extent`, by whether the model is compositional."""


def score_candidates(
    grid: dict[Space, list[Chart]],
    data: Dataset,
    spec: ChartSpec,
    context: FitContext,
    labels: Sequence[object],
) -> CandidateScores:
    """`data.y` holds the share of the second class."""
    assert data.y is not None
    held_out = held_out_rows(spec.folds, data.y, data.groups, seed=spec.seed, labels=labels)
    weights = np.ones(len(data.X)) if data.weights is None else data.weights
    fold_of_row = np.full(len(data.X), -1)
    for fold, rows in enumerate(held_out):
        fold_of_row[rows] = fold
    rows, sampling_weights = balanced_sample(
        data.y, weights * (fold_of_row >= 0), _MAX_SCORED_ROWS, spec.seed
    )
    if not len(rows):
        raise InvalidInput("No row that folds holds out has any weight.", "invalid_folds")
    folds = fold_of_row[rows]
    used_folds = np.unique(folds)
    outside: dict[bool, list[BoolArray]] = {space.is_compositional: [] for space in grid}

    def tasks() -> Iterator[tuple[Any, ...]]:
        for fold in used_folds:
            training, rest = split_fold(data, held_out[fold])
            if training.weights is not None and not training.weights.any():
                raise InvalidInput(f"Fold {fold} holds out every row with weight.", "too_few_rows")
            queries = rest[np.searchsorted(held_out[fold], rows[folds == fold])]
            for is_compositional, flags in outside.items():
                flags.append(np.zeros(len(queries), np.bool_))
                Extent.learn(training, is_compositional, spec.seed).flag(queries, flags[-1])
            yield from ((space, charts, training, queries, spec) for space, charts in grid.items())

    parts = []
    for part in in_parallel(_score_space, tasks()):
        parts.append(part)
        context.report_progress(_SCORING_PROGRESS * len(parts) / (len(used_folds) * len(grid)))
    by_fold = [parts[start : start + len(grid)] for start in range(0, len(parts), len(grid))]
    predictions, constants = (
        np.block([[part[field] for part in spaces] for spaces in by_fold]) for field in (0, 1)
    )
    order = np.argsort(folds, kind="stable")
    row_bytes = np.array([[part[2] for part in spaces] for spaces in by_fold], np.float64)
    index_bytes: FloatArray = len(data.X) * row_bytes.max(axis=0)
    weights = weights[rows] * sampling_weights
    return CandidateScores(
        rows[order],
        folds[order],
        weights[order],
        predictions,
        constants,
        index_bytes,
        {is_compositional: np.concatenate(flags) for is_compositional, flags in outside.items()},
    )


def _score_space(
    space: Space, charts: list[Chart], training: Dataset, X: FloatArray, spec: ChartSpec
) -> tuple[AnyArray, AnyArray, float]:
    assert training.y is not None
    view, coordinates = View.learn(space, training, spec.seed)
    atlas = Atlas(coordinates, training.y, training.weights, spec, space.on_surface)
    plan = atlas.plan(charts)
    results = atlas.fit(plan, view.coordinates(X))
    limits = atlas.radius_limits(plan, training.groups, spec.seed, _RADIUS_SAMPLE)
    predictions = np.empty(results.shape, PREDICTION)
    predictions["log_odds"], predictions["status"] = (
        results["log_odds"].clip(-99, 99),
        results["status"],
    )
    predictions["out_of_support"] = results["radius"] > limits
    one_per_support = np.unique([chart.support_size for chart in charts], return_index=True)[1]
    return predictions, results["constant"][:, one_per_support], atlas.nbytes / atlas.n_rows


class Candidate(msgspec.Struct, frozen=True):
    geometry: GeometryName
    metric: MetricName
    chart: Chart
    loss: float
    """Its out-of-fold Brier loss."""
    covariate_weight: float | None = None


class Tuning(msgspec.Struct, frozen=True):
    candidates: tuple[Candidate, ...]
    """By rising loss."""
    validation: Validation
    local_constant: float
    """The Brier loss of the best local constant, as in the validation."""
    statuses: dict[str, float]
    fallback: float
    out_of_support: float
    """These three are shares of the validation's rows."""

    def summary(self) -> Outputs:
        validation = self.validation.summary()
        validation["baselines"]["local_constant"] = self.local_constant
        validation["status_shares"] = self.statuses
        validation["fallback_share"] = self.fallback
        validation["out_of_support_share"] = self.out_of_support
        candidates = [
            describe(Space(each.geometry, each.metric, each.covariate_weight), each.chart)
            | {"loss": each.loss}
            for each in self.candidates
        ]
        return {"candidates": candidates, "validation": validation}


@dataclass(frozen=True)
class Choice:
    weights: dict[Space, dict[Chart, float]]
    link: LogisticMap
    """Recalibrates, but does not shift to a prevalence."""
    tuning: Tuning | None = None


def describe(space: Space, chart: Chart) -> Outputs:
    """The options of a spec that fits this one chart."""
    options = {name: value for name, value in space._asdict().items() if value is not None}
    return options | msgspec.structs.asdict(chart)


def choose(
    grid: dict[Space, list[Chart]], scores: CandidateScores, outcomes: Outcomes, X: FloatArray
) -> Choice:
    listed = [(space, chart) for space, charts in grid.items() for chart in charts]
    scored = replace(outcomes.take(scores.rows), weights=scores.weights)
    y = scored.targets[:, 1]
    Z = scores.predictions["log_odds"].clip(-MEMBER_LOG_ODDS, MEMBER_LOG_ODDS).astype(np.float64)
    losses = np.average((expit(Z) - y[:, None]) ** 2, axis=0, weights=scored.weights).round(8)
    simplest_first = sorted(range(len(listed)), key=lambda at: listed[at][1].complexity)
    distinct = _distinct(Z, simplest_first)
    Z, priors = Z[:, distinct], np.array([log_prior(*listed[at], X.shape[1]) for at in distinct])
    spaces = np.repeat(np.arange(len(grid)), [len(charts) for charts in grid.values()])
    # With the table, its outcomes and its weights, a model then takes three times the table.
    max_bytes = max(2 * X.nbytes - 16 * len(X), SMALL_INDEX_BYTES)
    budget = MemoryBudget(spaces[distinct], scores.index_bytes, max_bytes)

    # Nested validation: each fold is scored by a stack that was fitted without it.
    parts, out_of_fold = (
        _outer_folds(scores.folds, scored.groups),
        np.empty(len(y), scores.predictions.dtype),
    )
    for part in np.unique(parts):
        own = parts == part
        without = stack(Z[~own], y[~own], scored.weights[~own], priors, budget)
        out_of_fold[own] = _blended(scores.predictions[own][:, distinct], without)

    final = stack(Z, y, scored.weights, priors, budget)
    weights: dict[Space, dict[Chart, float]] = defaultdict(dict)
    for at, weight in zip(distinct, final.weights.tolist(), strict=True):
        if weight:
            weights[listed[at][0]][listed[at][1]] = weight
    out_of_fold["out_of_support"] |= scores.outside[any(each.is_compositional for each in weights)]
    candidates = tuple(
        Candidate(space.geometry, space.metric, chart, float(losses[at]), space.covariate_weight)
        for at in sorted(simplest_first, key=losses.__getitem__)
        for space, chart in [listed[at]]
    )
    tuning = _tuning_report(candidates, out_of_fold, scores.constants, scored, outcomes.shift)
    return Choice(dict(weights), final.link, tuning)


def _distinct(Z: FloatArray, order: list[int]) -> list[int]:
    """The first of each set of candidates that give the same predictions."""
    firsts: dict[bytes, int] = {}
    for at in order:
        firsts.setdefault((Z[:, at].round(_SAME_LOG_ODDS) + 0.0).tobytes(), at)
    return list(firsts.values())


def _outer_folds(folds: IntArray, groups: IntArray | None) -> IntArray:
    """The folds, merged if they are many. A single holdout is cut up instead."""
    units = folds
    if folds.min() == folds.max():
        units = np.arange(len(folds)) if groups is None else groups
    if units.min() == units.max():
        raise InvalidInput(
            "folds must hold out at least two rows with weight, from different groups.",
            "invalid_folds",
        )
    return np.unique(units, return_inverse=True)[1] % _OUTER_FOLDS


def _blended(predictions: AnyArray, chosen: Stack) -> AnyArray:
    """What a model with these members would have predicted."""
    members = np.flatnonzero(chosen.weights)
    results = np.zeros((len(predictions), len(members)), layout.RESULT)
    results["log_odds"] = predictions["log_odds"][:, members]
    results["status"] = predictions["status"][:, members]
    results["radius"] = predictions["out_of_support"][:, members]
    blender = Blender(chosen.weights[members], np.zeros(len(members)), chosen.link, tuned=True)
    blend, out_of_fold = blender(results), np.empty(len(predictions), predictions.dtype)
    out_of_fold["log_odds"], out_of_fold["status"] = blend.log_odds, blend.status
    out_of_fold["out_of_support"] = blend.diagnostics["out_of_support"]
    return out_of_fold


def _tuning_report(
    candidates: tuple[Candidate, ...],
    out_of_fold: AnyArray,
    constants: FloatArray,
    scored: Outcomes,
    shift: float,
) -> Tuning:
    weights, statuses = scored.population_weights, out_of_fold["status"]
    log_odds = out_of_fold["log_odds"].astype(np.float64)[:, None] + shift
    errors = (expit(constants + shift) - scored.targets[:, 1:]) ** 2
    shares = np.bincount(statuses, weights, len(layout.STATUSES)) / weights.sum()
    return Tuning(
        candidates,
        scored.validation(log_odds, layout.STATUS_NAMES[statuses]),
        float(np.average(errors, axis=0, weights=weights).min()),
        {name: float(share) for name, share in zip(layout.STATUSES, shares, strict=True) if share},
        float(shares[layout.FIRST_FALLBACK :].sum()),
        float(np.average(out_of_fold["out_of_support"], weights=weights)),
    )
