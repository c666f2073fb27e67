"""The methods and paths of both routers."""

from litestar import Litestar

from chartwise_service.app import ROUTES
from chartwise_service.infrastructure.http.router import FastRoute


def every_route():
    for route in (route for group in ROUTES.values() for route in group):
        if isinstance(route, FastRoute):
            yield "POST", route.path
        elif hasattr(route, "http_methods"):
            yield from ((method, path) for path in route.paths for method in route.http_methods)
        else:
            for each in Litestar([route], openapi_config=None, logging_config=None).routes:
                yield from ((method, each.path) for method in each.methods - {"OPTIONS"})
