"""Reading the parts of a request, for Litestar's handlers and for plain ASGI ones alike."""

from functools import lru_cache
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl

import msgspec
from litestar import Request
from litestar.types import Receive, Scope
from msgspec import Meta

from chartwise.errors import InvalidInput, LimitExceeded
from chartwise_service import codecs
from chartwise_service.codecs.errors import Undecodable
from chartwise_service.codecs.fields import by_name
from chartwise_service.errors import Overloaded
from chartwise_service.usecases.services import Services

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
            raise InvalidInput("cursor must be the `next` of an earlier reply from this list.")
        return int(self.cursor or 0)


def services_of(scope: Scope) -> Services:
    services: Services = scope["litestar_app"].state["services"]
    return services


def headers_of(scope: Scope) -> dict[bytes, bytes]:
    """The headers by lower-case name, as the gate has gathered them."""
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
        raise InvalidInput(f"The query string: {error}".replace("`$.", "`")) from None


async def parse_json(request: AnyRequest, body_type: type[T]) -> T:
    return codecs.decode_json(await read_body(request.scope, request.receive, 2**20), body_type)


async def read_payload(scope: Scope, receive: Receive, most_bytes: int) -> codecs.Payload:
    query = query_of(scope)
    body = await read_body(scope, receive, most_bytes)
    return codecs.Payload(header(scope, b"content-type"), body, query)


async def read_body(scope: Scope, receive: Receive, most_bytes: int) -> bytes:
    """Read a body, refusing it as soon as it is known to be too large."""
    _check_size(int(headers_of(scope).get(b"content-length", 0)), most_bytes)
    chunks, size = [], 0
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise Undecodable("The connection closed before the body had arrived.")
        chunks.append(message["body"])
        size += len(message["body"])
        _check_size(size, most_bytes)
        # Only what has arrived counts, or a client could hold the budget with a promise.
        if size > _SMALL_BODY_BYTES:
            scope["litestar_app"].state["body_budget"].hold(scope["state"], size)
        if not message.get("more_body"):
            return b"".join(chunks)


def release_body(scope: Scope) -> None:
    scope["litestar_app"].state["body_budget"].release(scope["state"])


class BodyBudget:
    """Bounds the memory of all large bodies in progress. The gate releases each request's."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._held: dict[int, int] = {}

    def hold(self, request_state: dict[str, Any], size: int) -> None:
        others = sum(self._held.values()) - self._held.get(id(request_state), 0)
        if others and others + size > self._most_bytes:
            raise Overloaded("Too many large bodies are in progress; try again shortly.")
        self._held[id(request_state)] = size

    def release(self, request_state: dict[str, Any]) -> None:
        self._held.pop(id(request_state), None)


def _check_size(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise LimitExceeded(
            f"The body is larger than this route's limit of {most_bytes:,} bytes.", "body_too_large"
        )
