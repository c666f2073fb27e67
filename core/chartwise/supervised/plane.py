"""A plane through the training rows, with a sample of them, for plots of a discriminant."""

from collections.abc import Callable
from itertools import combinations_with_replacement, product

import msgspec
import numpy as np

from chartwise.numerics.arrays import FloatArray, IntArray, check_array
from chartwise.supervised.covariance import principal_axes
from chartwise.supervised.discrimination import Clouds

_MAX_ROWS = 2000
_MAX_ROWS_FOR_AXES = 300


class Plane(msgspec.Struct, frozen=True, eq=False):
    """With one or two columns, the coordinates are the prepared columns themselves.

    Otherwise they are the leading discriminant scores, filled up with a principal component.
    """

    origin: FloatArray
    basis: FloatArray
    """The point with coordinates u is the prepared row `origin` + u·`basis`."""
    coordinates: FloatArray
    """Of a seeded sample of the training rows, in which every class has a part."""
    codes: IntArray
    """The sampled rows' classes."""

    @classmethod
    def through(cls, clouds: Clouds, directions: FloatArray, seed: int) -> "Plane":
        order = np.random.default_rng(seed).permutation(len(clouds.Z))
        firsts = order[np.unique(clouds.codes[order], return_index=True)[1]]
        rows = np.concatenate([firsts, order[~np.isin(order, firsts)]])[:_MAX_ROWS]
        sample, codes = clouds.Z[rows], clouds.codes[rows]
        if (n_features := sample.shape[1]) <= 2:
            return cls(np.zeros(n_features), np.eye(n_features), sample, codes)
        sample -= clouds.center
        axes = directions[:2]
        if len(axes) < 2:
            some = sample[:_MAX_ROWS_FOR_AXES]
            known = some @ axes.T
            rest = some - known @ np.linalg.lstsq(known, some)[0]
            axes = np.vstack([axes, principal_axes(rest, 2 - len(axes))[0]])
        coordinates = sample @ axes.T
        # Regression on the coordinates gives the typical row at each point.
        sizes = np.maximum(np.abs(coordinates).max(axis=0), 1e-300)
        basis = np.linalg.pinv(coordinates / sizes, 1e-10) @ sample / sizes[:, None]
        return cls(clouds.center, basis, coordinates, codes)

    def scores(self, rule: Callable[[FloatArray], FloatArray], points: FloatArray) -> FloatArray:
        """A rule is at most quadratic, so nine rows give it everywhere, however wide the table."""
        middle, span = self.coordinates.mean(axis=0), np.ptp(self.coordinates, axis=0)
        span = np.where(span > 0, span, np.abs(middle) + 1)
        nodes = np.array(list(product((-1.0, 0.0, 1.0), repeat=len(self.basis))))
        at_nodes = rule(self.origin + (middle + nodes * span) @ self.basis)
        coefficients = np.linalg.lstsq(_monomials(nodes), at_nodes)[0]
        scores: FloatArray = _monomials((points - middle) / span) @ coefficients
        return scores

    def validate(self, n_features: int, n_classes: int) -> None:
        check_array("origin", self.origin, (n_features,))
        check_array("basis", self.basis, (None, n_features))
        check_array("coordinates", self.coordinates, (None, len(self.basis)))
        check_array("codes", self.codes, (len(self.coordinates),))
        if not np.isin(self.codes, range(n_classes)).all():
            raise ValueError("codes must index the classes")


def _monomials(points: FloatArray) -> FloatArray:
    factors = np.ones(len(points)), *points.T
    return np.column_stack([a * b for a, b in combinations_with_replacement(factors, 2)])
