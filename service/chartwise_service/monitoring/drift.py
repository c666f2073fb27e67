"""The signs of trouble that need no outcomes, against a version's own validation figures."""

from collections.abc import Sequence

import numpy as np

from chartwise.calibration import Histogram
from chartwise_service.infrastructure.database.bulk import Rows
from chartwise_service.monitoring.metrics import Baseline, Traffic
from chartwise_service.monitoring.replies import Drift, Signal
from chartwise_service.registry.records import Entry

# The alert rules in deploy/prometheus use the same numbers.
_MIN_ROWS = 200
_LARGEST_RISE = 0.1
_LARGEST_MOVED_SHARE = 0.25


def status_shares(rows: Rows, statuses: Sequence[str]) -> dict[str, float]:
    counts = np.bincount(rows["status"], minlength=len(statuses)).tolist()
    n = len(rows["status"])
    return {name: count / n for name, count in sorted(zip(statuses, counts, strict=True)) if count}


def drift_of(
    entry: Entry,
    rows: Rows,
    statuses: Sequence[str],
    baseline: Baseline,
    traffic: Traffic | None,
    *,
    has_probabilities: bool,
) -> Drift:
    n, signals, notes = len(rows["status"]), {}, []
    # Older records of other kinds than charts do not say.
    if (rows["out_of_support"] >= 0).any():
        for name in ("fallback", "out_of_support"):
            signals[name] = _signal(n, int(rows[name].sum()), baseline.shares.get(name))
    if "outlier" in baseline.shares:
        counts = (traffic.projected, traffic.flagged["outlier"]) if traffic else (0, 0)
        signals["outlier"] = _signal(*counts, baseline.shares["outlier"])
        notes.append(
            "Projections are not recorded, so outlier covers what this replica has projected "
            "since it started, whatever the time range."
        )
    histogram = None
    if has_probabilities:
        histogram = Histogram.of(rows["value"][~np.isnan(rows["value"])])
        if baseline.histogram is None:
            notes.append("This version has no validation figures to hold its probabilities to.")
        elif answered := sum(histogram.counts):
            moved = float(
                np.abs(np.subtract(histogram.shares, baseline.histogram.shares)).sum() / 2
            )
            drifting = answered >= _MIN_ROWS and moved > _LARGEST_MOVED_SHARE
            signals["probabilities"] = Signal(answered, moved, 0.0, drifting)
    if any(signal.n < _MIN_ROWS for signal in signals.values()):
        notes.append(f"No signal counts as drifting on fewer than {_MIN_ROWS} rows.")
    return Drift(
        model=entry.model,
        version=entry.version,
        n=n,
        drifting=any(signal.drifting for signal in signals.values()),
        signals=signals,
        status_shares=status_shares(rows, statuses),
        expected_status_shares=baseline.status_shares,
        histogram=histogram,
        expected_histogram=baseline.histogram,
        notes=tuple(notes),
    )


def _signal(n: int, count: int, expected: float | None) -> Signal:
    drifting = n >= _MIN_ROWS and expected is not None and count / n > expected + _LARGEST_RISE
    return Signal(n, count / n if n else None, expected, drifting)
