"""An inference request into the same form and table as a `/v1` request."""

import math
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from chartwise.data.conversion import coded_cells
from chartwise.data.number_formats import MISSING
from chartwise.data.schema import Schema
from chartwise.data.table import Cell, Declared, Table, check_names
from chartwise.errors import ChartwiseError, InvalidInput, quoted
from chartwise.limits import Limits
from chartwise.numerics.arrays import FloatArray
from chartwise_service.codecs.bodies import check_unpacked
from chartwise_service.codecs.errors import Undecodable, UnsupportedMediaType
from chartwise_service.codecs.fields import MATRICES, given_twice
from chartwise_service.codecs.forms import Form, ReconstructForm
from chartwise_service.codecs.json import (
    ANY_VALUE,
    MIN_SIMDJSON_BYTES,
    as_member,
    decode_chunk,
    decode_member,
    decode_numbers,
    decode_shallow,
    iter_numbers,
    read_rows,
)
from chartwise_service.codecs.requests import Decoded, assemble
from chartwise_service.codecs.tensors.messages import (
    BYTES,
    DTYPES,
    NO_DATA,
    InferenceRequest,
    InputTensor,
)

F = TypeVar("F", bound=Form)

_LISTS = ("features", "ids", "groups")
# Besides the first two, these are hints that clients add for other servers' schedulers and codecs.
_NOT_FIELDS = frozenset(
    ("operation", "binary_data_output", "priority", "timeout", "content_type", "headers")
)
_MIN_LONG_LIST_BYTES = 4096
_FLAT_DATA = re.compile(rb'"data"\s*:\s*(\[)\s*[-0-9n]')
_TEXT_OR_NAN = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|NaN', re.DOTALL)
_N = ord("N")
_PLACEHOLDER = b'"the long list"'
_GZIP_OR_DEFLATE = 32 + zlib.MAX_WBITS

# A BYTES tensor has no null, so KServe's and Triton's clients send what `str` makes of one.
_NULLS = frozenset({*MISSING, "None", "NaT"})

_NESTED = re.compile(rb"\[\s*\[")
_CELLS = msgspec.json.Decoder(list[str | int | float | bool | None])
_CELLS_BY_ROW = msgspec.json.Decoder(list[tuple[str | int | float | bool | None]])
_CELL = msgspec.json.Decoder(str | int | float | bool | None)
_KEYS = msgspec.json.Decoder(list[str | int | float])
_KEYS_BY_ROW = msgspec.json.Decoder(list[tuple[str | int | float]])
_CONTENT_TYPES = ("str", "datetime", "np", "pd", "pd_json")


class Envelope(msgspec.Struct, frozen=True):
    """A request whose cells are yet to be read."""

    request: InferenceRequest
    parameters: dict[str, Any]
    """The request's, and those of the query string."""
    binary: memoryview


def open_envelope(
    body: bytes, json_length: str, encoding: str, query: dict[str, str], limits: Limits
) -> Envelope:
    """`json_length` and `encoding` are Inference-Header-Content-Length and Content-Encoding."""
    if encoding:
        body = _decompress(body, encoding, limits)
    end = len(body)
    if json_length:
        if not (json_length.isdecimal() and len(json_length) < 12 and int(json_length) <= end):
            raise Undecodable(
                f"Inference-Header-Content-Length is {quoted([json_length])}; it must be the "
                f"length of the JSON with which the body's {end:,} bytes start."
            )
        end = int(json_length)
    binary = memoryview(body)[end:]
    # tritonclient writes a missing number as NaN, which is not JSON. One byte is quicker to find.
    if _N in body and body.find(b"NaN", 0, end) >= 0:
        body = _TEXT_OR_NAN.sub(lambda found: found[1] or b"null", body[:end])
        end = len(body)
    request = _decode_around_long_data(body, end) or decode_shallow(body[:end], InferenceRequest)
    if len(request.inputs) > limits.columns:
        limits.check_shape("The request", 1, len(request.inputs) - len(_LISTS))
    parameters: dict[str, Any] = query.copy()
    for name, raw in (request.parameters or {}).items():
        if name in query:
            raise given_twice(name)
        parameters[name] = _parameter(name, raw)
    return Envelope(request, parameters, binary)


def decode(envelope: Envelope, form: type[F], schema: Schema, limits: Limits) -> Decoded[F]:
    """`schema` is that of the model that the request is for."""
    arrays: dict[str, Any] = {}
    inputs = _with_binary(envelope)
    if _is_by_column(envelope, form, schema):
        # A column of the model keeps its name. The list of that name can go as a parameter.
        lists = set(_LISTS).difference(schema.names or ())
        columns = [pair for pair in inputs if pair[0].name not in lists]
        inputs = [pair for pair in inputs if pair[0].name in lists]
        if "features" in envelope.parameters or any(t.name == "features" for t, _ in inputs):
            raise InvalidInput(
                "features names the columns of one tensor, X; a tensor per column names its own.",
                "invalid_table",
            )
        table = _read_columns(columns, schema, limits)
        if len(columns) == schema.count == 1 and not _is_frame(envelope):
            table = msgspec.structs.replace(table, columns=schema.names)
        arrays["X"] = table
    for tensor, binary in inputs:
        # Callers of other servers name their one tensor as they please.
        name = tensor.name if tensor.name in _LISTS or tensor.name in MATRICES else "X"
        if name in arrays:
            raise InvalidInput(
                f"The inputs are {quoted(each.name for each in envelope.request.inputs)}; send "
                f"the rows as one tensor, X, and at most one each of {quoted(_LISTS)}.",
                "unknown_field",
            )
        arrays[name] = (_read_list if name in _LISTS else _read_matrix)(tensor, binary, limits)
    given, texts = {}, {}
    for name, value in envelope.parameters.items():
        if name in MATRICES:
            raise InvalidInput(f"Send {name} among the inputs, not as a parameter.")
        if name in _NOT_FIELDS:
            continue
        if isinstance(value, str):
            texts[name] = value
        else:
            given[name] = as_member(name, msgspec.json.encode(value))
    return assemble(form, arrays, given, texts, limits)


def _is_by_column(envelope: Envelope, form: type[Form], schema: Schema) -> bool:
    """Whether the table comes as a tensor per column, and not as one matrix."""
    inputs = envelope.request.inputs
    if len(inputs) == 1 and len(shape := inputs[0].shape) == 2 and shape[1] > 1:
        return False
    others = [tensor for tensor in inputs if tensor.name not in _LISTS]
    if len(others) > 1:
        return True
    if not others:
        return any(tensor.name in (schema.names or ()) for tensor in inputs)
    (tensor,) = others
    if not _is_column(tensor) or (tensor.name == "scores" and form is ReconstructForm):
        return False
    lists = {each.name for each in inputs}.difference(schema.names or ())
    if "features" in envelope.parameters or "features" in lists:
        return False
    if schema.count == 1 and (len(tensor.shape) == 1 or tensor.datatype == BYTES):
        return True
    return _is_frame(envelope) or schema.position(tensor.name) is not None


def _is_frame(envelope: Envelope) -> bool:
    return envelope.parameters.get("content_type") == "pd"


def _decode_around_long_data(body: bytes, end: int) -> InferenceRequest | None:
    """Decode all but a long, flat list of numbers: skipping it costs as much as reading it."""
    if end < _MIN_LONG_LIST_BYTES or not (
        found := _FLAT_DATA.search(body, 0, _MIN_LONG_LIST_BYTES)
    ):
        return None
    start, stop = found.start(1), body.find(b"]", found.end(), end) + 1
    if not stop or any(body.find(mark, start + 1, stop) >= 0 for mark in (b'"', b"[", b"{")):
        return None
    with suppress(ChartwiseError):
        request = decode_shallow(body[:start] + _PLACEHOLDER + body[stop:end], InferenceRequest)
        tensors = [tensor for tensor in request.inputs if tensor.data == msgspec.Raw(_PLACEHOLDER)]
        if len(tensors) == 1 and _PLACEHOLDER not in body[:start] + body[stop:end]:
            tensors[0].data = msgspec.Raw(memoryview(body)[start:stop])
            return request
    return None


def _parameter(name: str, raw: msgspec.Raw) -> Any:
    """A long list stays JSON, to be read in chunks and within the limits."""
    is_long = len(raw) > _MIN_LONG_LIST_BYTES and memoryview(raw)[0] != ord('"')
    return raw if is_long else decode_chunk(name, raw, ANY_VALUE)


def _with_binary(envelope: Envelope) -> list[tuple[InputTensor, memoryview | None]]:
    pairs, binary, end = [], envelope.binary, 0
    for tensor in envelope.request.inputs:
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        if tensor.datatype not in DTYPES:
            raise InvalidInput(
                f"The datatype {quoted([tensor.datatype])} is not one of {quoted(DTYPES, 16)}.",
                "invalid_field",
            )
        if (size is None) == (tensor.data == NO_DATA):
            raise InvalidInput(
                f"The input {quoted([tensor.name])} needs exactly one of data and the "
                "parameter binary_data_size.",
                "invalid_field",
            )
        pairs.append((tensor, None if size is None else binary[end : end + size]))
        end += size or 0
    if end != len(binary):
        raise Undecodable(
            f"The inputs' binary_data_size adds up to {end:,}, but {len(binary):,} bytes "
            "follow the JSON, whose length Inference-Header-Content-Length gives."
        )
    return pairs


def _decompress(body: bytes, encoding: str, limits: Limits) -> bytes:
    if encoding.lower() == "identity":
        return body
    if encoding.lower() not in ("gzip", "deflate"):
        raise UnsupportedMediaType(
            f"Content-Encoding is {quoted([encoding])}; use gzip, deflate or none."
        )
    stream = zlib.decompressobj(_GZIP_OR_DEFLATE)
    try:
        unpacked = stream.decompress(body, limits.artifact_bytes + 1)
    except zlib.error as error:
        raise Undecodable(f"The body cannot be unpacked: {error}.") from None
    check_unpacked(len(unpacked), limits)
    if not stream.eof or stream.unused_data:
        raise Undecodable(f"The body is not one whole {encoding} stream.")
    return unpacked


def _is_column(tensor: InputTensor) -> bool:
    return len(tensor.shape) == 1 or tensor.shape[1:] == [1]


def _read_columns(
    inputs: Sequence[tuple[InputTensor, memoryview | None]], schema: Schema, limits: Limits
) -> Table:
    """A table that comes as one tensor per column, as clients send data frames."""
    if schema.names is None and {t.name for t, _ in inputs} == set(map(str, range(len(inputs)))):
        # The model's metadata names its columns by their positions.
        inputs = sorted(inputs, key=lambda pair: int(pair[0].name))
    names, first = tuple(tensor.name for tensor, _ in inputs), inputs[0][0]
    check_names(names, len(names))
    for tensor, _ in inputs:
        if not _is_column(tensor):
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
            columns.append(_read_matrix(replace(tensor, shape=[n_rows, 1]), binary, limits)[:, 0])
            continue
        levels[at], codes = coded_cells(_read_cells(tensor, binary, limits))
        columns.append(np.array(codes, np.float64))
        if nulls := _NULLS.intersection(levels[at]):
            place = (
                at if schema.names is None or schema.count == 1 else schema.position(tensor.name)
            )
            if known := schema.categories.get(-1 if place is None else place):
                nulls = frozenset(null for null in nulls if known.find(null) is None)
            levels[at] = [None if cell in nulls else cell for cell in levels[at]]
    # A category's text may be a number, as it is once a frame's column has held a None.
    declared: dict[int, Declared] = dict.fromkeys(levels, "category")
    return Table(np.ascontiguousarray(np.array(columns).T), names, levels, declared)


def _read_matrix(tensor: InputTensor, binary: memoryview | None, limits: Limits) -> FloatArray:
    if len(tensor.shape) != 2 or tensor.datatype == BYTES:
        raise InvalidInput(
            f"The input {quoted([tensor.name])} holds {tensor.datatype} in the shape "
            f"{tensor.shape}; send numbers in two dimensions. A single row has the shape [1, n]. "
            "A table with text goes as one tensor per column, each under its column's name.",
            "invalid_table",
        )
    n_rows, n_columns = shape = tensor.shape
    limits.check_shape("X", n_rows, n_columns)
    if binary is not None:
        # Always a copy: compiled kernels take aligned, writable arrays.
        with np.errstate(all="ignore"):
            return _read_fixed_width(tensor, binary).astype(np.float64).reshape(shape)
    text = bytes(tensor.data)
    if _NESTED.match(text):
        table = read_rows("X", as_member("X", text), None, limits)
        if table.levels:
            raise _not_numbers(tensor)
        values = table.values
        if list(values.shape) != shape:
            raise _shape_mismatch(tensor, f"the shape {list(values.shape)}")
        return values
    if len(text) < MIN_SIMDJSON_BYTES:
        values = decode_numbers("data", text)
    else:
        values = _read_long_list(tensor, text)
    if len(values) != n_rows * n_columns:
        raise _shape_mismatch(tensor, f"{len(values):,} cells")
    return values.reshape(shape)


def _read_list(tensor: InputTensor, binary: memoryview | None, limits: Limits) -> Any:
    """Names, ids or groups."""
    count = math.prod(tensor.shape)
    if count not in tensor.shape:
        raise InvalidInput(
            f"The input {tensor.name} has the shape {tensor.shape}; give it one dimension.",
            "invalid_field",
        )
    limits.check_shape(tensor.name, *((1, count) if tensor.name == "features" else (count, 1)))
    if binary is not None and tensor.datatype != BYTES:
        return _read_fixed_width(tensor, binary)
    entries = _read_entries(tensor, binary, _KEYS, _KEYS_BY_ROW, limits)
    # The client has rounded them already, which only the datatype shows.
    if tensor.datatype == "FP32" and any(type(e) is float and abs(e) >= 2**24 for e in entries):
        with suppress(ValueError, OverflowError), np.errstate(over="ignore"):
            return np.array(entries, np.float32)
    return entries


def _read_cells(tensor: InputTensor, binary: memoryview | None, limits: Limits) -> list[Any]:
    """A column of BYTES."""
    return _read_entries(tensor, binary, _CELLS, _CELLS_BY_ROW, limits)


def _read_entries(
    tensor: InputTensor,
    binary: memoryview | None,
    flat: msgspec.json.Decoder[Any],
    nested: msgspec.json.Decoder[Any],
    limits: Limits,
) -> list[Any]:
    count, name = math.prod(tensor.shape), f"{tensor.name:.80}"
    content_type = tensor.parameters.content_type if tensor.parameters else None
    if content_type and content_type not in _CONTENT_TYPES:
        raise InvalidInput(
            f"The input {quoted([name])} has the content_type {quoted([content_type])}; "
            f"use one of {quoted(_CONTENT_TYPES)}, or none.",
            "invalid_field",
        )
    if binary is None:
        text = bytes(tensor.data)
        member, by_row = as_member("data", text), _NESTED.match(text)
        entries: list[Any] = decode_member(name, member, nested if by_row else flat, limits)
        entries = [entry for (entry,) in entries] if by_row else entries
    else:
        entries = list(_read_strings(tensor, binary, count))
    if len(entries) != count:
        raise _shape_mismatch(tensor, f"{len(entries):,} cells")
    if content_type != "pd_json":
        return entries
    # MLServer writes each cell as JSON if any is not text, as a missing one is not.
    texts = (entry for entry in set(entries) if isinstance(entry, str))
    cells = {text: decode_chunk(name, text.encode(), _CELL) for text in texts}
    return [cells.get(entry, entry) for entry in entries]


def _read_long_list(tensor: InputTensor, text: bytes) -> FloatArray:
    """Read a flat list in chunks, so that no single call holds the GIL for long."""
    if text[:1] != b"[" or b'"' in text or b"{" in text or text.find(b"[", 1) >= 0:
        raise _not_numbers(tensor)
    parts, count = [], 0
    for part in iter_numbers("data", text):
        if count > math.prod(tensor.shape):
            raise _shape_mismatch(tensor, f"over {count:,} cells")
        parts.append(part)
        count += len(part)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _read_fixed_width(tensor: InputTensor, binary: memoryview) -> np.ndarray[Any, Any]:
    dtype = DTYPES[tensor.datatype]
    size = math.prod(tensor.shape) * dtype.itemsize
    if len(binary) != size:
        raise _shape_mismatch(tensor, f"{len(binary):,} bytes, not {size:,}")
    return np.frombuffer(binary, dtype)


def _read_strings(tensor: InputTensor, binary: memoryview, count: int) -> Iterator[str]:
    """Each text follows its length, which takes four bytes."""
    data, end = bytes(binary), 0
    try:
        for _ in range(count):
            start = end + 4
            end = start + int.from_bytes(data[end:start], "little")
            if end > len(data):
                break
            yield data[start:end].decode()
    except UnicodeError:
        raise Undecodable(
            f"The input {quoted([tensor.name])} holds text that is not UTF-8."
        ) from None
    if end != len(data):
        raise _shape_mismatch(tensor, f"{len(data):,} bytes, which are not that many texts")


def _not_numbers(tensor: InputTensor) -> InvalidInput:
    return InvalidInput(
        f"The data of {quoted([tensor.name])} must be a list of numbers, with null for a missing "
        "value. Text goes as BYTES, in one tensor per column.",
        "invalid_cell",
    )


def _shape_mismatch(tensor: InputTensor, has: str) -> InvalidInput:
    return InvalidInput(
        f"The input {quoted([tensor.name])} declares {tensor.datatype} in the shape "
        f"{tensor.shape}, but its data has {has}.",
        "wrong_shape",
    )
