"""The Open Inference Protocol over REST, through the same use cases as `/v1`."""

from functools import partial
from importlib.metadata import version
from typing import Any

import msgspec
import numpy as np
from litestar import get
from litestar.di import NamedDependency
from litestar.params import FromPath
from litestar.types import Receive, Scope, Send

from chartwise import Limits, Model
from chartwise.data.number_formats import missing_numbers
from chartwise.data.schema import Schema
from chartwise.data.table import Declared, Table
from chartwise.errors import InvalidInput, quoted
from chartwise_service import codecs
from chartwise_service.api.contract import Contract
from chartwise_service.api.requests import AnyRequest, header, read_payload, services_of
from chartwise_service.api.routes.probes import check_ready
from chartwise_service.api.tables import (
    asgi_handler,
    send_reply,
    version_headers,
)
from chartwise_service.codecs import tensors
from chartwise_service.codecs.costs import decoding_cost, encoding_cost
from chartwise_service.codecs.media import NPY_MAGIC
from chartwise_service.names import PRODUCTION, Ref, parse_ref
from chartwise_service.usecases.batches import LONG
from chartwise_service.usecases.inference import Inference
from chartwise_service.usecases.services import Services

_MODEL = "/v2/models/{name:str}"
_VERSION = _MODEL + "/versions/{ref:str}"
_JSON_LENGTH = b"inference-header-content-length"
_OPERATIONS: dict[str, tuple[Any, type[codecs.Form]]] = {
    "predict": (Inference.predict, codecs.PredictForm),
    "project": (Inference.project, codecs.RowsForm),
    "reconstruct": (Inference.reconstruct, codecs.ReconstructForm),
    "impute": (Inference.impute, codecs.RowsForm),
    "simulate": (Inference.simulate, codecs.SimulateForm),
}


class Live(msgspec.Struct):
    live: bool


class Ready(msgspec.Struct):
    ready: bool


class ModelReady(msgspec.Struct):
    name: str
    ready: bool


class ServerMetadata(msgspec.Struct):
    name: str
    version: str
    extensions: list[str]


class ModelMetadata(msgspec.Struct):
    """The tensors of a request without parameters. `parameters` names its operation."""

    name: str
    versions: list[str]
    platform: str
    inputs: list[tensors.TensorMetadata]
    outputs: list[tensors.TensorMetadata]
    parameters: dict[str, str]


@get("/v2", contract=Contract("read", {200: ServerMetadata}))
async def server_metadata() -> ServerMetadata:
    """Show the server's name, version and protocol extensions."""
    return ServerMetadata("chartwise", version("chartwise"), ["binary_tensor_data", "parameters"])


@get("/v2/health/live", contract=Contract(None, {200: Live}))
async def server_live() -> Live:
    """Answer as /healthz does."""
    return Live(True)


@get("/v2/health/ready", contract=Contract(None, {200: Ready}))
async def server_ready(request: AnyRequest, services: NamedDependency[Services]) -> Ready:
    """Answer as /readyz does."""
    check_ready(request, services)
    return Ready(True)


@get(_MODEL + "/ready", contract=Contract("read", {200: ModelReady}))
async def model_ready(services: NamedDependency[Services], name: FromPath[str]) -> ModelReady:
    """Answer if the `production` version loads."""
    await services.inference.open(name, PRODUCTION)
    return ModelReady(name, True)


@get(_VERSION + "/ready", contract=Contract("read", {200: ModelReady}))
async def version_ready(
    services: NamedDependency[Services], name: FromPath[str], ref: FromPath[str]
) -> ModelReady:
    """Answer if a version loads."""
    await services.inference.open(name, parse_ref(ref))
    return ModelReady(name, True)


@get(_MODEL, contract=Contract("read", {200: ModelMetadata}))
async def model_metadata(services: NamedDependency[Services], name: FromPath[str]) -> ModelMetadata:
    """Show a model's versions, and the tensors of its `production` version."""
    return await _metadata(services, name, PRODUCTION)


@get(_VERSION, contract=Contract("read", {200: ModelMetadata}))
async def version_metadata(
    services: NamedDependency[Services], name: FromPath[str], ref: FromPath[str]
) -> ModelMetadata:
    """Show a version's tensors."""
    return await _metadata(services, name, parse_ref(ref))


async def _metadata(services: Services, name: str, ref: Ref) -> ModelMetadata:
    entry, model = await services.inference.open(name, ref)
    index = await services.catalog.index(name)
    operation, schema = _usual_operation(model), model.contents.schema
    # The answer for any row shows each output's type and width.
    outputs = await services.batches.run(
        model.row_cost, partial(getattr(model, operation), _valid_row(schema))
    )
    return ModelMetadata(
        name,
        list(map(str, index.entries)),
        f"chartwise_{model.spec.kind}",
        tensors.describe_inputs(schema),
        tensors.describe(tensors.as_tensors(outputs, _may_abstain(model))),
        {"version": str(entry.version), "operation": operation},
    )


def _valid_row(schema: Schema) -> Table:
    """Every geometry takes equal, positive numbers."""
    number = min(set(range(1, 2 * len(schema.na) + 2)).difference(missing_numbers(schema.na)))
    values = np.where(schema.is_numeric, number, 0.0)[None]
    levels = {at: known.labels[:1] or [None] for at, known in schema.categories.items()}
    dates: dict[int, Declared] = dict.fromkeys(schema.positions("date").tolist(), "date")
    return Table(values, None, levels, dates)


async def _infer(scope: Scope, receive: Receive, send: Send) -> None:
    services, path = services_of(scope), scope["path_params"]
    payload = await read_payload(scope, receive, services.settings.max_body_bytes)
    served = await services.inference.open(path["name"], parse_ref(path.get("ref", PRODUCTION)))
    json_length, encoding = header(scope, _JSON_LENGTH), header(scope, b"content-encoding")
    decode = partial(_decode, payload, json_length, encoding, served.model, services.limits)
    # Binary numbers cost what a .npy file does, but binary text costs as much as JSON.
    is_numbers = 0 < len(json_length) < 5 and b"BYTES" not in payload.body[:10_000]
    start = NPY_MAGIC if is_numbers else payload.body
    cost = LONG if encoding else decoding_cost(len(payload.body), start)
    envelope, use_case, request = await services.batches.run(cost, decode)
    outputs = await use_case(services.inference, served, request)
    encode = partial(tensors.encode, outputs, envelope, _may_abstain(served.model))
    cost = encoding_cost(outputs, codecs.JSON)
    body, length = await services.batches.run(cost, encode, admitted=True)
    headers = version_headers(outputs)
    if length is not None:
        headers.append((_JSON_LENGTH, b"%d" % length))
    await send_reply(send, body, codecs.JSON if length is None else tensors.BINARY, headers)


def _decode(
    payload: codecs.Payload, json_length: str, encoding: str, model: Model, limits: Limits
) -> tuple[tensors.Envelope, Any, codecs.Decoded[Any]]:
    """The request, the use case that it asks for, and that use case's input."""
    envelope = tensors.open_envelope(payload.body, json_length, encoding, payload.query, limits)
    operation = envelope.parameters.get("operation") or _usual_operation(model)
    if not isinstance(operation, str) or operation not in _OPERATIONS:
        raise InvalidInput(
            f"operation is {quoted([operation])}; it takes {quoted(_OPERATIONS)}.", "invalid_field"
        )
    use_case, form = _OPERATIONS[operation]
    return envelope, use_case, tensors.decode(envelope, form, model.contents.schema, limits)


def _usual_operation(model: Model) -> str:
    return "predict" if "predict" in model.fit.operations else "project"


def _may_abstain(model: Model) -> bool:
    return getattr(model.fit.classifier_spec, "fallback", None) == "abstain"


_INFER = Contract(
    "predict",
    {200: tensors.InferenceResponse},
    body=tensors.InferenceRequest,
    headers={
        "Inference-Header-Content-Length": "The length of the JSON, if binary tensors follow it."
    },
    has_binary_tensors=True,
    example={
        "inputs": [
            {"name": "X", "shape": [1, 4], "datatype": "FP64", "data": [880, 1000, 300, 120]}
        ]
    },
)

ROUTES = [
    server_metadata,
    server_live,
    server_ready,
    model_metadata,
    model_ready,
    asgi_handler(_MODEL + "/infer", "infer", "Use the `production` version.", _INFER, _infer),
    version_metadata,
    version_ready,
    asgi_handler(_VERSION + "/infer", "infer_version", "Use a version.", _INFER, _infer),
]
