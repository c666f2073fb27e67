"""Named arrays into an inference response."""

from typing import Any

import numpy as np
from msgspec import UNSET, Raw, UnsetType, json

from chartwise.data.schema import Schema
from chartwise.errors import InvalidInput, quoted
from chartwise.numerics.arrays import AnyArray, Outputs
from chartwise_service.codecs.json import encode_json
from chartwise_service.codecs.replies import flatten
from chartwise_service.codecs.tensors.messages import (
    BYTES,
    DTYPES,
    InferenceResponse,
    OutputTensor,
    TensorMetadata,
    TensorParameters,
)
from chartwise_service.codecs.tensors.reader import Envelope

_DATATYPES = {dtype: name for name, dtype in DTYPES.items()}
_COLUMN_LABELS = ("classes", "features")
"""These name the columns of another tensor, so they have no entry per row."""
_ENCODER = json.Encoder()
_MAX_LIST_CELLS = 16
_SLICE_STRINGS = 32_768
_SLICE_CELLS = 1 << 19
_AS_TEXT = np.frompyfunc(lambda cell: "" if cell is None else str(cell), 1, 1)


def as_tensors(outputs: Outputs, may_abstain: bool) -> dict[str, AnyArray]:
    """Arrays of numbers or of text, whose types depend on the model and never on the rows."""
    tensors = flatten(outputs)
    if classes := outputs.get("classes"):
        dtype = object if isinstance(classes[0], str) else None
        tensors["classes"] = labels = np.array(classes, dtype)
        predicted = tensors["predicted"]
        if dtype is None:
            # None becomes NaN.
            tensors["predicted"] = predicted.astype(np.float64 if may_abstain else labels.dtype)
        elif may_abstain:
            tensors["predicted"] = np.where(predicted.astype(np.bool_), predicted, "")
    if "explanation" in outputs:
        tensors |= {name: _AS_TEXT(tensors[name]) for name in tensors if name.endswith("_columns")}
    if features := outputs.get("features"):
        tensors["features"] = np.array(features, object)
    return tensors


def describe(tensors: dict[str, AnyArray]) -> list[TensorMetadata]:
    return [
        TensorMetadata(
            name,
            _DATATYPES.get(array.dtype, BYTES),
            (len(array) if name in _COLUMN_LABELS else -1, *array.shape[1:]),
        )
        for name, array in tensors.items()
    ]


def describe_inputs(schema: Schema) -> list[TensorMetadata]:
    if schema.is_numeric.all():
        return [TensorMetadata("X", "FP64", (-1, schema.count))]
    names = schema.names or map(str, range(schema.count))
    return [
        TensorMetadata(name, "FP64" if is_numeric else BYTES, (-1,))
        for name, is_numeric in zip(names, schema.is_numeric, strict=True)
    ]


def encode(outputs: Outputs, envelope: Envelope, may_abstain: bool) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON if binary tensors follow that."""
    tensors = as_tensors(outputs, may_abstain)
    described: list[OutputTensor] = []
    binary: list[bytes] = []
    for name, as_binary in _requested_outputs(envelope, tensors).items():
        array = tensors[name]
        datatype = _DATATYPES.get(array.dtype, BYTES)
        data: Any = UNSET
        parameters: TensorParameters | UnsetType = UNSET
        if as_binary:
            pieces = _pack_strings(array) if datatype == BYTES else _pack_numbers(array)
            parameters = TensorParameters(sum(map(len, pieces)))
            binary += pieces
        elif array.size <= _MAX_LIST_CELLS:
            data = (array if array.ndim == 1 else array.ravel()).tolist()
        else:
            data = Raw(encode_json(array.ravel()))
        described.append(OutputTensor(name, datatype, array.shape, data, parameters))
    reply_parameters: Outputs = {
        name: outputs[name] for name in ("positive", "recorded") if name in outputs
    }
    if "conflicts" in outputs:
        # The protocol allows a parameter to be text, a number or a boolean, but not a list.
        reply_parameters["conflicts"] = encode_json(outputs["conflicts"]).decode()
    response = InferenceResponse(
        outputs["model"],
        str(outputs["version"]),
        described,
        reply_parameters,
        UNSET if envelope.request.id is None else envelope.request.id,
    )
    text = _ENCODER.encode(response)
    return (b"".join((text, *binary)), len(text)) if binary else (text, None)


def _requested_outputs(envelope: Envelope, tensors: dict[str, AnyArray]) -> dict[str, bool]:
    """The name of each tensor to send, and whether to send it as binary."""
    by_default = envelope.parameters.get("binary_data_output") in (True, "true")
    if not envelope.request.outputs:
        return dict.fromkeys(tensors, by_default)
    wanted = {}
    for output in envelope.request.outputs:
        if output.name not in tensors:
            raise InvalidInput(
                f"There is no output {quoted([output.name])}; this request gives "
                f"{quoted(tensors, 30)}. The parameters operation and include give others.",
                "unknown_output",
            )
        options = output.parameters
        if options and options.classification:
            raise InvalidInput(
                "The classification extension is not supported; ask for probabilities and classes.",
                "invalid_field",
            )
        chosen = options and options.binary_data
        wanted[output.name] = by_default if chosen is None else bool(chosen)
    return wanted


def _pack_numbers(array: AnyArray) -> list[bytes]:
    """In slices: a join of large bytes releases the GIL, which one long copy would hold."""
    if array.size <= _SLICE_CELLS:
        return [array.tobytes()]
    cells = array.ravel()
    return [cells[at : at + _SLICE_CELLS].tobytes() for at in range(0, len(cells), _SLICE_CELLS)]


def _pack_strings(array: AnyArray) -> list[bytes]:
    cells, pieces = array.ravel(), []
    for start in range(0, len(cells), _SLICE_STRINGS):
        texts = cells[start : start + _SLICE_STRINGS].tolist()
        framed = {text: _length_prefixed(text) for text in set(texts)}
        pieces.append(b"".join(map(framed.__getitem__, texts)))
    return pieces


def _length_prefixed(text: str) -> bytes:
    data = text.encode(errors="replace")
    return len(data).to_bytes(4, "little") + data
