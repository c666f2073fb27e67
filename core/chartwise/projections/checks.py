"""Checks and messages that the projections share."""

from collections.abc import Sequence

import numpy as np

from chartwise.errors import InvalidInput, LimitExceeded
from chartwise.limits import Limits
from chartwise.numerics.arrays import IntArray, check_array

# Some minutes of one core at the default limit, and enough for a full PCA of any permitted table.
_OPERATIONS_PER_CELL = 20_000


def max_operations(limits: Limits) -> int:
    return limits.cells * _OPERATIONS_PER_CELL


def check_work(name: str, operations: float, limits: Limits, remedy: str) -> None:
    """Refuse work of about this many multiplications, before it starts."""
    if operations > (limit := max_operations(limits)):
        raise LimitExceeded(
            f"{name} would take about {operations:.1e} operations; the limit is {limit:.1e}. "
            f"{remedy}."
        )


def check_stored_size(n_numbers: int, limits: Limits) -> None:
    """Refuse a model that could be fitted but never loaded."""
    if 8 * n_numbers > limits.artifact_bytes:
        raise LimitExceeded(
            f"The model would take {8 * n_numbers:,} bytes; the limit is "
            f"{limits.artifact_bytes:,}. Ask for fewer components, or send a smaller table."
        )


def as_indices(name: str, listed: Sequence[int], count: int, unit: str) -> IntArray:
    """Check a spec's list of rows or columns against the table."""
    indices = np.array(listed, dtype=np.int64)
    if (beyond := indices[indices >= count]).size:
        raise InvalidInput(
            f"spec: {name} lists {unit} {beyond[0]}, but X has {unit}s 0 to {count - 1}.",
            "invalid_spec",
        )
    return indices


def check_indices(name: str, indices: IntArray, count: int) -> None:
    """Raise ValueError unless stored indices ascend from 0 or more to below `count`."""
    check_array(name, indices, (None,))
    if indices.size and (
        indices.min() < 0 or indices.max() >= count or (np.diff(indices) <= 0).any()
    ):
        raise ValueError(f"{name} must ascend within 0 to {count - 1}")


def column_names(columns: IntArray, features: Sequence[str] | None) -> list[str | int]:
    return [column if features is None else features[column] for column in columns.tolist()]


def fewer_components_warning(asked: int | None, found: int) -> tuple[str, ...]:
    """The warning, if any, that a model has fewer components than its spec asks for."""
    if asked is None or found >= asked:
        return ()
    return (f"n_components is {asked}, but the data hold only {found}; the model has {found}.",)
