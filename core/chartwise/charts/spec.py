"""The options of a chart model."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from chartwise.base import ClassifierSpec, Count, Index
from chartwise.charts.kernels.layout import KernelName
from chartwise.geometry import GeometryName

Directions: TypeAlias = Literal["pca", "pls"]
Penalty: TypeAlias = Annotated[float, Meta(ge=0, le=1e12)]
Positive: TypeAlias = Annotated[float, Meta(gt=0, le=1e12)]


class ChartSpec(ClassifierSpec, frozen=True, kw_only=True, tag="chart"):
    """A local logistic regression among each query's nearest training rows."""

    geometry: GeometryName = "standardized"
    directions: Directions = "pls"
    support_size: Count = 60
    dimension: Index = 2
    ridge: Penalty = 1.0
    unfold: bool = True
    kernel: KernelName = "gaussian"
    bandwidth: Positive = 1.0
    intercept_mass: Penalty = 0.5
    max_iterations: Annotated[int, Meta(ge=1, le=1000)] = 70
    tolerance: Positive = 1e-7
    fallback: Literal["constant", "abstain"] = "constant"
