"""Monitoring's response bodies. Times are those at which predictions were made."""

from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta

from chartwise.calibration import AlarmStatus, BrierDifference, Histogram, Report
from chartwise.calibration.top_label import TopLabelFigures
from chartwise.drift import ColumnDrift


class Waiting(msgspec.Struct, frozen=True):
    """The outcomes that the alarm lacks. It takes an awaited one in the model's favour."""

    pairs: int
    """Always 0, as no pair is held up. It remains for callers of release 0.1.0."""
    behind: datetime | None
    """When the oldest prediction was made whose outcome is awaited."""
    until: datetime | None
    """When the alarm will skip that one, unless its outcome comes first."""
    passed_over: int
    """Predictions whose outcome did not come within `outcome_wait`."""
    one_sided: bool
    """The alarm is held back: its latest outcomes are of one class, and others never came."""


class SegmentReport(Report, frozen=True, kw_only=True):
    """The records with one value of a segment. Its alarm fires at an `e_value` of 4,000."""

    waiting: Waiting
    out_of_support_share: float | None
    by_class: tuple[TopLabelFigures, ...] | None
    """For more than two classes."""
    confusion: tuple[tuple[int, ...], ...] | None
    """For 3 to 100 classes: counts of rows, by true class and then by top label."""


class FiringSegment(msgspec.Struct, frozen=True):
    """A segment's value whose own alarm is firing."""

    segment: str
    value: str
    alarm: AlarmStatus


class Calibration(Report, frozen=True, kw_only=True, tag_field="outcome", tag="classes"):
    """A version's recorded predictions against their outcomes.

    `alarm` and `waiting` cover all predictions since `alarm_reset_at`, whatever the time range.
    """

    model: str
    version: int
    since: datetime | None
    until: datetime | None
    waiting: Waiting
    alarm_reset_at: datetime | None
    by_class: tuple[TopLabelFigures, ...] | None = None
    """For more than two classes."""
    confusion: tuple[tuple[int, ...], ...] | None = None
    """For 3 to 100 classes: counts of rows, by true class and then by top label."""
    firing_segments: Annotated[
        tuple[FiringSegment, ...], Meta(description="Of all names, whatever the time range.")
    ] = ()
    by_segment: Annotated[
        dict[str, dict[str, SegmentReport]] | msgspec.UnsetType,
        Meta(description="With `by`: a report for each value, under the segment's name."),
    ] = msgspec.UNSET


class Errors(msgspec.Struct, frozen=True, kw_only=True):
    """Predictions of a number against their outcomes. Without pairs, the figures are null."""

    n: int
    rmse: float | None = None
    constant_rmse: float | None = None
    """That of always answering with the mean of these outcomes."""
    mae: float | None = None
    bias: float | None = None
    """The mean of prediction less outcome."""
    n_intervals: int = 0
    """The pairs that were recorded with a 95% prediction interval."""
    interval_coverage: float | None = None
    """The share of those whose outcome lay within it."""
    interval_width: float | None = None


class StatusErrors(msgspec.Struct, frozen=True):
    n: int
    """Rows with this status and an outcome, abstentions included."""
    rmse: float | None


class NumericSegmentReport(Errors, frozen=True, kw_only=True):
    """The records with one value of a segment, for a version that predicts a number."""

    pending: int
    coverage: float | None
    out_of_support_share: float | None
    by_status: dict[str, StatusErrors]
    faults: tuple[str, ...]
    """As in the whole report, allowing for the number of values that are judged."""
    notes: tuple[str, ...]


class NumericCalibration(Errors, frozen=True, kw_only=True, tag_field="outcome", tag="number"):
    """The recorded predictions of a version that predicts a number, against their outcomes."""

    model: str
    version: int
    since: datetime | None
    until: datetime | None
    pending: int
    coverage: float | None
    """The share of predictions that have an outcome."""
    by_status: dict[str, StatusErrors]
    faults: tuple[str, ...]
    """A bias, or a lack of interval coverage, that chance does not explain in this range."""
    notes: tuple[str, ...]
    by_segment: Annotated[
        dict[str, dict[str, NumericSegmentReport]] | msgspec.UnsetType,
        Meta(description="With `by`: a report for each value, under the segment's name."),
    ] = msgspec.UNSET


class Period(msgspec.Struct, frozen=True, kw_only=True):
    """`brier` is `miscalibration` − `discrimination` + `uncertainty`. Without pairs, null."""

    since: datetime
    until: datetime
    n: int
    pending: int
    coverage: float | None
    brier: float | None
    miscalibration: float | None
    discrimination: float | None
    uncertainty: float | None
    status_shares: dict[str, float]
    """Of all predictions, with or without an outcome."""


class NumericPeriod(Errors, frozen=True, kw_only=True):
    """A period of a version that predicts a number."""

    since: datetime
    until: datetime
    pending: int
    coverage: float | None
    status_shares: dict[str, float]
    """Of all predictions, with or without an outcome."""


class NumericHistory(msgspec.Struct, frozen=True, tag_field="outcome", tag="number"):
    """Equal periods, from the first prediction in the range to the last."""

    model: str
    version: int
    periods: list[NumericPeriod]


class History(msgspec.Struct, frozen=True, tag_field="outcome", tag="classes"):
    """Equal periods, from the first prediction in the range to the last."""

    model: str
    version: int
    periods: list[Period]


class Signal(msgspec.Struct, frozen=True):
    """A share of `n` rows, beside the version's own figure, if it has one."""

    n: int
    observed: float | None
    expected: float | None
    drifting: bool


class Drift(msgspec.Struct, frozen=True, kw_only=True):
    """How a version's traffic differs from its validation and training table, without outcomes."""

    model: str
    version: int
    n: int
    """Recorded predictions."""
    drifting: bool
    """Whether any signal or column is."""
    columns: list[ColumnDrift]
    """Most drifted first. They cover all replicas' rows, with or without ids, and projected too."""
    n_counted: int
    """The rows behind `columns`."""
    counted_since: datetime | None
    """When the first of them came. Counts are kept by period, so it may precede the time range."""
    counted_until: datetime | None
    signals: dict[str, Signal]
    """Those that apply, of `fallback`, `out_of_support`, `outlier` and `probabilities`.

    The last is the share of rows that would have to change bins to give `expected_histogram`.
    """
    status_shares: dict[str, float]
    expected_status_shares: dict[str, float] | None
    histogram: Histogram | None
    expected_histogram: Histogram | None
    notes: tuple[str, ...]


class Overview(msgspec.Struct, frozen=True):
    """All three views from one reading. A version that predicts nothing has only `drift`."""

    calibration: Calibration | NumericCalibration | None
    history: History | NumericHistory | None
    drift: Drift


class Comparison(BrierDifference, frozen=True, kw_only=True):
    """Two versions on the ids that both predicted. For regressions, the loss is squared error.

    With more than two classes, it is half the Brier loss over all classes, where the others share
    evenly what the top label leaves.
    """

    pending: int
    """The shared ids that have no outcome."""
    coverage: float | None
    model: str
    version: int
    against: int
    errors: Errors | None = None
    """For regressions, the figures of `version` on the pairs that both answered."""
    errors_against: Errors | None = None


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """One version's recorded answer for one id."""

    id: Annotated[str, Meta(description="One of over 128 bytes is `sha256:` and its digest.")]
    group: str | None
    version: int
    time: datetime
    probability: Annotated[
        float | None, Meta(description="Of `label`. Null for an abstention, and for numbers.")
    ]
    label: Annotated[
        bool | int | float | str | None,
        Meta(description="The class that is monitored: the positive one, or the row's top label."),
    ]
    prediction: Annotated[float | None, Meta(description="For a numeric outcome.")]
    status: str
    outcome: bool | int | float | str | None
    segments: dict[str, str]
    inputs: Annotated[
        dict[str, float | str | None] | None,
        Meta(description="The row by column, if it was recorded under `store_inputs`."),
    ]


class Receipt(msgspec.Struct, frozen=True):
    """What became of a batch of outcomes."""

    accepted: int
    repeated: int
    unknown: list[str]
    """Ids without a recorded prediction. Their outcomes are not kept."""


class Erasure(msgspec.Struct, frozen=True):
    """What was erased, and where the same ids or groups live on."""

    predictions: int
    outcomes: int
    versions: list[int]
    """Versions whose training rows include them. Refit without those rows, and delete these."""
    unchecked_versions: list[int]
    """Versions that cannot tell: fitted without such keys, or with a damaged artifact."""
