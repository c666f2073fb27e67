"""Empirical orthogonal functions (EOF) of a gappy table, and the base that DINEOF shares."""

from typing import ClassVar, Self

import numpy as np
from msgspec import structs

from chartwise.data.dataset import Dataset
from chartwise.errors import InvalidInput, quoted
from chartwise.kinds.base import Count, FitContext
from chartwise.numerics.arrays import FloatArray, Outputs
from chartwise.numerics.kernels import FLAG, MATRIX, OUT_MATRIX, kernel
from chartwise.numerics.linalg import gram, leading_eigenpairs
from chartwise.preprocessing.geometry import Geometry
from chartwise.projections.base import (
    CenteringSpec,
    Projection,
    TrainingRecord,
    check_unit_rows,
    compute_gap_map,
    correlate,
    describe_variance,
)
from chartwise.projections.checks import (
    check_stored_size,
    check_work,
    column_names,
    fewer_components_warning,
)
from chartwise.projections.decomposition import decompose, fix_signs
from chartwise.projections.scaling import Moments, Scaling

_DEFAULT_COMPONENTS = 10


class GappyProjection(Projection, frozen=True, kw_only=True):
    """A projection that accepts missing values in training and in every operation."""

    accepts_missing: ClassVar[bool] = True

    spec: CenteringSpec
    total_variance: float
    gap_share: float

    def validate(self) -> None:
        super().validate()
        spec = self.spec
        self.scaling.validate(self.n_features, "euclidean", center=spec.center, scale=spec.scale)
        check_unit_rows(self.components)
        if not (self.total_variance > 0 and 0 <= self.gap_share < 1):
            raise ValueError("total_variance must be positive, and gap_share below 1")

    def summary(self) -> Outputs:
        return describe_variance(self.sdev, self.total_variance) | {"gap_share": self.gap_share}

    def fitted(self) -> Outputs:
        return super().fitted() | {"empty_columns": self.scaling.empty}


def learn_scaling(spec: CenteringSpec, data: Dataset) -> tuple[Scaling, Moments]:
    data.refuse_weights(spec.kind)
    moments = Moments.of(data.X)
    if not moments.count.any():
        raise InvalidInput("Every cell of X is missing; send some numbers.", "empty_table")
    return spec.learn_scaling(Geometry("euclidean"), moments, data), moments


def unused_columns_warnings(scaling: Scaling, data: Dataset) -> tuple[str, ...]:
    fates = {
        "no observed cell, so they stay missing": scaling.empty,
        "no weight, so they are filled with their centre": np.setdiff1d(
            scaling.unused, scaling.empty
        ),
    }
    return tuple(
        f"The columns {quoted(column_names(columns, data.features))} have {fate}."
        for fate, columns in fates.items()
        if columns.size
    )


class EofSpec(CenteringSpec, frozen=True, kw_only=True, tag="eof"):
    recursive: bool = True
    n_components: Count | None = None
    """By default 10, or as many as there are."""


class EofFit(GappyProjection, frozen=True, kw_only=True, tag="eof"):
    spec: EofSpec

    @classmethod
    def train(cls, spec: EofSpec, data: Dataset, context: FitContext) -> Self:
        X = data.X
        scaling, moments = learn_scaling(spec, data)
        used = np.delete(np.arange(X.shape[1]), scaling.unused)
        count = min(spec.n_components or min(_DEFAULT_COMPONENTS, len(X)), len(used))
        check_stored_size(count * sum(X.shape), context.limits)
        if (moments.count[used] == len(X)).all():
            # On a complete table both forms are PCA, which needs no covariance matrix.
            found = decompose(np.nan_to_num(X) if scaling.unused.size else X, count, scaling)
            components, total = found.components, found.total / len(X)
            components[:, scaling.unused] = 0.0
            variances = found.squares[: len(components)] / len(X)
        else:
            components, variances, total = _gappy_patterns(X, scaling, count, spec, context)
        scores = _scores(scaling.prepare(X), components, spec.recursive)
        correlations = correlate(scores, X, moments)
        return cls(
            spec=structs.replace(spec, n_components=spec.n_components or len(components)),
            n_features=X.shape[1],
            warnings=fewer_components_warning(spec.n_components, len(components))
            + unused_columns_warnings(scaling, data),
            scaling=scaling,
            components=components,
            sdev=np.sqrt(variances),
            training=TrainingRecord.record(
                scores, correlations, data.y, spec.seed, compute_gap_map(X)
            ),
            total_variance=total,
            gap_share=1 - float(moments.count.sum()) / X.size,
        )

    def warm_up(self) -> None:
        super().warm_up()
        _score_patterns.load()

    def project(self, X: FloatArray) -> Outputs:
        scores = _scores(self.scaling.prepare(X), self.components, self.spec.recursive)
        return {"scores": scores, "diagnostics": {}}

    def _estimate(self, X: FloatArray) -> FloatArray:
        # Recursive patterns can be nearly parallel, so a joint fit of them would be unstable.
        return self._inverse_transform(self.project(X)["scores"], self.components)


class GappyTable:
    """A prepared table from which patterns can be subtracted. Overwrites NaN in Z with 0."""

    def __init__(self, Z: FloatArray) -> None:
        missing = np.isnan(Z)
        np.putmask(Z, missing, 0.0)
        self._values, self._observed = Z, (~missing).astype(np.float64)
        self._pair_counts: FloatArray | None = None

    def covariance(self) -> FloatArray:
        """The mean product of each two columns over the rows that have both, or else 0."""
        if self._pair_counts is None:
            self._pair_counts = np.maximum(gram(self._observed), 1)
        products = gram(self._values)
        products /= self._pair_counts
        return products

    def score(self, patterns: FloatArray, *, subtract: bool) -> FloatArray:
        scores = np.empty((len(self._values), len(patterns)))
        _score_patterns.run(self._observed, patterns, subtract, self._values, scores)
        return scores


def _scores(Z: FloatArray, patterns: FloatArray, recursive: bool) -> FloatArray:
    empty_rows = np.isnan(Z).all(axis=1)
    scores = GappyTable(Z).score(patterns, subtract=recursive)
    scores[empty_rows] = np.nan
    return scores


def _gappy_patterns(
    X: FloatArray, scaling: Scaling, count: int, spec: EofSpec, context: FitContext
) -> tuple[FloatArray, FloatArray, float]:
    """Patterns with a positive eigenvalue, those eigenvalues, and the total variance."""
    used = np.delete(np.arange(X.shape[1]), scaling.unused)
    width = len(used)
    context.limits.check_shape("The covariance of a gappy table's columns", width, width)
    n_rounds, per_round = (count, 1) if spec.recursive else (1, count)
    work = (n_rounds + 1) * width**2 * (len(X) / 2 + min(width, 400 * per_round))
    check_work("This eof model", work, context.limits, "Ask for fewer components")

    table = GappyTable(scaling.prepare(X).take(used, axis=1))
    covariance = table.covariance()
    total = float(np.trace(covariance))
    # A smaller variance is rounding error, of which the recursive form has less.
    min_variance = total * (1e-22 if spec.recursive else 1e-14)
    patterns, variances = np.zeros((count, X.shape[1])), np.zeros(count)
    for done in range(n_rounds):
        values, vectors = leading_eigenpairs(table.covariance() if done else covariance, per_round)
        found = vectors.T.copy()
        fix_signs(found)
        patterns[done : done + per_round, used], variances[done : done + per_round] = found, values
        if values[0] <= min_variance or done + 1 == n_rounds:
            break
        table.score(found, subtract=True)
        context.report_progress((done + 1) / n_rounds)
    return patterns[variances > min_variance], variances[variances > min_variance], total


@kernel(MATRIX, MATRIX, FLAG, OUT_MATRIX, OUT_MATRIX)
def _score_patterns(
    observed: FloatArray, patterns: FloatArray, subtract: bool, Z: FloatArray, scores: FloatArray
) -> None:
    for row in range(len(Z)):
        for a in range(len(patterns)):
            product = coverage = 0.0
            for j in range(Z.shape[1]):
                product += Z[row, j] * patterns[a, j]
                coverage += observed[row, j] * patterns[a, j] ** 2
            # A row that meets only the pattern's rounding errors says nothing of it.
            score = product / coverage if coverage > 1e-20 else 0.0
            scores[row, a] = score
            if subtract:
                for j in range(Z.shape[1]):
                    Z[row, j] -= score * observed[row, j] * patterns[a, j]
