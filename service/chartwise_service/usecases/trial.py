"""Trying one row that a person typed or pasted. It is neither recorded nor counted. Calls block."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from chartwise import InvalidInput, Model
from chartwise.data.columns import Absent, Unknown
from chartwise.data.conversion import as_table
from chartwise.data.number_formats import MISSING, is_number
from chartwise.data.table import Table
from chartwise.errors import quoted
from chartwise_service import codecs
from chartwise_service.codecs.media import CSV

_PAIR_SEPARATORS = "\t=:;, "


class Trial(msgspec.Struct, frozen=True):
    prediction: dict[str, Any] | None
    projection: dict[str, Any] | None
    """Both are as the API's JSON replies."""
    n_given: int
    """How many of the model's columns the row had."""
    ignored: list[str]


def typed_row(model: Model, cells: Sequence[str], absent: Absent) -> Table:
    """A row from one box per column. An empty box is zero if `absent` says so, or else a gap."""
    row: list[float | None] = []
    for name, cell in zip(model.features or range(len(cells)), cells, strict=False):
        try:
            row.append(float(cell) if cell.strip() else 0.0 if absent == "zero" else None)
        except ValueError:
            raise InvalidInput(
                f"The column {quoted([name])} needs a number, not {quoted([cell])}."
            ) from None
    return as_table([row], model.features, model.limits)


def pasted_row(model: Model, text: str) -> Table:
    """A row from JSON, lines of a name and a value, or values with or without a header."""
    payload = _as_payload(model, text)
    limits = replace(model.limits, cells=min(model.limits.cells, 10 * model.limits.columns))
    table = codecs.decode(payload, codecs.RowsForm, limits, model.hints).table
    assert table is not None
    if len(table.values) != 1:
        raise InvalidInput(f"That is {len(table.values):,} rows; paste one.", "wrong_length")
    return table


def try_row(model: Model, row: Table, absent: Absent, unknown: Unknown) -> Trial:
    fit, columns = model.fit, model.contents.schema
    prediction = projection = None
    if "predict" in fit.operations:
        outputs = model.predict(row, include=fit.extras, absent=absent, unknown=unknown)
        prediction = msgspec.json.decode(codecs.encode_json(outputs))
    if "project" in fit.operations or prediction is None:
        outputs = model.project(row, absent=absent, unknown=unknown)
        projection = msgspec.json.decode(codecs.encode_json(outputs))
    if columns.names is None or row.columns is None:
        return Trial(prediction, projection, columns.count, [])
    others = [name for name in row.columns if columns.position(name) is None]
    ignored = [name for name in others if name not in columns.set_aside]
    return Trial(prediction, projection, len(row.columns) - len(others), ignored)


def _as_payload(model: Model, text: str) -> codecs.Payload:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if not lines:
        raise InvalidInput("The row is empty; enter or paste its values.", "empty_table")
    if pairs := _pairs(model, lines):
        names, cells = zip(*pairs, strict=True)
        return _headless(cells, features=msgspec.json.encode(names).decode())
    if lines[0].startswith(("{", "[")) and not _is_cell(lines[-1][-1]):
        return codecs.Payload(codecs.JSON, _as_request(text), {})
    # Values down a column, or along a line with only spaces between them.
    values = lines if lines[1:] else [cell for cell in lines[0].split(" ") if cell]
    if all(map(_is_cell, values)) and values[1:] and "\t" not in text:
        return _headless(values)
    return codecs.Payload(CSV, text.encode(), {} if lines[1:] else {"header": "false"})


def _headless(cells: Sequence[str], **query: str) -> codecs.Payload:
    line = "\t".join(f'"{cell}"' for cell in cells)
    return codecs.Payload(CSV, line.encode(), query | {"header": "false"})


def _is_cell(text: str) -> bool:
    return is_number(text) or text in MISSING[1:]


def _pairs(model: Model, lines: list[str]) -> list[tuple[str, str]] | None:
    """Names may hold separators, as lineages do, so each line is cut at its last."""
    known = model.contents.schema.position
    for separator in _PAIR_SEPARATORS:
        cut = [line.rpartition(separator) for line in lines]
        pairs = [(name.strip(), cell.strip()) for name, _, cell in cut]
        is_paired = all(name and _is_cell(cell) for name, cell in pairs)
        if is_paired and any(known(name) is not None for name, _ in pairs):
            return pairs
    return None


def _as_request(text: str) -> bytes:
    """A row, a list of one row, or a whole request."""
    given = codecs.decode_json(text.encode(), list[Any] | dict[str, Any])  # type: ignore[arg-type]
    if isinstance(given, dict) and isinstance(given.get("X"), list):
        return msgspec.json.encode({"X": given["X"], "features": given.get("features")})
    is_table = isinstance(given, list) and given and isinstance(given[0], list | dict)
    return b'{"X": %b}' % (text.encode() if is_table else b"[%b]" % text.encode())
