"""The errors of a version that predicts a number: from its records, and as running sums.

A record's `margin` is half the width of its 95% prediction interval. It is NaN if the version has
no intervals, and in the records of release 0.1.0.
"""

import math
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from chartwise.calibration.regression import RegressionReport, regression_notes
from chartwise.numerics.arrays import BoolArray, FloatArray
from chartwise_service.infrastructure.database.bulk import Rows, take
from chartwise_service.monitoring.replies import Errors, StatusErrors

# Each bin of sizes spans this many powers of two. Stored sums depend on it.
_BIN_OCTAVES = 4


def errors_of(rows: Rows) -> Errors:
    pairs = _pairs(rows)
    if not len(pairs["value"]):
        return Errors(n=0)
    figures = msgspec.structs.asdict(RegressionReport.of(pairs["value"], pairs["outcome"]))
    if len(margins := (bounded := _with_intervals(pairs))["margin"]):
        figures["interval_coverage"] = float(_is_covered(bounded).mean())
        figures["interval_width"] = 2 * float(margins.mean())
    return Errors(**figures, n_intervals=len(margins))


def errors_by_status(rows: Rows, statuses: Sequence[str]) -> dict[str, StatusErrors]:
    rows, figures = take(rows, ~np.isnan(rows["outcome"])), {}
    for code in np.unique(rows["status"]).tolist():
        own = take(rows, rows["status"] == code)
        figures[statuses[code]] = StatusErrors(len(own["status"]), errors_of(own).rmse)
    return dict(sorted(figures.items()))


def faults(rows: Rows, errors: Errors, n_reports: int) -> tuple[str, ...]:
    """The bias and the lack of coverage that chance does not explain, among `n_reports`."""
    if errors.rmse is None:
        return ()
    report = RegressionReport(
        errors.n, errors.rmse, 0.0, bias=errors.bias, interval_coverage=errors.interval_coverage
    )

    def notes(report: RegressionReport, pairs: Rows, bounds: Any) -> tuple[str, ...]:
        weights, groups = np.ones(len(pairs["value"])), pairs["group_key"]
        prediction, y = pairs["value"], pairs["outcome"]
        return regression_notes(report, prediction, y, weights, bounds, groups, n_reports)

    found = notes(report, pairs := _pairs(rows), None)
    if errors.n_intervals:
        bounded = _with_intervals(pairs)
        found += notes(msgspec.structs.replace(report, bias=None), bounded, _bounds(bounded))
    return found


class ErrorSums(msgspec.Struct):
    """Sufficient statistics for the gauges. Rows can be added and subtracted.

    Errors have no bound, and one mistyped outcome would leave its rounding in a single sum for
    good. So each bin of sizes has its own sums, which go with its last row.
    """

    errors: dict[int, list[float]] = {}
    """The number of pairs, and the sums of their errors, absolute errors and squared errors."""
    margins: dict[int, list[float]] = {}
    """The number of intervals, the sum of their margins, and how many held their outcome."""

    def add(self, rows: Rows, sign: int = 1) -> None:
        pairs = _pairs(rows)
        errors, bounded = pairs["value"] - pairs["outcome"], _with_intervals(pairs)
        _add_by_size(self.errors, sign, errors, np.abs(errors), np.square(errors))
        _add_by_size(self.margins, sign, bounded["margin"], _is_covered(bounded))

    def figures(self) -> Errors:
        if not self.errors:
            return Errors(n=0)
        n, total, absolute, squares = map(math.fsum, zip(*self.errors.values(), strict=True))
        errors = Errors(n=int(n), rmse=math.sqrt(squares / n), mae=absolute / n, bias=total / n)
        if not self.margins:
            return errors
        n, margins, held = map(math.fsum, zip(*self.margins.values(), strict=True))
        return msgspec.structs.replace(
            errors, n_intervals=int(n), interval_coverage=held / n, interval_width=2 * margins / n
        )


def _add_by_size(
    bins: dict[int, list[float]], sign: int, values: FloatArray, *others: FloatArray | BoolArray
) -> None:
    sizes = np.frexp(np.maximum(np.abs(values), 1e-150))[1] // _BIN_OCTAVES
    keys, members = np.unique(sizes, return_inverse=True)
    sums = np.column_stack([np.bincount(members, each) for each in (None, values, *others)])
    for key, change in zip(keys.tolist(), sign * sums, strict=True):
        if (total := change + bins.pop(key, 0.0))[0]:
            bins[key] = total.tolist()


def _pairs(rows: Rows) -> Rows:
    return take(rows, ~np.isnan(rows["value"] + rows["outcome"]))


def _with_intervals(pairs: Rows) -> Rows:
    return take(pairs, ~np.isnan(pairs["margin"]))


def _bounds(pairs: Rows) -> tuple[FloatArray, FloatArray]:
    return pairs["value"] - pairs["margin"], pairs["value"] + pairs["margin"]


def _is_covered(pairs: Rows) -> BoolArray:
    lower, upper = _bounds(pairs)
    return (lower <= pairs["outcome"]) & (pairs["outcome"] <= upper)
