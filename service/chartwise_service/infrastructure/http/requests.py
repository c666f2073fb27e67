"""Reading the parts of a request, for Litestar's handlers and the fast routes alike."""

import re
from functools import lru_cache
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl

import msgspec
from litestar import Request
from litestar.types import Receive, Scope
from msgspec import Meta

from chartwise.errors import InvalidInput, LimitExceeded, failure_message, message
from chartwise_service import codecs
from chartwise_service.codecs.errors import Undecodable
from chartwise_service.codecs.fields import by_name
from chartwise_service.infrastructure.errors import Overloaded

T = TypeVar("T")
AnyRequest = Request[Any, Any, Any]
_MAX_CACHED_BYTES = 200
_SMALL_BODY_BYTES = 2**16


class Query(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of every route's query parameters."""


class VersionQuery(Query, frozen=True):
    version: Annotated[str, Meta(description="A number, an alias or `latest`.")] = "production"


class PageQuery(Query, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=1000, description="Most items in the reply.")] = 100
    cursor: Annotated[
        str, Meta(pattern=r"^[a-z0-9_-]{0,63}$", description="`next` of the previous reply.")
    ] = ""

    @property
    def after_number(self) -> int:
        if self.cursor and not (self.cursor.isdecimal() and len(self.cursor) < 10):
            raise InvalidInput(
                message("`cursor` must be the {} of an earlier reply from this list.", "`next`")
            )
        return int(self.cursor or 0)


def headers_of(scope: Scope) -> dict[bytes, bytes]:
    """The headers by lower-case name, as the middleware has gathered them."""
    headers: dict[bytes, bytes] = scope["state"]["headers"]
    return headers


def header(scope: Scope, name: bytes) -> str:
    return headers_of(scope).get(name, b"").decode("latin-1")


def query_of(scope: Scope) -> dict[str, str]:
    query: bytes = scope["query_string"]
    parse = _parsed if len(query) <= _MAX_CACHED_BYTES else _parsed.__wrapped__
    return parse(query).copy() if query else {}


@lru_cache(256)
def _parsed(query: bytes) -> dict[str, str]:
    """A caller sends the same few words with every row."""
    return by_name(parse_qsl(query.decode(errors="replace"), True))


def parse_query(request: AnyRequest, query_type: type[T]) -> T:
    return parse_fields(query_of(request.scope), query_type)


def parse_fields(fields: dict[str, str], query_type: type[T]) -> T:
    try:
        return msgspec.convert(fields, query_type, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInput(message("The query string: {}", failure_message(error))) from None


async def parse_json(request: AnyRequest, body_type: type[T]) -> T:
    return codecs.decode_json(await read_body(request.scope, request.receive, 2**20), body_type)


async def read_payload(scope: Scope, receive: Receive, max_bytes: int) -> codecs.Payload:
    query = query_of(scope)
    body = await read_body(scope, receive, max_bytes)
    return codecs.Payload(header(scope, b"content-type"), body, query)


async def read_body(scope: Scope, receive: Receive, max_bytes: int) -> bytes:
    """Read a body, refusing it as soon as it is known to be too large."""
    _check_size(int(headers_of(scope).get(b"content-length", 0)), max_bytes)
    chunks, size = [], 0
    while True:
        event = await receive()
        if event["type"] != "http.request":
            raise Undecodable("The connection closed before the body had arrived.")
        chunks.append(event["body"])
        size += len(event["body"])
        _check_size(size, max_bytes)
        # Only what has arrived counts, or a client could hold the budget with a promise.
        if size > _SMALL_BODY_BYTES:
            scope["state"]["body_budget"].hold(scope["state"], size)
        if not event.get("more_body"):
            return b"".join(chunks)


def release_body(scope: Scope) -> None:
    scope["state"]["body_budget"].release(scope["state"])


class BodyBudget:
    """Bounds the memory of all large bodies in progress. The middleware releases each request's."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._held: dict[int, int] = {}

    def hold(self, request_state: dict[str, Any], size: int) -> None:
        others = sum(self._held.values()) - self._held.get(id(request_state), 0)
        if others and others + size > self._max_bytes:
            raise Overloaded("Too many large bodies are in progress; try again shortly.")
        self._held[id(request_state)] = size

    def release(self, request_state: dict[str, Any]) -> None:
        self._held.pop(id(request_state), None)


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise LimitExceeded(
            f"The body is larger than this route's limit of {max_bytes:,} bytes.", "body_too_large"
        )


# Two leading slashes would name another host.
_PREFIX = re.compile(r"(/[\w.~%@:+=-]+)+", re.ASCII)


def prefix_of(scope: Scope) -> str:
    """What a proxy says that it cut from the path, or else nothing."""
    prefix = header(scope, b"x-forwarded-prefix").rstrip("/")
    return prefix if _PREFIX.fullmatch(prefix) else ""


def root_of(scope: Scope) -> str:
    """What to put before a path in a link. Being relative, it suits a proxy that says nothing."""
    return prefix_of(scope) or "/".join([".."] * (scope["raw_path"].count(b"/") - 1)) or "."


def address_of(scope: Scope) -> str:
    scheme = "https" if header(scope, b"x-forwarded-proto") == "https" else "http"
    return f"{scheme}://{header(scope, b'host')}{prefix_of(scope)}"
