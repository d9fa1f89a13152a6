"""Relay trees bound the copies that a node sends, and lose nothing when they break."""

from asyncio import sleep

import pytest

from nexusnotify.limits import KIB
from nexusnotify.settings import DEFAULT_HOLD_S
from tests.scenarios.simulated import caught_up, simulated


def forwarded(world):
    return {n: world.status(n)["totals"]["forwarded"] for n in world.nodes if world.is_up(n)}


async def copies(world, writer, taps):
    """How many copies of one notification each node sends."""
    before = forwarded(world)
    writer.publish(10)
    for tap in taps:
        await caught_up(world, tap, writer)
    return {name: (count - before.get(name, 0)) / 10 for name, count in forwarded(world).items()}


async def crowd(world, nodes, max_fanout, **options):
    """A source at the first node, and a subscription at each of the others."""
    await world.start_nodes(nodes, max_fanout=max_fanout)
    others = list(world.nodes)[1:]
    taps = {name: await world.subscribe(name, "lab/*") for name in others}
    return world.writer("n1", "lab/door", **options), taps


async def first_relay(world, writer, taps):
    await copies(world, writer, taps.values())  # the other nodes learn of the source by these
    sent = await copies(world, writer, taps.values())
    return next(name for name, count in sent.items() if count and name != "n1")


@pytest.mark.parametrize(("nodes", "max_fanout"), [(9, 8), (10, 8), (21, 8), (12, 2), (6, 1)])
@simulated
async def test_no_node_sends_more_copies_than_its_fanout(world, faults, nodes, max_fanout):
    writer, taps = await crowd(world, nodes, max_fanout)
    sent = await copies(world, writer, taps.values())
    assert sent["n1"] == max(sent.values()) == max_fanout
    assert sum(sent.values()) == nodes - 1
    (source,) = world.status("n1")["sources"]
    assert (source["nodes"], source["relayed_nodes"]) == (nodes - 1, nodes - 1 - max_fanout)


@pytest.mark.parametrize("fault", ["kill", "stop", "freeze", "black_hole", "partition"])
@simulated
async def test_those_below_a_failed_relay_lose_nothing(world, faults, fault):
    writer, taps = await crowd(world, 12, 2, buffer_bytes=16 * KIB, size_bytes=1000)
    relay = await first_relay(world, writer, taps)
    writer.stream(5, 0.05)
    await sleep(0.52)
    getattr(faults, fault)(relay)
    await sleep(2 * DEFAULT_HOLD_S)
    below = [tap for name, tap in taps.items() if name != relay]
    for tap in below:
        await caught_up(world, tap, writer)
    await sleep(40)
    assert max((await copies(world, writer, below)).values()) == 2


@simulated
async def test_a_relay_that_can_no_longer_reach_its_children_is_bypassed(world, faults):
    writer, taps = await crowd(world, 4, 1, buffer_bytes=16 * KIB, size_bytes=1000)
    relay = await first_relay(world, writer, taps)
    writer.stream(5, 0.05)
    with faults.one_way([relay], [name for name in taps if name != relay]):
        await sleep(2 * DEFAULT_HOLD_S)
        for tap in taps.values():
            await caught_up(world, tap, writer)
    await sleep(90)
    assert (await copies(world, writer, taps.values()))["n1"] == 1


@pytest.mark.parametrize("max_fanout", [1, 8], ids=["relayed", "direct"])
@simulated
async def test_a_slow_link_cannot_stop_the_source(world, faults, max_fanout):
    writer, taps = await crowd(world, 4, max_fanout, buffer_bytes=64 * KIB, size_bytes=1000)
    sent = await copies(world, writer, taps.values())
    leaf = next(name for name, count in sent.items() if not count)
    writer.stream(10, 0.02)
    with faults.throttle(leaf, 8 * KIB):
        await sleep(4 * DEFAULT_HOLD_S)
        before = len(writer.sent)
        await sleep(2)
        assert len(writer.sent) - before >= 900
    for name, tap in taps.items():
        if name != leaf:
            await caught_up(world, tap, writer)


@simulated
async def test_a_relay_sends_each_node_only_what_it_wants(world, faults):
    await world.start_nodes(4, max_fanout=2)
    narrow = await world.subscribe("n2", "lab/door")
    other = await world.subscribe("n4", "lab/window")
    wide = await world.subscribe("n3", "lab/*")
    writer = world.writer("n1", "lab/door", "lab/window")
    writer.publish(1, "lab/door")
    writer.publish(1, "lab/window")
    await sleep(2)
    before = forwarded(world)
    writer.publish(30, "lab/door")
    writer.publish(5, "lab/window")
    await caught_up(world, wide, writer)
    await sleep(1)
    assert (narrow.count, other.count) == (31, 6)
    sent = {name: count - before[name] for name, count in forwarded(world).items()}
    relayed = sent["n3"]  # to n2 or to n4, whichever attached last
    assert relayed in (30, 5)
    assert sent == {"n1": 35 + 35 - relayed, "n2": 0, "n3": relayed, "n4": 0}


@simulated
async def test_a_relay_whose_own_interest_ends_hands_its_children_on(world, faults):
    writer, taps = await crowd(world, 8, 2)
    relay = await first_relay(world, writer, taps)
    writer.stream(5, 0.001)
    await sleep(0.1)
    leaving = taps.pop(relay)
    next(one for one in world.readers if leaving in one.taps).unsubscribe(leaving)
    await sleep(0.5)
    for tap in taps.values():
        await caught_up(world, tap, writer)
    await sleep(2)
    sent = await copies(world, writer, taps.values())
    assert (sent[relay], max(sent.values())) == (0, 2)


@simulated
async def test_the_end_of_a_source_does_not_overtake_what_is_relayed(world, faults):
    writer, taps = await crowd(world, 4, 1, hold=0)
    relay = await first_relay(world, writer, taps)
    with faults.delay(relay, 1.2):
        writer.publish(5)
        await sleep(0.001)
        writer.close()
        await sleep(8)
    assert [(tap.count, tap.gaps) for tap in taps.values()] == [(25, [])] * 3
