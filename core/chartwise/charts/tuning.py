"""From a grid of candidates to weighted members, and an honest account of how good they are."""

from collections import defaultdict
from dataclasses import dataclass, replace

import msgspec
import numpy as np
from scipy.special import expit

from chartwise.calibration import LogisticMap
from chartwise.charts.atlas import Chart
from chartwise.charts.blending import Blender
from chartwise.charts.grid import Space
from chartwise.charts.kernels import layout
from chartwise.charts.metric import MetricName
from chartwise.charts.scoring import Scores
from chartwise.charts.stacking import MEMBER_LOG_ODDS, Budget, Stack, log_prior, stack
from chartwise.errors import InvalidInput
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray, Outputs
from chartwise.preprocessing.geometry import GeometryName
from chartwise.supervised.base import Outcomes
from chartwise.supervised.validation import Validation

SMALL_INDEX_BYTES = 2**23
"""Below this, saving memory is not worth any accuracy."""
_PARTS = 5
_SAME_LOG_ODDS = 4
"""Candidates that agree to this many decimals count once."""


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
    grid: dict[Space, list[Chart]], scores: Scores, outcomes: Outcomes, X: FloatArray
) -> Choice:
    listed = [(space, chart) for space, charts in grid.items() for chart in charts]
    scored = replace(outcomes.take(scores.rows), weights=scores.weights)
    y = scored.targets[:, 1]
    Z = scores.answers["log_odds"].clip(-MEMBER_LOG_ODDS, MEMBER_LOG_ODDS).astype(np.float64)
    losses = np.average((expit(Z) - y[:, None]) ** 2, axis=0, weights=scored.weights).round(8)
    simplest_first = sorted(range(len(listed)), key=lambda at: listed[at][1].complexity)
    distinct = _distinct(Z, simplest_first)
    Z, priors = Z[:, distinct], np.array([log_prior(*listed[at], X.shape[1]) for at in distinct])
    spaces = np.repeat(np.arange(len(grid)), [len(charts) for charts in grid.values()])
    # With the table, its outcomes and its weights, a model then takes three times the table.
    room = max(2 * X.nbytes - 16 * len(X), SMALL_INDEX_BYTES)
    budget = Budget(spaces[distinct], scores.index_bytes, room)

    # Each part is judged by a choice made without it, or luck would pass for skill.
    parts, verdicts = _parts(scores.folds, scored.groups), np.empty(len(y), scores.answers.dtype)
    for part in np.unique(parts):
        own = parts == part
        without = stack(Z[~own], y[~own], scored.weights[~own], priors, budget)
        verdicts[own] = _blended(scores.answers[own][:, distinct], without)

    final = stack(Z, y, scored.weights, priors, budget)
    weights: dict[Space, dict[Chart, float]] = defaultdict(dict)
    for at, weight in zip(distinct, final.weights.tolist(), strict=True):
        if weight:
            weights[listed[at][0]][listed[at][1]] = weight
    candidates = tuple(
        Candidate(space.geometry, space.metric, chart, float(losses[at]), space.covariate_weight)
        for at in sorted(simplest_first, key=losses.__getitem__)
        for space, chart in [listed[at]]
    )
    tuning = _account(candidates, verdicts, scores.constants, scored, outcomes.shift)
    return Choice(dict(weights), final.link, tuning)


def _distinct(Z: FloatArray, order: list[int]) -> list[int]:
    """The first of each set of candidates that give the same answers."""
    firsts: dict[bytes, int] = {}
    for at in order:
        firsts.setdefault((Z[:, at].round(_SAME_LOG_ODDS) + 0.0).tobytes(), at)
    return list(firsts.values())


def _parts(folds: IntArray, groups: IntArray | None) -> IntArray:
    """The folds, merged if they are many. A single holdout is cut up instead."""
    units = folds
    if folds.min() == folds.max():
        units = np.arange(len(folds)) if groups is None else groups
    if units.min() == units.max():
        raise InvalidInput(
            "folds must hold out at least two rows with weight, from different groups.",
            "invalid_folds",
        )
    return np.unique(units, return_inverse=True)[1] % _PARTS


def _blended(answers: AnyArray, chosen: Stack) -> AnyArray:
    """What a model with these members would have answered."""
    members = np.flatnonzero(chosen.weights)
    results = np.zeros((len(answers), len(members)), layout.RESULT)
    results["log_odds"] = answers["log_odds"][:, members]
    results["status"] = answers["status"][:, members]
    results["radius"] = answers["out_of_support"][:, members]
    blender = Blender(chosen.weights[members], np.zeros(len(members)), chosen.link, tuned=True)
    blend, verdicts = blender(results), np.empty(len(answers), answers.dtype)
    verdicts["log_odds"], verdicts["status"] = blend.log_odds, blend.status
    verdicts["out_of_support"] = blend.diagnostics["out_of_support"]
    return verdicts


def _account(
    candidates: tuple[Candidate, ...],
    verdicts: AnyArray,
    constants: FloatArray,
    scored: Outcomes,
    shift: float,
) -> Tuning:
    weights, statuses = scored.population_weights, verdicts["status"]
    log_odds = verdicts["log_odds"].astype(np.float64)[:, None] + shift
    errors = (expit(constants + shift) - scored.targets[:, 1:]) ** 2
    shares = np.bincount(statuses, weights, len(layout.VERDICTS)) / weights.sum()
    return Tuning(
        candidates,
        scored.validation(log_odds, layout.VERDICT_NAMES[statuses]),
        float(np.average(errors, axis=0, weights=weights).min()),
        {name: float(share) for name, share in zip(layout.VERDICTS, shares, strict=True) if share},
        float(shares[layout.FIRST_FALLBACK :].sum()),
        float(np.average(verdicts["out_of_support"], weights=weights)),
    )
