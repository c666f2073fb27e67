"""The options and the stored form that both supervised PCAs share."""

from functools import cached_property

from chartwise.kinds.base import Count, Index, Spec
from chartwise.numerics.arrays import FloatArray, IntArray, Outputs, check_array
from chartwise.preprocessing.geometry import LinearGeometryName
from chartwise.projections.checks import check_indices
from chartwise.projections.kernels import score_rows
from chartwise.projections.projection import Projection

_MAX_SUMMARISED_COLUMNS = 1_000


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
    def most_supervised(self) -> int:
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
