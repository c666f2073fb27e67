"""Routes that use a version."""

from collections.abc import Awaitable, Callable
from typing import Any

from litestar.handlers import HTTPRouteHandler
from litestar.types import Scope

from chartwise.numerics.arrays import Outputs
from chartwise_service import codecs
from chartwise_service.api import replies
from chartwise_service.api.contract import MODEL, Contract
from chartwise_service.api.requests import VersionQuery
from chartwise_service.api.tables import decode, table_route
from chartwise_service.codecs import forms
from chartwise_service.names import PRODUCTION, parse_ref
from chartwise_service.usecases.inference import Inference, Served
from chartwise_service.usecases.services import Services

# They suit the demo model, and the model that the example of a fit makes.
_ROWS = [[880, 1000, 300, 120], [1000, 850, 400, 110]]


def _route(
    use_case: Callable[[Inference, Served, codecs.Decoded[Any]], Awaitable[Outputs]],
    summary: str,
    form: Any,
    reply: Any,
    example: Any,
    *,
    takes_files: bool = True,
    gives_files: bool = True,
) -> HTTPRouteHandler:
    async def answer(services: Services, scope: Scope, payload: codecs.Payload) -> Outputs:
        ref = parse_ref(payload.query.pop("version", PRODUCTION))
        served = await services.inference.open(scope["path_params"]["name"], ref)
        request = await decode(services, payload, form, served.model.hints)
        return await use_case(services.inference, served, request)

    contract = Contract(
        "predict",
        {200: reply},
        body=form,
        query=VersionQuery,
        takes_files=takes_files,
        gives_files=gives_files,
        example=example,
    )
    name = use_case.__name__
    return table_route(f"{MODEL}/{name}", name, summary, contract, answer)


ROUTES = [
    _route(
        Inference.predict,
        "Predict each row, with diagnostics.",
        forms.PredictForm,
        replies.Predictions,
        {"X": _ROWS},
    ),
    _route(
        Inference.project,
        "Score each row on the model's components.",
        forms.RowsForm,
        replies.Scores,
        {"X": _ROWS},
    ),
    _route(
        Inference.reconstruct,
        "Rebuild rows in their original units, from rows or from scores.",
        forms.ReconstructForm,
        replies.Rows,
        {"X": _ROWS, "n_components": 1},
    ),
    _route(
        Inference.impute,
        "Fill the missing cells of each row. Observed cells stay as they are.",
        forms.RowsForm,
        replies.Rows,
        {"X": [[880, None, 300, 120]]},
    ),
    _route(
        Inference.simulate,
        "Draw new rows from the model.",
        forms.SimulateForm,
        replies.Rows,
        {"n": 3, "seed": 1},
        takes_files=False,
    ),
    _route(
        Inference.evaluate,
        "Report how well the model is calibrated on labelled rows. Nothing is stored.",
        forms.EvaluateForm,
        replies.Evaluation,
        {"X": _ROWS, "y": [0, 1]},
        gives_files=False,
    ),
]
