"""What a source that has ended costs its node, and that all of it is given back."""

import asyncio
import gc
import tracemalloc
import weakref

import pytest

from nexusnotify import NotificationSource
from tests.support import virtual


async def publish_once(node, event="job/done") -> None:
    async with NotificationSource(node.urls) as source:
        await source.publish(event, 1)


@pytest.mark.parametrize("count", [1, 2], ids=["one node", "two nodes"])
@virtual
async def test_a_record_is_freed_without_the_collector(cluster, count) -> None:
    """The command `node` leaves a large heap out of collections, so a cycle would stay for good."""
    nodes = await cluster.nodes(count)
    await cluster.receiver(nodes[-1]).subscribe("job/*", lambda _: None)
    await publish_once(nodes[0])
    await asyncio.sleep(1)
    gc.collect()
    [record] = map(weakref.ref, nodes[0]._core.sources.records.values())
    gc.disable()
    try:
        await asyncio.sleep(700)
        assert record() is None
    finally:
        gc.enable()


@virtual
async def test_a_record_counts_for_about_what_it_takes(cluster) -> None:
    node = await cluster.node()
    await cluster.receiver(node).subscribe("job/*", lambda _: None)
    await publish_once(node)
    tracemalloc.start()
    try:
        for number in range(200):
            await publish_once(node, f"job/{number % 2 and number}")
        await asyncio.sleep(10)
        gc.collect()
        taken_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert taken_bytes < 1.5 * node.status()["memory"]["used_bytes"]
