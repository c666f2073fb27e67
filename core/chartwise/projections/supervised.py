"""What both supervised PCAs share: options, the stored form, deflation and column screening."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from chartwise.data.columns import Columns
from chartwise.data.dataset import Dataset
from chartwise.data.labels import Classes
from chartwise.errors import InvalidInput, quoted
from chartwise.kinds.base import Count, FitContext, Index, Spec
from chartwise.limits import Limits
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray, Outputs, check_array
from chartwise.preprocessing.geometry import Geometry, LinearGeometryName
from chartwise.projections.base import Projection, TrainingRecord, correlate
from chartwise.projections.checks import (
    as_indices,
    check_indices,
    check_stored_size,
    check_work,
    column_names,
    fewer_components_warning,
)
from chartwise.projections.decomposition import decompose, fix_signs
from chartwise.projections.kernels import score_rows
from chartwise.projections.scaling import Moments, Scaling

_MAX_SUMMARISED_COLUMNS = 1_000

_BATCH_CELLS = 2**20


class SupervisedSpec(Spec, frozen=True, kw_only=True):
    geometry: LinearGeometryName = "euclidean"
    n_components: Count = 2
    n_supervised: Index | None = None
    supervised_only: bool = False
    whiten: bool = False
    exclude: tuple[Index | str, ...] = ()
    window: Count = 500

    def __post_init__(self) -> None:
        if self.supervised_only and self.n_supervised == 0:
            raise ValueError("supervised_only needs an n_supervised of 1 or more")

    @property
    def max_supervised(self) -> int:
        asked = self.n_components
        return asked if self.n_supervised is None else min(self.n_supervised, asked)


class SupervisedProjection(Projection, frozen=True, kw_only=True):
    loadings: FloatArray
    """The regression of the prepared columns on each score."""
    explained_variance_ratio: FloatArray
    n_supervised: Index
    feature_scores: FloatArray | None
    selected: IntArray
    selected_names: tuple[str, ...] | None
    excluded: IntArray
    excluded_names: tuple[str, ...] | None

    def validate(self) -> None:
        super().validate()
        check_array("loadings", self.loadings, self.components.shape)
        check_array("explained_variance_ratio", self.explained_variance_ratio, self.sdev.shape)
        if self.feature_scores is not None:
            check_array("feature_scores", self.feature_scores, (self.n_features,))
        for name, indices, names in (
            ("selected", self.selected, self.selected_names),
            ("excluded", self.excluded, self.excluded_names),
        ):
            check_indices(name, indices, self.n_features)
            if names is not None and len(names) != len(indices):
                raise ValueError(f"{name} and its names differ in length")
        if self.n_supervised > self.n_scores:
            raise ValueError("n_supervised exceeds the number of components")

    @property
    def patterns(self) -> FloatArray:
        return self.loadings

    def summary(self) -> Outputs:
        summary = {
            "n_components": self.n_scores,
            "n_supervised": self.n_supervised,
            "sdev": self.sdev,
            "explained_variance": self.sdev**2,
            "explained_variance_ratio": self.explained_variance_ratio,
            "n_selected": len(self.selected),
            "n_excluded": len(self.excluded),
        }
        small = max(len(self.selected), len(self.excluded)) <= _MAX_SUMMARISED_COLUMNS
        return summary | self._column_lists if small else summary

    def fitted(self) -> Outputs:
        return {
            **super().fitted(),
            **self._column_lists,
            "loadings": self.loadings,
            "coefficients": self.components * self.scaling.inverse_scale,
            "feature_scores": self.feature_scores,
        }

    def warm_up(self) -> None:
        super().warm_up()
        score_rows.load()

    def project(self, X: FloatArray) -> Outputs:
        Y = self.scaling.geometry.prepare(X)
        return {"scores": self.scaling.score(Y, self.components), "diagnostics": {}}

    @cached_property
    def _column_lists(self) -> Outputs:
        return {
            "selected": self.selected,
            "selected_names": self.selected_names,
            "excluded": self.excluded,
            "excluded_names": self.excluded_names,
        }


class Deflation:
    """Builds components one at a time, subtracting each from the `residual` table.

    Until `finish`, column indices refer to the `usable` columns.
    """

    def __init__(
        self,
        spec: SupervisedSpec,
        data: Dataset,
        context: FitContext,
        *,
        center: bool,
        scale: bool,
        drop_singletons: bool,
    ) -> None:
        data.refuse_weights(spec.kind)
        X = data.X
        count = min(spec.n_components, *X.shape)
        check_stored_size(count * (len(X) + 2 * X.shape[1]), context.limits)
        check_work("Deflation", 20 * count * X.size, context.limits, "Ask for fewer components")
        geometry = Geometry.learn(spec.geometry, X)
        self._spec, self._data, self._Y = spec, data, geometry.prepare(X)
        self._moments = Moments.of(self._Y)
        self._scaling = Scaling.learn(
            geometry, self._moments, data.features, center=center, scale=scale
        )
        usable = self._moments.deviation > 0
        if drop_singletons:
            below = np.count_nonzero(self._moments.mean > self._Y, axis=0)
            usable &= (below != 1) & (below != len(X) - 1)
        self._dropped = np.flatnonzero(~usable)
        usable[_listed_columns(spec.exclude, data)] = False
        self.usable = np.flatnonzero(usable)
        if not self.usable.size:
            raise InvalidInput(
                "No usable column is left: each is constant"
                f"{', has a single value on one side of its mean,' if drop_singletons else ''} "
                "or is listed in exclude.",
                "no_variation",
            )
        self.residual = self._scaling.standardize(self._Y)
        if not usable.all():
            self.residual = self.residual.take(self.usable, axis=1)
        self._total = float(np.vdot(self.residual, self.residual))
        self.max_components = min(spec.n_components, len(X) - center, len(self.usable))
        self._vectors: list[FloatArray] = []
        self._loadings: list[FloatArray] = []

    def leading_vectors(self, columns: IntArray, count: int) -> FloatArray:
        """Right singular vectors of some columns of the residual, and 0 elsewhere."""
        whole = len(columns) == len(self.usable)
        block = self.residual if whole else self.residual.take(columns, axis=1)
        if count < 1 or not block.any():
            return np.empty((0, len(self.usable)))
        found = decompose(block, count)
        # Once the rank is exhausted, the residual is only rounding error.
        real = found.squares[: len(found.components)] > 1e-22 * self._total * bool(self._vectors)
        vectors = np.zeros((real.sum(), len(self.usable)))
        vectors[:, np.arange(len(columns)) if whole else columns] = found.components[real]
        return vectors

    def deflate(self, vector: FloatArray) -> None:
        from scipy.linalg.blas import dger

        scores = self.residual @ vector
        loading = (scores / (scores @ scores)) @ self.residual
        self.residual = dger(-1.0, loading, scores, a=self.residual.T, overwrite_a=True).T
        self._vectors.append(vector)
        self._loadings.append(loading)

    def widen(self, values: FloatArray, others: float = 0.0) -> FloatArray:
        """Place values of the usable columns among all columns."""
        wide = np.full((*values.shape[:-1], self._Y.shape[1]), others)
        wide[..., self.usable] = values
        return wide

    def finish(self, selected: IntArray, feature_scores: FloatArray | None) -> dict[str, Any]:
        """Add any unsupervised components. Return the fields of a SupervisedProjection."""
        spec, data, n_supervised = self._spec, self._data, len(self._vectors)
        if spec.supervised_only and not n_supervised:
            raise InvalidInput(
                "No column passed the screen, so supervised_only leaves no component. "
                "Loosen the screen, or set supervised_only to false.",
                "nothing_selected",
            )
        n_rest = 0 if spec.supervised_only else self.max_components - n_supervised
        rest = self.leading_vectors(np.arange(len(self.usable)), n_rest)
        weights, loadings = np.vstack([*self._vectors, rest]), np.vstack([*self._loadings, rest])
        for index in reversed(range(n_supervised)):
            later = weights[index + 1 :]
            later -= np.outer(later @ self._loadings[index], self._vectors[index])
        loadings *= fix_signs(weights)[:, None]
        components, loadings = self.widen(weights), self.widen(loadings)

        scores = self._scaling.score(self._Y, components)
        squares = np.square(scores).sum(axis=0)
        ratio = squares / self._total * np.square(loadings).sum(axis=1)
        if spec.whiten:
            sdev = scores.std(axis=0, ddof=1)
            if (sdev <= 1e-13 * np.sqrt(squares / len(scores))).any():
                raise InvalidInput("A score is constant, and cannot be whitened; set center.")
            components /= sdev[:, None]
            loadings *= sdev[:, None]
            scores = self._scaling.score(self._Y, components)

        selected = self.usable[np.sort(selected)]
        excluded = np.delete(np.arange(self._Y.shape[1]), self.usable)
        named = data.features is not None
        correlations = correlate(scores, self._Y, self._moments)
        return {
            "spec": spec,
            "n_features": self._Y.shape[1],
            "warnings": self._warnings(len(components)),
            "scaling": self._scaling,
            "components": components,
            "sdev": scores.std(axis=0, ddof=1),
            "training": TrainingRecord.record(scores, correlations, data.y, spec.seed),
            "loadings": loadings,
            "explained_variance_ratio": ratio,
            "n_supervised": n_supervised,
            "feature_scores": None if feature_scores is None else self.widen(feature_scores),
            "selected": selected,
            "selected_names": tuple(column_names(selected, data.features)) if named else None,
            "excluded": excluded,
            "excluded_names": tuple(column_names(excluded, data.features)) if named else None,
        }

    def _warnings(self, n_components: int) -> tuple[str, ...]:
        spec, found = self._spec, len(self._vectors)
        asked = spec.max_supervised
        warnings = fewer_components_warning(
            asked if spec.supervised_only else spec.n_components, n_components
        )
        if found < min(asked, n_components):
            cause = "No y was given" if self._data.y is None else "Too few columns pass the screen"
            warnings += (f"{cause}, so {found} of the {n_components} components are supervised.",)
        if self._dropped.size:
            names = quoted(column_names(self._dropped, self._data.features))
            warnings += (f"The columns {names} vary too little to be used, and are excluded.",)
        return warnings


def _listed_columns(exclude: Sequence[int | str], data: Dataset) -> IntArray:
    """The columns that `exclude` lists by index or by name."""
    names = [entry for entry in exclude if isinstance(entry, str)]
    indices = [entry for entry in exclude if isinstance(entry, int)]
    own = data.column_map.names if data.column_map else data.features or range(data.X.shape[1])
    features = tuple(name for name in own if isinstance(name, str))
    columns = Columns(len(own), features or None)
    for name in names:
        if (position := columns.position(name)) is None:
            known = f"X has {quoted(features)}" if features else "X has no column names"
            raise InvalidInput(
                f"spec: exclude lists the column {quoted([name])}, but {known}.", "invalid_spec"
            )
        indices.append(position)
    listed = as_indices("exclude", indices, len(own), "column")
    return np.flatnonzero(np.isin(data.column_map.sources, listed)) if data.column_map else listed


def as_targets(y: AnyArray, n_columns: int, limits: Limits) -> FloatArray:
    """Centred rows of unit length: y itself, or for text an indicator of each class."""
    if y.dtype == object:
        classes = Classes.learn(y)
        # The indicators of two classes mirror each other.
        count = 1 if len(classes.labels) == 2 else len(classes.labels)
        limits.check_shape("The table of class indicators", len(y), count)
        limits.check_shape("The table of scores by class", n_columns, count)
        columns = (classes.codes(y)[:, None] == np.arange(count)).astype(np.float64)
    else:
        columns = y.astype(np.float64)[:, None]
        if columns.min() == columns.max():
            raise InvalidInput(
                f"y is {y[0]} in every row; screening needs two different values.", "single_class"
            )
    return np.ascontiguousarray(unit_columns(columns).T)


def unit_columns(Z: FloatArray) -> FloatArray:
    """Centre each column and give it unit length, so that products are correlations."""
    U: FloatArray = Z - Z.mean(axis=0)
    U /= np.maximum(np.maximum(U.max(axis=0), -U.min(axis=0)), np.finfo(np.float64).tiny)
    U /= np.maximum(np.sqrt(np.einsum("ij,ij->j", U, U)), 1e-100)
    return U


def score_columns(U: FloatArray, targets: FloatArray) -> FloatArray:
    """The absolute correlation of each target (rows) with each unit column."""
    scores: FloatArray = np.minimum(np.abs(targets @ U), 1.0)
    return scores


def top_columns(scores: FloatArray, count: int, among: IntArray | None = None) -> IntArray:
    """The columns with the highest scores, best first. Ties go to the earlier column."""
    columns: IntArray = np.arange(len(scores)) if among is None else among
    # Equal columns can differ in their last digits, by their place in a matrix product.
    order = np.argsort(-scores[columns].round(13), kind="stable")
    return np.asarray(columns[order[:count]], np.int64)


def above_threshold(scores: FloatArray, ranked: IntArray, threshold: float) -> IntArray:
    """Those of the ranked columns that reach this share of the way from lowest to highest."""
    high, low = scores[ranked].max(), scores[ranked].min()
    return ranked[: np.count_nonzero(scores[ranked] >= low + threshold * (high - low) - 1e-14)]


def permutation_p_values(
    U: FloatArray,
    targets: FloatArray,
    scores: FloatArray,
    permutations: int | Sequence[Sequence[int]],
    seed: int,
    context: FitContext,
) -> FloatArray:
    """The share of orders of y, counting the observed one, that score each column as high."""
    n_rows, n_columns = U.shape
    count = permutations if isinstance(permutations, int) else len(permutations)
    # Shuffling a row costs as much as hundreds of multiplications.
    work = count * (n_rows * 200 + len(targets) * (n_rows + 20) * (n_columns + 20))
    check_work("The permutation test", work, context.limits, "Use fewer permutations")
    if not isinstance(permutations, int) and len(permutations[0]) != n_rows:
        raise InvalidInput(
            f"spec: permutations orders {len(permutations[0])} rows, but X has {n_rows}.",
            "invalid_spec",
        )
    generator, bar = np.random.default_rng(seed), scores - 1e-12
    as_high: FloatArray = np.zeros(n_columns)
    batch = max(min(_BATCH_CELLS // n_rows, 255), 1)
    width = _BATCH_CELLS // 8 // batch
    for start in range(0, count, batch):
        if isinstance(permutations, int):
            orders = np.tile(np.arange(n_rows), (min(batch, count - start), 1))
            generator.permuted(orders, axis=1, out=orders)
        else:
            orders = np.array(permutations[start : start + batch])
        reached = np.zeros((len(orders), n_columns), np.bool_)
        for target in targets:
            shuffled = target[orders]
            for first in range(0, n_columns, width):
                columns = slice(first, first + width)
                products = shuffled @ U[:, columns]
                reached[:, columns] |= np.abs(products, out=products) >= bar[columns]
        as_high += reached.view(np.uint8).sum(axis=0, dtype=np.uint8)
        context.report_progress((start + len(orders)) / count)
    p_values: FloatArray = (as_high + 1) / (count + 1)
    return p_values
