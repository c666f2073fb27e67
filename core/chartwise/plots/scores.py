"""A projection's training rows in its components: `scores`."""

from itertools import product
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from msgspec import Meta

from chartwise.numerics.arrays import FloatArray
from chartwise.plots import marks
from chartwise.plots.palette import BLUE, FAINT
from chartwise.plots.plot import Options, Plot, Subject, always, bad_option, chosen_components
from chartwise.plots.text import counted, percent
from chartwise.plots.variance import variance_shares
from chartwise.projections.base import Projection, Training

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from chartwise.plots.sheet import Sheet

Components = Annotated[
    Annotated[tuple[Annotated[int, Meta(ge=1)], ...], Meta(min_length=1, max_length=4)] | None,
    Meta(description="Up to four components, numbered from 1. By default, the leading ones."),
]


class ScoresOptions(Options, frozen=True, kw_only=True):
    components: Components = None
    view: Annotated[
        Literal["pairs", "series"] | None,
        Meta(description="By default series for one component or a gappy table without labels."),
    ] = None


def component_label(fit: Projection, index: int, separator: str = " ") -> str:
    return f"Component {index + 1}{separator}({percent(variance_shares(fit)[index])})"


def _scores(sheet: "Sheet", subject: Subject[Projection], options: ScoresOptions) -> None:
    fit = subject.fit
    single = len(options.components or range(fit.n_scores)) == 1
    is_field = fit.takes_gaps and fit.training.sample_y is None
    view = options.view or ("series" if single or is_field else "pairs")
    if view == "pairs" and single:
        raise bad_option("view", view, "'series', as pairs need two components")
    shown = chosen_components(options.components, fit.n_scores, 2 if view == "pairs" else 3)
    n_rows = fit.training.n_rows
    sheet.note(f"{counted(n_rows, f'training {subject.row_word}')}.")
    (_pairs if view == "pairs" else _series)(sheet, subject, shown)


def _pairs(sheet: "Sheet", subject: Subject[Projection], shown: list[int]) -> None:
    fit, side = subject.fit, len(shown) - 1
    scores = fit.training_scores()
    grid = sheet.panels(side, side, height=270 + 30 * side, sharex="col", sharey="row")
    separator = " " if side < 3 else "\n"
    for (row, column), axes in zip(product(range(side), repeat=2), grid, strict=True):
        if column > row:
            axes.set_visible(False)
            continue
        across, up = shown[column], shown[row + 1]
        _by_outcome(sheet, axes, fit.training, scores[:, across], scores[:, up])
        sheet.rule(axes, "both")
        axes.set_xlabel(component_label(fit, across, separator) if row == side - 1 else "")
        axes.set_ylabel(component_label(fit, up, separator) if column == 0 else "")
    _explain_colours(sheet, grid, fit.training)


def _series(sheet: "Sheet", subject: Subject[Projection], shown: list[int]) -> None:
    fit, training = subject.fit, subject.fit.training
    grid = sheet.panels(len(shown), height=max(200, 30 + 85 * len(shown)), sharex=True)
    scores = fit.training_scores()
    rows = np.arange(len(scores), dtype=np.float64)
    for index, axes in zip(shown, grid, strict=True):
        axes.axhline(0, color=FAINT, linewidth=1)
        if training.sample_y is None:
            marks.series(axes, scores[:, index], BLUE)
        else:
            _by_outcome(sheet, axes, training, rows, scores[:, index])
        axes.set_ylabel(component_label(fit, index, "\n"))
        axes.margins(x=0.015)
    grid[-1].set_xlabel(subject.row_word.capitalize())
    sheet.whole_numbers(grid[-1].xaxis)
    sheet.align_ylabels()
    _explain_colours(sheet, grid, training)
    if training.sample_y is None and marks.is_banded(rows):
        sheet.note("The line is a local mean, and the band spans the extremes.")


def _by_outcome(
    sheet: "Sheet", axes: "Axes", training: Training, x: FloatArray, y: FloatArray
) -> None:
    """Every row is drawn, as a sample would lose the outliers. Outcomes are known for a sample."""
    rows, outcomes = training.sample_rows, training.sample_y
    if outcomes is None:
        faint = {"markersize": 1.5, "alpha": 0.4} if len(x) > 20_000 else {}
        marks.dots(axes, x, y, color=BLUE, **faint)
        return
    if len(rows) < len(x):
        marks.dots(axes, x, y, color="#e0e0e0", markersize=1.5, alpha=1, zorder=1)
    if (labels := _labels(training)) is None:
        size = marks.dot_size(len(rows)) ** 2
        low, high = np.quantile(outcomes, [0.01, 0.99])
        limits = {"vmin": low, "vmax": high} if low < high else {}
        style = {"linewidths": 0, "zorder": 2, "rasterized": True, "cmap": "viridis", **limits}
        axes.scatter(x[rows], y[rows], size, outcomes, **style)
    else:
        codes = np.unique(outcomes, return_inverse=True)[1]
        marks.class_dots(sheet, axes, x[rows], y[rows], codes, marks.class_groups(labels, codes))


def _labels(training: Training) -> list[object] | None:
    """The classes that occur. A few distinct numbers count as classes too."""
    assert training.sample_y is not None
    values = np.unique(training.sample_y)
    if training.labels is not None:
        return [training.labels[int(code)] for code in values]
    return list(values) if len(values) <= marks.MAX_CLASSES else None


def _explain_colours(sheet: "Sheet", grid: list["Axes"], training: Training) -> None:
    if training.sample_y is None:
        return
    if len(training.sample_rows) < training.n_rows:
        sheet.note(f"A sample of {len(training.sample_rows):,} is coloured by outcome.")
    if _labels(training) is None:
        sheet.colour_scale(grid[0].collections[0], grid, "Outcome", extend="both")


PLOTS = (
    Plot(
        "scores",
        "Scores",
        "Each point is a training row in the components, so rows that lie close together are "
        "alike, and those far from the rest are unusual.",
        _scores,
        of=Projection,
        shows_rows=always,
        options=ScoresOptions,
    ),
)
