"""Cholesky factors, which take a tenth of an eigensolver's time wherever they are accurate."""

import numpy as np

from chartwise.numerics.arrays import FloatArray


def factor(matrix: FloatArray, least_ratio: float) -> FloatArray | None:
    """L with LLᵀ = matrix, unless its extreme eigenvalues may be further apart than this ratio.

    They are judged with the diagonal scaled to 1, which is what decides the factor's accuracy.
    """
    from scipy.linalg.lapack import dpocon, dpotrf

    if not matrix.size or not matrix.diagonal().min() > 1e-250:
        return None
    roots = np.sqrt(matrix.diagonal())
    scaled = matrix / roots
    scaled /= roots[:, None]
    norm = np.linalg.norm(scaled, 1)
    lower, failed = dpotrf(scaled.T, lower=True, overwrite_a=True)
    if failed or not dpocon(lower, norm, uplo="L")[0] >= least_ratio:
        return None
    lower *= roots[:, None]
    return np.asarray(lower)


def solve(lower: FloatArray, right: FloatArray) -> FloatArray:
    from scipy.linalg.blas import dtrsv
    from scipy.linalg.lapack import dpotrs

    if right.size > len(right):
        return np.asarray(dpotrs(lower, right, lower=True)[0])
    # The routine for several columns first copies the factor, which doubles the time for one.
    half = dtrsv(lower, right.ravel(), lower=True)
    return np.asarray(dtrsv(lower, half, lower=True, trans=1)).reshape(right.shape)
