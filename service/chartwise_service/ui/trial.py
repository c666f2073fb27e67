"""Trying one row that a person typed or pasted. It is neither recorded nor counted."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qs

import msgspec
import numpy as np

from chartwise import InvalidInput, Model
from chartwise.data.columns import Absent, Unknown
from chartwise.data.conversion import as_table
from chartwise.data.number_formats import MISSING, is_number
from chartwise.data.schema import UNSEEN, Missing
from chartwise.data.table import Table
from chartwise.errors import column_ref, message, quoted
from chartwise.numerics.arrays import BoolArray, Outputs
from chartwise.preprocessing.encoder import Rule
from chartwise_service import codecs
from chartwise_service.codecs.media import CSV
from chartwise_service.inference.service import Inference
from chartwise_service.infrastructure.executor import LONG, BoundedExecutor, Work
from chartwise_service.registry.cache import LoadedVersion

_PAIR_SEPARATORS = "\t=:;, "
_MAX_FIELDS = 96
_MAX_SEPARATORS_IN_NAME = 32
_DELIMITER = re.compile(r"[\t,;]")


class RowForm(msgspec.Struct, frozen=True):
    absent: Absent
    unknown: Unknown
    cells: list[str] = []
    row: str | None = None
    """What was pasted, in place of `cells`."""
    missing: Missing | None = None
    times: list[str] = []
    """For each cell, the time of day that was given beside a date."""

    @classmethod
    def read(cls, body: bytes, spec: dict[str, Any]) -> Self:
        try:
            fields = parse_qs(body.decode(), keep_blank_values=True, max_num_fields=_MAX_FIELDS)
        except ValueError:
            raise codecs.Undecodable("The body is not the form on this page.") from None
        row = fields["row"][0] if "row" in fields else None
        # Only a pasted row has a box for unknown columns.
        ignores = spec["unknown"] == "ignore" if row is None else "unknown" in fields
        absent: Absent = "zero" if "absent" in fields else "error"
        unknown: Unknown = "ignore" if ignores else "error"
        cells = fields.get("cell", [])
        times = [fields.get(f"time{at}", [""])[0] for at in range(len(cells))]
        return cls(absent, unknown, cells, row, "zero" if "missing" in fields else None, times)

    def table(self, model: Model) -> Table:
        if self.row is not None:
            return pasted_row(model, self.row)
        timed = zip(self.cells, self.times, strict=True)
        cells = [f"{cell}T{time}" if cell and time else cell for cell, time in timed]
        return typed_row(model, cells, self.absent)


class _RowAdapter(NamedTuple):
    operation: str
    row: Table
    form: RowForm

    def request(self, model: Model) -> Work[tuple[str, codecs.Decoded[Any]]]:
        form, fit = self.form, model.fit
        include = tuple(fit.extras if self.operation == "predict" else fit.projection_extras)
        fields = codecs.PredictForm(
            absent=form.absent, unknown=form.unknown, missing=form.missing, include=include
        )
        return 0, lambda: (self.operation, codecs.Decoded(fields, self.row))

    def reply(self, model: Model, outputs: Outputs) -> Work[dict[str, Any]]:
        return LONG, lambda: msgspec.json.decode(codecs.encode_json(outputs))


class Trial(msgspec.Struct, frozen=True):
    prediction: dict[str, Any] | None
    projection: dict[str, Any] | None
    """Both are as the API's JSON replies."""
    n_absent: int
    """The numbers and parts that the row did not mention, and that counted as zero."""
    n_zeroed: int
    """Those that it left empty, and that counted as zero."""
    ignored: list[str]
    missing: list[str | int]
    """These and the next three are columns, by name or else by position."""
    never_missing: list[str | int]
    """Those among `missing` for which every training row had a value."""
    flagged: list[str | int]
    """Those among `missing` whose being missing is itself evidence to the model."""
    unseen: list[str | int]
    is_far: bool
    """Whether the row is out of support even once it is filled in."""


def typed_row(model: Model, cells: Sequence[str], absent: Absent) -> Table:
    """A row from one box per column. An empty box is missing, or a number's is zero if asked."""
    schema = model.contents.schema
    row: list[str | float | None] = []
    names = model.features or range(schema.count)
    for name, is_numeric, cell in zip(names, schema.is_numeric, cells, strict=False):
        if not cell.strip():
            row.append(0.0 if is_numeric and absent == "zero" else None)
            continue
        try:
            row.append(float(cell) if is_numeric else cell)
        except ValueError:
            raise InvalidInput(
                message("The column {} needs a number, not {}.", column_ref([name]), quoted([cell]))
            ) from None
    return as_table([[*row, *cells[schema.count :]]], model.features, model.limits)


def pasted_row(model: Model, text: str) -> Table:
    """A row from JSON, lines of a name and a value, or values with or without a header."""
    payload = _as_payload(model, text)
    limits = replace(model.limits, cells=min(model.limits.cells, 10 * model.limits.columns))
    table = codecs.decode(payload, codecs.RowsForm, limits, model.hints).table
    assert table is not None
    if len(table.values) != 1:
        raise InvalidInput(f"That is {len(table.values):,} rows; paste one.", "wrong_length")
    return table


async def try_form(
    inference: Inference, executor: BoundedExecutor, version: LoadedVersion, form: RowForm
) -> Trial:
    entry, model = version
    row = await executor.run(LONG, partial(form.table, model))
    offered = [each for each in ("predict", "project") if each in model.fit.operations]
    answers: dict[str, dict[str, Any]] = {
        operation: await inference.infer(
            entry.model, entry.version, _RowAdapter(operation, row, form), is_counted=False
        )
        for operation in offered or ["project"]
    }
    return await executor.run(LONG, partial(describe, model, row, form, answers))


def describe(model: Model, row: Table, form: RowForm, answers: dict[str, dict[str, Any]]) -> Trial:
    """`answers` has the row's reply for each operation."""
    fit, schema, encoder = model.fit, model.contents.schema, model.contents.encoder
    prediction, projection = answers.get("predict"), answers.get("project")
    # A reply only counts the missing values and unseen levels, and has one flag for all causes.
    read = schema.read(
        row, absent=form.absent, unknown=form.unknown, missing=form.missing or model.spec.missing
    )
    is_far = bool(prediction and prediction["diagnostics"]["out_of_support"][0])
    if is_far and encoder and not read.is_complete:
        filled_in = fit.predict(encoder.encode(read.X), frozenset())
        is_far = bool(filled_in["diagnostics"]["out_of_support"][0])
    is_absent, ignored = np.zeros(schema.count, np.bool_), []
    if (places := schema.places(row)) is not None and row.columns:
        is_absent = ~np.isin(np.arange(schema.count), places)
        ignored = [row.columns[at] for at in schema.unknown_places(row, places)]

    def named(where: BoolArray) -> list[str | int]:
        return [schema.names[at] if schema.names else at for at in np.flatnonzero(where).tolist()]

    is_missing = np.isnan(read.X[0])
    flags = encoder.sources[encoder.rules == Rule.MISSING] if encoder else []
    return Trial(
        prediction,
        projection,
        n_absent=int(np.count_nonzero(is_absent & schema.is_numeric)),
        n_zeroed=0 if read.zeroed is None else int(read.zeroed[0]),
        ignored=ignored,
        missing=named(is_missing),
        never_missing=named(is_missing & (schema.missing_shares == 0)),
        flagged=named(is_missing & np.isin(np.arange(schema.count), flags)),
        unseen=named(read.X[0] == UNSEEN),
        is_far=is_far,
    )


def _as_payload(model: Model, text: str) -> codecs.Payload:
    lines = [line.strip(" ") for line in text.splitlines() if line.strip()]
    if not lines:
        raise InvalidInput("The row is empty; enter or paste its values.", "empty_table")
    # A name or a level may start with a bracket too.
    if lines[0].lstrip().startswith(("{", "[")) and text.rstrip().endswith(("}", "]")):
        return codecs.Payload(codecs.JSON, _as_request(text), {})
    if pairs := _pairs(model, lines):
        names, cells = zip(*pairs, strict=True)
        return _headless(cells, names)
    if values := _values(model, text, lines):
        return _headless(
            values, model.features if len(values) == len(model.features or ()) else None
        )
    return codecs.Payload(CSV, text.encode(), {} if lines[1:] else {"header": "false"})


def _headless(cells: Sequence[str], names: Sequence[str] | None) -> codecs.Payload:
    line = "\t".join('"' + cell.replace('"', '""') + '"' for cell in cells)
    query = {"features": msgspec.json.encode(names).decode()} if names else {}
    return codecs.Payload(CSV, line.encode(), query | {"header": "false"})


def _is_number(text: str) -> bool:
    return is_number(text) or text in MISSING


def _count_names(model: Model, line: str) -> int:
    """How many of the model's columns a line names, if it is read as a header."""
    known = model.contents.schema.position
    return sum(known(cell.strip('" ')) is not None for cell in _DELIMITER.split(line))


def _values(model: Model, text: str, lines: list[str]) -> list[str] | None:
    """Values down a column, or along a line with only spaces between them."""
    if "\t" in text:
        return None
    count, every = model.contents.schema.count, [line.strip() for line in text.splitlines()]
    values = lines if lines[1:] else [cell for cell in lines[0].split(" ") if cell]
    # An empty line is a missing value only if the row needs it.
    if len(values) < count and every[1:]:
        trimmed = [line.strip() for line in text.strip().splitlines()]
        values = next((each for each in (every, trimmed) if len(each) == count), values)
    is_delimited = (
        _count_names(model, lines[0]) if every[1:] and lines[1:] else _DELIMITER.search(text)
    )
    fits = all(map(_is_number, values)) or (len(values) == count and not is_delimited)
    return values if values[1:] and fits else None


def _pairs(model: Model, lines: list[str]) -> list[tuple[str, str]] | None:
    """Lines of a name and a value. Both may hold separators, as lineages and times do."""
    known = model.contents.schema.position

    def cut(line: str, separator: str) -> tuple[str, str]:
        """After the longest name of a column, or else at the last separator."""
        words = line.split(separator, _MAX_SEPARATORS_IN_NAME)
        for end in range(len(words) - 1, 0, -1):
            if known(name := separator.join(words[:end]).strip()) is not None:
                return name, separator.join(words[end:]).strip()
        name, _, cell = line.rpartition(separator)
        return name.strip(), cell.strip()

    for separator in _PAIR_SEPARATORS:
        if not all(separator in line for line in lines):
            continue
        pairs = [cut(line, separator) for line in lines]
        n_known = sum(known(name) is not None for name, _ in pairs)
        # A header and a row of two columns would look like two pairs.
        is_table = len(lines) == 2 and n_known < 2 and not _is_number(pairs[0][1])
        is_table = separator != "=" and (is_table or _count_names(model, lines[0]) > 1)
        if n_known and not is_table and all(name for name, _ in pairs):
            return pairs
    return None


def _as_request(text: str) -> bytes:
    """A row, a list of one row, or a whole request."""
    given = codecs.decode_json(text.encode(), list[Any] | dict[str, Any])  # type: ignore[arg-type]
    if isinstance(given, dict) and isinstance(given.get("X"), list):
        return msgspec.json.encode({"X": given["X"], "features": given.get("features")})
    is_table = isinstance(given, list) and given and isinstance(given[0], list | dict)
    return b'{"X": %b}' % (text.encode() if is_table else b"[%b]" % text.encode())
