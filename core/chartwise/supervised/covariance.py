"""Covariances in factored form, so that wide data never need a p × p matrix."""

import msgspec
import numpy as np

from chartwise.arrays import FloatArray, check_array
from chartwise.errors import InvalidInput
from chartwise.projections.decomposition import decompose
from chartwise.projections.kernels import score_rows

_SINGULAR_RATIO = 1e-12


class Covariance(msgspec.Struct, frozen=True, eq=False):
    whitening: FloatArray
    """Rows that give uncorrelated scores of variance 1."""
    variances: FloatArray | None = None
    """Where those rows are too few to span the columns, the variance along each."""
    floor: float = 0.0
    """The variance in every direction that they leave out."""

    def solve(self, vectors: FloatArray) -> FloatArray:
        """Each row times the inverse covariance."""
        scores = vectors @ self.whitening.T
        solved = scores @ self.whitening
        if self.variances is not None:
            solved += (vectors - (scores * self.variances) @ self.whitening) / self.floor
        return solved

    def squared_distances(self, deviations: FloatArray) -> FloatArray:
        """Each row's squared Mahalanobis length."""
        scores, ones = (
            np.empty((len(deviations), len(self.whitening))),
            np.ones(deviations.shape[1]),
        )
        rows, whitening = map(np.ascontiguousarray, (deviations, self.whitening))
        score_rows.run(rows, 0 * ones, ones, whitening, scores)
        distances: FloatArray = np.vecdot(scores, scores)
        if self.variances is not None:
            whole = np.vecdot(deviations, deviations)
            outside = whole - np.vecdot(scores * self.variances, scores)
            # Where that difference has lost digits, a second pass over the axes finds them.
            if (near := np.flatnonzero(~(outside > 1e-3 * whole))).size:
                rest = deviations[near] - np.vecmat(scores[near] * self.variances, self.whitening)
                outside[near] = np.vecdot(rest, rest)
            distances += outside / self.floor
        return distances

    def validate(self, n_features: int) -> None:
        check_array("whitening", self.whitening, (None, n_features))
        if self.variances is not None:
            check_array("variances", self.variances, (len(self.whitening),))
            if not self.floor > 0:
                raise ValueError("floor must be positive")


def principal_axes(deviations: FloatArray, rank: int) -> tuple[FloatArray, FloatArray]:
    """Up to `rank` orthonormal rows that span the deviations, and the mean square along each."""
    if rank < 1 or not (unit := float(np.abs(deviations).max())):
        return np.empty((0, deviations.shape[1])), np.empty(0)
    found = decompose(deviations / unit, lambda squares: min(rank, len(squares)))
    return found.components, found.squares[: len(found.components)] / len(deviations) * unit**2


def estimate_covariance(
    deviations: FloatArray, rank: int, shrinkage: float | None, name: str
) -> tuple[Covariance, float, float]:
    """The covariance of centred rows, its log determinant, and the shrinkage that it took.

    `rank` is the number of rows less the number of means taken from them.
    """
    n_rows, n_features = deviations.shape
    spread = np.sqrt(np.einsum("ij,ij->j", deviations, deviations) / n_rows)
    if spread.max() < 1e-100:
        raise InvalidInput(
            f"The rows of {name} do not vary, so there is no covariance; send more varied rows.",
            "singular_covariance",
        )
    if not shrinkage and rank >= n_features and spread.min() > 1e-100:
        # Judged on correlations, so that the columns' units cannot make a covariance singular.
        axes, variances = principal_axes(deviations / spread, n_features)
        if len(axes) == n_features and variances[-1] >= _SINGULAR_RATIO * variances[0]:
            log_determinant = float(np.log(variances).sum() + 2 * np.log(spread).sum())
            return Covariance(axes / np.sqrt(variances)[:, None] / spread), log_determinant, 0.0
    if shrinkage == 0:
        raise InvalidInput(
            f"The covariance of {name} is singular; set shrinkage above 0, or leave it out.",
            "singular_covariance",
        )
    axes, variances = principal_axes(deviations, rank)
    if shrinkage is None:
        shrinkage = _oracle_shrinkage(variances / variances.sum(), rank, n_features)
    floor = max(shrinkage * float(variances.sum()) / n_features, 1e-250)
    variances = (1 - shrinkage) * variances + floor
    log_determinant = float(np.log(variances).sum() + (n_features - len(axes)) * np.log(floor))
    axes /= np.sqrt(variances)[:, None]
    covariance = Covariance(axes) if len(axes) == n_features else Covariance(axes, variances, floor)
    return covariance, log_determinant, shrinkage


def _oracle_shrinkage(shares: FloatArray, n_rows: int, n_features: int) -> float:
    """The OAS estimate of Chen, Wiesel, Eldar and Hero (2010), which is never 0."""
    squares = float(shares @ shares)
    unevenness = (n_rows + 1) * (squares - 1 / n_features)
    return 1.0 if unevenness <= squares + 1 else (squares + 1) / unevenness
