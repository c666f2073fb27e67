"""Projections, and the imputation of missing values."""

from typing import Any

from sklearn.base import ClassNamePrefixFeaturesOutMixin, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

from chartwise.estimators.base import Estimator
from chartwise.model import Model
from chartwise.numerics.arrays import AnyArray, FloatArray


class Projection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    def transform(self, X: Any) -> FloatArray:
        """Each row's scores on the components."""
        rows = self._rows(X)
        scores: FloatArray = self.model_.project(rows)["scores"]
        return scores

    def _adopt(self, model: Model, y: AnyArray | None) -> None:
        model.require("project")
        super()._adopt(model, y)
        self.n_components_ = self._n_features_out = model.fit.n_scores


class ReversibleProjection(Projection):
    def inverse_transform(self, X: Any) -> FloatArray:
        """Rows in the original units, from their scores."""
        check_is_fitted(self)
        rows: FloatArray = self.model_.reconstruct(scores=check_array(X))["X"]
        return rows


class PcaTransformer(ReversibleProjection):
    """Principal components, also of compositions."""

    kind = "pca"


class EofTransformer(ReversibleProjection):
    """Empirical orthogonal functions of a table with missing values."""

    kind = "eof"


class SpcaTransformer(ReversibleProjection):
    """Principal components of the columns that are related to `y`."""

    kind = "spca"


class IspcaTransformer(ReversibleProjection):
    """Supervised principal components, with the columns screened anew for each."""

    kind = "ispca"


class DiscriminantTransformer(Projection):
    """The directions that separate the classes."""

    kind = "discriminant"


class PipelineTransformer(Projection):
    """Projections in turn, as one model. `steps` are specs or chartwise estimators."""

    kind = "pipeline"


class DineofImputer(OneToOneFeatureMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """Fills missing values from the components that best predict held-out cells."""

    kind = "dineof"

    def transform(self, X: Any) -> FloatArray:
        """The rows with missing values filled in, in the training columns' order."""
        rows = self._rows(X)
        filled: FloatArray = self.model_.impute(rows)["X"]
        return filled
