"""A version's overview, and figures of that same reading. Used from the event loop only."""

import asyncio
from collections import OrderedDict
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from chartwise.errors import quoted
from chartwise.plots import monitoring
from chartwise.plots.validation import class_words
from chartwise_service.infrastructure.errors import NotFound
from chartwise_service.monitoring.replies import NumericCalibration, Overview
from chartwise_service.monitoring.reports import TimeRange
from chartwise_service.monitoring.service import Monitoring
from chartwise_service.registry.records import Version
from chartwise_service.ui.plots.service import Plots

_PERIODS = 32
_KEPT_READINGS = 32


class Reading(NamedTuple):
    overview: Overview
    figures: dict[str, monitoring.MonitoringPlot]
    """Those that have something to show."""
    time_range: TimeRange
    """It has an end, so it names this reading, and any replica could repeat it."""


class Dashboard:
    def __init__(self, monitoring: Monitoring, plots: Plots) -> None:
        self._monitoring, self._plots = monitoring, plots
        self._kept: OrderedDict[tuple[str, int, TimeRange], asyncio.Task[Reading]] = OrderedDict()

    async def read(self, version: Version, time_range: TimeRange) -> Reading:
        return await asyncio.shield(self._start(version, time_range))

    async def draw(
        self, version: Version, time_range: TimeRange, figure: str, *, narrow: bool
    ) -> bytes:
        """A page asks for several figures, and the records are read only once for them all."""
        kept = self._kept.get((version.model, version.version, time_range))
        if kept is None or (kept.done() and kept.exception()):
            kept = self._start(version, time_range)
        figures = (await asyncio.shield(kept)).figures
        if figure not in figures:
            raise NotFound(
                f"This range has no figure {quoted([figure])}; it has {quoted(figures) or 'none'}.",
                "unknown_plot",
            )
        readout = msgspec.structs.replace(figures[figure], is_narrow=narrow)
        return await self._plots.draw_readout(readout)

    def _start(self, version: Version, time_range: TimeRange) -> asyncio.Task[Reading]:
        ended = msgspec.structs.replace(time_range, until=time_range.until or datetime.now(UTC))

        def read() -> Reading:
            reports = self._monitoring.reports
            overview = reports.overview(version.model, version.version, time_range, _PERIODS)
            return Reading(overview, _figures(version, overview), ended)

        key, task = (version.model, version.version, ended), self._monitoring.read(read)
        self._kept[key] = asyncio.create_task(task)
        self._kept.move_to_end(key)
        if len(self._kept) > _KEPT_READINGS:
            self._kept.popitem(last=False)
        return self._kept[key]


def _figures(version: Version, overview: Overview) -> dict[str, monitoring.MonitoringPlot]:
    report, history, drift = overview.calibration, overview.history, overview.drift
    figures: dict[str, monitoring.MonitoringPlot] = {}
    if report is None or history is None:
        return figures
    periods = msgspec.convert(history.periods, tuple[monitoring.Period, ...], from_attributes=True)
    if isinstance(report, NumericCalibration):
        if report.n:
            figures["errors"] = monitoring.Errors(periods)
        if report.n_intervals:
            figures["intervals"] = monitoring.Intervals(periods)
        if report.n + report.pending:
            figures["coverage"] = monitoring.Coverage(periods)
        return figures
    subject = class_words(version.classes or (), version.positive)
    if report.curve is not None:
        figures["reliability"] = monitoring.Reliability(report.curve, subject)
        figures["losses"] = monitoring.Losses(periods)
    if drift.histogram is not None and any(drift.histogram.counts):
        histograms = drift.histogram, drift.expected_histogram
        figures["probabilities"] = monitoring.Probabilities(*histograms, subject)
        figures["coverage"] = monitoring.Coverage(periods)
    return figures
