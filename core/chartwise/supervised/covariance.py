"""Covariances in factored form, so that wide data never need a p × p matrix."""

import msgspec
import numpy as np

from chartwise.errors import InvalidInput
from chartwise.numerics.arrays import FloatArray, check_array
from chartwise.numerics.linalg import cholesky_factor, cholesky_solve, gram
from chartwise.projections.decomposition import decompose
from chartwise.projections.scaling import Scaling

_SINGULAR_RATIO = 1e-12
# Down to this eigenvalue ratio, solving by the products of the columns keeps seven digits.
_FACTORED_RATIO = 1e-9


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
        scores = Scaling.identity(deviations.shape[1]).score(deviations, self.whitening)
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


def solve_covariance(
    deviations: FloatArray, rank: int, shrinkage: float | None, name: str, vectors: FloatArray
) -> tuple[FloatArray, float]:
    """Each vector times the inverse of `estimate_covariance`'s result, and its shrinkage."""
    n_rows, n_features = deviations.shape
    if rank < n_features and shrinkage != 0:
        # Woodbury's identity needs only the products of the rows, and no axes.
        products = deviations @ deviations.T / n_rows
        _require_variation(products.diagonal(), name)
        shrinkage, floor = _shrink(products, rank, n_features, shrinkage)
        if (lower := cholesky_factor(products, _FACTORED_RATIO)) is not None:
            mixes = cholesky_solve(lower, deviations @ vectors.T) * ((1 - shrinkage) / n_rows)
            return (vectors - mixes.T @ deviations) / floor, shrinkage
    covariance, _, shrinkage = estimate_covariance(deviations, rank, shrinkage, name)
    return covariance.solve(vectors), shrinkage


def estimate_covariance(
    deviations: FloatArray, rank: int, shrinkage: float | None, name: str
) -> tuple[Covariance, float, float]:
    """The covariance of centred rows, its log determinant, and the shrinkage that it took.

    `rank` is the number of rows less the number of means taken from them.
    """
    n_rows, n_features = deviations.shape
    is_tall = rank >= n_features
    products = (gram(deviations) if is_tall else deviations @ deviations.T) / n_rows
    _require_variation(products.diagonal(), name)
    if is_tall and not shrinkage and (found := _unshrunk(deviations, products)):
        return *found, 0.0
    if shrinkage == 0:
        raise InvalidInput(
            f"The covariance of {name} is singular; set shrinkage above 0, or leave it out.",
            "singular_covariance",
        )
    shrinkage, floor = _shrink(products, rank, n_features, shrinkage)
    if is_tall and (found := _factored(products)):
        return *found, shrinkage
    axes, variances = principal_axes(deviations, rank)
    variances = (1 - shrinkage) * variances + floor
    log_determinant = float(np.log(variances).sum() + (n_features - len(axes)) * np.log(floor))
    axes /= np.sqrt(variances)[:, None]
    covariance = Covariance(axes) if len(axes) == n_features else Covariance(axes, variances, floor)
    return covariance, log_determinant, shrinkage


def _require_variation(mean_squares: FloatArray, name: str) -> None:
    if mean_squares.max() < 1e-200:
        raise InvalidInput(
            f"The rows of {name} do not vary, so there is no covariance; send more varied rows.",
            "singular_covariance",
        )


def _unshrunk(deviations: FloatArray, products: FloatArray) -> tuple[Covariance, float] | None:
    """None if it is singular, as judged on correlations so that the units play no part."""
    if (spread := np.sqrt(products.diagonal())).min() <= 1e-100:
        return None
    if found := _factored(products):
        return found
    axes, variances = principal_axes(deviations / spread, len(spread))
    if len(axes) < len(spread) or variances[-1] < _SINGULAR_RATIO * variances[0]:
        return None
    log_determinant = float(np.log(variances).sum() + 2 * np.log(spread).sum())
    return Covariance(axes / np.sqrt(variances)[:, None] / spread), log_determinant


def _factored(matrix: FloatArray) -> tuple[Covariance, float] | None:
    from scipy.linalg.lapack import dtrtri

    if (lower := cholesky_factor(matrix, _FACTORED_RATIO)) is None:
        return None
    whitening = np.ascontiguousarray(dtrtri(lower, lower=True)[0])
    return Covariance(whitening), 2 * float(np.log(lower.diagonal()).sum())


def _shrink(
    products: FloatArray, rank: int, n_features: int, shrinkage: float | None
) -> tuple[float, float]:
    """Shrink the mean products of the columns, or of the rows, in place.

    Returns the shrinkage and what it adds to each variance. By default it is the OAS estimate of
    Chen, Wiesel, Eldar and Hero (2010), which is never 0.
    """
    total = float(np.trace(products))
    if shrinkage is None:
        squares = float(np.linalg.norm(products / total)) ** 2
        unevenness = (rank + 1) * (squares - 1 / n_features)
        shrinkage = 1.0 if unevenness <= squares + 1 else (squares + 1) / unevenness
    floor = max(shrinkage * total / n_features, 1e-250)
    products *= 1 - shrinkage
    np.fill_diagonal(products, products.diagonal() + floor)
    return shrinkage, floor
