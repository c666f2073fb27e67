"""The options of a chart model."""

from typing import Annotated, Literal, Self, TypeAlias

from msgspec import Meta
from msgspec.structs import replace

from chartwise.charts.kernels.layout import KernelName
from chartwise.charts.metric import MetricName
from chartwise.data.folds import Folds
from chartwise.data.labels import outcome_type
from chartwise.errors import InvalidInput, message
from chartwise.kinds.base import ClassifierSpec, Count, Index
from chartwise.numerics.arrays import AnyArray
from chartwise.preprocessing.encoding import Style
from chartwise.preprocessing.geometry import COMPOSITIONAL, GeometryName

Directions: TypeAlias = Literal["pca", "pls"]
GlobalName: TypeAlias = Literal["trees", "random_trees", "forest", "linear"]
Penalty: TypeAlias = Annotated[float, Meta(ge=0, le=1e12)]
Positive: TypeAlias = Annotated[float, Meta(gt=0, le=1e12)]
Weight: TypeAlias = Annotated[float, Meta(ge=0, le=1000)]
_SOME = Meta(min_length=1)


class ChartSpec(ClassifierSpec, frozen=True, kw_only=True, tag="chart"):
    """Local regressions among each query's nearest training rows, for classes or a number.

    The first six options take a value or a list of candidates, and are tuned if left out.
    """

    # Each indicator is one more direction in which a row's neighbours may differ from it.
    encoding = Style(max_indicators=12)

    geometry: (
        Literal[GeometryName, "compositional"] | Annotated[tuple[GeometryName, ...], _SOME] | None
    ) = None
    directions: Directions | Annotated[tuple[Directions, ...], _SOME] | None = None
    support_size: Count | Annotated[tuple[Count, ...], _SOME] | None = None
    dimension: Index | Annotated[tuple[Index, ...], _SOME] | None = None
    ridge: Penalty | Annotated[tuple[Penalty, ...], _SOME] | None = None
    metric: MetricName | Annotated[tuple[MetricName, ...], _SOME] | None = None
    """Left out, it is `plain` unless `support_size` is left out too."""
    covariate_weight: Weight | Annotated[tuple[Weight, ...], _SOME] | None = None
    """The covariates' joint spread, over the parts'. Left out, it is tuned if anything is."""
    global_models: tuple[GlobalName, ...] | None = None
    """Models of the whole table that may join the charts. All, if the charts' options are open."""
    outcome: Literal["classes", "number"] | None = None
    """Left out, it follows from y."""
    unfold: bool = True
    kernel: KernelName = "gaussian"
    bandwidth: Positive = 1.0
    intercept_mass: Penalty = 0.5
    max_iterations: Annotated[int, Meta(ge=1, le=1000)] = 70
    tolerance: Positive = 1e-7
    fallback: Literal["constant", "abstain"] = "constant"
    folds: Folds = 5

    @property
    def outcome_type(self) -> Literal["classes", "number"]:  # type: ignore[override]
        return self.outcome or "classes"

    def for_outcomes(self, y: AnyArray) -> Self:
        outcome = self.outcome or outcome_type(y)
        is_for_classes = self.positive is not None or self.prevalence or self.threshold != 0.5
        if outcome == "number" and is_for_classes:
            raise InvalidInput(
                message(
                    "`positive`, `threshold` and `prevalence` need two classes, but y is a number."
                ),
                "invalid_spec",
            )
        return replace(self, outcome=outcome)

    @property
    def is_tuned(self) -> bool:
        choices = self.geometry, self.directions, self.support_size, self.dimension, self.ridge
        return bool(self.global_models) or any(
            isinstance(choice, tuple | None) or choice == "compositional"
            for choice in (*choices, self.metric or "plain", self.covariate_weight or 0)
        )

    @property
    def is_compositional(self) -> bool:
        names = self.geometry if isinstance(self.geometry, tuple) else (self.geometry,)
        return any(name == "compositional" or name in COMPOSITIONAL for name in names)
