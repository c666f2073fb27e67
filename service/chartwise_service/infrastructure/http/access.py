"""Who may call, and with what: the checks that every request passes."""

import base64
import ipaddress
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler
from litestar.types import Scope

from chartwise.errors import InvalidInput, message, option_ref, quoted
from chartwise_service import codecs
from chartwise_service.infrastructure.errors import Forbidden
from chartwise_service.infrastructure.http.contract import Contract, Media
from chartwise_service.infrastructure.http.requests import header, headers_of, query_of
from chartwise_service.infrastructure.keys import Access

PAGES = "/ui"


def is_page(scope: Scope) -> bool:
    return f"{scope['path']}/".startswith(f"{PAGES}/")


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


def admit(scope: Scope, contract: Contract | None) -> None:
    """What every request passes on the way to its handler, by either router.

    A route that declares no contract is open to `manage` keys alone.
    """
    access = "manage" if contract is None else contract.access
    if access is not None and scope["state"]["keys"]:
        require(scope, access)


async def guard(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler) -> None:
    scope, contract = connection.scope, handler.opt.get("contract")
    admit(scope, contract)
    if contract is not None and scope["path"].startswith("/v1/"):
        _refuse_unused(scope, contract)


def _refuse_unused(scope: Scope, contract: Contract) -> None:
    """A query or an Accept header that the handler would ignore."""
    if contract.query is None and not contract.takes_files and (query := query_of(scope)):
        names = option_ref(next(iter(query)), text=quoted(query))
        raise InvalidInput(message("This route takes no query parameters; leave out {}.", names))
    bodies = contract.replies.values()
    if not contract.gives_files and any(body and not isinstance(body, Media) for body in bodies):
        codecs.choose_format(header(scope, b"accept"), (codecs.JSON, *contract.file_types))


def require(scope: Scope, access: Access) -> None:
    headers = headers_of(scope)
    key = _bearer_key(headers)
    # A browser repeats a password whoever asks it to, so only the pages, which change nothing,
    # take one.
    if key is None and is_page(scope):
        key = _password(headers)
    scope["state"]["keys"].require(key, access)


def allows(scope: Scope, access: Access) -> bool:
    """Whether a request that has been admitted could do more."""
    try:
        require(scope, access)
    except Forbidden:
        return False
    return True


def _bearer_key(headers: dict[bytes, bytes]) -> bytes | None:
    scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
    return key.strip() if scheme.lower() == b"bearer" else None


def _password(headers: dict[bytes, bytes]) -> bytes | None:
    scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
    try:
        return (
            base64.b64decode(credentials).partition(b":")[2] if scheme.lower() == b"basic" else None
        )
    except ValueError:
        return None


@lru_cache(maxsize=64)
def _names_loopback(host: bytes) -> bool:
    try:
        address = urlsplit("//" + host.decode("ascii"))
    except ValueError:
        return False
    return address.username is None and is_loopback(address.hostname or "")
