"""Paths through a chart's training rows, along which a slice is drawn."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from chartwise.charts.fit import ChartFit
from chartwise.charts.view import spaced_rows
from chartwise.numerics.arrays import FloatArray, IntArray
from chartwise.plots.plot import Options, Subject, bad_option
from chartwise.plots.variables import Variable, Variables
from chartwise.preprocessing.geometry import proportions

_POINTS = 160
_MAX_CELLS = 2_000_000
_ROWS_TRIED = 12
_MAX_LEVELS = 20
_MIN_POINTS_PER_CYCLE = 6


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


def some_rows(fit: ChartFit) -> IntArray:
    """A seeded sample of the training rows, which is smaller for a wide table."""
    count = np.clip(_MAX_CELLS // fit.n_features, 50, 5000)
    return np.sort(np.random.default_rng(0).permutation(len(fit.X))[:count])


def training_row(fit: ChartFit, given: int) -> int:
    if given >= len(fit.X):
        raise bad_option("row", given, f"a training row from 0 to {len(fit.X) - 1}")
    return given


def choose_path(subject: Subject[ChartFit], options: SliceOptions) -> Path:
    fit, variables = subject.fit, Variables.of(subject)
    rows = some_rows(fit)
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
        # Where the rows have one seam between them, that is the story.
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
    """The one that most moves the log odds of some training rows, or else follows the outcome."""
    X, y = fit.X[rows], fit.outcomes[rows]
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
    column = np.argmax(np.abs((y - y.mean()) @ Z) + Z.any(axis=0))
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
        through = _telling(fit, _most_typical_first(rows, X, n_parts), queries_through)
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


def _telling(fit: ChartFit, rows: IntArray, queries_through: Callable[[int], FloatArray]) -> int:
    """An early row on whose slice much happens. A typical row is often deep within one class."""
    tried = rows[:: -(-len(rows) // _ROWS_TRIED)]
    paths = map(queries_through, tried)
    coarse = np.vstack([path[:: max((len(path) - 1) // 3, 1)] for path in paths])
    p = fit.predict(coarse, frozenset())["probabilities"][:, 0].reshape(len(tried), -1)
    swings = np.nan_to_num(np.fmax.reduce(p, axis=1) - np.fmin.reduce(p, axis=1))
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
        through = int(_most_typical_first(rows[among], U[among], fit.n_parts)[0])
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


def _most_typical_first(rows: IntArray, X: FloatArray, n_parts: int) -> IntArray:
    """By distance from the middle. A row with a single entry would leave nothing to hold fixed."""
    distances = np.abs(_standardized(X - np.median(X, axis=0), center=False)).sum(axis=1)
    ranked: IntArray = rows[np.lexsort([distances, np.count_nonzero(X[:, :n_parts], axis=1) < 2])]
    return ranked


def _standardized(X: FloatArray, *, center: bool = True) -> FloatArray:
    deviation = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 0)
    Z: FloatArray = (X - center * X.mean(axis=0)) / np.where(deviation > 0, deviation, np.inf)
    return Z
