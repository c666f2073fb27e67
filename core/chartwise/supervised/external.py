"""Another model's probabilities, passed on unchanged so that they can be monitored."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Literal, Self

import msgspec
import numpy as np

from chartwise.data.columns import fold
from chartwise.data.dataset import Dataset
from chartwise.data.labels import Classes, Label, as_outcomes
from chartwise.data.schema import Schema
from chartwise.data.table import Table, column_label
from chartwise.errors import InvalidInput, Message, column_ref, message, option_ref, quoted
from chartwise.evaluation import ClassJudge, Judged, came_true, monitored
from chartwise.kinds.base import ClassifierSpec, Extra, Fit, FitContext, Operation
from chartwise.numerics.arrays import AnyArray, FloatArray, Outputs
from chartwise.supervised.base import Outcomes, basic_diagnostics
from chartwise.supervised.validation import Validation

# Single precision may overshoot an end.
_ROUNDING = 1e-6
# Two decimals are enough for a column, as long as the row's sum stays near 1.
_SUM_ERROR_PER_COLUMN, _MAX_SUM_ERROR = 0.005, 0.05
_WORD = r"(?:p|pr|prob|proba|probability|pred|score|class)"
# As in p_yes, P(yes), .pred_yes, p1 and yes_probability.
_AFFIXED = re.compile(
    rf"\.?(?:{_WORD}(?:[ _.:]|(?=\d)))+(.+)|{_WORD}[(\[](.+)[)\]]|(.+)[ _.]{_WORD}"
)
_CLASSES = option_ref("classes", text="the spec's classes")


class ExternalSpec(ClassifierSpec, frozen=True, kw_only=True, tag="external"):
    """Monitors a model that runs elsewhere. `X` holds its probabilities, which come back unchanged.

    Fit it to held-out rows. `X` has a column for each class, or one for the positive class of two.
    """

    learns = False

    missing: Literal["error", "zero"] = "error"
    classes: (
        Annotated[
            tuple[Label, ...],
            msgspec.Meta(
                min_length=1,
                max_length=1000,
                description="The class of each column. By default the columns' names say, and "
                "unnamed columns are in the sorted order of the classes.",
            ),
        ]
        | None
    ) = None

    def check_rows(self, table: Table, schema: Schema, X: FloatArray) -> None:
        if not schema.is_numeric.all():
            others = np.flatnonzero(~schema.is_numeric).tolist()
            raise InvalidInput(
                message(
                    "The columns {} hold no numbers, but an external model takes only another "
                    "model's probabilities; {}.",
                    column_ref(schema.names[at] if schema.names else at for at in others),
                    message("name them in `drop`") if table.file else "leave them out",
                ),
                "invalid_probability",
            )
        if not (X.min() >= -_ROUNDING and X.max() <= 1 + _ROUNDING):
            schema.refuse_missing(table, X, "a probability cannot be filled in")
            row, at = np.argwhere((X < -_ROUNDING) | (X > 1 + _ROUNDING))[0].tolist()
            raise InvalidInput(
                message(
                    "{}, column {} is {}, which is no probability. Send the other model's "
                    "probabilities, from 0 to 1, and not its features, log odds or percentages.",
                    table.row_label(row),
                    column_label(at, schema.names),
                    quoted([X.item(row, at)]),
                ),
                "invalid_probability",
            )
        if (width := X.shape[1]) > 1:
            tolerance = min(_SUM_ERROR_PER_COLUMN * width, _MAX_SUM_ERROR) + _ROUNDING
            if (is_off := np.abs(X.sum(axis=1) - 1) > tolerance).any():
                row = int(is_off.argmax())
                raise InvalidInput(
                    message(
                        "{} sums to {}, but the probabilities of all classes sum to 1. Send a "
                        "column for each class and no others, and divide one-against-the-rest "
                        "scores by their sum.",
                        table.row_label(row),
                        f"{X[row].sum():.6g}",
                    ),
                    "invalid_probability",
                )


class ExternalFit(Fit, frozen=True, kw_only=True, tag="external"):
    spec: ExternalSpec
    classes: Classes
    column_classes: tuple[int, ...]
    """The index of each column's class."""
    validation: Validation | None = None

    @classmethod
    def train(cls, spec: ExternalSpec, data: Dataset, context: FitContext) -> Self:
        outcomes = _outcomes(spec, data, context)
        classes, width = outcomes.classes, data.X.shape[1]
        columns = _column_classes(spec, classes, data.features, width)
        if width == 1 and classes.positive_index is None:
            classes = Classes(classes.labels, columns[0])
        fit = cls(spec=spec, n_features=width, classes=classes, column_classes=columns)
        outputs = fit.predict(data.X, frozenset())
        validation = Validation.of(
            outputs["probabilities"],
            outcomes.targets,
            outcomes.population_weights,
            data.groups,
            classes,
            "converged",
            outputs["predicted"],
        )
        rows = Judged(outputs, data.require_y(spec.kind), data.groups, data.weights)
        warnings = tuple(fit._warnings(validation, rows))
        return msgspec.structs.replace(fit, validation=validation, warnings=warnings)

    def validate(self) -> None:
        n_classes, columns = len(self.classes.labels), sorted(self.column_classes)
        is_single = n_classes == 2 and columns in ([0], [1])
        if len(columns) != self.n_features or not (is_single or columns == [*range(n_classes)]):
            raise ValueError("each class must have one column, or one of two the only column")

    @property
    def operations(self) -> frozenset[Operation]:
        return frozenset({"predict"})

    @property
    def label_classes(self) -> Classes:
        return self.classes

    def summary(self) -> Outputs:
        return {
            "classes": self.classes.labels,
            "column_classes": self._column_labels,
            "validation": self.validation and self.validation.summary(),
        }

    def fitted(self) -> Outputs:
        return {}

    def predict(self, X: FloatArray, include: frozenset[Extra]) -> Outputs:
        P = np.empty((len(X), len(self.classes.labels)))
        P[:, self.column_classes] = X.clip(0, 1)
        if self.n_features == 1:
            (given,) = self.column_classes
            P[:, 1 - given] = 1 - P[:, given]
        outputs = self.classes.outputs(P, self.spec.threshold)
        outputs["diagnostics"] = basic_diagnostics(np.zeros(len(X), np.bool_))
        return outputs

    @cached_property
    def _column_labels(self) -> tuple[Label, ...]:
        return tuple(self.classes.labels[at] for at in self.column_classes)

    def _warnings(self, validation: Validation, rows: Judged) -> Iterator[str]:
        by_class = validation.by_class.by_class if validation.by_class else ()
        aucs = [each.auc for each in by_class if each.auc is not None]
        if min(aucs, default=1) < 0.5 and (validation.skill.lower or 0) > 0:
            yield (
                "The probabilities do worse than a constant, so they may be those of other "
                f"classes. The columns were read as {quoted(self._column_labels)}; if that is "
                "wrong, list each column's class in the spec's classes."
            )
            return
        P, targets = rows.outputs["probabilities"], self.classes.targets(rows.y)
        p, labels = monitored(rows.outputs)
        outcomes = came_true(self.classes, labels, rows.y)
        judge = ClassJudge(self.classes, self.spec.seed)
        if np.array_equal(P, targets):
            yield (
                "The probabilities equal the outcomes. Send those of rows that the other model "
                "was not trained on."
            )
        elif n_ruled_out := int(np.count_nonzero(np.abs(p - outcomes) == 1)):
            yield (
                f"Outcomes that a probability of exactly 0 or 1 had ruled out: {n_ruled_out:,}. "
                "One such outcome can fire the alarm, and they distort recalibration. Send "
                "probabilities and not predicted classes, and keep them off 0 and 1, as by "
                "clipping to 0.001 and 0.999."
            )
        # A case-control sample is not meant to match the probabilities.
        elif not self.spec.prevalence and judge.alarm(rows, p, outcomes).firing:
            yield (
                "The probabilities are already miscalibrated on these rows, so expect the alarm "
                "to fire. Record some predictions and their outcomes, and recalibrate."
            )


def _outcomes(spec: ExternalSpec, data: Dataset, context: FitContext) -> Outcomes:
    outcomes = Outcomes.of(spec, data, context.limits)
    if len(spec.classes or ()) <= len(outcomes.classes.labels):
        return outcomes
    # The held-out rows may lack a rare class.
    classes = Classes.learn(_listed(spec), spec.positive)
    return replace(outcomes, classes=classes, targets=classes.targets(data.require_y(spec.kind)))


def _listed(spec: ExternalSpec) -> AnyArray:
    try:
        return as_outcomes(spec.classes)
    except InvalidInput:
        raise InvalidInput(
            "spec: classes must be all numbers, all booleans or all text.", "invalid_spec"
        ) from None


def _column_classes(
    spec: ExternalSpec, classes: Classes, names: tuple[str, ...] | None, width: int
) -> tuple[int, ...]:
    labels = classes.labels
    if spec.classes is not None and len(spec.classes) != width:
        raise _mismatch(
            message(
                "X has {} columns, but {} has {} entries; list the class of each column.",
                width,
                _CLASSES,
                len(spec.classes),
            )
        )
    if width != len(labels) and (width, len(labels)) != (1, 2):
        raise _mismatch(
            message(
                "y has {} classes ({}), but the number of columns in X is {}. Send one for each "
                "class, or with two classes only the positive one's. If y lacks some classes, "
                "list all of them in {}.",
                len(labels),
                quoted(labels),
                width,
                _CLASSES,
            )
        )
    if spec.classes is not None:
        with suppress(InvalidInput):
            if len(set(codes := classes.codes(_listed(spec)).tolist())) == width:
                return tuple(codes)
        raise _mismatch(
            message(
                "{} must name a different class for each column. It has {}, and y has {}.",
                option_ref("classes", text="spec: classes"),
                quoted(spec.classes),
                quoted(labels),
            )
        )
    # A data frame that was made from an array only counts its columns.
    if names is None or names == tuple(map(str, range(width))):
        named: list[int | None] = [*range(width)] if width > 1 else [None]
    else:
        spellings = {fold(str(label)): at for at, label in enumerate(labels)}
        named = [_named_class(name, spellings) for name in names]
    if named == [None]:
        if classes.positive_index is None:
            raise _mismatch(
                message(
                    "X has one column, which could be the probability of either of {}; "
                    "name its class in {}.",
                    quoted(labels),
                    option_ref("positive", text="the spec's positive"),
                )
            )
        return (classes.positive_index,)
    found = tuple(at for at in named if at is not None)
    if len(set(found)) < width:
        raise _mismatch(
            message(
                "The columns {} do not each name one of the classes {}. Name them after their "
                "classes, or list each column's class in {}.",
                column_ref(names or ()),
                quoted(labels),
                _CLASSES,
            )
        )
    return found


def _named_class(name: str, spellings: dict[str, int]) -> int | None:
    name = fold(name)
    if name not in spellings and (match := _AFFIXED.fullmatch(name)):
        name = next(filter(None, match.groups()))
    return spellings.get(name)


def _mismatch(detail: Message) -> InvalidInput:
    return InvalidInput(detail, "class_mismatch")
