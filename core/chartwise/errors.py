"""Errors that a caller can fix. Each has a stable `code`, and a message that names the cause."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any, LiteralString, Self, SupportsInt

import msgspec

_SLOTS = re.compile(r"(\{\}|`[^`]+`)")
_FIELD = re.compile(r"(Object .* field `)(\w{1,100})(`)")
_MAX_NAME_LENGTH = 1000


class Segment(msgspec.Struct, frozen=True, omit_defaults=True):
    """A piece of a message, and what it names, if anything. `value` is one for the `option`."""

    text: str
    row: int | None = None
    id: str | None = None
    column: str | int | None = None
    option: str | None = None
    value: str | None = None

    def __str__(self) -> str:
        return self.text


class Message(tuple[Segment, ...]):
    def __str__(self) -> str:
        return "".join(segment.text for segment in self)


class ChartwiseError(Exception):
    """The base of every deliberate refusal.

    `row`, `id`, `column` and `option` are the first of each that its message names, or None.
    """

    code = "error"

    def __init__(self, detail: str | Message, code: str | None = None) -> None:
        super().__init__(str(detail))
        self.message = detail if isinstance(detail, Message) else Message([Segment(detail)])
        if code is not None:
            self.code = code

    @property
    def detail(self) -> str:
        return str(self)

    @property
    def row(self) -> int | None:
        return next((each.row for each in self.message if each.row is not None), None)

    @property
    def id(self) -> str | None:
        return next((each.id for each in self.message if each.id is not None), None)

    @property
    def column(self) -> str | int | None:
        return next((each.column for each in self.message if each.column is not None), None)

    @property
    def option(self) -> str | None:
        return next((each.option for each in self.message if each.option is not None), None)

    @property
    def segments(self) -> tuple[Segment, ...]:
        """The message, for an interface to reword. It is empty if the message names nothing."""
        return tuple(self.message) if any(map(_names_something, self.message)) else ()

    def shifted(self, n_rows: int) -> Self:
        """The same error, for a table that has `n_rows` more rows above."""
        return type(self)(Message(_shifted(each, n_rows) for each in self.message), self.code)


class InvalidInput(ChartwiseError, ValueError):
    """A spec, table or option that cannot be used as given."""

    code = "invalid_input"


class UnsupportedOperation(InvalidInput):
    code = "unsupported_operation"


class InvalidArtifact(InvalidInput):
    code = "invalid_artifact"


class LimitExceeded(ChartwiseError, ValueError):
    """An input or a result that is larger than a stated limit."""

    code = "limit_exceeded"


def message(template: LiteralString, *values: object) -> Message:
    """Put a value at each {}, and mark each `option` or `option=value` of the template.

    Values are never read as templates, so that is where users' text goes.

    >>> error = InvalidInput(message("{} is {}; say `missing=zero`.", row_ref(2), "`{}`"))
    >>> error.shifted(100).detail, error.row, error.option
    ('X row 102 is `{}`; say missing=zero.', 2, 'missing')
    """
    assert template.count("{}") == len(values)
    segments, remaining = list[Segment](), iter(values)
    for piece in _SLOTS.split(template):
        value: object = piece
        if piece == "{}":
            value = next(remaining)
        elif piece.startswith("`"):
            value = option_ref(*piece.strip("`").split("="))
        if isinstance(value, Message):
            segments += value
        else:
            segments.append(value if isinstance(value, Segment) else Segment(str(value)))
    return Message(segment for segment in segments if segment.text)


def row_ref(row: SupportsInt, label: str = "X row") -> Segment:
    """A row of the caller's table, counted from 0."""
    return Segment(f"{label} {int(row)}", row=int(row))


def id_ref(ids: Iterable[str], max_shown: int = 8) -> Segment:
    """Ids or samples, listed as by `quoted`. The first is the one that is named."""
    ids = list(ids)
    return Segment(quoted(ids, max_shown), id=_carried(ids[0]) if ids else None)


def column_ref(columns: Iterable[Any], max_shown: int = 8) -> Segment:
    """Columns by name or position, listed as by `quoted`. The first is the one that is named."""
    listed = [column if isinstance(column, str) else int(column) for column in columns]
    first = listed[0] if listed else None
    return Segment(
        quoted(listed, max_shown), column=_carried(first) if isinstance(first, str) else first
    )


def option_ref(name: str, value: str | None = None, text: str | None = None) -> Segment:
    """An option of the request or its spec. `text` is for wording other than name=value."""
    default = name if value is None else f"{name}={value}"
    return Segment(text or default, option=_carried(name), value=value and _carried(value))


def failed_at(error: msgspec.ValidationError) -> tuple[str, str]:
    """The reason, and a path such as ".steps[0].ridge". msgspec gives both only as text."""
    reason, _, path = str(error).partition(" - at `$")
    return reason, path.rstrip("`")


def failure_message(error: msgspec.ValidationError, root: str = "") -> Message:
    """msgspec's complaint about options, with the one at fault marked."""
    reason, path = failed_at(error)
    complaint = message("{}", reason)
    if found := _FIELD.fullmatch(reason):
        complaint = message("{}{}{}", found[1], option_ref(found[2]), found[3])
    if not (names := re.findall(r"\.(\w+)", path)):
        return complaint
    place = option_ref(names[-1], text=f"`{(root + path).lstrip('.')}`")
    return message("{} - at {}", complaint, place)


def _carried(name: str) -> str | None:
    """A name as a field, unless it would make the error large or impossible to encode."""
    is_fit = len(name) <= _MAX_NAME_LENGTH and name.encode(errors="replace").decode() == name
    return str(name) if is_fit else None


def _names_something(segment: Segment) -> bool:
    return segment != Segment(segment.text)


def _shifted(segment: Segment, n_rows: int) -> Segment:
    if segment.row is None:
        return segment
    row = segment.row + n_rows
    return Segment(segment.text.replace(str(segment.row), str(row), 1), row=row)


def quoted(values: Iterable[object], max_shown: int = 8) -> str:
    """List users' values in a message, without letting them make it long.

    >>> quoted("abc", max_shown=2)
    "'a', 'b' and 1 more"
    """
    remaining = iter(values)
    shown = ", ".join(_shortened(repr(value)) for value in islice(remaining, max_shown))
    hidden = sum(1 for _ in remaining)
    return f"{shown} and {hidden} more" if hidden else shown


def _shortened(text: str) -> str:
    """The end stays, as long names such as lineages differ only there.

    >>> _shortened("k__Bacteria;" + "rank;" * 20 + "g__Blautia").endswith("g__Blautia")
    True
    """
    return text if len(text) <= 80 else f"{text[:29]}…{text[-50:]}"
