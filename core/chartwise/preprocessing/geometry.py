"""How rows are prepared. A geometry is learned from the training rows, then frozen."""

import math
import sys
from collections.abc import Callable
from typing import Annotated, Literal, TypeAlias

import msgspec
import numpy as np

from chartwise.data.table import LARGEST_CELL
from chartwise.errors import InvalidInput, Message, Segment, message, row_ref
from chartwise.numerics.arrays import FloatArray, check_array
from chartwise.numerics.compilation import entry_point, inlined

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

_AS_GIVEN, _BY_LARGEST, _ROOTS, _LOG_RATIOS = range(4)
_TRANSFORMS = {
    "euclidean": _AS_GIVEN,
    "standardized": _AS_GIVEN,
    "simplex": _BY_LARGEST,
    "hellinger": _ROOTS,
    "aitchison": _LOG_RATIOS,
    "aitchison_standardized": _LOG_RATIOS,
}
_UNSCALED = np.empty(0)
_SAMPLE_ROWS = 1000


class Covariates(msgspec.Struct, frozen=True, eq=False):
    """Columns beside a composition, as z-scores on one further scale."""

    weight: Annotated[float, msgspec.Meta(ge=0)]
    """Their joint standard deviation, over that of the prepared parts."""
    center: FloatArray
    inverse_scale: FloatArray


class Geometry(msgspec.Struct, frozen=True, eq=False):
    name: GeometryName
    pseudocount: float = 0.0
    """δ, added to each proportion before its logarithm."""
    center: FloatArray | None = None
    inverse_scale: FloatArray | None = None
    """0 for a constant column."""
    covariates: "Covariates | None" = None
    """For the trailing columns, which the other fields leave out."""

    @classmethod
    def learn(cls, name: GeometryName, X: FloatArray) -> "Geometry":
        pseudocount = 0.0
        if name.startswith("aitchison"):
            shares = proportions(X)
            smallest = shares.min(axis=1, where=shares > 0, initial=1.0)
            pseudocount = max(float(np.median(smallest)) / 2, sys.float_info.min)
        if not name.endswith("standardized"):
            return cls(name, pseudocount)
        unscaled = cls(name, pseudocount).prepare(X)
        # Rounding in the mean gives a constant column a tiny, false deviation.
        varies = unscaled.max(axis=0) > unscaled.min(axis=0)
        deviation = unscaled.std(axis=0, ddof=min(1, len(X) - 1))
        inverse_scale = np.zeros_like(deviation)
        np.divide(1.0, deviation, out=inverse_scale, where=varies & (deviation > 0))
        return cls(name, pseudocount, unscaled.mean(axis=0), inverse_scale)

    def with_covariates(self, X: FloatArray, count: int, weight: float = 1.0) -> "Geometry":
        """This geometry of the parts, for rows such as X that end in `count` covariates."""
        if not count:
            return self
        scaled = Geometry.learn("standardized", X[:, -count:])
        assert scaled.center is not None and scaled.inverse_scale is not None
        variance = self.prepare(X[:: -(-len(X) // _SAMPLE_ROWS), :-count]).var(axis=0).sum() or 1.0
        share = weight * math.sqrt(variance / (np.count_nonzero(scaled.inverse_scale) or 1))
        covariates = Covariates(weight, scaled.center, share * scaled.inverse_scale)
        return msgspec.structs.replace(self, covariates=covariates)

    @property
    def n_covariates(self) -> int:
        return 0 if self.covariates is None else len(self.covariates.center)

    @property
    def is_compositional(self) -> bool:
        return self.name in COMPOSITIONAL

    def prepare(self, X: FloatArray, first_row: int = 0) -> FloatArray:
        """Prepare each row on its own. Unscaled `euclidean` returns X itself, not a copy.

        Messages number the rows from `first_row`.
        """
        if (beside := self.covariates) is None:
            return self._prepare_parts(X, first_row)
        parts, others = np.split(X, [-len(beside.center)], axis=1)
        others = Geometry("standardized", 0.0, beside.center, beside.inverse_scale).prepare(others)
        return np.hstack([self._prepare_parts(parts, first_row), others])

    def _prepare_parts(self, X: FloatArray, first_row: int) -> FloatArray:
        transform = _TRANSFORMS[self.name]
        if transform == _AS_GIVEN and self.center is None:
            return X
        if X.dtype != np.float64 or not X.flags.carray:
            # Any other type of array would be compiled for anew.
            X = np.array(X, dtype=np.float64, order="C")
        prepared = np.empty(X.shape)
        center = _UNSCALED if self.center is None else self.center
        inverse_scale = _UNSCALED if self.inverse_scale is None else self.inverse_scale
        row = _prepare_rows(X, transform, self.pseudocount, center, inverse_scale, prepared)
        if row >= 0:
            raise _not_a_composition(X[row], row_ref(first_row + row))
        return prepared

    def validate(self, n_features: int) -> None:
        if (beside := self.covariates) is not None:
            check_array("center", beside.center, (None,))
            check_array("inverse_scale", beside.inverse_scale, beside.center.shape)
            if not 0 < len(beside.center) < n_features:
                raise ValueError("covariates need parts beside them")
            # The surface search trusts that its coordinates are those of parts.
            if not beside.weight and beside.inverse_scale.any():
                raise ValueError("covariates without weight must have no scale")
            n_features -= len(beside.center)
        if self.name.startswith("aitchison") and not 0 < self.pseudocount <= 1:
            raise ValueError("pseudocount must lie within (0, 1]")
        scaled = self.name.endswith("standardized") or (
            self.name == "euclidean" and self.center is not None
        )
        for name, array in (("center", self.center), ("inverse_scale", self.inverse_scale)):
            if (array is not None) != scaled:
                raise ValueError(f"{name} does not agree with the geometry {self.name}")
            if array is not None:
                check_array(name, array, (n_features,))


def check_compositions(
    X: FloatArray,
    label: Callable[[int], Segment | Message] = row_ref,
    column: Callable[[int], Segment] | None = None,
) -> FloatArray:
    """Return the row totals, or refuse the first row that is not a composition."""
    totals: FloatArray = X.sum(axis=1)
    if X.min() >= 0 and totals.min() > 0:
        return totals
    row = int(np.argmax((X < 0).any(axis=1) | ~(totals > 0)))
    raise _not_a_composition(X[row], label(row), column)


def proportions(X: FloatArray) -> FloatArray:
    return X / check_compositions(X)[:, None]


def _not_a_composition(
    values: FloatArray, label: Segment | Message, column: Callable[[int], Segment] | None = None
) -> InvalidInput:
    fault = message("has no positive total")
    if (negative := np.flatnonzero(values < 0)).size:
        place = message(" in the column {}", column(int(negative[0]))) if column else ""
        fault = message("has the negative value {}{}", f"{values[negative[0]]:g}", place)
    return InvalidInput(
        message(
            "{} {}; counts and proportions need non-negative rows with a positive total.",
            label,
            fault,
        ),
        "invalid_composition",
    )


@entry_point
def _prepare_rows(
    X: FloatArray,
    transform: int,
    pseudocount: float,
    center: FloatArray,
    inverse_scale: FloatArray,
    prepared: FloatArray,
) -> int:
    """Fill `prepared`. Return the first row that should be a composition and is not, or -1."""
    for index in range(len(X)):
        row, out = X[index], prepared[index]
        if transform == _AS_GIVEN:
            for column in range(len(row)):
                out[column] = row[column]
        elif not _transform_composition(row, transform, pseudocount, out):
            return index
        for column in range(len(center)):
            value = (out[column] - center[column]) * inverse_scale[column]
            # A tiny scale must not carry a cell to where its square overflows.
            out[column] = math.copysign(LARGEST_CELL, value) if abs(value) > LARGEST_CELL else value
    return -1


@inlined
def _transform_composition(
    row: FloatArray, transform: int, pseudocount: float, out: FloatArray
) -> bool:
    total, negatives = 0.0, 0
    for column in range(len(row)):
        total += row[column]
        negatives += row[column] < 0
    if negatives or not total > 0:
        return False
    if transform == _BY_LARGEST:
        largest = 0.0
        for column in range(len(row)):
            largest = max(largest, row[column])
        for column in range(len(row)):
            out[column] = row[column] / largest
    elif transform == _ROOTS:
        for column in range(len(row)):
            out[column] = math.sqrt(row[column] / total)
    else:
        # Most cells of a count table are 0, and share one logarithm.
        at_zero, log_total = math.log(pseudocount), 0.0
        for column in range(len(row)):
            out[column] = at_zero
            if row[column] > 0:
                out[column] = math.log(row[column] / total + pseudocount)
            log_total += out[column]
        for column in range(len(row)):
            out[column] -= log_total / len(row)
    return True
