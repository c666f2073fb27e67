"""Routes about the simplex surface."""

from litestar.types import Scope

from chartwise.numerics.arrays import Outputs
from chartwise_service.api import replies
from chartwise_service.api.contract import Contract
from chartwise_service.api.tables import decode, table_route
from chartwise_service.codecs import Payload
from chartwise_service.codecs.forms import DistancesForm, UnfoldForm
from chartwise_service.usecases import geometry
from chartwise_service.usecases.services import Services

_ROWS = [[1.0, 0.9, 0.3], [0.8, 1.0, 0.4]]


async def _distances(services: Services, scope: Scope, payload: Payload) -> Outputs:
    request = await decode(services, payload, DistancesForm)
    return await geometry.distances(services.batches, services.limits, request)


async def _unfold(services: Services, scope: Scope, payload: Payload) -> Outputs:
    request = await decode(services, payload, UnfoldForm)
    return await geometry.unfold(services.batches, services.limits, request)


ROUTES = [
    table_route(
        "/v1/geometry/distances",
        "distances",
        "Measure the shortest path along the simplex surface between every two rows.",
        Contract(
            "predict",
            {200: replies.Distances},
            body=DistancesForm,
            takes_files=True,
            gives_files=True,
            example={"X": _ROWS},
        ),
        _distances,
    ),
    table_route(
        "/v1/geometry/unfold",
        "unfold",
        "Flatten rows into the face of a query, if that keeps every distance.",
        Contract(
            "predict",
            {200: replies.Unfolding},
            body=UnfoldForm,
            takes_files=True,
            gives_files=True,
            example={"X": _ROWS, "query": [1.0, 0.95, 0.3]},
        ),
        _unfold,
    ),
]
