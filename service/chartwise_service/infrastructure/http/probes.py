"""Routes for orchestrators and for Prometheus."""

import asyncio
from typing import Literal

import msgspec
from litestar import HttpMethod, Response, get, route
from litestar.di import NamedDependency
from prometheus_client import generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from chartwise_service.infrastructure.http.contract import Contract, Media
from chartwise_service.infrastructure.lifecycle import Readiness
from chartwise_service.infrastructure.metrics import Metrics

# Some load balancers probe with HEAD.
_METHODS = (HttpMethod.GET, HttpMethod.HEAD)


class Health(msgspec.Struct):
    status: Literal["ok"]


@route("/healthz", http_method=_METHODS, contract=Contract(None, {200: Health}))
async def health() -> Health:
    """Answer while the process is alive."""
    return Health("ok")


@route("/readyz", http_method=_METHODS, contract=Contract(None, {200: Health}))
async def readiness(readiness: NamedDependency[Readiness]) -> Health:
    """Answer once the aliased versions are loaded, and until the server starts to stop."""
    readiness.check()
    return Health("ok")


@get("/metrics", contract=Contract("read", {200: Media(("text/plain",))}))
async def metrics(metrics: NamedDependency[Metrics]) -> Response[bytes]:
    """Show the metrics in Prometheus's text format."""
    text = await asyncio.to_thread(generate_latest, metrics.registry)
    return Response(text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


ROUTES = [health, readiness, metrics]
