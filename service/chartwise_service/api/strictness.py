"""Refusing what a request asks for, if its route would otherwise pass over it in silence."""

from typing import Any

from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler

from chartwise.errors import InvalidInput, quoted
from chartwise_service import codecs
from chartwise_service.api.contract import Media
from chartwise_service.api.requests import header, query_of


async def guard(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler) -> None:
    """For the routes under /v1. Those that take a table check these themselves."""
    scope = connection.scope
    if not scope["path"].startswith("/v1/") or "asgi" in handler.opt:
        return
    if (contract := handler.opt.get("contract")) is None:
        return
    if contract.query is None and not contract.takes_files and (query := query_of(scope)):
        raise InvalidInput(f"This route takes no query parameters; leave out {quoted(query)}.")
    bodies = contract.replies.values()
    if not contract.gives_files and any(body and not isinstance(body, Media) for body in bodies):
        codecs.choose_format(header(scope, b"accept"), (codecs.JSON,))
