"""Names for the array types, and the check of an array's shape."""

from typing import Any, TypeAlias

import numpy as np

# Spelled out, because an artifact reads each array's dtype from these annotations.
FloatArray: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
IntArray: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
BoolArray: TypeAlias = np.ndarray[Any, np.dtype[np.bool_]]
AnyArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]

Outputs: TypeAlias = dict[str, Any]
"""Named results: arrays, plain values and nested dicts.

An array has one entry per input row. Text is held in object arrays, and NaN means undefined.
"""


def check_array(
    name: str, array: AnyArray, shape: tuple[int | None, ...], *, allow_nan: bool = False
) -> None:
    """Raise ValueError unless `array` has `shape` (None is any length) and finite entries."""
    fits = array.ndim == len(shape) and all(
        wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=True)
    )
    if not fits:
        raise ValueError(f"{name} has shape {array.shape}, expected {shape}")
    if np.isinf(array).any() if allow_nan else not np.isfinite(array).all():
        raise ValueError(f"{name} holds a value that is not finite")
