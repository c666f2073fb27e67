"""Tables in requests and replies, as every `/v1` route that takes one reads and writes them."""

from functools import partial
from typing import Any, Self

import msgspec
from litestar.types import Receive, Scope

from chartwise.data.hints import NO_HINTS, Hints
from chartwise.limits import Limits
from chartwise.numerics.arrays import Outputs
from chartwise_service import codecs
from chartwise_service.codecs.costs import encoding_cost, payload_cost
from chartwise_service.infrastructure.executor import Work
from chartwise_service.infrastructure.http.contract import Contract
from chartwise_service.infrastructure.http.requests import header, read_payload
from chartwise_service.infrastructure.http.router import Headers, Reply
from chartwise_service.infrastructure.settings import Settings


class TableCodec(msgspec.Struct):
    """One request's body, and the format that its reply is to have."""

    payload: codecs.Payload
    form: type[codecs.Form]
    media_type: str

    @classmethod
    async def read(
        cls, scope: Scope, receive: Receive, contract: Contract, settings: Settings
    ) -> Self:
        offered = codecs.REPLY_TYPES if contract.gives_files else (codecs.JSON,)
        media_type = codecs.choose_format(header(scope, b"accept"), offered)
        payload = await read_payload(scope, receive, settings.max_body_bytes)
        return cls(payload, contract.body, media_type)

    def decoding(self, limits: Limits, hints: Hints = NO_HINTS) -> Work[codecs.Decoded[Any]]:
        payload = self.payload
        return payload_cost(payload), partial(codecs.decode, payload, self.form, limits, hints)

    def encoding(self, outputs: Outputs) -> Work[Reply]:
        media_type = self.media_type

        def encode() -> Reply:
            return Reply(codecs.encode(outputs, media_type), media_type, reply_headers(outputs))

        return encoding_cost(outputs, media_type), encode


def reply_headers(outputs: Outputs) -> Headers:
    if "version" not in outputs:
        return []
    model, version = outputs["model"].encode(), b"%d" % outputs["version"]
    headers = [(b"chartwise-model", model), (b"chartwise-version", version)]
    # A CSV or .npy reply has no other place for it.
    if "recorded" in outputs:
        headers.append((b"chartwise-recorded", b"true" if outputs["recorded"] else b"false"))
    return headers
