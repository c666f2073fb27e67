"""Training rows with their outcomes, groups and weights, checked once."""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import msgspec
import numpy as np

from chartwise.data.labels import as_outcomes
from chartwise.data.schema import ColumnType
from chartwise.data.table import LARGEST_CELL, is_missing, unmasked
from chartwise.errors import InvalidInput, Message, message, quoted, row_ref
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray, check_array

# One call on this many entries holds the GIL only briefly.
NAME_TARGET = message("send y, or name a file's column in `target`")
_SLICE_ROWS = 16_384

Preprocess: TypeAlias = Callable[[FloatArray], FloatArray]


class ColumnMap(msgspec.Struct, frozen=True, eq=False):
    """Which of the user's columns each encoded one comes from, so that results can name those."""

    names: tuple[str | int, ...]
    """The user's columns, by name or else by position."""
    sources: IntArray
    n_numbers: int
    """The leading columns are the user's numbers. The others are derived."""
    n_covariates: int
    """The trailing columns that are no part of the composition before them."""

    def validate(self, n_features: int) -> None:
        check_array("sources", self.sources, (n_features,))
        if self.sources.min() < 0 or self.sources.max() >= len(self.names):
            raise ValueError("each column must come from a named one")
        if not (0 <= self.n_numbers <= n_features and 0 <= self.n_covariates < n_features):
            raise ValueError("a column map must agree with the number of columns")


@dataclass(frozen=True)
class Origin:
    """What preprocessing made a table from, so that each fold can make it anew."""

    data: "Dataset"
    refit: Callable[["Dataset"], tuple["Dataset", Preprocess]]
    """Learns from training rows alone. Returns those, preprocessed, and how to treat others."""
    is_compositional: bool


@dataclass(frozen=True)
class Dataset:
    X: FloatArray
    """C-contiguous, of shape (n_rows, n_features). NaN is missing. Never written to."""
    features: tuple[str, ...] | None = None
    y: AnyArray | None = None
    """float64, bool, or str objects."""
    groups: IntArray | None = None
    """Rows of one subject share a number."""
    weights: FloatArray | None = None
    ids: IntArray | None = None
    """Rows with the same id share a number. None if no id is repeated."""
    column_map: ColumnMap | None = None
    origin: Origin | None = None
    """Set after preprocessing. Cross-validate through `folds.make_fold`, which honours it."""
    types: tuple[ColumnType, ...] | None = None
    """Of the user's columns, before any encoding. None if all are numbers."""
    is_projected: bool = False
    """Whether the columns are a projection's scores, whose relative sizes mean something."""

    @classmethod
    def checked(
        cls,
        X: FloatArray,
        features: tuple[str, ...] | None = None,
        y: Any = None,
        groups: Any = None,
        weights: Any = None,
        ids: Sequence[str] | None = None,
    ) -> "Dataset":
        check_lengths(len(X), y=y, groups=groups, weights=weights, ids=ids)
        return cls(
            X,
            features,
            None if y is None else as_outcomes(y),
            None if groups is None else group_numbers(groups),
            None if weights is None else as_weights(weights),
            None if ids is None or len(set(ids)) == len(ids) else group_numbers(ids),
        )

    @property
    def raw(self) -> "Dataset":
        """The user's columns, before any preprocessing."""
        return self.origin.data.raw if self.origin else self

    @property
    def row_weights(self) -> FloatArray:
        """The weights, or else 1 for each row."""
        return np.ones(len(self.X)) if self.weights is None else self.weights

    @property
    def n_covariates(self) -> int:
        return self.column_map.n_covariates if self.column_map else 0

    @property
    def parts(self) -> FloatArray:
        """The columns before any covariates."""
        return self.X[:, : self.X.shape[1] - self.n_covariates]

    def take(self, rows: IntArray) -> "Dataset":
        origin = self.origin and replace(self.origin, data=self.origin.data.take(rows))
        return self.with_rows(rows, replace(self, X=self.X[rows], origin=origin))

    def with_rows(self, rows: IntArray, table: "Dataset") -> "Dataset":
        """`table`, with these rows' outcomes, groups, weights and ids."""
        own = {name: getattr(self, name) for name in ("y", "groups", "weights", "ids")}
        taken: dict[str, Any] = {k: v if v is None else v[rows] for k, v in own.items()}
        return replace(table, **taken)

    def require_y(self, kind: str) -> AnyArray:
        if self.y is None:
            raise InvalidInput(
                message("This {} model needs outcomes: {}.", kind, NAME_TARGET),
                "missing_target",
            )
        return self.y

    def refuse_weights(self, kind: str) -> None:
        if self.weights is not None:
            raise InvalidInput(f"This {kind} model takes no weights; leave them out.")


def check_lengths(n_rows: int, **columns: Sized | None) -> None:
    for name, values in columns.items():
        if values is not None and len(values) != n_rows:
            raise InvalidInput(
                f"{name} has {len(values)} entries, but X has {n_rows} rows.", "wrong_length"
            )


def as_keys(name: str | Message, values: Sequence[Any] | AnyArray) -> list[str]:
    """Ids or groups as text, so that 7, 7.0 and "7" name the same thing."""
    if getattr(values, "ndim", 1) != 1:
        raise InvalidInput(message("{} must be a flat list, with one entry per row.", name))
    keys: list[str] = []
    given = values.tolist() if hasattr(values, "tolist") else list(values)
    dtype = getattr(values, "dtype", None)
    floats = np.finfo(dtype if isinstance(dtype, np.dtype) and dtype.kind == "f" else np.float64)
    key = partial(_key, name, 2 ** (floats.nmant + 1))
    for start in range(0, len(given), _SLICE_ROWS):
        part = given[start : start + _SLICE_ROWS]
        is_text = set(map(type, part)) == {str} and "" not in part
        keys += part if is_text else (key(*entry) for entry in enumerate(part, start))
    return keys


def _key(name: str | Message, largest_exact: int, row: int, value: Any) -> str:
    if is_missing(value) or value == "":
        raise InvalidInput(
            message("{} {} is missing; every row needs one.", name, row_ref(row, "row"))
        )
    if isinstance(value, float) and abs(value) >= largest_exact:
        raise InvalidInput(
            message(
                "{} {} is the float {}, and a float cannot hold such large ids exactly, so "
                "different ones may have become one. Send them as text or as integers.",
                name,
                row_ref(row, "row"),
                f"{value:.0f}",
            ),
            "inexact_ids",
        )
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def group_numbers(groups: Sequence[Any] | AnyArray) -> IntArray:
    """Number the groups from 0, in the order of their first rows."""
    numbers: dict[str, int] = {}
    keys = as_keys("groups", groups)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


def as_weights(given: Any) -> FloatArray:
    try:
        weights = np.ascontiguousarray(unmasked(given), dtype=np.float64).reshape(len(given))
    except (TypeError, ValueError):
        raise InvalidInput("weights must be a flat list of numbers.", "invalid_weights") from None
    if (wrong := np.flatnonzero(~((weights >= 0) & (weights <= LARGEST_CELL)))).size:
        raise InvalidInput(
            message(
                "weights {} is {}; a weight is a number from 0 to {}.",
                row_ref(wrong[0], "row"),
                quoted([weights[wrong[0]].item()]),
                f"{LARGEST_CELL:g}",
            ),
            "invalid_weights",
        )
    if not weights.any():
        raise InvalidInput("weights are all 0; at least one must be positive.", "invalid_weights")
    return weights
