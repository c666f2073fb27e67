"""The outermost ASGI layer: it checks the site, and bounds, counts and logs the requests.

Litestar's own middleware for these costs a quarter of the throughput of one-row requests. Its
dispatch costs a fifth, so once it has led an address to a plain ASGI application, the gate
calls that application itself.
"""

import asyncio
import time
from http import HTTPMethod
from typing import Any, NamedTuple

from litestar import Litestar, Request
from litestar.types import ASGIApp

from chartwise_service.api.access import check_site, require
from chartwise_service.api.pages.rendering import error_response
from chartwise_service.api.requests import BodyBudget
from chartwise_service.errors import Overloaded, Unavailable
from chartwise_service.keys import Access
from chartwise_service.logs import log
from chartwise_service.metrics import Metrics

_METHODS = frozenset(method.value for method in HTTPMethod)
_PROBES = ("/healthz", "/readyz", "/metrics")
_CLOSE = (b"connection", b"close")
_MAX_ADDRESSES = 4096
_LONGEST_HOST = 260
_Address = tuple[str, str, bytes]
_STOPPED = (
    "The server stopped before it could answer. A fit goes on, and "
    "a repeat of the request with its Idempotency-Key finds it."
)


class _PlainRoute(NamedTuple):
    app: ASGIApp
    access: Access
    scope: dict[str, Any]
    """What Litestar added to the scope."""


class Gate:
    def __init__(self, app: Litestar) -> None:
        self.app = app
        self._metrics: Metrics = app.state["services"].metrics
        self._budget: BodyBudget = app.state["body_budget"]
        self._has_keys = bool(app.state["keys"])
        self._logs_all = app.state["services"].settings.log_level == "debug"
        self._draining = False
        self._room: int = app.state["services"].settings.max_requests
        self._plain_routes: dict[_Address, _PlainRoute] = {}

    def drain(self) -> None:
        """Fail the readiness probe, and ask each client to take its next request elsewhere."""
        self._draining = self.app.state["draining"] = True

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started = time.perf_counter()
        state = scope.setdefault("state", {})
        state["headers"] = dict(scope["headers"])
        status = 0

        async def note_status(message: Any) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                if self._draining:
                    message["headers"] = [*message["headers"], _CLOSE]
            await send(message)

        self._room -= 1
        try:
            check_site(state["headers"], has_keys=self._has_keys)
            if self._room < 0 and scope["path"] not in _PROBES:
                raise Overloaded("Too many requests are in progress; try again shortly.")
            address = scope["method"], scope["path"], state["headers"].get(b"host", b"")
            if route := self._plain_routes.get(address):
                scope |= route.scope
                if self._has_keys:
                    require(scope, route.access)
                await route.app(scope, receive, note_status)
            else:
                await self.app(scope, receive, note_status)
                if status == 200:
                    self._remember(address, scope)
        except Exception as error:
            if status:
                raise
            await self._refuse(error, scope, receive, note_status)
        except asyncio.CancelledError:
            if status:
                raise
            await self._refuse(Unavailable(_STOPPED, "stopping"), scope, receive, note_status)
        finally:
            self._room += 1
            self._budget.release(state)
            self._record(scope, status or 500, time.perf_counter() - started)

    def _remember(self, address: _Address, scope: Any) -> None:
        options = scope["route_handler"].opt
        if "asgi" in options and len(address[2]) <= _LONGEST_HOST:
            if len(self._plain_routes) >= _MAX_ADDRESSES:
                self._plain_routes.clear()
            found = {name: scope[name] for name in ("litestar_app", "path_params", "path_template")}
            route = _PlainRoute(options["asgi"], options["contract"].access, found)
            self._plain_routes[address] = route

    async def _refuse(self, error: Exception, scope: Any, receive: Any, send: Any) -> None:
        request: Request[Any, Any, Any] = Request(scope | {"litestar_app": self.app})
        await error_response(request, error).to_asgi_response(None, request)(scope, receive, send)

    def _record(self, scope: Any, status: int, seconds: float) -> None:
        route = scope.get("path_template", "unmatched")
        method = scope["method"] if scope["method"] in _METHODS else "other"
        self._metrics.count_request(route, method, status, seconds)
        if status >= 400 or self._logs_all:
            log.info(
                "request",
                method=method,
                path=scope["path"],
                status=status,
                code=scope["state"].get("problem"),
                cause=scope["state"].get("cause"),
                seconds=round(seconds, 6),
            )
