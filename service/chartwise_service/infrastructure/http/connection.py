"""uvicorn's connection, made to bear with real clients and to bound their headers and pace."""

import asyncio
import time
from typing import Any, cast

import httptools
import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from chartwise_service.codecs.errors import Undecodable
from chartwise_service.infrastructure.http.problems import MEDIA_TYPE, as_problem

_MAX_HEADER_BYTES = 2**20
_MIN_BYTES_PER_SECOND = 1024


class Connection(HttpToolsProtocol):
    """The server calls `drop_if_stalled` now and then, so that a request pays for no timer."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._received = self._received_before_headers = 0
        self._in_headers = False
        self._idle_since: float | None = None
        # When the client last kept up, and what it had moved by then.
        self._mark = time.monotonic(), 0, 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.transport = cast("asyncio.Transport", _CoalescingTransport(transport, self.loop))

    @property
    def unsent_bytes(self) -> int:
        return self.transport.get_write_buffer_size()

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        self._idle_since = None
        while data:
            data = self._parse(data)
        if self._in_headers and self._received - self._received_before_headers > _MAX_HEADER_BYTES:
            self.transport.abort()

    def _parse(self, data: bytes) -> bytes:
        """Returns what is left to parse.

        Java's HttpClient and `curl --http2` offer to upgrade to HTTP/2. The parser then skips the
        request's body, so a new one reads the request again, without the offer.
        """
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self._refuse()
        except httptools.HttpParserUpgrade as offer:
            if (method := self.parser.get_method()) != b"CONNECT":
                lines = [
                    b"%s %s HTTP/%s" % (method, self.url, self.parser.get_http_version().encode())
                ]
                lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
                return b"\r\n".join([*lines, b"", data[offer.args[0] :]])
            self._refuse()
        return b""

    def eof_received(self) -> bool:  # type: ignore[override]
        """A client such as netcat closes its half of the connection, and then awaits the reply."""
        if self.cycle is None or self.cycle.response_complete or self.cycle.more_body:
            self.transport.close()
            return False
        self.cycle.keep_alive = False
        return True

    def on_message_begin(self) -> None:
        self._in_headers, self._received_before_headers = True, self._received
        self._mark = time.monotonic(), self._received, 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._in_headers = False
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_body(self, body: bytes) -> None:
        # uvicorn copies each piece into a bytearray and out again. As bytes, a lone one is shared.
        cycle: Any = self.cycle
        if not cycle.body:
            cycle.body = b""
        elif type(cycle.body) is bytes:
            cycle.body = bytearray(cycle.body)
        super().on_body(body)

    def on_response_complete(self) -> None:
        # Without a pipeline, uvicorn would start a timer for each request.
        if self.pipeline:
            super().on_response_complete()
        else:
            self.flow.resume_reading()
            self._idle_since = time.monotonic()

    def _refuse(self) -> None:
        """uvicorn's own reply is plain text."""
        error = Undecodable("The request is not valid HTTP, or its URL is over 65,535 bytes.")
        body = msgspec.json.encode(as_problem(error))
        headers = f"content-type: {MEDIA_TYPE}\r\ncontent-length: {len(body)}\r\nconnection: close"
        self.transport.write(f"HTTP/1.1 400 Bad Request\r\n{headers}\r\n\r\n".encode() + body)
        self.transport.close()

    def drop_if_stalled(self, seconds: float) -> None:
        now, unsent = time.monotonic(), self.unsent_bytes
        if self._idle_since is not None and now - self._idle_since > self.timeout_keep_alive:
            self.timeout_keep_alive_handler()
        since, received_then, unsent_then = self._mark
        moved = self._received - received_then + abs(unsent - unsent_then)
        if moved >= _MIN_BYTES_PER_SECOND * seconds or not (unsent or self._awaits_request()):
            self._mark = now, self._received, unsent
        elif now - since > seconds:
            self.transport.abort()

    def _awaits_request(self) -> bool:
        if self.cycle is None or self.cycle.response_complete:
            return self._idle_since is None
        is_asked = not (self.flow.read_paused or self.cycle.waiting_for_100_continue)
        return self.cycle.more_body and is_asked


_MAX_COALESCED_BYTES = 2**14


class _CoalescingTransport:
    """Sends the small writes of one turn of the loop together.

    uvicorn writes a reply's head and body apart, at a system call and a packet each.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._soon = transport, loop.call_soon
        self._pieces: list[bytes] = []
        self._size = 0
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._pieces:
            self._soon(self._flush)
        self._pieces.append(data)
        self._size += len(data)
        # Only the real transport can tell a sender to pause.
        if self._size > _MAX_COALESCED_BYTES:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        pieces, self._pieces, self._size = self._pieces, [], 0
        if pieces and not self.is_closing():
            self._transport.writelines(pieces)
