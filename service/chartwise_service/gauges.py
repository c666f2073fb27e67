"""The calibration gauges. They come from the database, but a scrape reads only this copy."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

_DESCRIPTIONS = {
    "outcomes": "Predictions in the window that have an outcome.",
    "pending": "Predictions in the window that have none.",
    "coverage": "The share of predictions in the window that have an outcome.",
    "brier": "Brier loss in the window.",
    "miscalibration": "The part of the Brier loss that recalibration would remove.",
    "discrimination": "What the model takes off the Brier loss by telling rows apart.",
    "uncertainty": "The Brier loss of always answering with the mean outcome.",
    "alarm": "1 while the alarm is firing.",
    "alarm_e_value": "The evidence against calibration. The alarm fires at 20.",
    "alarm_pairs": "Pairs that the alarm has counted since its reset.",
    "alarm_waiting_pairs": "Pairs held up behind a prediction that has no outcome yet.",
    "alarm_passed_over": "Predictions that got no outcome within outcome_wait.",
    "alarm_one_sided": "1 while the alarm is held back, as one class may be unreported.",
    "age_seconds": "How long ago these gauges were known to be current.",
}


class Reading(NamedTuple):
    model: str
    version: int
    current_at: float
    values: dict[str, float | None]


class CalibrationCollector(Collector):
    def __init__(self) -> None:
        self._readings: list[Reading] = []
        self.list_aliases: Callable[[], list[tuple[str, str, int]]] = list

    def publish(self, readings: Iterable[Reading]) -> None:
        self._readings = list(readings)

    def collect(self) -> Iterator[Metric]:
        families = {
            name: GaugeMetricFamily(
                f"chartwise_calibration_{name}", description, labels=["model", "version"]
            )
            for name, description in _DESCRIPTIONS.items()
        }
        for model, version, current_at, values in self._readings:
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
