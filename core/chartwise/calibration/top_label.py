"""Figures for each of many classes, when only each row's top label and its probability are kept."""

from typing import Self

import msgspec
import numpy as np
from scipy.special import ndtri

from chartwise.calibration.by_class import confusion_matrix, recall_notes
from chartwise.data.labels import Label
from chartwise.errors import quoted
from chartwise.numerics.arrays import FloatArray, IntArray

# A class is noted if the interval of its gap lies wholly past this, on enough rows to trust that.
_MAX_GAP, _MIN_ROWS = 0.02, 30
_MAX_NOTED_CLASSES = 3


class TopLabelFigures(msgspec.Struct, frozen=True):
    """One class. A figure that is undefined is null."""

    label: Label
    n: int
    """Rows whose outcome is this class."""
    n_predicted: int
    """Rows whose top label is this class."""
    recall: float | None
    precision: float | None
    mean_probability: float | None
    """Of the rows that it was predicted for. If they are calibrated, it is near `precision`."""


class TopLabelReport(msgspec.Struct, frozen=True):
    by_class: tuple[TopLabelFigures, ...]
    confusion: tuple[tuple[int, ...], ...] | None
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls,
        labels: tuple[Label, ...],
        predicted: IntArray,
        p: FloatArray,
        actual: IntArray,
        groups: IntArray | None = None,
    ) -> Self:
        """`predicted` and `actual` index `labels`, and `p` is the probability of `predicted`."""
        n_classes, is_right = len(labels), predicted == actual
        counts, called = (np.bincount(each, minlength=n_classes) for each in (actual, predicted))
        right, claimed = (np.bincount(predicted, each, n_classes) for each in (is_right, p))
        by_class = tuple(
            TopLabelFigures(
                label,
                int(counts[at]),
                int(called[at]),
                float(right[at] / counts[at]) if counts[at] else None,
                float(right[at] / called[at]) if called[at] else None,
                float(claimed[at] / called[at]) if called[at] else None,
            )
            for at, label in enumerate(labels)
        )
        # The variance if calibrated, or more where the residuals of a group go together.
        variances = np.bincount(predicted, p * (1 - p), n_classes)
        if groups is not None:
            clusters = np.unique(groups, return_inverse=True)[1] * n_classes + predicted
            clusters, members = np.unique(clusters, return_inverse=True)
            centred = is_right - p - ((right - claimed) / np.maximum(called, 1))[predicted]
            squares = np.bincount(members, centred) ** 2
            variances = np.maximum(variances, np.bincount(clusters % n_classes, squares, n_classes))
        margins = ndtri(1 - 0.025 / n_classes) * np.sqrt(variances)
        excess = np.where(
            called >= _MIN_ROWS, abs(right - claimed) - margins - _MAX_GAP * called, 0
        )
        notes = tuple(
            f"Where {quoted([labels[at]])} was predicted, its probability averaged "
            f"{claimed[at] / called[at]:.0%}, and it came true in {right[at] / called[at]:.0%} of "
            "the rows. Chance does not explain that."
            for at in np.argsort(-excess)[:_MAX_NOTED_CLASSES].tolist()
            if excess[at] > 0
        )
        notes += recall_notes((each.recall, each.label) for each in by_class)
        return cls(by_class, confusion_matrix(actual, predicted, n_classes), notes)
