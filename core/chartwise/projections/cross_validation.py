"""The reconstruction error of held-out rows at each rank, in closed form.

The three rows of `curves` are the naive, approximate and pseudoinverse errors.
"""

from collections.abc import Sequence

import numpy as np

from chartwise.kinds.base import FitContext
from chartwise.numerics.arrays import FloatArray, IntArray
from chartwise.numerics.compilation import inlined
from chartwise.numerics.kernels import FLAG, MATRIX, OUT_MATRIX, VECTOR, kernel
from chartwise.preprocessing.geometry import Geometry
from chartwise.projections.checks import check_work
from chartwise.projections.decomposition import decompose
from chartwise.projections.scaling import Moments, Scaling

_REMEDY = "Set select.max_components, or use fewer folds"
_OPERATIONS_PER_CHUNK = 2e8


def k_fold_curves(
    Z: FloatArray, folds: Sequence[IntArray], most: int, squared: bool, context: FitContext
) -> FloatArray:
    most = min(most, len(Z) - max(map(len, folds)) - 1)
    work = len(folds) * (Z.size * min(Z.shape) + 1e6) + 10 * Z.size * most
    check_work("Cross-validation", work, context.limits, _REMEDY)
    curves = np.zeros((3, most))
    for done, fold in enumerate(folds):
        training = np.delete(Z, fold, axis=0)
        moments = Moments.of(training)
        if moments.deviation.any():
            scaling = Scaling.learn(Geometry("euclidean"), moments, None, center=True, scale=False)
            components = decompose(training, most, scaling).components
        else:
            components = np.empty((0, Z.shape[1]))
        # Ranks beyond what these rows hold add nothing, and so repeat the last error.
        components = np.pad(components, ((0, most - len(components)), (0, 0)))
        _add_fold.run(Z[fold] - moments.mean, components, squared, curves)
        context.report_progress((done + 1) / len(folds))
    return curves


def leave_one_out_curves(
    Z: FloatArray, most: int, squared: bool, context: FitContext
) -> FloatArray:
    """Z is centred. Leaving a row out changes the table's one decomposition by rank one."""
    n_rows, n_features = Z.shape
    most = min(most, n_rows - 2)
    row_cost = most * (min(Z.shape) + 10) * (n_features + 30)
    check_work("Leave-one-out", n_rows * row_cost, context.limits, _REMEDY)
    found = decompose(Z, min(n_rows - 1, n_features))
    axes = found.components
    squares = found.squares[: len(axes)] / found.squares[0]
    for index in range(1, len(squares)):
        # The secular equation needs distinct poles, and this moves none beyond its rounding.
        squares[index] = min(squares[index], squares[index - 1] * (1 - 1e-13))
    inflation = n_rows / (n_rows - 1)
    curves = np.zeros((3, min(most, len(axes))))
    step = max(int(_OPERATIONS_PER_CHUNK / row_cost), 1)
    for start in range(0, n_rows, step):
        rows = Z[start : start + step]
        removed = rows @ axes.T * np.sqrt(inflation / found.squares[0])
        removed[np.abs(removed) < 1e-30] = 1e-30
        _add_left_out.run(rows * inflation, removed, squares, axes, squared, curves)
        context.report_progress(min(start + step, n_rows) / n_rows)
    return curves


@inlined
def _add_row(
    x: FloatArray, components: FloatArray, squared: bool, work: FloatArray, curves: FloatArray
) -> None:
    residual, leverage = work[0], work[1]
    for j in range(len(x)):
        residual[j], leverage[j] = x[j], 0.0
    for k in range(len(components)):
        score = naive = approximate = exact = 0.0
        for j in range(len(x)):
            score += x[j] * components[k, j]
        for j in range(len(x)):
            e = residual[j] = residual[j] - score * components[k, j]
            h = leverage[j] = leverage[j] + components[k, j] ** 2
            near = e + h * x[j]
            blind = x[j] if h > 1 - 1e-10 or k + 1 == len(x) else e / (1 - h)
            naive += e * e if squared else abs(e)
            approximate += near * near if squared else abs(near)
            exact += blind * blind if squared else abs(blind)
        curves[0, k] += naive
        curves[1, k] += approximate
        curves[2, k] += exact


@kernel(MATRIX, MATRIX, FLAG, OUT_MATRIX)
def _add_fold(X: FloatArray, components: FloatArray, squared: bool, curves: FloatArray) -> None:
    work = np.empty((2, X.shape[1]))
    for row in range(len(X)):
        _add_row(X[row], components, squared, work, curves)


@inlined
def _downdated_vector(d: FloatArray, w: FloatArray, k: int, vector: FloatArray) -> None:
    """Eigenvector k of diag(d) − wwᵀ, for d descending.

    Its eigenvalue μ solves Σ w²/(d − μ) = 1 between d[k + 1] and d[k]. It is found as a shift from
    the nearer of the two, which keeps the digits of d − μ (Bunch, Nielsen and Sorensen, 1978).
    """
    pole, near, far = k, 0.0, -2.0 * d[0]
    if k + 1 < len(d):
        half, total = (d[k] - d[k + 1]) / 2, 0.0
        for i in range(len(d)):
            vector[i] = d[i] - d[k]
        for i in range(len(d)):
            total += w[i] ** 2 / (vector[i] + half)
        pole, far = (k, -half) if total < 1 else (k + 1, half)
    # Stored, so that reassociation cannot fold the shift into the pole.
    for i in range(len(d)):
        vector[i] = d[i] - d[pole]
    vector[pole] = np.inf
    shift = 0.0
    for _ in range(200):
        # Newton's method on the equation times the shift, which removes the pole.
        total = slope = 0.0
        for i in range(len(d)):
            ratio = w[i] / (vector[i] - shift)
            total += w[i] * ratio
            slope += ratio * ratio
        value = w[pole] ** 2 + shift * (1 - total)
        near, far = (shift, far) if value > 0 else (near, shift)
        step = value / (1 - total - shift * slope)
        if abs(step) <= 1e-11 * abs(shift):
            shift -= step
            break
        shift -= step
        if not min(near, far) < shift < max(near, far):
            shift = (near + far) / 2
    vector[pole], norm = 0.0, 0.0
    for i in range(len(d)):
        vector[i] = w[i] / (vector[i] - shift)
        norm += vector[i] ** 2
    for i in range(len(d)):
        vector[i] /= np.sqrt(norm)


@kernel(MATRIX, MATRIX, VECTOR, MATRIX, FLAG, OUT_MATRIX)
def _add_left_out(
    X: FloatArray,
    removed: FloatArray,
    squares: FloatArray,
    axes: FloatArray,
    squared: bool,
    curves: FloatArray,
) -> None:
    mixes, work = np.empty((curves.shape[1], len(axes))), np.empty((2, X.shape[1]))
    for row in range(len(X)):
        for k in range(len(mixes)):
            _downdated_vector(squares, removed[row], k, mixes[k])
        _add_row(X[row], mixes @ axes, squared, work, curves)
