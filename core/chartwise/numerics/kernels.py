"""Kernels with one signature each, compiled or loaded on first use and never at import."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

from numba import types

from chartwise.numerics.arrays import AnyArray
from chartwise.numerics.compilation import entry_point
from chartwise.numerics.threads import map_slices

# Microseconds. A small request skips even the arithmetic of splitting.
_MIN_SPLIT_COST = 1_000

# A writable array also passes as a read-only one, so no input can cause a second compilation.
VECTOR = types.Array(types.float64, 1, "C", readonly=True)
MATRIX = types.Array(types.float64, 2, "C", readonly=True)
INDICES = types.Array(types.int64, 1, "C", readonly=True)
OUT_VECTOR = types.float64[::1]
OUT_MATRIX = types.float64[:, ::1]
OUT_FLAGS = types.boolean[::1]
NUMBER = types.float64
FLAG = types.boolean


def product_cost(matrix: AnyArray) -> float:
    """Rough microseconds to multiply one row by this matrix."""
    return 0.02 + matrix.size * 1e-4


class Kernel:
    def __init__(self, function: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        self._function, self._arguments = function, arguments

    @cached_property
    def run(self) -> Callable[..., None]:
        compiled: Any = entry_point(self._function)
        compiled.compile(types.void(*self._arguments))
        compiled.disable_compile()
        return cast("Callable[..., None]", compiled)

    def run_by_rows(
        self, row_cost: float, rows: AnyArray, shared: tuple[Any, ...], out: tuple[AnyArray, ...]
    ) -> None:
        """Call `run(rows, *shared, *out)`, splitting a large batch over threads."""
        if len(rows) * row_cost < _MIN_SPLIT_COST:
            self.run(rows, *shared, *out)
            return

        def run_slice(part: slice) -> None:
            self.run(rows[part], *shared, *(array[part] for array in out))

        map_slices(run_slice, len(rows), row_cost)

    def load(self) -> None:
        _ = self.run


KERNELS: list[Kernel] = []


def kernel(*arguments: Any) -> Callable[[Callable[..., None]], Kernel]:
    """Declare a kernel by its arguments' types. It writes its results into the last of them."""

    def declare(function: Callable[..., None]) -> Kernel:
        KERNELS.append(Kernel(function, arguments))
        return KERNELS[-1]

    return declare


def compile_kernels() -> None:
    """Compile every declared kernel, or load it from the cache."""
    for declared in KERNELS:
        declared.load()
