import asyncio

import pytest
import uvicorn
from uvicorn.server import ServerState

from chartwise_service.infrastructure.http.connection import Connection


async def echo(scope, receive, send):
    body, message = scope["raw_path"], {"more_body": True}
    while message.get("more_body"):
        message = await receive()
        body += message.get("body", b"")
    await asyncio.sleep(0.01)
    headers = [(b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def converse(conversation, keep_alive_seconds=75):
    config = uvicorn.Config(echo, log_config=None, timeout_keep_alive=keep_alive_seconds)
    state = ServerState()

    async def run():
        loop = asyncio.get_running_loop()
        listener = await loop.create_server(lambda: Connection(config, state, {}), "127.0.0.1")
        reader, writer = await asyncio.open_connection(*listener.sockets[0].getsockname())
        try:
            return await asyncio.wait_for(conversation(reader, writer, state.connections), 30)
        finally:
            writer.close()
            listener.close()
            await writer.wait_closed()

    return asyncio.run(run())


def test_pipelined_requests_are_answered_in_order_before_the_connection_closes():
    paths = [b"/first", b"/" + b"long" * 10_000, b"/last"]

    async def conversation(reader, writer, connections):
        writer.writelines(b"GET %s HTTP/1.1\r\n\r\n" % path for path in paths[:-1])
        writer.write(b"GET /last HTTP/1.1\r\nConnection: close\r\n\r\n")
        return await reader.read()

    replies = converse(conversation).split(b"HTTP/1.1 200 OK")[1:]

    assert [reply.partition(b"\r\n\r\n")[2] for reply in replies] == paths


@pytest.mark.parametrize("pause", [0, 0.05])
@pytest.mark.parametrize(
    ("framing", "body"),
    [(b"Content-Length: 4", b"rows"), (b"Transfer-Encoding: chunked", b"4\r\nrows\r\n0\r\n\r\n")],
)
def test_an_offer_of_http_2_is_passed_over_and_the_body_is_read(framing, body, pause):
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA"

    async def conversation(reader, writer, connections):
        for path in (b"/first", b"/second"):
            writer.write(b"POST %s HTTP/1.1\r\n%s\r\n%s\r\n\r\n" % (path, offer, framing))
            if pause:
                await asyncio.sleep(pause)
            writer.write(body)
        writer.write(b"GET /last HTTP/1.1\r\nConnection: close\r\n\r\n")
        return await reader.read()

    replies = converse(conversation).split(b"HTTP/1.1 200 OK")[1:]

    bodies = [reply.partition(b"\r\n\r\n")[2] for reply in replies]
    assert bodies == [b"/firstrows", b"/secondrows", b"/last"]


@pytest.mark.parametrize(("body", "reply"), [(b"rows", b"/pathrows"), (b"ro", b"")])
def test_a_client_that_has_closed_its_half_gets_the_reply_to_a_whole_request(body, reply):
    async def conversation(reader, writer, connections):
        writer.write(b"POST /path HTTP/1.1\r\nContent-Length: 4\r\n\r\n" + body)
        writer.write_eof()
        return await reader.read()

    assert converse(conversation).partition(b"\r\n\r\n")[2] == reply


def test_an_idle_connection_is_closed_only_after_its_keep_alive_time():
    async def conversation(reader, writer, connections):
        writer.write(b"GET /first HTTP/1.1\r\n\r\n")
        await reader.readuntil(b"/first")
        (connection,) = connections
        connection.drop_if_stalled(0)
        return connection.transport.is_closing()

    assert converse(conversation, keep_alive_seconds=0)
    assert not converse(conversation, keep_alive_seconds=75)
