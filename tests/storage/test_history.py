"""History, and subscriptions that start at a time."""

import asyncio
import random
from datetime import datetime, timedelta

import pytest

from nexusnotify import InvalidArgument, NotificationSource
from nexusnotify.limits import KIB, MIB
from tests.storage.disks import at, history, publish
from tests.storage.test_latest import NEAR, ON_DISK
from tests.support import Transcript, take_data, until


@pytest.mark.parametrize("restarts", [0, 1])
async def test_it_agrees_with_a_plain_list(cluster, disks, restarts):
    nodes = [await disks.start(one, disk_bytes=8 * MIB) for one in "ab"]
    sources, rng, rows = [cluster.source(one) for one in nodes], random.Random(2), []
    for number in range(20_000):
        row = f"bus/{rng.randrange(40)}", str(rng.randrange(500)), number + rng.randrange(-300, 300)
        place = rng.uniform(0, 2), 0.5
        source = sources[number // 900 % 2]
        await source.publish(row[0], {"n": number}, key=row[1], time=at(row[2]), location=place)
        rows.append((number, *row, place[0]))
    for source in sources:
        await source.close()
    for _ in range(restarts):
        nodes = [await disks.restart(one) for one in "ab"]
    receiver = cluster.receiver(nodes[0])
    for pattern, options, wants in [
        ("**", {}, lambda *_: True),
        ("bus/7", {}, lambda _, event, *__: event == "bus/7"),
        ("bus/*", {"key": "7"}, lambda _, __, key, *___: key == "7"),
        ("bus/*", {"since": at(5000), "until": at(5100)}, lambda *row: 5000 <= row[3] < 5100),
        (
            "bus/*",
            {"since": at(19_000), "area": NEAR},
            lambda *row: row[3] >= 19_000 and row[4] <= 1,
        ),
        ("bus/*", {"where": "n = 12345"}, lambda number, *_: number == 12345),
    ]:
        data, gaps = await history(receiver, pattern, **options)
        assert (sorted(one["n"] for one in data), gaps) == ([r[0] for r in rows if wants(*r)], [])


@ON_DISK
async def test_it_is_in_the_order_of_publishing_across_nodes(cluster, disks, settings):
    nodes = [await disks.start(one, **settings) for one in "ab"]
    for number in range(4):
        await publish(nodes[number % 2], "a", [number])
    receiver = cluster.receiver(nodes[0])
    assert await history(receiver, "a", since=timedelta(hours=1)) == ([0, 1, 2, 3], [])
    assert await history(receiver, "a", until=timedelta(hours=1)) == ([], [])


async def test_memory_reports_what_it_has_evicted_of_that_time(cluster, disks):
    node = await disks.start(data_dir=None)
    source, receiver = cluster.source(node, buffer_bytes=8 * KIB), cluster.receiver(node)
    for number in range(1000):
        await source.publish("a", number)
    await source.flush()
    data, gaps = await history(receiver, "a", since=timedelta(hours=1))
    assert (data, gaps) == (list(range(data[0], 1000)), ["overrun"])
    assert await history(receiver, "a", since=datetime.now().astimezone() + timedelta(1)) == (
        [],
        [],
    )


async def test_evicted_rows_of_an_earlier_time_are_no_gap(cluster, disks):
    async with NotificationSource((await disks.start(disk_bytes=2 * MIB)).urls) as source:
        for number in range(3000):
            await source.publish("a", [number, bytes(2000)], time=at(number))
            if number % 100 == 0:
                await source.flush()
    receiver = cluster.receiver(await disks.restart(gently=True))
    data, gaps = await history(receiver, "a", since=at(2900))
    assert ([one for one, _ in data], gaps) == (list(range(2900, 3000)), [])
    assert (await history(receiver, "a", since=at(100)))[1] == ["overrun"]


async def test_a_node_that_is_down_is_a_gap(cluster, disks, monkeypatch):
    monkeypatch.setattr("nexusnotify.node.recall._RETURN_S", 0.3)
    for name in "ab":
        await publish(await disks.start(name), "a", [name])
    await disks.crash()
    receiver = cluster.receiver(disks.nodes["b"])
    assert await history(receiver, "a") == (["b"], ["lost"])
    tap = await Transcript.of(receiver, "a", start=timedelta(hours=1))
    assert (await take_data(tap.subscription, 1), len(tap.gaps)) == (["b"], 1)


@pytest.mark.parametrize("reader_at", ["a", "b"])
@pytest.mark.parametrize("settings", [{}, {"data_dir": None}], ids=["disk", "memory"])
async def test_a_subscription_starts_at_a_time_and_then_takes_all(
    cluster, disks, settings, reader_at
):
    node = await disks.start(**settings)
    await disks.start("b")
    source = cluster.source(node)
    for time in (1, 20, 2, 30, 3, 40):
        await source.publish("a", time, time=at(time))
        await source.flush()
    if not settings:
        await disks.restart()
    receiver = cluster.receiver(disks.nodes[reader_at])
    await source.flush()

    await asyncio.sleep(0.4)  # for what was published at about the instant of subscribing passes
    tap = await Transcript.of(receiver, "a", start=at(10))
    assert await take_data(tap.subscription, 1) == [20]
    await tap.subscription.unsubscribe()
    await source.publish("a", 4, time=at(4))
    resumed = await Transcript.of(receiver, "a", start=tap.subscription.cursor)
    assert await take_data(resumed.subscription, 3) == [30, 40, 4]
    assert tap.gaps == resumed.gaps == []


@pytest.mark.parametrize("reader_at", ["a", "b"])
async def test_an_earlier_time_is_left_out_although_it_has_only_just_been_published(
    cluster, disks, reader_at
):
    source = cluster.source(await disks.start())
    await disks.start("b")
    receiver = cluster.receiver(disks.nodes[reader_at])
    await receiver.latest("a")
    for time in (1, 20):
        await source.publish("a", time, time=at(time))
    await source.flush()
    assert await take_data(await receiver.subscribe("a", start=at(10)), 1) == [20]


async def test_a_cursor_is_doubted_once_a_node_with_no_disk_has_dropped_a_source(cluster, disks):
    node, brief = await disks.start(), await disks.start("b", data_dir=None, retention=0.2)
    receiver, cursors = cluster.receiver(node), {}
    for event in ("a", "other"):
        async with await receiver.subscribe(event) as one:
            cursors[event] = one.cursor
    await publish(brief, "a", [1])

    async def is_doubted():
        return await history(receiver, "a") == ([], ["expired"]) and not brief._core.sources.records

    await until(is_doubted)
    for event, gaps in [("a", 1), ("other", 0)]:
        tap = await Transcript.of(receiver, event, start=cursors[event])
        await publish(node, event, [2])
        assert (await take_data(tap.subscription, 1), len(tap.gaps)) == ([2], gaps)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"since": at(0).replace(tzinfo=None)}, "naive"),
        ({"since": "1h"}, "aware datetime"),
        ({"until": timedelta(hours=-1)}, "not negative"),
        ({"since": at(1), "until": at(0)}, "swap them"),
    ],
)
async def test_wrong_times_are_refused_at_once(cluster, options, message):
    with pytest.raises(InvalidArgument, match=message):
        cluster.receiver("tcp://127.0.0.1:1").history("a", **options)
