"""A client that dials something other than a sound node."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator

import pytest

from nexusnotify import NodeUnreachable
from nexusnotify.wire import messages as m
from nexusnotify.wire.hello import Welcome
from nexusnotify_overlay.ports import ID_BYTES, Contact
from tests.core.raw import batch_body, data_frame, encode, framed
from tests.support import PATIENCE_S


def welcome(version: int = 1) -> bytes:
    node = Contact(bytes(ID_BYTES), ())
    return framed(encode(Welcome(version, node, "default", 3600.0, 300.0, 0.0)))


@contextlib.asynccontextmanager
async def server_that_says(reply: bytes) -> AsyncIterator[str]:
    loop = asyncio.get_running_loop()
    with socket.create_server(("127.0.0.1", 0)) as server, contextlib.ExitStack() as connections:

        def answer() -> None:
            with contextlib.suppress(OSError):  # the client may have given up already
                connections.enter_context(server.accept()[0]).sendall(reply)

        server.setblocking(False)
        loop.add_reader(server, answer)
        connections.callback(loop.remove_reader, server)
        yield f"tcp://127.0.0.1:{server.getsockname()[1]}"


REPLIES = {
    "silence": b"",
    "HTTP": b"HTTP/1.1 400 Bad Request\r\n\r\n",
    "garbage": framed(b"\xc1"),
    "a version that was not offered": welcome(99),
    "a welcome and then garbage": welcome() + framed(b"\xc1"),
    "a welcome and then a source's message": welcome() + framed(encode(m.Advertise(["e"]))),
    "a welcome and then a broken batch": welcome() + framed(data_frame(batch_body([b"1"])[:-1])),
}


@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
async def test_subscribe_gives_up_with_a_typed_error(cluster, reply) -> None:
    async with (
        server_that_says(reply) as url,
        cluster.receiver(url, connect_timeout=0.1) as receiver,
    ):
        with pytest.raises(NodeUnreachable):
            await asyncio.wait_for(receiver.subscribe("e"), PATIENCE_S)


@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
async def test_closing_a_source_says_that_nothing_was_taken(cluster, reply) -> None:
    async with server_that_says(reply) as url:
        source = cluster.source(url, connect_timeout=0.1)
        await source.publish("e")
        with pytest.raises(NodeUnreachable, match="1 of 1"):
            await source.close()
