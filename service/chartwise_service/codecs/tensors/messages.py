"""The JSON of an inference. Unknown members pass, since clients add their own."""

from typing import Annotated, Any, TypeAlias

import numpy as np
from msgspec import UNSET, Meta, Raw, Struct, UnsetType, field

BINARY = "application/octet-stream"
"""The media type of JSON that binary tensors follow."""
BYTES = "BYTES"
DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    BYTES: np.dtype(object),
}
NO_DATA = Raw(b"null")

Datatype: TypeAlias = Annotated[str, Meta(extra_json_schema={"enum": list(DTYPES)})]
Size: TypeAlias = Annotated[int, Meta(ge=0, le=2**31 - 1)]


class TensorParameters(Struct, frozen=True):
    """`binary_data_size` says that the cells follow the JSON, and take this many bytes."""

    binary_data_size: Size | None = None


class InputParameters(TensorParameters, frozen=True):
    """`binary_data_size` is as for an output. `content_type` is MLServer's name for an encoding."""

    content_type: str | None = None


class InputTensor(Struct):
    """The rows as `X`, or one column under its name, or `features`, `ids` or `groups`."""

    name: str
    shape: Annotated[list[Size], Meta(max_length=8)]
    datatype: Datatype
    parameters: InputParameters | None = None
    data: Annotated[
        Raw,
        Meta(
            description="The cells, row after row, in one list or in a list for each row.",
            extra_json_schema={"type": "array", "items": {}},
        ),
    ] = field(default_factory=lambda: NO_DATA)  # A plain default would go in the schema.


class OutputParameters(Struct, frozen=True):
    """`binary_data` says whether the cells are to follow the reply's JSON."""

    binary_data: bool | None = None
    classification: Annotated[int, Meta(description="Not supported: only 0 is taken.")] = 0


class RequestedOutput(Struct):
    name: str
    parameters: OutputParameters | None = None


class InferenceRequest(Struct):
    """Tensors for a model, in the Open Inference Protocol."""

    inputs: list[InputTensor]
    id: Annotated[str | None, Meta(description="Comes back in the reply. It records nothing.")] = (
        None
    )
    parameters: Annotated[
        dict[str, Raw] | None,
        Meta(description="`operation`, `binary_data_output`, and the operation's fields in `/v1`."),
    ] = None
    outputs: Annotated[list[RequestedOutput] | None, Meta(description="By default, all.")] = None


class TensorMetadata(Struct, gc=False):
    """In `shape`, −1 stands for the number of rows."""

    name: str
    datatype: Datatype
    shape: tuple[int, ...]


class OutputTensor(TensorMetadata):
    """`data` is flat. It is left out if `parameters` has a `binary_data_size`."""

    data: list[Any] | UnsetType = UNSET
    parameters: TensorParameters | UnsetType = UNSET


class InferenceResponse(Struct):
    """The arrays of a `/v1` reply as tensors, and its single values as `parameters`."""

    model_name: str
    model_version: str
    outputs: list[OutputTensor]
    parameters: dict[str, Any]
    id: str | UnsetType = UNSET
