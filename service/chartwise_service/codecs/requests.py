"""A request's bytes into its fields, its table and the columns that go with the table."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import msgspec

from chartwise.data.columns import fold
from chartwise.data.conversion import as_table
from chartwise.data.dataset import as_keys, check_lengths
from chartwise.data.hints import NO_HINTS, Hints
from chartwise.data.table import Table
from chartwise.errors import InvalidInput, message
from chartwise.limits import Limits
from chartwise_service.codecs.bodies import json_body, open_body
from chartwise_service.codecs.fields import MATRICES, ROLES, Schema, given_twice, schema_of
from chartwise_service.codecs.forms import FileOptions, Form, RowsForm, TrainingForm
from chartwise_service.codecs.json import read_rows
from chartwise_service.codecs.media import JSON, NPY_MAGIC
from chartwise_service.codecs.npy import read_npy

F = TypeVar("F", bound=Form)

_NULL = msgspec.Raw(b"null")


class Payload(msgspec.Struct, frozen=True):
    """A request as it arrived, in a form that can be sent to another process."""

    content_type: str
    """The raw header, or "" if there was none."""
    body: bytes
    query: dict[str, str]


class Decoded(msgspec.Struct, Generic[F]):
    """A request's content. What has an entry per row is here, and is None in `fields`.

    What the form cannot do without is never None: its table (or scores), and the outcomes and
    ids of the forms that exist to carry them. All have the same number of rows.
    """

    fields: F
    table: Table | None = None
    scores: Table | None = None
    y: Any = None
    ids: list[str] | None = None
    groups: list[str] | None = None
    weights: Any = None
    segments: dict[str, Any] | None = None
    """Checked by the model, or when they are recorded."""
    set_aside: tuple[str, ...] = ()
    """A file's columns that are not features."""
    na: Sequence[str] = ()
    keep: Sequence[str] = ()
    is_y_categorical: bool = False
    """Whether the file, or `verbatim`, says that the outcomes are labels."""

    @property
    def row_ids(self) -> list[str] | None:
        """What a reply calls the rows: their ids, or else the names of a file's samples."""
        if self.ids is None and self.table is not None and self.table.file is not None:
            return self.table.file.row_names
        return self.ids


def decode(payload: Payload, form: type[F], limits: Limits, hints: Hints = NO_HINTS) -> Decoded[F]:
    """Read a request. `hints` are those of the model that it is for."""
    schema = schema_of(form)
    texts = payload.query
    if payload.content_type == JSON and payload.body.startswith(b"{"):
        given, _, file, metadata = json_body(payload.body)
    else:
        given, parts, file, metadata = open_body(payload.content_type, payload.body, limits)
        if not payload.body and texts.keys() & schema.file_options:
            raise InvalidInput("The file is empty; send a header and rows.", "empty_table")
        for name in parts.keys() & texts.keys():
            raise given_twice(name)
        texts = parts | texts

    values, content, options = _sort_fields(schema, given, texts, file is not None, limits)
    decoded, features = Decoded(_filled(form, schema, values)), values.get("features")
    if isinstance(fields := decoded.fields, TrainingForm):
        hints, decoded.na, decoded.keep = _settle_spec(fields), fields.na, fields.keep
    if file is None:
        if "X" in content:
            decoded.table = read_rows("X", content.pop("X"), features, limits)
        if "scores" in content:
            content["scores"] = read_rows("scores", content["scores"], features, limits)
    else:
        _check_sources(schema, content, options)
        if (
            file.startswith(NPY_MAGIC)
            and not options
            and metadata is None
            and not hints.options.rank
        ):
            content["table"] = as_table(read_npy(file, limits), features, limits)
        else:
            from chartwise_service.codecs.files.reader import read_file

            if isinstance(fields, RowsForm) and fields.missing is not None:
                hints = msgspec.structs.replace(hints, missing_is_zero=fields.missing == "zero")
            content |= read_file(file, metadata, fields, FileOptions(**options), limits, hints)
    for name, value in content.items():
        setattr(decoded, name, as_keys(name, value) if name in ("ids", "groups") else value)
    if content or decoded.table is None or "y" in schema.fields:
        _check_complete(decoded, schema, limits)
    return decoded


def _settle_spec(form: TrainingForm) -> Hints:
    """Put the request's `missing` in its spec, and return what the spec tells a reader."""
    if form.missing is not None:
        if form.spec.get("missing") not in (None, form.missing):
            raise given_twice("missing")
        form.spec = form.spec | {"missing": form.missing}
    # The core checks the spec, and has the better messages.
    types, covariates = form.spec.get("types"), form.spec.get("covariates")
    typed = types.items() if isinstance(types, dict) else ()
    listed = covariates if isinstance(covariates, list) else ()
    return Hints(
        text=frozenset(fold(name) for name, kind in typed if kind in ("category", "date")),
        covariates=tuple(name for name in listed if isinstance(name, str)),
        missing_is_zero=form.spec.get("missing") == "zero",
    )


def assemble(
    form: type[F],
    arrays: dict[str, Any],
    given: dict[str, Any],
    texts: dict[str, str],
    limits: Limits,
) -> Decoded[F]:
    """As `decode`, for a protocol that has read its own `arrays`. `given` is still JSON."""
    schema = schema_of(form)
    values, content, _ = _sort_fields(schema, given, texts, False, limits)
    for name in arrays:
        if name not in schema.fields:
            raise schema.unknown(name, False)
        if name in values or name in content:
            raise given_twice(name)
    content |= arrays
    if "features" in content:
        values["features"] = list(map(str, content.pop("features")))
    decoded = Decoded(_filled(form, schema, values))
    for name, value in content.items():
        if name in MATRICES:
            table = as_table(value, values.get("features"), limits)
            setattr(decoded, "table" if name == "X" else name, table)
        else:
            setattr(decoded, name, value if name == "segments" else as_keys(name, value))
    if "X" in schema.fields and (len(content) != 1 or decoded.table is None):
        _check_complete(decoded, schema, limits)
    return decoded


def _filled(form: type[F], schema: Schema, values: dict[str, Any]) -> F:
    for name in schema.required:
        if name not in values:
            raise InvalidInput(f"The field {name} is required.", "missing_field")
    return form(**values)


def _sort_fields(
    schema: Schema, given: dict[str, Any], texts: dict[str, str], has_file: bool, limits: Limits
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Return the form's own values, what has an entry per row, and the options for a file."""
    values: dict[str, Any] = {}
    content: dict[str, Any] = {}
    options: dict[str, Any] = {}
    for name, member in given.items():
        if (field := schema.fields.get(name)) is None:
            raise schema.unknown(name, has_file)
        if name not in MATRICES:
            values[name] = field.from_json(name, member, limits)
        elif member != _NULL:
            content[name] = member
    for name, text in texts.items():
        if name in given:
            raise given_twice(name)
        if has_file and name in schema.file_options:
            options[name] = schema.file_options[name].from_text(name, text, limits)
        elif name not in schema.fields:
            raise schema.unknown(name, has_file)
        elif name in MATRICES:
            content[name] = text.encode(errors="replace")
        else:
            values[name] = schema.fields[name].from_text(name, text, limits)
    if values:
        for name in ROLES.values():
            if (value := values.pop(name, None)) is not None:
                content[name] = value
    return values, content, options


def _check_sources(schema: Schema, content: dict[str, Any], options: dict[str, Any]) -> None:
    if not schema.file_options:
        raise InvalidInput("This request takes no file; send its fields as JSON.")
    for name in content.keys() & MATRICES:
        raise InvalidInput(f"The request has both a file and {name}; keep one.", "repeated_field")
    for option, name in ROLES.items():
        if option in options and name in content:
            raise InvalidInput(f"Both {option} and {name} are given; keep one.", "repeated_field")


def _check_complete(decoded: Decoded[F], schema: Schema, limits: Limits) -> None:
    table = decoded.table or decoded.scores
    if "X" in schema.fields and table is None:
        raise InvalidInput("The request has no table; send X, or a file.", "missing_field")
    if decoded.table and decoded.scores:
        raise InvalidInput("Send exactly one of X and scores.")
    if "y" in schema.fields and "spec" not in schema.fields and decoded.y is None:
        raise InvalidInput(
            message("Send y, or name a file's column in `target`."), "missing_target"
        )
    if table is not None:
        check_lengths(
            len(table.values),
            y=decoded.y,
            ids=decoded.ids,
            groups=decoded.groups,
            weights=decoded.weights,
        )
    elif "ids" in schema.fields:
        if decoded.ids is None:
            raise InvalidInput(
                message("Send ids, or name a file's column in `id`."), "missing_field"
            )
        limits.check_shape("ids", len(decoded.ids), 1)
        if len(decoded.y) != len(decoded.ids):
            raise InvalidInput(
                f"y has {len(decoded.y)} entries, but ids has {len(decoded.ids)}.", "wrong_length"
            )
