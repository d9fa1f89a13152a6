"""Failures that users of geofencing have reported, from `publish` through `observe`."""

import random

import pyproj
import pytest

from nexusnotify.spatial import Meeting, Zones
from tests.spatial.walks import rectangle, when
from tests.support import drain, virtual


async def heard(observation):
    return [(one.key, *one.data.values()) for one in await drain(observation, 3)]


async def observing(cluster, detector):
    node = await cluster.node()
    observation = await cluster.receiver(node).observe("seen", detector)
    source = cluster.source(node)

    async def report(key, seconds, location):
        await source.publish("seen", None, key=key, time=when(seconds), location=location)

    return observation, report


@pytest.mark.parametrize("steadying", [{"margin": 20}, {"dwell": 10}], ids=["margin", "dwell"])
@virtual
async def test_jitter_around_a_fence_gives_one_enter(cluster, steadying) -> None:
    observation, report = await observing(cluster, Zones(rectangle(-1, 59, 0, 61), **steadying))
    rng, earth = random.Random(1), pyproj.Geod(ellps="WGS84")
    jitter = [rng.uniform(0, 15) * side for _ in range(30) for side in (-1, 1)]
    for second, east_m in enumerate([100, *jitter, *[-15] * 12, *jitter]):
        await report("van", second, earth.fwd(0, 60, 90, east_m)[:2])
    assert await heard(observation) == [("van", "enter", "zone-1")]


@virtual
async def test_only_the_fences_that_held_a_silent_object_report(cluster) -> None:
    cells = ((x, y) for x in range(120) for y in range(100))
    fences = {f"{x} {y}": rectangle(x / 10, y / 10, x / 10 + 0.15, y / 10 + 0.1) for x, y in cells}
    observation, report = await observing(cluster, Zones(fences, timeout=60))
    await report("silent", 0, (0.52, 0.55))
    for second in range(0, 100, 10):
        await report("talks", second, (0.02, 0.05))
    assert await heard(observation) == [
        ("silent", "enter", "4 5"),
        ("silent", "enter", "5 5"),
        ("talks", "enter", "0 0"),
        ("silent", "leave", "4 5", "timeout"),
        ("silent", "leave", "5 5", "timeout"),
    ]


@virtual
async def test_every_enter_is_closed_by_a_leave(cluster) -> None:
    zones = Zones({"yard": rectangle(0, 0, 1, 1), "site": rectangle(2, 0, 3, 1)}, timeout=60)
    observation, report = await observing(cluster, zones)
    for key, x in [("drives", 0.5), ("silent", 0.5), ("works", 2.5), ("stays", 0.5)]:
        await report(key, 0, (x, 0.5))
    assert [kind for _, kind, _ in await heard(observation)] == ["enter"] * 4
    zones.remove("site")
    await report("drives", 10, (9, 9))
    for second in (40, 80):
        await report("stays", second, (0.5, 0.5))
    assert await heard(observation) == [
        ("works", "leave", "site", "removed"),
        ("drives", "leave", "yard"),
        ("silent", "leave", "yard", "timeout"),
    ]
    await observation.finish()
    assert [(one.key, one.data) async for one in observation] == [
        ("stays", {"kind": "leave", "zone": "yard", "reason": "ended"})
    ]


@virtual
async def test_a_meeting_is_observed(cluster) -> None:
    observation, report = await observing(cluster, Meeting(50))
    await report("ann", 0, (9.1, 48.7))
    await report("tom", 1, (9.1, 48.7003))
    assert await heard(observation) == [(key, "meet", ["ann", "tom"]) for key in ("ann", "tom")]
