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
from chartwise.preprocessing.geometry import proportions

_POINTS = 160
_MOST_CELLS = 2_000_000
_ROWS_TRIED = 12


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
    columns: tuple[int, ...]
    """The one that varies, or the two whose seam it crosses."""
    positions: FloatArray
    queries: FloatArray
    """The row at each position."""
    through: int
    rows: IntArray
    row_positions: FloatArray
    """Where those training `rows` lie along it."""
    is_share: bool = False
    is_logarithmic: bool = False


def some_rows(fit: ChartFit) -> IntArray:
    """A seeded sample of the training rows, which is smaller for a wide table."""
    count = np.clip(_MOST_CELLS // fit.n_features, 50, 5000)
    return np.sort(np.random.default_rng(0).permutation(len(fit.X))[:count])


def training_row(fit: ChartFit, given: int) -> int:
    if given >= len(fit.X):
        raise bad_option("row", given, f"a training row from 0 to {len(fit.X) - 1}")
    return given


def choose_path(subject: Subject[ChartFit], options: SliceOptions) -> Path:
    fit = subject.fit
    rows = some_rows(fit)
    through = None if options.row is None else training_row(fit, options.row)
    column = None if options.column is None else subject.column("column", options.column)
    if options.seam is not None:
        other = subject.column("seam", options.seam)
        if not fit.is_compositional or column in (None, other):
            raise bad_option("seam", options.seam, "it with another column, on compositions only")
        assert column is not None
        return _across_seam(fit, rows, through, column, other)
    if column is None and _follows_the_surface(fit):
        rows_on_face = np.bincount(fit.X[rows].argmax(axis=1))
        faces = np.sort(np.argsort(-rows_on_face, kind="stable")[:2])
        # Where the rows have one seam between them, that is the story.
        if np.count_nonzero(rows_on_face) > 1 and rows_on_face[faces].sum() >= 0.9 * len(rows):
            return _across_seam(fit, rows, through, *faces.tolist())
    if column is None:
        column = _strongest_column(fit, rows)
    return _along_column(fit, rows, through, column)


def _follows_the_surface(fit: ChartFit) -> bool:
    members = (member for view in fit.views if view.space.on_surface for member in view.members)
    return sum(member.weight for member in members) >= 0.5


def _strongest_column(fit: ChartFit, rows: IntArray) -> int:
    """The one that most moves the log odds of some training rows, or else follows the outcome."""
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


def _along_column(fit: ChartFit, rows: IntArray, through: int | None, column: int) -> Path:
    is_share = all(view.geometry.is_compositional for view in fit.views) and fit.n_features > 1
    X = proportions(fit.X[rows]) if is_share else fit.X[rows]
    values = X[:, column]
    positions, is_logarithmic = _shares(values) if is_share else (_spanning(values), False)

    def queries_through(row: int) -> FloatArray:
        queries = np.tile(fit.X[row], (_POINTS, 1))
        if not is_share:
            # A composition needs a positive total.
            queries[:, column] = positions.clip(1e-300 if fit.is_compositional else -np.inf)
            return queries
        queries[:, column] = 0
        if not queries.any():
            # A row of this column alone says nothing of the others, so they share evenly.
            queries[:, np.arange(fit.n_features) != column] = 1
        queries = proportions(queries) * (1 - positions[:, None])
        queries[:, column] = positions
        return queries

    if through is None:
        through = _telling(fit, _most_typical_first(rows, X), queries_through)
    queries = queries_through(through)
    return Path((column,), positions, queries, through, rows, values, is_share, is_logarithmic)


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
    coarse = np.vstack([queries_through(row)[:: (_POINTS - 1) // 3] for row in tried])
    p = fit.predict(coarse, frozenset())["probabilities"][:, 0].reshape(len(tried), -1)
    swings = np.nan_to_num(np.fmax.reduce(p, axis=1) - np.fmin.reduce(p, axis=1))
    return int(tried[np.argmax(swings >= swings.max() / 2)])


def _across_seam(
    fit: ChartFit, rows: IntArray, through: int | None, first: int, second: int
) -> Path:
    """The position is the second column less the first, in a row whose largest entry is 1."""
    U = fit.X[rows] / fit.X[rows].max(axis=1, keepdims=True)
    on_faces = U[:, [first, second]].max(axis=1) == 1
    if through is None:
        among = on_faces if on_faces.any() else ~on_faces
        through = int(_most_typical_first(rows[among], U[among])[0])
    values = U[on_faces, second] - U[on_faces, first]
    reach = np.abs(values).max(initial=0) or 1
    positions, top = np.linspace(-reach, reach, _POINTS), fit.X[through].max()
    queries = np.tile(fit.X[through], (_POINTS, 1))
    if (face := queries[0].argmax()) not in (first, second):
        queries[:, face] = queries[0, [first, second]].max()
    queries[:, first] = top * np.minimum(1 - positions, 1)
    queries[:, second] = top * np.minimum(1 + positions, 1)
    return Path((first, second), positions, queries, through, rows[on_faces], values)


def _spanning(values: FloatArray) -> FloatArray:
    """Even steps over the values, short of any far outlier."""
    low, high = np.quantile(values, [0.005, 0.995], method="nearest")
    if low == high:
        low, high = values.min(), values.max()
    if high - low <= 1e-12 * abs(high):
        low, high = low - abs(low) / 2, high + (abs(high) / 2 or 1)
    return np.linspace(low, high, _POINTS)


def _most_typical_first(rows: IntArray, X: FloatArray) -> IntArray:
    """By distance from the middle. A row with a single entry would leave nothing to hold fixed."""
    distances = np.abs(_standardized(X - np.median(X, axis=0), center=False)).sum(axis=1)
    ranked: IntArray = rows[np.lexsort([distances, np.count_nonzero(X, axis=1) < 2])]
    return ranked


def _standardized(X: FloatArray, *, center: bool = True) -> FloatArray:
    deviation = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 0)
    Z: FloatArray = (X - center * X.mean(axis=0)) / np.where(deviation > 0, deviation, np.inf)
    return Z
