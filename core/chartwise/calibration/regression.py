"""The report on predictions of a number: their error, their bias and their intervals' coverage."""

import msgspec
import numpy as np

from chartwise.calibration.comparison import loss_difference
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray

# A fault is noted if its interval lies wholly past these. The bias is in units of the RMSE.
_MIN_COVERAGE, _MAX_BIAS = 0.94, 0.1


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


def regression_notes(
    report: RegressionReport,
    prediction: FloatArray,
    y: FloatArray,
    weights: FloatArray,
    bounds: tuple[FloatArray, FloatArray] | None,
    groups: IntArray | None,
    n_reports: int = 1,
) -> tuple[str, ...]:
    """The faults in a report on these rows that chance does not explain, among `n_reports`."""
    level = 1 - 0.05 / n_reports

    def is_clearly_positive(values: AnyArray) -> bool:
        weighted = weights / weights.max() * values
        return (loss_difference(weighted, np.zeros(len(y)), groups, level).lower or 0) > 0

    notes = []
    # The errors of an exact fit are rounding, which may well have one sign.
    if report.bias and report.rmse > 1e-12 * np.abs(y).max():
        errors = np.sign(report.bias) * (prediction - y) / report.rmse
        if is_clearly_positive(errors - _MAX_BIAS):
            notes.append(
                f"The predictions are too {'high' if report.bias > 0 else 'low'}, by "
                f"{abs(report.bias):.3g} on average, which is more than chance explains."
            )
    if bounds and is_clearly_positive(_MIN_COVERAGE - ((bounds[0] <= y) & (y <= bounds[1]))):
        notes.append(
            f"The 95% prediction intervals hold only {report.interval_coverage:.0%} of the "
            "outcomes, which is fewer than chance explains."
        )
    return tuple(notes)


def root_mean_square(values: FloatArray, shares: FloatArray) -> float:
    """Without squares, which could overflow or vanish."""
    return float(np.hypot.reduce(np.sqrt(shares) * values, initial=0.0))
