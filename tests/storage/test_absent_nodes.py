"""No answer passes for whole while a disk that may have some of it is out of reach."""

import asyncio
import shutil

import pytest

from nexusnotify import Incomplete
from tests.storage.disks import history, latest, publish
from tests.support import Transcript, take_data, until


async def saved(disks, name, other):
    memory, url = disks.root / name / "cluster", disks.nodes[other].urls[0].encode()
    await until(lambda: memory.exists() and url in memory.read_bytes())


async def assert_incomplete(receiver, event):
    with pytest.raises(Incomplete):
        await receiver.latest(event)
    assert await history(receiver, event) == ([], ["lost"])


async def test_a_node_may_have_stored_new_events_while_the_one_asked_was_down(cluster, disks):
    first, _ = [await disks.start(one, lease=0.5) for one in "ab"]
    await saved(disks, "b", "a")
    await disks.crash("b")
    await publish(first, "new", [1])
    await disks.crash("a")
    await assert_incomplete(cluster.receiver(await disks.start("b")), "new")


@pytest.mark.parametrize("joins_after_s", [0, 1.2])
async def test_a_new_node_hears_of_one_that_its_restarted_peer_lacks(cluster, disks, joins_after_s):
    first, _ = [await disks.start(one, lease=0.8) for one in "ab"]
    await publish(first, "a", [1])
    await saved(disks, "b", "a")
    await disks.crash("b")
    await disks.crash("a")
    await disks.start("b")
    await asyncio.sleep(joins_after_s)
    await assert_incomplete(cluster.receiver(await disks.start("c", lease=0.8)), "a")


async def test_a_new_node_waits_for_the_stand_in_of_a_deleted_folder(cluster, disks):
    first, _ = [await disks.start(one, copies=2) for one in "ab"]
    await publish(first, "a", [1, 2])
    await saved(disks, "b", "a")
    await disks.crash("b")
    await disks.crash("a")
    shutil.rmtree(disks.root / "a")
    await disks.start("b")
    assert await history(cluster.receiver(await disks.start("a")), "a") == ([1, 2], [])


@pytest.mark.parametrize("starts_after_s", [0, 1.5])
async def test_retained_has_a_gap_for_a_disk_that_was_down(cluster, disks, starts_after_s):
    first, second = [await disks.start(one, lease=0.5) for one in "ab"]
    await publish(first, "a", [1])
    await publish(second, "a", [2])
    await disks.crash("a")
    await asyncio.sleep(starts_after_s)
    tap = await Transcript.of(cluster.receiver(second), "a", start="retained")
    assert await take_data(tap.subscription, 1) == [2]
    await disks.start("c", lease=0.5)
    await asyncio.sleep(1.5 - starts_after_s)
    await publish(second, "a", [3])
    assert await take_data(tap.subscription, 1) == [3]
    assert [one.reason.partition(":")[0] for one in tap.gaps] == ["lost"]


async def test_a_stale_copy_does_not_replace_a_fuller_one_that_returns_late(cluster, disks):
    for name in "abc":
        await disks.start(name, copies=2, lease=0.5)
    copy = f"copy-{disks.nodes['a'].id[:14]}"
    await publish(disks.nodes["a"], "a", [1])
    (stale,) = (one for one in "bc" if (disks.root / one / copy).exists())
    (full,) = set("bc") - {stale}
    await saved(disks, stale, full)
    await disks.crash(stale)
    await publish(disks.nodes["a"], "a", [2])
    await disks.crash(full)
    await disks.crash("a")
    shutil.rmtree(disks.root / "a")
    receiver = cluster.receiver(await disks.start(stale))
    await asyncio.sleep(3)
    assert await history(receiver, "a") == ([1], ["lost"])
    await disks.start(full)
    async with asyncio.timeout(10):
        while await history(receiver, "a") != ([1, 2], []):
            await asyncio.sleep(0.1)
    assert await latest(receiver, "a") == {None: 2}
