"""Whether a row is like the training rows, for kinds that fit one rule to all of them."""

from typing import Annotated

import msgspec
import numpy as np

from chartwise.numerics.arrays import BoolArray, FloatArray, check_array
from chartwise.numerics.kernels import MATRIX, NUMBER, OUT_FLAGS, VECTOR, kernel

_SAMPLE_ROWS = 2000
_SAMPLE_CELLS = 500_000


class Support(msgspec.Struct, frozen=True, eq=False):
    """A ball around the prepared rows' mean that holds 99% of rows like them."""

    center: FloatArray
    inverse_scale: FloatArray
    limit: Annotated[float, msgspec.Meta(ge=0)]
    """Of the squared distance."""

    @classmethod
    def learn(
        cls, Z: FloatArray, weights: FloatArray, is_compositional: bool, seed: int
    ) -> "Support":
        """Columns count in standard deviations, unless a composition gives them one scale."""
        rows = np.flatnonzero(weights)
        most = min(_SAMPLE_ROWS, max(_SAMPLE_CELLS // Z.shape[1], _SAMPLE_ROWS // 4))
        if len(rows) > most:
            rows = np.random.default_rng(seed).choice(rows, most, replace=False)
        n, squares = len(rows), Z[rows]
        # Measuring from a row gives a constant column exact zeros.
        squares -= Z[rows[0]]
        shift = squares.mean(axis=0)
        squares -= shift
        squares *= squares
        inverse_scale, reach = np.ones(Z.shape[1]), n / max(n - 1, 1)
        if not is_compositional:
            sums = squares.sum(axis=0)
            inverse_scale = np.sqrt(max(n - 1, 1) / np.where(sums > 1e-280, sums, np.inf))
            # Each row is measured as a new one would be: by the others' mean and deviation.
            others = sums - reach * squares
            others[others <= 1e-9 * sums + 1e-280] = np.inf
            squares *= max(n - 2, 1) / others
        limit = np.quantile(squares.sum(axis=1), 0.99, method="higher") * reach**2
        return cls(Z[rows[0]] + shift, inverse_scale, float(limit) * (1 + 1e-9))

    def excludes(self, Z: FloatArray) -> BoolArray:
        flags = np.empty(len(Z), np.bool_)
        _flag_rows.run(np.ascontiguousarray(Z), self.center, self.inverse_scale, self.limit, flags)
        return flags

    def validate(self, n_features: int) -> None:
        check_array("center", self.center, (n_features,))
        check_array("inverse_scale", self.inverse_scale, (n_features,))


def out_of_support(support: Support | None, Z: FloatArray) -> BoolArray:
    """An artifact of format 1 holds nothing to judge by."""
    return np.zeros(len(Z), np.bool_) if support is None else support.excludes(Z)


@kernel(MATRIX, VECTOR, VECTOR, NUMBER, OUT_FLAGS)
def _flag_rows(
    Z: FloatArray, center: FloatArray, inverse_scale: FloatArray, limit: float, flags: BoolArray
) -> None:
    for row in range(len(Z)):
        distance = 0.0
        for column in range(len(center)):
            distance += ((Z[row, column] - center[column]) * inverse_scale[column]) ** 2
        flags[row] = distance > limit
