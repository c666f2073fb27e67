"""Figures over all of many classes, which those of the top label do not show."""

from collections.abc import Sequence

import msgspec
import numpy as np

from chartwise.calibration.curve import Pooled
from chartwise.data.labels import Label
from chartwise.errors import quoted
from chartwise.numerics.arrays import FloatArray, IntArray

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


class MulticlassReport(msgspec.Struct, frozen=True):
    macro_auc: float | None
    """The mean `auc` of the classes that have one."""
    multiclass_brier: float
    """The squared errors summed over the classes, from 0 to 2."""
    by_class: tuple[ClassFigures, ...]
    confusion: tuple[tuple[int, ...], ...] | None
    """Counts of rows, by true class and then by top label. Null for more than 100 classes."""

    @classmethod
    def of(
        cls,
        probabilities: FloatArray,
        codes: IntArray,
        labels: Sequence[Label],
        weights: FloatArray | None = None,
    ) -> "MulticlassReport":
        """`codes` holds each row's true class, as an index into `labels`."""
        w = np.ones(len(codes)) if weights is None else weights / weights.max()
        P, codes, w = probabilities[w > 0], codes[w > 0], w[w > 0]
        n_classes, top = len(labels), P.argmax(axis=1)
        counts = np.bincount(codes, minlength=n_classes)
        actual, predicted = np.bincount(codes, w, n_classes), np.bincount(top, w, n_classes)
        right = np.bincount(codes, w * (top == codes), n_classes)
        by_class = tuple(
            ClassFigures(
                label,
                int(counts[at]),
                float(right[at] / actual[at]) if actual[at] else None,
                float(right[at] / predicted[at]) if predicted[at] else None,
                Pooled.of(P[:, at], 1.0 * (codes == at), w).auc(),
            )
            for at, label in enumerate(labels)
        )
        confusion = None
        if n_classes <= _MAX_CONFUSION_CLASSES:
            cells = np.bincount(codes * n_classes + top, minlength=n_classes**2)
            confusion = tuple(map(tuple, cells.reshape(n_classes, -1).tolist()))
        aucs = [each.auc for each in by_class if each.auc is not None]
        P[np.arange(len(P)), codes] -= 1
        brier = float(np.average(np.vecdot(P, P), weights=w))
        return cls(float(np.mean(aucs)) if aucs else None, brier, by_class, confusion)

    @property
    def notes(self) -> tuple[str, ...]:
        """Names the classes that are found least often."""
        recalls = [(each.recall, each.label) for each in self.by_class if each.recall is not None]
        lowest = sorted(recalls, key=lambda pair: pair[0])[:_MAX_NAMED_CLASSES]
        named = [f"{recall:.2f} for {quoted([label])}" for recall, label in lowest if recall < 1]
        return (f"Recall is lowest at {', '.join(named)}.",) if named else ()
