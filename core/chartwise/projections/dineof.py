"""DINEOF: fill a gappy table, choosing the rank on cells that were set aside."""

from typing import Self

import msgspec
import numpy as np

from chartwise.data.dataset import Dataset
from chartwise.kinds.base import Count, FitContext
from chartwise.numerics.arrays import FloatArray, IntArray, Outputs, check_array
from chartwise.projections import filling
from chartwise.projections.checks import check_stored_size
from chartwise.projections.decomposition import decompose
from chartwise.projections.gappy import GappyProjection, empty_warning, learn_scaling
from chartwise.projections.least_squares import fit_observed
from chartwise.projections.projection import CenteringSpec
from chartwise.projections.training import Training, correlate, map_gaps


class DineofSpec(CenteringSpec, frozen=True, kw_only=True, tag="dineof"):
    tolerance: filling.Tolerance = 0.001
    max_components: Count | None = None
    reference_cells: filling.Cells | None = None

    def for_other_rows(self) -> Self:
        return msgspec.structs.replace(self, reference_cells=None)


class DineofFit(GappyProjection, frozen=True, kw_only=True, tag="dineof"):
    spec: DineofSpec
    filled: FloatArray
    rms_trace: FloatArray
    rank_trace: IntArray
    converged: bool

    @classmethod
    def train(cls, spec: DineofSpec, data: Dataset, context: FitContext) -> Self:
        X = data.X
        check_stored_size(X.size, context.limits)
        scaling, moments = learn_scaling(spec, data)
        shape = len(X), X.shape[1] - len(scaling.empty)
        most_steps = filling.steps_allowed(shape, 1, context.limits)
        Z = scaling.prepare(X)
        if (listed := spec.reference_cells) is None:
            reference = filling.sample_reference(Z, np.random.default_rng(spec.seed))
        else:
            reference = filling.listed_reference("reference_cells", listed, X, data.features)
        result = filling.fill(
            Z,
            reference,
            tolerance=spec.tolerance,
            max_components=spec.max_components,
            most_steps=most_steps,
            report_progress=context.report_progress,
        )
        check_stored_size(X.size + result.n_components * sum(X.shape), context.limits)

        found = decompose(result.filled, result.n_components)
        found.components[:, scaling.empty] = 0.0
        sdev = np.sqrt(found.squares[: len(found.components)] / (len(X) - 1))
        scores = _scores(Z, found.components, sdev)
        filled = scaling.restore(result.filled)
        np.copyto(filled, X, where=~np.isnan(X))
        warnings = empty_warning(scaling, data)
        if not result.converged:
            warnings += (f"DINEOF was still gaining after {most_steps:,} steps; raise tolerance.",)
        if result.rms_trace.argmin() == 0:
            warnings += (
                "No rank predicted the reference cells better than a constant, so the training "
                f"table's gaps hold {'column means' if spec.center else '0'}.",
            )
        correlations = correlate(scores, X, moments)
        return cls(
            spec=spec,
            n_features=X.shape[1],
            warnings=warnings,
            scaling=scaling,
            components=found.components,
            sdev=sdev,
            training=Training.record(scores, correlations, data.y, spec.seed, map_gaps(X)),
            total_variance=found.total / (len(X) - 1),
            gap_share=1 - float(moments.count.sum()) / X.size,
            filled=filled,
            rms_trace=result.rms_trace,
            rank_trace=result.rank_trace,
            converged=result.converged,
        )

    def validate(self) -> None:
        super().validate()
        check_array("filled", self.filled, (self.training.n_rows, self.n_features), gaps=True)
        check_array("rms_trace", self.rms_trace, (None,))
        check_array("rank_trace", self.rank_trace, self.rms_trace.shape)
        if not self.rms_trace.size or self.sdev.min() < 1e-300:
            raise ValueError("the traces must not be empty, and sdev must be positive")

    @property
    def row_cost(self) -> float:
        return 0.001 * self.n_features * (self.n_scores + 4) ** 2 / 4

    def summary(self) -> Outputs:
        return super().summary() | {
            "rms": float(self.rms_trace.min()),
            "rms_trace": self.rms_trace,
            "rank_trace": self.rank_trace,
            "converged": self.converged,
        }

    def fitted(self) -> Outputs:
        return super().fitted() | {"filled": self.filled}

    def project(self, X: FloatArray) -> Outputs:
        scores = _scores(self.scaling.prepare(X), self.components, self.sdev)
        return {"scores": scores, "diagnostics": {}}


def _scores(Z: FloatArray, components: FloatArray, sdev: FloatArray) -> FloatArray:
    scores = fit_observed(Z, components * sdev[:, None]) * sdev
    scores[np.isnan(Z).all(axis=1)] = np.nan
    return scores
