"""The one shape of every kind: a frozen `Spec` plus data gives an immutable `Fit`.

A fit's fields are its stored form: an artifact writes and reads them by their annotations.
Whatever can be derived from them is a `cached_property`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

import msgspec
from msgspec import Meta

from chartwise.data.columns import Absent, Unknown
from chartwise.data.dataset import Dataset
from chartwise.data.labels import Classes, Label
from chartwise.data.schema import ColumnType, Missing, Schema
from chartwise.data.table import Table
from chartwise.limits import DEFAULT_LIMITS, Limits
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray, Outputs
from chartwise.preprocessing.encoding import Style
from chartwise.preprocessing.geometry import COMPOSITIONAL

Operation: TypeAlias = Literal["predict", "project", "reconstruct", "impute", "simulate"]
Extra: TypeAlias = Literal["details", "interval", "explanation"]
Seed: TypeAlias = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Count: TypeAlias = Annotated[int, Meta(ge=1, le=2**31 - 1)]
Index: TypeAlias = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Share: TypeAlias = Annotated[float, Meta(gt=0, lt=1)]


class Spec(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="kind"):
    """Options of every kind. A subclass sets `tag`, and checks combinations in `__post_init__`."""

    outcome_type: ClassVar[Literal["classes", "number"] | None] = None
    """What the kind predicts."""
    encoding: ClassVar[Style] = Style()
    learns: ClassVar[bool] = True
    """False for a kind that only passes its rows on, so that nothing can leak into its fit."""

    seed: Seed = 0
    absent: Absent = "error"
    unknown: Unknown = "error"
    missing: Missing | None = None
    """By default `fill` for a kind that predicts. Projections have their own rules."""
    types: dict[str, ColumnType] | None = None
    covariates: tuple[Index | str, ...] = ()

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def is_compositional(self) -> bool:
        """Whether the table's numbers are parts of a whole."""
        return getattr(self, "geometry", None) in COMPOSITIONAL

    def check_rows(self, table: Table, schema: Schema, X: FloatArray) -> None:
        """Refuse rows that the kind cannot take. `X` is the table as the schema reads it."""

    def for_outcomes(self, y: AnyArray) -> Self:
        """This spec with whatever it leaves to the checked outcomes decided."""
        return self

    def for_other_rows(self) -> Self:
        """This spec without options that list training rows, for a refit inside a fold."""
        return self


class ClassifierSpec(Spec, frozen=True, kw_only=True):
    """Options of every kind that predicts classes."""

    outcome_type = "classes"

    positive: Label | None = None
    threshold: Annotated[float, Meta(ge=0, le=1)] = 0.5
    prevalence: Share | None = None


@dataclass(frozen=True)
class FitContext:
    """What a fit takes from its surroundings. None of it changes the model's answers."""

    limits: Limits = DEFAULT_LIMITS
    report_progress: Callable[[float], None] = lambda share_done: None
    validates: bool = True
    """False for a pipeline's earlier steps, which only project."""


class Fit(msgspec.Struct, frozen=True, kw_only=True, eq=False, dict=True, tag_field="kind"):
    """The numerics of a fitted model. A subclass sets `tag`, and narrows the type of `spec`.

    Operations receive C-contiguous float64 rows, in the model's own columns, and must not write
    to them. They may run on several threads at once.
    """

    accepts_missing: ClassVar[bool] = False
    """Whether every operation accepts missing values. `impute` always does."""

    spec: Spec
    n_features: Count
    warnings: tuple[str, ...] = ()

    @classmethod
    def train(cls, spec: Any, data: Dataset, context: FitContext) -> Self:
        raise NotImplementedError

    def validate(self) -> None:
        """Raise ValueError unless the fields agree. Runs before a loaded fit is first used."""
        raise NotImplementedError

    @property
    def operations(self) -> frozenset[Operation]:
        raise NotImplementedError

    @property
    def extras(self) -> frozenset[Extra]:
        """What `predict` can include."""
        return frozenset()

    @property
    def projection_extras(self) -> frozenset[Extra]:
        """What `project` can include."""
        return frozenset()

    @property
    def label_classes(self) -> Classes | None:
        """The classes that `predict` tells apart, for a classifier."""
        return None

    @property
    def classifier_spec(self) -> ClassifierSpec | None:
        """The spec that holds `threshold` and `prevalence`, for a classifier."""
        return self.spec if isinstance(self.spec, ClassifierSpec) else None

    @property
    def n_scores(self) -> int:
        """The number of columns that `project` returns."""
        return 0

    @property
    def is_compositional(self) -> bool:
        return False

    @property
    def keeps_columns(self) -> bool:
        """Whether new rows have the training table's columns."""
        return True

    @property
    def training_rows(self) -> FloatArray | None:
        """The table that it was trained on, if it holds that as it was given."""
        return None

    @property
    def row_cost(self) -> float:
        """Rough microseconds for one row, so that a server knows what to keep off its loop."""
        return 0.001 * self.n_features * max(self.n_scores, 4)

    def summary(self) -> Outputs:
        """Fitted quantities that stay small whatever the table's size."""
        raise NotImplementedError

    def fitted(self) -> Outputs:
        """Fitted quantities that grow with the table."""
        raise NotImplementedError

    def warm_up(self) -> None:
        """Load kernels and build what is derived, so that no request waits for them."""

    def predict(self, X: FloatArray, include: frozenset[Extra]) -> Outputs:
        """For an `explanation`, it may give `contributions`, which `Model` gathers and names."""
        raise NotImplementedError

    def project(self, X: FloatArray) -> Outputs:
        """`scores`, of shape (n_rows, n_scores), and `diagnostics`."""
        raise NotImplementedError

    def project_and_explain(self, X: FloatArray, sources: IntArray, names: AnyArray) -> Outputs:
        """With an `explanation`, in which column j of X counts for `names[sources[j]]`."""
        raise NotImplementedError

    def reconstruct(self, scores: FloatArray, components: IntArray) -> FloatArray:
        """Rows in the original units, from one column of `scores` per listed component."""
        raise NotImplementedError

    def impute(self, X: FloatArray) -> FloatArray:
        raise NotImplementedError

    def simulate(self, n_rows: int, seed: int) -> FloatArray:
        raise NotImplementedError
