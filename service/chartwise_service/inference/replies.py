"""The shapes of the columnar replies, for the OpenAPI document. Tests hold real replies to them."""

from typing import Annotated

import msgspec
from msgspec import UNSET, Meta, UnsetType

from chartwise.calibration import Report
from chartwise.calibration.multiclass import ClassFigures
from chartwise.data.labels import Label

Numbers = list[float | None]
Matrix = list[Numbers]
_Conflicts = Annotated[
    list[str],
    Meta(description="The ids that already have a different answer on this version, if any do."),
]


class FromVersion(msgspec.Struct, kw_only=True):
    model: str
    version: int


class Diagnostics(msgspec.Struct, kw_only=True):
    """How far to trust each row's answer. Those from `certificate` on are a chart's."""

    status: list[str]
    fallback: list[bool]
    out_of_support: list[bool]
    filled: list[int] | UnsetType = UNSET
    unseen: list[int] | UnsetType = UNSET
    unknown_share: Numbers | UnsetType = UNSET
    certificate: list[str] | UnsetType = UNSET
    dimension: list[int] | UnsetType = UNSET
    iterations: list[int] | UnsetType = UNSET
    effective_support: Numbers | UnsetType = UNSET
    fallback_share: Numbers | UnsetType = UNSET
    radius: Numbers | UnsetType = UNSET
    clearance: Numbers | UnsetType = UNSET
    distance_error: Numbers | UnsetType = UNSET
    variance_fraction: Numbers | UnsetType = UNSET
    gradient: Numbers | UnsetType = UNSET


class Explanation(msgspec.Struct, kw_only=True):
    """For each row, the columns that move its log odds or prediction most, and by how much.

    The log odds are those of the positive class or else the second, or of the top one of many.
    """

    columns: list[list[str | int | None]]
    effects: Matrix
    slopes: Matrix


class Predictions(FromVersion, kw_only=True):
    """One entry per row. `probability` needs a positive class; a regression gives `prediction`."""

    diagnostics: Diagnostics
    classes: list[Label] | UnsetType = UNSET
    probabilities: Matrix | UnsetType = UNSET
    positive: Label | UnsetType = UNSET
    probability: Numbers | UnsetType = UNSET
    predicted: list[Label | None] | UnsetType = UNSET
    prediction: Numbers | UnsetType = UNSET
    decision: Numbers | UnsetType = UNSET
    lower: Numbers | UnsetType = UNSET
    upper: Numbers | UnsetType = UNSET
    explanation: Explanation | UnsetType = UNSET
    ids: list[str] | UnsetType = UNSET
    recorded: bool | UnsetType = UNSET
    conflicts: _Conflicts | UnsetType = UNSET


class ScoreDiagnostics(msgspec.Struct, kw_only=True):
    """For PCA: Hotelling's T², the squared residual, and whether either is past its limit."""

    t2: Numbers | UnsetType = UNSET
    q: Numbers | UnsetType = UNSET
    outlier: list[bool] | UnsetType = UNSET
    filled: list[int] | UnsetType = UNSET
    unseen: list[int] | UnsetType = UNSET
    unknown_share: Numbers | UnsetType = UNSET


class Contributions(msgspec.Struct, kw_only=True):
    """For each row, up to five columns that contribute most to a statistic, largest first."""

    columns: Annotated[
        list[list[str | int | None]],
        Meta(description="By name, or else by position. Null where the contribution is 0."),
    ]
    contributions: Annotated[
        Matrix, Meta(description="Over all the model's columns, they sum to the statistic.")
    ]


class ScoreExplanation(msgspec.Struct, kw_only=True):
    """The columns behind the diagnostics `t2` and `q`."""

    t2: Contributions
    q: Contributions


class Scores(FromVersion, kw_only=True):
    scores: Matrix
    diagnostics: ScoreDiagnostics
    explanation: ScoreExplanation | UnsetType = UNSET
    ids: list[str] | UnsetType = UNSET


class Rows(FromVersion, kw_only=True):
    """Rows in the model's columns."""

    features: list[str] | None
    X: Matrix
    ids: list[str] | UnsetType = UNSET


class Evaluation(Report, frozen=True, kw_only=True):
    """A version's calibration. A figure that is undefined is null, and `notes` says why."""

    model: str
    version: int
    unknown_column_share: float
    absent_column_share: float
    unknown_share: float | None
    out_of_support_share: float
    macro_auc: float | UnsetType | None = UNSET
    multiclass_brier: float | UnsetType = UNSET
    by_class: list[ClassFigures] | UnsetType = UNSET
    confusion: list[list[int]] | UnsetType | None = UNSET


class Distances(msgspec.Struct):
    distances: list[list[float]]


class Unfolding(msgspec.Struct):
    """`coordinates` is null unless `certified`."""

    certified: bool
    certificate: str
    coordinates: list[list[float]] | None
