"""The `slice` plot: a chart's answer along a path through one training row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from msgspec import Meta

from chartwise.charts.fit import ChartFit
from chartwise.charts.view import spaced_rows
from chartwise.data.columns import Columns
from chartwise.data.levels import Levels
from chartwise.data.schema import ColumnType
from chartwise.errors import quoted
from chartwise.kinds.base import Fit
from chartwise.numerics.arrays import BoolArray, FloatArray, IntArray, Outputs
from chartwise.plots import marks
from chartwise.plots.base import Options, Plot, Subject, always, bad_option
from chartwise.plots.palette import (
    BLUE,
    COLOURS,
    DASHES,
    FAINT,
    GREY,
    INK,
    MARKERS,
    ORANGE,
    VERMILION,
)
from chartwise.plots.text import counted, display_name, display_names
from chartwise.plots.validation import monitored_class
from chartwise.preprocessing.encoder import CYCLES, Encoder, Rule
from chartwise.preprocessing.geometry import proportions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from chartwise.plots.figure import StyledFigure

_POINTS = 160
_MAX_CELLS = 2_000_000
_ROWS_TRIED = 12
_MAX_LEVELS = 20
_MIN_POINTS_PER_CYCLE = 6
_MAX_CLASSES, _MIN_PEAK = 5, 0.02
_MAX_RUG_ROWS, _RUG_HEIGHT = 400, 0.035


@dataclass(frozen=True)
class Variable:
    name: str
    columns: IntArray
    """The fit's columns that follow from it. A number or a date has its own value first."""
    encoder: Encoder | None = None
    """From a table of it alone to those columns. None if it is one of them as it stands."""
    type: ColumnType = "number"
    levels: Levels | None = None
    has_missing: bool = False

    def encode(self, values: FloatArray) -> FloatArray:
        return values[:, None] if self.encoder is None else self.encoder.encode(values[:, None])

    def decode(self, X: FloatArray) -> FloatArray:
        """A number's or a date's values in encoded rows. A missing one is as it was filled in."""
        shift, scale = (0, 1) if self.encoder is None else self.encoder.parameters[0]
        return X[:, self.columns[0]] / scale + shift

    @property
    def periods(self) -> list[float]:
        """Of the cycles that the model follows in a date, shortest first."""
        if self.encoder is None:
            return []
        return sorted(set(self.encoder.parameters[self.encoder.rules == Rule.CYCLE, 0].tolist()))


@dataclass(frozen=True)
class Variables:
    """The scores that reach a last step, if any, and then the user's columns if any of them do."""

    subject: Subject[Fit]
    listed: Columns
    sources: IntArray
    """The variable that each of the fit's columns follows from."""

    @classmethod
    def of(cls, subject: Subject[Fit]) -> Self:
        schema, encoder = subject.whole.schema, subject.whole.encoder
        count, n_scores = subject.fit.n_features, subject.n_passed
        if encoder is None or n_scores == count:
            return cls(subject, subject.model.contents.schema, np.arange(count))
        if not n_scores:
            return cls(subject, schema, encoder.sources)
        own = schema.names or (f"column {at}" for at in range(schema.count))
        names = (*(subject.model.features or ())[:n_scores], *own)
        sources = np.r_[np.arange(n_scores), n_scores + encoder.sources[n_scores - count :]]
        return cls(subject, Columns(len(names), names), sources)

    def find(self, option: str, given: int | str) -> Variable:
        """The one with this name, or else at this position."""
        count, names = self.listed.count, self.listed.names
        position = self.listed.position(given) if isinstance(given, str) else None
        if position is None:
            if not ((text := str(given)).isdecimal() and len(text) < 10 and int(text) < count):
                named = f"one of {quoted(names)}, or " if names else ""
                raise bad_option(option, given, f"{named}a position from 0 to {count - 1}")
            position = int(text)
        if position not in self.sources:
            raise bad_option(option, given, "another column, as the chart does not see that one")
        return self.at(position)

    def at(self, position: int) -> Variable:
        schema, encoder = self.subject.whole.schema, self.subject.whole.encoder
        name = self.listed.names[position] if self.listed.names else f"column {position}"
        columns = np.flatnonzero(self.sources == position)
        source = position - self.subject.n_passed
        if source < 0 or encoder is None or schema.types is None or schema.missing_shares is None:
            return Variable(name, columns)
        own = encoder.sources == source
        rules = encoder.rules[own], encoder.parameters[own], encoder.fills[own]
        return Variable(
            name,
            columns,
            Encoder(np.zeros(len(columns), np.int64), *rules, encoder.level_means),
            schema.types[source],
            schema.categories.get(source),
            bool(schema.missing_shares[source]),
        )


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
            description="The training row that fixes the other columns. By default a telling one."
        ),
    ] = None


@dataclass(frozen=True)
class Path:
    variables: tuple[Variable, ...]
    """The one that varies, or the two whose seam it crosses."""
    positions: FloatArray
    """Numbers, seconds, or the indices of levels."""
    queries: FloatArray
    """The row at each position."""
    through: int
    rows: IntArray
    row_positions: FloatArray
    """Where those training `rows` lie along it."""
    is_share: bool = False
    is_logarithmic: bool = False
    skipped_period: float | None = None
    """A date's longest cycle that is too quick to draw, so that each step is a multiple of it."""


def sampled_rows(fit: ChartFit) -> IntArray:
    """A seeded sample of the training rows, which is smaller for a wide table."""
    count = np.clip(_MAX_CELLS // fit.n_features, 50, 5000)
    return np.sort(np.random.default_rng(0).permutation(len(fit.X))[:count])


def training_row(fit: ChartFit, given: int) -> int:
    if given >= len(fit.X):
        raise bad_option("row", given, f"a training row from 0 to {len(fit.X) - 1}")
    return given


def choose_path(subject: Subject[ChartFit], options: SliceOptions) -> Path:
    fit, variables = subject.fit, Variables.of(subject)
    rows = sampled_rows(fit)
    through = None if options.row is None else training_row(fit, options.row)
    varied = None if options.column is None else variables.find("column", options.column)
    if options.seam is not None:
        other = variables.find("seam", options.seam)
        are_parts = varied is not None and _is_part(fit, varied) and _is_part(fit, other)
        if varied is None or not are_parts or varied.columns[0] == other.columns[0]:
            accepted = "it with another column, both of them parts of a composition"
            raise bad_option("seam", options.seam, accepted)
        return _across_seam(fit, rows, through, (varied, other))
    if varied is None and _follows_the_surface(fit):
        rows_on_face = np.bincount(fit.X[rows, : fit.n_parts].argmax(axis=1))
        faces = np.sort(np.argsort(-rows_on_face, kind="stable")[:2])
        # If nearly all rows lie on two faces, the seam between them is the best default.
        if np.count_nonzero(rows_on_face) > 1 and rows_on_face[faces].sum() >= 0.9 * len(rows):
            pair = tuple(map(variables.at, variables.sources[faces].tolist()))
            return _across_seam(fit, rows, through, pair)
    return _along(fit, rows, through, varied or _strongest(fit, rows, variables))


def _is_part(fit: ChartFit, variable: Variable) -> bool:
    return fit.is_compositional and bool(variable.columns[0] < fit.n_parts)


def _comparable(fit: ChartFit, X: FloatArray) -> FloatArray:
    """With any parts as proportions."""
    if not fit.is_compositional:
        return X
    return np.hstack([proportions(X[:, : fit.n_parts]), X[:, fit.n_parts :]])


def _follows_the_surface(fit: ChartFit) -> bool:
    members = (member for view in fit.views if view.space.on_surface for member in view.members)
    return sum(member.weight for member in members) >= 0.5


def _strongest(fit: ChartFit, rows: IntArray, variables: Variables) -> Variable:
    """The one that most moves the answers for some training rows, or else follows the outcome."""
    X, Y = fit.X[rows], fit.family.targets(fit.family.encode(fit.outcomes[rows]))
    explained = fit.predict(np.array(spaced_rows(X, 40)), frozenset({"explanation"}))["explanation"]
    names = fit.column_map.names if fit.column_map else fit.features or range(fit.n_features)
    position = {name: at for at, name in enumerate(names)}
    strength = np.zeros(len(names))
    for name, effect in zip(explained["columns"].flat, explained["effects"].flat, strict=True):
        if name is not None and np.isfinite(effect):
            strength[position[name]] += abs(effect)
    if strength.any():
        return variables.at(int(strength.argmax()))
    Z = _standardized(_comparable(fit, X))
    column = np.argmax(np.abs((Y - Y.mean(axis=0)).T @ Z).max(axis=0) + Z.any(axis=0))
    return variables.at(int(variables.sources[column]))


def _along(fit: ChartFit, rows: IntArray, through: int | None, varied: Variable) -> Path:
    n_parts, is_part = fit.n_parts, _is_part(fit, varied)
    is_share = is_part and n_parts > 1 and all(view.geometry.is_compositional for view in fit.views)
    X = _comparable(fit, fit.X[rows])
    is_logarithmic, skipped = False, None
    if levels := varied.levels:
        # An encoded row does not always tell its level, so none is placed along the path.
        values = np.empty(0)
        positions = np.arange(min(len(levels.public or levels.labels), _MAX_LEVELS), dtype=float)
    elif is_share:
        values = varied.decode(X)
        positions, is_logarithmic = _shares(values)
    else:
        values = varied.decode(fit.X[rows])
        positions, skipped = _without_aliasing(_spanning(values), varied.periods)
    # A composition needs a positive total.
    cells = varied.encode(positions.clip(1e-300) if is_part and not is_share else positions)

    def queries_through(row: int) -> FloatArray:
        queries = np.tile(fit.X[row], (len(positions), 1))
        if is_share:
            parts = queries[:, :n_parts]
            parts[:, varied.columns[0]] = 0
            if not parts.any():
                # A row of this part alone says nothing of the others, so they share evenly.
                parts[:, np.arange(n_parts) != varied.columns[0]] = 1
            parts[:] = proportions(parts) * (1 - positions[:, None])
        queries[:, varied.columns] = cells
        return queries

    if through is None:
        through = _informative_row(fit, _by_typicality(rows, X, n_parts), queries_through)
    queries, placed = queries_through(through), rows[: len(values)]
    return Path(
        (varied,), positions, queries, through, placed, values, is_share, is_logarithmic, skipped
    )


def _without_aliasing(
    positions: FloatArray, periods: list[float]
) -> tuple[FloatArray, float | None]:
    """Steps that cannot follow a cycle would draw a false one, so they skip it whole instead."""
    step, skipped = positions[1] - positions[0], None
    for period in periods:
        if period < _MIN_POINTS_PER_CYCLE * step and period < np.ptp(positions):
            step, skipped = period * np.ceil(step / period), period
    if skipped is None:
        return positions, None
    return np.arange(positions[0], positions[-1] + step / 2, step), skipped


def _shares(values: FloatArray) -> tuple[FloatArray, bool]:
    """Steps over these shares, and whether they are logarithmic."""
    present = values[values > 0]
    # Abundances span decades, and most of the change comes among the small ones.
    if present.size and 50 * np.quantile(present, 0.1) < present.max():
        return np.geomspace(np.quantile(present, 0.01), present.max(), _POINTS), True
    low, high = _spanning(values)[[0, -1]].clip(0, 1)
    return np.linspace(low, high, _POINTS), False


def _informative_row(
    fit: ChartFit, rows: IntArray, queries_through: Callable[[int], FloatArray]
) -> int:
    """An early row whose slice varies widely. A typical row is often deep within one class."""
    tried = rows[:: -(-len(rows) // _ROWS_TRIED)]
    paths = map(queries_through, tried)
    coarse = np.vstack([path[:: max((len(path) - 1) // 3, 1)] for path in paths])
    answers = _answers(fit.predict(coarse, frozenset()))
    answers = answers.reshape(len(tried), -1, answers.shape[1])
    swings = np.nan_to_num(np.fmax.reduce(answers, 1) - np.fmin.reduce(answers, 1)).max(axis=1)
    return int(tried[np.argmax(swings >= swings.max() / 2)])


def _across_seam(
    fit: ChartFit, rows: IntArray, through: int | None, pair: tuple[Variable, ...]
) -> Path:
    """The position is the second column less the first, in a row whose largest entry is 1."""
    first, second = (part.columns[0] for part in pair)
    parts = fit.X[:, : fit.n_parts]
    U = parts[rows] / parts[rows].max(axis=1, keepdims=True)
    on_faces = U[:, [first, second]].max(axis=1) == 1
    if through is None:
        among = on_faces if on_faces.any() else ~on_faces
        through = int(_by_typicality(rows[among], U[among], fit.n_parts)[0])
    values = U[on_faces, second] - U[on_faces, first]
    reach = np.abs(values).max(initial=0) or 1
    positions, top = np.linspace(-reach, reach, _POINTS), parts[through].max()
    queries = np.tile(fit.X[through], (_POINTS, 1))
    if (face := parts[through].argmax()) not in (first, second):
        queries[:, face] = queries[0, [first, second]].max()
    queries[:, first] = top * np.minimum(1 - positions, 1)
    queries[:, second] = top * np.minimum(1 + positions, 1)
    return Path(pair, positions, queries, through, rows[on_faces], values)


def _spanning(values: FloatArray) -> FloatArray:
    """Even steps over the values, short of any far outlier."""
    low, high = np.quantile(values, [0.005, 0.995], method="nearest")
    if low == high:
        low, high = values.min(), values.max()
    if high - low <= 1e-12 * abs(high):
        low, high = low - abs(low) / 2, high + (abs(high) / 2 or 1)
    return np.linspace(low, high, _POINTS)


def _by_typicality(rows: IntArray, X: FloatArray, n_parts: int) -> IntArray:
    """By distance from the middle. A row with a single entry would leave nothing to hold fixed."""
    distances = np.abs(_standardized(X - np.median(X, axis=0), center=False)).sum(axis=1)
    ranked: IntArray = rows[np.lexsort([distances, np.count_nonzero(X[:, :n_parts], axis=1) < 2])]
    return ranked


def _standardized(X: FloatArray, *, center: bool = True) -> FloatArray:
    deviation = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 0)
    Z: FloatArray = (X - center * X.mean(axis=0)) / np.where(deviation > 0, deviation, np.inf)
    return Z


def _answers(reply: Outputs) -> FloatArray:
    """A column for each class, or one for a number."""
    return np.asarray(
        reply["probabilities"] if "classes" in reply else reply["prediction"][:, None]
    )


@dataclass(frozen=True)
class Series:
    """One class's probability along the path, or the prediction."""

    label: str
    values: FloatArray
    has_interval: BoolArray
    """Where the reply's interval speaks of it."""
    colour: str = BLUE
    code: int | None = None
    """The index of one of many classes."""


def _series(figure: "StyledFigure", fit: ChartFit, reply: Outputs) -> list[Series]:
    """Of many classes, those that come highest anywhere along the path."""
    answers = _answers(reply)
    everywhere = np.ones(len(answers), np.bool_)
    if fit.classes is None:
        return [Series("Prediction", answers[:, 0], everywhere)]
    if len(labels := fit.classes.labels) == 2:
        return [Series("Probability", answers[:, int(fit.classes.positive_index != 0)], everywhere)]
    peaks, top = np.nan_to_num(answers).max(axis=0), answers.argmax(axis=1)
    count = np.clip(np.count_nonzero(peaks >= _MIN_PEAK), 3, _MAX_CLASSES)
    codes = np.sort(np.argsort(-peaks, kind="stable")[:count]).tolist()
    if count < len(labels):
        figure.add_note(f"The likeliest {count} of {len(labels):,} classes.")
    figure.add_note("The interval is that of the top class.")
    names = marks.class_names(labels[code] for code in codes)
    series = [
        Series(name, answers[:, code], top == code, colour, code)
        for name, code, colour in zip(names, codes, COLOURS, strict=False)
    ]
    if np.delete(peaks, codes).max(initial=0) >= _MIN_PEAK:
        rest = np.delete(answers, codes, axis=1).max(axis=1)
        series.append(Series("Likeliest other", rest, ~np.isin(top, codes), GREY))
    return series


def _slice(figure: "StyledFigure", subject: Subject[ChartFit], options: SliceOptions) -> None:
    fit, path = subject.fit, choose_path(subject, options)
    reply = subject.model.predict(path.queries, include=["interval"])
    series, label = _series(figure, fit, reply), "Outcome"
    if fit.classes:
        label = "Probability" if series[1:] else f"Probability of {monitored_class(subject)}"
    if path.variables[0].levels:
        _points(figure, path, series, reply).set_xlabel(label)
    else:
        _curve(figure, fit, path, series, reply).set_ylabel(label)
    held = "columns keep their proportions" if path.is_share else "columns stay as"
    if path.is_share and fit.n_parts < fit.n_features:
        held = "parts keep their proportions, and the covariates their values,"
    figure.add_note(f"The other {held} in training row {path.through:,}.")


def _add_entries(
    figure: "StyledFigure", series: list[Series], reply: Outputs, drawn: list[tuple[object, object]]
) -> None:
    """`drawn` has the marks of each series and of its interval."""
    if np.isfinite(series[0].values).any():
        for each, (mark, _) in zip(series, drawn, strict=True):
            figure.add_legend_entry(each.label, mark)
        interval = "95% interval" if "classes" in reply else "95% prediction interval"
        figure.add_legend_entry(interval, drawn[0][1])


def _points(figure: "StyledFigure", path: Path, series: list[Series], reply: Outputs) -> "Axes":
    """A category has no order, so its levels are not joined."""
    (varied,), at = path.variables, path.positions
    assert varied.levels is not None
    labels = varied.levels.labels
    (axes,) = figure.panels(height=max(110, 50 + 16 * len(at)))
    drawn: list[tuple[object, object]] = []
    for each, marker in zip(series, MARKERS, strict=False):
        colour = each.colour
        (dots,) = axes.plot(each.values, at, marker, color=colour, markersize=5)
        low, high = np.where(each.has_interval, [reply["lower"], reply["upper"]], np.nan)
        drawn.append((dots, axes.hlines(at, low, high, color=colour, alpha=0.35, linewidth=3)))
    _add_entries(figure, series, reply, drawn)
    p = np.max([each.values for each in series], axis=0)
    _mark_unreliable(figure, axes, axes.axhspan, (p, at), np.r_[at - 0.5, at[-1] + 0.5], p, reply)
    figure.label_rows(axes, display_names(labels[: len(at)], figure.max_chars(0.36)))
    axes.set_title(display_name(varied.name, figure.max_chars(0.55)))
    if "classes" in reply:
        axes.set_xlim(-0.02, 1.02)
    else:
        axes.locator_params(axis="x", nbins=4 if figure.is_narrow else 6)
    figure.gridlines(axes, "x")
    if len(at) < len(labels):
        figure.add_note(f"The most frequent {len(at)} of {counted(len(labels), 'level')}.")
    return axes


def _curve(
    figure: "StyledFigure", fit: ChartFit, path: Path, series: list[Series], reply: Outputs
) -> "Axes":
    varied = path.variables[0]
    unit = CYCLES["day"] if varied.type == "date" else 1
    x = path.positions / unit
    (axes,) = figure.panels(height=250)
    drawn: list[tuple[object, object]] = []
    for each, dashes in zip(series, 2 * DASHES, strict=False):
        colour = each.colour
        (line,) = axes.plot(x, each.values, color=colour, linestyle=dashes, linewidth=1.8)
        bounds = reply["lower"], reply["upper"], each.has_interval.tolist()
        drawn.append((line, axes.fill_between(x, *bounds, color=colour, alpha=0.16, linewidth=0)))
    _add_entries(figure, series, reply, drawn)
    p = np.max([each.values for each in series], axis=0)
    edges = np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]]
    _mark_unreliable(figure, axes, axes.axvspan, (x, p), edges, p, reply)
    _training_outcomes(figure, axes, fit, series, path.rows, path.row_positions / unit)
    if varied.type == "date":
        figure.date_ticks(axes.xaxis)
    elif path.is_logarithmic:
        figure.log_scale(axes, "x")
    elif figure.is_narrow:
        axes.locator_params(axis="x", nbins=5)
    if path.is_share:
        figure.percent_ticks(axes.xaxis)
    if len(path.variables) == 2:
        left, right = display_names((part.name for part in path.variables), figure.max_chars(0.36))
        axes.axvline(0, color=GREY, linewidth=0.8, linestyle="--")
        axes.set_title(f"← {left}", loc="left", size=8, color=INK)
        axes.set_title(f"{right} →", loc="right", size=8, color=INK)
        axes.set_xlabel("Distance from the seam")
        figure.add_note("Each arrow points to where that column is largest.")
    else:
        name = display_name(varied.name, figure.max_chars(0.62))
        axes.set_xlabel(f"Share of {name}" if path.is_share else name)
    axes.set_xlim(x[0], x[-1])
    figure.gridlines(axes)
    for cycle, period in CYCLES.items():
        if period == path.skipped_period:
            figure.add_note(f"Steps are whole {cycle}s, which hides the cycle within a {cycle}.")
    if varied.has_missing:
        figure.add_note("Training rows that lack the value lie where it was filled in.")
    return axes


def _mark_unreliable(
    figure: "StyledFigure",
    axes: "Axes",
    span: Callable[..., object],
    points: tuple[FloatArray, FloatArray],
    edges: FloatArray,
    p: FloatArray,
    reply: Outputs,
) -> None:
    """`span` shades the background between two of the `edges`, which lie around the points."""
    if (constant := reply["diagnostics"]["fallback"] & ~np.isnan(p)).any():
        x, y = (each[constant] for each in points)
        (crosses,) = axes.plot(x, y, "x", color=VERMILION, ms=3.5, mew=0.8)
        figure.add_legend_entry("Fallback", crosses)

    def shade(where: BoolArray, label: str, **style: Any) -> None:
        for start, stop in np.flatnonzero(np.diff(np.r_[False, where, False])).reshape(-1, 2):
            figure.add_legend_entry(
                label, span(edges[start], edges[stop], linewidth=0, zorder=0, **style)
            )

    shade(reply["diagnostics"]["out_of_support"], "Out of support", color=FAINT)
    shade(np.isnan(p), "Abstains", fill=False, hatch="///", edgecolor=ORANGE)


def _training_outcomes(
    figure: "StyledFigure",
    axes: "Axes",
    fit: ChartFit,
    series: list[Series],
    rows: IntArray,
    x: FloatArray,
) -> None:
    """Mark some of these rows, and fit the vertical axis to them."""
    drawn = np.random.default_rng(0).permutation(len(rows))[:_MAX_RUG_ROWS]
    x, y = x[drawn], fit.outcomes[rows[drawn]]
    tick: dict[str, Any] = {"marker": "|", "linestyle": "none", "markersize": 5, "mew": 0.6}
    if fit.classes is None:
        # A far outlier would flatten the curve.
        low, high = np.quantile(fit.outcomes, [0.01, 0.99], method="nearest")
        near = np.abs(y - (low + high) / 2) <= high - low
        mark = marks.dots(axes, x[near], y[near], color=GREY, alpha=0.3, markersize=2.8, zorder=1)
    elif len(series) == 1:
        heights = 1 - y if fit.classes.positive_index == 0 else y
        (mark,) = axes.plot(x, 1.06 * heights - 0.03, color=GREY, **tick)
        axes.set_ylim(-0.06, 1.06)
    else:
        named = [each for each in series if each.code is not None]
        heights = -0.02 - _RUG_HEIGHT * np.arange(1, len(named) + 1)
        for each, height in zip(named, heights, strict=True):
            own = x[y == each.code]
            axes.plot(own, np.full(len(own), height), color=each.colour, **tick)
        (mark,) = axes.plot([], [], color=GREY, **tick)
        axes.set(ylim=(heights[-1] - _RUG_HEIGHT, 1.03), yticks=np.linspace(0, 1, 6))
    figure.add_legend_entry("Training outcomes", mark)


def _plot(answer: str, has_classes: bool) -> Plot:
    return Plot(
        "slice",
        f"Slice of the {answer}",
        f"This is the {answer} as one column changes or a seam is crossed, with the rest fixed; "
        "trust it less where the interval is wide, the background is grey or crosses mark a "
        "fallback.",
        _slice,
        of=ChartFit,
        shows_rows=always,
        options=SliceOptions,
        when=lambda subject: bool(subject.fit.classes) == has_classes,
    )


PLOTS = _plot("probability", True), _plot("prediction", False)
