"""The `/v1` routes that use a version, and those about the simplex surface."""

from collections.abc import Callable
from typing import Any

import msgspec
from litestar.types import Receive, Scope

from chartwise import Limits, Model
from chartwise.numerics.arrays import Outputs
from chartwise_service.codecs import Decoded
from chartwise_service.codecs.forms import DistancesForm, UnfoldForm
from chartwise_service.inference import geometry, replies
from chartwise_service.inference.service import FORMS, Inference
from chartwise_service.infrastructure.executor import BoundedExecutor, Work
from chartwise_service.infrastructure.http.contract import MODEL, Contract
from chartwise_service.infrastructure.http.requests import VersionQuery
from chartwise_service.infrastructure.http.router import FastRoute, Reply
from chartwise_service.infrastructure.http.tables import TableCodec
from chartwise_service.infrastructure.names import PRODUCTION, parse_ref
from chartwise_service.infrastructure.settings import Settings

# They suit the demo model, and the model that the example of a fit makes.
_ROWS = [[880, 1000, 300, 120], [1000, 850, 400, 110]]
_COMPOSITIONS = [[1.0, 0.9, 0.3], [0.8, 1.0, 0.4]]


class _TableAdapter(msgspec.Struct):
    operation: str
    codec: TableCodec
    limits: Limits

    def request(self, model: Model) -> Work[tuple[str, Decoded[Any]]]:
        cost, decode = self.codec.decoding(self.limits, model.hints)
        return cost, lambda: (self.operation, decode())

    def reply(self, model: Model, outputs: Outputs) -> Work[Reply]:
        return self.codec.encoding(outputs)


def _route(
    operation: str,
    summary: str,
    reply: Any,
    example: Any,
    *,
    takes_files: bool = True,
    gives_files: bool = True,
) -> FastRoute:
    contract = Contract(
        "predict",
        {200: reply},
        body=FORMS[operation],
        query=VersionQuery,
        takes_files=takes_files,
        gives_files=gives_files,
        example=example,
    )

    async def handle(
        scope: Scope, receive: Receive, settings: Settings, limits: Limits, inference: Inference
    ) -> Reply:
        codec = await TableCodec.read(scope, receive, contract, settings)
        ref = parse_ref(codec.payload.query.pop("version", PRODUCTION))
        adapter = _TableAdapter(operation, codec, limits)
        return await inference.infer(scope["path_params"]["name"], ref, adapter)

    return FastRoute(f"{MODEL}/{operation}", operation, summary, contract, handle)


def _geometry_route(
    summary: str, contract: Contract, question: Callable[[Decoded[Any], Limits], Work[Outputs]]
) -> FastRoute:
    async def handle(
        scope: Scope,
        receive: Receive,
        settings: Settings,
        limits: Limits,
        executor: BoundedExecutor,
    ) -> Reply:
        codec = await TableCodec.read(scope, receive, contract, settings)
        request = await executor.run(*codec.decoding(limits))
        outputs = await executor.run(*question(request, limits))
        return await executor.run(*codec.encoding(outputs), admitted=True)

    name = question.__name__
    return FastRoute(f"/v1/geometry/{name}", name, summary, contract, handle)


ROUTES = [
    _route(
        "predict",
        "Predict each row, with diagnostics.",
        replies.Predictions,
        {"X": _ROWS},
    ),
    _route(
        "project",
        "Score each row on the model's components.",
        replies.Scores,
        {"X": _ROWS},
    ),
    _route(
        "reconstruct",
        "Rebuild rows in their original units, from rows or from scores.",
        replies.Rows,
        {"X": _ROWS, "n_components": 1},
    ),
    _route(
        "impute",
        "Fill the missing cells of each row. Observed cells stay as they are.",
        replies.Rows,
        {"X": [[880, None, 300, 120]]},
    ),
    _route(
        "simulate",
        "Draw new rows from the model.",
        replies.Rows,
        {"n": 3, "seed": 1},
        takes_files=False,
    ),
    _route(
        "evaluate",
        "Report how well the model does on labelled rows. Nothing is stored.",
        replies.Evaluation,
        {"X": _ROWS, "y": [0, 1]},
        gives_files=False,
    ),
]


GEOMETRY_ROUTES = [
    _geometry_route(
        "Measure the shortest path along the simplex surface between every two rows.",
        Contract(
            "predict",
            {200: replies.Distances},
            body=DistancesForm,
            takes_files=True,
            gives_files=True,
            example={"X": _COMPOSITIONS},
        ),
        geometry.distances,
    ),
    _geometry_route(
        "Flatten rows into the face of a query, if that keeps every distance.",
        Contract(
            "predict",
            {200: replies.Unfolding},
            body=UnfoldForm,
            takes_files=True,
            gives_files=True,
            example={"X": _COMPOSITIONS, "query": [1.0, 0.95, 0.3]},
        ),
        geometry.unfold,
    ),
]
