"""Subscriptions that call the application."""

import asyncio
import contextvars

import pytest

from nexusnotify import Gap, InvalidArgument, QoS
from tests.support import drain, until, virtual


async def publish(source, count: int) -> None:
    for number in range(1, count + 1):
        await source.publish("e", number)
    await source.flush()


async def test_callbacks_run_one_at_a_time_even_for_several_sources(cluster, node) -> None:
    trace = []

    async def callback(_) -> None:
        trace.append("in")
        await asyncio.sleep(0)
        trace.append("out")

    await cluster.receiver(node).subscribe("e", callback)
    await asyncio.gather(*(publish(cluster.source(node), 50) for _ in range(2)))
    await until(lambda: len(trace) == 200)
    assert trace == ["in", "out"] * 100


@pytest.mark.parametrize("error", [ValueError, asyncio.CancelledError, StopAsyncIteration])
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_callback_that_raises_is_logged_and_the_next_arrives(
    cluster, node, error_log, error, is_async
) -> None:
    heard = []

    def plain(notification) -> None:
        if notification.data == 3:
            raise error("the third")
        heard.append(notification.data)

    async def awaited(notification) -> None:
        plain(notification)

    await cluster.receiver(node).subscribe("e", awaited if is_async else plain)
    source = cluster.source(node)
    await publish(source, 4)
    await until(lambda: heard == [1, 2, 4])
    (record,) = error_log.claim("the third")
    assert f"{source.id}-3" in record.getMessage()


@virtual
async def test_a_callback_that_takes_three_leases_loses_nothing(cluster) -> None:
    here, there = await cluster.nodes(2, lease=1)
    heard = []

    async def callback(notification) -> None:
        heard.append(notification.data)
        await asyncio.sleep(3 if notification.data == 1 else 0)

    await cluster.receiver(there, buffer_bytes=1024).subscribe("e", callback)
    await publish(cluster.source(here, hold=0.5), 10_000)
    await until(lambda: len(heard) == 10_000)
    assert heard == list(range(1, 10_001))


@virtual
async def test_on_gap_is_called_in_stream_order_and_may_raise(cluster, error_log) -> None:
    node, heard, go = await cluster.node(), [], asyncio.Event()

    async def callback(notification) -> None:
        heard.append(notification.seq)
        await go.wait()

    def on_gap(gap: Gap) -> None:
        heard.extend(range(gap.first, gap.last + 1))
        raise ValueError("in on_gap")

    await cluster.receiver(node, buffer_bytes=1024).subscribe("e", callback, on_gap=on_gap)
    await publish(cluster.source(node, buffer_bytes=1024, hold=0.5), 500)
    go.set()
    await until(lambda: heard[-1] == 500)
    assert heard == list(range(1, 501))
    assert len(error_log.claim("in on_gap")) == 1


@pytest.mark.parametrize("how", ["unsubscribe", "close"])
@virtual
async def test_a_callback_can_end_its_own_subscription(cluster, how) -> None:
    node, heard = await cluster.node(), []
    receiver = cluster.receiver(node)

    async def callback(notification) -> None:
        if notification.data == 2:
            await (receiver.close() if how == "close" else subscription.unsubscribe())
        heard.append(notification.data)

    subscription = await receiver.subscribe("e", callback)
    await publish(cluster.source(node), 5)
    await asyncio.sleep(10)
    assert heard == [1, 2]


@pytest.mark.parametrize(("takes_s", "expected"), [(2, [1]), (10_000, [])])
@virtual
async def test_unsubscribe_waits_for_a_running_callback_but_not_for_ever(
    cluster, takes_s, expected
) -> None:
    node, finished = await cluster.node(), []

    async def callback(notification) -> None:
        await asyncio.sleep(takes_s)
        finished.append(notification.data)

    subscription = await cluster.receiver(node).subscribe("e", callback)
    await publish(cluster.source(node), 3)
    await asyncio.sleep(1)
    await subscription.unsubscribe()
    assert finished == expected


async def test_a_callback_can_publish(cluster, node) -> None:
    source, heard = cluster.source(node), []

    async def count_down(notification) -> None:
        heard.append(notification.data)
        if notification.data:
            await source.publish("e", notification.data - 1)
            await source.flush()

    await cluster.receiver(node).subscribe("e", count_down)
    await source.publish("e", 3)
    await until(lambda: heard == [3, 2, 1, 0])


async def test_a_subscription_with_a_callback_cannot_be_read(cluster, node) -> None:
    subscription = await cluster.receiver(node).subscribe("e", lambda _: None)
    with pytest.raises(InvalidArgument, match="has a callback"):
        await subscription.receive(timeout=0)


async def test_a_gap_of_unknown_sources_is_logged_without_numbers(cluster, node, caplog):
    subscription = await cluster.receiver(node).subscribe("e")
    subscription._consumer._warn(Gap("", "", 1, None, "lost"))
    assert caplog.messages == [
        "<Subscription e> may have missed notifications of unknown sources (lost)"
    ]


@pytest.mark.parametrize("options", [{}, {"qos": QoS(max_silence=60)}], ids=["direct", "queued"])
@virtual
async def test_plain_callbacks_keep_their_contexts(cluster, options) -> None:
    node, heard = await cluster.node(), []
    receiver, owner = cluster.receiver(node), contextvars.ContextVar("owner")

    def callback(notification) -> None:
        heard.append((owner.get(), notification.data))

    for number in range(20):
        owner.set(number)
        await receiver.subscribe("e", callback, **options)
    await asyncio.sleep(1)
    await publish(cluster.source(node), 3)
    await until(lambda: len(heard) == 60)
    assert sorted(heard, key=lambda one: one[0]) == [(n, d) for n in range(20) for d in (1, 2, 3)]


@virtual
async def test_what_a_plain_callback_returns_is_awaited_before_its_next_call(cluster) -> None:
    node, heard, others = await cluster.node(), [], []
    receiver, source = cluster.receiver(node), cluster.source(node)

    async def slowly(number: int) -> None:
        await asyncio.sleep(5)
        heard.append(number)

    await receiver.subscribe("e", lambda n: slowly(n.data) if n.data % 2 else heard.append(n.data))
    await receiver.subscribe("e", others.append)
    for number in range(6):
        await asyncio.sleep(0.5)
        await source.publish("e", number)
    await source.flush()
    await until(lambda: len(others) == 6)
    assert heard == [0]
    assert await receiver.close(60) == 0
    assert heard == list(range(6))


@virtual
async def test_a_plain_callback_may_return_the_closing_of_its_receiver(cluster, caplog) -> None:
    node, heard = await cluster.node(), []
    receiver = cluster.receiver(node)
    await receiver.subscribe("e", lambda n: heard.append(n.data) or receiver.close())
    await asyncio.sleep(1)
    await publish(cluster.source(node), 1)
    await asyncio.sleep(1)
    assert (heard, receiver.connected, caplog.messages) == ([1], False, [])


@virtual
async def test_a_cursor_read_in_a_callback_resumes_straight_after_it(cluster) -> None:
    """The rows and ends of several sources come in one frame, for one who catches up."""
    node, cursors, subscriptions = await cluster.node(), [], []
    receiver = cluster.receiver(node)
    for first in range(0, 12, 3):
        async with cluster.source(node) as source:
            for number in range(first, first + 3):
                await source.publish("e", number)

    def callback(_) -> None:
        cursors.append(subscriptions[0].cursor)

    subscriptions.append(await receiver.subscribe("e", callback, start="retained"))
    await until(lambda: len(cursors) == 12)
    await publish(cluster.source(node), 3)
    await until(lambda: len(cursors) == 15)
    for handed, cursor in enumerate(cursors, 1):
        rest = await drain(await receiver.subscribe("e", start=cursor), 1)
        assert [one.data for one in rest] == [*range(12), 1, 2, 3][handed:]


@pytest.mark.parametrize("is_async", [False, True])
@virtual
async def test_a_callback_may_raise_what_is_no_exception(cluster, error_log, is_async) -> None:
    class Odd(BaseException):
        pass

    def callback(notification) -> None:
        heard.append(notification.data)
        if notification.data == 1:
            raise Odd

    async def awaited(notification) -> None:
        callback(notification)

    node, heard = await cluster.node(), []
    await cluster.receiver(node).subscribe("e", awaited if is_async else callback)
    await publish(cluster.source(node), 3)
    await until(lambda: heard == [1, 2, 3])
    assert len(error_log.claim("a callback of")) == 1
