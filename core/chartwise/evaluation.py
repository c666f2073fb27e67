"""A model's predictions, judged against outcomes: over all rows, and in each segment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias, get_args

import msgspec
import numpy as np

from chartwise.calibration import (
    Alarm,
    AlarmStatus,
    LogisticMap,
    compute_report,
    first_of_each_group,
    prevalence_shift,
)
from chartwise.calibration.alarm import FIRES_AT
from chartwise.calibration.by_class import ClassReport
from chartwise.calibration.regression import RegressionReport, regression_notes
from chartwise.data.labels import Classes, text_among_numbers
from chartwise.data.schema import Schema
from chartwise.data.segments import Segmentation
from chartwise.data.table import Table
from chartwise.errors import InvalidInput, message, quoted
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray, Outputs

Sampling: TypeAlias = Literal["population", "case_control"]
TOP_LABEL_NOTE = "With more than two classes, the figures are those of each row's top label."

_LARGE_SHARE = 0.1
# A table of taxa seldom lists those that none of its samples has.
_LARGE_SHARE_OF_TAXA = 0.5
_MIN_ROWS_OUT_OF_SUPPORT = 3


class Mismatch(msgspec.Struct, frozen=True):
    """How far an evaluated table is from what the model was trained on."""

    unknown_column_share: float
    """Of the table's columns, those that were ignored."""
    absent_column_share: float
    """Of the model's columns, those that no row gave."""
    unknown_share: float | None
    """For a composition, the mean share of a row's total that was ignored."""
    out_of_support_share: float

    @classmethod
    def of(cls, table: Table, schema: Schema, diagnostics: Outputs) -> "Mismatch":
        places, n_unknown = schema.places(table), 0
        if places is None:
            places = np.arange(schema.count)
        else:
            n_unknown = len(schema.unknown_places(table, places))
        is_known = places >= 0
        is_given = is_known if table.absent is None else is_known & ~table.absent.all(axis=0)
        ignored = diagnostics.get("unknown_share")
        return cls(
            n_unknown / max(n_unknown + int(is_known.sum()), 1),
            1 - len(np.unique(places[is_given])) / schema.count,
            None if ignored is None else float(ignored.mean()),
            float(diagnostics["out_of_support"].mean()),
        )

    def notes(self, n_rows: int, is_compositional: bool) -> tuple[str, ...]:
        found = []
        if self.unknown_share is None and self.unknown_column_share >= _LARGE_SHARE:
            found.append(
                f"The model does not know {self.unknown_column_share:.0%} of the table's columns, "
                "and ignored them; check that their names are those of the training table."
            )
        if self.unknown_share is not None and self.unknown_share >= _LARGE_SHARE:
            found.append(
                f"On average, {self.unknown_share:.0%} of a row's total is in columns that the "
                "model does not know, and was ignored; check that their names are those of the "
                "training table."
            )
        if self.absent_column_share >= (_LARGE_SHARE_OF_TAXA if is_compositional else _LARGE_SHARE):
            found.append(f"The table lacks {self.absent_column_share:.0%} of the model's columns.")
        if self.out_of_support_share >= max(_LARGE_SHARE, _MIN_ROWS_OUT_OF_SUPPORT / n_rows):
            found.append(
                f"{self.out_of_support_share:.0%} of the rows are out of support: unlike the "
                "training rows."
            )
        return tuple(found)


def monitored(outputs: Outputs) -> tuple[FloatArray, AnyArray]:
    """From a `predict` reply, each row's monitored probability and the label that it refers to.

    That is the positive class, or else the second of two, or else the row's top label.
    An abstention has the probability NaN.

    >>> monitored({"classes": ("a", "b", "c"), "probabilities": np.array([[0.2, 0.1, 0.7]])})
    (array([0.7]), array(['c'], dtype=object))
    """
    labels, probabilities = outputs["classes"], outputs["probabilities"]
    if len(labels) > 2:
        columns = probabilities.argmax(axis=1)
    else:
        columns = np.full(len(probabilities), labels.index(outputs.get("positive", labels[1])))
    return probabilities[np.arange(len(columns)), columns], np.array(labels, dtype=object)[columns]


def came_true(classes: Classes, labels: AnyArray, y: AnyArray) -> FloatArray:
    """1 where the checked outcome is the monitored label, else 0. A fraction stays a fraction."""
    if len(classes.labels) > 2:
        return np.array(classes.codes(y) == classes.codes(labels), dtype=np.float64)
    share = classes.second_class_share(y)
    return 1 - share if classes.positive_index == 0 else share


def check_sampling(sampling: str | None, prevalence: float | None) -> None:
    if sampling not in (None, *get_args(Sampling)):
        raise InvalidInput(
            f"sampling is {quoted([sampling])}; it is one of {quoted(get_args(Sampling))}."
        )
    if sampling is None and prevalence is not None:
        raise InvalidInput(
            "This model has a prevalence, so say how these rows were drawn: "
            "set sampling to 'population' or 'case_control'.",
            "missing_sampling",
        )
    if sampling == "case_control" and prevalence is None:
        raise InvalidInput(
            "sampling 'case_control' needs a model that was fitted with a prevalence; "
            "leave sampling out."
        )


@dataclass(frozen=True)
class Judged:
    """A `predict` reply, with its rows' checked outcomes, groups and weights."""

    outputs: Outputs
    y: AnyArray
    groups: IntArray | None = None
    weights: FloatArray | None = None

    def take(self, rows: IntArray) -> "Judged":
        outputs = {
            name: value[rows] if isinstance(value, np.ndarray) else value
            for name, value in self.outputs.items()
        }
        diagnostics = self.outputs["diagnostics"]
        outputs["diagnostics"] = {name: each[rows] for name, each in diagnostics.items()}
        groups = None if self.groups is None else self.groups[rows]
        weights = None if self.weights is None else self.weights[rows]
        return Judged(outputs, self.y[rows], groups, weights)

    def counted(self, answers: FloatArray) -> IntArray:
        """The rows that have an answer, and any weight."""
        has_weight = True if self.weights is None else self.weights > 0
        return np.flatnonzero(~np.isnan(answers) & has_weight)


class NumberJudge:
    """Reports on predictions of a number."""

    def report(self, rows: Judged, n_segments: int = 0) -> Outputs:
        if rows.y.dtype == object:
            raise InvalidInput(
                message("{}, but this model predicts a number.", text_among_numbers(rows.y)),
                "invalid_target",
            )
        notes: tuple[str, ...] = ()
        if abstained := int(np.isnan(rows.outputs["prediction"]).sum()):
            notes = (f"Abstentions are left out of the figures: {abstained:,} here.",)
        rows = rows.take(rows.counted(rows.outputs["prediction"]))
        if not len(rows.y):
            figures = dict.fromkeys(RegressionReport.__struct_fields__)
            return figures | {"n": 0, "notes": (*notes, "There are no pairs to judge.")}
        outputs, y = rows.outputs, rows.y.astype(np.float64)
        weights = np.ones(len(y)) if rows.weights is None else rows.weights
        bounds = (outputs["lower"], outputs["upper"]) if "lower" in outputs else None
        report = RegressionReport.of(outputs["prediction"], y, weights, bounds)
        notes += regression_notes(
            report, outputs["prediction"], y, weights, bounds, rows.groups, n_segments or 1
        )
        return msgspec.structs.asdict(report) | {"notes": notes}

    def notes(self, rows: Judged) -> tuple[str, ...]:
        if "lower" in rows.outputs:
            return ()
        return ("The model has no intervals, so interval_coverage and interval_width are null.",)


@dataclass(frozen=True)
class ClassJudge:
    """Reports on a classifier's probabilities."""

    classes: Classes
    seed: int = 0
    is_ordered: bool = False
    shift: LogisticMap | None = None
    """From the model's prevalence to a case-control sample. Segments share the whole sample's."""
    alarm_shift: LogisticMap | None = None
    share: float | None = None

    def for_case_control(self, rows: Judged, prevalence: float) -> Self:
        p, labels = monitored(rows.outputs)
        outcomes = came_true(self.classes, labels, rows.y)
        if not 0 < (share := float(np.average(outcomes, weights=rows.weights))) < 1:
            raise InvalidInput(
                "y has a single class; a case-control sample needs both.", "single_class"
            )
        # Where cases are sampled more often than controls, the alarm's rows have another share.
        watched = outcomes[self._watched(rows, p)]
        shares = share, float(watched.mean()) if watched.size else share
        shift, alarm_shift = (prevalence_shift(each, prevalence) for each in shares)
        return replace(self, shift=shift, alarm_shift=alarm_shift, share=share)

    def report(self, rows: Judged, n_segments: int = 0) -> Outputs:
        """For a segment, `n_segments` says how many share one 5% chance of a false alarm."""
        outputs = rows.outputs
        p, labels = monitored(outputs)
        outcomes = came_true(self.classes, labels, rows.y)
        alarm = self.alarm(rows, p, outcomes)
        report = compute_report(
            self.shift.probability(p) if self.shift else p,
            outcomes,
            weights=rows.weights,
            groups=rows.groups,
            statuses=outputs["diagnostics"]["status"],
            alarm=_as_one_of(n_segments, alarm) if n_segments else alarm,
        )
        figures: Outputs = msgspec.to_builtins(report)
        if self.shift and report.roc:
            # A threshold is of use only on the model's own scale.
            unshifted = LogisticMap(-self.shift.intercept).probability
            thresholds = unshifted(np.array(report.roc.threshold[1:]))
            figures["roc"]["threshold"] = (None, *thresholds.tolist())
        answers = outputs["probabilities"], outputs["predicted"]
        by_class = ClassReport.of(
            self.classes, *answers, self.classes.targets(rows.y), rows.weights
        )
        return by_class.added_to(figures)

    def alarm(self, rows: Judged, p: FloatArray, outcomes: FloatArray) -> AlarmStatus:
        watched = self._watched(rows, p)
        claimed = self.alarm_shift.probability(p[watched]) if self.alarm_shift else p[watched]
        return Alarm().update(claimed, outcomes[watched]).status()

    def notes(self, rows: Judged) -> tuple[str, ...]:
        """What holds for the report and for all its segments."""
        labels, notes = self.classes.labels, []
        if len(labels) > 2:
            notes.append(TOP_LABEL_NOTE)
        elif self.classes.positive_index is None:
            notes.append(f"No class is positive, so the figures refer to {quoted(labels[1:])}.")
        if rows.groups is not None:
            notes.append(
                "The alarm counts one row of each group. The other figures count every row."
            )
        if rows.weights is not None:
            notes.append(
                "The alarm counts a random sample of the rows, each with a chance in proportion "
                "to its weight. Counts, as in n and confusion, are of rows and not of weight."
            )
        if self.share is not None:
            notes.append(
                f"Log odds are shifted to this sample's share of positives, {self.share:.3g}."
            )
        return tuple(notes)

    def _watched(self, rows: Judged, p: FloatArray) -> IntArray:
        """The rows that the alarm counts, in its order."""
        random, watched = np.random.default_rng(self.seed), rows.counted(p)
        if not self.is_ordered:
            watched = random.permutation(watched)
        if rows.groups is not None:
            watched = watched[first_of_each_group(rows.groups[watched].tolist())]
        if rows.weights is not None:
            # A weighted likelihood ratio would void the guarantee. What rejection sampling keeps
            # is a plain sample of the weighted population, even if weights follow the outcomes.
            weights = rows.weights[watched]
            watched = watched[random.random(len(watched)) * weights.max(initial=0) < weights]
        return watched


def evaluate(
    judge: ClassJudge | NumberJudge, rows: Judged, segments: Sequence[Segmentation] | None = None
) -> Outputs:
    """The report on all the rows, with one for each value of the segments in `by_segment`."""
    report = judge.report(rows)
    report["notes"] = (*judge.notes(rows), *report["notes"])
    if segments is None:
        return report
    n_values = sum(len(each.values) for each in segments)

    def report_on(part: Judged) -> Outputs:
        outside = float(part.outputs["diagnostics"]["out_of_support"].mean())
        return judge.report(part, n_values) | {"out_of_support_share": outside}

    report["by_segment"] = {
        each.name: {value: report_on(rows.take(own)) for value, own in each.parts()}
        for each in segments
    }
    report["notes"] += tuple(note for each in segments for note in each.notes)
    return report


def _as_one_of(n_alarms: int, alarm: AlarmStatus) -> AlarmStatus:
    """The verdict after the last pair, at a level that is divided among the alarms."""
    if alarm.e_value >= FIRES_AT * n_alarms:
        return msgspec.structs.replace(alarm, fired_at=alarm.n)
    return msgspec.structs.replace(Alarm().status(), e_value=alarm.e_value, n=alarm.n)
