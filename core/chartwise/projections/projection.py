"""What every projection shares: reconstruction, imputation, simulation and the stored form."""

from functools import cached_property

import numpy as np

from chartwise.kinds.base import Fit, Operation, Spec
from chartwise.numerics.arrays import FloatArray, IntArray, Outputs, check_array
from chartwise.numerics.kernels import product_cost
from chartwise.preprocessing.geometry import check_compositions
from chartwise.projections.kernels import combine_patterns
from chartwise.projections.least_squares import fit_observed, solve_normal_equations
from chartwise.projections.scaling import Scaling
from chartwise.projections.training import Training

_OPERATIONS: frozenset[Operation] = frozenset({"project", "reconstruct", "impute", "simulate"})
_MAX_SHARE_ROUNDS = 100
_SMALLEST_SHARE = 1e-6


class CenteringSpec(Spec, frozen=True, kw_only=True):
    center: bool = True
    scale: bool = False

    def __post_init__(self) -> None:
        check_centering(self.center, self.scale)


def check_centering(center: bool, scale: bool) -> None:
    if scale and not center:
        raise ValueError("scale needs center; set center to true, or scale to false")


class Projection(Fit, frozen=True, kw_only=True):
    """A prepared row is approximated by its scores times `patterns`."""

    scaling: Scaling
    components: FloatArray
    """Of shape (n_scores, n_features)."""
    sdev: FloatArray
    """The spread of each score. A whitening PCA gives that of the unwhitened scores."""
    training: Training

    @property
    def patterns(self) -> FloatArray:
        return self.components

    @property
    def operations(self) -> frozenset[Operation]:
        return _OPERATIONS

    @property
    def n_scores(self) -> int:
        return len(self.components)

    @property
    def is_compositional(self) -> bool:
        return self.scaling.geometry.is_compositional

    @cached_property
    def row_cost(self) -> float:
        per_column = 0.02 if self.is_compositional else 0.002
        return self.n_features * (per_column + 0.0007 * self.n_scores)

    def warm_up(self) -> None:
        combine_patterns.load()
        solve_normal_equations.load()
        _ = self.scaling.offset, self.scaling.inverse_scale

    def fitted(self) -> Outputs:
        arrays = {"components": self.components} | self.scaling.outputs()
        return arrays | {"scores": self.training_scores()} | self.training.outputs()

    def training_scores(self) -> FloatArray:
        scores, rows = self.training.scores, self.training.rows
        if rows is not None:
            scores = self.project(rows)["scores"]
        assert scores is not None
        return scores

    def validate(self) -> None:
        check_array("components", self.components, (None, self.n_features))
        check_array("sdev", self.sdev, (self.n_scores,))
        if not 1 <= self.n_scores <= self.n_features or self.sdev.min() < 0:
            raise ValueError("there must be 1 to n_features components, with no negative sdev")
        if self.scaling.empty.size and not self.takes_gaps:
            raise ValueError("only the kinds that take gaps have empty columns")
        self.training.validate(self.n_scores, self.n_features, gaps=self.takes_gaps)

    def reconstruct(self, scores: FloatArray, components: IntArray) -> FloatArray:
        return self._rebuild(scores, self.patterns[components])

    def simulate(self, n_rows: int, seed: int) -> FloatArray:
        draws = np.random.default_rng(seed).standard_normal((n_rows, self.n_scores))
        return self._rebuild(draws, self._basis)

    def impute(self, X: FloatArray) -> FloatArray:
        if self.is_compositional:
            check_compositions(np.nan_to_num(X))
        filled, gaps = X.copy(), np.isnan(X)
        if (rows := np.flatnonzero(gaps.any(axis=1))).size:
            estimate = self._estimate_compositions if self.is_compositional else self._estimate
            filled[rows] = np.where(gaps[rows], estimate(X[rows]), X[rows])
        return filled

    @cached_property
    def _basis(self) -> FloatArray:
        """Patterns for scores of unit spread.

        Where a row's cells leave its scores open, the shortest on this basis are the likeliest.
        """
        return self.patterns * self.sdev[:, None]

    def _rebuild(self, scores: FloatArray, patterns: FloatArray) -> FloatArray:
        Z = np.empty((len(scores), self.n_features))
        scores = np.ascontiguousarray(scores)
        combine_patterns.run_by_rows(product_cost(patterns), scores, (patterns,), (Z,))
        return self.scaling.restore(Z)

    def _estimate(self, X: FloatArray) -> FloatArray:
        return self._rebuild(fit_observed(self.scaling.prepare(X), self._basis), self._basis)

    def _estimate_compositions(self, X: FloatArray) -> FloatArray:
        """Gaps hide a row's total, so find the observed share that the fit itself implies."""
        geometry, seen, basis = self.scaling.geometry, ~np.isnan(X), self._basis
        if geometry.name == "aitchison":
            # The mean of a row's logarithms is hidden too, and is fitted as one more score.
            level = self.scaling.inverse_scale / self.scaling.inverse_scale.max()
            basis = np.vstack([basis, 100 * np.abs(basis).max() * level])

        def observed_share(rows: IntArray) -> FloatArray:
            share: FloatArray = (estimate[rows] * seen[rows]).sum(axis=1, keepdims=True)
            return np.maximum(share, _SMALLEST_SHARE)

        totals, rows = np.nansum(X, axis=1, keepdims=True), np.arange(len(X))
        estimate = self._rebuild(np.zeros((len(X), len(basis))), basis)
        shares = observed_share(rows)
        for _ in range(_MAX_SHARE_ROUNDS):
            before = shares[rows]
            parts = X[rows] / totals[rows] * before
            Y = np.log(parts + geometry.pseudocount) if geometry.pseudocount else np.sqrt(parts)
            estimate[rows] = self._rebuild(fit_observed(self.scaling.standardize(Y), basis), basis)
            shares[rows] = observed_share(rows)
            rows = rows[np.abs(shares[rows] - before)[:, 0] > 1e-9]
            if not rows.size:
                break
        scaled: FloatArray = estimate * (totals / shares)
        return scaled


def describe_variance(sdev: FloatArray, total_variance: float) -> Outputs:
    """The part of a summary that tells how much each component explains."""
    return {
        "n_components": len(sdev),
        "explained_variance": sdev**2,
        "explained_variance_ratio": sdev**2 / total_variance,
        "total_variance": total_variance,
    }


def check_unit_rows(components: FloatArray) -> None:
    if not np.allclose(np.einsum("ij,ij->i", components, components), 1, atol=1e-3):
        raise ValueError("components must have unit length")
