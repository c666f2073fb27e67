"""Figures for each class, which those of one monitored probability do not show."""

from collections.abc import Iterable
from typing import Self

import msgspec
import numpy as np

from chartwise.calibration.curve import Pooled
from chartwise.data.labels import Classes, Label
from chartwise.errors import quoted
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray, Outputs

# The matrix grows with the square of the classes, and a summary must stay small.
_MAX_CONFUSION_CLASSES = 100
_MAX_NAMED_CLASSES = 3


class ClassFigures(msgspec.Struct, frozen=True):
    """One class against the rest. A figure that is undefined is null."""

    label: Label
    n: int
    recall: float | None
    precision: float | None
    auc: float | None


class ClassReport(msgspec.Struct, frozen=True):
    macro_auc: float | None
    """The mean `auc` of the classes that have one."""
    multiclass_brier: float | None
    """The squared errors summed over the classes, from 0 to 2."""
    by_class: tuple[ClassFigures, ...]
    confusion: tuple[tuple[int, ...], ...] | None
    """Counts of rows, by true class and then by predicted class.

    Null for more than 100 classes, and for outcomes that are fractions.
    """

    @classmethod
    def of(
        cls,
        classes: Classes,
        probabilities: FloatArray,
        predicted: AnyArray,
        targets: FloatArray,
        weights: FloatArray | None = None,
    ) -> Self:
        """`predicted` has labels, and `targets` each row's share in each class."""
        w = np.ones(len(targets)) if weights is None else weights / (weights.max(initial=0) or 1)
        counted = (w > 0) & ~np.isnan(probabilities[:, 0])
        P, T, w = probabilities[counted], targets[counted], w[counted]
        n_classes, chosen = len(classes.labels), classes.codes(predicted[counted])
        counts, actual = np.count_nonzero(T, axis=0), w @ T
        called = np.bincount(chosen, w, n_classes)
        right = np.bincount(chosen, w * T[np.arange(len(T)), chosen], n_classes)
        by_class = tuple(
            ClassFigures(
                label,
                int(counts[at]),
                min(float(right[at] / actual[at]), 1.0) if actual[at] else None,
                float(right[at] / called[at]) if called[at] else None,
                Pooled.of(P[:, at], T[:, at], w).auc() if actual[at] else None,
            )
            for at, label in enumerate(classes.labels)
        )
        confusion = None
        if counts.sum() == len(T):
            confusion = confusion_matrix(T.argmax(axis=1), chosen, n_classes)
        aucs = [each.auc for each in by_class if each.auc is not None]
        P -= T
        brier = float(np.average(np.vecdot(P, P), weights=w)) if len(P) else None
        return cls(float(np.mean(aucs)) if aucs else None, brier, by_class, confusion)

    def added_to(self, report: Outputs) -> Outputs:
        """A calibration report, with these figures and their notes."""
        figures: Outputs = msgspec.to_builtins(self)
        if len(self.by_class) == 2:
            # They would only repeat `auc`, and double `brier`.
            del figures["macro_auc"], figures["multiclass_brier"]
        return report | figures | {"notes": (*report["notes"], *self._notes())}

    def _notes(self) -> tuple[str, ...]:
        if len(self.by_class) == 2:
            return () if self.confusion else ("Some outcomes are fractions, so confusion is null.",)
        return recall_notes((each.recall, each.label) for each in self.by_class)


def confusion_matrix(
    actual: IntArray, predicted: IntArray, n_classes: int
) -> tuple[tuple[int, ...], ...] | None:
    if n_classes > _MAX_CONFUSION_CLASSES:
        return None
    cells = np.bincount(actual * n_classes + predicted, minlength=n_classes**2)
    return tuple(map(tuple, cells.reshape(n_classes, -1).tolist()))


def recall_notes(recalls: Iterable[tuple[float | None, Label]]) -> tuple[str, ...]:
    known = [(recall, label) for recall, label in recalls if recall is not None]
    lowest = sorted(known, key=lambda pair: pair[0])[:_MAX_NAMED_CLASSES]
    named = [
        f"{recall:.2f} for {quoted([label])}" for recall, label in lowest if round(recall, 12) < 1
    ]
    return (f"Recall is lowest at {', '.join(named)}.",) if named else ()
