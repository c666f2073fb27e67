"""Each kind as a scikit-learn estimator, whose parameters are the options of its spec."""

from chartwise.estimators.predictors import (
    ChartClassifier,
    ChartRegressor,
    DiscriminantClassifier,
    LinearRegressor,
    LogisticClassifier,
    PipelineClassifier,
    PipelineRegressor,
)
from chartwise.estimators.transformers import (
    DineofImputer,
    DiscriminantTransformer,
    EofTransformer,
    IspcaTransformer,
    PcaTransformer,
    PipelineTransformer,
    SpcaTransformer,
)

__all__ = [
    "ChartClassifier",
    "ChartRegressor",
    "DineofImputer",
    "DiscriminantClassifier",
    "DiscriminantTransformer",
    "EofTransformer",
    "IspcaTransformer",
    "LinearRegressor",
    "LogisticClassifier",
    "PcaTransformer",
    "PipelineClassifier",
    "PipelineRegressor",
    "PipelineTransformer",
    "SpcaTransformer",
]
