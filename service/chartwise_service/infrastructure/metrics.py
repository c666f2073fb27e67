"""The Prometheus registry, to which each feature adds its own metrics.

No label takes an unchecked value from a request.
"""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)

    def counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"chartwise_{name}", description, labels, registry=self.registry)

    def gauge(self, name: str, description: str, *labels: str) -> Gauge:
        return Gauge(f"chartwise_{name}", description, labels, registry=self.registry)

    def histogram(
        self, name: str, description: str, *labels: str, buckets: Sequence[float]
    ) -> Histogram:
        return Histogram(
            f"chartwise_{name}", description, labels, buckets=buckets, registry=self.registry
        )
