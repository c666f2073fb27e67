"""Showing how a fit would read a table, without fitting anything. Calls block."""

from typing import Any

import msgspec

from chartwise.data.schema import Column, ReadOptions
from chartwise.kinds.registry import as_spec
from chartwise.model import read_training_table
from chartwise_service.codecs import Decoded, FitForm


class Inspection(msgspec.Struct, frozen=True):
    """A table as a fit would read it. `warnings` says what the reader left out or changed."""

    n_rows: int
    ids: list[str] | None
    schema: tuple[Column, ...]
    set_aside: tuple[str, ...]
    read_options: ReadOptions
    warnings: tuple[str, ...]


def inspect_table(request: Decoded[Any]) -> Inspection:
    """`request` has a `TrainingForm`. It is refused as its fit would be."""
    table, spec = request.table, request.fields.spec
    assert table is not None
    if not isinstance(request.fields, FitForm):
        spec = {"kind": "chart"} | spec
    found = read_training_table(as_spec(spec), table, request.set_aside, request.na, request.keep)
    schema = found.schema
    return Inspection(
        len(found.X),
        request.row_ids,
        schema.describe() or (),
        schema.set_aside,
        schema.read_options,
        found.notes,
    )
