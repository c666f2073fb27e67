"""A table that comes as one tensor per column, as clients send data frames."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from chartwise.data.conversion import coded_cells
from chartwise.data.number_formats import MISSING
from chartwise.data.schema import Schema
from chartwise.data.table import Cell, Declared, Table, check_names
from chartwise.errors import InvalidInput, quoted
from chartwise.limits import Limits
from chartwise_service.codecs.tensors.cells import read_cells, read_matrix
from chartwise_service.codecs.tensors.messages import BYTES, InputTensor

# A BYTES tensor has no null, so KServe's and Triton's clients send what `str` makes of one.
_NULLS = frozenset({*MISSING, "None", "NaT"})


def is_column(tensor: InputTensor) -> bool:
    return len(tensor.shape) == 1 or tensor.shape[1:] == [1]


def read_columns(
    inputs: Sequence[tuple[InputTensor, memoryview | None]], schema: Schema, limits: Limits
) -> Table:
    if schema.names is None and {t.name for t, _ in inputs} == set(map(str, range(len(inputs)))):
        # The model's metadata names its columns by their positions.
        inputs = sorted(inputs, key=lambda pair: int(pair[0].name))
    names, first = tuple(tensor.name for tensor, _ in inputs), inputs[0][0]
    check_names(names, len(names))
    for tensor, _ in inputs:
        if not is_column(tensor):
            raise InvalidInput(
                f"The input {quoted([tensor.name])} has the shape {tensor.shape}. Send the rows "
                "as one tensor, X, or each column as a tensor of the shape [n] or [n, 1].",
                "invalid_table",
            )
        if tensor.shape[0] != first.shape[0]:
            raise InvalidInput(
                f"The input {quoted([tensor.name])} has {tensor.shape[0]:,} rows, but "
                f"{quoted([first.name])} has {first.shape[0]:,}.",
                "wrong_length",
            )
    limits.check_shape("X", n_rows := first.shape[0], len(names))
    # Only cells that have arrived take up memory, whatever the shapes declare.
    columns, levels = [], dict[int, list[Cell]]()
    for at, (tensor, binary) in enumerate(inputs):
        if tensor.datatype != BYTES:
            columns.append(read_matrix(replace(tensor, shape=[n_rows, 1]), binary, limits)[:, 0])
            continue
        levels[at], codes = coded_cells(read_cells(tensor, binary, limits))
        columns.append(np.array(codes, np.float64))
        if nulls := _NULLS.intersection(levels[at]):
            place = (
                at if schema.names is None or schema.count == 1 else schema.position(tensor.name)
            )
            if known := schema.categories.get(-1 if place is None else place):
                nulls = frozenset(null for null in nulls if known.find(null) is None)
            levels[at] = [None if cell in nulls else cell for cell in levels[at]]
    # So declared, text may spell a number, as it does once a frame's column has held a None.
    declared: dict[int, Declared] = dict.fromkeys(levels, "category")
    return Table(np.ascontiguousarray(np.array(columns).T), names, levels, declared)
