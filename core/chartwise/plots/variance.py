"""How many components a table holds: `scree` and `selection`."""

from typing import TYPE_CHECKING, Annotated

import numpy as np
from msgspec import Meta

from chartwise.numerics.arrays import FloatArray
from chartwise.plots.palette import BLUE, DASHES, GREY, INK, PALE, class_style
from chartwise.plots.plot import Options, Plot, Subject, never
from chartwise.plots.text import counted, percent
from chartwise.projections.base import Projection
from chartwise.projections.pca import PcaFit
from chartwise.projections.selection import CrossValidated, North, Repeated, Separated
from chartwise.projections.supervised import SupervisedProjection

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from chartwise.plots.sheet import Sheet

_MAX_SHOWN = 300


class RankOptions(Options, frozen=True, kw_only=True):
    max_components: Annotated[
        Annotated[int, Meta(ge=1, le=_MAX_SHOWN)] | None,
        Meta(description="How many components to show. By default, a few more than are kept."),
    ] = None

    def shown(self, kept: int, found: int, usual_most: int = 1000) -> int:
        return min(self.max_components or min(max(kept + 5, 15), usual_most), found)


def variance_shares(fit: Projection) -> FloatArray:
    """Of every component that was found, kept or not."""
    if isinstance(fit, PcaFit):
        return fit.spectrum / fit.total_variance
    shares: FloatArray = fit.summary()["explained_variance_ratio"]
    return shares


def _scree(sheet: "Sheet", subject: Subject[Projection], options: RankOptions) -> None:
    fit = subject.fit
    every, kept = variance_shares(fit), fit.n_scores
    shares = every[: options.shown(kept, len(every), 60)]
    numbers = np.arange(1, len(shares) + 1)
    each, total = sheet.panels(2, height=250, sharex=True, height_ratios=[5, 3])
    solid = each.bar(numbers[:kept], shares[:kept], 0.75, color=BLUE)
    if len(shares) > kept:
        sheet.key("Kept", solid)
        dropped = each.bar(numbers[kept:], shares[kept:], 0.75, color=PALE)
        sheet.key("Dropped", dropped)
        for axes in (each, total):
            axes.axvline(kept + 0.5, color=GREY, linestyle="--", linewidth=0.8)
    # Supervised components are no eigenvectors of the table, so the rule says nothing of them.
    if not isinstance(fit, SupervisedProjection):
        errors = shares * np.sqrt(2 / _sample_size(fit))
        caps = 2 if len(shares) <= 30 else 0
        bars = each.errorbar(numbers, shares, errors, fmt="none", color=INK, lw=0.8, capsize=caps)
        sheet.key("North's sampling error", bars)
    total.plot(numbers, shares.cumsum(), "o-", color=BLUE, markersize=3 if len(shares) < 61 else 0)
    each.set(ylabel="Share of variance", ylim=(0, None))
    total.set(xlabel="Component", ylabel="Cumulative", ylim=(0, 1.06 * max(1, shares.sum())))
    for axes in (each, total):
        sheet.rule(axes)
        sheet.percentages(axes.yaxis)
    _count_along(sheet, total, len(shares))
    held = percent(every[:kept].sum())
    sheet.note(f"The model keeps {counted(kept, 'component')}, with {held} of the variance.")
    if len(shares) < kept:
        sheet.note(f"The first {len(shares)} are shown.")


def _sample_size(fit: Projection) -> float:
    rule = fit.spec.select if isinstance(fit, PcaFit) else None
    if isinstance(rule, North) and rule.effective_n:
        return rule.effective_n
    return int(np.isfinite(fit.training_scores()[:, 0]).sum())


def _selection(sheet: "Sheet", subject: Subject[PcaFit], options: RankOptions) -> None:
    (axes,) = sheet.panels(height=230)
    evidence, kept = subject.fit.selection, subject.fit.n_scores
    if isinstance(evidence, CrossValidated):
        count = options.shown(kept, len(evidence.naive))
        _error_curves(sheet, axes, evidence, count, getattr(subject.fit.spec.select, "error", ""))
    elif isinstance(evidence, Separated):
        count = options.shown(kept, len(evidence.error))
        _separation(sheet, axes, evidence, count)
    else:
        assert isinstance(evidence, Repeated)
        ranks, times = np.unique(evidence.n_components_per_set, return_counts=True)
        count = options.shown(ranks[-1], ranks[-1] + 2)
        axes.bar(ranks, times, 0.75, color=BLUE)
        axes.set(xlabel="Components chosen", ylabel="Sets of reference cells")
        sheet.whole_numbers(axes.yaxis)
        sets = counted(int(times.sum()), "set")
        sheet.note(f"DINEOF ran on {sets}; its median choice is kept.")
    line = axes.axvline(kept, color=INK, linestyle="--", linewidth=0.9)
    sheet.key(f"Kept: {kept:,}", line)
    sheet.rule(axes)
    _count_along(sheet, axes, count)


def _error_curves(
    sheet: "Sheet", axes: "Axes", evidence: CrossValidated, count: int, error: str
) -> None:
    curves = {
        "Pseudoinverse": evidence.pseudoinverse[:count],
        "Approximate": evidence.approximate[:count],
        "Naive": evidence.naive[:count],
    }
    for rank, (label, curve) in enumerate(curves.items()):
        style = class_style(rank, markersize=4 if count <= 60 else 0, zorder=5 - rank)
        (line,) = axes.plot(np.arange(1, count + 1), curve, linestyle=DASHES[rank], **style)
        sheet.key(label, line)
    axes.set(xlabel="Components", ylabel=f"Summed {error} error of held-out cells", ylim=(0, None))
    # Near full rank the pseudoinverse's error soars, and would flatten the rest.
    ceiling = 2.5 * max(curve[0] for curve in curves.values())
    if 0 < ceiling < axes.get_ylim()[1]:
        axes.set_ylim(0, ceiling)
    sheet.note("Cross-validation keeps the rank at which the pseudoinverse error is least.")


def _separation(sheet: "Sheet", axes: "Axes", evidence: Separated, count: int) -> None:
    variances, errors = evidence.explained_variance[:count], evidence.error[:count]
    for rank, (label, wanted) in enumerate((("Separated", True), ("Overlaps a neighbour", False))):
        if (at := np.flatnonzero(evidence.separated[:count] == wanted)).size:
            style = class_style(rank, linestyle="none", markersize=4, capsize=2)
            sheet.key(label, axes.errorbar(at + 1, variances[at], errors[at], lw=1, **style))
    if 0 < 30 * (variances - errors).min() < variances.max():
        sheet.logarithmic(axes, "y")
    axes.set(xlabel="Component", ylabel="Variance, with its sampling error")
    sheet.note("North's rule keeps the leading run of components whose bars overlap no other.")


def _count_along(sheet: "Sheet", axes: "Axes", count: int) -> None:
    margin = 0.6 + count / 100
    axes.set_xlim(1 - margin, count + margin)
    sheet.whole_numbers(axes.xaxis)
    if count <= (10 if sheet.is_narrow else 20):
        axes.set_xticks(range(1, count + 1))


PLOTS = (
    Plot(
        "scree",
        "Variance by component",
        "Each bar is a component's share of the variance; look for where the bars level off, "
        "and read together any components whose error bars overlap.",
        _scree,
        of=Projection,
        shows_rows=never,
        options=RankOptions,
    ),
    Plot(
        "selection",
        "Choice of rank",
        "The dashed line is the number of components kept, and the rest is the evidence on "
        "which the selection rule chose it.",
        _selection,
        of=PcaFit,
        shows_rows=never,
        options=RankOptions,
        when=lambda subject: subject.fit.selection is not None,
    ),
)
