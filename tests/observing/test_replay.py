"""Detectors that start at a time, on what the nodes have stored."""

import asyncio
from datetime import timedelta

import pytest

from nexusnotify import NotificationSource
from nexusnotify.limits import KIB
from tests.observing.watching import IN, OUT, T0, East, report, seconds, told
from tests.storage.disks import Disks
from tests.support import take


@pytest.mark.parametrize("taken", [None, 0, 5])
async def test_a_track_that_is_spread_over_sources_and_nodes_is_judged_in_order(
    cluster, tmp_path, taken
):
    disks = Disks(cluster, tmp_path)
    nodes = [await disks.start(name) for name in "ab"]
    for number in (2, 0, 3, 1):
        async with NotificationSource(nodes[number % 2]) as source:
            for second in range(number, 2000, 4):
                await report(source, "bus", second, OUT if second // 50 % 2 else IN)
    nodes = [await disks.restart(name) for name in "ab"]
    await asyncio.sleep(0.4)  # what is published at about the instant of subscribing passes
    gaps, found = [], []
    options = {"start": T0 + timedelta(seconds=1010), "on_gap": gaps.append}
    if taken is not None:
        options["checkpoint"] = tmp_path / "east.json"
        async with cluster.receiver(nodes[0], buffer_bytes=4 * KIB) as receiver:
            found += await take(await receiver.observe("bus", East(), **options), taken)
        options["start"] = T0
    observation = await cluster.receiver(nodes[1]).observe("bus", East(), **options)
    found += await take(observation, 20 - len(found))
    assert told(found) == ["enter bus", "leave bus"] * 10
    assert (seconds(found), gaps) == ([1010, *range(1050, 2000, 50)], [])
