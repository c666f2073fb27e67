"""Principal component analysis, with Hotelling's T², the residual Q and their outlier limits."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Annotated, Any, Self

import msgspec
import numpy as np
from msgspec import Meta

from chartwise.data.dataset import Dataset
from chartwise.data.duplicates import count_copies
from chartwise.errors import InvalidInput
from chartwise.kinds.base import Count, Extra, FitContext
from chartwise.numerics.arrays import (
    AnyArray,
    BoolArray,
    FloatArray,
    IntArray,
    Outputs,
    check_array,
)
from chartwise.numerics.kernels import product_cost
from chartwise.preprocessing.geometry import Geometry, LinearGeometryName
from chartwise.projections.base import (
    MAX_CORRELATED_SCORES,
    CenteringSpec,
    Projection,
    TrainingRecord,
    as_correlations,
    check_unit_rows,
    correlate,
    describe_variance,
    sample_rows,
)
from chartwise.projections.checks import check_stored_size, fewer_components_warning
from chartwise.projections.decomposition import Decomposition, decompose
from chartwise.projections.explanation import Explainer, explain_rows
from chartwise.projections.kernels import score_and_diagnose_rows
from chartwise.projections.scaling import Moments, Scaling
from chartwise.projections.selection import Rule, Selection, describe_selection, validate_selection

_MIN_KEPT_ROWS = 50_000

_TAIL = 0.005
_MAX_LEFT_OUT_ROWS = 1_000


class PcaSpec(CenteringSpec, frozen=True, kw_only=True, tag="pca"):
    geometry: LinearGeometryName = "euclidean"
    whiten: bool = False
    dual: bool = False
    n_components: Count | None = None
    variance_threshold: Annotated[float, Meta(gt=0, le=1)] | None = None
    select: Rule | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        rules = self.n_components, self.variance_threshold, self.select
        if sum(rule is not None for rule in rules) > 1:
            raise ValueError("give at most one of n_components, variance_threshold and select")
        if self.select is not None and self.select.method != "dineof" and not self.center:
            raise ValueError(f"select by {self.select.method} needs center to be true")
        if self.dual and self.column_weights is not None:
            raise ValueError(
                "dual makes rows of the columns, and rows take no weights; leave out column_weights"
            )

    @property
    def is_compositional(self) -> bool:
        # A dual model's compositions are the table's columns.
        return not self.dual and self.geometry != "euclidean"

    def for_other_rows(self) -> Self:
        return msgspec.structs.replace(self, select=self.select and self.select.for_other_rows())


class PcaFit(Projection, frozen=True, kw_only=True, tag="pca"):
    spec: PcaSpec
    spectrum: FloatArray
    """The variance of every component that the solver found, kept or not."""
    total_variance: float
    t2_limit: float
    q_limit: float
    outlier_share: float
    """Among the training rows, or among their sample if they were not scored."""
    selection: Selection | None = None

    @classmethod
    def train(cls, spec: PcaSpec, data: Dataset, context: FitContext) -> Self:
        data = _input_table(spec, data, context)
        n_rows, n_features = data.X.shape
        geometry = Geometry.learn(spec.geometry, data.X)
        Y = geometry.prepare(data.X)
        kept_rows = np.empty_like(Y) if _keeps_rows(spec, Y.shape) else None
        moments = Moments.with_scatter(Y, kept_rows) if spec.center else Moments.of(Y)
        scaling = spec.learn_scaling(geometry, moments, data)
        if scaling.unused.size:
            # The components say nothing of these columns, whose correlations need every score.
            kept_rows = None

        asked, selection = spec.n_components, None
        if spec.select is not None:
            prepared = replace(data, X=scaling.standardize(Y))
            selection = spec.select.select(prepared, spec.seed, context)
            asked = max(selection.n_components, 1)
            del prepared
        found = decompose(Y, _rank_rule(spec, asked, Y.shape, context), scaling, moments.scatter)
        count = len(found.components)
        spectrum = found.squares / (n_rows - 1)
        sdev = np.sqrt(spectrum[:count])
        limits = _t2_limit(n_rows, count), _q_limit(Y, scaling, found, spec.seed)

        scored = Y if kept_rows is None else Y[sample_rows(n_rows, spec.seed)]
        scores, outlier = _score_training_rows(scored, scaling, found, sdev, spec.whiten, limits)
        if spec.center and not scaling.unused.size:
            leading = slice(MAX_CORRELATED_SCORES)
            covariances = found.components[leading] * sdev[leading, None]
            correlations = as_correlations(covariances, moments.deviation * scaling.inverse_scale)
        else:
            correlations = correlate(scores, Y, moments)
        training = TrainingRecord.record(
            scores if kept_rows is None else kept_rows, correlations, data.y, spec.seed
        )
        if kept_rows is not None:
            training = msgspec.structs.replace(training, scores=None, rows=kept_rows)
        return cls(
            spec=spec,
            n_features=n_features,
            warnings=_warnings(spec, selection, count),
            scaling=scaling,
            components=found.components,
            sdev=sdev,
            training=training,
            spectrum=spectrum,
            total_variance=found.total / (n_rows - 1),
            t2_limit=limits[0],
            q_limit=limits[1],
            outlier_share=float(outlier.mean()),
            selection=selection,
        )

    def validate(self) -> None:
        super().validate()
        spec = self.spec
        self.scaling.validate(self.n_features, spec.geometry, center=spec.center, scale=spec.scale)
        check_unit_rows(self.components)
        validate_selection(spec.select, self.selection)
        check_array("spectrum", self.spectrum, (None,))
        if min(self.sdev.min(), self.total_variance, self.t2_limit, self.q_limit) < 1e-300:
            raise ValueError("variances and limits must be positive")
        if len(self.spectrum) < self.n_scores or not 0 <= self.outlier_share <= 1:
            raise ValueError("spectrum must cover the components, and outlier_share be a share")

    @property
    def keeps_columns(self) -> bool:
        return not self.spec.dual

    @property
    def training_rows(self) -> FloatArray | None:
        return self.training.rows if self.keeps_columns else None

    @property
    def projection_extras(self) -> frozenset[Extra]:
        return frozenset({"explanation"})

    @property
    def patterns(self) -> FloatArray:
        return self._basis if self.spec.whiten else self.components

    def summary(self) -> Outputs:
        summary = describe_variance(self.sdev, self.total_variance)
        if self.spec.select is not None and self.selection is not None:
            summary["selection"] = describe_selection(self.spec.select, self.selection)
        return summary | {
            "t2_limit": self.t2_limit,
            "q_limit": self.q_limit,
            "outlier_share": self.outlier_share,
        }

    def fitted(self) -> Outputs:
        return super().fitted() | {"spectrum": self.spectrum}

    def warm_up(self) -> None:
        super().warm_up()
        self.project(np.ones((1, self.n_features)))
        explain_rows.load()
        _ = self._explainer

    def project(self, X: FloatArray) -> Outputs:
        return self._projector(self.scaling.geometry.prepare(X))

    def project_and_explain(self, X: FloatArray, sources: IntArray, names: AnyArray) -> Outputs:
        outputs = self._projector(Y := self.scaling.geometry.prepare(X))
        return outputs | {"explanation": self._explainer(Y, outputs["diagnostics"], sources, names)}

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.scaling, self.components, self.sdev, (self.t2_limit, self.q_limit))

    @cached_property
    def _basis(self) -> FloatArray:
        return self.components * self.sdev[:, None]

    @cached_property
    def _projector(self) -> Callable[[FloatArray], Outputs]:
        limits = self.t2_limit, self.q_limit
        return _projector(self.scaling, self.components, self.sdev, self.spec.whiten, limits)


def _input_table(spec: PcaSpec, data: Dataset, context: FitContext) -> Dataset:
    """The table to decompose."""
    data.refuse_weights(spec.kind)
    if spec.dual:
        context.limits.check_shape("X, transposed,", *data.X.shape[::-1])
        data = Dataset(np.ascontiguousarray(data.X.T))
    if len(data.X) < 2:
        raise InvalidInput(
            f"A pca model needs two {'columns' if spec.dual else 'rows'} or more, but X has 1.",
            "too_few_rows",
        )
    return data


def _keeps_rows(spec: PcaSpec, shape: tuple[int, ...]) -> bool:
    """Whether the model stores the table in place of its scores: see `TrainingRecord.rows`."""
    n_rows, n_features = shape
    if spec.select or spec.variance_threshold or (spec.n_components or n_features) < n_features:
        return False
    return (
        spec.center and spec.geometry == "euclidean" and n_rows >= max(_MIN_KEPT_ROWS, n_features)
    )


def _rank_rule(
    spec: PcaSpec, asked: int | None, shape: tuple[int, ...], context: FitContext
) -> int | Callable[[FloatArray], int]:
    """How many components to keep, refusing a number that could not be stored."""

    def storable(count: int) -> int:
        check_stored_size(min(count, *shape) * sum(shape), context.limits)
        return count

    if (threshold := spec.variance_threshold) is None:
        return storable(asked or min(shape))

    def reach_threshold(squares: FloatArray) -> int:
        cumulative = np.cumsum(squares)
        return storable(int(np.argmax(cumulative >= (threshold - 1e-14) * cumulative[-1])) + 1)

    return reach_threshold


def _warnings(spec: PcaSpec, selection: Selection | None, count: int) -> tuple[str, ...]:
    warnings = fewer_components_warning(spec.n_components, count)
    if selection is not None and selection.n_components == 0:
        warnings += ("North's rule separates no leading component; the model keeps one.",)
    return warnings


def _score_training_rows(
    Y: FloatArray,
    scaling: Scaling,
    found: Decomposition,
    sdev: FloatArray,
    whiten: bool,
    limits: tuple[float, float],
) -> tuple[FloatArray, BoolArray]:
    """Their scores, and which are outliers. A wide table's decomposition already holds both."""
    if found.left is None:
        projected = _projector(scaling, found.components, sdev, whiten, limits)(Y)
        return projected["scores"], projected["diagnostics"]["outlier"]
    count = len(sdev)
    white = found.left[:, :count] * np.sqrt(len(Y) - 1)
    t2, q = np.vecdot(white, white), np.square(found.left[:, count:]) @ found.squares[count:]
    scores = np.ascontiguousarray(white if whiten else white * sdev)
    return scores, (t2 > limits[0]) | (q > limits[1])


def _projector(
    scaling: Scaling,
    components: FloatArray,
    sdev: FloatArray,
    whiten: bool,
    limits: tuple[float, float],
) -> Callable[[FloatArray], Outputs]:
    """From prepared rows to the reply. What all requests share is gathered once."""
    shared = scaling.offset, scaling.inverse_scale, components, 1 / sdev, whiten, *limits
    return partial(_project, product_cost(components), len(components), shared)


def _project(row_cost: float, n_scores: int, shared: tuple[Any, ...], Y: FloatArray) -> Outputs:
    n_rows = len(Y)
    scores = np.empty((n_rows, n_scores))
    t2, q, outlier = np.empty(n_rows), np.empty(n_rows), np.empty(n_rows, np.bool_)
    score_and_diagnose_rows.run_by_rows(row_cost, Y, shared, (scores, t2, q, outlier))
    return {"scores": scores, "diagnostics": {"t2": t2, "q": q, "outlier": outlier}}


def _t2_limit(n_rows: int, count: int) -> float:
    from scipy.special import fdtri

    freedom = max(n_rows - count, 1)
    return float(count * (n_rows**2 - 1) / (n_rows * freedom) * fdtri(count, freedom, 1 - _TAIL))


def _q_limit(Y: FloatArray, scaling: Scaling, found: Decomposition, seed: int) -> float:
    """Box's scaled χ² limit, with the moments of Q among rows left out in turn, with any copies.

    The components are fitted to the training rows, whose own residuals are therefore too small.
    Those only set a floor, since a gross outlier can take the χ² degrees of freedom to 0.
    """
    from scipy.special import ndtr, stdtrit

    n_rows, count = len(Y), len(found.components)
    # Where the components explain all the variance, rounding alone must not make an outlier.
    rounding = 1e-14 * found.total / (n_rows - 1) + 10 * float(np.square(scaling.resolution).sum())
    if count == Y.shape[1]:
        return rounding
    mean_q = max(found.total - found.squares[:count].sum(), 0) / (n_rows - 1)
    floor = max(rounding, _scaled_chi_square(mean_q, found.residual_rank, _TAIL))

    rows = sample_rows(n_rows, seed, _MAX_LEFT_OUT_ROWS)
    copies = count_copies(Y, rows)
    # A row lies this much further from the mean of the others.
    inflation = 1.0 if scaling.center is None else n_rows / (n_rows - copies)
    parts, squares = _squared_coordinates(Y, rows, scaling, found)
    parts *= (inflation * copies)[:, None]
    if mean_q > rounding and squares[count:].any():
        q = left_out_residuals(parts, squares, count)
    else:
        q = _distances_from_span(parts[:, :count], squares[:count])
    q *= inflation / copies
    if scaling.scale is not None:
        q *= _rescaling(scaling.standardize(Y[rows]), scaling, n_rows, copies[:, None])
    if not (mean := float(q.mean())) > rounding:
        return floor
    # As in Student's prediction interval, moments from a few rows call for a wider margin.
    margin = stdtrit(len(q) - 1, _TAIL) * np.sqrt(1 + 1 / len(q))
    freedom = 2 / max(float(np.var(q / mean, ddof=1)), 1e-12)
    return max(floor, _scaled_chi_square(mean, freedom, max(ndtr(margin), 1e-12)))


def left_out_residuals(parts: FloatArray, squares: FloatArray, count: int) -> FloatArray:
    """The squared length of each w beyond the `count` leading eigenvectors of diag(squares) − wwᵀ.

    `parts` holds w², a row for each w. With f(μ) = Σw²/(squares − μ), the residue of f/(f − 1) at
    an eigenvalue is w's squared score there. The eigenvalues interlace with `squares`, so for every
    w a circle of radius `squares[count]` holds just those that are not kept, and one integral
    around it takes the place of a decomposition for each row.
    """
    radius = squares[count]
    # The nodes crowd towards the real axis, on which the poles lie.
    angles = 2 * np.arctan(np.exp(np.arange(-22.0, 13.0)))
    nodes = np.exp(1j * angles)
    poles = 1 / (squares[:, None] / radius - nodes)
    f = (parts @ poles.view(np.float64) / radius).view(np.complex128)
    residuals: FloatArray = (f / (f - 1) @ (nodes * np.sin(angles))).real * (radius / np.pi)
    return np.maximum(residuals, 0)


def _distances_from_span(parts: FloatArray, squares: FloatArray) -> FloatArray:
    """The same if every component is kept: only a row of leverage 1 lies outside the others."""
    leverages = parts / squares
    alone = leverages.sum(axis=1) > 1 - 1e-6
    distances = np.zeros(len(parts))
    distances[alone] = squares[-1] / (leverages[alone] @ (squares[-1] / squares))
    return distances


def _squared_coordinates(
    Y: FloatArray, rows: IntArray, scaling: Scaling, found: Decomposition
) -> tuple[FloatArray, FloatArray]:
    """Of some training rows on every axis of the table, and the sum of squares along each."""
    if found.left is not None:
        return np.square(found.left[rows]) * found.squares, found.squares
    Z = scaling.standardize(Y[rows])
    if found.right is not None:
        return np.square(Z @ found.right), found.squares
    # One axis of their typical size stands for all that a truncated solver did not find.
    parts = np.square(Z @ found.components.T)
    rest = np.maximum(np.vecdot(Z, Z) - parts.sum(axis=1), 0)
    squares = found.squares[: len(found.components)]
    typical = min((found.total - squares.sum()) / found.residual_rank, squares[-1])
    return np.column_stack([parts, rest]), np.append(squares, typical)


def _rescaling(Z: FloatArray, scaling: Scaling, n_rows: int, copies: IntArray) -> FloatArray:
    """How much each row's squared length grows once it has no part in the columns' deviations."""
    standard = np.square(scaling.unweighted(Z))
    squares = standard if scaling.weights is None else np.square(Z, out=Z)
    n_others = n_rows - copies
    variances = (n_rows - 1 - standard * (copies * n_rows / n_others)) / np.maximum(n_others - 1, 1)
    # A column that varies in this row alone has no deviation without it.
    variances[variances < 1e-9] = 1.0
    growth: FloatArray = (squares / variances).sum(axis=1) / np.maximum(squares.sum(axis=1), 1e-300)
    return growth


def _scaled_chi_square(mean: float, freedom: float, tail: float) -> float:
    from scipy.special import chdtri

    return float(mean / freedom * chdtri(freedom, tail))
