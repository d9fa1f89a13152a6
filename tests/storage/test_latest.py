"""The latest value of each event and key, wherever it came from."""

import asyncio
import random

import pytest

from nexusnotify import Incomplete, InvalidArgument
from nexusnotify.limits import KIB, MIB
from tests.storage.disks import at, latest, publish
from tests.support import Transcript, take, take_data, until

NEAR = {"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]]]}
ON_DISK = pytest.mark.parametrize("settings", [{}, {"data_dir": None}], ids=["disk", "memory"])


@ON_DISK
async def test_it_agrees_with_a_plain_table(cluster, disks, settings):
    nodes, rng, table = [await disks.start(one, **settings) for one in "ab"], random.Random(1), {}
    sources = [cluster.source(nodes[number % 2]) for number in range(4)]
    times = rng.sample(range(100_000), 20_000)
    for number, time in enumerate(times):
        name = f"bus/{rng.randrange(3)}", rng.choice([None, *map(str, range(300))])
        place = rng.choice([None, (rng.uniform(0, 2), rng.uniform(0, 2))])
        source = sources[number // 700 % 4]
        await source.publish(name[0], {"n": number}, key=name[1], time=at(time), location=place)
        table[name] = max(table.get(name, (-1,)), (time, number, place))
    await asyncio.gather(
        *(one.close() for one in sources[:2]), *(one.flush() for one in sources[2:])
    )
    for options, wants in [
        ({}, lambda *_: True),
        ({"key": "7"}, lambda name, *_: name[1] == "7"),
        ({"area": NEAR}, lambda _, __, place: place and max(place) <= 1),
        ({"area": NEAR, "relation": "disjoint"}, lambda _, __, place: place and max(place) > 1),
        ({"where": "n < 9000"}, lambda _, number, __: number < 9000),
    ]:
        found = await cluster.receiver(nodes[0]).latest("bus/*", **options)
        expected = {name: n for name, (_, n, place) in table.items() if wants(name, n, place)}
        assert {(one.event, one.key): one.data["n"] for one in found} == expected
        assert len(found) == len(expected) > 0


@pytest.mark.parametrize("gently", [False, True])
async def test_values_outlast_restarts_with_all_that_they_have(cluster, disks, gently):
    node = await disks.start()
    options = {"key": "k", "time": at(5), "location": (1.5, 2.5), "headers": {"h": "v"}}
    source = await publish(node, "a", [{"t": 1}], **options)
    await publish(node, "a", ["older"], key="k", time=at(4))
    (one,) = await cluster.receiver(await disks.restart(gently=gently)).latest("a")
    assert (one.data, one.source, one.seq, one.time) == ({"t": 1}, source, 1, at(5))
    assert (one.location["coordinates"][0], one.headers) == (1.5, {"h": "v"})


@ON_DISK
async def test_of_two_with_one_time_the_later_wins(cluster, disks, settings):
    node = await disks.start(**settings)
    await publish(node, "a", [1, 2], time=at(0))
    await publish(node, "a", [3, 4], time=at(0))
    assert await latest(cluster.receiver(node), "a") == {None: 4}


async def test_unadvertise_drops_a_sources_values_at_every_node_for_good(cluster, disks):
    first, second = await disks.start(), await disks.start("b")
    source, receiver = cluster.source(first), cluster.receiver(second)
    await source.publish("a", 1, key="own")
    await source.flush()
    await publish(first, "a", [2], key="other")
    await disks.crash()
    await source.flush()
    await source.unadvertise("a")
    await disks.start()

    async def has_gone():
        return await latest(receiver, "a") == {"other": 2}

    await until(has_gone)
    await disks.restart("b", gently=True)
    assert await has_gone()


@pytest.mark.parametrize("returns_to", ["a", "b"])
async def test_unadvertise_with_no_node_drops_the_values_later(cluster, disks, returns_to):
    first, _ = await disks.start(), await disks.start("b")
    source = cluster.source(first, buffer_bytes=4 * KIB)
    await source.publish("a", 1, key="dropped")
    for number in range(500):
        await source.publish("b", number, key="kept")
    await source.flush()
    await disks.crash("b")
    await disks.crash("a")
    await source.unadvertise("a")
    await disks.start(returns_to)
    await source.flush()
    receiver = cluster.receiver(await disks.start("b" if returns_to == "a" else "a"))

    async def has_gone():
        return await latest(receiver, "*") == {"kept": 499}

    await until(has_gone)


@ON_DISK
async def test_a_source_brings_the_values_that_its_log_has_lost(cluster, disks, settings):
    first = await disks.start(data_dir=None)
    second = await disks.start("b", **settings)
    source = cluster.source(first, buffer_bytes=4 * KIB)
    await source.publish("a", "old", key="rare")
    for number in range(500):
        await source.publish("a", number, key="often")
    await source.flush()
    await disks.crash()
    assert await latest(cluster.receiver(second), "a") == {"rare": "old", "often": 499}


async def test_a_node_that_cannot_be_reached_is_an_error_with_what_was_found(
    cluster, disks, monkeypatch
):
    monkeypatch.setattr("nexusnotify.node.recall._RETURN_S", 0.3)
    first, second = await disks.start(), await disks.start("b")
    await publish(first, "bus/1", ["there"])
    await publish(second, "bus/2", ["here"])
    await publish(second, "door", ["open"])
    url = first.urls[0]
    await disks.crash()
    for _ in range(2):  # it is remembered across a restart
        receiver = cluster.receiver(disks.nodes["b"])
        with pytest.raises(Incomplete, match=url) as caught:
            await receiver.latest("bus/*")
        assert [one.data for one in caught.value.found] == ["here"]
        assert await latest(receiver, "door") == {None: "open"}
        await disks.restart("b", gently=True)
    await disks.start()
    assert len(await receiver.latest("bus/*")) == 2


async def test_an_expired_value_is_none_and_hides_earlier_ones(cluster, disks):
    first, second = await disks.start(), await disks.start("b")
    await publish(first, "a", ["earlier"])
    await publish(second, "a", ["brief"], lifetime=0.001)
    await asyncio.sleep(0.02)
    assert await cluster.receiver(first).latest("a") == []


async def test_local_values_stay_at_their_node(cluster, disks):
    source = cluster.source(await disks.start())
    other = await disks.start("b")
    await source.advertise("a/own", local=True)
    await source.publish("a/own", 1)
    await source.publish("a/shared", 2)
    await source.close()
    node = await disks.restart()
    for place, data in [(node, [1, 2]), (other, [2])]:
        receiver = cluster.receiver(place)
        assert [one.data for one in await receiver.latest("a/*")] == data
        assert [one.data async for one in receiver.history("a/*")] == data


async def test_past_its_limit_the_table_says_what_it_lacks(cluster, disks):
    node = await disks.start(memory_bytes=MIB)
    source, receiver = cluster.source(node), cluster.receiver(node)
    for number in range(2000):
        await source.publish("a", number, key=str(number))
        if number % 20 == 0:
            await source.flush()
    await source.publish("b", 1)
    await source.flush()
    assert await latest(receiver, "a", key="1999") == {"1999": 1999}
    assert await latest(receiver, "b") == {None: 1}
    for options in ({}, {"key": "0"}):
        with pytest.raises(Incomplete, match="raise its memory_bytes"):
            await receiver.latest("a", **options)


async def test_an_answer_larger_than_a_frame_comes_whole(cluster, disks):
    first, second = await disks.start(), await disks.start("b")
    source = cluster.source(first)
    for number in range(12):
        await source.publish("a", bytes(MIB), key=f"{number:02}")
    await source.close()
    assert list(await latest(cluster.receiver(second), "a")) == [f"{n:02}" for n in range(12)]


@ON_DISK
async def test_start_last_begins_with_the_same_values_and_resumes_among_them(
    cluster, disks, settings
):
    nodes = [await disks.start(one, **settings) for one in "ab"]
    live = cluster.source(nodes[0])
    for number in range(6):
        await live.publish("a", f"old {number}", key=str(number))
    await live.flush()
    for number in range(3):
        await publish(nodes[number % 2], "a", [f"new {number}"], key=str(number))
    receiver, got, start = cluster.receiver(nodes[1]), [], "last"
    expected = await latest(receiver, "a")
    for _ in expected:
        tap = await Transcript.of(receiver, "a", start=start)
        got += await take(tap.subscription, 1)
        await tap.subscription.unsubscribe()
        start = tap.subscription.cursor
        assert tap.gaps == []
    assert {one.key: one.data for one in got} == expected
    await live.publish("a", "later")
    assert await take_data(await receiver.subscribe("a", start=start), 1) == ["later"]


async def test_a_key_must_be_text(cluster):
    with pytest.raises(InvalidArgument, match="key is 7"):
        await cluster.receiver("tcp://127.0.0.1:1").latest("a", key=7)
