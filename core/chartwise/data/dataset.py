"""Training rows with their outcomes, groups and weights, checked once."""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from chartwise.data.labels import as_outcomes
from chartwise.data.table import LARGEST_CELL, is_missing, refuse_gaps, unmasked
from chartwise.errors import InvalidInput, quoted
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray

# One call on this many entries holds the GIL only briefly.
_SLICE_ROWS = 16_384


@dataclass(frozen=True)
class Origin:
    """What a pipeline's earlier steps made a table from, so that each fold can make it anew."""

    data: "Dataset"
    refit: Callable[["Dataset", FloatArray], tuple[FloatArray, FloatArray]]
    """Fits the steps on training rows alone, then passes on those and the held-out rows."""
    is_compositional: bool
    refitted: dict[bytes, tuple[FloatArray, FloatArray]] = field(default_factory=dict)
    """The results so far, by held-out rows."""


@dataclass(frozen=True)
class Dataset:
    X: FloatArray
    """C-contiguous, of shape (n_rows, n_features). NaN is a gap. Never written to."""
    features: tuple[str, ...] | None = None
    y: AnyArray | None = None
    """float64, bool, or str objects."""
    groups: IntArray | None = None
    """Rows of one subject share a number."""
    weights: FloatArray | None = None
    origin: Origin | None = None
    """Set in a pipeline. Cross-validate through `folds.divide`, which honours it."""

    @classmethod
    def checked(
        cls,
        X: FloatArray,
        features: tuple[str, ...] | None = None,
        y: Any = None,
        groups: Any = None,
        weights: Any = None,
    ) -> "Dataset":
        if X.shape[1] == 0:
            raise InvalidInput("X has no feature columns; send at least one.", "empty_table")
        check_lengths(len(X), y=y, groups=groups, weights=weights)
        return cls(
            X,
            features,
            None if y is None else as_outcomes(y),
            None if groups is None else group_numbers(groups),
            None if weights is None else _as_weights(weights),
        )

    def take(self, rows: IntArray) -> "Dataset":
        return Dataset(
            self.X[rows],
            self.features,
            None if self.y is None else self.y[rows],
            None if self.groups is None else self.groups[rows],
            None if self.weights is None else self.weights[rows],
            self.origin and replace(self.origin, data=self.origin.data.take(rows), refitted={}),
        )

    def require_y(self, kind: str) -> AnyArray:
        if self.y is None:
            raise InvalidInput(
                f"This {kind} model needs outcomes: send y, or name a file's column in target.",
                "missing_target",
            )
        return self.y

    def refuse_gaps(self, kind: str) -> None:
        refuse_gaps(self.X, self.features, f"this {kind} model needs a number in every cell")

    def refuse_weights(self, kind: str) -> None:
        if self.weights is not None:
            raise InvalidInput(f"This {kind} model takes no weights; leave them out.")


def check_lengths(n_rows: int, **columns: Sized | None) -> None:
    for name, values in columns.items():
        if values is not None and len(values) != n_rows:
            raise InvalidInput(
                f"{name} has {len(values)} entries, but X has {n_rows} rows.", "wrong_length"
            )


def as_keys(name: str, values: Sequence[Any] | AnyArray) -> list[str]:
    """Ids or groups as text, so that 7, 7.0 and "7" name the same thing."""
    if getattr(values, "ndim", 1) != 1:
        raise InvalidInput(f"{name} must be a flat list, with one entry per row.")
    keys: list[str] = []
    given = values.tolist() if isinstance(values, np.ndarray) else list(values)
    for start in range(0, len(given), _SLICE_ROWS):
        part = given[start : start + _SLICE_ROWS]
        is_text = set(map(type, part)) == {str} and "" not in part
        keys += part if is_text else (_key(name, *entry) for entry in enumerate(part, start))
    return keys


def _key(name: str, row: int, value: Any) -> str:
    if is_missing(value) or value == "":
        raise InvalidInput(f"{name} row {row} is missing; every row needs one.")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def group_numbers(groups: Sequence[Any] | AnyArray) -> IntArray:
    """Number the groups from 0, in the order of their first rows."""
    numbers: dict[str, int] = {}
    keys = as_keys("groups", groups)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


def _as_weights(given: Any) -> FloatArray:
    try:
        weights = np.ascontiguousarray(unmasked(given), dtype=np.float64).reshape(len(given))
    except (TypeError, ValueError):
        raise InvalidInput("weights must be a flat list of numbers.", "invalid_weights") from None
    if (wrong := np.flatnonzero(~((weights >= 0) & (weights <= LARGEST_CELL)))).size:
        raise InvalidInput(
            f"weights row {wrong[0]} is {quoted([weights[wrong[0]].item()])}; "
            f"a weight is a number from 0 to {LARGEST_CELL:g}.",
            "invalid_weights",
        )
    if not weights.any():
        raise InvalidInput("weights are all 0; at least one must be positive.", "invalid_weights")
    return weights
