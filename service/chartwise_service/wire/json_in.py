"""JSON bodies, read in pieces so that no single call holds the GIL for long."""

import re
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import msgspec

from chartwise.errors import ChartwiseError, InvalidInput, quoted
from chartwise_service.wire.errors import Undecodable

T = TypeVar("T")

PIECE_BYTES = 1 << 17
WHOLE_BYTES = 1 << 18
"""A body up to this size is read in one go."""

JSON_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])


class LongArray(NamedTuple):
    """An array within a body. `cuts` locates its brackets, and some commas between entries."""

    body: bytes
    cuts: list[int]

    def piece(self, index: int) -> bytes:
        """The entries between two cuts, as an array of their own."""
        inside = memoryview(self.body)[self.cuts[index] + 1 : self.cuts[index + 1]]
        return b"".join((b"[", inside, b"]"))


Member: TypeAlias = msgspec.Raw | bytes | LongArray


def decode_json(body: bytes, type: type[T]) -> T:
    """Decode a small, plain body."""
    try:
        return cast(T, _decoder(cast(Any, type)).decode(body))
    except JSON_ERRORS as error:
        raise refusal(error, body) from None


@cache
def _decoder(type: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(type)


def members(body: bytes) -> dict[str, Any]:
    """The members of a JSON object, each a `Member` that is yet to be decoded."""
    try:
        return _MEMBERS.decode(body)
    except msgspec.ValidationError:
        raise InvalidInput('The body must be a JSON object, such as {"X": [[1, 2]]}.') from None
    except JSON_ERRORS as error:
        raise refusal(error, body) from None


def decode_member(name: str, member: Member, decoder: msgspec.json.Decoder[Any]) -> Any:
    if not isinstance(member, LongArray):
        return decode_piece(name, member, decoder)
    entries: list[Any] = []
    for index in range(len(member.cuts) - 1):
        entries += decode_piece(name, member.piece(index), decoder, len(entries))
    return entries


def decode_piece(
    name: str, piece: msgspec.Raw | bytes, decoder: msgspec.json.Decoder[Any], first: int = 0
) -> Any:
    """Decode a field, or those of its entries that start at `first`."""
    try:
        return decoder.decode(piece)
    except JSON_ERRORS as error:
        raise refusal(error, bytes(piece), name, first) from None


def refusal(error: Exception, text: bytes, name: str = "", first: int = 0) -> ChartwiseError:
    subject = name or "The body"
    if isinstance(error, msgspec.ValidationError):
        complaint, _, path = str(error).partition(" - at `$")
        path = re.sub(r"^\[(\d+)", lambda index: f"[{int(index[1]) + first}", path.rstrip("`"))
        where = (name + path).lstrip(".") or subject
        return InvalidInput(f"{where:.200}: {complaint:.200}.", "invalid_field")
    if isinstance(error, RecursionError):
        return Undecodable(f"{subject} is nested too deeply.", "invalid_json")
    if isinstance(error, UnicodeError):
        return Undecodable(f"{subject} is not UTF-8, as JSON must be.", "invalid_json")
    if not text.strip():
        return Undecodable(f"{subject} is empty; send JSON.", "invalid_json")
    complaint, _, position = str(error).removeprefix("JSON is malformed: ").partition(" (byte ")
    at = int(position.rstrip(")")) if position else len(text)
    near = text[max(0, at - 30) : at + 20].decode(errors="replace")
    line = "" if name else f" on line {text.count(10, 0, at) + 1}, at byte {at},"
    hint = " Write a gap as null." if re.search(r"NaN|nan|Infinity|None", near) else ""
    return Undecodable(
        f"{subject} is not valid JSON: {complaint}{line} near {quoted([near])}.{hint}",
        "invalid_json",
    )
