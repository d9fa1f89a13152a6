"""Positions that come out of order give the results of the right order, or say that they do not."""

import asyncio
import random
from datetime import UTC, datetime, timedelta

import pytest

from nexusnotify.spatial import (
    AllOf,
    AnyOf,
    Crossing,
    Meeting,
    Occupancy,
    Proximity,
    Speed,
    Zones,
    trails,
)
from tests.observing.watching import East, Echo, report, seconds, told
from tests.spatial.walks import FLOOR, rectangle, wander
from tests.support import drain, virtual
from tests.surface.stored import DETECTORS

YARD = rectangle(1, 1, 2, 2)
WEST, INSIDE = (0.5, 1.5), (1.5, 1.5)
FENCES = {"box": rectangle(2, 2, 12, 12), "strip": rectangle(10, 0, 14, 20)}
MAKERS = {
    **{name: DETECTORS[name] for name in ("Zones", "Crossing", "Occupancy", "Meeting", "AnyOf")},
    "plain zones": lambda: Zones(FENCES, crs=FLOOR),
    "steady zones": lambda: Zones(FENCES, margin=1, dwell=3, crs=FLOOR),
    "plain crossing": lambda: Crossing([(10, -1), (10, 21)], crs=FLOOR),
    "plain occupancy": lambda: Occupancy(FENCES, 11, crs=FLOOR),
    "proximity": lambda: Proximity(4, crs=FLOOR),
    "all of": lambda: AllOf(Zones(FENCES, crs=FLOOR), Speed(above=0.3, crs=FLOOR)),
}


async def observing(cluster, detector, **options):
    node, gaps = await cluster.node(), []
    receiver = cluster.receiver(node)
    observation = await receiver.observe("bus", detector, on_gap=gaps.append, **options)
    await asyncio.sleep(1)
    return observation, cluster.source(node), gaps


def facts(found) -> list:
    return sorted(repr((one.time, one.key, sorted(one.data.items()))) for one in found)


def walk(seed):
    """No object has two positions of one time, since those have no right order."""
    return list({(one.key, one.time): one for one in wander(seed, 90, objects=4)}.values())


async def observed(cluster, path, name, positions, rng, faults):
    """The results, with a few positions delayed, sources changed, restarts and cuts."""
    node, gaps, found = await cluster.node(join=()), [], []
    receiver = cluster.receiver(node)

    def observe():
        return receiver.observe("floor", MAKERS[name](), checkpoint=path, on_gap=gaps.append)

    async def new_source():
        source = cluster.source(node)
        await source.advertise("floor", crs=FLOOR)
        return source

    observation = await observe()
    sources = [await new_source() for _ in range(rng.randint(1, 3) if faults else 1)]
    for one in positions:
        number = rng.randrange(len(sources))
        await sources[number].publish("floor", key=one.key, time=one.time, location=(one.x, one.y))
        fault = rng.choice(faults) if faults and rng.random() < 0.08 else None
        if fault == "pause":
            found += await drain(observation, rng.choice([0.3, 0.9, 1.5]))
        elif fault == "new source":
            await sources[number].close()
            sources[number] = await new_source()
        elif fault == "restart":
            found += await drain(observation, 0.01)
            await observation.unsubscribe()
            observation = await observe()
        elif fault == "partition":
            await sources[number].flush()
            connection = sources[number]._publisher.connection
            connection._task.cancel()  # until it publishes again
            connection.channel.abort("cut")
            found += await drain(observation, rng.choice([1, 6]))
        elif fault == "outage":
            urls = node.urls
            await node.close()
            cluster.members.remove(node)
            await asyncio.sleep(rng.choice([1, 6]))
            node = await cluster.node(listen=urls, join=())
    for source in sources:
        await source.close()
    await asyncio.sleep(0.7)
    await observation.finish()
    found += [one async for one in observation]
    last = max(one.time for one in positions)  # what follows depends on when it was finished
    return [one for one in found if one.time < last], gaps


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", MAKERS)
@virtual
async def test_results_are_equal_or_marked(cluster, tmp_path, name, seed) -> None:
    rng, positions = random.Random(f"{name} {seed}"), walk(seed)
    right, gaps = await observed(cluster, tmp_path / "right", name, positions, rng, ())
    assert not gaps
    spread, share = rng.choice([0, 4, 30, 1000]), rng.choice([0.03, 0.3])

    def arrival(one):
        return one.time + timedelta(seconds=rng.uniform(0, spread) * (rng.random() < share))

    faults = "pause", "pause", "new source", "restart", "partition", "outage"
    arrivals = sorted(positions, key=arrival)
    found, gaps = await observed(cluster, tmp_path / "state", name, arrivals, rng, faults)
    assert gaps or facts(found) == facts(right)


@pytest.mark.parametrize("name", MAKERS)
@virtual
async def test_a_shuffled_file_gives_what_the_sorted_one_does(cluster, tmp_path, name) -> None:
    rng, positions = random.Random(1), walk(1)
    right, _ = await observed(cluster, tmp_path / "right", name, positions, rng, ())
    shuffled = rng.sample(positions, len(positions))
    found, gaps = await observed(cluster, tmp_path / "state", name, shuffled, rng, ["new source"])
    assert (facts(found), gaps) == (facts(right), [])
    assert right


@virtual
async def test_a_replay_follows_an_object_from_source_to_source(cluster) -> None:
    node = await cluster.node()
    old, new = cluster.source(node), cluster.source(node)
    for source, first in ((new, 3000), (old, 0)):
        for second in range(first, first + 3000):
            await report(source, "a", second, INSIDE if second % 20 < 10 else WEST)
        await source.close()
    observation = await cluster.receiver(node).observe("bus", Zones(YARD), start="retained")
    assert seconds(await drain(observation, 5)) == list(range(0, 6000, 10))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: Zones(YARD), [("enter", 10), ("leave", 20)]),
        (lambda: Crossing([(1, 0), (1, 3)]), [("cross", 5), ("cross", 15)]),
    ],
    ids=["zones", "crossing"],
)
@pytest.mark.parametrize("restarts", [False, True])
@virtual
async def test_a_backlog_is_judged_and_marked(cluster, tmp_path, make, expected, restarts) -> None:
    observation, source, gaps = await observing(cluster, make(), checkpoint=tmp_path / "state")
    for second in (0, 30):
        await report(source, "a", second, WEST)
    assert await drain(observation, 2) == []
    if restarts:
        await report(source, "b", 30, WEST)  # so that the state is saved with none held
        await asyncio.sleep(1)
        await observation.unsubscribe()
        receiver = cluster.receiver(await cluster.node())
        options = {"checkpoint": tmp_path / "state", "on_gap": gaps.append}
        observation = await receiver.observe("bus", make(), **options)
    await report(source, "a", 10, INSIDE)
    await report(source, "a", 20, WEST)
    found = await drain(observation, 5)
    assert list(zip([one.data["kind"] for one in found], seconds(found), strict=True)) == expected
    assert ([one.headers for one in found], gaps) == ([{"late": "true"}] * 2, [])


@pytest.mark.parametrize("why", ["another detector", "trail too short", "already given"])
@virtual
async def test_a_position_that_cannot_be_judged_is_a_gap(cluster, monkeypatch, why) -> None:
    if why == "trail too short":
        monkeypatch.setattr(trails, "MAX_TRAIL", 1)
    detector = Speed(above=1e7) if why == "another detector" else Zones(YARD)
    observation, source, gaps = await observing(cluster, detector)
    for second in (0, 20, 30, 40):
        await report(source, "a", second, INSIDE if why == "already given" and second else WEST)
    await drain(observation, 2)
    await report(source, "a", 10, INSIDE)
    assert await drain(observation, 5) == []
    assert [(gap.first, gap.last, gap.reason[:5]) for gap in gaps] == [(5, 5, "late:")]


@pytest.mark.parametrize("pause_s", [0, 5])
@virtual
async def test_one_who_follows_another_does_not_meet_it(cluster, pause_s) -> None:
    observation, source, gaps = await observing(cluster, Meeting(50))
    for key, behind in (("a", 1), ("b", 0)):
        for minute in range(10):
            await report(source, key, 60 * minute, (0.01 * (minute - behind), 1))
        await asyncio.sleep(pause_s)
    assert await drain(observation, 10) == []
    assert pause_s or not gaps


@virtual
async def test_a_delayed_position_meets_one_that_stood_still(cluster) -> None:
    observation, source, gaps = await observing(cluster, Meeting(50))
    for second in (0, 10, 20):
        await report(source, "a", second, INSIDE)
    await asyncio.sleep(2)
    await report(source, "b", 5, INSIDE)
    found = await drain(observation, 2)
    assert (told(found), seconds(found), gaps) == (["meet a", "meet b"], [5, 5], [])
    assert all(one.headers == {"late": "true"} for one in found)


@pytest.mark.parametrize("ahead_s", [600, 7200, None], ids=["minutes", "hours", "missing"])
@pytest.mark.parametrize("pause_s", [0, 3])
@virtual
async def test_a_wrong_time_costs_only_its_own_position(cluster, ahead_s, pause_s) -> None:
    observation, source, gaps = await observing(cluster, East())
    for key in "ab":
        await report(source, key, 0)
    await asyncio.sleep(1)
    if ahead_s:
        await report(source, "b", ahead_s)
    else:
        await source.publish("bus", key="b", location=INSIDE)
    await asyncio.sleep(pause_s)
    await report(source, "b", 5, (-1, 1))
    assert told(await drain(observation, 20)) == ["enter a", "enter b", "leave b"]
    assert [(gap.first, gap.last, gap.reason[:6]) for gap in gaps] == [(3, 3, "ahead:")]


@virtual
async def test_a_source_that_is_cut_off_is_awaited_until_it_is_lost(cluster) -> None:
    home, other = await cluster.nodes(2, lease=30)
    observation = await cluster.receiver(other).observe("bus", East(timeout=10), on_gap=id)
    far, near = cluster.source(home), cluster.source(other)
    await report(far, "a", 0)
    await far.flush()
    await far._publisher.connection.close()
    await home._core.abort()
    for second in range(20):
        await report(near, "b", second, (-1, 1))
    assert told(await drain(observation, 25)) == ["enter a"]
    assert told(await drain(observation, 10)) == ["gone a"]


@virtual
async def test_finishing_while_a_source_is_cut_off_is_a_gap(cluster) -> None:
    (home, other), gaps = await cluster.nodes(2, lease=30), []
    observation = await cluster.receiver(other).observe("bus", Echo(), on_gap=gaps.append)
    far = cluster.source(home)
    await report(far, "a", 0)
    await far.flush()
    await far._publisher.connection.close()
    await home._core.abort()
    await drain(observation, 5)
    await observation.finish()
    assert [one async for one in observation] == []
    assert [(gap.source, gap.first, gap.last) for gap in gaps] == [(far.id, 2, None)]


@virtual
async def test_a_live_position_is_not_held(cluster) -> None:
    observation, source, _ = await observing(cluster, Echo())
    for _ in range(3):
        await source.publish("bus", key="a", time=datetime.now(UTC), location=INSIDE)
        await observation.receive(0.05)


@pytest.mark.parametrize(("keep_zero", "kinds"), [(False, 1), (True, 3)])
@virtual
async def test_zero_is_no_fix_unless_it_is_kept(cluster, keep_zero, kinds) -> None:
    observation, source, gaps = await observing(cluster, Zones(YARD), keep_zero=keep_zero)
    for second, place in enumerate([INSIDE, (0, 0), INSIDE]):
        await report(source, "a", second, place)
    assert (len(await drain(observation, 2)), gaps) == (kinds, [])
    assert observation.skipped["no_fix"] == (not keep_zero)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"dwell": 3}, [("enter", 13, None), ("leave", 20, "ended")]),
        ({"timeout": 5}, [("enter", 10, None), ("leave", 15, "timeout")]),
    ],
    ids=["dwell", "timeout"],
)
@virtual
async def test_finishing_gives_what_fell_due_for_a_delayed_one(cluster, options, expected) -> None:
    observation, source, gaps = await observing(cluster, Zones(YARD, **options))
    for second in (19, 20):
        await report(source, "a", second, WEST)
    await asyncio.sleep(2)
    await report(source, "b", 10, INSIDE)
    await asyncio.sleep(1)
    await observation.finish()
    found = [
        (one.data["kind"], *seconds([one]), one.data.get("reason")) async for one in observation
    ]
    assert (found, gaps) == (expected, [])


@pytest.mark.parametrize("is_part", [False, True])
@virtual
async def test_a_subclass_of_a_built_in_detector_gets_every_call(cluster, is_part) -> None:
    calls = []

    class Noting(Zones):
        def prepare(self, positions):
            calls.append(("prepare", *(one.key for one in positions)))
            super().prepare(positions)

        def update(self, position):
            calls.append(("update", position.key))
            return super().update(position)

        def advance(self, time):
            calls.append(("advance", time))
            return super().advance(time)

    detector = AnyOf(Noting(YARD), Speed(above=1)) if is_part else Noting(YARD)
    observation, source, _ = await observing(cluster, detector)
    for key, second in (("a", 20), ("b", 10)):
        await report(source, key, second, INSIDE)
        assert told(await drain(observation, 2)) == [f"enter {key}"]
    assert [one for one in calls if one[0] != "advance"] == [
        (name, key) for key in "ab" for name in ("prepare", "update")
    ]
    assert any(name == "advance" for name, _ in calls)
