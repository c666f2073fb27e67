"""Who may call: the checks of Host and Origin, and of keys."""

import ipaddress
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler
from litestar.types import Scope

from chartwise.errors import quoted
from chartwise_service.api.requests import headers_of
from chartwise_service.errors import Forbidden
from chartwise_service.keys import Access


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_site(headers: dict[bytes, bytes], *, has_keys: bool) -> None:
    """Keep a web page from driving the service through its visitor's browser."""
    host, origin = headers.get(b"host", b""), headers.get(b"origin")
    if not has_keys and not _names_loopback(host):
        raise Forbidden(
            f"Without API keys, the Host must be loopback, not {quoted([host.decode('latin-1')])}.",
            "foreign_host",
        )
    # A browser never adds a bearer key by itself, so a page that sends one was given it.
    if origin is None or (has_keys and _bearer_key(headers)):
        return
    if origin.partition(b"://")[2].lower() != host.lower():
        raise Forbidden(
            f"Pages from {quoted([origin.decode('latin-1')])} may not call this service.",
            "foreign_origin",
        )


def require(scope: Scope, access: Access) -> None:
    scope["litestar_app"].state["keys"].require(_bearer_key(headers_of(scope)), access)


async def guard(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler) -> None:
    """A route that declares no contract is open to `manage` keys alone."""
    contract = handler.opt.get("contract")
    if (access := "manage" if contract is None else contract.access) is not None:
        require(connection.scope, access)


def _bearer_key(headers: dict[bytes, bytes]) -> bytes | None:
    scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
    return key.strip() if scheme.lower() == b"bearer" else None


@lru_cache(maxsize=64)
def _names_loopback(host: bytes) -> bool:
    try:
        address = urlsplit("//" + host.decode("ascii"))
    except ValueError:
        return False
    return address.username is None and is_loopback(address.hostname or "")
