"""Classifiers and regressors."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets

from chartwise.errors import InvalidInput
from chartwise.estimators.base import Estimator
from chartwise.kinds.base import Spec
from chartwise.kinds.registry import with_outcome
from chartwise.model import Model
from chartwise.numerics.arrays import AnyArray, FloatArray


class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    def predict(self, X: Any) -> AnyArray:
        """Each row's class, by `threshold` if there is a positive one. An abstention is None."""
        rows = self._rows(X)
        outputs = self.model_.predict(rows)
        predicted: AnyArray = outputs["predicted"]
        if np.isnan(outputs["probabilities"].sum()):
            return predicted
        return predicted.astype(self.classes_.dtype)

    def predict_proba(self, X: Any) -> FloatArray:
        """A column for each of `classes_`."""
        rows = self._rows(X)
        probabilities: FloatArray = self.model_.predict(rows)["probabilities"]
        return probabilities

    def _check_outcomes(self, y: AnyArray) -> None:
        if y.dtype.kind == "f" and ((y >= 0) & (y <= 1)).all():
            return
        if y.dtype.kind == "f" and np.isfinite(y).all():
            check_classification_targets(y)

    def _adopt(self, model: Model, y: AnyArray | None) -> None:
        classes = model.fit.label_classes
        if classes is None or y is None or "predict" not in model.fit.operations:
            raise InvalidInput(f"With these parameters, {type(self).__name__} predicts no classes.")
        super()._adopt(model, y)
        self.classes_ = np.array(classes.labels, y.dtype)


class Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    def predict(self, X: Any) -> FloatArray:
        rows = self._rows(X)
        prediction: FloatArray = self.model_.predict(rows)["prediction"]
        return prediction

    def _adopt(self, model: Model, y: AnyArray | None) -> None:
        if model.fit.label_classes or "predict" not in model.fit.operations:
            raise InvalidInput(f"With these parameters, {type(self).__name__} predicts no numbers.")
        super()._adopt(model, y)


class ChartClassifier(Classifier):
    """Local logistic regressions among each row's neighbours, blended with global models."""

    kind = "chart"
    _fixed: ClassVar[Mapping[str, Any]] = {"outcome": "classes"}


class ChartRegressor(Regressor):
    """Local linear regressions among each row's neighbours, blended with global models."""

    kind = "chart"
    _fixed: ClassVar[Mapping[str, Any]] = {
        "outcome": "number",
        "positive": None,
        "threshold": 0.5,
        "prevalence": None,
    }


class DiscriminantClassifier(Classifier):
    """LDA, QDA, Fisher's discriminant or the mean difference, by `method`."""

    kind = "discriminant"


class LogisticClassifier(Classifier):
    """Logistic regression with a ridge penalty."""

    kind = "logistic"


class LinearRegressor(Regressor):
    """Least squares with a ridge penalty."""

    kind = "linear"


class PipelineClassifier(Classifier):
    """Projections, then a classifier, as one model. `steps` are specs or chartwise estimators."""

    kind = "pipeline"

    def to_spec(self) -> Spec:
        return with_outcome(super().to_spec(), "classes")


class PipelineRegressor(Regressor):
    """Projections, then a regression, as one model. `steps` are specs or chartwise estimators."""

    kind = "pipeline"

    def to_spec(self) -> Spec:
        return with_outcome(super().to_spec(), "number")
