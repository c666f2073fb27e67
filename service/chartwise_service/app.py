"""The ASGI application: the middleware, then the fast router, then Litestar."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from litestar import Litestar
from litestar.datastructures import State
from litestar.di import Provide

from chartwise_service.inference import protocol
from chartwise_service.inference import routes as inference
from chartwise_service.infrastructure.http import access, docs, openapi, probes
from chartwise_service.infrastructure.http.middleware import RequestMiddleware
from chartwise_service.infrastructure.http.router import FastRoute, FastRouter
from chartwise_service.monitoring import routes as monitoring
from chartwise_service.registry import routes as registry
from chartwise_service.services import Services
from chartwise_service.training import routes as training
from chartwise_service.ui import routes as ui
from chartwise_service.ui.plots import routes as plots
from chartwise_service.ui.rendering import error_response

ROUTES: dict[str, Sequence[Any]] = {
    "Fitting": training.ROUTES,
    "Using a model": inference.ROUTES,
    "Versions": registry.VERSION_ROUTES,
    "Plots": plots.ROUTES,
    "Aliases": registry.ALIAS_ROUTES,
    "Monitoring": monitoring.ROUTES,
    "Geometry": inference.GEOMETRY_ROUTES,
    "Open Inference Protocol": protocol.ROUTES,
    "Operations": probes.ROUTES,
    "Pages": [*docs.ROUTES, *ui.ROUTES],
}
"""By their tag in the OpenAPI document."""


def create_app(services: Services) -> RequestMiddleware:
    routes = [route for group in ROUTES.values() for route in group]
    dependencies = vars(services)
    litestar = Litestar(
        [route for route in routes if not isinstance(route, FastRoute)],
        dependencies={name: _provide(service) for name, service in dependencies.items()},
        guards=[access.guard],
        lifespan=[services.serving()],
        exception_handlers={Exception: error_response},
        state=State({"openapi": cache(partial(openapi.document, ROUTES))}),
        logging_config=None,
        openapi_config=None,
    )
    fast_routes = [route for route in routes if isinstance(route, FastRoute)]
    router = FastRouter(fast_routes, dependencies, fallback=litestar)
    return RequestMiddleware(
        router, error_response, services.settings, services.metrics, services.readiness
    )


def _provide(service: object) -> Provide:
    return Provide(lambda: service, sync_to_thread=False)
