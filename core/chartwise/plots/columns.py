"""What a projection makes of each column: `loadings`, `correlations` and `screening`."""

from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from msgspec import Meta

from chartwise.numerics.arrays import FloatArray, IntArray
from chartwise.plots import marks
from chartwise.plots.palette import BLUE, GREY, INK, PALE, VERMILION
from chartwise.plots.plot import Options, Plot, Subject, bad_option, chosen_components, never
from chartwise.plots.scores import Components, component_label
from chartwise.projections.base import Projection
from chartwise.projections.ispca import IspcaFit
from chartwise.projections.supervised import SupervisedProjection

if TYPE_CHECKING:
    from chartwise.plots.sheet import Sheet

_ROW_HEIGHT = 12.5
_Side = Annotated[int, Meta(ge=1)]
_MostColumns = Annotated[
    int, Meta(ge=1, le=60, description="How many of the strongest columns to name.")
]


class ColumnOptions(Options, frozen=True, kw_only=True):
    max_columns: _MostColumns = 20


class ScreeningOptions(Options, frozen=True, kw_only=True):
    max_columns: _MostColumns = 10


class LoadingsOptions(ColumnOptions, frozen=True, kw_only=True):
    components: Components = None
    grid: Annotated[
        Annotated[tuple[_Side, ...], Meta(min_length=2, max_length=2)] | None,
        Meta(description="Height and width of a map whose cells, row by row, are the columns."),
    ] = None
    origin: Annotated[
        Literal["upper", "lower"], Meta(description="Where the map's first row goes.")
    ] = "upper"


def _loadings(sheet: "Sheet", subject: Subject[Projection], options: LoadingsOptions) -> None:
    fit = subject.fit
    usual = 2 if sheet.is_narrow else 4 if options.grid else 3
    shown = chosen_components(options.components, fit.n_scores, usual)
    loadings = (fit.loadings if isinstance(fit, SupervisedProjection) else fit.components)[shown]
    loadings[:, fit.scaling.empty] = np.nan
    if options.grid:
        _maps(sheet, subject, loadings, shown, options)
        return
    columns = _strongest(sheet, subject, loadings, options.max_columns)
    grid = sheet.panels(1, len(shown), height=70 + _ROW_HEIGHT * len(columns), sharey=True)
    reach = 1.1 * np.nanmax(np.abs(loadings)) or 1
    for index, values, axes in zip(shown, loadings[:, columns], grid, strict=True):
        values = np.nan_to_num(values)
        axes.barh(range(len(columns)), values, 0.7, color=np.where(values < 0, BLUE, VERMILION))
        axes.axvline(0, color=GREY, linewidth=0.8)
        axes.set(title=component_label(fit, index, "\n"), xlim=(-reach, reach), xlabel="Loading")
        axes.locator_params(
            axis="x", nbins=2 if len(shown) > 2 or sheet.is_narrow else 4, symmetric=True
        )
        axes.spines["left"].set_visible(False)
        axes.tick_params(axis="y", length=0)
        sheet.rule(axes)
    sheet.name_rows(grid[0], subject.names(columns, sheet.room(0.55 - 0.06 * len(shown))))


def _maps(
    sheet: "Sheet",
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
    grid = sheet.panels(down, across, height=down * (24 + min(340 / across * shape, 280)))
    reach = np.nanmax(np.abs(loadings)) or 1
    for axes in grid:
        axes.set_axis_off()
    for index, values, axes in zip(shown, loadings, grid, strict=False):
        image = axes.imshow(
            values.reshape(height, width),
            sheet.diverging(),
            vmin=-reach,
            vmax=reach,
            origin=options.origin,
            interpolation="nearest" if max(height, width) <= 300 else "auto",
            aspect=shape * width / height,
        )
        axes.set(title=component_label(subject.fit, index), xticks=[], yticks=[])
        axes.set_axis_on()
        axes.spines[:].set_visible(True)
    sheet.colour_scale(image, grid, "Loading", shrink=0.85)
    sheet.note(f"{subject.extent} on a grid of {height:,} by {width:,}.")
    if subject.fit.scaling.empty.size:
        sheet.note("Grey cells were never observed.")


def _correlations(sheet: "Sheet", subject: Subject[Projection], options: ColumnOptions) -> None:
    every = subject.fit.training.correlations[: 4 if sheet.is_narrow else 8]
    columns = _strongest(sheet, subject, every, options.max_columns)
    table = every[:, columns].T
    (axes,) = sheet.panels(height=max(110, 45 + 14 * len(columns)))
    edges = (np.arange(length + 1) - 0.5 for length in table.shape[::-1])
    cells = axes.pcolormesh(
        *edges, table, cmap=sheet.diverging(), vmin=-1, vmax=1, edgecolors="white", linewidth=0.5
    )
    for (row, column), value in np.ndenumerate(table):
        text = "–" if np.isnan(value) else f"{value:z.2f}".replace("-", "−")
        colour = "white" if value < -0.8 else "black" if value > 0.8 else INK
        axes.text(column, row, text, size=7, color=colour, ha="center", va="center_baseline")
    axes.set_xticks(range(len(every)), [str(index + 1) for index in range(len(every))])
    axes.set_xlabel("Component")
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    sheet.name_rows(axes, subject.names(columns, sheet.room(0.55 - 0.03 * len(every))))
    if not sheet.is_narrow:
        sheet.colour_scale(cells, [axes], "Correlation", ticks=[-1, -0.5, 0, 0.5, 1])
    if np.isnan(table).any():
        sheet.note(f"A constant or empty {subject.column_word} has no correlation.")


def _strongest(
    sheet: "Sheet", subject: Subject[Projection], values: FloatArray, most: int
) -> IntArray:
    """Every column in its own order or, among many, each component's strongest in turn."""
    if (count := values.shape[1]) <= most:
        return np.arange(count)
    ranked = np.argsort(-np.nan_to_num(np.abs(values), nan=-1), axis=1, kind="stable")[:, :most]
    component_of: dict[int, int] = {}
    for (_, component), column in np.ndenumerate(ranked.T):
        if len(component_of) < most:
            component_of.setdefault(int(column), component)
    sheet.note(f"{most} of {subject.extent}: each component's strongest.")
    return np.array(sorted(component_of, key=component_of.__getitem__))


def _screening(
    sheet: "Sheet", subject: Subject[SupervisedProjection], options: ScreeningOptions
) -> None:
    fit, scores = subject.fit, subject.fit.feature_scores
    assert scores is not None
    named = np.argsort(-scores, kind="stable")[: options.max_columns]
    heights = [130, max(_ROW_HEIGHT * len(named), 30)]
    every, top = sheet.panels(2, height=sum(heights) + 70, height_ratios=heights)
    passed_over = np.delete(np.arange(len(scores)), np.union1d(fit.selected, fit.excluded))
    for label, columns, style in (
        ("Selected", fit.selected, {"color": VERMILION, "marker": "^", "zorder": 3}),
        ("Not selected", passed_over, {"color": PALE, "marker": "o"}),
        ("Excluded", fit.excluded, {"color": INK, "marker": "X"}),
    ):
        if columns.size:
            mark = marks.dots(every, columns.astype(np.float64), scores[columns], **style)
            sheet.key(f"{label} ({len(columns):,})", mark)
            at = np.flatnonzero(np.isin(named, columns))
            top.hlines(at, 0, scores[named[at]], color=style["color"], linewidth=1)
            marks.dots(top, scores[named[at]], at.astype(np.float64), alpha=1, **style)
    every.set(xlabel="Term" if subject.has_terms else "Column", ylabel="Score")
    top.set(xlabel="Score", xlim=(0, None))
    sheet.whole_numbers(every.xaxis, 3 if sheet.is_narrow else 5)
    sheet.name_rows(top, subject.names(named, sheet.room(0.44)))
    sheet.rule(every)
    sheet.rule(top, "x")
    sheet.note("A score is an absolute correlation with the outcome.")
    sheet.note(f"Above, all {subject.extent}; below, the highest.")
    if isinstance(fit, IspcaFit):
        sheet.note("Later components screen anew, and may select columns that score low here.")


def _is_transposed(subject: Subject[Projection]) -> bool:
    """A dual PCA has a loading for each training row."""
    return not subject.fit.keeps_columns


PLOTS = (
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
)
