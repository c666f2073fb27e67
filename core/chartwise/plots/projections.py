"""Plots of projections: their variance, rank, scores, loadings, screening and missing values."""

from itertools import product
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from msgspec import Meta

from chartwise.numerics.arrays import FloatArray, IntArray
from chartwise.plots import marks
from chartwise.plots.base import (
    Options,
    Plot,
    Subject,
    always,
    bad_option,
    chosen_components,
    never,
)
from chartwise.plots.palette import BLUE, DASHES, FAINT, GREY, INK, PALE, VERMILION, class_style
from chartwise.plots.text import counted, percent
from chartwise.projections.base import Projection, TrainingRecord
from chartwise.projections.dineof import DineofFit
from chartwise.projections.eof import EofFit, GappyProjection
from chartwise.projections.ispca import IspcaFit
from chartwise.projections.pca import PcaFit
from chartwise.projections.selection import (
    CrossValidationCurves,
    DineofRanks,
    North,
    NorthSeparation,
)
from chartwise.projections.supervised import SupervisedProjection

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from chartwise.plots.figure import StyledFigure

_MAX_SHOWN = 300

Components = Annotated[
    Annotated[tuple[Annotated[int, Meta(ge=1)], ...], Meta(min_length=1, max_length=4)] | None,
    Meta(description="Up to four components, numbered from 1. By default, the leading ones."),
]

_ROW_HEIGHT = 12.5
_Side = Annotated[int, Meta(ge=1)]
_MaxColumns = Annotated[
    int, Meta(ge=1, le=60, description="How many of the strongest columns to name.")
]


class RankOptions(Options, frozen=True, kw_only=True):
    max_components: Annotated[
        Annotated[int, Meta(ge=1, le=_MAX_SHOWN)] | None,
        Meta(description="How many components to show. By default, a few more than are kept."),
    ] = None

    def shown(self, kept: int, found: int, default_max: int = 1000) -> int:
        return min(self.max_components or min(max(kept + 5, 15), default_max), found)


def variance_shares(fit: Projection) -> FloatArray:
    """Of every component that was found, kept or not."""
    if isinstance(fit, PcaFit):
        return fit.spectrum / fit.total_variance
    shares: FloatArray = fit.summary()["explained_variance_ratio"]
    return shares


def _scree(figure: "StyledFigure", subject: Subject[Projection], options: RankOptions) -> None:
    fit = subject.fit
    every, kept = variance_shares(fit), fit.n_scores
    shares = every[: options.shown(kept, len(every), 60)]
    numbers = np.arange(1, len(shares) + 1)
    each, total = figure.panels(2, height=250, sharex=True, height_ratios=[5, 3])
    solid = each.bar(numbers[:kept], shares[:kept], 0.75, color=BLUE)
    if len(shares) > kept:
        figure.add_legend_entry("Kept", solid)
        dropped = each.bar(numbers[kept:], shares[kept:], 0.75, color=PALE)
        figure.add_legend_entry("Dropped", dropped)
        for axes in (each, total):
            axes.axvline(kept + 0.5, color=GREY, linestyle="--", linewidth=0.8)
    # Supervised components are no eigenvectors of the table, so the rule says nothing of them.
    if not isinstance(fit, SupervisedProjection):
        errors = shares * np.sqrt(2 / _sample_size(fit))
        caps = 2 if len(shares) <= 30 else 0
        bars = each.errorbar(numbers, shares, errors, fmt="none", color=INK, lw=0.8, capsize=caps)
        figure.add_legend_entry("North's sampling error", bars)
    total.plot(numbers, shares.cumsum(), "o-", color=BLUE, markersize=3 if len(shares) < 61 else 0)
    each.set(ylabel="Share of variance", ylim=(0, None))
    total.set(xlabel="Component", ylabel="Cumulative", ylim=(0, 1.06 * max(1, shares.sum())))
    for axes in (each, total):
        figure.gridlines(axes)
        figure.percent_ticks(axes.yaxis)
    _count_along(figure, total, len(shares))
    held = percent(every[:kept].sum())
    figure.add_note(f"The model keeps {counted(kept, 'component')}, with {held} of the variance.")
    if len(shares) < kept:
        figure.add_note(f"The first {len(shares)} are shown.")


def _sample_size(fit: Projection) -> float:
    rule = fit.spec.select if isinstance(fit, PcaFit) else None
    if isinstance(rule, North) and rule.effective_n:
        return rule.effective_n
    return int(np.isfinite(fit.training_scores()[:, 0]).sum())


def _selection(figure: "StyledFigure", subject: Subject[PcaFit], options: RankOptions) -> None:
    (axes,) = figure.panels(height=230)
    evidence, kept = subject.fit.selection, subject.fit.n_scores
    if isinstance(evidence, CrossValidationCurves):
        count = options.shown(kept, len(evidence.naive))
        _error_curves(figure, axes, evidence, count, getattr(subject.fit.spec.select, "error", ""))
    elif isinstance(evidence, NorthSeparation):
        count = options.shown(kept, len(evidence.error))
        _separation(figure, axes, evidence, count)
    else:
        assert isinstance(evidence, DineofRanks)
        ranks, times = np.unique(evidence.n_components_per_set, return_counts=True)
        count = options.shown(ranks[-1], ranks[-1] + 2)
        axes.bar(ranks, times, 0.75, color=BLUE)
        axes.set(xlabel="Components chosen", ylabel="Sets of reference cells")
        figure.integer_ticks(axes.yaxis)
        sets = counted(int(times.sum()), "set")
        figure.add_note(f"DINEOF ran on {sets}; its median choice is kept.")
    line = axes.axvline(kept, color=INK, linestyle="--", linewidth=0.9)
    figure.add_legend_entry(f"Kept: {kept:,}", line)
    figure.gridlines(axes)
    _count_along(figure, axes, count)


def _error_curves(
    figure: "StyledFigure", axes: "Axes", evidence: CrossValidationCurves, count: int, error: str
) -> None:
    curves = {
        "Pseudoinverse": evidence.pseudoinverse[:count],
        "Approximate": evidence.approximate[:count],
        "Naive": evidence.naive[:count],
    }
    for rank, (label, curve) in enumerate(curves.items()):
        style = class_style(rank, markersize=4 if count <= 60 else 0, zorder=5 - rank)
        (line,) = axes.plot(np.arange(1, count + 1), curve, linestyle=DASHES[rank], **style)
        figure.add_legend_entry(label, line)
    axes.set(xlabel="Components", ylabel=f"Summed {error} error of held-out cells", ylim=(0, None))
    # Near full rank the pseudoinverse's error soars, and would flatten the rest.
    ceiling = 2.5 * max(curve[0] for curve in curves.values())
    if 0 < ceiling < axes.get_ylim()[1]:
        axes.set_ylim(0, ceiling)
    figure.add_note("Cross-validation keeps the rank at which the pseudoinverse error is lowest.")


def _separation(
    figure: "StyledFigure", axes: "Axes", evidence: NorthSeparation, count: int
) -> None:
    variances, errors = evidence.explained_variance[:count], evidence.error[:count]
    for rank, (label, wanted) in enumerate((("Separated", True), ("Overlaps a neighbour", False))):
        if (at := np.flatnonzero(evidence.separated[:count] == wanted)).size:
            style = class_style(rank, linestyle="none", markersize=4, capsize=2)
            figure.add_legend_entry(
                label, axes.errorbar(at + 1, variances[at], errors[at], lw=1, **style)
            )
    if 0 < 30 * (variances - errors).min() < variances.max():
        figure.log_scale(axes, "y")
    axes.set(xlabel="Component", ylabel="Variance, with its sampling error")
    figure.add_note("North's rule keeps the leading run of components whose bars overlap no other.")


def _count_along(figure: "StyledFigure", axes: "Axes", count: int) -> None:
    margin = 0.6 + count / 100
    axes.set_xlim(1 - margin, count + margin)
    figure.integer_ticks(axes.xaxis)
    if count <= (10 if figure.is_narrow else 20):
        axes.set_xticks(range(1, count + 1))


class ScoresOptions(Options, frozen=True, kw_only=True):
    components: Components = None
    view: Annotated[
        Literal["pairs", "series"] | None,
        Meta(description="By default series for one component or a gappy table without labels."),
    ] = None


def component_label(fit: Projection, index: int, separator: str = " ") -> str:
    return f"Component {index + 1}{separator}({percent(variance_shares(fit)[index])})"


def _scores(figure: "StyledFigure", subject: Subject[Projection], options: ScoresOptions) -> None:
    fit = subject.fit
    single = len(options.components or range(fit.n_scores)) == 1
    is_field = fit.accepts_missing and fit.training.sample_y is None
    view = options.view or ("series" if single or is_field else "pairs")
    if view == "pairs" and single:
        raise bad_option("view", view, "'series', as pairs need two components")
    shown = chosen_components(options.components, fit.n_scores, 2 if view == "pairs" else 3)
    n_rows = fit.training.n_rows
    figure.add_note(f"{counted(n_rows, f'training {subject.row_word}')}.")
    (_pairs if view == "pairs" else _series)(figure, subject, shown)


def _pairs(figure: "StyledFigure", subject: Subject[Projection], shown: list[int]) -> None:
    fit, side = subject.fit, len(shown) - 1
    scores = fit.training_scores()
    grid = figure.panels(side, side, height=270 + 30 * side, sharex="col", sharey="row")
    separator = " " if side < 3 else "\n"
    for (row, column), axes in zip(product(range(side), repeat=2), grid, strict=True):
        if column > row:
            axes.set_visible(False)
            continue
        across, up = shown[column], shown[row + 1]
        _by_outcome(figure, axes, fit.training, scores[:, across], scores[:, up])
        figure.gridlines(axes, "both")
        axes.set_xlabel(component_label(fit, across, separator) if row == side - 1 else "")
        axes.set_ylabel(component_label(fit, up, separator) if column == 0 else "")
    _explain_colours(figure, grid, fit.training)


def _series(figure: "StyledFigure", subject: Subject[Projection], shown: list[int]) -> None:
    fit, training = subject.fit, subject.fit.training
    grid = figure.panels(len(shown), height=max(200, 30 + 85 * len(shown)), sharex=True)
    scores = fit.training_scores()
    rows = np.arange(len(scores), dtype=np.float64)
    for index, axes in zip(shown, grid, strict=True):
        axes.axhline(0, color=FAINT, linewidth=1)
        if training.sample_y is None:
            marks.series(axes, scores[:, index], BLUE)
        else:
            _by_outcome(figure, axes, training, rows, scores[:, index])
        axes.set_ylabel(component_label(fit, index, "\n"))
        axes.margins(x=0.015)
    grid[-1].set_xlabel(subject.row_word.capitalize())
    figure.integer_ticks(grid[-1].xaxis)
    figure.align_ylabels()
    _explain_colours(figure, grid, training)
    if training.sample_y is None and marks.is_banded(rows):
        figure.add_note("The line is a local mean, and the band spans the extremes.")


def _by_outcome(
    figure: "StyledFigure", axes: "Axes", training: TrainingRecord, x: FloatArray, y: FloatArray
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
        marks.class_dots(figure, axes, x[rows], y[rows], codes, marks.class_groups(labels, codes))


def _labels(training: TrainingRecord) -> list[object] | None:
    """The classes that occur. A few distinct numbers count as classes too."""
    assert training.sample_y is not None
    values = np.unique(training.sample_y)
    if training.labels is not None:
        return [training.labels[int(code)] for code in values]
    return list(values) if len(values) <= marks.MAX_CLASSES else None


def _explain_colours(figure: "StyledFigure", grid: list["Axes"], training: TrainingRecord) -> None:
    if training.sample_y is None:
        return
    if len(training.sample_rows) < training.n_rows:
        figure.add_note(f"A sample of {len(training.sample_rows):,} is coloured by outcome.")
    if _labels(training) is None:
        figure.add_colorbar(grid[0].collections[0], grid, "Outcome", extend="both")


class ColumnOptions(Options, frozen=True, kw_only=True):
    max_columns: _MaxColumns = 20


class ScreeningOptions(Options, frozen=True, kw_only=True):
    max_columns: _MaxColumns = 10


class LoadingsOptions(ColumnOptions, frozen=True, kw_only=True):
    components: Components = None
    grid: Annotated[
        Annotated[tuple[_Side, ...], Meta(min_length=2, max_length=2)] | None,
        Meta(description="Height and width of a map whose cells, row by row, are the columns."),
    ] = None
    origin: Annotated[
        Literal["upper", "lower"], Meta(description="Where the map's first row goes.")
    ] = "upper"


def _loadings(
    figure: "StyledFigure", subject: Subject[Projection], options: LoadingsOptions
) -> None:
    fit = subject.fit
    default = 2 if figure.is_narrow else 4 if options.grid else 3
    shown = chosen_components(options.components, fit.n_scores, default)
    loadings = (fit.loadings if isinstance(fit, SupervisedProjection) else fit.components)[shown]
    # A map would otherwise fade wherever the cells are small.
    loadings = fit.scaling.unweighted(loadings)
    loadings[:, fit.scaling.unused] = np.nan
    if fit.scaling.weights is not None:
        figure.add_note("Each loading is divided by the square root of its column's weight.")
    if options.grid:
        _maps(figure, subject, loadings, shown, options)
        return
    columns = _strongest(figure, subject, loadings, options.max_columns)
    grid = figure.panels(1, len(shown), height=70 + _ROW_HEIGHT * len(columns), sharey=True)
    reach = 1.1 * np.nanmax(np.abs(loadings)) or 1
    for index, values, axes in zip(shown, loadings[:, columns], grid, strict=True):
        values = np.nan_to_num(values)
        axes.barh(range(len(columns)), values, 0.7, color=np.where(values < 0, BLUE, VERMILION))
        axes.axvline(0, color=GREY, linewidth=0.8)
        axes.set(title=component_label(fit, index, "\n"), xlim=(-reach, reach), xlabel="Loading")
        axes.locator_params(
            axis="x", nbins=2 if len(shown) > 2 or figure.is_narrow else 4, symmetric=True
        )
        axes.spines["left"].set_visible(False)
        axes.tick_params(axis="y", length=0)
        figure.gridlines(axes)
    figure.label_rows(grid[0], subject.names(columns, figure.max_chars(0.55 - 0.06 * len(shown))))


def _maps(
    figure: "StyledFigure",
    subject: Subject[Projection],
    loadings: FloatArray,
    shown: list[int],
    options: LoadingsOptions,
) -> None:
    assert options.grid is not None
    height, width = options.grid
    if height * width != (count := subject.fit.n_features):
        raise bad_option("grid", list(options.grid), f"two sides whose product is {count}")
    across = min(len(shown), 2)
    down, shape = -(-len(shown) // across), float(np.clip(height / width, 0.35, 1.3))
    grid = figure.panels(down, across, height=down * (24 + min(340 / across * shape, 280)))
    reach = np.nanmax(np.abs(loadings)) or 1
    for axes in grid:
        axes.set_axis_off()
    for index, values, axes in zip(shown, loadings, grid, strict=False):
        image = axes.imshow(
            values.reshape(height, width),
            figure.diverging_colormap(),
            vmin=-reach,
            vmax=reach,
            origin=options.origin,
            interpolation="nearest" if max(height, width) <= 300 else "auto",
            aspect=shape * width / height,
        )
        axes.set(title=component_label(subject.fit, index), xticks=[], yticks=[])
        axes.set_axis_on()
        axes.spines[:].set_visible(True)
    figure.add_colorbar(image, grid, "Loading", shrink=0.85)
    figure.add_note(f"{subject.extent} on a grid of {height:,} by {width:,}.")
    if (scaling := subject.fit.scaling).unused.size:
        weightless = " or have no weight" if scaling.unused.size > scaling.empty.size else ""
        figure.add_note(f"Grey cells were never observed{weightless}.")


def _correlations(
    figure: "StyledFigure", subject: Subject[Projection], options: ColumnOptions
) -> None:
    every = subject.fit.training.correlations[: 4 if figure.is_narrow else 8]
    columns = _strongest(figure, subject, every, options.max_columns)
    table = every[:, columns].T
    (axes,) = figure.panels(height=max(110, 45 + 14 * len(columns)))
    edges = (np.arange(length + 1) - 0.5 for length in table.shape[::-1])
    cells = axes.pcolormesh(
        *edges,
        table,
        cmap=figure.diverging_colormap(),
        vmin=-1,
        vmax=1,
        edgecolors="white",
        linewidth=0.5,
    )
    for (row, column), value in np.ndenumerate(table):
        text = "–" if np.isnan(value) else f"{value:z.2f}".replace("-", "−")
        colour = "white" if value < -0.8 else "black" if value > 0.8 else INK
        axes.text(column, row, text, size=7, color=colour, ha="center", va="center_baseline")
    axes.set_xticks(range(len(every)), [str(index + 1) for index in range(len(every))])
    axes.set_xlabel("Component")
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    figure.label_rows(axes, subject.names(columns, figure.max_chars(0.55 - 0.03 * len(every))))
    if not figure.is_narrow:
        figure.add_colorbar(cells, [axes], "Correlation", ticks=[-1, -0.5, 0, 0.5, 1])
    if np.isnan(table).any():
        figure.add_note(f"A constant or empty {subject.column_word} has no correlation.")


def _strongest(
    figure: "StyledFigure", subject: Subject[Projection], values: FloatArray, max_columns: int
) -> IntArray:
    """Every column in its own order or, among many, each component's strongest in turn."""
    if (count := values.shape[1]) <= max_columns:
        return np.arange(count)
    ranked = np.argsort(-np.nan_to_num(np.abs(values), nan=-1), axis=1, kind="stable")[
        :, :max_columns
    ]
    component_of: dict[int, int] = {}
    for (_, component), column in np.ndenumerate(ranked.T):
        if len(component_of) < max_columns:
            component_of.setdefault(int(column), component)
    figure.add_note(f"{max_columns} of {subject.extent}: each component's strongest.")
    return np.array(sorted(component_of, key=component_of.__getitem__))


def _screening(
    figure: "StyledFigure", subject: Subject[SupervisedProjection], options: ScreeningOptions
) -> None:
    fit, scores = subject.fit, subject.fit.feature_scores
    assert scores is not None
    named = np.argsort(-scores, kind="stable")[: options.max_columns]
    heights = [130, max(_ROW_HEIGHT * len(named), 30)]
    every, top = figure.panels(2, height=sum(heights) + 70, height_ratios=heights)
    passed_over = np.delete(np.arange(len(scores)), np.union1d(fit.selected, fit.excluded))
    for label, columns, style in (
        ("Selected", fit.selected, {"color": VERMILION, "marker": "^", "zorder": 3}),
        ("Not selected", passed_over, {"color": PALE, "marker": "o"}),
        ("Excluded", fit.excluded, {"color": INK, "marker": "X"}),
    ):
        if columns.size:
            mark = marks.dots(every, columns.astype(np.float64), scores[columns], **style)
            figure.add_legend_entry(f"{label} ({len(columns):,})", mark)
            at = np.flatnonzero(np.isin(named, columns))
            top.hlines(at, 0, scores[named[at]], color=style["color"], linewidth=1)
            marks.dots(top, scores[named[at]], at.astype(np.float64), alpha=1, **style)
    every.set(xlabel="Term" if subject.has_terms else "Column", ylabel="Score")
    top.set(xlabel="Score", xlim=(0, None))
    figure.integer_ticks(every.xaxis, 3 if figure.is_narrow else 5)
    figure.label_rows(top, subject.names(named, figure.max_chars(0.44)))
    figure.gridlines(every)
    figure.gridlines(top, "x")
    figure.add_note("A score is an absolute correlation with the outcome.")
    figure.add_note(f"Above, all {subject.extent}; below, the highest.")
    if isinstance(fit, IspcaFit):
        figure.add_note("Later components screen anew, and may select columns that score low here.")


def _is_transposed(subject: Subject[Projection]) -> bool:
    """A dual PCA has a loading for each training row."""
    return not subject.fit.keeps_columns


def _gaps(figure: "StyledFigure", subject: Subject[GappyProjection], options: Options) -> None:
    fit, tiles = subject.fit, subject.fit.training.gap_map
    assert tiles is not None
    n_rows, n_columns = fit.training.n_rows, fit.n_features
    above, table = figure.panels(2, height=300, sharex=True, height_ratios=[1, 4])
    edges = np.linspace(0, n_columns, tiles.shape[1] + 1) - 0.5
    above.stairs(tiles.mean(axis=0), edges, fill=True, color=BLUE)
    above.set(ylabel="Missing", ylim=(0, None if fit.gap_share else 1))
    extent = -0.5, n_columns - 0.5, n_rows - 0.5, -0.5
    image = table.imshow(
        tiles, "viridis", vmin=0, vmax=1, aspect="auto", extent=extent, interpolation="none"
    )
    table.set(xlabel="Term" if subject.has_terms else "Column", ylabel="Row")
    figure.percent_ticks(above.yaxis)
    figure.integer_ticks(table.xaxis)
    figure.integer_ticks(table.yaxis)
    figure.gridlines(above)
    figure.add_note(
        f"{percent(fit.gap_share)} of the cells are missing, in {counted(n_rows, 'row')} "
        f"and {subject.extent}."
    )
    if subject.has_terms:
        figure.add_note(
            "Categories and dates come last, with their missing values already filled in."
        )
    if fit.scaling.empty.size:
        figure.add_note(f"Never observed: {counted(len(fit.scaling.empty), 'column')}.")
    if tiles.shape == (n_rows, n_columns):
        for label, share in (("Observed", 0.0), ("Missing", 1.0)):
            figure.add_legend_entry(
                label, table.plot([], [], "s", color=image.cmap(share), markersize=7)[0]
            )
    else:
        figure.add_colorbar(image, [table], "Missing in each tile", format="{x:.0%}")


def _dineof_convergence(
    figure: "StyledFigure", subject: Subject[DineofFit], options: Options
) -> None:
    errors, ranks = subject.fit.rms_trace, subject.fit.rank_trace
    error, rank = figure.panels(2, height=250, sharex=True, height_ratios=[5, 2])
    best = int(errors.argmin())
    error.plot(errors, color=BLUE, marker="o" if len(errors) <= 120 else "", markersize=3)
    (kept,) = error.plot(best, errors[best], "D", color=VERMILION, markersize=6)
    figure.add_legend_entry(f"Kept: rank {ranks[best]}, error {errors[best]:.3g}", kept)
    rank.plot(ranks, color=BLUE, drawstyle="steps-mid")
    error.set(ylabel="Error at the reference cells", ylim=(0, 1.08 * errors.max() or 1))
    rank.set(xlabel="Step", ylabel="Rank", ylim=(0.5, ranks.max() + 0.5))
    for axes in (error, rank):
        axes.axvline(best, color=INK, linestyle="--", linewidth=0.8, zorder=1)
        figure.gridlines(axes)
    figure.integer_ticks(rank.xaxis)
    figure.integer_ticks(rank.yaxis, 4)
    figure.align_ylabels()
    ending = "Converged after" if subject.fit.converged else "Stopped, still improving, after"
    figure.add_note(f"{ending} {counted(len(errors) - 1, 'step')}.")
    figure.add_note(
        "The error is a root mean square, in standard deviations of the observed cells."
    )


def _eof_convergence(figure: "StyledFigure", subject: Subject[EofFit], options: Options) -> None:
    left = 1 - np.r_[0, variance_shares(subject.fit).cumsum()].round(12)
    (axes,) = figure.panels(height=210)
    axes.plot(left, color=BLUE, marker="o" if len(left) <= 60 else "", markersize=4, clip_on=False)
    axes.set(xlabel="Patterns", ylabel="Variance left", ylim=(min(0, left.min()), 1.03))
    figure.percent_ticks(axes.yaxis)
    figure.integer_ticks(axes.xaxis)
    figure.gridlines(axes)
    figure.add_note("The total variance, less the eigenvalue of each pattern in turn.")
    if left.min() < 0:
        figure.add_note("With missing values, the eigenvalues can add up to more than the total.")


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
    Plot(
        "loadings",
        "Loadings",
        "Columns with large loadings make up a component, and those of opposite sign pull its "
        "score in opposite directions.",
        _loadings,
        of=Projection,
        shows_rows=_is_transposed,
        options=LoadingsOptions,
    ),
    Plot(
        "correlations",
        "Correlations with the components",
        "Each cell is a column's correlation with a component's scores; near 1 or −1, that "
        "component alone nearly gives the column.",
        _correlations,
        of=Projection,
        shows_rows=_is_transposed,
        options=ColumnOptions,
    ),
    Plot(
        "screening",
        "Screening of columns",
        "The higher a column's score, the more closely it follows the outcome; the supervised "
        "components are built from the selected columns.",
        _screening,
        of=SupervisedProjection,
        shows_rows=never,
        options=ScreeningOptions,
        when=lambda subject: subject.fit.feature_scores is not None,
    ),
    Plot(
        "gaps",
        "Missing training values",
        "Bright cells are missing; scattered ones are filled well, while whole stripes or "
        "blocks leave little to fill them from.",
        _gaps,
        of=GappyProjection,
        shows_rows=always,
    ),
    Plot(
        "convergence",
        "Convergence",
        "The error at cells that were set aside falls as the rank rises, and the step with the "
        "lowest error gives the model.",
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
