"""A flush counts every subscription that has lost something since the flush before."""

import asyncio

import pytest

from nexusnotify import FlushResult
from tests.support import drain, virtual

on_one_node_and_two = pytest.mark.parametrize("size", [1, 2])


async def overrun(cluster, nodes, count: int = 1):
    """A source that has turned its buffer over, and subscriptions that have read nothing."""
    gaps, receiver = [], cluster.receiver(nodes[::-1], buffer_bytes=1024)
    stalled = [await receiver.subscribe("e", on_gap=gaps.append) for _ in range(count)]
    source = cluster.source(nodes, hold=1, buffer_bytes=2**21)
    for _ in range(600):
        await source.publish("e", bytes(10_000))
    return source, stalled, gaps


@on_one_node_and_two
@virtual
async def test_those_that_caught_up_after_a_gap_are_counted_once(cluster, size) -> None:
    nodes = await cluster.nodes(size)
    await cluster.receiver(nodes[-1]).subscribe("e", id)
    source, stalled, gaps = await overrun(cluster, nodes, 2)
    await asyncio.gather(*(drain(one, 1) for one in stalled))
    assert len(gaps) >= 2
    assert await source.flush() == FlushResult(delivered=1, overrun=2)
    await source.publish("e")
    assert await source.close() == FlushResult(delivered=3, overrun=0)


@on_one_node_and_two
@virtual
async def test_one_that_left_before_it_reached_its_gap_is_counted(cluster, size) -> None:
    source, (stalled,), _ = await overrun(cluster, await cluster.nodes(size))
    await stalled.unsubscribe()
    await asyncio.sleep(1)
    assert await source.close() == FlushResult(delivered=0, overrun=1)


@on_one_node_and_two
@virtual
async def test_a_gap_that_one_flush_foretold_is_not_counted_by_the_next(cluster, size) -> None:
    source, (stalled,), gaps = await overrun(cluster, await cluster.nodes(size))
    assert await source.flush() == FlushResult(delivered=0, overrun=1)
    await drain(stalled, 1)
    assert gaps
    assert await source.flush() == FlushResult(delivered=1, overrun=0)


@virtual
async def test_the_count_outlasts_the_sources_node(cluster) -> None:
    nodes = await cluster.nodes(2)
    source, (stalled,), _ = await overrun(cluster, nodes)
    await drain(stalled, 1)
    await nodes[0].close()
    await source.publish("e")
    assert await source.close() == FlushResult(delivered=0, overrun=1)


@on_one_node_and_two
@virtual
async def test_a_slow_checkpoint_with_all_in_its_queue_is_not(cluster, size, tmp_path) -> None:
    nodes = await cluster.nodes(size)
    await cluster.receiver(nodes[-1]).subscribe("e", checkpoint=tmp_path / "place")
    source = cluster.source(nodes[0], hold=1)
    for _ in range(50):
        await source.publish("e")
        await asyncio.sleep(0.1)
    await asyncio.sleep(5)
    assert await source.close() == FlushResult(delivered=1, overrun=0)
