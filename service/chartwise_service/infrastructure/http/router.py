"""The router for the routes that take a table.

Litestar's dispatch, injection and response classes would cost more than a one-row prediction does.
So these routes are matched here first, and their handlers read the ASGI scope themselves.
"""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import msgspec
from litestar.exceptions import MethodNotAllowedException
from litestar.types import ASGIApp, Receive, Send

from chartwise_service.infrastructure.http.access import admit
from chartwise_service.infrastructure.http.contract import Contract

Headers = list[tuple[bytes, bytes]]
_ALLOW = "OPTIONS, POST"


class Reply(msgspec.Struct):
    body: bytes
    media_type: str
    headers: Headers


class FastRoute(NamedTuple):
    """A POST route. The last segment of its path is fixed."""

    path: str
    name: str
    summary: str
    contract: Contract
    handler: Callable[..., Awaitable[Reply]]
    """It takes the scope and `receive`, and then dependencies by name, as Litestar's do."""

    @property
    def template(self) -> str:
        return self.path.replace(":str}", "}")


class _Binding(NamedTuple):
    pattern: re.Pattern[str]
    template: str
    contract: Contract
    handler: Callable[..., Awaitable[Reply]]


class FastRouter:
    """An ASGI application that passes any other path on to `fallback`."""

    def __init__(
        self, routes: Iterable[FastRoute], dependencies: Mapping[str, object], fallback: ASGIApp
    ) -> None:
        self._fallback = fallback
        self._by_last_segment: dict[str, list[_Binding]] = {}
        for route in routes:
            wanted = inspect.signature(route.handler).parameters.keys() & dependencies.keys()
            handler = partial(route.handler, **{name: dependencies[name] for name in wanted})
            binding = _Binding(_pattern(route.template), route.template, route.contract, handler)
            self._by_last_segment.setdefault(_last_segment(route.path), []).append(binding)

    async def __call__(self, scope: Any, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        for route in self._by_last_segment.get(_last_segment(path), ()):
            if match := route.pattern.fullmatch(path):
                break
        else:
            await self._fallback(scope, receive, send)
            return
        scope["path_template"], scope["path_params"] = route.template, match.groupdict()
        if scope["method"] not in ("POST", "OPTIONS"):
            raise MethodNotAllowedException(headers={"allow": _ALLOW})
        admit(scope, route.contract)
        if scope["method"] == "OPTIONS":
            status, body, headers = 204, b"", [(b"allow", _ALLOW.encode())]
        else:
            reply = await route.handler(scope, receive)
            status, body, media_type, headers = 200, reply.body, reply.media_type, reply.headers
            charset = b"; charset=utf-8" if media_type.startswith("text/") else b""
            headers.append((b"content-type", media_type.encode() + charset))
            headers.append((b"content-length", b"%d" % len(body)))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body, "more_body": False})


def _last_segment(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def _pattern(template: str) -> re.Pattern[str]:
    """Like Litestar, it ignores repeated and trailing slashes."""
    return re.compile(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", template.replace("/", "/+")) + "/*")
