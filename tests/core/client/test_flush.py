"""`flush` and `close` of a source."""

import asyncio

import pytest

from nexusnotify import Closed, FlushResult, NodeUnreachable, Timeout
from nexusnotify.tasks import now
from tests.support import take, take_data, until, virtual

on_one_node_and_two = pytest.mark.parametrize("size", [1, 2])


async def behind(cluster, size: int, **options):
    """A source with 500 notifications out, and a subscription whose queue takes few of them."""
    nodes = await cluster.nodes(size)
    subscription = await cluster.receiver(nodes[-1], buffer_bytes=1024).subscribe("e")
    source = cluster.source(nodes[0], **options)
    for _ in range(500):
        await source.publish("e", bytes(1000))
    return source, subscription


async def test_flush_counts_subscriptions_and_each_then_has_everything(cluster) -> None:
    nodes = await cluster.nodes(3)
    source = cluster.source(nodes[0])
    await source.advertise("e")
    receivers = [cluster.receiver(node) for node in nodes]
    subscriptions = [await one.subscribe(p) for one in receivers for p in ("e", "*")]
    await receivers[1].subscribe("another")
    for number in range(3000):
        await source.publish("e", number)

    assert await source.flush() == FlushResult(delivered=6, overrun=0)

    for subscription in subscriptions:
        assert len(await subscription.receive_many(5000, timeout=0)) == 3000


async def test_flush_counts_a_subscription_that_had_yet_to_hear_of_the_source(
    cluster, ends
) -> None:
    receiver = cluster.receiver(ends[1])
    for number in range(30):
        subscription = await receiver.subscribe(f"e{number}")
        source = cluster.source(ends[0])
        await source.publish(f"e{number}", number)
        assert await source.flush() == FlushResult(delivered=1, overrun=0)
        assert (await subscription.receive(timeout=0)).data == number


async def test_flush_with_no_subscription_counts_none(cluster, node) -> None:
    source = cluster.source(node)
    assert await source.flush() == FlushResult(0, 0)
    await source.publish("e")
    assert await source.flush() == FlushResult(0, 0)


@on_one_node_and_two
@virtual
async def test_flush_does_not_count_a_subscription_that_has_ended(cluster, size) -> None:
    nodes = await cluster.nodes(size)
    receivers = [cluster.receiver(nodes[-1]) for _ in range(3)]
    subscriptions = [await receiver.subscribe("e") for receiver in receivers]
    source = cluster.source(nodes[0])
    await source.publish("e")
    assert await source.flush() == FlushResult(3, 0)
    await subscriptions[0].unsubscribe()
    await receivers[1].close()
    await source.publish("e")
    assert await source.flush() == FlushResult(1, 0)


@on_one_node_and_two
@virtual
async def test_flush_gives_up_on_a_stalled_subscription_after_hold(cluster, size) -> None:
    source, subscription = await behind(cluster, size, hold=2)
    began = now()
    assert await source.flush() == FlushResult(delivered=0, overrun=1)
    assert 2 <= now() - began < 2.5
    await take(subscription, 500)
    await asyncio.sleep(0.1)
    assert await source.flush() == FlushResult(delivered=1, overrun=0)


@on_one_node_and_two
@virtual
async def test_a_flush_that_times_out_can_be_made_again(cluster, size) -> None:
    source, subscription = await behind(cluster, size, hold=60)
    with pytest.raises(Timeout, match="500 notifications within 1 s"):
        await source.flush(timeout=1)
    result, _ = await asyncio.gather(source.flush(), take(subscription, 500))
    assert result == FlushResult(delivered=1, overrun=0)


@on_one_node_and_two
@virtual
async def test_a_close_that_times_out_leaves_the_log_for_the_receiver(cluster, size) -> None:
    source, subscription = await behind(cluster, size, hold=60)
    began = now()
    with pytest.raises(Timeout, match=r"\d+ of 500 notifications may not have arrived"):
        await source.close(timeout=1)
    assert now() - began < 1.1
    assert [one.seq for one in await take(subscription, 500)] == list(range(1, 501))


async def test_closing_flushes_and_a_second_close_repeats_the_result(cluster, ends) -> None:
    subscription = await cluster.receiver(ends[1]).subscribe("e")
    async with cluster.source(ends[0]) as source:
        await source.publish("e", "last words")
    assert (await subscription.receive(timeout=0)).data == "last words"
    assert await source.close() == FlushResult(delivered=1, overrun=0)
    assert not source.connected


async def test_a_closed_source_refuses_every_call(cluster, node) -> None:
    source = cluster.source(node)
    await source.publish("e")
    await source.close()
    for call in (source.publish, source.advertise, source.unadvertise, source.has_receivers):
        with pytest.raises(Closed):
            await call("e")
    with pytest.raises(Closed):
        await source.flush()


async def test_closing_raises_if_no_node_took_the_notifications(cluster, dead_url) -> None:
    source = cluster.source(dead_url, connect_timeout=0.1)
    await source.publish("e")
    await source.publish("e")
    with pytest.raises(NodeUnreachable, match="2 of 2 notifications"):
        await source.close()


async def test_closing_an_unused_source_needs_no_node(cluster, dead_url) -> None:
    assert await cluster.source(dead_url).close() == FlushResult(0, 0)


@virtual
async def test_a_failing_close_does_not_hide_the_exception_of_its_block(cluster, caplog) -> None:
    with pytest.raises(KeyError):
        async with cluster.source("memory://nowhere") as source:
            await source.publish("e")
            raise KeyError
    assert "1 of 1 notifications" in caplog.text


@virtual
async def test_closing_ends_a_publish_that_waits_for_room(cluster) -> None:
    source = cluster.source("memory://nowhere", buffer_bytes=1024)
    await source.publish("e", bytes(1000))
    waiting = asyncio.create_task(source.publish("e"))
    await asyncio.sleep(1)
    with pytest.raises(NodeUnreachable):
        await source.close(timeout=1)
    with pytest.raises(Closed):
        await waiting


@pytest.mark.parametrize("turns", range(6))
async def test_a_publish_that_races_with_close_is_refused_or_delivered(
    cluster, node, turns
) -> None:
    subscription = await cluster.receiver(node).subscribe("e")
    source = cluster.source(node)
    await source.publish("e", 0)
    closing = asyncio.create_task(source.close())
    accepted = [0]
    for _ in range(turns):
        await asyncio.sleep(0)
    with pytest.raises(Closed):
        for number in range(1, 1000):
            await source.publish("e", number)
            accepted.append(number)
            await asyncio.sleep(0)
    await closing
    assert await take_data(subscription, len(accepted)) == accepted


@pytest.mark.parametrize("turns", [1, 2, 5, 50])
@virtual
async def test_a_cancelled_close_still_lets_go_of_the_link(cluster, turns) -> None:
    source, _ = await behind(cluster, 1, hold=60)
    await until(lambda: source.connected)
    closing = asyncio.create_task(source.close())
    for _ in range(turns):
        await asyncio.sleep(0)
    closing.cancel()
    await asyncio.wait([closing])
    await until(lambda: not source.connected)
