"""Plots of a model's recorded predictions. Each holds its own numbers, and needs no model."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from chartwise.calibration import Histogram
from chartwise.calibration.curve import Curve
from chartwise.plots.palette import BLUE, GREEN, GREY, INK, SKY, VERMILION
from chartwise.plots.validation import paint_curve

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from chartwise.plots.figure import StyledFigure

MIN_PAIRS = 30
"""In fewer, chance alone looks like miscalibration."""
_HEIGHT, _MIN_PERIODS = 225, 9
_LOSSES: dict[str, tuple[str, dict[str, Any]]] = {
    "brier": ("Brier loss", {"color": BLUE, "marker": "o", "linewidth": 1.8}),
    "miscalibration": ("Miscalibration", {"color": VERMILION, "marker": "s", "linewidth": 1.8}),
    "discrimination": ("Discrimination", {"color": GREEN, "marker": "^", "linestyle": "--"}),
    "uncertainty": ("Uncertainty", {"color": GREY, "marker": ".", "linestyle": ":"}),
}
_ERRORS: dict[str, tuple[str, dict[str, Any]]] = {
    "rmse": ("RMSE", {"color": BLUE, "marker": "o", "linewidth": 1.8}),
    "mae": ("Average error", {"color": GREEN, "marker": "^", "linestyle": "--"}),
    "bias": ("Bias", {"color": VERMILION, "marker": "s", "linewidth": 1.8}),
}
_HELD: dict[str, tuple[str, dict[str, Any]]] = {
    "interval_coverage": ("Observed", _ERRORS["rmse"][1])
}


class Period(msgspec.Struct, frozen=True):
    since: datetime
    until: datetime
    n: int
    pending: int
    brier: float | None = None
    miscalibration: float | None = None
    discrimination: float | None = None
    uncertainty: float | None = None
    rmse: float | None = None
    mae: float | None = None
    bias: float | None = None
    interval_coverage: float | None = None


class MonitoringPlot(msgspec.Struct, frozen=True, kw_only=True):
    is_narrow: bool = False
    """Laid out for a phone."""

    def draw(self) -> "Figure":
        """Without a title, which the page around it supplies."""
        from chartwise.plots.figure import StyledFigure

        figure = StyledFigure(narrow=self.is_narrow)
        self.paint(figure)
        figure.finish("")
        return figure

    def paint(self, figure: "StyledFigure") -> None:
        raise NotImplementedError


class Reliability(MonitoringPlot, frozen=True):
    curve: Curve
    subject: str
    """The class that the probabilities refer to."""

    def paint(self, figure: "StyledFigure") -> None:
        (axes,) = figure.panels(height=_HEIGHT)
        paint_curve(figure, axes, msgspec.structs.asdict(self.curve))
        axes.set_xlabel(f"Probability of {self.subject}")


class Probabilities(MonitoringPlot, frozen=True):
    observed: Histogram
    expected: Histogram | None
    subject: str

    def paint(self, figure: "StyledFigure") -> None:
        (axes,) = figure.panels(height=0.8 * _HEIGHT)
        edges = self.observed.edges
        bars = axes.bar(edges[:-1], self.observed.shares, 0.1, align="edge", color=SKY, ec="w")
        figure.add_legend_entry("Recorded", bars)
        if self.expected is not None:
            shares = self.expected.shares
            steps = axes.stairs(shares, edges, baseline=None, color=INK, linewidth=1.3)
            figure.add_legend_entry("In validation", steps)
        axes.set(xlabel=f"Probability of {self.subject}", ylabel="Share of predictions")
        axes.set_xlim(-0.02, 1.02)
        figure.percent_ticks(axes.yaxis)
        figure.gridlines(axes)


class Losses(MonitoringPlot, frozen=True):
    periods: tuple[Period, ...]

    def paint(self, figure: "StyledFigure") -> None:
        (axes,) = figure.panels(height=_HEIGHT)
        _paint_lines(figure, axes, self.periods, _LOSSES)
        axes.set(ylabel="Loss", ylim=(0, 1.08 * axes.get_ylim()[1]))
        _time_axis(figure, axes, self.periods)


class Errors(MonitoringPlot, frozen=True):
    periods: tuple[Period, ...]

    def paint(self, figure: "StyledFigure") -> None:
        (axes,) = figure.panels(height=_HEIGHT)
        _paint_lines(figure, axes, self.periods, _ERRORS)
        axes.axhline(0, color=INK, linewidth=0.8, zorder=1.5)
        axes.set_ylabel("In the outcome’s units")
        _time_axis(figure, axes, self.periods)


class Intervals(MonitoringPlot, frozen=True):
    periods: tuple[Period, ...]

    def paint(self, figure: "StyledFigure") -> None:
        (axes,) = figure.panels(height=_HEIGHT)
        _paint_lines(figure, axes, self.periods, _HELD)
        ideal = axes.axhline(0.95, color=INK, linestyle="--", linewidth=0.8, zorder=1.5)
        figure.add_legend_entry("Ideal", ideal)
        axes.set(ylabel="Outcomes within their intervals")
        axes.set_ylim(max(min(axes.get_ylim()[0], 0.8), 0), 1)
        figure.percent_ticks(axes.yaxis)
        _time_axis(figure, axes, self.periods)


class Coverage(MonitoringPlot, frozen=True):
    periods: tuple[Period, ...]

    def paint(self, figure: "StyledFigure") -> None:
        (axes,) = figure.panels(height=0.8 * _HEIGHT)
        starts: Any = [each.since for each in self.periods]
        length: Any = self.periods[0].until - self.periods[0].since
        paired, pending = np.array([(each.n, each.pending) for each in self.periods]).T
        shape: dict[str, Any] = {"width": length, "align": "edge", "ec": "w", "linewidth": 0.8}
        figure.add_legend_entry("With an outcome", axes.bar(starts, paired, color=SKY, **shape))
        figure.add_legend_entry(
            "Still without", axes.bar(starts, pending, bottom=paired, color=BLUE, **shape)
        )
        axes.set(ylabel="Predictions", ylim=(0, 1.05 * max((paired + pending).max(), 1)))
        figure.integer_ticks(axes.yaxis)
        _time_axis(figure, axes, self.periods)


def _paint_lines(
    figure: "StyledFigure",
    axes: "Axes",
    periods: tuple[Period, ...],
    lines: dict[str, tuple[str, dict[str, Any]]],
) -> None:
    judged = [each for each in periods if each.n >= MIN_PAIRS]
    judged = judged or [each for each in periods if each.n]
    middles: Any = [each.since + (each.until - each.since) / 2 for each in periods]
    for name, (label, style) in lines.items():
        values = np.array(
            [getattr(each, name) if each in judged else None for each in periods], float
        )
        style = {"linewidth": 1.2, "markersize": 3.2 if judged[3:] else 6} | style
        figure.add_legend_entry(label, axes.plot(middles, values, clip_on=False, **style)[0])


def _time_axis(figure: "StyledFigure", axes: "Axes", periods: tuple[Period, ...]) -> None:
    from matplotlib import dates

    first, last = periods[0].since, periods[-1].until
    margin = max(_MIN_PERIODS - len(periods), 0) / 2 * (periods[0].until - first)
    locator: Any = dates.AutoDateLocator(UTC, minticks=2, maxticks=5 if figure.is_narrow else 7)  # type: ignore[no-untyped-call]
    formats = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"]
    at_zero = ["%Y", "%b %Y", "%d %b", "%d %b", "%H:%M", "%H:%M:%S"]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(
        dates.ConciseDateFormatter(locator, UTC, formats, None, at_zero, show_offset=False)  # type: ignore[no-untyped-call]
    )
    # The ticks of a single day have no date.
    day = f" on {first.day} {first:%b %Y}" * (first.date() == last.date())
    axes.set(xlim=(first - margin, last + margin), xlabel=f"Time of prediction{day} (UTC)")
    figure.gridlines(axes)
