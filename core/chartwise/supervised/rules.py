"""Rules from prepared rows to class scores: log probabilities, up to a constant in each row."""

from functools import cached_property
from typing import TypeAlias

import msgspec
import numpy as np

from chartwise.numerics.arrays import FloatArray, check_array
from chartwise.supervised.covariance import Covariance

_SAMPLE_ROWS = 1000


class LinearRule(msgspec.Struct, frozen=True, eq=False, dict=True, tag="linear"):
    """One score for each class, or a single one: the log odds of the second of two."""

    center: FloatArray
    """Subtracted first, which keeps the scores accurate under large offsets."""
    slopes: FloatArray
    """Of shape (n_scores, n_features)."""
    offsets: FloatArray

    def __call__(self, Z: FloatArray) -> FloatArray:
        # Unlike a matrix product, matvec rounds a row in the same way in any batch.
        scores: FloatArray = np.matvec(self.slopes, Z - self.center) + self.offsets
        return scores

    def in_bulk(self, Z: FloatArray) -> FloatArray:
        """The scores in one pass over the rows, with rounding that depends on the batch."""
        return Z @ self.slopes.T + self.intercepts

    @cached_property
    def intercepts(self) -> FloatArray:
        return self.offsets - self.slopes @ self.center

    def usage(self, Z: FloatArray) -> FloatArray:
        """Each column's share of the variance that its terms give a score, summed over scores."""
        deviations = Z[:: -(-len(Z) // _SAMPLE_ROWS)] - self.center
        sizes = np.abs(self.slopes) * np.sqrt(np.einsum("rc,rc->c", deviations, deviations))
        squares = np.square(sizes / np.maximum(sizes.max(axis=1, keepdims=True), 1e-300))
        usage: FloatArray = 1 / np.maximum(squares.sum(axis=1), 1) @ squares
        return usage

    def validate(self, n_features: int, n_classes: int) -> None:
        check_array("center", self.center, (n_features,))
        check_array("offsets", self.offsets, (n_classes if n_classes > 2 else 1,))
        check_array("slopes", self.slopes, (len(self.offsets), n_features))


class QuadraticRule(msgspec.Struct, frozen=True, eq=False, tag="quadratic"):
    means: FloatArray
    covariances: tuple[Covariance, ...]
    offsets: FloatArray
    """Each class's log prior, less half the log determinant of its covariance."""

    def __call__(self, Z: FloatArray) -> FloatArray:
        scores = np.empty((len(Z), len(self.means)))
        with np.errstate(over="ignore", invalid="ignore"):
            for code, covariance in enumerate(self.covariances):
                scores[:, code] = covariance.squared_distances(Z - self.means[code])
        # A row so far away that its distances overflow is equally far from those classes.
        return self.offsets - np.fmin(scores, 1e300) / 2

    def validate(self, n_features: int, n_classes: int) -> None:
        check_array("means", self.means, (n_classes, n_features))
        check_array("offsets", self.offsets, (n_classes,))
        if len(self.covariances) != n_classes:
            raise ValueError("each class needs a covariance")
        for covariance in self.covariances:
            covariance.validate(n_features)


Rule: TypeAlias = LinearRule | QuadraticRule
