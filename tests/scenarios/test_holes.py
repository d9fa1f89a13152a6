"""A reader who is given both sides of a hole is told of the hole."""

from asyncio import sleep
from types import SimpleNamespace

import pytest

from nexusnotify.delivery import scanning
from nexusnotify.delivery.peer_feed import PeerFeed
from nexusnotify.delivery.traffic import Traffic
from nexusnotify.limits import KIB, MIB
from nexusnotify.log.journal import Entry
from nexusnotify.wire import messages as m
from tests.scenarios.simulated import simulated


async def moved_and_evicted(world, faults):
    """The first node has a source's first five, and the second has evicted what came next."""
    await world.start_nodes(2, disks=["n1", "n2"], disk_bytes=MIB)
    writer = world.writer(["n1", "n2"], "lab/door", buffer_bytes=64 * KIB, size_bytes=10_000)
    writer.publish(5)
    writer.flush()
    await sleep(1)
    with faults.kill("n1"):
        await sleep(1)
        writer.stream(3, 0.05)
        await sleep(4)
        writer.rest()
    await sleep(3)
    return writer


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("at", ["n1", "n2"])
@simulated
async def test_a_retained_start_tells_of_what_a_later_disk_evicted(world, faults, at, restarts):
    writer = await moved_and_evicted(world, faults)
    if restarts:
        with faults.stop("n2"):
            await sleep(1)
        await sleep(3)
    with faults.delay("n2", 0.2 * (at == "n1")):
        tap = world.reader(at).subscribe("lab/*", retained=True)
        await sleep(10)
    assert 5 < tap.count < len(writer.sent)
    assert [(one.source, one.reason.partition(":")[0]) for one in tap.gaps] == [("", "overrun")]


@simulated
async def test_a_retained_start_that_gets_nothing_from_before_a_move_has_no_gap(world, faults):
    await moved_and_evicted(world, faults)
    tap = world.reader("n2").subscribe("office/*", retained=True)
    await sleep(10)
    assert (tap.count, tap.gaps) == (0, [])


async def test_a_page_for_another_node_does_not_end_inside_a_hole(monkeypatch):
    monkeypatch.setattr(scanning, "_MAX_ENTRIES", 1)
    entries = [
        Entry(1, 0.0, None, None, m.Note(m.Kind.ENDED)),
        Entry(9, 0.0, None, None, m.Note(m.Kind.HOLE, 9, 1)),
    ]
    frames = []
    channel = SimpleNamespace(
        open=True,
        link=SimpleNamespace(congested=False),
        send_frame=lambda frame, _: frames.append(frame),
    )
    journal = SimpleNamespace(id=1, head=9)
    feed = PeerFeed(channel, journal, lambda at: [e for e in entries if e.position > at], Traffic())
    feed.rewind(0)
    while not feed.live:
        await sleep(0.01)
    feed.stop()
    notes = [item.note for frame in frames for item in frame.items]
    assert [(one.after, one.last) for one in notes if one.kind is m.Kind.HOLE] == [(1, 9)]
