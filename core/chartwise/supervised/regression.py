"""What the kinds that predict a number share: validation, and prediction intervals."""

import math

import msgspec
import numpy as np
from scipy.special import stdtrit

from chartwise.calibration.comparison import loss_difference
from chartwise.calibration.regression import RegressionReport, root_mean_square
from chartwise.data.dataset import Dataset
from chartwise.data.labels import text_among_numbers
from chartwise.errors import InvalidInput, message
from chartwise.numerics.arrays import FloatArray, IntArray, check_array

_LEVEL = 0.95
_VARIANCE_STEPS = 60
_PRIOR_ROWS = 30
"""With this many residuals, half of a row's variance is the same for every row."""
_MAX_RATIO = 1e100


def numeric_outcomes(data: Dataset, kind: str) -> FloatArray:
    y = data.require_y(kind)
    if y.dtype == object:
        raise InvalidInput(
            message(
                "{}, but this {} model predicts a number. Give plain numbers, or for classes {}.",
                text_among_numbers(y),
                kind,
                message("say `outcome=classes`")
                if kind == "chart"
                else "use kind 'chart' or 'logistic'",
            ),
            "invalid_target",
        )
    return y.astype(np.float64)


def rank_strata(y: FloatArray) -> FloatArray:
    """Fractions by which folds are stratified, whatever values the outcomes take."""
    ranks = np.empty(len(y))
    ranks[y.argsort(kind="stable")] = (np.arange(len(y)) + 0.5) / len(y)
    return ranks


class PredictionInterval(msgspec.Struct, frozen=True, eq=False):
    """Normalised conformal intervals (Lei et al. 2018), from held-out residuals.

    A row's variance is a sum of terms with weights that are not negative: a constant, the squared
    distances of its prediction from the least and the greatest one, and the squares of any
    `spreads` that the model knows of that row.
    """

    unit: float
    """The residuals' root mean square."""
    low: float
    high: float
    weights: FloatArray
    """Scaled so that the margin is `unit` times the root of the sum."""
    is_nonnegative: bool = False
    """Whether no outcome was below 0. An interval then goes there only to hold its prediction."""

    @classmethod
    def learn(
        cls, prediction: FloatArray, y: FloatArray, weights: FloatArray, spreads: FloatArray
    ) -> "PredictionInterval":
        """`spreads` has a column for each measure of a row's uncertainty, in the units of y."""
        shares = weights / weights.sum()
        n, unit = 1 / (shares @ shares), root_mean_square(prediction - y, shares)
        low, high = float(prediction.min()), float(prediction.max())
        draft = cls(unit, low, high, np.empty(0), bool(y.min() >= 0))
        if not unit:
            return msgspec.structs.replace(draft, weights=np.zeros(3 + spreads.shape[1]))
        terms, errors = draft._terms(prediction, spreads), np.abs(prediction - y) / unit
        mix = _variance_weights(terms, errors, shares) * n / (n + _PRIOR_ROWS)
        mix[0] += shares @ terms @ mix * _PRIOR_ROWS / n
        ratios = errors / np.sqrt(terms @ mix)
        if (level := _LEVEL * (n + 1) / n) < 1:
            factor = np.quantile(ratios, level, weights=shares, method="inverted_cdf")
        else:
            # Too few residuals for any of them to be the 95% point.
            normal = stdtrit(n, (1 + _LEVEL) / 2) * math.sqrt(shares @ ratios**2)
            factor = max(ratios.max(), normal)
        return msgspec.structs.replace(draft, weights=mix * factor**2)

    def __call__(
        self, prediction: FloatArray, spreads: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        margin = self.unit * np.sqrt(np.vecdot(self._terms(prediction, spreads), self.weights))
        lower, upper = prediction - margin, prediction + margin
        if not self.is_nonnegative:
            return lower, upper
        return np.maximum(lower, np.minimum(prediction, 0)), np.maximum(upper, 0)

    def validate(self, n_spreads: int) -> None:
        check_array("weights", self.weights, (3 + n_spreads,))
        if self.unit < 0 or self.weights.min() < 0:
            raise ValueError("an interval's scale and weights must not be negative")

    def _terms(self, prediction: FloatArray, spreads: FloatArray) -> FloatArray:
        unit = self.unit or 1.0
        sizes = np.column_stack(
            [np.full(len(prediction), unit), prediction - self.low, self.high - prediction, spreads]
        )
        return np.asarray(np.square(np.minimum(np.abs(sizes), _MAX_RATIO * unit) / unit))


def _variance_weights(terms: FloatArray, errors: FloatArray, shares: FloatArray) -> FloatArray:
    """The likeliest under Laplace errors, which a few wild residuals do not dominate.

    Multiplicative steps keep the weights positive.
    """
    means = shares @ terms
    mix: FloatArray = np.divide(
        1 / len(means), means, out=np.zeros(len(means)), where=means > 1e-12
    )
    for _ in range(_VARIANCE_STEPS):
        variances = terms @ mix + 1e-12
        expected = (shares / variances) @ terms
        mix *= (shares * errors / variances**1.5) @ terms / np.maximum(expected, 1e-300)
    return mix


def validate_regression(
    prediction: FloatArray,
    y: FloatArray,
    weights: FloatArray,
    groups: IntArray | None,
    folds: IntArray,
    spreads: FloatArray,
) -> tuple[RegressionReport, PredictionInterval, tuple[str, ...]]:
    """From held-out predictions: their report, the model's intervals, and any warning."""
    if not (counted := weights > 0).any():
        raise InvalidInput("No held-out row has any weight.")
    prediction, y, spreads = prediction[counted], y[counted], spreads[counted]
    weights, folds = weights[counted] / weights.max(), folds[counted]
    bounds = None
    if folds.min() < folds.max():
        # Each fold's intervals come from the other folds' residuals.
        bounds = np.empty(len(y)), np.empty(len(y))
        for own in (folds == fold for fold in np.unique(folds)):
            others = PredictionInterval.learn(
                prediction[~own], y[~own], weights[~own], spreads[~own]
            )
            bounds[0][own], bounds[1][own] = others(prediction[own], spreads[own])
    report = RegressionReport.of(prediction, y, weights, bounds)
    warnings: tuple[str, ...] = ()
    if not _has_skill(report, prediction, y, weights, None if groups is None else groups[counted]):
        warnings = (
            "The model shows no clear skill: in cross-validation its error is "
            f"{report.rmse:.3g}, against {report.constant_rmse:.3g} for the mean, "
            "and it does not beat that by more than chance would.",
        )
    return report, PredictionInterval.learn(prediction, y, weights, spreads), warnings


def _has_skill(
    report: RegressionReport,
    prediction: FloatArray,
    y: FloatArray,
    weights: FloatArray,
    groups: IntArray | None,
) -> bool:
    """On a few rows the interval is wide even around a perfect fit, so half the error is enough.

    A skewed outcome's squared errors are those of a few rows, so absolute errors may show it too.
    """
    if not report.rmse < report.constant_rmse:
        return False

    def beats(constant: float, power: int) -> bool:
        losses, flat = (
            weights * np.abs((y - guess) / report.constant_rmse) ** power
            for guess in (prediction, constant)
        )
        return (loss_difference(losses, flat, groups).upper or 0) < 0

    mean = float(np.average(y, weights=weights))
    median = float(np.quantile(y, 0.5, weights=weights, method="inverted_cdf"))
    return report.rmse < report.constant_rmse / 2 or beats(mean, 2) or beats(median, 1)
