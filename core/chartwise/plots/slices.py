"""A chart's probability along a path through one training row: `slice`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from chartwise.charts.fit import ChartFit
from chartwise.numerics.arrays import BoolArray, FloatArray, IntArray, Outputs
from chartwise.plots.palette import BLUE, FAINT, GREY, INK, ORANGE, VERMILION
from chartwise.plots.paths import Path, SliceOptions, choose_path
from chartwise.plots.plot import Plot, Subject, always
from chartwise.plots.text import counted, shown, shown_names
from chartwise.plots.validation import monitored_class
from chartwise.preprocessing.encoder import CYCLES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from chartwise.plots.sheet import Sheet

_MAX_RUG_ROWS = 400


def _slice(sheet: "Sheet", subject: Subject[ChartFit], options: SliceOptions) -> None:
    fit, path = subject.fit, choose_path(subject, options)
    reply = subject.model.predict(path.queries, include=["interval"])
    p = reply["probabilities"][:, int(fit.classes.positive_index != 0)]
    label = f"Probability of {monitored_class(subject)}"
    if path.variables[0].levels:
        _points(sheet, path, p, reply).set_xlabel(label)
    else:
        _curve(sheet, fit, path, p, reply).set_ylabel(label)
    held = "columns keep their proportions" if path.is_share else "columns stay as"
    if path.is_share and fit.n_parts < fit.n_features:
        held = "parts keep their proportions, and the covariates their values,"
    sheet.note(f"The other {held} in training row {path.through:,}.")


def _points(sheet: "Sheet", path: Path, p: FloatArray, reply: Outputs) -> "Axes":
    """A category has no order, so its levels are not joined."""
    (varied,), at = path.variables, path.positions
    assert varied.levels is not None
    labels = varied.levels.labels
    (axes,) = sheet.panels(height=max(110, 50 + 16 * len(at)))
    (dots,) = axes.plot(p, at, "o", color=BLUE, markersize=5)
    bars = axes.hlines(at, reply["lower"], reply["upper"], color=BLUE, alpha=0.35, linewidth=3)
    if np.isfinite(p).any():
        sheet.key("Probability", dots)
        sheet.key("95% interval", bars)
    _mark_doubts(sheet, axes, axes.axhspan, (p, at), np.r_[at - 0.5, at[-1] + 0.5], p, reply)
    sheet.name_rows(axes, shown_names(labels[: len(at)], sheet.room(0.36)))
    axes.set_title(shown(varied.name, sheet.room(0.55)))
    axes.set_xlim(-0.02, 1.02)
    sheet.rule(axes, "x")
    if len(at) < len(labels):
        sheet.note(f"The most frequent {len(at)} of {counted(len(labels), 'level')}.")
    return axes


def _curve(sheet: "Sheet", fit: ChartFit, path: Path, p: FloatArray, reply: Outputs) -> "Axes":
    varied = path.variables[0]
    unit = CYCLES["day"] if varied.type == "date" else 1
    x = path.positions / unit
    (axes,) = sheet.panels(height=250)
    (line,) = axes.plot(x, p, color=BLUE, linewidth=1.8)
    band = axes.fill_between(x, reply["lower"], reply["upper"], color=BLUE, alpha=0.16, linewidth=0)
    if np.isfinite(p).any():
        sheet.key("Probability", line)
        sheet.key("95% interval", band)
    edges = np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]]
    _mark_doubts(sheet, axes, axes.axvspan, (x, p), edges, p, reply)
    _rug(sheet, axes, fit, path.rows, path.row_positions / unit)
    if varied.type == "date":
        sheet.dates(axes.xaxis)
    elif path.is_logarithmic:
        sheet.logarithmic(axes, "x")
    elif sheet.is_narrow:
        axes.locator_params(axis="x", nbins=5)
    if path.is_share:
        sheet.percentages(axes.xaxis)
    if len(path.variables) == 2:
        left, right = shown_names((part.name for part in path.variables), sheet.room(0.36))
        axes.axvline(0, color=GREY, linewidth=0.8, linestyle="--")
        axes.set_title(f"← {left}", loc="left", size=8, color=INK)
        axes.set_title(f"{right} →", loc="right", size=8, color=INK)
        axes.set_xlabel("Distance from the seam")
        sheet.note("Each arrow points to where that column is largest.")
    else:
        name = shown(varied.name, sheet.room(0.62))
        axes.set_xlabel(f"Share of {name}" if path.is_share else name)
    axes.set(xlim=(x[0], x[-1]), ylim=(-0.06, 1.06))
    sheet.rule(axes)
    for cycle, period in CYCLES.items():
        if period == path.skipped_period:
            sheet.note(f"Steps are whole {cycle}s, which hides the cycle within a {cycle}.")
    if varied.has_missing:
        sheet.note("Training rows that lack the value lie where it was filled in.")
    return axes


def _mark_doubts(
    sheet: "Sheet",
    axes: "Axes",
    span: Callable[..., object],
    points: tuple[FloatArray, FloatArray],
    edges: FloatArray,
    p: FloatArray,
    reply: Outputs,
) -> None:
    """`span` shades the ground between two of the `edges`, which lie around the points."""
    if (constant := reply["diagnostics"]["fallback"] & ~np.isnan(p)).any():
        x, y = (each[constant] for each in points)
        (crosses,) = axes.plot(x, y, "x", color=VERMILION, ms=3.5, mew=0.8)
        sheet.key("Fallback", crosses)

    def shade(where: BoolArray, label: str, **style: Any) -> None:
        for start, stop in np.flatnonzero(np.diff(np.r_[False, where, False])).reshape(-1, 2):
            sheet.key(label, span(edges[start], edges[stop], linewidth=0, zorder=0, **style))

    shade(reply["diagnostics"]["out_of_support"], "Out of support", color=FAINT)
    shade(np.isnan(p), "Abstains", fill=False, hatch="///", edgecolor=ORANGE)


def _rug(sheet: "Sheet", axes: "Axes", fit: ChartFit, rows: IntArray, x: FloatArray) -> None:
    drawn = np.random.default_rng(0).permutation(len(rows))[:_MAX_RUG_ROWS]
    outcomes = fit.outcomes[rows[drawn]]
    heights = 1 - outcomes if fit.classes.positive_index == 0 else outcomes
    (ticks,) = axes.plot(x[drawn], 1.06 * heights - 0.03, "|", color=GREY, markersize=5, mew=0.6)
    sheet.key("Training outcomes", ticks)


PLOTS = (
    Plot(
        "slice",
        "Slice of the probability",
        "This is the probability as one column changes or a seam is crossed, with the rest fixed; "
        "trust it less where the interval is wide, the ground is grey or crosses mark a fallback.",
        _slice,
        of=ChartFit,
        shows_rows=always,
        options=SliceOptions,
    ),
)
