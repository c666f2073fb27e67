"""Monitoring's Prometheus metrics.

Counts of answers are plain numbers, turned into series at a scrape, because a request pays for
counting. The calibration gauges come from the database, but a scrape reads only a copy.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

import msgspec
import numpy as np
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from chartwise import Model
from chartwise.calibration import AlarmStatus, Histogram
from chartwise.evaluation import monitored
from chartwise.numerics.arrays import AnyArray, Outputs
from chartwise_service.infrastructure.metrics import Metrics
from chartwise_service.infrastructure.names import LATEST, Ref

_MAX_VERSIONS_PER_MODEL = 12
_UNRECORDED_REASONS = (
    "database_unavailable",
    "timeout",
    "queue_full",
    "version_deleted",
    "conflict",
    "too_many_segments",
)
_VERSION = ["model", "version"]
_BOUNDS = [tenth / 10 for tenth in range(1, 11)]
_FITTED_STATUSES = ("converged", "constant")
# A model's limit is the 99th percentile of its training rows' own distances.
_OUT_OF_SUPPORT_SHARE = 0.01


class Baseline(msgspec.Struct, frozen=True):
    """What a version's traffic would look like if it were like its training rows."""

    shares: dict[str, float]
    status_shares: dict[str, float] | None
    histogram: Histogram | None

    @classmethod
    def of(cls, summary: Outputs) -> "Baseline":
        validation = summary.get("validation") or {}
        shares = {"out_of_support": validation.get("out_of_support_share", _OUT_OF_SUPPORT_SHARE)}
        if "outlier_share" in summary:
            shares["outlier"] = summary["outlier_share"]
        counts = {status: each["n"] for status, each in validation.get("by_status", {}).items()}
        # A tuned chart states its shares. Other classifiers, and recalibrated charts, have counts.
        statuses = validation.get("status_shares")
        if statuses is None and (total := sum(counts.values())):
            statuses = {status: count / total for status, count in counts.items()}
        if statuses is not None:
            fitted = sum(statuses.get(status, 0.0) for status in _FITTED_STATUSES)
            shares["fallback"] = validation.get("fallback_share", max(1 - fitted, 0.0))
        return cls(shares, statuses, msgspec.convert(validation.get("histogram"), Histogram | None))


class Traffic:
    def __init__(self, baseline: Baseline) -> None:
        self.baseline, self.used_at = baseline, 0.0
        self.statuses: Counter[str] = Counter()
        self.flagged: Counter[str] = Counter()
        self.projected = self.iterations = 0
        self.bins, self.probability_sum = np.zeros(len(_BOUNDS), np.int64), 0.0

    def count(self, operation: str, outputs: Outputs) -> None:
        (self._count_predictions if operation == "predict" else self._count_projections)(outputs)

    def _count_predictions(self, outputs: Outputs) -> None:
        diagnostics = outputs["diagnostics"]
        self.statuses.update(diagnostics["status"].tolist())
        self._flag(diagnostics, "out_of_support")
        if "iterations" in diagnostics:
            self._flag(diagnostics, "fallback")
            self.iterations += int(diagnostics["iterations"].sum())
        if "probabilities" in outputs:
            self._bin(outputs["probability"] if "positive" in outputs else monitored(outputs)[0])

    def _count_projections(self, outputs: Outputs) -> None:
        self.projected += len(outputs["scores"])
        if "outlier" in outputs["diagnostics"]:
            self._flag(outputs["diagnostics"], "outlier")

    def _flag(self, diagnostics: Outputs, *signals: str) -> None:
        for signal in signals:
            self.flagged[signal] += int(np.count_nonzero(diagnostics[signal]))

    def _bin(self, p: AnyArray) -> None:
        answered = p[~np.isnan(p)]
        self.bins = self.bins + Histogram.count(answered)
        self.probability_sum += float(answered.sum())


class TrafficCollector(Collector):
    """Changed from the event loop only. A scrape, on any thread, works on copies."""

    def __init__(self) -> None:
        self._versions: dict[tuple[str, int], Traffic] = {}

    def find(self, name: str, version: int) -> Traffic | None:
        return self._versions.get((name, version))

    def of(self, name: str, version: int, model: Model) -> Traffic:
        if (traffic := self._versions.get((name, version))) is None:
            siblings = [key for key in self._versions if key[0] == name]
            if len(siblings) >= _MAX_VERSIONS_PER_MODEL:
                del self._versions[min(siblings, key=lambda key: self._versions[key].used_at)]
            traffic = self._versions[name, version] = Traffic(Baseline.of(model.summary()))
        traffic.used_at = time.monotonic()
        return traffic

    def forget_deleted(self, exists: Callable[[str, int], bool]) -> None:
        self._versions = {key: each for key, each in self._versions.items() if exists(*key)}

    def collect(self) -> Iterator[Metric]:
        def counter(name: str, description: str, *labels: str) -> CounterMetricFamily:
            return CounterMetricFamily(
                f"chartwise_{name}", description, labels=[*_VERSION, *labels]
            )

        def gauge(name: str, description: str, label: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"chartwise_{name}", description, labels=[*_VERSION, label])

        predicted = counter("predictions", "Rows predicted.", "status")
        projected = counter("projections", "Rows projected.")
        iterations = counter("chart_iterations", "Newton steps of the local fits.")
        flagged = counter("flagged_rows", "Fallback, out_of_support and outlier rows.", "signal")
        expected = gauge("expected_share", "The share of such rows in validation.", "signal")
        probability = HistogramMetricFamily(
            "chartwise_probability", "The monitored probability of each row.", labels=_VERSION
        )
        bins = gauge("expected_probability_share", "Its cumulative shares in validation.", "le")
        for (name, version), traffic in self._versions.copy().items():
            labels, baseline = [name, str(version)], traffic.baseline
            for status, count in dict(traffic.statuses).items():
                predicted.add_metric([*labels, status], count)
            for signal, count in dict(traffic.flagged).items():
                flagged.add_metric([*labels, signal], count)
                if signal in baseline.shares:
                    expected.add_metric([*labels, signal], baseline.shares[signal])
            if traffic.projected:
                projected.add_metric(labels, traffic.projected)
            if traffic.iterations:
                iterations.add_metric(labels, traffic.iterations)
            if any(traffic.bins):
                bounds = [*map(str, _BOUNDS[:-1]), "+Inf"]
                buckets = list(zip(bounds, accumulate(traffic.bins.tolist()), strict=True))
                probability.add_metric(labels, buckets, traffic.probability_sum)
                shares = baseline.histogram.shares if baseline.histogram else ()
                for bound, share in zip(bounds, accumulate(shares), strict=False):
                    bins.add_metric([*labels, bound], share)
        yield from (predicted, projected, iterations, flagged, expected, probability, bins)


_DESCRIPTIONS = {
    "outcomes": "Predictions in the window that have an outcome.",
    "pending": "Predictions in the window that have none.",
    "coverage": "The share of predictions in the window that have an outcome.",
    "brier": "Brier loss in the window.",
    "miscalibration": "The part of the Brier loss that recalibration would remove.",
    "discrimination": "What the model takes off the Brier loss by telling rows apart.",
    "uncertainty": "The Brier loss of always answering with the mean outcome.",
    "rmse": "A regression's root mean squared error in the window.",
    "mae": "Its mean absolute error.",
    "bias": "Its mean of prediction less outcome.",
    "interval_coverage": "The share of outcomes within their 95% prediction intervals.",
    "interval_width": "The mean width of those intervals.",
    "interval_outcomes": "Predictions in the window that have an interval and an outcome.",
    "alarm": "1 while the alarm is firing.",
    "alarm_e_value": "The evidence against calibration. The alarm fires at 20.",
    "alarm_pairs": "Pairs that the alarm has counted since its reset.",
    "alarm_passed_over": "Predictions that got no outcome within outcome_wait.",
    "alarm_one_sided": "1 while the alarm is held back, as one class may be unreported.",
    "age_seconds": "How long ago these gauges were known to be current.",
}


class GaugeSnapshot(NamedTuple):
    model: str
    version: int
    current_at: float
    values: dict[str, float | None]


class CalibrationCollector(Collector):
    def __init__(self) -> None:
        self._snapshots: list[GaugeSnapshot] = []
        self.list_aliases: Callable[[], list[tuple[str, str, int]]] = list

    def publish(self, snapshots: Iterable[GaugeSnapshot]) -> None:
        self._snapshots = list(snapshots)

    def collect(self) -> Iterator[Metric]:
        families = {
            name: GaugeMetricFamily(
                f"chartwise_calibration_{name}", description, labels=["model", "version"]
            )
            for name, description in _DESCRIPTIONS.items()
        }
        for model, version, current_at, values in self._snapshots:
            for name, value in (values | {"age_seconds": time.time() - current_at}).items():
                if value is not None:
                    families[name].add_metric([model, str(version)], float(value))
        yield from families.values()
        aliases = GaugeMetricFamily(
            "chartwise_alias", "1 for each alias.", labels=["model", "alias", "version"]
        )
        for model, alias, version in self.list_aliases():
            aliases.add_metric([model, alias, str(version)], 1)
        yield aliases


class SegmentGauges(NamedTuple):
    labels: list[str]
    """The model, the version, and the segment's name and value."""
    alarm: AlarmStatus


class SegmentCollector(Collector):
    def __init__(self) -> None:
        self._segments: list[SegmentGauges] = []

    def publish(self, segments: Iterable[SegmentGauges]) -> None:
        self._segments = list(segments)

    def collect(self) -> Iterator[Metric]:
        for suffix, field, description in (
            ("", "firing", "1 while a segment's alarm is firing."),
            ("_e_value", "e_value", "The evidence against its calibration. It fires at 4,000."),
            ("_pairs", "n", "Pairs that it has counted since its reset."),
        ):
            name = f"chartwise_calibration_segment_alarm{suffix}"
            family = GaugeMetricFamily(name, description, labels=[*_VERSION, "segment", "value"])
            for labels, alarm in self._segments:
                family.add_metric(labels, float(getattr(alarm, field)))
            yield family


class MonitoringMetrics:
    def __init__(self, metrics: Metrics) -> None:
        self.traffic, self.calibration = TrafficCollector(), CalibrationCollector()
        metrics.registry.register(self.traffic)
        metrics.registry.register(self.calibration)
        self.segments = SegmentCollector()
        metrics.registry.register(self.segments)
        self.recorded = metrics.counter("recorded_rows", "Rows with ids that were recorded.")
        self.unrecorded = metrics.counter(
            "unrecorded_rows", "Rows with ids that could not be recorded.", "reason"
        )
        # A series that first appears above 0 would show no increase.
        for reason in _UNRECORDED_REASONS:
            self.unrecorded.labels(reason)
        self.queued_records = metrics.gauge("queued_records", "Rows waiting to be recorded.")
        self._shadow_rows = metrics.counter(
            "shadow_rows", "Rows offered to a shadow.", "model", "result"
        )
        self._shadowed: set[tuple[str, str]] = set()

    def count_shadow_rows(self, model: str, result: str, n_rows: int) -> None:
        self._shadowed.add((model, result))
        self._shadow_rows.labels(model, result).inc(n_rows)

    def forget_deleted(self, exists: Callable[[str, Ref], bool]) -> None:
        """Drop the series of deleted versions and models, so that their number stays bounded."""
        self.traffic.forget_deleted(exists)
        for labels in [labels for labels in self._shadowed if not exists(labels[0], LATEST)]:
            self._shadowed.remove(labels)
            self._shadow_rows.remove(*labels)
