"""Relays over real sockets."""

import asyncio

import pytest

from nexusnotify import FlushResult, InvalidArgument, NotificationNode
from tests.support import acquainted, take_data


async def test_a_burst_reaches_every_node_through_relays(cluster) -> None:
    home, *others = await cluster.nodes(6, max_fanout=2)
    subscriptions = [await cluster.receiver(node).subscribe("e") for node in others]
    source = cluster.source(home)
    await source.advertise("e")
    for number in range(3000):
        await source.publish("e", number)

    assert await source.flush() == FlushResult(delivered=5, overrun=0)
    taken = await asyncio.gather(*(take_data(one, 3000) for one in subscriptions))
    assert taken == [list(range(3000))] * 5
    assert sum(node.status()["totals"]["forwarded"] for node in others) > 0


async def test_a_node_that_only_joins_never_relays(cluster) -> None:
    home = await cluster.node(max_fanout=1)
    guests = [await cluster.node(listen=()) for _ in range(3)]
    await acquainted([home, *guests])
    subscriptions = [await cluster.receiver(node).subscribe("e") for node in guests]
    source = cluster.source(home)
    await source.publish("e", 1)

    assert [await take_data(one, 1) for one in subscriptions] == [[1]] * 3
    assert [node.status()["totals"]["forwarded"] for node in (home, *guests)] == [3, 0, 0, 0]


@pytest.mark.parametrize("max_fanout", [0, 10_001, 2.0, True])
def test_a_fanout_out_of_range_is_refused(max_fanout) -> None:
    with pytest.raises(InvalidArgument, match=r"max_fanout is .* from 1 to 10,000"):
        NotificationNode(max_fanout=max_fanout)
