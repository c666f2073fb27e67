"""The shapes of the columnar replies, for the OpenAPI document. Tests hold real replies to them."""

from typing import Annotated

import msgspec
from msgspec import UNSET, Meta, UnsetType

from chartwise.calibration import Histogram, Report
from chartwise.calibration.by_class import ClassFigures
from chartwise.data.labels import Label

Numbers = list[float | None]
Matrix = list[Numbers]
_Conflicts = Annotated[
    list[str],
    Meta(description="The ids that already have a different answer on this version, if any do."),
]
_Bound = Annotated[
    Numbers,
    Meta(
        description="With `include=interval`, an end of a 95% interval: for the probability of the "
        "positive class or else the second, for that of the top one of many, or for a numeric "
        "outcome itself."
    ),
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

    The log odds are those of the positive class or else the second, or of the top one of many. A
    number's effects are in its own units.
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
    lower: _Bound | UnsetType = UNSET
    upper: _Bound | UnsetType = UNSET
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


_Figure = float | UnsetType | None


class Figures(Report, frozen=True, kw_only=True):
    """A report on labelled rows. A figure that is undefined is null, and `notes` says why.

    For a model that predicts a number, it has `n`, `notes`, and the fields from `rmse` on.
    """

    histogram: Histogram | UnsetType = UNSET  # type: ignore[assignment]
    macro_auc: Annotated[_Figure, Meta(description="With more than two classes.")] = UNSET
    multiclass_brier: Annotated[_Figure, Meta(description="With more than two classes.")] = UNSET
    by_class: list[ClassFigures] | UnsetType = UNSET
    confusion: Annotated[
        list[list[int]] | UnsetType | None,
        Meta(description="Rows by true class, then by predicted class, ordered as in `by_class`."),
    ] = UNSET
    rmse: Annotated[_Figure, Meta(description="The root mean squared error.")] = UNSET
    constant_rmse: Annotated[_Figure, Meta(description="That of these rows' own mean.")] = UNSET
    mae: Annotated[_Figure, Meta(description="The mean absolute error.")] = UNSET
    bias: Annotated[_Figure, Meta(description="The mean of prediction less outcome.")] = UNSET
    interval_coverage: Annotated[
        _Figure, Meta(description="The share of outcomes within their 95% prediction intervals.")
    ] = UNSET
    interval_width: Annotated[_Figure, Meta(description="The intervals' mean width.")] = UNSET
    out_of_support_share: float


class Evaluation(Figures, frozen=True, kw_only=True):
    """A version's report on labelled rows, and how far their table is from its own.

    For a model that predicts a number, it has `n`, `notes`, and the fields from `rmse` on.
    """

    model: str
    version: int
    unknown_column_share: float
    absent_column_share: float
    unknown_share: float | None
    by_segment: Annotated[
        dict[str, dict[str, Figures]] | UnsetType,
        Meta(description="With `segments`: a report for each value, under each name."),
    ] = UNSET


class Distances(msgspec.Struct):
    distances: list[list[float]]


class Unfolding(msgspec.Struct):
    """`coordinates` is null unless `certified`."""

    certified: bool
    certificate: str
    coordinates: list[list[float]] | None
