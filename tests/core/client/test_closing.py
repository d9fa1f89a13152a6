"""Closing lets callbacks work off their queues, keeps to its time, and says what it dropped."""

import asyncio
import threading
import time

import pytest

from nexusnotify import Closed, NodeUnreachable, QoS, Timeout, sync
from nexusnotify.tasks import now
from nexusnotify.transport.memory import MemoryLink
from tests.support import until, virtual


async def filled(cluster, work_s, count=100, subscriptions=1, **options):
    """A receiver whose callbacks have `count` to do, and the list of what they have done."""
    node, done = await cluster.node(), []

    async def work(notification):
        await asyncio.sleep(work_s)
        done.append(notification.data)

    receiver, source = cluster.receiver(node), cluster.source(node)
    for _ in range(subscriptions):
        if "sql" in options:
            await receiver.query(callback=work, **options)
        else:
            await receiver.subscribe("e", work, **options)
    for number in range(count):
        await source.publish("e", {"n": number})
    await source.flush()
    return receiver, done


@pytest.mark.parametrize("options", [{}, {"sql": "SELECT n FROM 'e'"}], ids=["plain", "query"])
@virtual
async def test_callbacks_work_off_what_is_queued(cluster, caplog, options):
    receiver, done = await filled(cluster, 0.01, **options)
    assert await receiver.close() == 0
    assert done == [{"n": number} for number in range(100)]
    assert not caplog.records


@virtual
async def test_closing_does_not_close_the_windows_of_a_query(cluster):
    sql = "SELECT count(*) FROM 'e' GROUP BY TUMBLE(time, INTERVAL 3650 DAYS)"
    receiver, done = await filled(cluster, 0, sql=sql)
    assert (await receiver.close(), done) == (0, [])


@virtual
async def test_what_time_does_not_allow_is_counted(cluster, caplog):
    receiver, done = await filled(cluster, 0.07, subscriptions=2)
    began = now()
    dropped = await receiver.close(timeout=1)
    assert (len(done), dropped) == (26, 174)
    assert now() - began <= 1
    assert "dropped 174 notifications" in caplog.text


@virtual
async def test_a_checkpoint_keeps_what_time_does_not_allow(cluster, tmp_path):
    receiver, done = await filled(cluster, 0.07, checkpoint=tmp_path / "at")
    assert await receiver.close(timeout=1) == 0
    again = await cluster.receiver(cluster.members[0]).subscribe("e", checkpoint=tmp_path / "at")
    assert (await again.receive(5)).data == {"n": len(done)}


@virtual
async def test_an_exception_stops_the_callbacks_at_once_and_is_not_hidden(cluster, caplog):
    receiver, done = await filled(cluster, 0.01)
    with pytest.raises(ZeroDivisionError):
        async with receiver:
            _ = 1 / 0
    assert len(done) == 1
    assert "dropped 99 notifications" in caplog.text


@virtual
async def test_stuck_callbacks_are_waited_for_side_by_side(cluster):
    receiver, _ = await filled(cluster, 1000, count=2, subscriptions=3)
    began = now()
    assert await receiver.close() == 6
    assert now() - began == pytest.approx(5, abs=0.1)


@virtual
async def test_a_callback_may_close_its_own_receiver(cluster):
    node, results = await cluster.node(), []
    receiver, source = cluster.receiver(node), cluster.source(node)

    async def close(_):
        began = now()
        results.append((await receiver.close(), now() - began < 1))

    await receiver.subscribe("e", close)
    for number in range(3):
        await source.publish("e", number)
    assert await until(lambda: results) == [(2, True)]


@virtual
async def test_qos_callbacks_are_ended(cluster):
    receiver, states = cluster.receiver(await cluster.node()), []

    async def lost(_):
        states.append("running")
        try:
            await asyncio.sleep(1000)
        finally:
            states.append("ended")

    await receiver.subscribe("e", qos=QoS(max_silence=1), on_qos_lost=lost)
    await until(lambda: states)
    await receiver.close(timeout=0.2)
    assert states == ["running", "ended"]


@pytest.mark.parametrize("flushed", [False, True])
@virtual
async def test_close_keeps_to_its_timeout_against_a_frozen_node(cluster, monkeypatch, flushed):
    node = await cluster.node()
    source, receiver = cluster.source(node), cluster.receiver(node)
    await receiver.subscribe("e")
    await source.publish("e")
    await source.flush()
    monkeypatch.setattr(MemoryLink, "_receive", lambda *_: None)
    began = now()
    if flushed:
        await source.close(timeout=0.2)
    else:
        await source.publish("e")
        with pytest.raises(Timeout, match="1 of 2 notifications may not have arrived"):
            await source.close(timeout=0.2)
    await receiver.close(timeout=0.2)
    assert now() - began <= 0.4


@virtual
async def test_a_failed_local_advertisement_leaves_nothing_behind(cluster):
    source = cluster.source("memory://late", connect_timeout=1)
    with pytest.raises(NodeUnreachable):
        await source.advertise("e", local=True, area=(1, 1), units={"t": "degC"})
    await cluster.node(listen="memory://late")
    far = await cluster.node()
    subscription = await cluster.receiver(far).subscribe("e")
    await source.publish("e", 1, location=(50, 50))
    assert (await subscription.receive(5)).data == 1


@virtual
async def test_a_cancelled_local_advertisement_is_undone_at_the_node(cluster):
    near, far = await cluster.nodes(2)
    source = cluster.source(near)
    await source.advertise("other")
    attempt = asyncio.ensure_future(source.advertise("e", local=True))
    await asyncio.sleep(0)
    attempt.cancel()
    subscription = await cluster.receiver(far).subscribe("e")
    await source.publish("e", 1)
    assert (await subscription.receive(5)).data == 1


def test_blocking_callbacks_work_off_their_queues_too():
    done, stuck = [], threading.Event()

    def work(notification):
        time.sleep(0.001)
        done.append(notification.data)

    with sync.NotificationNode() as node, sync.NotificationSource(node) as source:
        with sync.NotificationReceiver(node) as receiver:
            receiver.subscribe("e", work)
            with receiver.subscribe("e", work):
                for number in range(100):
                    source.publish("e", number)
                source.flush()
        assert sorted(done) == sorted([*range(100)] * 2)
        receiver = sync.NotificationReceiver(node)
        for _ in range(3):
            receiver.subscribe("e", lambda _: stuck.wait(), start="retained")
        source.flush()
        assert receiver.close(timeout=0.5) == 300
        stuck.set()


@virtual
async def test_two_closes_of_a_receiver_give_one_true_count(cluster, caplog):
    receiver, done = await filled(cluster, 0.07)
    began = now()
    counts = await asyncio.gather(receiver.close(60), receiver.close(1))
    assert counts == [100 - len(done)] * 2 == [87, 87]
    assert now() - began <= 1
    assert len(caplog.records) == 1


@virtual
async def test_a_callback_that_is_cut_off_under_a_checkpoint_is_reported(cluster, caplog, tmp_path):
    receiver, _ = await filled(cluster, 60, count=1, checkpoint=tmp_path / "at")
    assert await receiver.close(1) == 0
    assert "its checkpoint will give that item again" in caplog.text


async def test_every_close_of_a_source_reports_the_loss(cluster, dead_url):
    source = cluster.source(dead_url)
    await source.publish("e")
    first = asyncio.create_task(source.close(0.5))
    await asyncio.sleep(0)
    with pytest.raises(Timeout, match=r"1 of 1 .* still closing"):
        await source.close(0)
    for closing in (first, source.close()):
        with pytest.raises(NodeUnreachable, match="1 of 1"):
            await closing


async def test_a_close_after_one_that_was_cancelled_reports_the_loss(cluster, dead_url):
    source = cluster.source(dead_url)
    await source.publish("e")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(source.close(), 0.01)
    with pytest.raises(Closed, match=r"1 of 1 .* interrupted"):
        await source.close()
