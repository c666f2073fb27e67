"""JSON bodies, read in pieces so that no single call holds the GIL for long."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import islice, pairwise
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import msgspec
import numpy as np

from chartwise.errors import ChartwiseError, InvalidInput, LimitExceeded, quoted
from chartwise.limits import Limits
from chartwise_service.codecs.errors import Undecodable
from chartwise_service.codecs.json_scan import find_arrays

T = TypeVar("T")

# A body up to this size is read in one go.
_WHOLE_BYTES = 1 << 17
_FEW_BYTES = 2048
_MAX_ARRAYS = 64
# As Python objects, JSON takes up to thirty times its size.
_MAX_PIECE_BYTES = 1 << 25
_BLANK = re.compile(rb"\s*")

JSON_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])


class LongArray(NamedTuple):
    """An array within a body. `cuts` locates its brackets, and some commas between entries."""

    body: bytes
    cuts: list[int]

    def pieces(self, name: str) -> Iterator[bytes]:
        """The entries between each two cuts, as an array of their own."""
        for start, end in pairwise(self.cuts):
            if len(self.cuts) > 2 and _BLANK.fullmatch(self.body, start + 1, end):
                raise Undecodable(
                    f"{name} is not valid JSON: a spare comma near byte {start}.", "invalid_json"
                )
            yield b"".join((b"[", memoryview(self.body)[start + 1 : end], b"]"))


Member: TypeAlias = msgspec.Raw | bytes | LongArray


def decode_json(body: bytes, type: type[T]) -> T:
    """Decode a small, plain body."""
    value = decode_outline(body, type)
    refuse_repeated_keys("The body", body)
    return value


def decode_outline(body: bytes, type: type[T]) -> T:
    """Decode a body whose bulk `type` leaves raw, and so is not searched for repeated keys."""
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
        if len(body) > _WHOLE_BYTES and (found := _members_of_long(body)) is not None:
            return found
        return _members_of_short(body)
    except msgspec.ValidationError:
        raise InvalidInput('The body must be a JSON object, such as {"X": [[1, 2]]}.') from None
    except JSON_ERRORS as error:
        raise refusal(error, body) from None


def _members_of_short(body: bytes) -> dict[str, Any]:
    found = _MEMBERS.decode(body)
    spare = len(body) - 1
    for name, member in found.items():
        spare -= len(name) + len(member) + len('"":,')
    # Most bodies have no room for a member that a later one has replaced.
    if spare >= len('"":0,'):
        inner_colons = sum(count(bytes(member), ":") for member in found.values())
        if count(body, ":") > len(found) + inner_colons:
            refuse_repeated_keys("The body", body)
    return found


def refuse_repeated_keys(name: str, text: bytes, n_keys: int = 1, n_texts: int = 0) -> None:
    """Parsers keep the last value of a repeated key. The counts are of what they kept, if known."""
    # Each key has a colon and two quotes, and counting is far quicker than parsing again.
    if count(text, ":") <= n_keys or count(text, '"') <= 2 * (n_keys + n_texts):
        return

    def check(pairs: list[tuple[str, Any]]) -> None:
        if len(dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise InvalidInput(
                f"{name} has the key {quoted([key])} twice in one object; keep one.",
                "repeated_field",
            )

    try:
        json.loads(text.decode(), object_pairs_hook=check, parse_float=len, parse_int=len)
    except (UnicodeError, RecursionError) as error:
        raise refusal(error, text, name) from None


def count(text: bytes, mark: str) -> int:
    if len(text) < _FEW_BYTES:
        return text.count(ord(mark))
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(mark)))


def _members_of_long(body: bytes) -> dict[str, Member] | None:
    """Decode the object with `[index]` in place of each array. None if it is malformed."""
    arrays = list(islice(find_arrays(body), _MAX_ARRAYS + 1))
    if len(arrays) > _MAX_ARRAYS:
        raise InvalidInput("The body has more fields than any request takes.", "unknown_field")
    outline, end = [], 0
    for index, cuts in enumerate(arrays):
        outline += [body[end : cuts[0]], b"[%d]" % index]
        end = cuts[-1] + 1
    try:
        found = _members_of_short(b"".join([*outline, body[end:]]))
    except JSON_ERRORS:
        return None
    for name, member in found.items():
        if (text := bytes(member)).startswith(b"["):
            found[name] = LongArray(body, arrays[int(text[1:-1])])
    return found


def as_member(name: str, text: bytes) -> Member:
    """A field that came as JSON text of its own."""
    if len(text) > _WHOLE_BYTES:
        found = _members_of_long(b"".join((b'{"', name.encode(), b'":', text, b"}")))
        if found is not None and len(found) == 1:
            return found[name]
    return text


def decode_member(
    name: str, member: Member, decoder: msgspec.json.Decoder[Any], limits: Limits
) -> Any:
    if not isinstance(member, LongArray):
        value = decode_piece(name, member, decoder)
        if isinstance(value, dict):
            refuse_repeated_keys(name, bytes(member))
        return value
    pieces = member.pieces(name)
    entries = decode_piece(name, next(pieces), decoder)
    for piece in pieces:
        entries += decode_piece(name, piece, decoder, len(entries))
        if len(entries) > max(limits.rows, limits.columns):
            limits.check_shape(f"The start of {name}", len(entries), 1)
    return entries


def decode_piece(
    name: str, piece: msgspec.Raw | bytes, decoder: msgspec.json.Decoder[Any], first: int = 0
) -> Any:
    """Decode a field, or those of its entries that start at `first`."""
    if len(piece) > _MAX_PIECE_BYTES:
        raise LimitExceeded(f"{name} has an entry of over {_MAX_PIECE_BYTES:,} bytes, the limit.")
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
    hint = " Write a missing value as null." if re.search(r"NaN|nan|Infinity|None", near) else ""
    return Undecodable(
        f"{subject} is not valid JSON: {complaint}{line} near {quoted([near])}.{hint}",
        "invalid_json",
    )
