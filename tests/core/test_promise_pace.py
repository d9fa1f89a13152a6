"""Receivers pace a source but cannot stop it, and whatever they miss lies in a gap."""

import asyncio
import logging

import pytest

from nexusnotify import BufferFull, FlushResult, Notification, Timeout
from nexusnotify.limits import KIB
from nexusnotify.tasks import now
from tests.support import PATIENCE_S, Transcript, take, virtual

SMALL = 16 * KIB
PAYLOAD = bytes(200)

on_one_node_and_two = pytest.mark.parametrize("size", [1, 2])


async def publish(source, count: int, event: str = "e", data: bytes = PAYLOAD) -> None:
    for _ in range(count):
        await source.publish(event, data)


async def fill(source) -> int:
    """Publish until the buffer stays full, and return how many it took."""
    for count in range(10_000):
        try:
            await source.publish("e", PAYLOAD, timeout=0.1)
        except BufferFull:
            return count
    raise AssertionError("the source was never held up")


async def test_a_stalled_receiver_gets_an_exact_gap_and_the_others_everything(cluster) -> None:
    here, there, elsewhere = await cluster.nodes(3)
    stalled = await Transcript.of(cluster.receiver(there, buffer_bytes=SMALL), "e")
    others = [await Transcript.of(cluster.receiver(at), "e") for at in (here, there, elsewhere)]
    source = cluster.source(here, name="door", buffer_bytes=SMALL, hold=0.5)

    async with asyncio.timeout(PATIENCE_S):
        await asyncio.gather(publish(source, 2000), *(one.read_to(2000) for one in others))
        assert await source.close() == FlushResult(delivered=3, overrun=1)
    await stalled.read_to(2000)

    for other in others:
        assert other.seqs == other.accounted() == list(range(1, 2001))
    (gap,) = stalled.gaps
    assert (gap.source, gap.source_name) == (source.id, "door")
    assert "overrun" in gap.reason
    assert stalled.accounted() == list(range(1, 2001))
    assert len(stalled.seqs) * len(PAYLOAD) < 3 * SMALL


@on_one_node_and_two
@virtual
async def test_a_stalled_receiver_holds_the_source_for_hold_and_only_once(cluster, size) -> None:
    nodes = await cluster.nodes(size)
    await cluster.receiver(nodes[-1], buffer_bytes=SMALL).subscribe("e")
    source = cluster.source(nodes[0], buffer_bytes=SMALL, hold=2)
    began = now()
    await publish(source, 3000)
    assert 2 <= now() - began < 2.5


@on_one_node_and_two
@pytest.mark.parametrize(
    ("per_second", "size_bytes", "count"), [(1200, 20, 4000), (40, 32 * KIB, 120)]
)
@virtual
async def test_a_receiver_above_either_rate_paces_the_source_and_misses_nothing(
    cluster, size, per_second, size_bytes, count
) -> None:
    nodes = await cluster.nodes(size)
    buffer_bytes = max(SMALL, 4 * size_bytes)
    heard = []

    async def consume(notification: Notification) -> None:
        heard.append(notification.seq)
        await asyncio.sleep(1 / per_second)

    receiver = cluster.receiver(nodes[-1], buffer_bytes=buffer_bytes)
    await receiver.subscribe("e", consume, on_gap=heard.append)
    source = cluster.source(nodes[0], buffer_bytes=buffer_bytes, hold=1)
    await publish(source, count, data=bytes(size_bytes))
    assert await source.flush() == FlushResult(delivered=1, overrun=0)
    await asyncio.sleep(5)
    assert heard == list(range(1, count + 1))


@on_one_node_and_two
@pytest.mark.parametrize("per_second", [5, 100, 800])
@virtual
async def test_a_receiver_below_both_rates_is_overrun(cluster, size, per_second) -> None:
    nodes = await cluster.nodes(size)
    receiver = cluster.receiver(nodes[-1], buffer_bytes=SMALL)
    await receiver.subscribe("e", lambda _: asyncio.sleep(1 / per_second))
    source = cluster.source(nodes[0], buffer_bytes=SMALL, hold=1)
    began = now()
    await publish(source, 5000)
    assert now() - began < 2.5


@on_one_node_and_two
@virtual
async def test_a_receiver_that_has_caught_up_holds_the_source_again(cluster, size) -> None:
    nodes = await cluster.nodes(size)
    reader = await Transcript.of(cluster.receiver(nodes[-1], buffer_bytes=SMALL), "e")
    source = cluster.source(nodes[0], buffer_bytes=SMALL, hold=1)
    await publish(source, 1000)
    await reader.read_to(1000)
    await asyncio.sleep(1)

    await asyncio.gather(publish(source, 1000), reader.read_to(2000))

    assert len(reader.gaps) == 1
    assert reader.seqs[-1000:] == list(range(1001, 2001))
    await fill(source)


@on_one_node_and_two
@virtual
async def test_a_slow_receiver_misses_nothing_that_fits_the_sources_buffer(cluster, size) -> None:
    nodes = await cluster.nodes(size)
    reader = await Transcript.of(cluster.receiver(nodes[-1], buffer_bytes=SMALL), "e")
    source = cluster.source(nodes[0], hold=1)
    began = now()
    await publish(source, 5000)
    assert now() == began
    assert await source.close() == FlushResult(delivered=0, overrun=1)
    await asyncio.sleep(60)
    await reader.read_to(5000)
    assert reader.seqs == list(range(1, 5001))


@on_one_node_and_two
@virtual
async def test_a_publish_that_raises_buffer_full_published_nothing(cluster, size) -> None:
    nodes = await cluster.nodes(size)
    reader = await Transcript.of(cluster.receiver(nodes[-1], buffer_bytes=SMALL), "e")
    source = cluster.source(nodes[0], buffer_bytes=SMALL, hold=60)
    count = await fill(source)
    assert count * len(PAYLOAD) < 2.5 * SMALL

    began = now()
    with pytest.raises(BufferFull, match=r"16 KiB.*3 s.*drop_oldest") as refusal:
        await source.publish("e", bytes(1000), timeout=3)
    assert now() - began == pytest.approx(3)
    assert isinstance(refusal.value, TimeoutError)

    await asyncio.gather(source.publish("e", "next"), reader.read_to(count + 1))
    assert [one.data for one in reader.items] == [*[PAYLOAD] * count, "next"]


@on_one_node_and_two
@pytest.mark.parametrize("options", [{"hold": 0}, {"when_full": "drop_oldest"}], ids=str)
@virtual
async def test_a_source_that_never_waits_leaves_gaps_instead(cluster, size, options) -> None:
    nodes = await cluster.nodes(size)
    reader = await Transcript.of(cluster.receiver(nodes[-1], buffer_bytes=SMALL), "e")
    source = cluster.source(nodes[0], buffer_bytes=SMALL, **options)
    began = now()
    await publish(source, 3000)
    assert now() == began
    await reader.read_to(3000)
    assert reader.gaps
    assert reader.accounted() == list(range(1, 3001))


async def test_what_is_dropped_before_any_node_is_up_is_reported_as_a_gap(cluster) -> None:
    there = await cluster.node(listen="memory://0")
    reader = await Transcript.of(cluster.receiver(there), "e")
    source = cluster.source("memory://late", buffer_bytes=SMALL, when_full="drop_oldest")
    await publish(source, 1000)
    await cluster.node(listen="memory://late")
    await reader.read_to(1000)
    assert reader.gaps[0].first == 1
    assert reader.accounted() == list(range(1, 1001))


@on_one_node_and_two
@virtual
async def test_a_full_subscription_does_not_hold_up_another_on_its_link(cluster, size) -> None:
    nodes = await cluster.nodes(size)
    receiver = cluster.receiver(nodes[-1], buffer_bytes=SMALL)
    await receiver.subscribe("e")
    other = await receiver.subscribe("other")
    await fill(cluster.source(nodes[0], buffer_bytes=SMALL, hold=60))
    await publish(cluster.source(nodes[0]), 1000, "other")
    began = now()
    await take(other, 1000)
    assert now() - began < 0.1


@on_one_node_and_two
@virtual
async def test_turning_over_other_events_is_no_gap_for_a_quiet_subscription(cluster, size) -> None:
    nodes = await cluster.nodes(size)
    quiet = await Transcript.of(cluster.receiver(nodes[-1]), "rare")
    source = cluster.source(nodes[0], buffer_bytes=SMALL, hold=1)
    await source.publish("rare")
    began = now()
    await publish(source, 2000)
    await source.publish("rare")
    await quiet.read_to(2002)
    assert (quiet.seqs, quiet.gaps) == ([1, 2002], [])
    assert now() - began < 0.1


@on_one_node_and_two
@pytest.mark.parametrize("how", ["unsubscribe", "close"])
@virtual
async def test_a_receiver_that_leaves_releases_the_source_at_once(cluster, size, how) -> None:
    nodes = await cluster.nodes(size)
    receiver = cluster.receiver(nodes[-1], buffer_bytes=SMALL)
    subscription = await receiver.subscribe("e")
    source = cluster.source(nodes[0], buffer_bytes=SMALL, hold=60)
    await fill(source)
    await (receiver.close() if how == "close" else subscription.unsubscribe())
    began = now()
    await publish(source, 1000)
    assert now() - began < 0.1


@on_one_node_and_two
@virtual
async def test_a_log_that_expires_unread_becomes_a_gap(cluster, size) -> None:
    nodes = await cluster.nodes(size, retention=5)
    reader = await Transcript.of(cluster.receiver(nodes[-1], buffer_bytes=SMALL), "e")
    async with cluster.source(nodes[0], hold=1) as source:
        await publish(source, 2000)
    await asyncio.sleep(30)
    with pytest.raises(Timeout):
        await reader.read_to(2000)
    assert reader.gaps[-1].last == 2000
    assert reader.accounted() == list(range(1, 2001))


@virtual
async def test_without_on_gap_a_gap_is_a_logged_warning(cluster, caplog) -> None:
    node = await cluster.node()
    subscription = await cluster.receiver(node, buffer_bytes=SMALL).subscribe("e")
    await publish(cluster.source(node, name="door", buffer_bytes=SMALL, hold=1), 1000)
    seqs = []
    async for notification in subscription:
        seqs.append(notification.seq)
        if notification.seq == 1000:
            break
    missed = sorted(set(range(1, 1001)) - set(seqs))
    (record,) = caplog.records
    assert record.levelno == logging.WARNING
    assert f"{missed[0]} to {missed[-1]} of source door" in record.getMessage()


@virtual
async def test_unsubscribing_during_a_callback_does_not_break_the_link(cluster, caplog) -> None:
    (node,) = await cluster.nodes(1)
    source = cluster.source(node)
    subscription = await cluster.receiver(node).subscribe("e", lambda _: asyncio.sleep(2))
    await publish(source, 5)
    await asyncio.sleep(0.1)
    leaving = asyncio.create_task(subscription.unsubscribe())
    await asyncio.sleep(0.1)
    cursor = subscription.cursor
    await publish(source, 5)
    await leaving
    assert subscription.cursor == cursor
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
