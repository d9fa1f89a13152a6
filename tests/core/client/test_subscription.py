"""Reading a subscription, and ending it."""

import asyncio
import contextlib

import pytest

from nexusnotify import Closed, InvalidArgument, InvalidEvent, NexusNotifyError, Timeout
from nexusnotify.tasks import now
from tests.support import PATIENCE_S, take, take_data, until, virtual


async def test_a_list_of_patterns_gives_their_union(cluster, ends) -> None:
    subscription = await cluster.receiver(ends[1]).subscribe(["a/*/c", "b/**", "d"])
    source = cluster.source(ends[0])
    for event in ("a/c", "a/b/c", "a//c", "a/b/b/c", "b", "bb", "b/c/d", "d/e", "d"):
        await source.publish(event)
    got = [one.event for one in await take(subscription, 5)]
    assert got == ["a/b/c", "a//c", "b", "b/c/d", "d"]


async def test_the_most_and_longest_patterns_fit_one_subscription(cluster, ends) -> None:
    patterns = [f"{number:04}".ljust(1024, "x") for number in range(1000)]
    subscription = await cluster.receiver(ends[1]).subscribe(patterns)
    await cluster.source(ends[0]).publish(patterns[-1], "found")
    assert await take_data(subscription, 1) == ["found"]


async def test_a_wrong_subscription_is_refused_before_any_node_is_dialled(cluster) -> None:
    receiver = cluster.receiver("memory://nowhere")
    for pattern in ("", "a/**/b", [], ["a", 1], None, b"a", [str(n) for n in range(1001)]):
        with pytest.raises(InvalidEvent):
            await receiver.subscribe(pattern)
    with pytest.raises(InvalidArgument, match="list"):
        await receiver.subscribe("a", "b")


@virtual
async def test_a_timeout_is_a_timeout_error_and_the_subscription_goes_on(cluster) -> None:
    node = await cluster.node()
    subscription = await cluster.receiver(node).subscribe("door/*")
    began = now()
    with pytest.raises(TimeoutError, match=r"door/\*.*2 s") as timeout:
        await subscription.receive(timeout=2)
    assert now() - began == pytest.approx(2)
    assert isinstance(timeout.value, NexusNotifyError)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(subscription), 1)
    await cluster.source(node).publish("door/1", "late")
    assert (await anext(subscription)).data == "late"


async def test_polling_with_no_timeout_lets_notifications_in(cluster, node) -> None:
    subscription = await cluster.receiver(node).subscribe("e")
    await cluster.source(node).publish("e", "polled")
    deadline, got = now() + PATIENCE_S, None
    while got is None and now() < deadline:
        with contextlib.suppress(Timeout):
            got = await subscription.receive(timeout=0)
    assert got.data == "polled"


async def test_receive_many_returns_what_is_queued_up_to_its_maximum(cluster, node) -> None:
    subscription = await cluster.receiver(node).subscribe("e")
    source = cluster.source(node)
    for number in range(500):
        await source.publish("e", number)
    await source.flush()
    parts = [await subscription.receive_many(size) for size in (1, 300, 1000)]
    assert list(map(len, parts)) == [1, 300, 199]
    assert [one.data for part in parts for one in part] == list(range(500))
    with pytest.raises(InvalidArgument, match="max is 0"):
        await subscription.receive_many(0)


@pytest.mark.parametrize("call", ["receive", "receive_many", "__anext__"])
async def test_cancelling_a_read_at_any_moment_loses_nothing(cluster, node, call) -> None:
    subscription = await cluster.receiver(node).subscribe("e")
    source, got, cancelled = cluster.source(node), [], 0
    for number in range(100):
        reading = asyncio.ensure_future(getattr(subscription, call)())
        await source.publish("e", number)
        for _ in range(number % 12):
            await asyncio.sleep(0)
        reading.cancel()
        await asyncio.wait([reading])
        if reading.cancelled():
            cancelled += 1
        else:
            got += reading.result() if call == "receive_many" else [reading.result()]
        got += await take(subscription, number + 1 - len(got))
    assert cancelled
    assert [one.data for one in got] == list(range(100))


@virtual
async def test_a_read_that_is_cancelled_inside_on_gap_does_not_lose_the_gap(cluster) -> None:
    node, gaps = await cluster.node(), []

    async def record(gap) -> None:
        await asyncio.sleep(2)
        gaps.append(gap)

    receiver = cluster.receiver(node, buffer_bytes=1024)
    subscription = await receiver.subscribe("e", on_gap=record)
    source = cluster.source(node, buffer_bytes=1024, hold=0.1)
    for _ in range(100):
        await source.publish("e", bytes(100))
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(1):
            async for _ in subscription:
                pass
    while (await subscription.receive(10)).seq < 100:
        pass
    assert len(gaps) == 1


async def test_tasks_that_share_a_subscription_each_get_different_ones(cluster, node) -> None:
    subscription = await cluster.receiver(node).subscribe("e")
    readers = [asyncio.create_task(subscription.receive(PATIENCE_S)) for _ in range(20)]
    source = cluster.source(node)
    for number in range(20):
        await source.publish("e", number)
        if number % 3 == 0:
            await source.flush()
    assert sorted(one.data for one in await asyncio.gather(*readers)) == list(range(20))


@pytest.mark.parametrize("how", ["unsubscribe", "close"])
@virtual
async def test_ending_a_subscription_ends_iteration_and_fails_a_receive(cluster, how) -> None:
    node = await cluster.node()
    receiver = cluster.receiver(node)
    subscription = await receiver.subscribe("e")
    iterating = asyncio.ensure_future(anext(subscription, "ended"))
    receiving = asyncio.create_task(subscription.receive())
    await asyncio.sleep(1)

    await (receiver.close() if how == "close" else subscription.unsubscribe())

    assert await iterating == "ended"
    with pytest.raises(Closed):
        await receiving
    await subscription.unsubscribe()
    await until(lambda: node.status()["subscriptions"] == 0)


async def test_unsubscribing_leaves_an_equal_subscription_running(cluster, ends) -> None:
    receiver, source = cluster.receiver(ends[1]), cluster.source(ends[0])
    staying = await receiver.subscribe("e")
    async with await receiver.subscribe("e") as leaving:
        await source.publish("e", 1)
        await source.flush()
    await source.publish("e", 2)
    assert await take_data(staying, 2) == [1, 2]
    with pytest.raises(Closed):
        await leaving.receive()


@pytest.mark.parametrize("how", ["cancel", "close"])
@virtual
async def test_interrupting_subscribe_at_any_moment_leaves_nothing(cluster, how) -> None:
    node, _ = await cluster.nodes(2)
    for turns in range(40):
        receiver = cluster.receiver(node)
        subscribing = asyncio.create_task(receiver.subscribe("e", lambda _: None))
        for _ in range(turns):
            await asyncio.sleep(0)
        if how == "close":
            await receiver.close()
        elif not subscribing.cancel():
            await subscribing.result().unsubscribe()
        (outcome,) = await asyncio.gather(subscribing, return_exceptions=True)
        assert isinstance(outcome, Closed) or not isinstance(outcome, Exception)
        await until(lambda: node.status()["subscriptions"] == 0)
    await until(lambda: node.status()["register"]["watched"] == 0)


async def test_a_closed_receiver_refuses_to_subscribe(cluster, node) -> None:
    async with cluster.receiver(node) as receiver:
        await receiver.subscribe("e")
    assert not receiver.connected
    with pytest.raises(Closed):
        await receiver.subscribe("e")
