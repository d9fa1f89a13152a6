"""A client that dials something other than a sound node."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator

import msgspec
import pytest

from nexusnotify import NodeUnreachable, Refused
from nexusnotify.wire import messages as m
from nexusnotify.wire.hello import NEWEST_VERSION, Rejection, Welcome
from nexusnotify_overlay.ports import ID_BYTES, Contact
from tests.core.bad_frames import BAD_FRAMES, BODY, JOURNAL, frame_of, rows
from tests.core.raw import (
    FAR,
    NIL,
    RawLink,
    batch_body,
    data_frame,
    encode,
    feed_frame,
    framed,
    later,
)
from tests.support import PATIENCE_S, Transcript


def welcome(version: int = NEWEST_VERSION) -> bytes:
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
    "version 1": welcome(1),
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


async def test_a_node_of_version_1_is_heard_to_ask_for_an_upgrade(cluster) -> None:
    said = "it speaks protocol versions 1 to 1, not 2 to 2 (upgrade the older side)"
    async with server_that_says(framed(encode(Rejection(said)))) as url:
        with pytest.raises(Refused, match="upgrade the older side"):
            await cluster.receiver(url).subscribe("e")


@pytest.fixture
async def served(cluster) -> AsyncIterator[tuple[RawLink, Transcript, int]]:
    """The node's end of a link, by hand, with a live subscription and its number."""
    links: asyncio.Queue[RawLink] = asyncio.Queue()
    server = await asyncio.start_server(lambda *ends: links.put_nowait(RawLink(*ends)), "127.0.0.1")
    receiver = cluster.receiver(f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    subscribing = asyncio.create_task(Transcript.of(receiver, "e"))
    link = await links.get()
    server.close()
    await link.frame()
    link.writer.write(welcome())
    link.send(m.Departed([]), m.ClusterTime(1, 1.7e9, 0.0))
    asked = await link.expect(m.Subscribe)
    number = asked.body.subscription
    link.send(feed_frame(m.Frame(JOURNAL, 0, (), [number], [0], [number])))
    link.send(m.Answer(asked.id, msgspec.Raw(NIL)))
    yield link, await subscribing, number
    await link.close()


async def test_what_a_later_release_adds_is_passed_over(served) -> None:
    link, reader, number = served
    item = later(m.Item(1, later(FAR), size_bytes=len(BODY), whole=[number]))
    link.send([9999, "new"], later(m.Departed([])), later(m.Question(7, [9999])))
    link.send(feed_frame(later(m.Frame(JOURNAL, 1, [item])), BODY))
    assert "upgrade" in (await link.expect(m.Failure)).text
    await reader.read_to(1)
    assert (reader.seqs, reader.gaps) == ([1], [])


SECOND = batch_body([NIL], first=2)
BAD = {
    **{name: (lambda _, frame=frame: frame, text) for name, (frame, text) in BAD_FRAMES.items()},
    "a row that the batch lacks": (
        lambda n: frame_of(rows(2, partial=[n], rows=[[1]]), body=SECOND),
        "does not have",
    ),
    "a subscription with no list of rows": (
        lambda n: frame_of(rows(2, partial=[n]), body=SECOND),
        "do not agree",
    ),
    "a member with no position": (lambda n: frame_of(body=b"", members=[n]), "do not agree"),
    "a departure at no time": (
        lambda _: m.Departed([m.Departure(1, 0.0, float("nan"), ())]),
        "malformed",
    ),
    "a source's batch": (lambda _: data_frame(SECOND), "not expected"),
    "Ack": (lambda _: m.Ack(0), "not expected"),
    "PeerAck": (lambda _: m.PeerAck(0, 0), "not expected"),
    "Leaving": (lambda _: m.Leaving(), "not expected"),
    "Read": (lambda _: m.Question(1, m.Read(0, 1, None, 1)), "not expected"),
    "Follow": (lambda _: m.Question(1, m.Follow(1, bytes(ID_BYTES), [], 0)), "not expected"),
    "HandOver": (lambda _: m.Question(1, m.HandOver([])), "not expected"),
}


@pytest.mark.parametrize(("make", "error"), BAD.values(), ids=BAD)
async def test_a_bad_frame_closes_the_link_and_spares_what_came_before(served, make, error) -> None:
    link, reader, number = served
    link.send(frame_of(rows(1, whole=[number]), position=1), make(number))
    assert error in await link.reason()
    await reader.read_to(1)
    assert (reader.seqs, reader.gaps) == ([1], [])
