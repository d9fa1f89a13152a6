"""A source that moves has a copy of its log in two journals. A cursor must hold in both."""

import asyncio

import pytest

from tests.support import Transcript, drain, take, virtual


@pytest.mark.parametrize("ends", [False, True], ids=["moves", "is handed over"])
@pytest.mark.parametrize("at", [1, 2])
@virtual
async def test_what_was_queued_when_its_node_went_comes_after_a_resume(cluster, at, ends) -> None:
    nodes = await cluster.nodes(3)
    subscription = await cluster.receiver(nodes[at]).subscribe("e")
    source = cluster.source(nodes[0])
    for _ in range(20):
        await source.publish("e")
        await source.flush()
    if ends:
        await source.close()
    await take(subscription, 5)
    await nodes[0].close()
    await asyncio.sleep(3)
    await subscription.unsubscribe()
    seen = await Transcript.of(cluster.receiver(nodes[at]), "e", start=subscription.cursor)
    seqs = [one.seq for one in await drain(seen.subscription, 3)]
    assert (seqs, seen.gaps) == (list(range(6, 21)), [])


@pytest.mark.parametrize("closed", [[0], [1], [0, 1]], ids=["source's", "reader's", "both"])
@virtual
async def test_the_latest_values_go_on_when_a_node_closes_amid_them(cluster, closed) -> None:
    nodes = await cluster.nodes(3)
    source = cluster.source(nodes[0])
    for number in range(600):
        await source.publish("e", bytes(200), key=str(number % 300))
    await source.flush()
    await asyncio.sleep(1)
    seen = await Transcript.of(cluster.receiver(nodes[1], buffer_bytes=4096), "e", start="last")
    first = await take(seen.subscription, 50)
    await asyncio.gather(*(nodes[one].close() for one in closed))
    await asyncio.sleep(20)
    rest = await drain(seen.subscription, 3)
    assert ([one.seq for one in first + rest], seen.gaps) == (list(range(301, 601)), [])
