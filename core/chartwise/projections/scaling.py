"""From original units to prepared cells and back: a geometry, centring, scaling and weighting."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec
import numpy as np

from chartwise.errors import InvalidInput, quoted
from chartwise.numerics.arrays import FloatArray, IntArray, Outputs, check_array
from chartwise.numerics.kernels import MATRIX, OUT_MATRIX, VECTOR, kernel, product_cost
from chartwise.numerics.linalg import centered_gram, suits_gram_kernel
from chartwise.preprocessing.geometry import Geometry
from chartwise.projections.checks import check_indices, column_names
from chartwise.projections.kernels import score_rows
from chartwise.projections.weights import normalize_weights

# The squares of smaller numbers lose digits to underflow.
MIN_SPREAD = 1e-140


@dataclass(frozen=True)
class Moments:
    """Statistics of each column's observed cells. A constant column's deviation is exactly 0."""

    count: FloatArray
    mean: FloatArray
    deviation: FloatArray
    scatter: FloatArray | None = None
    """The products of the centred columns, if they were found too."""

    @classmethod
    def of(cls, X: FloatArray) -> "Moments":
        # Measuring from a cell of the column keeps a large offset out of the squares.
        origin = X[0].copy()
        if (unobserved := np.isnan(origin)).any():
            origin[unobserved] = np.nan_to_num(np.fmax.reduce(X[:, unobserved], axis=0))
        count, total, squares, reach = sums = np.zeros((4, X.shape[1]))
        _sum_columns.run(X, origin, sums)
        shift = total / np.maximum(count, 1)
        variance = np.maximum(squares - total * shift, 0) / np.maximum(count - 1, 1)
        # Where the squares underflow, the mean distance still tells that the column varies.
        rough = reach / np.maximum(count, 1)
        return cls(count, origin + shift, np.where(variance > 0, np.sqrt(variance), rough))

    @classmethod
    def with_scatter(cls, X: FloatArray, copy: FloatArray | None) -> "Moments":
        """With the scatter too if the table is tall, all in the one pass that fills `copy`."""
        if not suits_gram_kernel(X.shape):
            if copy is not None:
                np.copyto(copy, X)
            return cls.of(X)
        n_rows = len(X)
        # The nearer this is to the mean, the fewer digits the correction takes.
        sample = X[:: max(n_rows // 32, 1)]
        origin = np.sort(sample, axis=0)[len(sample) // 2]
        scatter, total = centered_gram(X, origin, copy)
        scatter -= np.outer(total, total) / n_rows
        if not (squares := scatter.diagonal()).min() > 0:
            # A value is missing, or a column is constant or its squares underflow.
            return replace(cls.of(X), scatter=scatter)
        count = np.full(X.shape[1], float(n_rows))
        return cls(count, origin + total / n_rows, np.sqrt(squares / (n_rows - 1)), scatter)


@kernel(MATRIX, VECTOR, OUT_MATRIX)
def _sum_columns(X: FloatArray, origin: FloatArray, sums: FloatArray) -> None:
    count, total, squares, reach = sums[0], sums[1], sums[2], sums[3]
    for row in range(len(X)):
        for j in range(X.shape[1]):
            distance = X[row, j] - origin[j]
            observed = distance == distance
            distance = distance if observed else 0.0
            count[j] += 1.0 if observed else 0.0
            total[j] += distance
            squares[j] += distance * distance
            reach[j] += abs(distance)


class Scaling(msgspec.Struct, frozen=True, eq=False, dict=True):
    geometry: Geometry
    n_features: int
    center: FloatArray | None
    scale: FloatArray | None
    """1 for a constant column."""
    empty: IntArray
    """Columns that had no observed cell. Their values are ignored, and reconstructed as NaN."""
    weights: FloatArray | None = None
    """Each multiplies its column's variance. A column with 0 is reconstructed as its centre."""

    @classmethod
    def learn(
        cls,
        geometry: Geometry,
        moments: Moments,
        features: Sequence[str] | None,
        *,
        center: bool,
        scale: bool,
        weights: FloatArray | None = None,
    ) -> "Scaling":
        """Learn from the moments of rows that `geometry` has prepared."""
        deviation = moments.deviation
        spread = deviation if center else np.maximum(deviation, np.abs(moments.mean))
        if weights is not None:
            weights = normalize_weights(weights, moments.count > 0)
            spread = spread * (weights > 0 if scale else np.sqrt(weights))
        if not spread.any():
            raise InvalidInput(
                f"X has no {'variation' if center else 'value but 0'} to find components in; "
                f"at least one column{'' if weights is None else ' with weight'} needs two "
                "different values.",
                "no_variation",
            )
        tiny = (spread > 0) & (spread < MIN_SPREAD)
        if tiny.any() if scale else spread.max() < MIN_SPREAD:
            raise InvalidInput(
                f"The columns {quoted(column_names(np.flatnonzero(tiny), features))} vary by "
                f"less than {MIN_SPREAD:g}; give them in larger numbers.",
                "no_variation",
            )
        return cls(
            geometry,
            len(deviation),
            moments.mean if center else None,
            np.where(deviation >= MIN_SPREAD, deviation, 1.0) if scale else None,
            np.flatnonzero(moments.count == 0),
            weights,
        )

    @classmethod
    def identity(cls, n_features: int) -> "Scaling":
        return cls(Geometry("euclidean"), n_features, None, None, np.empty(0, np.int64))

    @cached_property
    def offset(self) -> FloatArray:
        return np.zeros(self.n_features) if self.center is None else self.center

    @cached_property
    def inverse_scale(self) -> FloatArray:
        """What a centred cell is multiplied by, its column's weight included."""
        factors = np.ones(self.n_features) if self.scale is None else 1 / self.scale
        return factors if self.weights is None else factors * np.sqrt(self.weights)

    @cached_property
    def unit(self) -> FloatArray | None:
        """What a prepared 1 is in each column's own units. None if it is 1 in all."""
        if self.weights is None:
            return self.scale
        return self.unweighted(np.ones(self.n_features) if self.scale is None else self.scale)

    @cached_property
    def unused(self) -> IntArray:
        """Columns that are empty or have no weight. Their values are ignored."""
        return self.empty if self.weights is None else np.flatnonzero(self.weights == 0)

    def unweighted(self, Z: FloatArray) -> FloatArray:
        """Prepared rows or patterns without the weights. A column that has none is 0."""
        if self.weights is None:
            return Z
        return np.divide(Z, np.sqrt(self.weights), out=np.zeros(Z.shape), where=self.weights > 0)

    @property
    def resolution(self) -> FloatArray:
        """The rounding error that each column's offset leaves in a prepared cell."""
        return 4e-16 * np.abs(self.offset) * self.inverse_scale

    def standardize(self, Y: FloatArray, columns: slice = slice(None)) -> FloatArray:
        """Centre, scale and weight a copy of some columns of what the geometry has prepared."""
        Z = Y[:, columns] - self.offset[columns]
        if self.unit is not None:
            Z *= self.inverse_scale[columns]
        return Z

    def score(self, Y: FloatArray, weights: FloatArray) -> FloatArray:
        """`standardize(Y) @ weights.T`, rounding a row in the same way in any batch."""
        scores = np.empty((len(Y), len(weights)))
        shared = self.offset, self.inverse_scale, np.ascontiguousarray(weights)
        score_rows.run_by_rows(product_cost(weights), np.ascontiguousarray(Y), shared, (scores,))
        return scores

    def prepare(self, X: FloatArray) -> FloatArray:
        Z = self.standardize(self.geometry.prepare(X))
        Z[:, self.unused] = np.nan
        return Z

    def unstandardize(self, Z: FloatArray) -> FloatArray:
        """Return to what the geometry prepares. Overwrites Z."""
        if self.unit is not None:
            Z *= self.unit
        Z += self.offset
        return Z

    def restore(self, Z: FloatArray) -> FloatArray:
        """Return to the original units, or to proportions. Overwrites Z."""
        return self.unprepare(self.unstandardize(Z))

    def unprepare(self, Z: FloatArray) -> FloatArray:
        """Undo the geometry, as far as proportions. Overwrites Z."""
        Z[:, self.empty] = np.nan
        if self.geometry.name == "hellinger":
            # With no positive root, the nearest composition is the largest root's corner.
            largest = Z.max(axis=1, keepdims=True)
            Z = np.divide(np.maximum(Z, 0), largest, out=1.0 * (largest == Z), where=largest > 0)
            Z *= Z
        elif self.geometry.name == "aitchison":
            pseudocount = self.geometry.pseudocount
            Z = np.exp(Z - Z.max(axis=1, keepdims=True))
            Z *= (1 + self.n_features * pseudocount) / Z.sum(axis=1, keepdims=True)
            Z = np.maximum(Z - pseudocount, 0)
        if self.geometry.is_compositional:
            Z /= Z.sum(axis=1, keepdims=True)
        return Z

    def outputs(self) -> Outputs:
        outputs: Outputs = {}
        for name, values in (("center", self.center), ("scale", self.scale)):
            outputs[name] = None if values is None else values.copy()
            if values is not None:
                outputs[name][self.empty] = np.nan
        return outputs if self.weights is None else outputs | {"column_weights": self.weights}

    def validate(self, n_features: int, geometry: str, *, center: bool, scale: bool) -> None:
        stored = (self.n_features, self.geometry.name, self.center is None, self.scale is None)
        if stored != (n_features, geometry, not center, not scale):
            raise ValueError("the scaling does not match the spec")
        self.geometry.validate(n_features)
        check_indices("empty", self.empty, n_features)
        if self.center is not None:
            check_array("center", self.center, (n_features,))
        if self.scale is not None:
            check_array("scale", self.scale, (n_features,))
            if self.scale.min() < MIN_SPREAD:
                raise ValueError("scale must be positive")
        if self.weights is not None:
            check_array("weights", self.weights, (n_features,))
            if self.weights.min() < 0 or not 0 < self.weights.max() <= n_features:
                raise ValueError("weights must be 0 or more, with a mean of 1")
