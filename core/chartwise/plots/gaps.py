"""Gappy tables: where the `gaps` are, and the `convergence` of the fit."""

from typing import TYPE_CHECKING

import numpy as np

from chartwise.plots.palette import BLUE, INK, VERMILION
from chartwise.plots.plot import Options, Plot, Subject, always, never
from chartwise.plots.text import counted, percent
from chartwise.plots.variance import variance_shares
from chartwise.projections.dineof import DineofFit
from chartwise.projections.eof import EofFit, GappyProjection

if TYPE_CHECKING:
    from chartwise.plots.sheet import Sheet


def _gaps(sheet: "Sheet", subject: Subject[GappyProjection], options: Options) -> None:
    fit, tiles = subject.fit, subject.fit.training.gap_map
    assert tiles is not None
    n_rows, n_columns = fit.training.n_rows, fit.n_features
    above, table = sheet.panels(2, height=300, sharex=True, height_ratios=[1, 4])
    edges = np.linspace(0, n_columns, tiles.shape[1] + 1) - 0.5
    above.stairs(tiles.mean(axis=0), edges, fill=True, color=BLUE)
    above.set(ylabel="Gaps", ylim=(0, None if fit.gap_share else 1))
    extent = -0.5, n_columns - 0.5, n_rows - 0.5, -0.5
    image = table.imshow(
        tiles, "viridis", vmin=0, vmax=1, aspect="auto", extent=extent, interpolation="none"
    )
    table.set(xlabel="Term" if subject.has_terms else "Column", ylabel="Row")
    sheet.percentages(above.yaxis)
    sheet.whole_numbers(table.xaxis)
    sheet.whole_numbers(table.yaxis)
    sheet.rule(above)
    sheet.note(
        f"{percent(fit.gap_share)} of the cells are gaps, in {counted(n_rows, 'row')} "
        f"and {subject.extent}."
    )
    if subject.has_terms:
        sheet.note("Categories and dates come last, with their missing values already filled in.")
    if fit.scaling.empty.size:
        sheet.note(f"Never observed: {counted(len(fit.scaling.empty), 'column')}.")
    if tiles.shape == (n_rows, n_columns):
        for label, share in (("Observed", 0.0), ("Gap", 1.0)):
            sheet.key(label, table.plot([], [], "s", color=image.cmap(share), markersize=7)[0])
    else:
        sheet.colour_scale(image, [table], "Gaps in each tile", format="{x:.0%}")


def _dineof_convergence(sheet: "Sheet", subject: Subject[DineofFit], options: Options) -> None:
    errors, ranks = subject.fit.rms_trace, subject.fit.rank_trace
    error, rank = sheet.panels(2, height=250, sharex=True, height_ratios=[5, 2])
    best = int(errors.argmin())
    error.plot(errors, color=BLUE, marker="o" if len(errors) <= 120 else "", markersize=3)
    (kept,) = error.plot(best, errors[best], "D", color=VERMILION, markersize=6)
    sheet.key(f"Kept: rank {ranks[best]}, error {errors[best]:.3g}", kept)
    rank.plot(ranks, color=BLUE, drawstyle="steps-mid")
    error.set(ylabel="Error at the reference cells", ylim=(0, 1.08 * errors.max() or 1))
    rank.set(xlabel="Step", ylabel="Rank", ylim=(0.5, ranks.max() + 0.5))
    for axes in (error, rank):
        axes.axvline(best, color=INK, linestyle="--", linewidth=0.8, zorder=1)
        sheet.rule(axes)
    sheet.whole_numbers(rank.xaxis)
    sheet.whole_numbers(rank.yaxis, 4)
    sheet.align_ylabels()
    ending = "Converged after" if subject.fit.converged else "Stopped, still gaining, after"
    sheet.note(f"{ending} {counted(len(errors) - 1, 'step')}.")
    sheet.note("The error is a root mean square, in standard deviations of the observed cells.")


def _eof_convergence(sheet: "Sheet", subject: Subject[EofFit], options: Options) -> None:
    left = 1 - np.r_[0, variance_shares(subject.fit).cumsum()].round(12)
    (axes,) = sheet.panels(height=210)
    axes.plot(left, color=BLUE, marker="o" if len(left) <= 60 else "", markersize=4, clip_on=False)
    axes.set(xlabel="Patterns", ylabel="Variance left", ylim=(min(0, left.min()), 1.03))
    sheet.percentages(axes.yaxis)
    sheet.whole_numbers(axes.xaxis)
    sheet.rule(axes)
    sheet.note("The total variance, less the eigenvalue of each pattern in turn.")
    if left.min() < 0:
        sheet.note("With gaps, the eigenvalues can add up to more than the total.")


PLOTS = (
    Plot(
        "gaps",
        "Gaps in the training table",
        "Bright cells are missing; scattered gaps are filled well, while whole stripes or "
        "blocks leave little to fill them from.",
        _gaps,
        of=GappyProjection,
        shows_rows=always,
    ),
    Plot(
        "convergence",
        "Convergence",
        "The error at cells that were set aside falls as the rank rises, and the step with the "
        "least error gives the model.",
        _dineof_convergence,
        of=DineofFit,
        shows_rows=never,
    ),
    Plot(
        "convergence",
        "Convergence",
        "The variance left falls with each pattern, and where the curve levels off, further "
        "patterns add little.",
        _eof_convergence,
        of=EofFit,
        shows_rows=never,
    ),
)
