"""The mathematics of the five discriminant methods, on prepared rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chartwise.data.labels import Label
from chartwise.errors import InvalidInput, quoted
from chartwise.numerics.arrays import FloatArray, IntArray
from chartwise.projections.decomposition import orient
from chartwise.supervised.covariance import estimate_covariance, principal_axes, solve_covariance
from chartwise.supervised.rules import LinearRule, QuadraticRule

_PSEUDOINVERSE_RATIO = 1.49e-8


@dataclass(frozen=True)
class Clouds:
    """Prepared rows by class. Every class has a row."""

    Z: FloatArray
    codes: IntArray
    priors: FloatArray

    @cached_property
    def means(self) -> FloatArray:
        means = np.empty((len(self.priors), self.Z.shape[1]))
        for code, mean in enumerate(means):
            cloud = self.Z[self.codes == code]
            # Averaging differences from one row gives a constant column exact zeros.
            mean[:] = cloud[0]
            cloud -= mean
            mean += np.ones(len(cloud)) @ cloud / len(cloud)
        return means

    @cached_property
    def center(self) -> FloatArray:
        center: FloatArray = self.means[0] + self.priors @ (self.means - self.means[0])
        return center

    @property
    def deviations(self) -> FloatArray:
        means = self.means.take(self.codes, axis=0)
        return np.subtract(self.Z, means, out=means)

    @property
    def rank(self) -> int:
        """The most that the rank of the pooled covariance can be."""
        return len(self.Z) - len(self.priors)


def decision_rule(clouds: Clouds, *, fisher: bool) -> LinearRule:
    """The signed distance from the plane midway between two class means."""
    direction = clouds.means[1] - clouds.means[0]
    if fisher:
        axes, variances = principal_axes(clouds.deviations, clouds.rank)
        kept = variances > _PSEUDOINVERSE_RATIO * variances.max(initial=0)
        direction = (axes[kept] @ direction / variances[kept]) @ axes[kept]
    direction /= np.hypot.reduce(np.abs(direction)) or 1.0
    return LinearRule(clouds.means.mean(axis=0), direction[None], np.zeros(1))


def linear_rule(clouds: Clouds, shrinkage: float | None) -> tuple[LinearRule, FloatArray, float]:
    """The rule of LDA, W⁻¹(mᶜ − m̄) for each class, and the shrinkage used."""
    apart = clouds.means - clouds.center
    with np.errstate(over="ignore", invalid="ignore"):
        slopes, shrinkage = solve_covariance(
            clouds.deviations, clouds.rank, shrinkage, "each class", apart
        )
        offsets = np.log(clouds.priors) - np.vecdot(slopes, apart) / 2
    if not (offsets > -1e200).all() or np.abs(slopes).max() > 1e200:
        raise InvalidInput(
            "The classes vary too little for the distance between them; try 'mean_difference'.",
            "singular_covariance",
        )
    if len(slopes) == 2:
        rule = LinearRule(clouds.center, np.diff(slopes, axis=0), np.diff(offsets))
        return rule, slopes, shrinkage
    return LinearRule(clouds.center, slopes, offsets), slopes, shrinkage


def quadratic_rule(
    clouds: Clouds, shrinkage: float | None, labels: tuple[Label, ...]
) -> tuple[QuadraticRule, tuple[float, ...]]:
    """The rule of QDA, and the shrinkage used for each class."""
    estimates = []
    for code, label in enumerate(labels):
        deviations = clouds.Z[clouds.codes == code] - clouds.means[code]
        name = f"class {quoted([label])}"
        estimates.append(estimate_covariance(deviations, len(deviations) - 1, shrinkage, name))
    covariances, log_determinants, shrinkages = zip(*estimates, strict=True)
    offsets = np.log(clouds.priors) - np.array(log_determinants) / 2
    return QuadraticRule(clouds.means, covariances, offsets), shrinkages


def between_directions(
    clouds: Clouds, solved: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Solutions of Bd = λWd with dᵀWd = 1, and their λ. W is the identity unless `solved`.

    B has the rank of the class means, so a classes × classes problem gives them all.
    """
    roots = np.sqrt(clouds.priors)[:, None]
    apart = roots * (clouds.means - clouds.center)
    solved = apart if solved is None else roots * solved
    values, mixes = np.linalg.eigh(apart @ solved.T)
    values, mixes = values[::-1], mixes[:, ::-1]
    most = min(len(values) - 1, apart.shape[1])
    count = np.count_nonzero(values[:most] > max(1e-13 * values[0], 1e-250))
    directions = (mixes[:, :count] / np.sqrt(values[:count])).T @ solved
    orient(directions)
    return directions, values[:count].copy()
