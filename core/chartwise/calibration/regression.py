"""The report on predictions of a number: their error, their bias and their intervals' coverage."""

import msgspec
import numpy as np

from chartwise.numerics.arrays import FloatArray


class RegressionReport(msgspec.Struct, frozen=True):
    """All but the shares are in the outcome's units. Format 1 stored only the first three."""

    n: int
    rmse: float
    constant_rmse: float
    """That of always answering with the mean."""
    mae: float | None = None
    bias: float | None = None
    """The mean of prediction less outcome."""
    interval_coverage: float | None = None
    """The share of outcomes within their 95% prediction intervals."""
    interval_width: float | None = None

    @classmethod
    def of(
        cls,
        prediction: FloatArray,
        y: FloatArray,
        weights: FloatArray | None = None,
        bounds: tuple[FloatArray, FloatArray] | None = None,
    ) -> "RegressionReport":
        """On rows of which some have weight.

        >>> RegressionReport.of(np.array([2.0, 4.0]), np.array([1.0, 3.0])).bias
        1.0
        """
        shares = np.ones(len(y)) if weights is None else weights / weights.max()
        shares = shares / shares.sum()
        errors = prediction - y
        coverage = width = None
        if bounds is not None:
            lower, upper = bounds
            coverage = float(np.average((lower <= y) & (y <= upper), weights=shares))
            width = float(shares @ (upper - lower))
        return cls(
            int(np.count_nonzero(shares)),
            root_mean_square(errors, shares),
            root_mean_square(y - shares @ y, shares),
            float(shares @ np.abs(errors)),
            float(shares @ errors),
            coverage,
            width,
        )


def root_mean_square(values: FloatArray, shares: FloatArray) -> float:
    """Without squares, which could overflow or vanish."""
    return float(np.hypot.reduce(np.sqrt(shares) * values, initial=0.0))
