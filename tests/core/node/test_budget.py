"""The node's limit on memory."""

import asyncio

import pytest

from nexusnotify.limits import KIB, MIB
from tests.support import Transcript, take_data, virtual

PAYLOAD = bytes(8 * KIB)
COUNT = 500
# The limit is enforced by credit, so what each source was already granted may still arrive.
SLACK = 1.5


def used(node) -> int:
    return node.status()["memory"]["used_bytes"]


async def publish(source, nodes) -> int:
    """Return the most memory that any of the nodes was seen to use."""
    peak = 0
    for number in range(COUNT):
        await source.publish("e", PAYLOAD)
        if number % 10 == 0:
            await asyncio.sleep(0.001)
            peak = max(peak, *map(used, nodes))
    flushing = asyncio.ensure_future(source.flush())
    while not flushing.done():
        await asyncio.sleep(0.05)
        peak = max(peak, *map(used, nodes))
    await flushing
    return peak


@pytest.mark.parametrize("size", [1, 2])
@virtual
async def test_a_full_node_evicts_what_is_settled_and_loses_nothing(cluster, size) -> None:
    nodes = await cluster.nodes(size, memory_bytes=MIB)
    reader = await Transcript.of(cluster.receiver(nodes[-1]), "e")
    peak, _ = await asyncio.gather(publish(cluster.source(nodes[0]), nodes), reader.read_to(COUNT))
    assert MIB / 2 < peak < SLACK * MIB
    assert reader.seqs == list(range(1, COUNT + 1))


@pytest.mark.parametrize("size", [1, 2])
@virtual
async def test_a_full_node_withholds_credit_for_a_receiver_that_holds_it(cluster, size) -> None:
    nodes = await cluster.nodes(size, memory_bytes=MIB)
    reader = await Transcript.of(cluster.receiver(nodes[-1], buffer_bytes=64 * KIB), "e")
    sources = [cluster.source(nodes[0], hold=60) for _ in range(2)]
    publishing = asyncio.gather(*(publish(source, nodes) for source in sources))
    await asyncio.sleep(5)
    got = []
    while len(got) < 2 * COUNT:
        got += await reader.subscription.receive_many(timeout=10)
    assert max(await publishing) < SLACK * MIB
    assert not reader.gaps
    for source in sources:
        assert [one.seq for one in got if one.source == source.id] == list(range(1, COUNT + 1))


@pytest.mark.parametrize("size", [1, 2])
@virtual
async def test_a_stalled_receiver_cannot_keep_a_node_full(cluster, size) -> None:
    nodes = await cluster.nodes(size, memory_bytes=MIB)
    stalled = await Transcript.of(cluster.receiver(nodes[-1], buffer_bytes=64 * KIB), "e")
    assert await publish(cluster.source(nodes[0], hold=1), nodes) < SLACK * MIB
    await stalled.read_to(COUNT)
    assert stalled.gaps
    assert stalled.accounted() == list(range(1, COUNT + 1))


@virtual
async def test_the_limit_holds_however_many_sources_there_are(cluster) -> None:
    node = await cluster.node(memory_bytes=MIB)
    await cluster.receiver(node, buffer_bytes=64 * KIB).subscribe("e")
    sources = [cluster.source(node, hold=60) for _ in range(100)]
    for source in sources:
        await source.advertise("e")
    for source in sources:
        for _ in range(30):
            await source.publish("e", PAYLOAD)
    await asyncio.sleep(1)
    assert used(node) < 4 * MIB


@pytest.mark.parametrize("size", [1, 2])
@virtual
async def test_the_largest_data_passes_through_the_smallest_buffers(cluster, size) -> None:
    nodes = await cluster.nodes(size, memory_bytes=MIB)
    subscription = await cluster.receiver(nodes[-1], buffer_bytes=KIB).subscribe("e")
    source = cluster.source(nodes[0], buffer_bytes=KIB)
    sent = [bytes([number]) * MIB for number in range(4)]

    async def send() -> None:
        for data in sent:
            await source.publish("e", data)

    got, _ = await asyncio.gather(take_data(subscription, 4), send())
    assert got == sent
