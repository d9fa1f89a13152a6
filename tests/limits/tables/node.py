"""docs/limits.md: what one source and one node may hold, and what a link may carry."""

import asyncio
import os
from types import SimpleNamespace

import msgspec

from nexusnotify.client.successor import Successor
from nexusnotify.errors import ProtocolError
from nexusnotify.limits import KIB, MIB
from nexusnotify.transport.memory import MemoryTransport
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import NO_EXTRAS, Columns
from nexusnotify.wire.hello import Hello
from tests.limits.limit import Limit

_encode = msgspec.msgpack.encode


def _events(each):
    async def attempt(cluster, node, count):
        for number in range(count):
            if number % each == 0:
                source = cluster.source(node)
            await source.advertise(f"e/{number}")

    return attempt


async def vanishing_sources(_, node, count, **options):
    """Each counts until its lease runs out, and needs no link meanwhile."""
    options.update(term=0, head=0, event="e", name="s", connect_timeout=2)
    for _ in range(count):
        source = Successor(node.urls, identity=os.urandom(32), **options)
        try:
            await source.advertise("e")
        finally:
            await source.abandon()


def _link(role, frames):
    """If the node closes the link after these frames, its reason is raised."""

    async def attempt(_, node, size):
        link, heard = await MemoryTransport().dial(node.urls[0]), []
        reasons = []
        link.start(SimpleNamespace(frame_received=heard.append, link_drained=int, link_closed=str))
        shut = link.peer._shut
        link.peer._shut = lambda reason: (reasons.append(reason), shut(reason))
        for frame in [*([_encode(Hello(role))] if role else []), *frames(size)]:
            link.send(frame)
        await asyncio.sleep(0.1)
        if reasons:
            raise ProtocolError(f"{reasons[0]}: {heard[-1:]}")
        link.close()

    return attempt


def _batch(size):
    secret = bytes(32)
    source = m.source_id(secret)
    yield _encode(m.Attach(secret, m.SourceInfo(source, "s", 1, 0.0), 64 * MIB, 0, {}, b""))
    yield _encode(m.Advertise(["e"]))
    value = _encode(bytes(size // 4))
    batch = Columns(range(1, 5), ["e"] * 4, [0] * 4, [value] * 4, NO_EXTRAS).pack(0.0)
    yield m.DATA_HEADER.pack(0, 0, 0.0, 0.0) + batch.body


LIMITS = {
    "a source's events": Limit(_events(10**9), 100_000, 10**7, "100,000", fills=True),
    "a node's events": Limit(_events(50_000), 200_000, 10**7, "200,000", fills=True),
    "a node's sources": Limit(vanishing_sources, 50_000, 10**7, "50,000", fills=True),
    "hello": Limit(
        _link(None, lambda n: [_encode(Hello("inspector", token="t" * (n - 200)))]),
        *(32 * KIB, 100 * MIB, "32,768"),
    ),
    "frame": Limit(
        _link("inspector", lambda n: [_encode(m.Failure(1, "", "t" * (n - 20)))]),
        *(4 * MIB, 100 * MIB, "4,194,304"),
    ),
    "batch": Limit(_link("source", _batch), 2 * MIB - KIB, 4 * MIB - KIB, "2 MiB"),
}
