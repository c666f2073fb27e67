"""The calibration report on pairs of a probability and an outcome."""

import math
from typing import Annotated

import msgspec
import numpy as np

from chartwise.calibration.alarm import AlarmStatus
from chartwise.calibration.curve import Curve, Pooled, isotonic, reliability_curve
from chartwise.calibration.maps import CLIP, fit_logistic_map, log_odds
from chartwise.calibration.roc import Roc, auc_interval, roc_curve
from chartwise.errors import InvalidInput
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray

_EDGES = np.arange(11) / 10
# Around one half, this keeps 95% of the probabilities within 0.36 and 0.64.
_MIN_LOG_ODDS_SD = 0.3
_AucBound = Annotated[float | None, msgspec.Meta(description="An end of a 95% interval for `auc`.")]


class StatusFigures(msgspec.Struct, frozen=True):
    n: int
    """Rows with this status, abstentions included."""
    brier: float | None


class Histogram(msgspec.Struct, frozen=True):
    """Probabilities in ten equal bins. Each holds its lower edge, and the last holds 1 too."""

    edges: tuple[float, ...]
    counts: tuple[int, ...]
    shares: tuple[float, ...]
    """Of the total weight, so after any reweighting."""

    @classmethod
    def of(cls, p: FloatArray, weights: FloatArray | None = None) -> "Histogram":
        counts, mass = cls.count(p), cls.count(p, weights)
        shares = mass / (mass.sum() or 1)
        return cls(tuple(_EDGES.tolist()), tuple(counts.tolist()), tuple(shares.tolist()))

    @staticmethod
    def count(p: FloatArray, weights: FloatArray | None = None) -> AnyArray:
        return np.bincount(_bins(p), weights, len(_EDGES) - 1)


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """A figure that is undefined is null, and `notes` says why."""

    n: int
    pending: int = 0
    coverage: float | None = None
    brier: float | None = None
    log_loss: float | None = None
    auc: float | None = None
    auc_lower: _AucBound = None
    auc_upper: _AucBound = None
    uncertainty: float | None = None
    miscalibration: float | None = None
    discrimination: float | None = None
    intercept: float | None = None
    slope: float | None = None
    log_odds_sd: float | None = None
    ece: float | None = None
    curve: Curve | None = None
    roc: Roc | None = None
    histogram: Histogram
    by_status: dict[str, StatusFigures] = {}
    alarm: AlarmStatus | None = None
    notes: tuple[str, ...] = ()


def compute_report(
    p: FloatArray,
    y: FloatArray,
    *,
    weights: FloatArray | None = None,
    groups: IntArray | None = None,
    statuses: AnyArray | None = None,
    pending: int = 0,
    alarm: AlarmStatus | None = None,
    notes: tuple[str, ...] = (),
) -> Report:
    """Report on probabilities `p`, where NaN abstains, and outcomes `y` within [0, 1].

    Brier loss is split as by Dimitriadis, Gneiting and Jordan (2021). The alarm depends on the
    order of the pairs, which only the caller knows, so it is passed in. Rows that share one of
    the `groups` count as one cluster in the interval for the AUC.

    >>> p, y = np.repeat([0.1, 0.9], 4), np.array([0.0, 0, 0, 1, 0, 1, 1, 1])
    >>> report = compute_report(p, y)
    >>> [round(x, 4) for x in (report.brier, report.miscalibration, report.discrimination)]
    [0.21, 0.0225, 0.0625]
    """
    if p.shape != y.shape or ((p < 0) | (p > 1)).any() or not ((y >= 0) & (y <= 1)).all():
        raise InvalidInput("A report needs one outcome for each probability, all within [0, 1].")
    w = np.ones(len(p)) if weights is None else weights / (weights.max(initial=0) or 1)
    w = np.where(np.isnan(p), 0.0, w)
    by_status = {} if statuses is None else _by_status(statuses, (p - y) ** 2, w)
    if abstained := int(np.isnan(p).sum()):
        notes += (f"Abstentions are left out of the figures: {abstained:,} here.",)
    counted = w > 0
    p, y, w = p[counted], y[counted].astype(np.float64), w[counted]
    groups = None if groups is None else groups[counted]
    figures, reasons = (
        _figures(p, y, w, groups) if len(p) else ({}, ("There are no pairs to judge.",))
    )
    report = Report(
        n=len(p),
        pending=pending,
        coverage=len(p) / (len(p) + pending) if len(p) + pending else None,
        histogram=Histogram.of(p, w),
        by_status=by_status,
        alarm=alarm,
        notes=notes + reasons,
    )
    return msgspec.structs.replace(report, **figures)


def is_slope_telling(slope: float, log_odds_sd: float | None) -> bool:
    """Whether the probabilities, as given or as the slope would correct them, differ enough.

    Among nearly equal ones the slope is noise, and changes little whatever it is. A report from an
    artifact of format 1 has no `log_odds_sd`.
    """
    return log_odds_sd is None or max(slope, 1) * log_odds_sd >= _MIN_LOG_ODDS_SD


def _bins(p: FloatArray) -> IntArray:
    return _EDGES[1:-1].searchsorted(p, "right")


def _by_status(statuses: AnyArray, losses: FloatArray, w: FloatArray) -> dict[str, StatusFigures]:
    figures = {}
    # A set is far quicker for text, but would hold the GIL for long on a million codes.
    names = set(statuses.tolist()) if statuses.dtype == object else np.unique(statuses).tolist()
    for status in sorted(names):
        rows = statuses == status
        judged = rows & (w > 0)
        brier = float(np.average(losses[judged], weights=w[judged])) if judged.any() else None
        figures[status] = StatusFigures(int(rows.sum()), brier)
    return figures


def _figures(
    p: FloatArray, y: FloatArray, w: FloatArray, groups: IntArray | None
) -> tuple[dict[str, float | Curve | Roc], tuple[str, ...]]:
    pooled = Pooled.of(p, y, w)
    total = float(w.sum())
    positives, negatives = pooled.positives, pooled.negatives
    fitted = isotonic(pooled.y, pooled.weight)
    brier = float(w @ (p - y) ** 2) / total
    # The variance is ȳ(1 − ȳ) for outcomes of 0 and 1, and keeps the parts adding up for fractions.
    share = float(w @ y) / total
    uncertainty = float(w @ (y - share) ** 2) / total
    discrimination = float(pooled.weight @ (fitted - share) ** 2) / total
    log_likelihood = positives @ np.log(np.maximum(pooled.p, CLIP))
    log_likelihood += negatives @ np.log(np.maximum(1 - pooled.p, CLIP))
    bin_errors = np.bincount(_bins(pooled.p), positives - pooled.weight * pooled.p)
    z = log_odds(pooled.p)
    figures: dict[str, float | Curve | Roc] = {
        "log_odds_sd": math.sqrt(pooled.weight @ (z - pooled.weight @ z / total) ** 2 / total),
        "brier": brier,
        "log_loss": abs(float(log_likelihood)) / total,
        "uncertainty": uncertainty,
        "miscalibration": max(brier - (uncertainty - discrimination), 0.0),
        "discrimination": discrimination,
        "ece": float(np.abs(bin_errors).sum()) / total,
        "curve": reliability_curve(pooled, fitted),
    }
    if (auc := pooled.auc()) is None:
        return figures, ("The outcomes have a single class, so auc, intercept and slope are null.",)
    figures |= {"auc": auc, "roc": roc_curve(pooled)}
    notes: tuple[str, ...] = ()
    if interval := auc_interval(auc, pooled, y, w, groups):
        figures["auc_lower"], figures["auc_upper"] = interval
    else:
        notes = ("A class rests on a single row or group, so auc has no interval.",)
    figures["intercept"] = fit_logistic_map(z, pooled.y, pooled.weight, penalty=math.inf).intercept
    if z[-1] - z[0] < 1e-6:
        return figures, ("The probabilities are all equal, so slope is null.", *notes)
    of_positives, of_negatives = z[positives > 0], z[negatives > 0]
    if of_positives[0] >= of_negatives[-1] or of_negatives[0] >= of_positives[-1]:
        return figures, ("The probabilities separate the classes, so slope is null.", *notes)
    line = fit_logistic_map(z, pooled.y, pooled.weight, penalty=0.0, may_reverse=True)
    return figures | {"slope": line.slope}, notes
