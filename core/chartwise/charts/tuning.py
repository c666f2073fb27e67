"""Tuning: stack the scored candidates, and validate the ensemble that results."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import msgspec
import numpy as np

from chartwise.calibration.regression import RegressionReport
from chartwise.charts.atlas import Chart
from chartwise.charts.ensemble import N_SPREADS, Blender
from chartwise.charts.family import Family, Gaussian, Link
from chartwise.charts.global_models import GlobalSpace, setting
from chartwise.charts.grid import Space
from chartwise.charts.kernels import layout
from chartwise.charts.metric import MetricName
from chartwise.charts.scoring import CandidateScores
from chartwise.charts.spec import GlobalName
from chartwise.charts.stacking import Candidates, Stack, log_prior, stack
from chartwise.data.dataset import Dataset
from chartwise.errors import InvalidInput
from chartwise.numerics.arrays import AnyArray, BoolArray, FloatArray, IntArray, Outputs
from chartwise.preprocessing.geometry import GeometryName
from chartwise.supervised.base import Outcomes
from chartwise.supervised.regression import PredictionInterval, validate_regression
from chartwise.supervised.validation import Validation

SMALL_INDEX_BYTES = 2**23
"""Below this, saving memory is not worth any accuracy."""
_OUTER_FOLDS = 5
_SAME_SCORES = 4
"""Candidates that agree to this many decimals count once."""


class Candidate(msgspec.Struct, frozen=True):
    geometry: GeometryName
    metric: MetricName
    chart: Chart
    loss: float
    """Out of fold: half the Brier loss over all classes, or the root mean squared error."""
    covariate_weight: float | None = None


class GlobalCandidate(msgspec.Struct, frozen=True):
    name: GlobalName
    setting: int | float
    """The rounds or the ridge."""
    loss: float


class Tuning(msgspec.Struct, frozen=True):
    candidates: tuple[Candidate, ...]
    """By rising loss."""
    validation: Validation | None
    """For classes."""
    local_constant: float
    """The loss of the best local constant, as the candidates' is but at any prevalence."""
    statuses: dict[str, float]
    fallback: float
    out_of_support: float
    """These three are shares of the validation's rows."""
    regression: RegressionReport | None = None
    """For a number."""
    global_candidates: tuple[GlobalCandidate, ...] = ()

    def summary(self) -> Outputs:
        validation: Outputs
        if self.validation is not None:
            validation = self.validation.summary()
        else:
            validation = msgspec.to_builtins(self.regression)
            validation["baselines"] = {"global_constant": validation["constant_rmse"]}
        validation["baselines"]["local_constant"] = self.local_constant
        validation["status_shares"] = self.statuses
        validation["fallback_share"] = self.fallback
        validation["out_of_support_share"] = self.out_of_support
        candidates = [
            describe(Space(each.geometry, each.metric, each.covariate_weight), each.chart)
            | {"loss": each.loss}
            for each in self.candidates
        ]
        wholes = [
            {"model": each.name, setting(each.name, 0)[0]: each.setting, "loss": each.loss}
            for each in self.global_candidates
        ]
        return {"candidates": candidates, "global_candidates": wholes, "validation": validation}


class Members(NamedTuple):
    charts: dict[Space, dict[Chart, float]]
    """With their weights."""
    stops: dict[GlobalSpace, FloatArray]
    """The weights of each global model's stops."""
    link: Link
    """Recalibrates, but does not shift to a prevalence."""


@dataclass(frozen=True)
class Choice:
    members: Members
    tuning: Tuning | None = None
    interval: PredictionInterval | None = None
    warnings: tuple[str, ...] = ()
    held_out_scores: FloatArray = field(default_factory=lambda: np.empty(0))


class _OutOfFold(NamedTuple):
    """What models with the chosen members said of the rows that chose none of them."""

    scores: FloatArray
    spreads: FloatArray
    statuses: IntArray
    outside: BoolArray


def describe(space: Space, chart: Chart) -> Outputs:
    """The options of a spec that fits this one chart."""
    options = {name: value for name, value in space._asdict().items() if value is not None}
    return options | msgspec.structs.asdict(chart)


def choose(
    grid: dict[Space, list[Chart]],
    scores: CandidateScores,
    data: Dataset,
    family: Family,
    outcomes: Outcomes | None,
) -> Choice:
    """`outcomes` are those of classes, and None for a number."""
    assert data.y is not None
    listed = [(space, chart) for space, charts in grid.items() for chart in charts]
    Y, weights = family.targets(data.y[scores.rows]), scores.weights
    groups = None if data.groups is None else data.groups[scores.rows]
    simplest_first = sorted(range(len(listed)), key=lambda at: listed[at][1].complexity)
    distinct = _distinct(scores.scores, simplest_first)
    Z = scores.scores[np.r_[distinct, len(listed) : len(scores.scores)]]
    candidates = Candidates(
        np.array([log_prior(*listed[at], data.X.shape[1]) for at in distinct]),
        np.repeat(np.arange(len(grid)), [len(charts) for charts in grid.values()])[distinct],
        scores.index_bytes,
        # With the table, its outcomes and its weights, a model then takes three times the table.
        max(2 * data.X.nbytes - 16 * len(data.X), SMALL_INDEX_BYTES),
        scores.paths,
    )

    # Nested validation: each fold is scored by a stack that was fitted without it.
    parts, diagnoses = _outer_folds(scores.folds, groups), scores.diagnoses[distinct]
    held = _OutOfFold(
        np.empty(Y.shape),
        np.empty((len(Y), N_SPREADS)),
        np.empty(len(Y), np.int64),
        np.empty(len(Y), np.bool_),
    )
    for own in (parts == part for part in np.unique(parts)):
        without = stack(Z.compress(~own, axis=1), Y[~own], weights[~own], candidates, family)
        blended = _blended(Z[:, own], diagnoses[:, own], without, scores.paths, family)
        for whole, values in zip(held, blended, strict=True):
            whole[own] = values

    final = stack(Z, Y, weights, candidates, family)
    charts: dict[Space, dict[Chart, float]] = defaultdict(dict)
    for at, weight in zip(distinct, final.weights.tolist(), strict=False):
        if weight:
            charts[listed[at][0]][listed[at][1]] = weight
    stops = {
        space: own
        for path, space in enumerate(scores.stops)
        if (own := final.weights[len(distinct) :][scores.paths == path]).any()
    }
    held.outside[scores.outside[any(space.is_compositional for space in charts)]] = True

    validation = regression = interval = None
    shift, population = 0.0, weights
    if outcomes is not None:
        scored, shift = replace(outcomes.take(scores.rows), weights=weights), outcomes.shift
        validation = scored.validation(held.scores + shift, layout.STATUS_NAMES[held.statuses])
        population, warnings = scored.population_weights, validation.warnings
    else:
        assert isinstance(family, Gaussian)
        said, y = family.decode(held.scores[:, 0]), family.decode(Y[:, 0])
        regression, interval, warnings = validate_regression(
            said, y, weights, groups, parts, held.spreads * family.scale
        )

    def losses(each: AnyArray, weights: FloatArray) -> list[float]:
        means = [np.average(family.losses(own, Y), weights=weights) for own in each]
        return [family.reported_loss(float(mean)) for mean in means]

    own_losses = losses(scores.scores, weights)
    shares = np.bincount(held.statuses, population, len(layout.STATUSES)) / population.sum()
    tuning = Tuning(
        tuple(
            Candidate(space.geometry, space.metric, chart, own_losses[at], space.covariate_weight)
            for at in sorted(simplest_first, key=own_losses.__getitem__)
            for space, chart in [listed[at]]
        ),
        validation,
        min(losses(scores.constants + shift, population)),
        {name: float(share) for name, share in zip(layout.STATUSES, shares, strict=True) if share},
        float(shares[layout.FIRST_FALLBACK :].sum()),
        float(np.average(held.outside, weights=population)),
        regression,
        tuple(
            GlobalCandidate(name, setting(name, stop)[1], own_losses[len(listed) + at])
            for path, (name, _) in enumerate(scores.stops)
            for stop, at in enumerate(np.flatnonzero(scores.paths == path))
        ),
    )
    return Choice(Members(dict(charts), stops, final.link), tuning, interval, warnings, held.scores)


def _distinct(Z: AnyArray, order: list[int]) -> list[int]:
    """The first of each set of candidates that give the same predictions."""
    firsts: dict[bytes, int] = {}
    for at in order:
        firsts.setdefault((Z[at].astype(np.float64).round(_SAME_SCORES) + 0.0).tobytes(), at)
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


def _blended(
    Z: AnyArray, diagnoses: AnyArray, chosen: Stack, paths: IntArray, family: Family
) -> _OutOfFold:
    """What a model with these members would have predicted."""
    n_charts = len(diagnoses)
    charts, of_stops = np.flatnonzero(chosen.weights[:n_charts]), chosen.weights[n_charts:]
    results = np.zeros((Z.shape[1], len(charts), family.width), layout.RESULT)
    results["score"] = Z[charts].swapaxes(0, 1)
    for name in ("status", "standard_error", "noise"):
        results[name] = diagnoses[name][charts].T[:, :, None]
    results["radius"] = diagnoses["out_of_support"][charts].T[:, :, None]
    wholes = [own for path in np.unique(paths) if (own := of_stops * (paths == path)).any()]
    weights = chosen.weights[charts], np.zeros(len(charts)), [own.sum() for own in wholes]
    blender = Blender(*weights, chosen.link, family, tuned=True)
    blend = blender(results, [np.average(Z[n_charts:], axis=0, weights=own) for own in wholes])
    outside = blend.diagnostics["out_of_support"]
    return _OutOfFold(blend.scores, blender.spreads(blend), blend.status, outside)
