"""A tuned chart's permutation importance, with the members as each fold fitted them."""

import msgspec
import numpy as np

from chartwise.charts.ensemble import Ensemble
from chartwise.charts.explanation import Sensitivity
from chartwise.charts.family import Family
from chartwise.charts.scoring import CandidateScores
from chartwise.charts.spec import ChartSpec
from chartwise.charts.tuning import Members
from chartwise.charts.view import spaced_rows
from chartwise.data.dataset import Dataset
from chartwise.data.folds import make_fold
from chartwise.numerics.arrays import FloatArray
from chartwise.supervised.base import Outcomes
from chartwise.supervised.importance import Importance, ImportanceMeter

# Tuning predicts each row with hundreds of charts, and learns its metrics besides.
_PASSES = 4
_MIN_ROWS, _MIN_CELLS = 3000, 450_000
"""A small table may have this many predictions, unless they would hold more cells than this."""
_MIN_SCREENING_ROWS, _MAX_SCREENING_ROWS = 12, 100


def measure_importance(
    members: Members,
    scores: CandidateScores,
    data: Dataset,
    family: Family,
    outcomes: Outcomes | None,
    spec: ChartSpec,
) -> Importance | None:
    assert data.y is not None
    if outcomes is not None:
        targets, weights = outcomes.targets, outcomes.population_weights
    else:
        targets, weights = family.decode(data.y), data.row_weights
    budget = max(_PASSES * len(scores.rows), min(_MIN_ROWS, _MIN_CELLS // data.X.shape[1]))
    meter = ImportanceMeter(data, scores.held_out, targets, weights, budget=budget, seed=spec.seed)
    link = members.link.shifted(outcomes.shift if outcomes else 0.0)
    spec = msgspec.structs.replace(spec, fallback="constant")
    for number, rows in enumerate(scores.held_out):
        fold = make_fold(data, rows)
        views = [scores.views[s][number].with_members(own) for s, own in members.charts.items()]
        wholes = [scores.stops[s][number].member(own) for s, own in members.stops.items()]
        ensemble, used = Ensemble(views, wholes, link, fold.training, family, spec), None
        if meter.screens and not fold.training.is_projected:
            # Slopes find interactions, and the association what a local constant follows.
            both = _squared_effects(ensemble, fold.training.X), meter.association(fold)
            used = np.sum([each / (each.max() or 1) for each in both], axis=0)
        meter.add(fold, ensemble.fitted, used)
    return meter.result(family.decode)


def _squared_effects(ensemble: Ensemble, X: FloatArray) -> FloatArray:
    count = min(max(len(X) // 12, _MIN_SCREENING_ROWS), _MAX_SCREENING_ROWS)
    rows = np.ascontiguousarray(spaced_rows(X, count))
    effects, _ = Sensitivity(ensemble, spaced_rows(X, 4 * count))(rows, ensemble(rows))
    return np.asarray(np.abs(effects).mean(axis=0) ** 2)
