"""Nothing is lost at the start of a subscription or a source, and neither side needs a sleep."""

import asyncio

import pytest

from nexusnotify import Notification
from tests.support import PATIENCE_S, take_data, virtual

TRIES = 1000
AT_A_TIME = 8


@pytest.mark.parametrize("advertised", [False, True], ids=["subscribe first", "advertise first"])
async def test_subscribing_and_at_once_publishing_elsewhere_misses_nothing(
    cluster, advertised
) -> None:
    # With more than five nodes, the two ends are often not among an event's replicas.
    *_, here, there = await cluster.nodes(7)
    source, receiver, gaps = cluster.source(here), cluster.receiver(there), []
    numbers = iter(range(TRIES))

    async def keep_trying() -> None:
        for number in numbers:
            event = f"try/{number}"
            if advertised:
                await source.advertise(event)
            async with await receiver.subscribe(event, on_gap=gaps.append) as subscription:
                await source.publish(event, number)
                assert (await subscription.receive(PATIENCE_S)).data == number

    async with asyncio.TaskGroup() as group:
        for _ in range(AT_A_TIME):
            group.create_task(keep_trying())
    assert not gaps


@pytest.mark.parametrize("pattern", ["try{}/e", "try{}/*", "*/e"])
async def test_a_source_that_publishes_once_and_closes_is_heard(cluster, ends, pattern) -> None:
    receiver = cluster.receiver(ends[1])
    for number in range(30):
        async with await receiver.subscribe(pattern.format(number)) as subscription:
            async with cluster.source(ends[0]) as source:
                await source.publish(f"try{number}/e", number)
            while (data := (await subscription.receive(PATIENCE_S)).data) < number:
                pass  # a subscription may start slightly early
            assert data == number


async def test_subscribing_in_mid_stream_misses_nothing_published_afterwards(cluster, ends) -> None:
    source, receiver = cluster.source(ends[0]), cluster.receiver(ends[1])
    published = 0

    async def publish() -> None:
        nonlocal published
        while True:
            await source.publish("e")
            published += 1
            await asyncio.sleep(0)

    publishing = asyncio.create_task(publish())
    for _ in range(100):
        async with await receiver.subscribe("e") as subscription:
            before = published
            assert (await subscription.receive(PATIENCE_S)).seq <= before + 1
    publishing.cancel()


async def test_a_subscription_made_the_moment_its_node_has_started_misses_nothing(cluster) -> None:
    source = cluster.source(await cluster.node())
    for number in range(10):
        subscription = await cluster.receiver(await cluster.node()).subscribe(f"try/{number}")
        await source.publish(f"try/{number}", number)
        assert await take_data(subscription, 1) == [number]


async def test_a_first_burst_larger_than_the_buffer_waits_for_the_watcher(cluster, ends) -> None:
    gaps = []
    subscription = await cluster.receiver(ends[1]).subscribe("e/*", on_gap=gaps.append)
    source = cluster.source(ends[0], buffer_bytes=2048)
    for number in range(600):
        await source.publish(f"e/{number // 200}", number)
    assert await take_data(subscription, 600) == list(range(600))
    assert not gaps


@pytest.mark.parametrize("size", [1, 2])
@virtual
async def test_what_was_published_long_before_is_not_delivered(cluster, size) -> None:
    nodes = await cluster.nodes(size)
    source = cluster.source(nodes[0])
    await source.publish("e", "old")
    await asyncio.sleep(10)
    subscription = await cluster.receiver(nodes[-1]).subscribe("e")
    await source.publish("e", "new")
    assert await take_data(subscription, 1) == ["new"]


@pytest.mark.parametrize("size", [1, 2])
@virtual
async def test_a_source_that_closed_earlier_yields_neither_data_nor_a_gap(cluster, size) -> None:
    nodes = await cluster.nodes(size, retention=20)
    async with cluster.source(nodes[0], buffer_bytes=1024) as source:
        for _ in range(100):
            await source.publish("e", bytes(100))
    await asyncio.sleep(5)
    heard: list[Notification] = []
    await cluster.receiver(nodes[-1]).subscribe("e", heard.append, on_gap=heard.append)
    await asyncio.sleep(60)
    assert heard == []
