"""A chart's probability along a path through one training row: `slice`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from chartwise.charts.fit import ChartFit
from chartwise.numerics.arrays import BoolArray, FloatArray
from chartwise.plots.palette import BLUE, FAINT, GREY, INK, ORANGE, VERMILION
from chartwise.plots.paths import Path, SliceOptions, choose_path
from chartwise.plots.plot import Plot, Subject, always
from chartwise.plots.validation import monitored_class

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from chartwise.plots.sheet import Sheet

_MOST_RUG_ROWS = 400


def _slice(sheet: "Sheet", subject: Subject[ChartFit], options: SliceOptions) -> None:
    path, classes = choose_path(subject, options), subject.fit.classes
    reply = subject.model.predict(path.queries, include=["interval"])
    x, p = path.positions, reply["probabilities"][:, int(classes.positive_index != 0)]
    fallback, strays = (reply["diagnostics"][name] for name in ("fallback", "out_of_support"))

    (axes,) = sheet.panels(height=250)
    (line,) = axes.plot(x, p, color=BLUE, linewidth=1.8)
    band = axes.fill_between(x, reply["lower"], reply["upper"], color=BLUE, alpha=0.16, linewidth=0)
    if np.isfinite(p).any():
        sheet.key("Probability", line)
        sheet.key("95% interval", band)
    if (constant := fallback & ~np.isnan(p)).any():
        (crosses,) = axes.plot(x[constant], p[constant], "x", color=VERMILION, ms=3.5, mew=0.8)
        sheet.key("Fallback", crosses)
    _shade(sheet, axes, x, strays, "Out of support", color=FAINT)
    _shade(sheet, axes, x, np.isnan(p), "Abstains", fill=False, hatch="///", edgecolor=ORANGE)
    _rug(sheet, axes, subject.fit, path)
    if path.is_logarithmic:
        sheet.logarithmic(axes, "x")
    elif sheet.is_narrow:
        axes.locator_params(axis="x", nbins=5)
    if path.is_share:
        sheet.percentages(axes.xaxis)
    if len(path.columns) == 2:
        left, right = subject.names(path.columns, sheet.room(0.36))
        axes.axvline(0, color=GREY, linewidth=0.8, linestyle="--")
        axes.set_title(f"← {left}", loc="left", size=8, color=INK)
        axes.set_title(f"{right} →", loc="right", size=8, color=INK)
        axes.set_xlabel("Distance from the seam")
        sheet.note("Each arrow points to where that column is largest.")
    else:
        (name,) = subject.names(path.columns, sheet.room(0.62))
        axes.set_xlabel(f"Share of {name}" if path.is_share else name)
    axes.set_ylabel(f"Probability of {monitored_class(subject)}")
    axes.set(xlim=(x[0], x[-1]), ylim=(-0.06, 1.06))
    sheet.rule(axes)
    held = "keep their proportions" if path.is_share else "stay as"
    sheet.note(f"The other columns {held} in training row {path.through:,}.")


def _shade(
    sheet: "Sheet", axes: "Axes", x: FloatArray, where: BoolArray, label: str, **style: Any
) -> None:
    edges = np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]]
    for start, stop in np.flatnonzero(np.diff(np.r_[False, where, False])).reshape(-1, 2):
        span = axes.axvspan(edges[start], edges[stop], linewidth=0, zorder=0, **style)
        sheet.key(label, span)


def _rug(sheet: "Sheet", axes: "Axes", fit: ChartFit, path: Path) -> None:
    shown = np.random.default_rng(0).permutation(len(path.rows))[:_MOST_RUG_ROWS]
    outcomes = fit.outcomes[path.rows[shown]]
    heights = 1 - outcomes if fit.classes.positive_index == 0 else outcomes
    (ticks,) = axes.plot(
        path.row_positions[shown], 1.06 * heights - 0.03, "|", color=GREY, markersize=5, mew=0.6
    )
    sheet.key("Training outcomes", ticks)


PLOTS = (
    Plot(
        "slice",
        "Slice of the probability",
        "The line is the probability along one column or across a seam, with the rest fixed; "
        "trust it less where the band is wide, the ground is grey or crosses mark a fallback.",
        _slice,
        of=ChartFit,
        shows_rows=always,
        options=SliceOptions,
    ),
)
