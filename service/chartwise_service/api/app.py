"""The application, put together from its routes."""

from typing import Any

from litestar import Litestar
from litestar.datastructures import State
from litestar.di import Provide

from chartwise_service.api import access, strictness
from chartwise_service.api.gate import Gate
from chartwise_service.api.pages import calibration, models
from chartwise_service.api.pages import versions as version_pages
from chartwise_service.api.pages.rendering import error_response
from chartwise_service.api.requests import BodyBudget
from chartwise_service.api.routes import (
    aliases,
    docs,
    geometry,
    inference,
    jobs,
    monitoring,
    plots,
    probes,
    protocol,
    tables,
    versions,
)
from chartwise_service.keys import Keys
from chartwise_service.usecases.services import Services

_FAMILIES: dict[str, Any] = {
    "Fitting": [*jobs.ROUTES, *tables.ROUTES],
    "Using a model": inference.ROUTES,
    "Versions": versions.ROUTES,
    "Plots": plots.ROUTES,
    "Aliases": aliases.ROUTES,
    "Monitoring": monitoring.ROUTES,
    "Geometry": geometry.ROUTES,
    "Open Inference Protocol": protocol.ROUTES,
    "Operations": probes.ROUTES,
    "Docs": [*docs.ROUTES, *models.ROUTES, *version_pages.ROUTES, *calibration.ROUTES],
}


def create_app(services: Services) -> Gate:
    keys = Keys(services.settings.api_keys)
    guards = [access.guard, strictness.guard] if keys else [strictness.guard]
    app = create_routes(guards=guards, lifespan=[services.serving()])
    app.state.update(
        services=services,
        keys=keys,
        body_budget=BodyBudget(services.settings.max_buffered_bytes),
        draining=False,
    )
    return Gate(app)


def create_routes(**options: Any) -> Litestar:
    """The routes alone, which is all that the OpenAPI document needs."""
    for tag, routes in _FAMILIES.items():
        for position, route in enumerate(routes):
            route.opt.update(tag=tag, position=position)
    return Litestar(
        [route for routes in _FAMILIES.values() for route in routes],
        dependencies={"services": Provide(_services, sync_to_thread=False)},
        exception_handlers={Exception: error_response},
        state=State({"tags": list(_FAMILIES)}),
        logging_config=None,
        openapi_config=None,
        **options,
    )


def _services(state: State) -> Services:
    services: Services = state["services"]
    return services
