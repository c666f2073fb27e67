"""The tuning grid: every candidate chart that a spec allows."""

import math
from itertools import product
from typing import NamedTuple, TypeVar

from chartwise.charts.atlas import Chart
from chartwise.charts.family import Family
from chartwise.charts.kernels.layout import GAUSSIAN_OUTCOME
from chartwise.charts.metric import MetricName
from chartwise.charts.spec import ChartSpec, Directions
from chartwise.data.dataset import Dataset
from chartwise.errors import InvalidInput
from chartwise.limits import Limits
from chartwise.preprocessing.geometry import COMPOSITIONAL, GeometryName

Option = TypeVar("Option")

_METRICS: dict[GeometryName, tuple[MetricName, ...]] = {
    "euclidean": ("plain",),
    "standardized": ("plain", "sparse", "linear", "relevance", "thresholds", "whitened"),
    "simplex": ("plain",),
    "hellinger": ("plain",),
    "aitchison": ("plain", "linear"),
    "aitchison_standardized": ("plain", "sparse"),
}
_SUPPORTS = (8, 20, 50, 120, 300, 750, 1900)
_FEW_ROWS, _FEW_COLUMNS = 500, 32
_RIDGES = (1.0, 10.0)
_COVARIATE_WEIGHTS = (0.0, 0.3, 1.0)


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
    spec: ChartSpec, data: Dataset, family: Family, limits: Limits
) -> dict[Space, list[Chart]]:
    """Each space's charts, in their `order`."""
    n_rows, options = len(data.X), {}
    supports = _choices(spec.support_size, _supports(n_rows, family.width))
    for geometry in geometries(spec):
        automatic = _METRICS[geometry] if spec.support_size is None else _METRICS[geometry][:1]
        for metric in _choices(spec.metric, automatic):
            # PCA does not follow a small table's noise, but elsewhere it only costs time.
            is_small = n_rows <= _FEW_ROWS and data.X.shape[1] <= _FEW_COLUMNS
            with_pca = spec.dimension is not None or (is_small and metric == "plain")
            directions: tuple[Directions, ...] = ("pls", "pca") if with_pca else ("pls",)
            for weight in _covariate_weights(spec, metric, data.n_covariates > 0):
                options[Space(geometry, metric, weight)] = (
                    _choices(spec.directions, directions),
                    {min(support, n_rows) for support in supports},
                    _choices(spec.dimension, _dimensions(metric, family)),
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


def _supports(n_rows: int, n_scores: int) -> tuple[int, ...]:
    """The largest size grows slowly with the table, as the best one does.

    Each class in a support costs a local fit, so many classes get smaller ones.
    """
    largest = max(300, 3 * math.sqrt(n_rows))
    reach = 1 / math.sqrt(max(n_scores / 3, 1))
    sizes = tuple(size for size in _SUPPORTS if size <= min(reach * largest, 0.75 * n_rows))
    return (*sizes, n_rows) if n_rows <= _FEW_ROWS * reach or not sizes else sizes


def _dimensions(metric: MetricName, family: Family) -> tuple[int, ...]:
    if metric == "linear" and family.width == 1:
        return 0, 1
    # A number tells more than a class does, and can bear more directions.
    return (0, 1, 2, 4, 8) if family.code == GAUSSIAN_OUTCOME else (0, 1, 2, 4)


def _choices(
    given: Option | tuple[Option, ...] | None, automatic: tuple[Option, ...]
) -> tuple[Option, ...]:
    if given is None:
        return automatic
    return tuple(dict.fromkeys(given)) if isinstance(given, tuple) else (given,)
