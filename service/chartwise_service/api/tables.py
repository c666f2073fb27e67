"""Routes that take a table and give one.

Each is a plain ASGI application, because Litestar's parsing, injection and response
classes would cost more than a one-row prediction does.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from litestar import post
from litestar.handlers import HTTPRouteHandler
from litestar.types import ASGIApp, Receive, Scope, Send

from chartwise.data.hints import NO_HINTS, Hints
from chartwise.numerics.arrays import Outputs
from chartwise_service import codecs
from chartwise_service.api.contract import Contract
from chartwise_service.api.requests import header, read_payload, services_of
from chartwise_service.codecs.costs import encoding_cost, payload_cost
from chartwise_service.codecs.media import JSON
from chartwise_service.usecases.services import Services

F = TypeVar("F", bound=codecs.Form)
Answer = Callable[[Services, Scope, codecs.Payload], Awaitable[Outputs]]


def table_route(
    path: str, name: str, summary: str, contract: Contract, answer: Answer
) -> HTTPRouteHandler:
    offered = codecs.REPLY_TYPES if contract.gives_files else (JSON,)

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        services = services_of(scope)
        media_type = codecs.choose_format(header(scope, b"accept"), offered)
        payload = await read_payload(scope, receive, services.settings.max_body_bytes)
        outputs = await answer(services, scope, payload)
        body = await encode(services, outputs, media_type)
        await send_reply(send, body, media_type, version_headers(outputs))

    return asgi_handler(path, name, summary, contract, handle)


def asgi_handler(
    path: str, name: str, summary: str, contract: Contract, app: ASGIApp
) -> HTTPRouteHandler:
    async def handler() -> ASGIApp:
        return app

    handler.__name__, handler.__doc__ = name, summary
    return post(path, contract=contract, asgi=app)(handler)


async def decode(
    services: Services, payload: codecs.Payload, form: type[F], hints: Hints = NO_HINTS
) -> codecs.Decoded[F]:
    cost = payload_cost(payload)
    work = partial(codecs.decode, payload, form, services.limits, hints)
    return await services.batches.run(cost, work)


async def encode(services: Services, outputs: Outputs, media_type: str) -> bytes:
    cost = encoding_cost(outputs, media_type)
    work = partial(codecs.encode, outputs, media_type)
    return await services.batches.run(cost, work, admitted=True)


def version_headers(outputs: Outputs) -> list[tuple[bytes, bytes]]:
    if "version" not in outputs:
        return []
    model, version = outputs["model"].encode(), b"%d" % outputs["version"]
    headers = [(b"chartwise-model", model), (b"chartwise-version", version)]
    # A CSV or .npy reply has no other place for it.
    if "recorded" in outputs:
        headers.append((b"chartwise-recorded", b"true" if outputs["recorded"] else b"false"))
    return headers


async def send_reply(
    send: Send, body: bytes, media_type: str, headers: list[tuple[bytes, bytes]]
) -> None:
    charset = b"; charset=utf-8" if media_type.startswith("text/") else b""
    headers.append((b"content-type", media_type.encode() + charset))
    headers.append((b"content-length", b"%d" % len(body)))
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body, "more_body": False})
