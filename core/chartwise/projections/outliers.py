"""The limits beyond which a new row's T² or Q makes it an outlier."""

import numpy as np

from chartwise.data.duplicates import count_copies
from chartwise.numerics.arrays import FloatArray, IntArray
from chartwise.projections.decomposition import Decomposition
from chartwise.projections.scaling import Scaling
from chartwise.projections.training import sample_rows

_TAIL = 0.005
_MAX_LEFT_OUT_ROWS = 1_000


def t2_limit(n_rows: int, count: int) -> float:
    from scipy.special import fdtri

    freedom = max(n_rows - count, 1)
    return float(count * (n_rows**2 - 1) / (n_rows * freedom) * fdtri(count, freedom, 1 - _TAIL))


def q_limit(Y: FloatArray, scaling: Scaling, found: Decomposition, seed: int) -> float:
    """Box's scaled χ² limit, with the moments of Q among rows left out in turn, with any copies.

    The components are fitted to the training rows, whose own residuals are therefore too small.
    Those only set a floor, since a gross outlier can take the χ²'s freedom, and its limit, to 0.
    """
    from scipy.special import ndtr, stdtrit

    n_rows, count = len(Y), len(found.components)
    # Where the components hold everything, rounding alone must not make an outlier.
    rounding = 1e-14 * found.total / (n_rows - 1) + 10 * float(np.square(scaling.resolution).sum())
    if count == Y.shape[1]:
        return rounding
    mean_q = max(found.total - found.squares[:count].sum(), 0) / (n_rows - 1)
    floor = max(rounding, _scaled_chi_square(mean_q, found.residual_rank, _TAIL))

    rows = sample_rows(n_rows, seed, _MAX_LEFT_OUT_ROWS)
    copies = count_copies(Y, rows)
    # A row lies this much further from the mean of the others.
    inflation = 1.0 if scaling.center is None else n_rows / (n_rows - copies)
    parts, squares = _squared_coordinates(Y, rows, scaling, found)
    parts *= (inflation * copies)[:, None]
    if mean_q > rounding and squares[count:].any():
        q = left_out_residuals(parts, squares, count)
    else:
        q = _distances_from_span(parts[:, :count], squares[:count])
    q *= inflation / copies
    if scaling.scale is not None:
        q *= _rescaling(scaling.standardize(Y[rows]), n_rows, copies[:, None])
    if not (mean := float(q.mean())) > rounding:
        return floor
    # As in Student's prediction interval, moments from a few rows call for a wider margin.
    margin = stdtrit(len(q) - 1, _TAIL) * np.sqrt(1 + 1 / len(q))
    freedom = 2 / max(float(np.var(q / mean, ddof=1)), 1e-12)
    return max(floor, _scaled_chi_square(mean, freedom, max(ndtr(margin), 1e-12)))


def left_out_residuals(parts: FloatArray, squares: FloatArray, count: int) -> FloatArray:
    """The squared length of each w beyond the `count` leading eigenvectors of diag(squares) − wwᵀ.

    `parts` holds w², a row for each w. With f(μ) = Σw²/(squares − μ), the residue of f/(f − 1) at
    an eigenvalue is w's squared score there. The eigenvalues interlace with `squares`, so for every
    w a circle of radius `squares[count]` holds just those that are not kept, and one integral
    around it takes the place of a decomposition for each row.
    """
    radius = squares[count]
    # The nodes crowd towards the real axis, on which the poles lie.
    angles = 2 * np.arctan(np.exp(np.arange(-22.0, 13.0)))
    nodes = np.exp(1j * angles)
    poles = 1 / (squares[:, None] / radius - nodes)
    f = (parts @ poles.view(np.float64) / radius).view(np.complex128)
    residuals: FloatArray = (f / (f - 1) @ (nodes * np.sin(angles))).real * (radius / np.pi)
    return np.maximum(residuals, 0)


def _distances_from_span(parts: FloatArray, squares: FloatArray) -> FloatArray:
    """The same if every component is kept: only a row of leverage 1 lies outside the others."""
    leverages = parts / squares
    alone = leverages.sum(axis=1) > 1 - 1e-6
    distances = np.zeros(len(parts))
    distances[alone] = squares[-1] / (leverages[alone] @ (squares[-1] / squares))
    return distances


def _squared_coordinates(
    Y: FloatArray, rows: IntArray, scaling: Scaling, found: Decomposition
) -> tuple[FloatArray, FloatArray]:
    """Of some training rows on every axis of the table, and the sum of squares along each."""
    if found.left is not None:
        return np.square(found.left[rows]) * found.squares, found.squares
    Z = scaling.standardize(Y[rows])
    if found.right is not None:
        return np.square(Z @ found.right), found.squares
    # One axis of their typical size stands for all that a truncated solver did not find.
    parts = np.square(Z @ found.components.T)
    rest = np.maximum(np.vecdot(Z, Z) - parts.sum(axis=1), 0)
    squares = found.squares[: len(found.components)]
    typical = min((found.total - squares.sum()) / found.residual_rank, squares[-1])
    return np.column_stack([parts, rest]), np.append(squares, typical)


def _rescaling(Z: FloatArray, n_rows: int, copies: IntArray) -> FloatArray:
    """How much each row's squared length grows once it has no part in the columns' deviations."""
    squares = np.square(Z, out=Z)
    n_others = n_rows - copies
    variances = (n_rows - 1 - squares * (copies * n_rows / n_others)) / np.maximum(n_others - 1, 1)
    # A column that varies in this row alone has no deviation without it.
    variances[variances < 1e-9] = 1.0
    growth: FloatArray = (squares / variances).sum(axis=1) / np.maximum(squares.sum(axis=1), 1e-300)
    return growth


def _scaled_chi_square(mean: float, freedom: float, tail: float) -> float:
    from scipy.special import chdtri

    return float(mean / freedom * chdtri(freedom, tail))
