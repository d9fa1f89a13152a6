"""Shaped links over real TCP. Times are only ever checked from below."""

import asyncio
import time
from collections.abc import AsyncIterator

import msgspec
import pytest

from nexusnotify.transport import Link
from nexusnotify.transport.registry import installed_transport
from nexusnotify.wire.hello import Hello
from nexusnotify.wire.messages import Ping
from nexusnotify_tools.chaos.lane import CLEAR, Condition
from nexusnotify_tools.chaos.shaping import Shaper

FREE_PORT = "tcp://127.0.0.1:0"
CUT = Condition(cut=True)
PING = msgspec.msgpack.encode(Ping())


class End:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.frames: asyncio.Queue[bytes] = asyncio.Queue()
        self.drained, self.closed = asyncio.Event(), asyncio.Event()
        link.start(self)

    def frame_received(self, frame: bytes) -> None:
        self.frames.put_nowait(frame)

    def link_drained(self) -> None:
        self.drained.set()

    def link_closed(self, reason: str) -> None:
        self.closed.set()

    async def hears_nothing(self) -> bool:
        await asyncio.sleep(0.1)
        return self.frames.empty() and not self.closed.is_set()


class Wire:
    """A node's shaped listener, and plain clients that dial it."""

    def __init__(self) -> None:
        self.shaper = Shaper({})
        self.accepted: asyncio.Queue[End] = asyncio.Queue()
        self.ends: list[End] = []
        self.url = ""

    async def connect(self, role: str = "source") -> tuple[End, End]:
        client = End(await installed_transport(self.url).dial(self.url))
        client.link.send(msgspec.msgpack.encode(Hello(role)))
        node = await self.accepted.get()
        await node.frames.get()
        node.link.send(b"welcome")
        await client.frames.get()
        self.ends += [node, client]
        return node, client


@pytest.fixture
async def wire() -> AsyncIterator[Wire]:
    made = Wire()
    listener = await made.shaper.transport_for(FREE_PORT).listen(
        FREE_PORT, lambda link: made.accepted.put_nowait(End(link)), exposed=False
    )
    made.url = listener.urls[0]
    yield made
    listener.close()
    made.shaper.change({})
    for end in made.ends:
        end.link.abort()
        await end.closed.wait()
    async with asyncio.timeout(10):
        while made.shaper.links:  # a link that is never forgotten is a leak
            await asyncio.sleep(0.01)


async def test_a_cut_stalls_one_direction_and_healing_delivers_it_all_in_order(wire: Wire) -> None:
    node, client = await wire.connect()
    wire.shaper.change({"source": (CLEAR, CUT)})
    heard_bytes = node.link.received_bytes
    for number in range(100):
        client.link.send(b"%d" % number)
    node.link.send(b"the other way")
    assert await client.frames.get() == b"the other way"
    assert await node.hears_nothing()
    assert node.link.received_bytes == heard_bytes  # or heartbeats would not notice

    wire.shaper.change({})
    client.link.send(b"100")
    assert [int(await node.frames.get()) for _ in range(101)] == list(range(101))


async def test_a_cut_spares_other_kinds_of_client(wire: Wire) -> None:
    wire.shaper.change({"source": (CUT, CUT)})
    node, receiver = await wire.connect("receiver")
    node.link.send(b"through")
    assert await receiver.frames.get() == b"through"


@pytest.mark.parametrize("leaver", [0, 1], ids=["node", "client"])
async def test_the_end_of_a_link_does_not_cross_a_cut(wire: Wire, leaver: int) -> None:
    ends = await wire.connect()
    wire.shaper.change({"source": (CUT, CUT)})
    ends[leaver].link.abort()
    await ends[leaver].closed.wait()
    assert await ends[1 - leaver].hears_nothing()
    wire.shaper.change({})
    await ends[1 - leaver].closed.wait()


@pytest.mark.parametrize("conditions", [(CUT, CLEAR), (CLEAR, CUT)])
async def test_a_dial_hangs_until_the_cut_is_healed(
    wire: Wire, conditions: tuple[Condition, Condition]
) -> None:
    wire.shaper.change({wire.url: conditions})
    dial = asyncio.create_task(wire.shaper.transport_for(wire.url).dial(wire.url))
    await asyncio.wait([dial], timeout=0.1)
    assert not dial.done() and wire.accepted.empty()
    wire.shaper.change({})
    wire.ends += [End(await dial), await wire.accepted.get()]


async def test_a_delay_holds_frames_and_the_close_behind_them(wire: Wire) -> None:
    node, client = await wire.connect()
    wire.shaper.change({"source": (CLEAR, Condition(delay_s=0.2))})
    began = time.monotonic()
    client.link.send(b"last words")
    client.link.close()
    assert await node.frames.get() == b"last words"
    assert time.monotonic() - began >= 0.2
    await node.closed.wait()


async def test_a_throttle_takes_its_time_and_pushes_back(wire: Wire) -> None:
    node, client = await wire.connect()
    wire.shaper.change({"source": (Condition(bytes_per_s=10e6), CLEAR)})
    began = time.monotonic()
    for _ in range(30):
        node.link.send(bytes(100_000))
    assert node.link.congested
    await node.drained.wait()
    assert not node.link.congested
    assert [len(await client.frames.get()) for _ in range(30)] == [100_000] * 30
    assert time.monotonic() - began >= 0.3


async def test_a_long_frame_on_a_throttled_link_is_not_silence(wire: Wire) -> None:
    node, client = await wire.connect()
    wire.shaper.change({"source": (Condition(bytes_per_s=100),) * 2})
    heard_bytes = node.link.received_bytes
    node.link.send(bytes(100_000))
    client.link.send(bytes(100_000))
    assert await client.frames.get() == PING
    while node.link.received_bytes == heard_bytes:
        await asyncio.sleep(0.01)
    assert node.frames.empty()
