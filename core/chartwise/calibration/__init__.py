"""Calibration of probabilities: the report, the alarm and recalibration maps."""

from chartwise.calibration.alarm import Alarm, AlarmStatus
from chartwise.calibration.comparison import BrierDifference, brier_difference
from chartwise.calibration.curve import Curve
from chartwise.calibration.maps import (
    LogisticMap,
    fit_logistic_map,
    log_odds,
    prevalence_shift,
    prevalence_weights,
)
from chartwise.calibration.ordering import first_of_each_group, hashed_order, settled_count
from chartwise.calibration.report import Histogram, Report, StatusFigures, compute_report
from chartwise.calibration.roc import Roc
from chartwise.calibration.stream import StreamAlarm

__all__ = [
    "Alarm",
    "AlarmStatus",
    "BrierDifference",
    "Curve",
    "Histogram",
    "LogisticMap",
    "Report",
    "Roc",
    "StatusFigures",
    "StreamAlarm",
    "brier_difference",
    "compute_report",
    "first_of_each_group",
    "fit_logistic_map",
    "hashed_order",
    "log_odds",
    "prevalence_shift",
    "prevalence_weights",
    "settled_count",
]
