"""Hellos, messages and data frames, sent to a real node in each role.

An input is a list in msgpack. A float is a pause, `true` has a source at the node publish, bytes
are a frame, and the rest are messages.
"""

import asyncio
from functools import cache
from types import SimpleNamespace

import msgpack
import msgspec

from nexusnotify import Tolerance
from nexusnotify.transport.memory import MemoryTransport
from nexusnotify.wire import messages as m
from nexusnotify.wire import metadata
from nexusnotify.wire.hello import Hello
from tests.core.raw import NIL, batch_body, feed_frame
from tests.fuzz.mutation import UNREADABLE, unpack
from tests.fuzz.samples import CIRCLE, SQUARE, publish_some
from tests.fuzz.sandbox import URL, environment, with_node

_MAX_STEPS = 200
_PUBLISH = True


class _Recorder(MemoryTransport):
    def __init__(self):
        self.scripts = []

    async def dial(self, url, *, tls=None):
        link, script, loop = await super().dial(url), [], asyncio.get_running_loop()
        send, sent_at, heard_bytes = link.send, loop.time(), 0

        def record(*parts):
            nonlocal sent_at, heard_bytes
            if loop.time() > sent_at or link.received_bytes > heard_bytes:
                script.append(loop.time() - sent_at)
            frame, sent_at, heard_bytes = b"".join(parts), loop.time(), link.received_bytes
            script.append(frame if frame[0] <= 1 else unpack(frame))
            send(*parts)

        link.send = record
        self.scripts.append(script)
        return link


async def _settle_in(cluster):
    """The node's other users, whose source the frames can name."""
    source = cluster.source(URL, name="resident")
    subscription = await cluster.receiver(URL).subscribe(["bus/*", "calm"])
    await publish_some(source)
    await source.flush()
    return source, subscription


def check_frames(data):
    try:
        script = list(unpack(data))[:_MAX_STEPS]
    except UNREADABLE:
        script = [data]

    async def scene(cluster, node):
        source, subscription = await _settle_in(cluster)
        link, heard = await MemoryTransport().dial(URL), []
        link.start(SimpleNamespace(frame_received=heard.append, link_drained=int, link_closed=str))
        for step in script:
            if type(step) is float:
                await asyncio.sleep(min(step, 0.5) if step > 1e-6 else 1e-6)
            elif step is _PUBLISH:
                await publish_some(source)
            else:
                link.send(step if type(step) is bytes else msgpack.packb(step))
        await publish_some(source)
        await asyncio.sleep(0.2)
        node.status()
        link.close()
        await source.publish("calm", "still served")
        while (await subscription.receive(timeout=60)).data != "still served":
            pass
        said = [unpack(frame) for frame in heard if frame[0] > 1]
        is_refused = any(
            type(one) is list and one[0] == m.Bye.__struct_config__.tag for one in said
        )
        return len(said) > 1 and not is_refused

    return with_node(scene)


async def _as_source(cluster, _):
    source = cluster.source(URL, name="guest")
    await source.advertise("bus/9", area=SQUARE, local=True)
    await publish_some(source)
    await source.has_receivers("bus/0")
    await source.flush()
    await source.unadvertise("bus/9")
    await source.close()


async def _as_receiver(cluster, publish, node=URL):
    receiver = cluster.receiver(node)
    plain = await receiver.subscribe("bus/*", start="retained", shard=(0, 1))
    placed = await receiver.subscribe("bus/**", area=SQUARE, where="speed > 3", start="last")
    await receiver.subscribe("bus/0", tolerance={"speed": Tolerance(1)})
    await receiver.presence("**")
    await publish()
    await plain.receive(timeout=5)
    await placed.move(CIRCLE)
    await receiver.subscribe("bus/*", start=plain.cursor)
    await receiver.close()


async def _as_node(cluster, publish):
    other = await cluster.node(listen="memory://other", discovery=False)
    source = cluster.source(other, name="guest")
    await publish_some(source)
    await source.flush()
    await _as_receiver(cluster, publish, other)
    await source.close()


def _recorded(act):
    async def scene(cluster, _):
        resident, _ = await _settle_in(cluster)
        recorder = _Recorder()

        async def publish():
            recorder.scripts[0] += [0.0, _PUBLISH]
            await publish_some(resident)

        with environment(1, recorder).active():
            await act(cluster, publish)
        return msgpack.packb(recorder.scripts[0])

    return with_node(scene)


async def _by_hand(cluster, node):
    """An inspector's questions, and the messages between nodes that only a crowd brings about."""
    resident, _ = await _settle_in(cluster)
    me, near, selector = bytes.fromhex(node.id), bytes.fromhex(resident.id), m.Selector(("bus/*",))
    entry = metadata.Entry("name", (1, 2), b"value", 5.0)
    questions = [
        *(m.GetStatus(), m.FindAdvertisers("bus/*"), m.ListEvents("**", "", me)),
        *(m.Survey("bus/*", None, True, [(0, 2)], None, [selector]), m.ListFences("**")),
        metadata.to_exchange(metadata.Sync(0, [entry], [metadata.Tombstone("old", (1,), b"v", 7)])),
    ]
    inspector = [Hello("inspector"), *(m.Question(*one) for one in enumerate(questions))]
    peer, journal = m.Contact(bytes(len(me)), ("memory://other",)), 0
    far, body = m.SourceInfo(bytes(16), "far", 1, 5.0), batch_body([NIL], event="bus/far")
    listing = m.Listing(m.Selector(("bus/*", "calm")).group, True)
    items = [
        m.Item(1, far, size_bytes=len(body)),
        m.Item(3, far, note=m.Note(m.Kind.HOLE, 3, 1)),
        m.Item(4, far, note=m.Note(m.Kind.LOST, 1)),
    ]
    remains = m.Remains(far, m.State.ENDED, 1.0, ["bus/far"], [], (0, 0.0), [(body, 2, 2)], True)
    steps = [
        *(Hello("node", "default", peer), 0.0, m.Question(1, m.Want([(1, selector)], [], 8))),
        *(m.Question(2, m.Follow(1, me, [selector], 0)), m.Rejoin(1, 0)),
        *(m.Absent(near, 1, 1, 0, 0.0), m.PeerAck(1, 1, [(near, m.Standing(1, 1), {1: 1})])),
        m.Question(3, m.Read(0, 99, None, 1000, interests=[1])),
        m.Question(4, m.Read(None, 99, 0.0, 1000, selector=selector, window=m.Window(0, 9, "k"))),
        m.Question(40, m.Lookup(selector, "k", [("bus/near", None)])),
        m.Dropped(near, ["bus/near"], 1),
        *(m.Question(5, m.Announce(["bus/**"])), 0.0),
        m.News(journal, [m.SourceNews(far, m.State.LIVE, 0, [listing])], True, 1),
        *(m.Covered([0], 0, 0, 0, 0.0, True), feed_frame(m.Frame(journal, 4, items), body)),
        *(m.Route(1, peer, 0, 0), 0.0, m.RequestAck(far.id, 1), m.Unfollow(1), m.Dismissed(1)),
        *(m.Question(6, m.HandOver([remains])), m.Departed([m.Departure(7, 0.0, 1e14, ("bus",))])),
        m.Leaving(),
    ]
    return [msgspec.msgpack.encode(inspector), msgspec.msgpack.encode(steps)]


@cache
def seeds():
    return [*map(_recorded, (_as_source, _as_receiver, _as_node)), *with_node(_by_hand)]


CHECKS = [(check_frames, seeds)]
