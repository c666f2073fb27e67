"""What the kinds that take gaps share."""

from typing import ClassVar

from chartwise.data.dataset import Dataset
from chartwise.errors import InvalidInput, quoted
from chartwise.numerics.arrays import Outputs
from chartwise.preprocessing.geometry import Geometry
from chartwise.projections.checks import column_names
from chartwise.projections.projection import (
    CenteringSpec,
    Projection,
    check_unit_rows,
    describe_variance,
)
from chartwise.projections.scaling import Moments, Scaling


class GappyProjection(Projection, frozen=True, kw_only=True):
    takes_gaps: ClassVar[bool] = True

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
        raise InvalidInput("Every cell of X is a gap; send some numbers.", "empty_table")
    scaling = Scaling.learn(
        Geometry("euclidean"), moments, data.features, center=spec.center, scale=spec.scale
    )
    return scaling, moments


def empty_warning(scaling: Scaling, data: Dataset) -> tuple[str, ...]:
    if not scaling.empty.size:
        return ()
    names = quoted(column_names(scaling.empty, data.features))
    return (f"The columns {names} have no observed cell, so they stay gaps.",)
