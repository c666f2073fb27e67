"""An inference request into the same form and table as a `/v1` request."""

import re
import zlib
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from chartwise.data.schema import Schema
from chartwise.errors import ChartwiseError, InvalidInput, quoted
from chartwise.limits import Limits
from chartwise_service.codecs.bodies import check_unpacked
from chartwise_service.codecs.errors import Undecodable, UnsupportedMediaType
from chartwise_service.codecs.fields import MATRICES, given_twice
from chartwise_service.codecs.forms import Form, ReconstructForm
from chartwise_service.codecs.json import ANY_VALUE, as_member, decode_chunk, decode_shallow
from chartwise_service.codecs.requests import Decoded, assemble
from chartwise_service.codecs.tensors.cells import read_list, read_matrix
from chartwise_service.codecs.tensors.columns import is_column, read_columns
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
_LONG_BYTES = 4096
_FLAT_DATA = re.compile(rb'"data"\s*:\s*(\[)\s*[-0-9n]')
_TEXT_OR_NAN = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|NaN', re.DOTALL)
_N = ord("N")
_STAND_IN = b'"the long list"'
_GZIP_OR_DEFLATE = 32 + zlib.MAX_WBITS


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
        body = _unpacked(body, encoding, limits)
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
    request = _around_long_data(body, end) or decode_shallow(body[:end], InferenceRequest)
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
        table = read_columns(columns, schema, limits)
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
        arrays[name] = (read_list if name in _LISTS else read_matrix)(tensor, binary, limits)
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
    if not is_column(tensor) or (tensor.name == "scores" and form is ReconstructForm):
        return False
    lists = {each.name for each in inputs}.difference(schema.names or ())
    if "features" in envelope.parameters or "features" in lists:
        return False
    if schema.count == 1 and (len(tensor.shape) == 1 or tensor.datatype == BYTES):
        return True
    return _is_frame(envelope) or schema.position(tensor.name) is not None


def _is_frame(envelope: Envelope) -> bool:
    return envelope.parameters.get("content_type") == "pd"


def _around_long_data(body: bytes, end: int) -> InferenceRequest | None:
    """Decode all but a long, flat list of numbers: passing over it costs as much as reading it."""
    if end < _LONG_BYTES or not (found := _FLAT_DATA.search(body, 0, _LONG_BYTES)):
        return None
    start, stop = found.start(1), body.find(b"]", found.end(), end) + 1
    if not stop or any(body.find(mark, start + 1, stop) >= 0 for mark in (b'"', b"[", b"{")):
        return None
    with suppress(ChartwiseError):
        request = decode_shallow(body[:start] + _STAND_IN + body[stop:end], InferenceRequest)
        tensors = [tensor for tensor in request.inputs if tensor.data == msgspec.Raw(_STAND_IN)]
        if len(tensors) == 1 and _STAND_IN not in body[:start] + body[stop:end]:
            tensors[0].data = msgspec.Raw(memoryview(body)[start:stop])
            return request
    return None


def _parameter(name: str, raw: msgspec.Raw) -> Any:
    """A long list stays JSON, to be read in chunks and within the limits."""
    is_long = len(raw) > _LONG_BYTES and memoryview(raw)[0] != ord('"')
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


def _unpacked(body: bytes, encoding: str, limits: Limits) -> bytes:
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
