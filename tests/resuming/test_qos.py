"""Required and offered quality of service, and lifetimes."""

import asyncio
import queue

import pytest

from nexusnotify import Gap, InvalidArgument, QoS, sync
from tests.support import PATIENCE_S, Transcript, take, virtual

BOTH_PATHS = pytest.mark.parametrize("at", [0, 1], ids=["same node", "other node"])


async def watched(receiver, pattern, callback=None, start="now", **required):
    """Return the subscription, and a list that gets ("lost" or "restored", the kind) pairs."""
    told = []
    subscription = await receiver.subscribe(
        pattern,
        callback,
        start=start,
        qos=QoS(**required),
        on_qos_lost=lambda reason: told.append(("lost", reason.partition(":")[0])),
        on_qos_restored=lambda reason: told.append(("restored", reason.partition(":")[0])),
    )
    return subscription, told


@virtual
async def test_silence_is_reported_once_and_so_is_its_end(cluster) -> None:
    node = await cluster.node()
    source = cluster.source(node)
    _, told = await watched(cluster.receiver(node), "e", max_silence=1)
    for _ in range(5):
        await source.publish("e")
        await asyncio.sleep(0.9)
    assert told == []
    await asyncio.sleep(60)
    assert told == [("lost", "silence")]
    await source.publish("e")
    await asyncio.sleep(1.1)
    assert told == [("lost", "silence"), ("restored", "silence"), ("lost", "silence")]


@BOTH_PATHS
@virtual
async def test_time_in_the_queue_is_latency(cluster, at) -> None:
    nodes = await cluster.nodes(2)
    source = cluster.source(nodes[0])
    subscription, told = await watched(cluster.receiver(nodes[at]), "e", max_latency=0.05)
    for wait_ms, expected in ((40, 0), (60, 1), (10, 1), (70, 1), (10, 1), (10, 1), (10, 2)):
        await source.publish("e")
        await asyncio.sleep(wait_ms / 1000)
        await subscription.receive()
        await asyncio.sleep(0.3)
        assert told == [("lost", "latency"), ("restored", "latency")][:expected]


@virtual
async def test_what_is_replayed_is_not_late(cluster) -> None:
    node = await cluster.node()
    await cluster.source(node).publish("e")
    await asyncio.sleep(10)
    subscription, told = await watched(cluster.receiver(node), "e", start="retained", max_latency=1)
    await take(subscription, 1)
    await asyncio.sleep(1)
    assert told == []


@BOTH_PATHS
@virtual
async def test_an_offer_that_cannot_meet_the_requirement_is_reported(cluster, at) -> None:
    nodes = await cluster.nodes(2)
    source = cluster.source(nodes[0])
    await source.advertise("e/good", qos=QoS(max_latency=1))
    await source.advertise("e/open")
    await source.advertise("unrelated", qos=QoS(max_latency=9))
    _, told = await watched(cluster.receiver(nodes[at]), "e/*", max_latency=1)
    steps = (
        (source.advertise("e/weak", qos=QoS(max_latency=2)), "lost"),
        (source.advertise("e/weak", qos=QoS(max_latency=0.5)), "restored"),
        (source.advertise("e/weak", qos=QoS(max_latency=2)), "lost"),
        (source.unadvertise("e/weak"), "restored"),
        (source.advertise("e/weak", qos=QoS(max_latency=2)), "lost"),
        (source.close(), "restored"),
    )
    for step, change in steps:
        await asyncio.sleep(1)
        assert told == []
        await step
        await asyncio.sleep(1)
        assert told.pop() == (change, "offer")


@virtual
async def test_an_offer_moves_with_its_source_without_a_second_report(cluster) -> None:
    nodes = await cluster.nodes(3)
    source = cluster.source(nodes[0], name="slow")
    await source.publish("e/other")
    await source.advertise("e/weak", qos=QoS(max_silence=6000))
    _, told = await watched(cluster.receiver(nodes[1]), "e/*", max_silence=600)
    await asyncio.sleep(2)
    await nodes[0]._crash()
    await asyncio.sleep(30)
    assert told == [("lost", "offer")]
    _, later = await watched(cluster.receiver(nodes[2]), "e/*", max_silence=600)
    await asyncio.sleep(1)
    assert later == [("lost", "offer")]


@BOTH_PATHS
@virtual
async def test_what_outlives_its_lifetime_is_a_gap_in_its_place(cluster, at) -> None:
    nodes = await cluster.nodes(2)
    source = cluster.source(nodes[0])
    seen = await Transcript.of(cluster.receiver(nodes[at]), "e")
    for lifetime in (None, 1, 1, 1, 100, 1, None):
        await source.publish("e", lifetime=lifetime)
        await asyncio.sleep(0.01 if lifetime == 1 else 0)
    await asyncio.sleep(2)
    await seen.read_to(7)
    ranges = [(one.first, one.last) if isinstance(one, Gap) else one.seq for one in seen.items]
    assert ranges == [1, (2, 4), 5, (6, 6), 7]
    assert all(gap.reason.startswith("expired") for gap in seen.gaps)


@virtual
async def test_a_lifetime_is_checked_for_each_notification_of_a_batch(cluster) -> None:
    node = await cluster.node()
    source, seen = cluster.source(node), await Transcript.of(cluster.receiver(node), "e")
    for lifetime in (1, 1, None):
        await source.publish("e", lifetime=lifetime)
    assert (await seen.subscription.receive(5)).seq == 1
    await asyncio.sleep(2)
    assert (await seen.subscription.receive(5)).seq == 3
    assert [(gap.first, gap.last) for gap in seen.gaps] == [(2, 2)]


async def test_wrong_requirements_are_refused(cluster, node) -> None:
    for seconds in (0, -1, float("nan"), "1"):
        with pytest.raises(InvalidArgument, match="max_latency"):
            QoS(max_latency=seconds)
        with pytest.raises(InvalidArgument, match="lifetime"):
            await cluster.source(node).publish("e", lifetime=seconds)
    with pytest.raises(InvalidArgument, match="give QoS"):
        await cluster.receiver(node).subscribe("e", qos={"max_latency": 1})


def test_a_blocking_programs_callback_may_call_back_in() -> None:
    told = queue.Queue()
    with (
        sync.NotificationNode() as node,
        sync.NotificationSource(node) as source,
        sync.NotificationReceiver(node) as receiver,
    ):
        required = QoS(max_silence=0.01)
        receiver.subscribe(
            "e", qos=required, on_qos_lost=lambda why: told.put((why, source.flush()))
        )
        assert told.get(timeout=PATIENCE_S)[0] == "silence: nothing has arrived for 0.01 s"


@virtual
async def test_slow_work_within_one_batch_is_latency(cluster) -> None:
    node = await cluster.node()
    source = cluster.source(node)
    subscription, told = await watched(cluster.receiver(node), "e", max_latency=1)
    for _ in range(5):
        await source.publish("e")
    for _ in range(5):
        await subscription.receive()
        await asyncio.sleep(0.5)
    assert told == [("lost", "latency")]
