"""From a spec and a table to what a chart model stores."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from chartwise.calibration import LogisticMap
from chartwise.charts.grid import candidate_grid
from chartwise.charts.scoring import score_candidates
from chartwise.charts.spec import ChartSpec
from chartwise.charts.tuning import Choice, choose
from chartwise.charts.view import fit_view, spaced_rows
from chartwise.data.dataset import Dataset
from chartwise.data.duplicates import with_duplicates_grouped
from chartwise.kinds.base import FitContext
from chartwise.numerics.arrays import FloatArray
from chartwise.numerics.threads import in_parallel, one_blas_thread
from chartwise.preprocessing.geometry import check_compositions
from chartwise.supervised.base import Outcomes


def fitted_fields(spec: ChartSpec, data: Dataset, context: FitContext) -> dict[str, Any]:
    compositional = spec.is_compositional
    if spec.is_tuned:
        data = with_duplicates_grouped(data, spec.folds, compositional)
    every_class = spec.is_tuned or spec.prevalence is not None
    outcomes = Outcomes.of(spec, data, context.limits, every_class=every_class)
    y = outcomes.classes.second_class_share(data.require_y("chart")).copy()
    weights = None if data.weights is None else data.weights / data.weights.max()
    data = replace(data, y=y, weights=weights)
    grid = candidate_grid(spec, len(y), data.X.shape[1], context.limits, data.n_covariates > 0)
    if compositional:
        # Inside a fold, a faulty row would have another number.
        check_compositions(data.parts)

    if spec.is_tuned:
        with one_blas_thread():
            scores = score_candidates(grid, data, spec, context, outcomes.classes.labels)
            choice = choose(grid, scores, outcomes, data.X)
    else:
        choice = Choice({space: {chart: 1.0} for space, (chart,) in grid.items()}, LogisticMap())
    table = replace(data, origin=None)
    tasks = [(space, charts, table, spec) for space, charts in choice.weights.items()]
    with one_blas_thread():
        views = tuple(in_parallel(fit_view, tasks)) if spec.is_tuned else (fit_view(*tasks[0]),)

    share = outcomes.shares[1]
    return {
        "spec": spec,
        "n_features": data.X.shape[1],
        "warnings": _warnings(spec, data, share, choice),
        "classes": outcomes.classes,
        "features": data.features,
        "column_map": data.column_map,
        "X": data.X.copy(),
        "outcomes": y,
        "weights": weights,
        "views": views,
        "link": choice.link.then(LogisticMap(outcomes.shift)),
        "link_error": 1 / math.sqrt(len(y) * share * (1 - share) + 0.25) if spec.is_tuned else 0.0,
        "tuning": choice.tuning,
    }


def _warnings(spec: ChartSpec, data: Dataset, share: float, choice: Choice) -> tuple[str, ...]:
    warnings = choice.tuning.validation.warnings if choice.tuning else ()
    if share in (0, 1):
        warnings += ("The training rows have a single class, so every row gets the same answer.",)
    if spec.geometry is None and not data.column_map and _looks_compositional(spaced_rows(data.X)):
        warnings += (
            "The table looks like counts or proportions. If only the shares within each row "
            "matter, say geometry 'compositional'.",
        )
    return warnings


def _looks_compositional(X: FloatArray) -> bool:
    totals = X.sum(axis=1)
    if X.shape[1] < 2 or X.min() < 0 or totals.min() <= 0:
        return False
    are_counts = X.shape[1] > 2 and X.max() > 1 and not (X % 1).any()
    return bool(are_counts or np.ptp(totals) <= 0.02 * totals.max())
