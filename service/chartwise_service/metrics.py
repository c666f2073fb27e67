"""Prometheus metrics. No label takes an unchecked value from a request."""

from collections import Counter as Tally
from collections.abc import Callable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from chartwise.arrays import Outputs

_REQUEST_SECONDS = (0.00025, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30, 300)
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
        self._predictions = Counter(
            "chartwise_predictions",
            "Rows predicted.",
            ["model", "version", "status"],
            registry=registry,
        )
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
        self._status_series: dict[tuple[str, int], dict[str, Counter]] = {}

    def count_request(self, route: str, method: str, status: int, seconds: float) -> None:
        count, observe = self._request_series(route, method, status)
        count()
        observe(seconds)

    def count_predictions(self, model: str, version: int, outputs: Outputs) -> None:
        series = self._status_series.setdefault((model, version), {})
        statuses = outputs["diagnostics"]["status"].tolist()
        counts = {statuses[0]: 1} if len(statuses) == 1 else Tally(statuses)
        for status, count in counts.items():
            if status not in series:
                series[status] = self._predictions.labels(model, version, status)
            series[status].inc(count)

    def forget_deleted(self, exists: Callable[[str, int], bool]) -> None:
        """Drop the series of deleted versions, so that their number stays bounded."""
        for model, version in list(self._status_series):
            if not exists(model, version):
                for status in list(self._status_series.pop((model, version))):
                    self._predictions.remove(model, version, status)

    def _gauge(self, name: str, description: str, *labels: str) -> Gauge:
        return Gauge(f"chartwise_{name}", description, labels, registry=self.registry)

    def _find_request_series(
        self, route: str, method: str, status: int
    ) -> tuple[Callable[[], None], Callable[[float], None]]:
        return (
            self._requests.labels(route, method, status).inc,
            self._request_seconds.labels(route, method).observe,
        )
