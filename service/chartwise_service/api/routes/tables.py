"""The route that shows how a table would be read."""

from functools import partial

import msgspec
from litestar.types import Scope

from chartwise.numerics.arrays import Outputs
from chartwise_service.api.contract import Contract
from chartwise_service.api.tables import decode, table_route
from chartwise_service.codecs import Payload, TrainingForm
from chartwise_service.usecases.batches import LONG
from chartwise_service.usecases.inspection import Inspection, inspect_table
from chartwise_service.usecases.services import Services


async def _inspect(services: Services, scope: Scope, payload: Payload) -> Outputs:
    request = await decode(services, payload, TrainingForm)
    return msgspec.structs.asdict(await services.batches.run(LONG, partial(inspect_table, request)))


ROUTES = [
    table_route(
        "/v1/tables/inspect",
        "inspect_table",
        "Show how a fit would read a table. Nothing is stored.",
        Contract(
            "predict",
            {200: Inspection},
            body=TrainingForm,
            takes_files=True,
            example={"X": [{"age": 41, "plan": "basic"}, {"age": None, "plan": "basic"}]},
        ),
        _inspect,
    ),
]
