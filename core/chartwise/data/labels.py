"""Outcomes and their classes."""

import re
from collections import Counter, defaultdict
from functools import cached_property
from numbers import Real
from typing import Any, Literal, TypeAlias
from unicodedata import normalize

import msgspec
import numpy as np

from chartwise.data.columns import fold
from chartwise.data.number_formats import are_codes
from chartwise.data.table import LARGEST_CELL, is_missing, unmasked
from chartwise.errors import InvalidInput, Message, message, quoted, row_ref
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray, Outputs

Label: TypeAlias = bool | int | float | str
OutcomeType: TypeAlias = Literal["classes", "number"]
MAX_CODES = 20
"""More different numbers than this are quantities, unless the caller says otherwise."""
_PLAIN_NUMBER = re.compile(r"[-+]?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_QUANTITY = re.compile(
    r"[-+−<>~($€£¥\s]{0,4}[.,]?[0-9][0-9.,'’\s]*+(?:[eE][-+]?[0-9]++)?[^0-9]{0,8}"
)
"""A number as people write one: with any marks, and perhaps a currency or a unit."""


def as_outcomes(y: Any) -> AnyArray:
    """Check `y`, and return it as an array of float64, of bool, or of str objects."""
    values = np.asarray(unmasked(y)) if hasattr(y, "shape") else np.fromiter(y, dtype=object)
    if values.ndim != 1:
        raise InvalidInput("y must be a flat list, with one entry per row.", "invalid_target")
    if values.dtype.kind not in "fiub":
        values = _of_one_type(values.tolist())
    if values.dtype.kind in "bO":
        return values
    numbers = values.astype(np.float64)
    if (wrong := np.flatnonzero(~(np.abs(numbers) <= LARGEST_CELL))).size:
        raise InvalidInput(
            message(
                "y {} is missing or not finite; every row needs an outcome.",
                row_ref(wrong[0], "row"),
            ),
            "invalid_target",
        )
    return numbers


def is_categorical(y: Any) -> bool:
    """Whether `y` is a categorical column of pandas or Polars."""
    return type(getattr(y, "dtype", None)).__name__ in ("CategoricalDtype", "Categorical", "Enum")


def outcome_type(y: AnyArray) -> OutcomeType:
    """What checked outcomes stand for. Numbers within [0, 1] are shares of a class."""
    if y.dtype == object:
        _refuse_quantities_as_text(y)
    if y.dtype != np.float64:
        return "classes"
    values = np.unique(y)
    if len(values) <= 2 or 0 <= values[0] <= values[-1] <= 1:
        return "classes"
    if len(values) > MAX_CODES or (values % 1).any():
        return "number"
    raise InvalidInput(
        message(
            "y has {} different whole numbers ({}), which could be codes or quantities; "
            "say `outcome=classes` or `outcome=number`.",
            len(values),
            quoted([_plain_number(value) for value in values.tolist()]),
        ),
        "ambiguous_outcome",
    )


def text_among_numbers(y: AnyArray) -> Message:
    """Name the entry of a text `y` that most likely kept it from being read as numbers."""
    cells = y.tolist()
    faults = (
        row
        for pattern in (_QUANTITY, _PLAIN_NUMBER)
        for row, cell in enumerate(cells)
        if not pattern.fullmatch(cell)
    )
    row = next(faults, 0)
    return message("y is text ({} is {})", row_ref(row, "row"), quoted([cells[row]]))


def _refuse_quantities_as_text(y: AnyArray) -> None:
    """One stray cell, a decimal comma or a unit would make a class of every value."""
    counts = Counter(y.tolist())
    if len(counts) <= MAX_CODES or (are_codes(counts) and len(set(map(len, counts))) == 1):
        return
    if 2 * sum(count for label, count in counts.items() if _QUANTITY.fullmatch(label)) > len(y):
        raise InvalidInput(
            message(
                "{}, but its {} different values look like quantities. To predict a number, give "
                "plain numbers, without quotes, units or other text. Or else say "
                "`outcome=classes`.",
                text_among_numbers(y),
                f"{len(counts):,}",
            ),
            "ambiguous_outcome",
        )


def _of_one_type(values: list[Any]) -> AnyArray:
    types = set(map(type, values))
    if all(issubclass(type_, bool | np.bool_) for type_ in types):
        return np.array(values, dtype=np.bool_)
    if all(issubclass(type_, str) for type_ in types) and all(
        map(str.strip, labels := set(values))
    ):
        # The composed form sorts last, and so stands for any equivalents.
        spellings = {_composed(label): str.__str__(label) for label in sorted(labels)}
        if len(spellings) < len(labels) or types != {str}:
            values = [spellings[_composed(value)] for value in values]
        return np.array(values, dtype=object)
    for row, value in enumerate(values):
        if is_missing(value) or (isinstance(value, str) and not value.strip()):
            raise InvalidInput(
                message("y {} is missing; every row needs an outcome.", row_ref(row, "row")),
                "invalid_target",
            )
    for row, value in enumerate(values):
        if not isinstance(value, Real) or abs(value) > LARGEST_CELL:  # type: ignore[operator]
            raise InvalidInput(
                message(
                    "y {} is {}; y must be all numbers, all booleans or all text.",
                    row_ref(row, "row"),
                    quoted([value]),
                ),
                "invalid_target",
            )
    return np.array(values, dtype=np.float64)


class Classes(msgspec.Struct, frozen=True, dict=True):
    labels: tuple[Label, ...]
    """Sorted."""
    positive_index: int | None = None

    def __post_init__(self) -> None:
        allowed = (None, 0, 1) if len(self.labels) == 2 else (None,)
        if len(self.labels) < 2 or self.positive_index not in allowed:
            raise ValueError("classes need two labels or more, and only two have a positive one")

    @classmethod
    def learn(cls, y: AnyArray, positive: Label | None = None) -> "Classes":
        """Find the classes of checked outcomes. Numbers within [0, 1] have the classes 0 and 1."""
        labels: list[Any] = sorted(set(y.tolist())) if y.dtype == object else np.unique(y).tolist()
        if y.dtype == np.float64:
            within_unit = labels[0] >= 0 and labels[-1] <= 1
            labels = [0, 1] if within_unit else [_plain_number(label) for label in labels]
        elif y.dtype == np.bool_:
            labels = [False, True]
        else:
            _refuse_look_alikes(labels)
        if len(labels) < 2:
            raise InvalidInput(
                f"y has the single class {quoted(labels)}; two are needed.", "single_class"
            )
        if positive is None:
            # In the coding 1 and 2, either could be meant.
            return cls(tuple(labels), 1 if len(labels) == 2 and labels[1] == 1 else None)
        composed = list(map(_composed, labels))
        if len(labels) != 2 or _composed(positive) not in composed:
            raise InvalidInput(
                f"positive is {quoted([positive])}, but it must be one of exactly two classes, "
                f"and y has {quoted(labels)}.",
                "invalid_spec",
            )
        return cls(tuple(labels), composed.index(_composed(positive)))

    def codes(self, y: AnyArray) -> IntArray:
        """The index of each outcome's class."""
        values = y.tolist()
        index = {value: self._code(value) for value in set(values)}
        codes = np.fromiter(map(index.__getitem__, values), np.int64, len(values))
        if (wrong := np.flatnonzero(codes < 0)).size:
            raise InvalidInput(
                message(
                    "y {} is {}; the classes are {}.",
                    row_ref(wrong[0], "row"),
                    quoted([values[wrong[0]]]),
                    quoted(self.labels),
                ),
                "unknown_label",
            )
        return codes

    def second_class_share(self, y: AnyArray) -> FloatArray:
        """For two classes: 1 for the second, 0 for the first, and a fraction as it stands."""
        if len(self.labels) != 2:
            raise InvalidInput(
                f"y has {len(self.labels)} classes ({quoted(self.labels)}); "
                "this model takes exactly two, or fractions within [0, 1].",
                "too_many_classes",
            )
        if y.dtype == np.float64 and self.labels == (0, 1) and y.min() >= 0 and y.max() <= 1:
            return y
        return self.codes(y).astype(np.float64)

    def targets(self, y: AnyArray) -> FloatArray:
        """Each row's share in each class."""
        if len(self.labels) > 2:
            return np.eye(len(self.labels))[self.codes(y)]
        share = self.second_class_share(y)
        return np.column_stack([1 - share, share])

    def outputs(self, probabilities: FloatArray, threshold: float = 0.5) -> Outputs:
        """The fields of a classifier's reply. A row of NaN abstains, and predicts None."""
        outputs: Outputs = {"classes": self.labels, "probabilities": probabilities}
        if (positive := self.positive_index) is None:
            chosen = probabilities.argmax(axis=1)
            chosen[np.isnan(probabilities[:, 0])] = -1
        else:
            outputs["positive"] = self.labels[positive]
            outputs["probability"] = probability = probabilities[:, positive].copy()
            # NaN sorts after infinity.
            chosen = np.array((threshold, np.inf)).searchsorted(probability, "right")
        outputs["predicted"] = self._answers[chosen]
        return outputs

    def _code(self, value: Label) -> int:
        # JSON may send the class "10" as a number.
        as_text = str(_plain_number(value)) if isinstance(value, float) else _composed(value)
        return self._index.get(value, self._index.get(as_text, -1))

    @cached_property
    def _index(self) -> dict[Label, int]:
        exact = {label: code for code, label in enumerate(self.labels)}
        return {_composed(label): code for label, code in exact.items()} | exact

    @cached_property
    def _answers(self) -> AnyArray:
        """The labels, with any positive one last, and then None."""
        labels = self.labels[::-1] if self.positive_index == 0 else self.labels
        return np.array([*labels, None], dtype=object)


def _composed(label: Label) -> Label:
    """An accented letter may be stored as one character or as two, and is the same letter."""
    return normalize("NFC", label) if isinstance(label, str) else label


def _plain_number(label: float) -> int | float:
    return int(label) if label.is_integer() and abs(label) < 2**53 else label


def _refuse_look_alikes(labels: list[str]) -> None:
    spellings = defaultdict(list)
    for label in labels:
        spellings[fold(label)].append(label)
    for alike in spellings.values():
        if len(alike) > 1:
            raise InvalidInput(
                f"The labels {quoted(alike)} differ only in case or spaces; "
                "spell each class in one way.",
                "ambiguous_labels",
            )
