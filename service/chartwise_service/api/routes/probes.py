"""Routes for orchestrators and for Prometheus."""

import asyncio
from typing import Literal

import msgspec
from litestar import HttpMethod, Response, get, route
from litestar.di import NamedDependency
from prometheus_client import generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from chartwise_service.api.contract import Contract, Media
from chartwise_service.api.requests import AnyRequest
from chartwise_service.errors import Unavailable
from chartwise_service.usecases.services import Services

# Some load balancers probe with HEAD.
_METHODS = (HttpMethod.GET, HttpMethod.HEAD)


class Health(msgspec.Struct):
    status: Literal["ok"]


@route("/healthz", http_method=_METHODS, contract=Contract(None, {200: Health}))
async def health() -> Health:
    """Answer while the process is alive."""
    return Health("ok")


@route("/readyz", http_method=_METHODS, contract=Contract(None, {200: Health}))
async def readiness(request: AnyRequest, services: NamedDependency[Services]) -> Health:
    """Answer once the aliased versions are loaded, and until the server starts to stop."""
    check_ready(request, services)
    return Health("ok")


def check_ready(request: AnyRequest, services: Services) -> None:
    if request.app.state["draining"]:
        raise Unavailable("The server is stopping.", "not_ready")
    if reason := services.upkeep.not_ready_because:
        raise Unavailable(reason, "not_ready")


@get("/metrics", contract=Contract("read", {200: Media(("text/plain",))}))
async def metrics(services: NamedDependency[Services]) -> Response[bytes]:
    """Show the metrics in Prometheus's text format."""
    text = await asyncio.to_thread(generate_latest, services.metrics.registry)
    return Response(text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


ROUTES = [health, readiness, metrics]
