"""The Open Inference Protocol over REST, as an adapter over the inference service."""

from functools import partial
from importlib.metadata import version
from typing import Any

import msgspec
import numpy as np
from litestar import get
from litestar.di import NamedDependency
from litestar.params import FromPath
from litestar.types import Receive, Scope

from chartwise import Limits, Model
from chartwise.data.number_formats import missing_numbers
from chartwise.data.table import Declared, Table
from chartwise.errors import InvalidInput, message, quoted
from chartwise.numerics.arrays import Outputs
from chartwise_service import codecs
from chartwise_service.codecs import tensors
from chartwise_service.codecs.costs import decoding_cost, encoding_cost
from chartwise_service.codecs.media import NPY_MAGIC
from chartwise_service.inference.service import FORMS, Inference
from chartwise_service.infrastructure.executor import LONG, BoundedExecutor, Work
from chartwise_service.infrastructure.http.contract import Contract
from chartwise_service.infrastructure.http.requests import (
    header,
    read_payload,
)
from chartwise_service.infrastructure.http.router import FastRoute, Reply
from chartwise_service.infrastructure.http.tables import reply_headers
from chartwise_service.infrastructure.lifecycle import Readiness
from chartwise_service.infrastructure.names import PRODUCTION, Ref, parse_ref
from chartwise_service.infrastructure.settings import Settings
from chartwise_service.registry.cache import ModelCache
from chartwise_service.registry.catalog import Catalog

_MODEL = "/v2/models/{name:str}"
_VERSION = _MODEL + "/versions/{ref:str}"
_JSON_LENGTH = b"inference-header-content-length"
_OPERATIONS = [operation for operation in FORMS if operation != "evaluate"]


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
async def server_ready(readiness: NamedDependency[Readiness]) -> Ready:
    """Answer as /readyz does."""
    readiness.check()
    return Ready(True)


@get(_MODEL + "/ready", contract=Contract("read", {200: ModelReady}))
async def model_ready(cache: NamedDependency[ModelCache], name: FromPath[str]) -> ModelReady:
    """Answer if the `production` version loads."""
    await cache.open(name, PRODUCTION)
    return ModelReady(name, True)


@get(_VERSION + "/ready", contract=Contract("read", {200: ModelReady}))
async def version_ready(
    cache: NamedDependency[ModelCache], name: FromPath[str], ref: FromPath[str]
) -> ModelReady:
    """Answer if a version loads."""
    await cache.open(name, parse_ref(ref))
    return ModelReady(name, True)


@get(_MODEL, contract=Contract("read", {200: ModelMetadata}))
async def model_metadata(
    cache: NamedDependency[ModelCache],
    catalog: NamedDependency[Catalog],
    executor: NamedDependency[BoundedExecutor],
    name: FromPath[str],
) -> ModelMetadata:
    """Show a model's versions, and the tensors of its `production` version."""
    return await _metadata(cache, catalog, executor, name, PRODUCTION)


@get(_VERSION, contract=Contract("read", {200: ModelMetadata}))
async def version_metadata(
    cache: NamedDependency[ModelCache],
    catalog: NamedDependency[Catalog],
    executor: NamedDependency[BoundedExecutor],
    name: FromPath[str],
    ref: FromPath[str],
) -> ModelMetadata:
    """Show a version's tensors."""
    return await _metadata(cache, catalog, executor, name, parse_ref(ref))


async def _metadata(
    cache: ModelCache, catalog: Catalog, executor: BoundedExecutor, name: str, ref: Ref
) -> ModelMetadata:
    entry, model = await cache.open(name, ref)
    index = await catalog.index(name)
    operation, schema = _usual_operation(model), model.contents.schema
    # The answer for any row shows each output's type and width.
    outputs = await executor.run(
        model.row_cost, partial(getattr(model, operation), _valid_row(model))
    )
    return ModelMetadata(
        name,
        list(map(str, index.entries)),
        f"chartwise_{model.spec.kind}",
        tensors.describe_inputs(schema),
        tensors.describe(tensors.as_tensors(outputs, _may_abstain(model))),
        {"version": str(entry.version), "operation": operation},
    )


def _valid_row(model: Model) -> Table:
    """Every geometry takes equal, positive numbers."""
    schema = model.contents.schema
    if model.spec.kind == "external":
        return Table(np.full((1, schema.count), 1 / max(schema.count, 2)))
    number = min(set(range(1, 2 * len(schema.na) + 2)).difference(missing_numbers(schema.na)))
    values = np.where(schema.is_numeric, number, 0.0)[None]
    levels = {at: known.labels[:1] or [None] for at, known in schema.categories.items()}
    dates: dict[int, Declared] = dict.fromkeys(schema.positions("date").tolist(), "date")
    return Table(values, None, levels, dates)


class _TensorAdapter:
    _envelope: tensors.Envelope

    def __init__(self, scope: Scope, payload: codecs.Payload, limits: Limits) -> None:
        self._payload, self._limits = payload, limits
        self._json_length = header(scope, _JSON_LENGTH)
        self._encoding = header(scope, b"content-encoding")

    def request(self, model: Model) -> Work[tuple[str, codecs.Decoded[Any]]]:
        body = self._payload.body
        # Binary numbers cost what a .npy file does, but binary text costs as much as JSON.
        is_numbers = 0 < len(self._json_length) < 5 and b"BYTES" not in body[:10_000]
        cost = decoding_cost(len(body), NPY_MAGIC if is_numbers else body)
        return LONG if self._encoding else cost, partial(self._decode, model)

    def reply(self, model: Model, outputs: Outputs) -> Work[Reply]:
        return encoding_cost(outputs, codecs.JSON), partial(self._encode, model, outputs)

    def _decode(self, model: Model) -> tuple[str, codecs.Decoded[Any]]:
        payload, limits = self._payload, self._limits
        self._envelope = envelope = tensors.open_envelope(
            payload.body, self._json_length, self._encoding, payload.query, limits
        )
        operation = envelope.parameters.get("operation") or _usual_operation(model)
        if not isinstance(operation, str) or operation not in _OPERATIONS:
            raise InvalidInput(
                message(
                    "`operation` is {}; it takes {}.", quoted([operation]), quoted(_OPERATIONS)
                ),
                "invalid_field",
            )
        return operation, tensors.decode(envelope, FORMS[operation], model.contents.schema, limits)

    def _encode(self, model: Model, outputs: Outputs) -> Reply:
        body, length = tensors.encode(outputs, self._envelope, _may_abstain(model))
        headers = reply_headers(outputs)
        if length is None:
            return Reply(body, codecs.JSON, headers)
        return Reply(body, tensors.BINARY, [*headers, (_JSON_LENGTH, b"%d" % length)])


async def _infer(
    scope: Scope, receive: Receive, settings: Settings, limits: Limits, inference: Inference
) -> Reply:
    payload, path = (
        await read_payload(scope, receive, settings.max_body_bytes),
        scope["path_params"],
    )
    ref = parse_ref(path.get("ref", PRODUCTION))
    return await inference.infer(path["name"], ref, _TensorAdapter(scope, payload, limits))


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
    FastRoute(_MODEL + "/infer", "infer", "Use the `production` version.", _INFER, _infer),
    version_metadata,
    version_ready,
    FastRoute(_VERSION + "/infer", "infer_version", "Use a version.", _INFER, _infer),
]
