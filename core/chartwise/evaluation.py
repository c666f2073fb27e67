"""A classifier's predictions, judged against outcomes."""

from typing import Literal, TypeAlias, get_args

import msgspec
import numpy as np

from chartwise.calibration import (
    Alarm,
    Report,
    compute_report,
    first_of_each_group,
    prevalence_shift,
)
from chartwise.data.labels import Classes
from chartwise.data.schema import Schema
from chartwise.data.table import Table
from chartwise.errors import InvalidInput, quoted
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


def evaluate(
    outputs: Outputs,
    classes: Classes,
    y: AnyArray,
    groups: IntArray | None,
    *,
    shuffle_seed: int | None,
    shift_from: float | None,
) -> Report:
    """Report on a `predict` reply. `shift_from` is the prevalence, given a case-control sample."""
    p, labels = monitored(outputs)
    outcomes = came_true(classes, labels, y)
    notes = [TOP_LABEL_NOTE] if len(classes.labels) > 2 else []
    if len(classes.labels) == 2 and classes.positive_index is None:
        notes.append(f"No class is positive, so the figures refer to {quoted(classes.labels[1:])}.")

    counted = np.flatnonzero(~np.isnan(p))
    if shuffle_seed is not None:
        counted = np.random.default_rng(shuffle_seed).permutation(counted)
    if groups is not None:
        counted = counted[first_of_each_group(groups[counted].tolist())]
        notes.append("The alarm counts one row of each group. The other figures count every row.")
    watched = p[counted]
    if shift_from is not None:
        if not 0 < (share := float(outcomes.mean())) < 1:
            raise InvalidInput(
                "y has a single class; a case-control sample needs both.", "single_class"
            )
        p = prevalence_shift(share, shift_from).probability(p)
        notes.append(f"Log odds are shifted to this sample's share of positives, {share:.3g}.")
        # Where cases are sampled more often than controls, the alarm's rows have another share.
        own_share = float(outcomes[counted].mean()) if counted.size else share
        watched = prevalence_shift(own_share, shift_from).probability(watched)
    return compute_report(
        p,
        outcomes,
        statuses=outputs["diagnostics"]["status"],
        alarm=Alarm().update(watched, outcomes[counted]).status(),
        notes=tuple(notes),
    )
