"""The tuning grid: every candidate chart that a spec allows."""

import math
from itertools import product
from typing import NamedTuple, TypeVar

from chartwise.charts.atlas import Chart
from chartwise.charts.metric import MetricName
from chartwise.charts.spec import ChartSpec, Directions
from chartwise.errors import InvalidInput
from chartwise.limits import Limits
from chartwise.preprocessing.geometry import COMPOSITIONAL, GeometryName

Option = TypeVar("Option")

_METRICS: dict[GeometryName, tuple[MetricName, ...]] = {
    "euclidean": ("plain",),
    "standardized": ("plain", "sparse", "linear", "relevance", "ranks", "thresholds", "whitened"),
    "simplex": ("plain",),
    "hellinger": ("plain",),
    "aitchison": ("plain", "linear"),
    "aitchison_standardized": ("plain", "sparse"),
}
_SUPPORTS = (8, 15, 30, 60, 120, 240, 480, 960, 1920)
_DIMENSIONS = (0, 1, 2, 4)
_RIDGES = (1.0, 10.0)
_COVARIATE_WEIGHTS = (0.0, 0.3, 1.0)
_FEW_COLUMNS = 32


class Space(NamedTuple):
    """Where neighbours are sought."""

    geometry: GeometryName
    metric: MetricName
    covariate_weight: float | None = None
    """None if the table has no covariates."""

    @property
    def is_compositional(self) -> bool:
        return self.geometry in COMPOSITIONAL

    @property
    def on_surface(self) -> bool:
        return self[:2] == ("simplex", "plain") and not self.covariate_weight


def geometries(spec: ChartSpec) -> tuple[GeometryName, ...]:
    if spec.geometry == "compositional":
        return COMPOSITIONAL
    return _choices(spec.geometry, ("euclidean", "standardized"))


def candidate_grid(
    spec: ChartSpec, n_rows: int, n_columns: int, limits: Limits, has_covariates: bool = False
) -> dict[Space, list[Chart]]:
    """Each space's charts, in their `order`."""
    options = {}
    for geometry in geometries(spec):
        automatic = _METRICS[geometry] if spec.support_size is None else _METRICS[geometry][:1]
        for metric in _choices(spec.metric, automatic):
            narrow = n_columns <= _FEW_COLUMNS or metric in ("sparse", "linear")
            # PCA costs far more than PLS among many columns, and a learned metric has its own axes.
            with_pca = spec.dimension is not None or (narrow and metric == "plain")
            directions: tuple[Directions, ...] = ("pls", "pca") if with_pca else ("pls",)
            supports = _choices(spec.support_size, _supports(n_rows, narrow))
            for weight in _covariate_weights(spec, metric, has_covariates):
                options[Space(geometry, metric, weight)] = (
                    _choices(spec.directions, directions),
                    {min(support, n_rows) for support in supports},
                    _choices(spec.dimension, _DIMENSIONS[: 2 if metric == "linear" else None]),
                    _choices(spec.ridge, _RIDGES),
                )
    count = sum(math.prod(map(len, lists)) for lists in options.values())
    if count > limits.candidates:
        raise InvalidInput(
            f"The spec makes {count:,} tuning candidates; the limit is {limits.candidates:,}. "
            "Shorten its lists, or fix more of its options.",
            "too_many_candidates",
        )
    grid = {}
    for space, (kinds, sizes, dimensions, ridges) in options.items():
        # Without dimensions, neither the directions nor the ridge makes a difference.
        charts = {
            Chart(kind, size, dimension, ridge)
            if dimension
            else Chart(kinds[0], size, 0, ridges[0])
            for kind, size, dimension, ridge in product(kinds, sizes, dimensions, ridges)
        }
        grid[space] = sorted(charts, key=lambda chart: chart.order)
    return grid


def _covariate_weights(
    spec: ChartSpec, metric: MetricName, has_covariates: bool
) -> tuple[float | None, ...]:
    if not has_covariates:
        if spec.covariate_weight is not None:
            raise InvalidInput("spec: covariate_weight needs covariates.", "invalid_spec")
        return (None,)
    # The other metrics find each column's scale themselves.
    is_open = spec.is_tuned and metric in ("plain", "linear")
    return _choices(spec.covariate_weight, _COVARIATE_WEIGHTS[0 if is_open else -1 :])


def _supports(n_rows: int, narrow: bool) -> tuple[int, ...]:
    """Doubling sizes. The largest grows slowly with the table, as the best one does."""
    largest = max(480, 6 * math.sqrt(n_rows)) if narrow else max(240, 2 * math.sqrt(n_rows))
    sizes = tuple(size for size in _SUPPORTS if size <= min(largest, 0.75 * n_rows))
    return (*sizes, n_rows) if n_rows <= 500 else sizes


def _choices(
    given: Option | tuple[Option, ...] | None, automatic: tuple[Option, ...]
) -> tuple[Option, ...]:
    if given is None:
        return automatic
    return tuple(dict.fromkeys(given)) if isinstance(given, tuple) else (given,)
