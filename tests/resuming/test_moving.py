"""Moving and dying must not win anyone more than one `hold`, and delay must show as latency."""

import asyncio
from asyncio import sleep

import pytest

from nexusnotify import NotificationReceiver, QoS, Timeout
from nexusnotify_tools.sim.world import urls_of
from tests.scenarios.simulated import simulated
from tests.support import Transcript, virtual


@virtual
async def test_a_slow_reader_that_keeps_moving_is_overrun_all_the_same(cluster) -> None:
    nodes = await cluster.nodes(2)
    receiver = cluster.receiver(nodes[1], buffer_bytes=4096)
    await receiver.subscribe("e", lambda _: sleep(0.1), on_gap=lambda _: None)
    source = cluster.source(nodes[0], buffer_bytes=4096, hold=3)
    await source.advertise("e")
    published = 0

    async def publish() -> None:
        nonlocal published
        for published in range(1, 1001):  # noqa: B007
            await source.publish("e", bytes(100))

    publishing = asyncio.create_task(publish())
    for turn in range(6):
        await sleep(1)
        client = receiver._connection if turn % 2 else source._publisher.connection
        client.channel.abort("a flapping link")
    assert published == 1000
    await publishing


@virtual
async def test_a_dead_watcher_holds_a_source_once_and_not_for_each_new_event(cluster) -> None:
    nodes = await cluster.nodes(2)
    receiver = cluster.receiver(nodes[1])
    await receiver.subscribe([f"e/{number}" for number in range(4)], lambda _: None)
    await nodes[1]._crash()
    source, clock = (
        cluster.source(nodes[0], buffer_bytes=1024, hold=2),
        asyncio.get_running_loop().time,
    )
    began = clock()
    for number in range(200):
        await source.publish(f"e/{number // 50}", bytes(100))
    assert 1 < clock() - began < 2.5


@virtual
async def test_gaps_that_follow_each_other_are_one(cluster) -> None:
    node = await cluster.node()
    seen = await Transcript.of(cluster.receiver(node), "e")
    inbox, source = seen.subscription._consumer.inbox, cluster.source(node)
    await source.publish("e")
    await source.flush()
    for first, last, reason in ((2, 4, "overrun"), (5, 9, "overrun"), (10, 11, "expired")):
        inbox.add_gap(bytes.fromhex(source.id), first - 1, last, reason, (0, 0))
    for _ in range(11):
        await source.publish("e")
    await seen.read_to(12)
    assert [(gap.first, gap.last) for gap in seen.gaps] == [(2, 9), (10, 11)]


@simulated
async def test_delay_on_the_way_is_latency_although_no_two_clocks_agree(world, faults):
    await world.start_nodes(2)
    process, told = world.new_process("watcher"), []
    receiver = process.run(lambda: NotificationReceiver(urls_of("n2")))
    options = {
        "qos": QoS(max_latency=0.2),
        "on_qos_lost": told.append,
        "on_qos_restored": told.append,
    }
    await process.call(receiver.subscribe("lab/*", lambda _: None, **options))
    world.writer("n1", "lab/door").stream(1, 0.05)
    await sleep(5)
    assert told == []
    with faults.delay("s1", 0.3):
        await sleep(20)
        assert [reason[:29] for reason in told] == ["latency: a notification of so"]
    await sleep(5)
    assert told[1:] == ["latency: notifications are on time again"]
    await process.call(receiver.close())


@pytest.mark.parametrize("at", [0, 1], ids=["same node", "other node"])
@virtual
async def test_a_new_source_waits_for_a_receiver_that_has_just_vanished(cluster, at) -> None:
    nodes = await cluster.nodes(2)
    receiver = cluster.receiver(nodes[at])
    seen = await Transcript.of(receiver, "e")
    receiver._connection._task.cancel()  # as if its link had broken, and it were slow to notice
    await sleep(1)
    source = cluster.source(nodes[0], buffer_bytes=1024)

    async def publish() -> None:
        for _ in range(100):
            await source.publish("e", bytes(100))

    publishing = asyncio.create_task(publish())
    await sleep(2)
    receiver._connection.check()
    await seen.read_to(100)
    await publishing
    assert seen.seqs == list(range(1, 101))


@virtual
async def test_an_event_that_is_only_advertised_does_not_prolong_a_failover(cluster) -> None:
    nodes, clock = await cluster.nodes(3), asyncio.get_running_loop().time
    await sleep(10)
    await cluster.receiver(nodes[0]).subscribe("e/*", lambda _: None)
    source = cluster.source(nodes[0], buffer_bytes=1024)
    await source.advertise("e/quiet")
    await source.publish("e/busy")
    await source.flush()
    await nodes[0]._crash()
    began = clock()
    for _ in range(100):
        await source.publish("e/busy", bytes(100))
    assert clock() - began < 1


@virtual
async def test_what_is_retained_of_a_lost_source_ends_in_an_open_gap(cluster) -> None:
    node = await cluster.node()
    source = cluster.source(node)
    await source.publish("e")
    await source.flush()
    await source._publisher.connection.pause()
    await sleep(20)
    for start, expected in (("retained", [(2, None)]), ("now", [])):
        seen = await Transcript.of(cluster.receiver(node), "e", start=start)
        with pytest.raises(Timeout):
            while True:
                await seen.subscription.receive(10)
        assert [(gap.first, gap.last) for gap in seen.gaps] == expected
