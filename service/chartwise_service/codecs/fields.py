"""The fields of a request, gathered from its body, its parts and its query string."""

import csv
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect

from chartwise.errors import InvalidInput, Segment, message, option_ref, quoted
from chartwise.limits import Limits
from chartwise_service.codecs.forms import FileOptions, Form
from chartwise_service.codecs.json import as_member, decode_member

MATRICES = ("X", "scores")
ROLES = {"target": "y", "id": "ids", "group": "groups", "weight": "weights", "segment": "segments"}
"""The field that each of these file options supplies."""
_REPEATABLE = frozenset(
    {"include", "drop", "keep", "verbatim", "na", "components", "query", "segment"}
)


class Field(NamedTuple):
    annotation: Any
    decoder: msgspec.json.Decoder[Any]
    shape: inspect.Type
    """The type, without its description and its alternative of None."""

    def from_json(self, name: str, member: Any, limits: Limits) -> Any:
        try:
            return decode_member(name, member, self.decoder, limits)
        except InvalidInput as error:
            raise InvalidInput(
                message("{}{}", error.message, self._choices()), error.code
            ) from None

    def from_text(self, name: str, text: str, limits: Limits) -> Any:
        """Read a field as it is typed in a query string or a form."""
        # `convert` studies the annotation afresh, which a one-row request would feel.
        if isinstance(self.shape, inspect.LiteralType) and text in self.shape.values:
            return text
        is_list = isinstance(self.shape, inspect.CollectionType)
        if isinstance(self.shape, inspect.DictType) or (is_list and text.lstrip()[:1] == "["):
            return self.from_json(name, as_member(name, text.encode(errors="replace")), limits)
        try:
            given = _split(name, text) if is_list else text
            return msgspec.convert(given, self.annotation, strict=False)
        except (msgspec.ValidationError, csv.Error, UnicodeError) as error:
            raise InvalidInput(
                message(
                    "{} is {}: {}.{}",
                    option_ref(name),
                    quoted([text]),
                    f"{error!s:.200}",
                    self._choices(),
                ),
                "invalid_field",
            ) from None

    def _choices(self) -> str:
        shape = getattr(self.shape, "item_type", self.shape)
        if isinstance(shape, inspect.LiteralType):
            return f" It takes {quoted(shape.values)}."
        return " It takes true or false." if isinstance(shape, inspect.BoolType) else ""


class Schema(NamedTuple):
    fields: dict[str, Field]
    required: tuple[str, ...]
    file_options: dict[str, Field]
    """Those that make sense for this form."""

    def unknown(self, name: str, has_file: bool) -> InvalidInput:
        if name in self.file_options:
            instead = f"; with JSON, send {ROLES[name]}" if name in ROLES else ""
            return InvalidInput(
                message("{} applies only to a file{}.", option_ref(name), instead), "unknown_field"
            )
        known = [*self.fields, *(self.file_options if has_file else ())]
        return InvalidInput(
            message(
                "The field {} is unknown; this request takes {}.",
                _field_ref(name),
                quoted(known, 30),
            ),
            "unknown_field",
        )


@cache
def schema_of(form: type[Form]) -> Schema:
    fields = _fields_of(form)
    options = _fields_of(FileOptions)
    for option, supplied in (*ROLES.items(), ("holds", "scores")):
        if supplied not in fields:
            del options[option]
    required = tuple(field.name for field in msgspec.structs.fields(form) if field.required)
    return Schema(fields, required, options if fields.keys() & {"X", "y"} else {})


def by_name(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Typed fields. A list may come an entry at a time, as generated clients and forms send it."""
    texts: dict[str, str] = {}
    for name, text in pairs:
        if name in texts and name not in _REPEATABLE:
            raise given_twice(name)
        texts[name] = f"{texts[name]},{text}" if name in texts else text
    return texts


def given_twice(name: str) -> InvalidInput:
    return InvalidInput(
        message("The field {} is given twice; keep one.", _field_ref(name)), "repeated_field"
    )


def _field_ref(name: str) -> Segment:
    return option_ref(name, text=quoted([name]))


def _fields_of(struct: type[msgspec.Struct]) -> dict[str, Field]:
    return {
        field.name: Field(
            field.type, msgspec.json.Decoder(field.type), _bare(inspect.type_info(field.type))
        )
        for field in msgspec.structs.fields(struct)
    }


def _bare(shape: inspect.Type) -> inspect.Type:
    if isinstance(shape, inspect.Metadata):
        return _bare(shape.type)
    return _bare(shape.types[0]) if isinstance(shape, inspect.UnionType) else shape


def _split(name: str, text: str) -> list[Any]:
    entries = [entry.strip() for entry in next(csv.reader([text], skipinitialspace=True), [])]
    if name != "y":
        return entries
    try:
        return msgspec.json.decode(f"[{text}]", type=list[bool | float | None])
    except (msgspec.DecodeError, RecursionError):
        return entries
