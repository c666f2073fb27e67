"""Prometheus metrics. No label takes an unchecked value from a request."""

from collections.abc import Callable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from chartwise_service.gauges import CalibrationCollector
from chartwise_service.names import LATEST, Ref
from chartwise_service.traffic import TrafficCollector

_REQUEST_SECONDS = (0.00025, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30, 300)
_UNRECORDED_REASONS = (
    "database_unavailable",
    "timeout",
    "queue_full",
    "version_deleted",
    "conflict",
)
_JOB_SECONDS = (0.1, 0.5, 2, 10, 30, 120, 600, 3600)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "chartwise_http_requests",
            "Requests answered.",
            ["route", "method", "status"],
            registry=registry,
        )
        self._request_seconds = Histogram(
            "chartwise_http_request_duration_seconds",
            "Time to answer a request.",
            ["route", "method"],
            buckets=_REQUEST_SECONDS,
            registry=registry,
        )
        self.traffic, self.calibration = TrafficCollector(), CalibrationCollector()
        registry.register(self.traffic)
        registry.register(self.calibration)
        self.recorded = self._counter("recorded_rows", "Rows with ids that were recorded.")
        self.unrecorded = self._counter(
            "unrecorded_rows", "Rows with ids that could not be recorded.", "reason"
        )
        self._shadow_rows = self._counter(
            "shadow_rows", "Rows offered to a shadow.", "model", "result"
        )
        self._shadowed: set[tuple[str, str]] = set()
        # A series that first appears above 0 would show no increase.
        for reason in _UNRECORDED_REASONS:
            self.unrecorded.labels(reason)
        self.queued_records = self._gauge("queued_records", "Rows waiting to be recorded.")
        self.job_seconds = Histogram(
            "chartwise_job_duration_seconds",
            "Time of each attempt at a fit or an import, by how it ended.",
            ["outcome"],
            buckets=_JOB_SECONDS,
            registry=registry,
        )
        self.jobs = self._gauge("jobs", "Unfinished jobs of all replicas.", "state")
        self.batches = self._gauge("batches_in_progress", "Large requests running or waiting.")
        self.loaded_models = self._gauge("loaded_models", "Models in memory.")
        self.loaded_bytes = self._gauge("loaded_model_bytes", "Estimated memory of those models.")
        self.broken_versions = self._gauge("broken_versions", "Aliased versions that do not load.")
        self.database_up = self._gauge("database_up", "Whether the last poll succeeded.")
        # Looking up labels costs more than counting.
        self._request_series = cache(self._find_request_series)

    def count_request(self, route: str, method: str, status: int, seconds: float) -> None:
        count, observe = self._request_series(route, method, status)
        count()
        observe(seconds)

    def count_shadow_rows(self, model: str, result: str, n_rows: int) -> None:
        self._shadowed.add((model, result))
        self._shadow_rows.labels(model, result).inc(n_rows)

    def forget_deleted(self, exists: Callable[[str, Ref], bool]) -> None:
        """Drop the series of deleted versions and models, so that their number stays bounded."""
        self.traffic.forget_deleted(exists)
        for labels in [labels for labels in self._shadowed if not exists(labels[0], LATEST)]:
            self._shadowed.remove(labels)
            self._shadow_rows.remove(*labels)

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"chartwise_{name}", description, labels, registry=self.registry)

    def _gauge(self, name: str, description: str, *labels: str) -> Gauge:
        return Gauge(f"chartwise_{name}", description, labels, registry=self.registry)

    def _find_request_series(
        self, route: str, method: str, status: int
    ) -> tuple[Callable[[], None], Callable[[float], None]]:
        return (
            self._requests.labels(route, method, status).inc,
            self._request_seconds.labels(route, method).observe,
        )
