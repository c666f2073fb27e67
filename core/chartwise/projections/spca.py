"""Supervised PCA (Bair, Hastie, Paul and Tibshirani, 2006): PCA of the screened columns."""

from typing import Annotated, Self

import numpy as np
from msgspec import Meta, structs

from chartwise.data.dataset import Dataset
from chartwise.kinds.base import Count, FitContext, Index
from chartwise.numerics.arrays import FloatArray, IntArray, Outputs, check_array
from chartwise.projections.base import check_centering
from chartwise.projections.supervised import (
    Deflation,
    SupervisedProjection,
    SupervisedSpec,
    above_threshold,
    as_targets,
    permutation_p_values,
    score_columns,
    top_columns,
    unit_columns,
)


class SpcaSpec(SupervisedSpec, frozen=True, kw_only=True, tag="spca"):
    center: bool = True
    scale: bool = True
    n_features: Count | None = None
    screen_threshold: Annotated[float, Meta(ge=0, le=1)] | None = None
    permutations: Count | Annotated[tuple[tuple[Index, ...], ...], Meta(min_length=1)] | None = None
    """By default 1000, unless another screen is given."""
    alpha: Annotated[float, Meta(gt=0, le=1)] | None = None
    """By default 0.001, for the permutation screen."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_centering(self.center, self.scale)
        others = (self.n_features is not None) + (self.screen_threshold is not None)
        if others + (self.permutations is not None or self.alpha is not None) > 1:
            raise ValueError(
                "give one screen: n_features, screen_threshold, or permutations with alpha"
            )
        if self.n_features is not None and self.n_features > self.window:
            raise ValueError(
                f"n_features is {self.n_features}, but window is {self.window}; raise window"
            )
        if not others:
            permutations, alpha = self.permutations or 1000, self.alpha or 0.001
            _check_permutations(permutations, alpha)
            structs.force_setattr(self, "permutations", permutations)
            structs.force_setattr(self, "alpha", alpha)

    def for_other_rows(self) -> Self:
        listed = self.permutations
        return structs.replace(
            self, permutations=len(listed) if isinstance(listed, tuple) else listed
        )


class SpcaFit(SupervisedProjection, frozen=True, kw_only=True, tag="spca"):
    spec: SpcaSpec
    p_values: FloatArray | None

    @classmethod
    def train(cls, spec: SpcaSpec, data: Dataset, context: FitContext) -> Self:
        if spec.supervised_only:
            data.require_y("supervised_only spca")
        state = Deflation(
            spec, data, context, center=spec.center, scale=spec.scale, drop_singletons=False
        )
        selected, scores, p_values = np.empty(0, np.int64), None, None
        if data.y is not None:
            targets = as_targets(data.y, state.residual.shape[1], context.limits)
            selected, scores, p_values = _screen(spec, state.residual, targets, context)
        count = min(spec.max_supervised, state.max_components, len(selected))
        for vector in state.leading_vectors(selected, count):
            state.deflate(vector)
        fields = state.finish(selected, scores)
        if scores is not None and (spec.n_features or 0) > len(selected):
            fields["warnings"] += (
                f"n_features is {spec.n_features}, but only {len(selected)} columns are usable.",
            )
        return cls(**fields, p_values=None if p_values is None else state.widen(p_values, 1.0))

    def validate(self) -> None:
        super().validate()
        spec = self.spec
        self.scaling.validate(self.n_features, spec.geometry, center=spec.center, scale=spec.scale)
        if self.p_values is not None:
            check_array("p_values", self.p_values, (self.n_features,))

    def fitted(self) -> Outputs:
        return super().fitted() | {"p_values": self.p_values}


def _screen(
    spec: SpcaSpec, Z: FloatArray, targets: FloatArray, context: FitContext
) -> tuple[IntArray, FloatArray, FloatArray | None]:
    """The selected columns, every column's score, and its p-value if that screen is used."""
    U = unit_columns(Z)
    scores = score_columns(U, targets).max(axis=0)
    if spec.permutations is not None and spec.alpha is not None:
        p_values = permutation_p_values(U, targets, scores, spec.permutations, spec.seed, context)
        passed = np.flatnonzero(p_values < spec.alpha)
        return top_columns(scores, spec.window, passed), scores, p_values
    ranked = top_columns(scores, spec.n_features or spec.window)
    if spec.screen_threshold is not None:
        ranked = above_threshold(scores, ranked, spec.screen_threshold)
    return ranked, scores, None


def _check_permutations(permutations: int | tuple[tuple[int, ...], ...], alpha: float) -> None:
    count = permutations if isinstance(permutations, int) else len(permutations)
    if not isinstance(permutations, int):
        rows = list(range(len(permutations[0])))
        if any(sorted(order) != rows for order in permutations):
            raise ValueError("each of the permutations must list every row once, counting from 0")
    if 1 / (count + 1) >= alpha:
        raise ValueError(
            f"with {count} permutations no p-value can be below an alpha of {alpha:g}; "
            "raise one of them"
        )
