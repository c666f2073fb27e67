"""JSON in and out, in chunks so that no single call holds the GIL for long.

Each library does what the others cannot, or do far more slowly:

- msgspec decodes and validates fields, and any rows that are not plain numbers.
- simdjson reads numbers into an array without making Python objects of them.
- orjson writes numpy arrays, likewise.
- The standard library shows repeated keys. It runs only where counting cannot rule them out.

None of them releases the GIL, even to skip a value, so `_find_arrays` splits long arrays first.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import chain, islice, pairwise
from operator import countOf
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import msgspec
import numpy as np
import orjson
import simdjson

from chartwise.data.conversion import as_table
from chartwise.data.table import Table, ragged, stacked
from chartwise.errors import (
    ChartwiseError,
    InvalidInput,
    LimitExceeded,
    Segment,
    failed_at,
    message,
    option_ref,
    quoted,
    row_ref,
)
from chartwise.limits import Limits
from chartwise.numerics.arrays import FloatArray
from chartwise_service.codecs.errors import Undecodable

T = TypeVar("T")

WINDOW_BYTES = 1 << 18
"""A long array is split about this often."""

# A body up to this size is read in one go.
_MAX_UNSPLIT_BYTES = 1 << 17
_MIN_NUMPY_COUNT_BYTES = 2048
_MAX_ARRAYS = 64
# As Python objects, JSON takes up to thirty times its size.
_MAX_CHUNK_BYTES = 1 << 25
_BLANK = re.compile(rb"\s*")

_PER_ROW = ("X", "scores", "y", "ids", "groups", "weights")
_JSON_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])

_QUOTE = ord('"')
_DEPTH_STEP = np.zeros(256, np.int8)
_DEPTH_STEP[list(b"[{")] = 1
_DEPTH_STEP[list(b"]}")] = -1
# The outer object is at depth 1, so the entries of its members are at depth 2.
_ENTRY_DEPTH = 2
_BEFORE_ROW = re.compile(rb", ?\[(?!\[)")

# Below this size, Python's floats cost less than simdjson's set-up and the checks after it.
MIN_SIMDJSON_BYTES = 1024
_LONG_ROW_BYTES = 4 * WINDOW_BYTES
ANY_VALUE = msgspec.json.Decoder()
_NUMBERS = msgspec.json.Decoder(list[float | bool | None])
_MATRIX = msgspec.json.Decoder(list[list[float | None]])

# One call to the encoder holds the GIL. This many cells take it a third of a millisecond.
_SLICE_CELLS = 8_192
_ORJSON_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_UTC_Z


class LongArray(NamedTuple):
    """An array within a body. `cuts` locates its brackets, and some commas between entries."""

    body: bytes
    cuts: list[int]

    def chunks(self, name: str) -> Iterator[bytes]:
        """The entries between each two cuts, as an array of their own."""
        for start, end in pairwise(self.cuts):
            if len(self.cuts) > 2 and _BLANK.fullmatch(self.body, start + 1, end):
                raise Undecodable(
                    f"{name} is not valid JSON: an extra comma near byte {start}.", "invalid_json"
                )
            yield b"".join((b"[", memoryview(self.body)[start + 1 : end], b"]"))


Member: TypeAlias = msgspec.Raw | bytes | LongArray


def decode_json(body: bytes, type: type[T]) -> T:
    """Decode a small, plain body."""
    value = decode_shallow(body, type)
    _check_repeated_keys("The body", body)
    return value


def decode_shallow(body: bytes, type: type[T]) -> T:
    """Decode a body whose bulk `type` leaves raw, and so is not searched for repeated keys."""
    try:
        return cast(T, _decoder(cast(Any, type)).decode(body))
    except _JSON_ERRORS as error:
        raise _translate_error(error, body) from None


@cache
def _decoder(type: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(type)


def members(body: bytes) -> dict[str, Any]:
    """The members of a JSON object, each a `Member` that is yet to be decoded."""
    try:
        if len(body) > _MAX_UNSPLIT_BYTES and (found := _members_of_long(body)) is not None:
            return found
        return _members_of_short(body)
    except msgspec.ValidationError:
        raise InvalidInput('The body must be a JSON object, such as {"X": [[1, 2]]}.') from None
    except _JSON_ERRORS as error:
        raise _translate_error(error, body) from None


def _members_of_short(body: bytes) -> dict[str, Any]:
    found = _MEMBERS.decode(body)
    unused = len(body) - 1
    for name, member in found.items():
        unused -= len(name) + len(member) + len('"":,')
    # Most bodies have no bytes left over that could hold a repeated key.
    if unused >= len('"":0,'):
        inner_colons = sum(_count(bytes(member), ":") for member in found.values())
        if _count(body, ":") > len(found) + inner_colons:
            _check_repeated_keys("The body", body)
    return found


def _check_repeated_keys(name: str, text: bytes, n_keys: int = 1, n_texts: int = 0) -> None:
    """Parsers keep the last value of a repeated key. The counts are of what they kept, if known."""
    # Each key has a colon and two quotes, and counting is far quicker than parsing again.
    if _count(text, ":") <= n_keys or _count(text, '"') <= 2 * (n_keys + n_texts):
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
        raise _translate_error(error, text, name) from None


def _count(text: bytes, mark: str) -> int:
    if len(text) < _MIN_NUMPY_COUNT_BYTES:
        return text.count(ord(mark))
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(mark)))


def _members_of_long(body: bytes) -> dict[str, Member] | None:
    """Decode the object with `[index]` in place of each array. None if it is malformed."""
    arrays = list(islice(_find_arrays(body), _MAX_ARRAYS + 1))
    if len(arrays) > _MAX_ARRAYS:
        raise InvalidInput("The body has more fields than any request takes.", "unknown_field")
    outline, end = [], 0
    for index, cuts in enumerate(arrays):
        outline += [body[end : cuts[0]], b"[%d]" % index]
        end = cuts[-1] + 1
    try:
        found = _members_of_short(b"".join([*outline, body[end:]]))
    except _JSON_ERRORS:
        return None
    for name, member in found.items():
        if (text := bytes(member)).startswith(b"["):
            found[name] = LongArray(body, arrays[int(text[1:-1])])
    return found


def as_member(name: str, text: bytes) -> Member:
    """A field that came as JSON text of its own."""
    if len(text) > _MAX_UNSPLIT_BYTES:
        found = _members_of_long(b"".join((b'{"', name.encode(), b'":', text, b"}")))
        if found is not None and len(found) == 1:
            return found[name]
    return text


def decode_member(
    name: str, member: Member, decoder: msgspec.json.Decoder[Any], limits: Limits
) -> Any:
    if not isinstance(member, LongArray):
        value = decode_chunk(name, member, decoder)
        if isinstance(value, dict):
            _check_repeated_keys(name, bytes(member))
        return value
    chunks = member.chunks(name)
    entries = decode_chunk(name, next(chunks), decoder)
    for chunk in chunks:
        entries += decode_chunk(name, chunk, decoder, len(entries))
        if len(entries) > max(limits.rows, limits.columns):
            limits.check_shape(f"The start of {name}", len(entries), 1)
    return entries


def decode_chunk(
    name: str, chunk: msgspec.Raw | bytes, decoder: msgspec.json.Decoder[Any], first: int = 0
) -> Any:
    """Decode a field, or those of its entries that start at `first`."""
    if len(chunk) > _MAX_CHUNK_BYTES:
        raise LimitExceeded(f"{name} has an entry of over {_MAX_CHUNK_BYTES:,} bytes, the limit.")
    try:
        return decoder.decode(chunk)
    except _JSON_ERRORS as error:
        raise _translate_error(error, bytes(chunk), name, first) from None


def _translate_error(
    error: Exception, text: bytes, name: str = "", first: int = 0
) -> ChartwiseError:
    """A parser's error as ours, with the field or the place that it concerns."""
    subject = name or "The body"
    if isinstance(error, msgspec.ValidationError):
        reason, path = failed_at(error)
        path = re.sub(r"^\[(\d+)", lambda index: f"[{int(index[1]) + first}", path)
        where = _place((name + path).lstrip(".")[:200]) or subject
        return InvalidInput(message("{}: {}.", where, reason[:200]), "invalid_field")
    if isinstance(error, RecursionError):
        return Undecodable(f"{subject} is nested too deeply.", "invalid_json")
    if isinstance(error, UnicodeError):
        return Undecodable(f"{subject} is not UTF-8, as JSON must be.", "invalid_json")
    if not text.strip():
        return Undecodable(f"{subject} is empty; send JSON.", "invalid_json")
    reason, _, position = str(error).removeprefix("JSON is malformed: ").partition(" (byte ")
    at = int(position.rstrip(")")) if position else len(text)
    near = text[max(0, at - 30) : at + 20].decode(errors="replace")
    line = "" if name else f" on line {text.count(10, 0, at) + 1}, at byte {at},"
    hint = " Write a missing value as null." if re.search(r"NaN|nan|Infinity|None", near) else ""
    return Undecodable(
        f"{subject} is not valid JSON: {reason}{line} near {quoted([near])}.{hint}",
        "invalid_json",
    )


def _place(path: str) -> Segment | str:
    """A path such as ids[3] or record, as the row or the option that it names."""
    if not (found := re.match(r"(\w+)(?:\[(\d+))?", path)):
        return path
    if found[1] in _PER_ROW:
        return Segment(path, row=int(found[2])) if found[2] else path
    return path if found[1] in ("data", "inputs") else option_ref(found[1], text=path)


def _find_arrays(body: bytes) -> Iterator[list[int]]:
    """For each member that is an array: the offsets of "[", of some commas in it, and of "]".

    The parsers validate; this only tracks depth and quotes.

    >>> list(_find_arrays(b'{"a": [[1], [2]], "b": "[3]", "c": {"d": [4]}}'))
    [[6, 15]]
    """
    start, depth, starts_in_string, cuts = 0, 0, False, list[int]()
    while window := _window(body, start):
        codes = np.frombuffer(window, np.uint8)
        # Brackets and braces lie above "Z". Including lowercase letters is quicker than not.
        if starts_in_string or b'"' in window:
            marks = np.flatnonzero((codes > ord("Z")) | (codes == _QUOTE))
            in_string = np.logical_xor.accumulate(codes[marks] == _QUOTE) ^ starts_in_string
        else:
            marks = np.flatnonzero(codes > ord("Z"))
            in_string = np.zeros(len(marks), np.bool_)
        steps = _DEPTH_STEP[codes[marks]] * ~in_string
        depths = depth + steps.cumsum()
        for at in marks[(steps != 0) & (depths == _ENTRY_DEPTH - (steps < 0))].tolist():
            if window[at] == ord("["):
                cuts = [start + at]
            elif cuts:
                if window[at] == ord("]"):
                    yield [*cuts, start + at]
                cuts = []
        if cuts:
            # Stretch i runs from mark i − 1 to mark i.
            between = np.append(
                depth == _ENTRY_DEPTH and not starts_in_string,
                (depths == _ENTRY_DEPTH) & ~in_string,
            )
            edges = np.concatenate(([0], marks, [len(window)]))
            for stretch in np.flatnonzero(between)[::-1][:8]:
                comma = start + window.rfind(b",", edges[stretch], edges[stretch + 1])
                if comma >= start and comma > cuts[-1]:
                    cuts.append(comma)
                    break
        if len(marks):
            depth, starts_in_string = int(depths[-1]), bool(in_string[-1])
        if len(cuts) > 1 and cuts[-1] >= start and (later := _skip_numeric_rows(body, cuts[-1])):
            cuts += later
            start, depth, starts_in_string = cuts[-1] + 1, _ENTRY_DEPTH, False
        else:
            start += len(window) + window.endswith(b"\\")


def _skip_numeric_rows(body: bytes, comma: int) -> list[int]:
    """Later split points in a run of rows of numbers, found without looking at each bracket.

    They are wrong if rows have lists in them, but then the parts are not JSON, and are refused.
    """
    separator = _BEFORE_ROW.match(body, comma)
    if separator is None:
        return []
    end = body.find(b'"', comma)
    end = len(body) if end < 0 else end
    cuts = [comma]
    while (at := body.rfind(b"]" + separator[0], cuts[-1], min(cuts[-1] + WINDOW_BYTES, end))) >= 0:
        cuts.append(at + 1)
    return cuts[1:]


def _window(body: bytes, start: int) -> bytes:
    """A part of the body, with escaped quotes blanked out. The first is short, to skip soon."""
    window = body[start : start + (WINDOW_BYTES if start else min(WINDOW_BYTES, 4096))]
    return window.replace(b"\\\\", b"  ").replace(b'\\"', b"  ") if b"\\" in window else window


def read_rows(name: str, member: Member, features: list[str] | None, limits: Limits) -> Table:
    """Read a list of rows, each a list or an object, into a table."""
    if not isinstance(member, LongArray):
        return _read_chunk(name, member, features, limits, 0)
    parts: list[Table] = []
    names: dict[str, None] = {}
    n_rows = 0
    for chunk in member.chunks(name):
        part = _read_chunk(name, chunk, features, limits, n_rows)
        width = part.values.shape[1]
        if parts and (part.columns is None) != (parts[0].columns is None):
            raise InvalidInput(
                message(
                    "{} is unlike {}; rows must be all lists or all objects.",
                    row_ref(n_rows),
                    row_ref(0, "row"),
                ),
                "invalid_table",
            )
        if part.columns is not None:
            names |= dict.fromkeys(part.columns)
        elif parts and width != parts[0].values.shape[1]:
            raise ragged(n_rows, width, 0, parts[0].values.shape[1])
        parts.append(part)
        n_rows += len(part.values)
        limits.check_shape(f"The start of {name}", n_rows, max(width, len(names)))
    return stacked(parts)


def _read_chunk(
    name: str,
    chunk: msgspec.Raw | bytes,
    features: list[str] | None,
    limits: Limits,
    first_row: int,
) -> Table:
    chunk = bytes(chunk)
    if len(chunk) < MIN_SIMDJSON_BYTES:
        values = None if b'"' in chunk else _matrix_by_msgspec(chunk)
    else:
        # A chunk has no more than one long row, and a cell takes at least two bytes.
        if (
            len(chunk) > _LONG_ROW_BYTES
            and _count(chunk, ",") > limits.columns + _LONG_ROW_BYTES // 2
        ):
            raise LimitExceeded(f"{name} has a row of over {limits.columns:,} cells, the limit.")
        values = _matrix_by_simdjson(chunk)
    if values is None:
        # The core reads the other forms of rows, and writes the error messages.
        rows = decode_chunk(name, chunk, ANY_VALUE, first_row)
        table = as_table(rows, features, limits, first_row)
        if table.is_keyed and _count(chunk, ":") > (n_keys := sum(map(len, rows))):
            n_texts = countOf(map(type, chain.from_iterable(map(dict.values, rows))), str)
            _check_repeated_keys(name, chunk, n_keys, n_texts)
        return table
    limits.check_shape(name, *values.shape)
    return Table(values, None if features is None else tuple(features), first_row=first_row)


def _matrix_by_msgspec(chunk: bytes) -> FloatArray | None:
    try:
        rows = _MATRIX.decode(chunk)
        return np.array(rows, np.float64) if rows else None
    except (*_JSON_ERRORS, ValueError):
        return None


def _matrix_by_simdjson(chunk: bytes) -> FloatArray | None:
    """Read equally long lists of numbers without making Python objects of them."""
    if b'"' in chunk or b"n" in chunk:
        return None
    try:
        rows = simdjson.Parser().parse(chunk)
        if not isinstance(rows, simdjson.Array):
            return None
        (width,) = set(map(len, rows))  # type: ignore[arg-type]
        # as_buffer would flatten lists of any depth.
        if _count(chunk, "[") != len(rows) + 1:
            return None
        return np.frombuffer(rows.as_buffer(of_type="d")).reshape(len(rows), width)
    except (ValueError, TypeError, RuntimeError):
        return None


def iter_numbers(name: str, text: bytes) -> Iterator[FloatArray]:
    """Read a flat list of numbers, a chunk at a time. null becomes NaN."""
    start, first = 1, 0
    while start < len(text):
        end = text.find(b",", start + WINDOW_BYTES) + 1 or len(text)
        chunk = b"".join((b"[", memoryview(text)[start : end - 1], b"]"))
        try:
            values = np.frombuffer(simdjson.Parser().parse(chunk).as_buffer(of_type="d"))  # type: ignore[union-attr]
        except (ValueError, TypeError, RuntimeError):
            values = decode_numbers(name, chunk, first)
        yield values
        start, first = end, first + len(values)


def decode_numbers(name: str, text: bytes, first: int = 0) -> FloatArray:
    """Read a short, flat list of numbers."""
    return np.array(decode_chunk(name, text, _NUMBERS, first), np.float64)


def encode_json(value: Any) -> bytes:
    """Encode plain values, numpy's and Structs. NaN and the infinities become null."""
    return b"".join(_encode_slices(value)) if _is_large(value) else _dumps(value)


def _is_large(value: Any) -> bool:
    if type(value) is not dict:
        return _n_cells(value) > _SLICE_CELLS
    for member in value.values():
        kind = type(member)
        if kind is np.ndarray:
            if member.size > _SLICE_CELLS:
                return True
        elif (kind is dict or kind is list) and _is_large(member):
            return True
    return False


def _n_cells(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.size
    return len(value) if isinstance(value, list) else 1


def _encode_slices(value: Any) -> Iterator[bytes]:
    if not _is_large(value):
        yield _dumps(value)
    elif isinstance(value, dict):
        for index, (name, member) in enumerate(value.items()):
            yield (b"," if index else b"{") + _dumps(str(name)) + b":"
            yield from _encode_slices(member)
        yield b"}"
    else:
        step = max(1, _SLICE_CELLS * len(value) // _n_cells(value))
        for start in range(0, len(value), step):
            yield b"," if start else b"["
            yield _dumps(value[start : start + step])[1:-1]
        yield b"]"


def _dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value, _for_orjson, _ORJSON_OPTIONS)
    except TypeError:
        # orjson refuses keys that are not text, and integers beyond 64 bits, such as a seed.
        return _MSGSPEC_ENCODER.encode(value)


def _for_orjson(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return orjson.Fragment(_MSGSPEC_ENCODER.encode(value))
    if value.dtype.hasobject or value.flags.c_contiguous:
        return value.tolist()
    return np.ascontiguousarray(value)


def _for_msgspec(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} has no JSON form")


_MSGSPEC_ENCODER = msgspec.json.Encoder(enc_hook=_for_msgspec)
