"""Building supervised components one at a time, and filling up with unsupervised ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from chartwise.data.columns import Columns
from chartwise.data.dataset import Dataset
from chartwise.errors import InvalidInput, quoted
from chartwise.kinds.base import FitContext
from chartwise.numerics.arrays import FloatArray, IntArray
from chartwise.preprocessing.geometry import Geometry
from chartwise.projections.checks import (
    as_indices,
    check_stored_size,
    check_work,
    column_names,
    shortfall,
)
from chartwise.projections.decomposition import decompose, orient
from chartwise.projections.scaling import Moments, Scaling
from chartwise.projections.supervised import SupervisedSpec
from chartwise.projections.training import Training, correlate


class Deflation:
    """A fit in progress. Columns are counted among the `usable` ones until `finish`."""

    def __init__(
        self,
        spec: SupervisedSpec,
        data: Dataset,
        context: FitContext,
        *,
        center: bool,
        scale: bool,
        drop_lopsided: bool,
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
        if drop_lopsided:
            below = np.count_nonzero(self._moments.mean > self._Y, axis=0)
            usable &= (below != 1) & (below != len(X) - 1)
        self._dropped = np.flatnonzero(~usable)
        usable[_listed_columns(spec.exclude, data)] = False
        self.usable = np.flatnonzero(usable)
        if not self.usable.size:
            raise InvalidInput(
                "No usable column is left: each is constant"
                f"{', has a single value on one side of its mean,' if drop_lopsided else ''} "
                "or is listed in exclude.",
                "no_variation",
            )
        self.residual = self._scaling.standardize(self._Y)
        if not usable.all():
            self.residual = self.residual.take(self.usable, axis=1)
        self._total = float(np.vdot(self.residual, self.residual))
        self.most_components = min(spec.n_components, len(X) - center, len(self.usable))
        self._vectors: list[FloatArray] = []
        self._loadings: list[FloatArray] = []

    def leading_vectors(self, columns: IntArray, count: int) -> FloatArray:
        """Right singular vectors of some columns of the residual, and 0 elsewhere."""
        whole = len(columns) == len(self.usable)
        block = self.residual if whole else self.residual.take(columns, axis=1)
        if count < 1 or not block.any():
            return np.empty((0, len(self.usable)))
        found = decompose(block, count)
        # What deflation leaves of an exhausted table is rounding.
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
        """Fill up with unsupervised components. Return the fields of a SupervisedProjection."""
        spec, data, n_supervised = self._spec, self._data, len(self._vectors)
        if spec.supervised_only and not n_supervised:
            raise InvalidInput(
                "No column passed the screen, so supervised_only leaves no component. "
                "Loosen the screen, or set supervised_only to false.",
                "nothing_selected",
            )
        missing = 0 if spec.supervised_only else self.most_components - n_supervised
        rest = self.leading_vectors(np.arange(len(self.usable)), missing)
        weights, loadings = np.vstack([*self._vectors, rest]), np.vstack([*self._loadings, rest])
        for index in reversed(range(n_supervised)):
            later = weights[index + 1 :]
            later -= np.outer(later @ self._loadings[index], self._vectors[index])
        loadings *= orient(weights)[:, None]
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
            "training": Training.record(scores, correlations, data.y, spec.seed),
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
        asked = spec.most_supervised
        warnings = shortfall(asked if spec.supervised_only else spec.n_components, n_components)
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
