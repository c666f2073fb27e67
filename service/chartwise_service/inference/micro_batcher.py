"""Small requests that arrive in one turn of the event loop share one call of their model.

For a row or two, the call costs several times what the rows do. No request waits for others, and
a row's answer does not depend on the rows beside it, so callers cannot tell.
"""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import suppress

import numpy as np

from chartwise.data.table import Table, stacked
from chartwise.numerics.arrays import Outputs
from chartwise_service.infrastructure.executor import INLINE_MICROSECONDS

Operation = Callable[[Table], Outputs]

_MAX_ROWS = 16
_MAX_MICROSECONDS = INLINE_MICROSECONDS / 8


def can_share(table: Table, microseconds: float) -> bool:
    is_small = len(table.values) <= _MAX_ROWS and microseconds <= _MAX_MICROSECONDS
    # What a file says of itself would be lost among other rows.
    is_plain = table.file is None or not (table.levels or table.declared or table.file.omits_zeros)
    return is_small and table.absent is None and is_plain


class _Batch:
    def __init__(self) -> None:
        self.tables: list[Table] = []
        self.n_rows, self.microseconds = 0, 0.0
        self.outputs: Outputs | None = None


class MicroBatcher:
    def __init__(self) -> None:
        self._open: dict[Hashable, _Batch] = {}

    async def run(
        self, request_key: Hashable, operation: Operation, table: Table, microseconds: float
    ) -> Outputs:
        """`operation(table)`. Requests with an equal `request_key` must have equal operations."""
        key = request_key, table.columns, table.is_keyed, table.values.shape[1]
        batch = self._open.get(key)
        if batch is None or batch.microseconds + microseconds > INLINE_MICROSECONDS:
            batch = self._open[key] = _Batch()
            asyncio.get_running_loop().call_soon(self._answer, key, batch, operation)
        start = batch.n_rows
        batch.tables.append(table)
        batch.n_rows = stop = start + len(table.values)
        batch.microseconds += microseconds
        # Callbacks run in order, so the batch is answered before any of its members goes on.
        await asyncio.sleep(0)
        if batch.outputs is None:
            return operation(table)
        return _rows_of(batch.outputs, slice(start, stop))

    def _answer(self, key: Hashable, batch: _Batch, operation: Operation) -> None:
        if self._open.get(key) is batch:
            del self._open[key]
        if len(batch.tables) > 1:
            # Each member then goes alone, so that a fault reaches only the request that has it.
            with suppress(Exception):
                batch.outputs = operation(stacked(batch.tables))


def _rows_of(outputs: Outputs, rows: slice) -> Outputs:
    part = outputs.copy()
    for name, value in outputs.items():
        if type(value) is np.ndarray:
            part[name] = value[rows]
        elif type(value) is dict:
            part[name] = _rows_of(value, rows)
    return part
