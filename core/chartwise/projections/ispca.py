"""Iterative supervised PCA (Piironen and Vehtari, 2018): screen anew for each component."""

from collections.abc import Iterator
from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from chartwise.data.dataset import Dataset
from chartwise.kinds.base import FitContext, Index
from chartwise.numerics.arrays import FloatArray, IntArray, Outputs, check_array
from chartwise.projections.checks import check_indices, check_work
from chartwise.projections.supervised import (
    Deflation,
    SupervisedProjection,
    SupervisedSpec,
    above_threshold,
    as_targets,
    score_columns,
    top_columns,
    unit_columns,
)

_MIN_SCORE = 1e-6
_MIN_CORRELATION = 1e-4
_MIN_DEVIATION = 1e-9


class IspcaSpec(SupervisedSpec, frozen=True, kw_only=True, tag="ispca"):
    n_thresholds: Annotated[int, Meta(ge=1, le=100_000)] = 10


class IspcaFit(SupervisedProjection, frozen=True, kw_only=True, tag="ispca"):
    spec: IspcaSpec
    selected_per_component: tuple[tuple[Index, ...], ...]
    target_correlations: FloatArray
    """Of each supervised score with y, or with the class that it best tells from the rest."""

    @classmethod
    def train(cls, spec: IspcaSpec, data: Dataset, context: FitContext) -> Self:
        y = data.require_y(spec.kind)
        state = Deflation(spec, data, context, center=True, scale=True, drop_singletons=True)
        n_rows, n_usable = state.residual.shape
        targets = as_targets(y, n_usable, context.limits)
        max_supervised, width = (
            min(spec.max_supervised, state.max_components),
            min(spec.window, n_usable),
        )
        subset_cost = (n_rows * width + 10 * min(n_rows, width) ** 2) * min(n_rows, width) + 1e6
        work = max_supervised * len(targets) * min(spec.n_thresholds, width) * subset_cost
        check_work("This ispca model", work, context.limits, "Lower window or n_thresholds")

        first_scores = scores = _score(state, targets)
        subsets: list[IntArray] = []
        correlations: list[float] = []
        while len(subsets) < max_supervised:
            correlation, columns, vector = _best_component(spec, state, targets, scores)
            if correlation < _MIN_CORRELATION:
                break
            subsets.append(np.sort(columns))
            correlations.append(correlation)
            state.deflate(vector)
            squares = np.einsum("ij,ij->j", state.residual, state.residual)
            state.residual[:, squares < _MIN_DEVIATION**2 * (n_rows - 1)] = 0.0
            scores = _score(state, targets)
            context.report_progress(len(subsets) / max_supervised)
        selected = np.unique(np.concatenate([np.empty(0, np.int64), *subsets]))
        return cls(
            **state.finish(selected, first_scores.max(axis=0)),
            selected_per_component=tuple(tuple(state.usable[s].tolist()) for s in subsets),
            target_correlations=np.array(correlations),
        )

    def validate(self) -> None:
        super().validate()
        self.scaling.validate(self.n_features, self.spec.geometry, center=True, scale=True)
        check_array("target_correlations", self.target_correlations, (self.n_supervised,))
        for subset in self.selected_per_component:
            check_indices("selected_per_component", np.array(subset, np.int64), self.n_features)
        if len(self.selected_per_component) != self.n_supervised or set(
            self.selected.tolist()
        ) != set().union(*self.selected_per_component):
            raise ValueError("selected_per_component does not match selected and n_supervised")

    def summary(self) -> Outputs:
        summary = super().summary() | {"target_correlations": self.target_correlations}
        return summary | self._subsets() if "selected" in summary else summary

    def fitted(self) -> Outputs:
        return super().fitted() | self._subsets()

    def _subsets(self) -> Outputs:
        subsets, names = self.selected_per_component, None
        if self.selected_names is not None:
            name_of = dict(zip(self.selected.tolist(), self.selected_names, strict=True))
            names = [[name_of[column] for column in subset] for subset in subsets]
        return {
            "selected_per_component": [list(subset) for subset in subsets],
            "selected_names_per_component": names,
        }


def _score(state: Deflation, targets: FloatArray) -> FloatArray:
    return score_columns(unit_columns(state.residual), targets)


def _best_component(
    spec: IspcaSpec, state: Deflation, targets: FloatArray, scores: FloatArray
) -> tuple[float, IntArray, FloatArray]:
    """The correlation, columns and vector of the first component that best follows a target."""
    best = 0.0, np.empty(0, np.int64), np.empty(0)
    for target, target_scores in zip(targets, scores, strict=True):
        for columns in _subsets(spec, target_scores):
            for vector in state.leading_vectors(columns, 1):
                component = state.residual.take(columns, axis=1) @ vector[columns]
                correlation = float(abs(component @ target) / np.linalg.norm(component))
                if correlation > best[0] + 1e-13:
                    best = correlation, columns, vector
    return best


def _subsets(spec: IspcaSpec, scores: FloatArray) -> Iterator[IntArray]:
    ranked = top_columns(scores, spec.window, np.flatnonzero(scores >= _MIN_SCORE))
    sizes = list(range(1, len(ranked) + 1))
    if len(ranked) >= spec.n_thresholds:
        thresholds = np.linspace(0, 1 - 1e-6, spec.n_thresholds)
        sizes = [len(above_threshold(scores, ranked, t)) for t in thresholds]
    return (ranked[:size] for size in dict.fromkeys(sizes))
