"""The outermost ASGI layer: it checks the site, and bounds, counts and logs the requests.

Litestar's own middleware for these costs a quarter of the throughput of one-row requests.
"""

import asyncio
import time
from collections.abc import Callable
from functools import cache
from http import HTTPMethod
from typing import Any

from litestar import Request, Response
from litestar.types import ASGIApp

from chartwise_service.infrastructure.errors import Overloaded, Unavailable
from chartwise_service.infrastructure.http.access import check_site
from chartwise_service.infrastructure.http.requests import AnyRequest, BodyBudget
from chartwise_service.infrastructure.keys import Keys
from chartwise_service.infrastructure.lifecycle import Readiness
from chartwise_service.infrastructure.logs import log
from chartwise_service.infrastructure.metrics import Metrics
from chartwise_service.infrastructure.settings import Settings

_METHODS = frozenset(method.value for method in HTTPMethod)
_PROBES = ("/healthz", "/readyz", "/metrics")
_CLOSE = (b"connection", b"close")
_SECONDS = (0.00025, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30, 300)
_STOPPED = (
    "The server stopped before it could answer. A fit goes on, and "
    "a repeat of the request with its Idempotency-Key finds it."
)


class RequestMiddleware:
    def __init__(
        self,
        app: ASGIApp,
        error_response: Callable[[AnyRequest, Exception], Response[Any]],
        settings: Settings,
        metrics: Metrics,
        readiness: Readiness,
    ) -> None:
        self._app, self._error_response, self._readiness = app, error_response, readiness
        self._keys, self._budget = Keys(settings.api_keys), BodyBudget(settings.max_buffered_bytes)
        self._has_keys = bool(self._keys)
        self._logs_all = settings.log_level == "debug"
        self._free_slots = settings.max_requests
        requests = metrics.counter(
            "http_requests", "Requests answered.", "route", "method", "status"
        )
        durations = metrics.histogram(
            "http_request_duration_seconds",
            "Time to answer a request.",
            "route",
            "method",
            buckets=_SECONDS,
        )
        # Looking up labels costs more than counting.
        self._series = cache(
            lambda route, method, status: (
                requests.labels(route, method, status).inc,
                durations.labels(route, method).observe,
            )
        )

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = time.perf_counter()
        state = scope.setdefault("state", {})
        state["headers"] = dict(scope["headers"])
        state["keys"], state["body_budget"] = self._keys, self._budget
        status = 0

        async def note_status(message: Any) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                if self._readiness.is_draining:
                    message["headers"] = [*message["headers"], _CLOSE]
            await send(message)

        self._free_slots -= 1
        try:
            check_site(state["headers"], has_keys=self._has_keys)
            if self._free_slots < 0 and scope["path"] not in _PROBES:
                raise Overloaded("Too many requests are in progress; try again shortly.")
            await self._app(scope, receive, note_status)
        except Exception as error:
            if status:
                raise
            await self._refuse(error, scope, receive, note_status)
        except asyncio.CancelledError:
            if status:
                raise
            await self._refuse(Unavailable(_STOPPED, "stopping"), scope, receive, note_status)
        finally:
            self._free_slots += 1
            self._budget.release(state)
            self._record(scope, status or 500, time.perf_counter() - started)

    async def _refuse(self, error: Exception, scope: Any, receive: Any, send: Any) -> None:
        request: AnyRequest = Request(scope)
        response = self._error_response(request, error)
        await response.to_asgi_response(None, request)(scope, receive, send)

    def _record(self, scope: Any, status: int, seconds: float) -> None:
        route = scope.get("path_template", "unmatched")
        method = scope["method"] if scope["method"] in _METHODS else "other"
        count, observe = self._series(route, method, status)
        count()
        observe(seconds)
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
