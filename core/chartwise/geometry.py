"""How rows are prepared. A geometry is learned from the training rows, then frozen."""

from typing import Literal, TypeAlias

import msgspec
import numpy as np

from chartwise.arrays import FloatArray, check_array
from chartwise.errors import InvalidInput

GeometryName: TypeAlias = Literal[
    "euclidean", "standardized", "simplex", "hellinger", "aitchison", "aitchison_standardized"
]
LinearGeometryName: TypeAlias = Literal["euclidean", "hellinger", "aitchison"]
"""The geometries that projections, discriminants and logistic models take."""

COMPOSITIONAL: tuple[GeometryName, ...] = (
    "simplex",
    "hellinger",
    "aitchison",
    "aitchison_standardized",
)


class Geometry(msgspec.Struct, frozen=True, eq=False):
    name: GeometryName
    pseudocount: float = 0.0
    """δ, added to each proportion before its logarithm."""
    center: FloatArray | None = None
    inverse_scale: FloatArray | None = None
    """0 for a constant column."""

    @classmethod
    def learn(cls, name: GeometryName, X: FloatArray) -> "Geometry":
        pseudocount = 0.0
        if name.startswith("aitchison"):
            shares = proportions(X)
            smallest = shares.min(axis=1, where=shares > 0, initial=1.0)
            pseudocount = float(np.median(smallest)) / 2
        if not name.endswith("standardized"):
            return cls(name, pseudocount)
        unscaled = cls(name, pseudocount).prepare(X)
        # Rounding in the mean gives a constant column a tiny, false deviation.
        varies = unscaled.max(axis=0) > unscaled.min(axis=0)
        deviation = unscaled.std(axis=0, ddof=min(1, len(X) - 1))
        inverse_scale = np.zeros_like(deviation)
        np.divide(1.0, deviation, out=inverse_scale, where=varies & (deviation > 0))
        return cls(name, pseudocount, unscaled.mean(axis=0), inverse_scale)

    @property
    def is_compositional(self) -> bool:
        return self.name in COMPOSITIONAL

    def prepare(self, X: FloatArray) -> FloatArray:
        """Prepare each row on its own. `euclidean` returns X itself, not a copy."""
        if self.name == "simplex":
            check_compositions(X)
            X = X / X.max(axis=1, keepdims=True)
        elif self.name == "hellinger":
            X = np.sqrt(proportions(X))
        elif self.is_compositional:
            X = np.log(proportions(X) + self.pseudocount)
            X -= X.mean(axis=1, keepdims=True)
        if self.center is not None and self.inverse_scale is not None:
            X = X - self.center
            X *= self.inverse_scale
        return X

    def validate(self, n_features: int) -> None:
        if self.name.startswith("aitchison") and not 0 < self.pseudocount <= 1:
            raise ValueError("pseudocount must lie within (0, 1]")
        for name, array in (("center", self.center), ("inverse_scale", self.inverse_scale)):
            if (array is not None) != self.name.endswith("standardized"):
                raise ValueError(f"{name} belongs to the standardized geometries, and only them")
            if array is not None:
                check_array(name, array, (n_features,))


def check_compositions(X: FloatArray) -> FloatArray:
    """Return the row totals, or refuse the first row that is not a composition."""
    totals: FloatArray = X.sum(axis=1)
    if X.min() >= 0 and totals.min() > 0:
        return totals
    row = int(np.argmax((X < 0).any(axis=1) | ~(totals > 0)))
    fault = "has no positive total"
    if (negative := np.flatnonzero(X[row] < 0)).size:
        fault = f"has the negative value {X[row, negative[0]]:g}"
    raise InvalidInput(
        f"X row {row} {fault}; counts and proportions need non-negative rows "
        "with a positive total.",
        "invalid_composition",
    )


def proportions(X: FloatArray) -> FloatArray:
    return X / check_compositions(X)[:, None]
