"""The observation's clock, and the order in which a detector gets positions."""

import asyncio
import random
from datetime import UTC, datetime

import pytest

from nexusnotify.spatial import Circle, Zones
from tests.observing.watching import IN, OUT, East, Echo, report, seconds, told
from tests.support import drain, take, virtual

YEAR_S = 365 * 24 * 3600


async def observing(cluster, detector, **options):
    node = await cluster.node()
    return await cluster.receiver(node).observe("bus", detector, **options), cluster.source(node)


@virtual
async def test_one_object_falls_silent_in_a_replay(cluster) -> None:
    observation, source = await observing(cluster, East())
    await report(source, "a", 0)
    for second in range(0, 200, 10):
        await report(source, "b", second)
    got = await drain(observation, 10)
    assert (told(got), seconds(got)) == (["enter a", "enter b", "gone a"], [0, 0, 60])


@pytest.mark.parametrize("closes", [False, True], ids=["open", "closed"])
@virtual
async def test_everything_falls_silent(cluster, closes) -> None:
    observation, source = await observing(cluster, East())
    await report(source, "a", 0)
    if closes:
        await source.close()
    assert told(await drain(observation, 59)) == ["enter a"]
    assert told(await drain(observation, 2)) == ["gone a"]


@virtual
async def test_time_without_a_node_is_not_silence(cluster) -> None:
    node = await cluster.node()
    urls = node.urls
    observation = await cluster.receiver(node).observe("bus", East(timeout=10))
    source = cluster.source(node)
    await report(source, "a", 0)
    await take(observation, 1)
    await node.close()
    cluster.members.clear()
    for second in range(1, 40):
        await asyncio.sleep(1)
        await report(source, "a", second)
    await report(source, "a", 40, OUT)
    await cluster.node(listen=urls)
    assert told(await drain(observation, 20)) == ["leave a"]


@pytest.mark.parametrize("count", [200, 3000], ids=["one batch", "many batches"])
@virtual
async def test_one_backlog_does_not_outrun_another_after_a_restart(
    cluster, tmp_path, count
) -> None:
    node = await cluster.node()
    receiver = cluster.receiver(node)
    sources = {key: cluster.source(node) for key in "ab"}
    async with await receiver.observe("bus", East(), checkpoint=tmp_path / "state") as observation:
        for key, source in sources.items():
            await report(source, key, 0)
        assert len(await drain(observation, 10)) == 2
    for key, source in sources.items():
        for second in range(count):
            await report(source, key, second)
    await asyncio.sleep(100)
    observation = await receiver.observe("bus", East(), checkpoint=tmp_path / "state")
    assert told(await drain(observation, 30)) == []
    assert sorted(told(await drain(observation, 40))) == ["gone a", "gone b"]


@pytest.mark.parametrize("lateness", [0, 5])
@pytest.mark.parametrize("pause_s", [0, 2])
@pytest.mark.parametrize(("first", "years"), [(False, 1), (False, 7000), (True, 7000)])
@virtual
async def test_one_absurd_time_harms_nothing(cluster, first, years, pause_s, lateness) -> None:
    observation, source = await observing(cluster, East(), lateness=lateness)
    if not first:
        await report(source, "a", 0)
        await report(source, "b", 0)
    await report(source, "b", years * YEAR_S)
    await asyncio.sleep(pause_s)
    await report(source, "a", 1)
    await report(source, "b", 2)
    await report(source, "b", 3, OUT)
    assert sorted(told(await drain(observation, 20))) == ["enter a", "enter b", "leave b"]
    assert told(await drain(observation, 60)) == ["gone a"]


@virtual
async def test_a_true_leap_is_followed(cluster) -> None:
    observation, source = await observing(cluster, Echo())
    times = [0, 7200, 7201, 90_000, 200_000, YEAR_S]
    for second, key in zip(times, "abaaab", strict=True):
        await report(source, key, second)
    assert seconds(await drain(observation, 5)) == times


@virtual
async def test_a_simulation_may_run_in_the_future(cluster) -> None:
    observation, source = await observing(cluster, East())
    for key, minute in [("a", 0), ("b", 0), ("b", 1), ("b", 2)]:
        time = datetime(2300, 1, 1, 0, minute, tzinfo=UTC)
        await source.publish("bus", key=key, time=time, location=IN)
    assert told(await drain(observation, 5)) == ["enter a", "enter b", "gone a"]


@pytest.mark.parametrize("closes", [False, True], ids=["silent", "closed"])
@virtual
async def test_lateness_makes_shuffled_arrival_equal_to_sorted(cluster, closes) -> None:
    rng = random.Random(1)
    rows = [(rng.choice("abcdefgh"), at, rng.choice([IN, OUT])) for at in range(0, 1500, 3)]
    results = []
    for lateness in (0, 100):
        observation, source = await observing(cluster, East(), lateness=lateness)
        for row in sorted(rows, key=lambda row: row[1] + rng.uniform(0, lateness)):
            await report(source, *row)
            await asyncio.sleep(rng.choice([0, 0, 0.01]))
        if closes:
            await source.close()
        got = await drain(observation, 5)
        results.append([one for one in zip(told(got), seconds(got), strict=True) if one[1] < 1498])
        assert not any(observation.skipped.values())
        await observation.unsubscribe()
    assert results[0] == results[1]
    assert any(what.startswith("gone") for what, _ in results[0])


@virtual
async def test_a_source_that_began_during_a_restart_is_waited_for(cluster, tmp_path) -> None:
    near, far = await cluster.node(), await cluster.node()
    receiver, old, other = cluster.receiver(near), cluster.source(far), cluster.source(near)
    async with await receiver.observe("bus", East(), checkpoint=tmp_path / "state") as observation:
        await report(old, "a", 0)
        await report(other, "b", 0)
        await take(observation, 2)
    await old.close()
    new = cluster.source(far)
    for second in range(1, 3000):
        await report(other, "b", second)
        await report(new, "a", second)
    await asyncio.sleep(5)
    observation = await receiver.observe("bus", East(), checkpoint=tmp_path / "state")
    assert told(await drain(observation, 30)) == []


@virtual
async def test_a_stale_position_from_another_source_does_not_stop_the_clock(cluster) -> None:
    node = await cluster.node()
    observation = await cluster.receiver(node).observe("bus", East())
    await report(cluster.source(node), "a", 0)
    await asyncio.sleep(10)
    await report(cluster.source(node), "b", -YEAR_S, OUT)
    assert told(await drain(observation, 49)) == ["enter a"]
    assert told(await drain(observation, 15)) == ["gone a"]


@virtual
async def test_an_object_of_an_old_file_does_not_end_at_the_time_of_live_ones(cluster) -> None:
    observation, source = await observing(cluster, Zones({"yard": Circle(IN, 100)}))
    for _ in range(2):
        await source.publish("bus", key="live", location=OUT)
        await asyncio.sleep(1)
    for second in (0, 10):
        await report(source, "old", second)
    await asyncio.sleep(3)
    await observation.finish()
    enter, leave = [one async for one in observation]
    assert (leave.time - enter.time).total_seconds() == pytest.approx(10, abs=10)
