"""Bounds on what a connection can hold. uvicorn sets none on headers, or on a client's pace."""

import time
from typing import Any

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from chartwise_service.api.problems import MEDIA_TYPE, as_problem
from chartwise_service.wire.errors import Undecodable

_MOST_HEADER_BYTES = 2**20
_LEAST_BYTES_PER_SECOND = 1024


class Connection(HttpToolsProtocol):
    """The server calls `drop_if_stalled` now and then, so that a request pays for no timer."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._received = self._received_before_headers = 0
        self._in_headers = False
        # When the client last kept up, and what it had moved by then.
        self._mark = time.monotonic(), 0, 0

    @property
    def unsent_bytes(self) -> int:
        return self.transport.get_write_buffer_size()

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        super().data_received(data)
        if self._in_headers and self._received - self._received_before_headers > _MOST_HEADER_BYTES:
            self.transport.abort()

    def on_message_begin(self) -> None:
        self._in_headers, self._received_before_headers = True, self._received
        self._mark = time.monotonic(), self._received, 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._in_headers = False
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        # uvicorn copies each piece into a bytearray and out again. As bytes, a lone one is shared.
        cycle: Any = self.cycle
        if not cycle.body:
            cycle.body = b""
        elif type(cycle.body) is bytes:
            cycle.body = bytearray(cycle.body)
        super().on_body(body)

    def send_400_response(self, msg: str) -> None:
        """uvicorn's own reply is plain text."""
        error = Undecodable("The request is not valid HTTP, or its URL is over 65,535 bytes.")
        body = msgspec.json.encode(as_problem(error))
        headers = f"content-type: {MEDIA_TYPE}\r\ncontent-length: {len(body)}\r\nconnection: close"
        self.transport.write(f"HTTP/1.1 400 Bad Request\r\n{headers}\r\n\r\n".encode() + body)
        self.transport.close()

    def drop_if_stalled(self, seconds: float) -> None:
        now, unsent = time.monotonic(), self.unsent_bytes
        since, received_then, unsent_then = self._mark
        moved = self._received - received_then + abs(unsent - unsent_then)
        if moved >= _LEAST_BYTES_PER_SECOND * seconds or not (unsent or self._awaits_request()):
            self._mark = now, self._received, unsent
        elif now - since > seconds:
            self.transport.abort()

    def _awaits_request(self) -> bool:
        if self.cycle is None or self.cycle.response_complete:
            # Between requests, uvicorn's own timer runs.
            return self.timeout_keep_alive_task is None
        is_asked = not (self.flow.read_paused or self.cycle.waiting_for_100_continue)
        return self.cycle.more_body and is_asked
