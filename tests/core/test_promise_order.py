"""Once, and in order."""

import asyncio
import random

from tests.support import Transcript, take, take_data, virtual


async def test_order_holds_across_the_events_of_one_source(cluster, ends) -> None:
    subscription = await cluster.receiver(ends[1]).subscribe(["door/*", "window/**"])
    source = cluster.source(ends[0])
    events = random.Random(1).choices(["door/a", "door/b", "window", "window/a/b", "roof"], k=5000)
    for number, event in enumerate(events, 1):
        await source.publish(event, number)
    wanted = [(number, event) for number, event in enumerate(events, 1) if event != "roof"]

    got = await take(subscription, len(wanted))

    assert [(one.seq, one.event) for one in got] == wanted
    assert all(one.data == one.seq for one in got)


async def test_overlapping_patterns_deliver_once(cluster, ends) -> None:
    subscription = await cluster.receiver(ends[1]).subscribe(["a/b", "a/*", "*/b", "**", "a/b"])
    source = cluster.source(ends[0])
    for number in range(3):
        await source.publish("a/b", number)
        await source.flush()
    assert [one.data for one in await subscription.receive_many()] == [0, 1, 2]


async def test_two_sources_of_one_event_both_reach_a_receiver_on_a_third_node(cluster) -> None:
    first, second, third = await cluster.nodes(3)
    sources = [cluster.source(first, name="one"), cluster.source(second, name="two")]
    await sources[0].advertise("door")
    subscription = await cluster.receiver(third).subscribe("door")

    async def publish(source) -> None:
        for number in range(2000):
            await source.publish("door", number)

    await asyncio.gather(*map(publish, sources))
    got = await take(subscription, 4000)

    for source, name in zip(sources, ["one", "two"], strict=True):
        own = [one for one in got if one.source == source.id]
        assert [(one.seq, one.data) for one in own] == [(n + 1, n) for n in range(2000)]
        assert {one.source_name for one in own} == {name}


async def test_tasks_that_share_a_source_with_a_full_buffer_keep_their_order(cluster, ends) -> None:
    subscription = await cluster.receiver(ends[1], buffer_bytes=4096).subscribe("e")
    source = cluster.source(ends[0], buffer_bytes=4096, hold=60)

    async def publish(task: int) -> None:
        for number in range(100):
            await source.publish("e", [task, number, bytes(task * 150)])

    got, *_ = await asyncio.gather(take(subscription, 500), *map(publish, range(5)))

    assert [one.seq for one in got] == list(range(1, 501))
    for task in range(5):
        assert [one.data[1] for one in got if one.data[0] == task] == list(range(100))


async def test_a_wider_subscription_at_the_same_node_disturbs_no_earlier_one(cluster, ends) -> None:
    receiver, source = cluster.receiver(ends[1]), cluster.source(ends[0])
    narrow = await receiver.subscribe("e/0")
    for number in range(100):
        await source.publish(f"e/{number % 2}", number)
    wide = await Transcript.of(receiver, "e/*")
    for number in range(100, 200):
        await source.publish(f"e/{number % 2}", number)

    await wide.read_to(200)

    assert await take_data(narrow, 100) == list(range(0, 200, 2))
    assert wide.seqs == list(range(min(wide.seqs[0], 101), 201))
    assert not wide.gaps


@virtual
async def test_nothing_is_repeated_while_leases_and_retention_run_out(cluster) -> None:
    here, there = await cluster.nodes(2, lease=1, retention=3)
    heard = []
    await cluster.receiver(there).subscribe("e", heard.append, on_gap=heard.append)
    source = cluster.source(here)
    for number, pause_s in enumerate([0, 0.5, 1, 2, 4, 8, 20]):
        await source.publish("e", number)
        await asyncio.sleep(pause_s)
    await source.close()
    await asyncio.sleep(20)
    assert [getattr(one, "data", one) for one in heard] == list(range(7))
