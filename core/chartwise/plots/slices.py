"""A chart's probability along a path through one training row: `slice`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from msgspec import Meta

from chartwise.arrays import BoolArray, FloatArray, IntArray
from chartwise.charts.fit import ChartFit
from chartwise.charts.view import spaced_rows
from chartwise.geometry import proportions
from chartwise.plots.palette import BLUE, FAINT, GREY, INK, ORANGE, VERMILION
from chartwise.plots.plot import Options, Plot, Subject, always, bad_option
from chartwise.plots.text import ALONG_AXIS
from chartwise.plots.validation import monitored_class

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from chartwise.plots.sheet import Sheet

_POINTS = 160
_MOST_CELLS = 2_000_000
_MOST_RUG_ROWS = 400


class SliceOptions(Options, frozen=True, kw_only=True):
    column: Annotated[
        str | int | None,
        Meta(description="The column to vary, by name or position. By default the strongest."),
    ] = None
    seam: Annotated[
        str | int | None,
        Meta(description="For compositions: walk from the face of `column` to this column's."),
    ] = None
    row: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        Meta(
            description="The training row that fixes the other columns. By default a typical one."
        ),
    ] = None


@dataclass(frozen=True)
class Path:
    label: str
    positions: FloatArray
    queries: FloatArray
    """The row at each position."""
    through: int
    rows: IntArray
    row_positions: FloatArray
    """Where those training `rows` lie along it."""
    is_share: bool = False
    is_logarithmic: bool = False
    seam: tuple[str, ...] = ()
    """The names of the two faces."""


def some_rows(fit: ChartFit) -> IntArray:
    """A seeded sample of the training rows, which is smaller for a wide table."""
    count = np.clip(_MOST_CELLS // fit.n_features, 50, 5000)
    return np.sort(np.random.default_rng(0).permutation(len(fit.X))[:count])


def training_row(fit: ChartFit, given: int) -> int:
    if given >= len(fit.X):
        raise bad_option("row", given, f"a training row from 0 to {len(fit.X) - 1}")
    return given


def _slice(sheet: "Sheet", subject: Subject[ChartFit], options: SliceOptions) -> None:
    path, classes = _path(subject, options), subject.fit.classes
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
    if path.is_share:
        sheet.percentages(axes.xaxis)
    if path.seam:
        axes.axvline(0, color=GREY, linewidth=0.8, linestyle="--")
        axes.set_title(f"← {path.seam[0]} is largest", loc="left", size=8, color=INK)
        axes.set_title(f"{path.seam[1]} is largest →", loc="right", size=8, color=INK)
    axes.set(xlabel=path.label, ylabel=f"Probability of {monitored_class(subject)}")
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


def _path(subject: Subject[ChartFit], options: SliceOptions) -> Path:
    fit = subject.fit
    rows = some_rows(fit)
    through = None if options.row is None else training_row(fit, options.row)
    column = None if options.column is None else subject.column("column", options.column)
    if options.seam is not None:
        other = subject.column("seam", options.seam)
        if not fit.is_compositional or column in (None, other):
            raise bad_option("seam", options.seam, "it with another column, on compositions only")
        assert column is not None
        return _across_seam(subject, rows, through, column, other)
    if column is None and _follows_the_surface(fit):
        rows_on_face = np.bincount(fit.X[rows].argmax(axis=1))
        faces = np.sort(np.argsort(-rows_on_face, kind="stable")[:2])
        # Where the rows have one seam between them, that is the story.
        if np.count_nonzero(rows_on_face) > 1 and rows_on_face[faces].sum() >= 0.9 * len(rows):
            return _across_seam(subject, rows, through, *faces.tolist())
    if column is None:
        column = _strongest_column(subject, rows)
    return _along_column(subject, rows, through, column)


def _follows_the_surface(fit: ChartFit) -> bool:
    members = (member for view in fit.views if view.space.on_surface for member in view.members)
    return sum(member.weight for member in members) >= 0.5


def _strongest_column(subject: Subject[ChartFit], rows: IntArray) -> int:
    """The one that most moves the log odds of some training rows, or else follows the outcome."""
    fit = subject.fit
    X, y = fit.X[rows], fit.outcomes[rows]
    explained = fit.predict(np.array(spaced_rows(X, 40)), frozenset({"explanation"}))["explanation"]
    position = {name: at for at, name in enumerate(fit.features or range(fit.n_features))}
    strength = np.zeros(fit.n_features)
    for name, effect in zip(explained["columns"].flat, explained["effects"].flat, strict=True):
        if name is not None and np.isfinite(effect):
            strength[position[name]] += abs(effect)
    if not strength.any():
        Z = _standardized(proportions(X) if fit.is_compositional else X)
        strength = np.abs((y - y.mean()) @ Z) + Z.any(axis=0)
    return int(strength.argmax())


def _along_column(
    subject: Subject[ChartFit], rows: IntArray, through: int | None, column: int
) -> Path:
    fit, (name,) = subject.fit, subject.names([column], ALONG_AXIS)
    is_share = all(view.geometry.is_compositional for view in fit.views) and fit.n_features > 1
    X = proportions(fit.X[rows]) if is_share else fit.X[rows]
    through = _typical(rows, X) if through is None else through
    values, queries = X[:, column], np.tile(fit.X[through], (_POINTS, 1))
    positions = _spanning(values)
    if not is_share:
        # A composition needs a positive total.
        queries[:, column] = positions.clip(1e-300 if fit.is_compositional else -np.inf)
        return Path(name, positions, queries, through, rows, values)

    present = values[values > 0]
    # Abundances span decades, and most of the change comes among the small ones.
    is_logarithmic = present.size > 0 and 50 * np.quantile(present, 0.1) < present.max()
    if is_logarithmic:
        positions = np.geomspace(np.quantile(present, 0.01), present.max(), _POINTS)
    elif positions[0] < 0 or positions[-1] > 1:
        positions = np.linspace(max(positions[0], 0), min(positions[-1], 1), _POINTS)
    queries[:, column] = 0
    if not queries.any():
        # A row of this column alone says nothing of the others, so they share evenly.
        queries[:, np.arange(fit.n_features) != column] = 1
    queries = proportions(queries) * (1 - positions[:, None])
    queries[:, column] = positions
    label = f"Share of {name}"
    return Path(label, positions, queries, through, rows, values, True, bool(is_logarithmic))


def _across_seam(
    subject: Subject[ChartFit], rows: IntArray, through: int | None, first: int, second: int
) -> Path:
    """The position is the second column less the first, in a row whose largest entry is 1."""
    fit = subject.fit
    U = fit.X[rows] / fit.X[rows].max(axis=1, keepdims=True)
    on_faces = U[:, [first, second]].max(axis=1) == 1
    if through is None:
        through = _typical(rows[on_faces], U[on_faces]) if on_faces.any() else _typical(rows, U)
    values = U[on_faces, second] - U[on_faces, first]
    reach = np.abs(values).max(initial=0) or 1
    positions, top = np.linspace(-reach, reach, _POINTS), fit.X[through].max()
    queries = np.tile(fit.X[through], (_POINTS, 1))
    if (face := queries[0].argmax()) not in (first, second):
        queries[:, face] = queries[0, [first, second]].max()
    queries[:, first] = top * np.minimum(1 - positions, 1)
    queries[:, second] = top * np.minimum(1 + positions, 1)
    label, names = "Distance from the seam", tuple(subject.names([first, second]))
    return Path(label, positions, queries, through, rows[on_faces], values, seam=names)


def _spanning(values: FloatArray) -> FloatArray:
    """Even steps over the values, short of any far outlier."""
    low, high = np.quantile(values, [0.005, 0.995], method="nearest")
    if low == high:
        low, high = values.min(), values.max()
    if high - low <= 1e-12 * abs(high):
        low, high = low - abs(low) / 2, high + (abs(high) / 2 or 1)
    return np.linspace(low, high, _POINTS)


def _typical(rows: IntArray, X: FloatArray) -> int:
    """The row nearest the middle. One with a single entry would leave nothing to hold fixed."""
    distances = np.abs(_standardized(X - np.median(X, axis=0), center=False)).sum(axis=1)
    return int(rows[np.lexsort([distances, np.count_nonzero(X, axis=1) < 2])[0]])


def _standardized(X: FloatArray, *, center: bool = True) -> FloatArray:
    deviation = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 0)
    Z: FloatArray = (X - center * X.mean(axis=0)) / np.where(deviation > 0, deviation, np.inf)
    return Z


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
