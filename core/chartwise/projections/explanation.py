"""Which columns a row owes its T² and Q to.

Both are squared lengths of a vector over the columns: Q of the residual, and T² of the whitened
scores, rotated back. The squares of its entries are the usual contributions, but they smear one
faulty cell over the columns that move with it, and can rank one of those first. So the likeliest
faulty cell is corrected beforehand, and gets all that its correction removes. It is the one whose
correction most lowers T²/limit + Q/limit: reconstruction-based contribution, after Alcala and Qin.
"""

import numpy as np
from numba import types

from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray, Outputs
from chartwise.numerics.compilation import kernel as subroutine
from chartwise.numerics.kernels import INDICES, MATRIX, VECTOR, kernel, product_cost
from chartwise.projections.scaling import Scaling

_STATISTICS = "t2", "q"
_EXPLAINED_COLUMNS = 5
# A column that is this close to the components has no residual but rounding error.
_MIN_RESIDUAL = 1e-10


class Explainer:
    def __init__(
        self,
        scaling: Scaling,
        components: FloatArray,
        sdev: FloatArray,
        limits: tuple[float, float],
    ) -> None:
        # In units of the first component's spread, no table's size can overflow the squares.
        inverse_sdev = sdev[0] / sdev
        residuals = 1 - np.einsum("aj,aj->j", components, components)
        t2_factors = np.full(len(residuals), 1 / limits[0])
        q_factors = np.where(residuals > _MIN_RESIDUAL, sdev[0] ** 2 / limits[1], 0.0)
        leverages = np.einsum("aj,aj,a->j", components, components, inverse_sdev**2)
        curvatures = t2_factors * leverages + q_factors * residuals
        # No correction of a column without weight could change anything.
        curvatures[(curvatures <= 0) | (scaling.inverse_scale == 0)] = np.inf
        index = np.array([t2_factors, q_factors, curvatures])
        self._shared = scaling.offset, scaling.inverse_scale, components, inverse_sdev, index
        self._row_cost = 8 * product_cost(components) + 0.01 * len(residuals)

    def __call__(
        self, Y: FloatArray, diagnostics: Outputs, sources: IntArray, names: AnyArray
    ) -> Outputs:
        """Y is as the geometry prepares it. Its column j counts for `names[sources[j]]`."""
        shape = len(Y), len(_STATISTICS), min(_EXPLAINED_COLUMNS, len(names))
        columns, shares = np.zeros(shape, np.int64), np.zeros(shape)
        shared = *self._shared, sources, len(names)
        explain_rows.run_by_rows(self._row_cost, Y, shared, (columns, shares))
        explanation = {}
        for at, statistic in enumerate(_STATISTICS):
            contributions = shares[:, at] * diagnostics[statistic][:, None]
            named = names[columns[:, at]]
            named[contributions == 0] = None
            explanation[statistic] = {"columns": named, "contributions": contributions}
        return explanation


@subroutine
def _split(
    z: FloatArray, components: FloatArray, inverse_sdev: FloatArray, out: FloatArray
) -> None:
    """The vectors whose squared lengths are T² and Q, and half the gradient of T²."""
    white, residual, gradient = out[0], out[1], out[2]
    for j in range(len(z)):
        white[j], residual[j], gradient[j] = 0.0, z[j], 0.0
    for a in range(len(components)):
        score = 0.0
        for j in range(len(z)):
            score += z[j] * components[a, j]
        once = score * inverse_sdev[a]
        twice = once * inverse_sdev[a]
        for j in range(len(z)):
            white[j] += once * components[a, j]
            residual[j] -= score * components[a, j]
            gradient[j] += twice * components[a, j]


@subroutine
def _keep_largest(parts: FloatArray, total: float, columns: IntArray, shares: FloatArray) -> None:
    """Insert each part's share in descending order. Ties go to the first."""
    for column in range(len(parts) if total > 0 else 0):
        share, place = min(parts[column] / total, 1.0), len(shares) - 1
        if share > shares[place]:
            while place and share > shares[place - 1]:
                columns[place], shares[place] = columns[place - 1], shares[place - 1]
                place -= 1
            columns[place], shares[place] = column, share


@kernel(
    *(MATRIX, VECTOR, VECTOR, MATRIX, VECTOR, MATRIX, INDICES, types.int64),
    *(types.int64[:, :, ::1], types.float64[:, :, ::1]),
)
def explain_rows(
    Y: FloatArray,
    center: FloatArray,
    inverse_scale: FloatArray,
    components: FloatArray,
    inverse_sdev: FloatArray,
    index: FloatArray,
    sources: IntArray,
    n_columns: int,
    columns: IntArray,
    shares: FloatArray,
) -> None:
    n_features = Y.shape[1]
    t2_factors, q_factors, curvatures = index[0], index[1], index[2]
    z, parts = np.empty(n_features), np.empty(n_columns)
    given, corrected = np.empty((3, n_features)), np.empty((3, n_features))
    for row in range(len(Y)):
        # Shares do not depend on the row's size, whose square could overflow.
        size = 1e-300
        for j in range(n_features):
            z[j] = (Y[row, j] - center[j]) * inverse_scale[j]
            size = max(size, abs(z[j]))
        for j in range(n_features):
            z[j] /= size
        _split(z, components, inverse_sdev, given)

        suspect, fault, best = 0, 0.0, 0.0
        for j in range(n_features):
            slope = t2_factors[j] * given[2, j] + q_factors[j] * given[1, j]
            step = slope / curvatures[j]
            if slope * step > best:
                suspect, fault, best = j, step, slope * step
        z[suspect] -= fault
        _split(z, components, inverse_sdev, corrected)

        for at in range(2):
            total = rest = 0.0
            for j in range(n_features):
                total += given[at, j] ** 2
                rest += corrected[at, j] ** 2
            # A correction that lowers one statistic can raise the other, and is then not made.
            vector = corrected[at] if rest < total else given[at]
            for column in range(n_columns):
                parts[column] = 0.0
            parts[sources[suspect]] = max(total - rest, 0.0)
            for j in range(n_features):
                if inverse_scale[j] > 0:
                    parts[sources[j]] += vector[j] ** 2
            _keep_largest(parts, total, columns[row, at], shares[row, at])
