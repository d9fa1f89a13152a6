"""Sources appearing, leaving and being lost."""

import asyncio

import pytest

from nexusnotify import Timeout, sync
from tests.support import PATIENCE_S, link_bytes, take, virtual

BOTH_PATHS = pytest.mark.parametrize("at", [0, 1], ids=["same node", "other node"])


async def changes(presence, within_s: float = 30) -> list[tuple[str, str]]:
    seen = []
    with pytest.raises(Timeout):
        while True:
            change = await presence.receive(within_s)
            seen.append((change.source_name, change.data["kind"]))
    return seen


@BOTH_PATHS
@virtual
async def test_sources_appear_and_leave(cluster, at) -> None:
    nodes = await cluster.nodes(2)
    early, late, other, gone = (
        cluster.source(nodes[0], name=n) for n in ("early", "late", "other", "gone")
    )
    await early.advertise("bus/1")
    await gone.publish("bus/0")
    await gone.close()
    presence = await cluster.receiver(nodes[at]).presence("bus/*")
    assert await changes(presence) == [("early", "appeared")]
    await other.publish("tram/1")
    await late.publish("bus/2")
    await late.publish("bus/3")
    await late.unadvertise("bus/2")
    assert await changes(presence) == [("late", "appeared")]
    await late.unadvertise("bus/3")
    await early.close()
    assert await changes(presence) == [("late", "left"), ("early", "left")]
    await late.advertise("bus/3")
    (change,) = await take(presence, 1)
    assert (change.source, change.data) == (late.id, {"kind": "appeared"})


@BOTH_PATHS
@virtual
async def test_a_source_is_lost_when_its_lease_lapses_and_appears_when_it_returns(
    cluster, at
) -> None:
    nodes = await cluster.nodes(2)
    source = cluster.source(nodes[0], name="s")
    await source.advertise("e")
    presence = await cluster.receiver(nodes[at]).presence("e")
    await source._publisher.connection.pause()  # as if its program had been killed
    assert await changes(presence, 10) == [("s", "appeared")]
    assert await changes(presence) == [("s", "lost")]
    await source.flush()
    assert await changes(presence) == [("s", "appeared")]


@pytest.mark.parametrize("victim", [0, 1], ids=["the source's", "the receiver's"])
@virtual
async def test_a_nodes_crash_is_no_change(cluster, victim) -> None:
    nodes = await cluster.nodes(3)
    source = cluster.source(nodes[0], name="s")
    await source.advertise("e")
    presence = await cluster.receiver(nodes[1]).presence("e")
    await asyncio.sleep(2)
    await nodes[victim]._crash()
    assert await changes(presence) == [("s", "appeared")]
    await source.close()
    assert await changes(presence) == [("s", "left")]


@virtual
async def test_presence_is_no_receiver_and_draws_no_notifications(cluster) -> None:
    nodes = await cluster.nodes(2)
    source = cluster.source(nodes[0])
    for node in nodes:
        await cluster.receiver(node).presence("e")
    for _ in range(100):
        await source.publish("e", bytes(10_000))
    assert not await source.has_receivers("e")
    assert (await source.flush()).delivered == 0
    assert link_bytes(nodes[0], "sent") < 10_000


def test_blocking_programs_have_presence_too() -> None:
    with sync.NotificationNode() as node, sync.NotificationReceiver(node) as receiver:
        presence = receiver.presence("e")
        with sync.NotificationSource(node) as source:
            source.publish("e")
        assert [presence.receive(PATIENCE_S).data["kind"] for _ in "ab"] == ["appeared", "left"]


@virtual
async def test_unadvertising_without_a_link_is_leaving_too(cluster) -> None:
    node = await cluster.node()
    source, presence = cluster.source(node, name="s"), await cluster.receiver(node).presence("e")
    await source.advertise("e")
    await source.publish("e")
    await source.flush()
    source._publisher.connection.channel.abort("a blip")
    await source.unadvertise("e")
    assert await changes(presence) == [("s", "appeared"), ("s", "left")]
