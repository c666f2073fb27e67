"""Small requests that arrive in one turn of the event loop share one call of their model.

For a row or two, the call costs several times what the rows do. Nobody waits for company, and a
row's answer does not depend on the rows beside it, so callers cannot tell.
"""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import suppress

import numpy as np

from chartwise.data.table import Table, stacked
from chartwise.numerics.arrays import Outputs
from chartwise_service.usecases.batches import INLINE_MICROSECONDS

Operation = Callable[[Table], Outputs]

_MAX_ROWS = 16
_MAX_MICROSECONDS = INLINE_MICROSECONDS / 8


def can_share(table: Table, microseconds: float) -> bool:
    is_small = len(table.values) <= _MAX_ROWS and microseconds <= _MAX_MICROSECONDS
    # What a file says of itself would be lost among other rows.
    is_plain = table.file is None or not (table.levels or table.declared or table.file.omits_zeros)
    return is_small and table.absent is None and is_plain


class _Pool:
    def __init__(self) -> None:
        self.tables: list[Table] = []
        self.n_rows, self.microseconds = 0, 0.0
        self.outputs: Outputs | None = None


class Pooling:
    def __init__(self) -> None:
        self._open: dict[Hashable, _Pool] = {}

    async def run(
        self, purpose: Hashable, operation: Operation, table: Table, microseconds: float
    ) -> Outputs:
        """`operation(table)`. Requests with an equal `purpose` must have equal operations."""
        key = purpose, table.columns, table.is_keyed, table.values.shape[1]
        pool = self._open.get(key)
        if pool is None or pool.microseconds + microseconds > INLINE_MICROSECONDS:
            pool = self._open[key] = _Pool()
            asyncio.get_running_loop().call_soon(self._answer, key, pool, operation)
        start = pool.n_rows
        pool.tables.append(table)
        pool.n_rows = stop = start + len(table.values)
        pool.microseconds += microseconds
        # Callbacks run in order, so the pool is answered before any of its members goes on.
        await asyncio.sleep(0)
        if pool.outputs is None:
            return operation(table)
        return _rows_of(pool.outputs, slice(start, stop))

    def _answer(self, key: Hashable, pool: _Pool, operation: Operation) -> None:
        if self._open.get(key) is pool:
            del self._open[key]
        if len(pool.tables) > 1:
            # Each member then goes alone, so that a fault reaches only the request that has it.
            with suppress(Exception):
                pool.outputs = operation(stacked(pool.tables))


def _rows_of(outputs: Outputs, rows: slice) -> Outputs:
    part = outputs.copy()
    for name, value in outputs.items():
        if type(value) is np.ndarray:
            part[name] = value[rows]
        elif type(value) is dict:
            part[name] = _rows_of(value, rows)
    return part
