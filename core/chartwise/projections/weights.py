"""Column weights, as for the area of grid cells: from a spec to one for each encoded column."""

import math
from typing import Annotated, TypeAlias

import numpy as np
from msgspec import Meta

from chartwise.data.columns import Columns
from chartwise.data.dataset import Dataset
from chartwise.data.inference import column_position
from chartwise.errors import InvalidInput, column_ref, message, quoted
from chartwise.numerics.arrays import BoolArray, FloatArray

ColumnWeights: TypeAlias = Annotated[
    tuple[float, ...] | dict[str, float] | None,
    Meta(
        description="Each multiplies a column's variance, and only their ratios matter. A list "
        "has one for each column. An object goes by name, and gives the other columns 1."
    ),
]

# A lighter column's loadings are lost in the rounding of the others', so it could not be rebuilt.
_MIN_RATIO = 1e-20


def check_weights(weights: ColumnWeights) -> None:
    for column, weight in (
        weights.items() if isinstance(weights, dict) else enumerate(weights or ())
    ):
        if not 0 <= weight < math.inf:
            raise ValueError(
                f"column_weights gives the column {quoted([column])} the weight {weight:g}; "
                "a weight is a finite number, 0 or more"
            )


def resolve_weights(given: ColumnWeights, data: Dataset) -> FloatArray | None:
    """One for each column of `data.X`. A derived column has the weight of its source."""
    if given is None:
        return None
    own = data.column_map.names if data.column_map else data.features or range(data.X.shape[1])
    if isinstance(given, dict):
        names = tuple(name for name in own if isinstance(name, str))
        weights = _by_name(given, Columns(len(own), names or None))
    elif len(given) == len(own):
        weights = np.array(given)
    else:
        raise InvalidInput(
            message(
                "spec: `column_weights` has {} entries, but there are {} columns: {}.",
                len(given),
                len(own),
                quoted(own),
            ),
            "invalid_spec",
        )
    return weights[data.column_map.sources] if data.column_map else weights


def normalize_weights(weights: FloatArray, is_observed: BoolArray) -> FloatArray:
    """With a mean of 1 among those that count, so that equal weights change nothing."""
    weights = np.where(is_observed, weights, 0.0)
    if not weights.any():
        raise InvalidInput(
            message("spec: `column_weights` gives 0 to every column that has values."),
            "invalid_spec",
        )
    weights /= weights.max()
    weights[weights < _MIN_RATIO] = 0.0
    weights /= weights[weights > 0].mean()
    return weights


def _by_name(given: dict[str, float], columns: Columns) -> FloatArray:
    weights, named = np.ones(columns.count), dict[int, str]()
    for name, weight in given.items():
        at = column_position(columns, "column_weights", name)
        if named.setdefault(at, name) != name:
            raise InvalidInput(
                message(
                    "spec: `column_weights` names one column twice, as {}; keep one.",
                    column_ref([named[at], name]),
                ),
                "invalid_spec",
            )
        weights[at] = weight
    return weights
