"""Each journal on several disks."""

import shutil

import pytest

from nexusnotify import InvalidArgument, NotificationNode, StorageError
from nexusnotify.limits import MIB
from tests.storage.disks import bytes_in, history, latest, publish
from tests.support import Transcript, take_data, until


def copies_at(disks, name, of):
    return list((disks.root / name).glob(f"copy-{disks.nodes[of].id[:14]}"))


def files_of(folder):
    return {one.name: one.read_bytes() for one in folder.glob("*.log")}


async def destroy(disks, name):
    await disks.crash(name)
    shutil.rmtree(disks.root / name)


@pytest.mark.parametrize("restarts_all", [False, True])
async def test_deleting_a_folder_loses_and_repeats_nothing(cluster, disks, restarts_all):
    first, second = [await disks.start(one, copies=2) for one in "ab"]
    early = await cluster.receiver(second).subscribe("a")
    for number in range(0, 30, 10):
        await publish(first, "a", range(number, number + 10), key="k")
    assert await take_data(early, 15) == list(range(15))
    await early.unsubscribe()
    if restarts_all:
        await disks.crash("b")
    await destroy(disks, "a")
    if restarts_all:
        await disks.start("b")
    receiver = cluster.receiver(await disks.start())
    tap = await Transcript.of(receiver, "a", start=early.cursor)
    assert await take_data(tap.subscription, 15) == list(range(15, 30))
    assert await history(receiver, "a") == (list(range(30)), [])
    assert await latest(receiver, "a") == {"k": 29}
    await publish(disks.nodes["a"], "a", [30])
    assert (await take_data(tap.subscription, 1), tap.gaps) == ([30], [])


async def test_a_node_takes_its_journal_back_from_the_stand_in(cluster, disks):
    first, second = [await disks.start(one, copies=2) for one in "ab"]
    await publish(first, "a", [1])
    await disks.crash()
    tap = await Transcript.of(cluster.receiver(second), "a", start="retained")
    assert await take_data(tap.subscription, 1) == [1]
    await publish(await disks.start(), "a", [2])
    assert (await take_data(tap.subscription, 1), tap.gaps) == ([2], [])
    await destroy(disks, "a")
    assert await history(cluster.receiver(second), "a") == ([1, 2], [])


@pytest.mark.parametrize("first_to_go", ["holder", "origin"])
async def test_a_new_copy_is_made_when_one_is_gone_for_good(cluster, disks, first_to_go):
    for name in "abc":
        await disks.start(name, copies=2, lease=0.5, disk_bytes=16 * MIB)
    await publish(disks.nodes["a"], "a", [bytes(1000)] * 4000)
    (holder,) = (one for one in "bc" if copies_at(disks, one, "a"))
    (last,) = set("bc") - {holder}
    order = [holder, "a"] if first_to_go == "holder" else ["a", holder]
    size_bytes = sum(map(len, files_of(copies_at(disks, holder, "a")[0]).values()))
    await destroy(disks, order[0])
    await until(
        lambda: any(
            sum(map(len, files_of(one).values())) >= size_bytes
            for one in copies_at(disks, last, "a")
        )
    )
    # Until its own journal is served and compared, the next to go would count as going with it.
    copies = disks.nodes[last]._core.disk.holder.copies
    gone = int(disks.nodes[order[0]].id[:14], 16)
    await until(lambda: gone not in copies or not copies[gone].rivals)
    await publish(disks.nodes[order[1]], "other", [1])
    await destroy(disks, order[1])
    data, gaps = await history(cluster.receiver(disks.nodes[last]), "a")
    assert (len(data), gaps) == (4000, [])


async def test_a_copy_follows_eviction_and_keeps_the_latest_values(cluster, disks):
    first, second = [await disks.start(one, copies=2, disk_bytes=2 * MIB) for one in "ab"]
    await publish(first, "door", ["locked"])
    await publish(first, "a", [bytes(2000)] * 4000)
    (copy,) = copies_at(disks, "b", "a")
    await until(lambda: bytes_in(copy, "*.log") <= 2 * MIB)
    await destroy(disks, "a")
    receiver = cluster.receiver(second)
    assert await latest(receiver, "door") == {None: "locked"}
    data, gaps = await history(receiver, "a")
    assert (len(data) > 300, gaps) == (True, ["overrun"])


async def test_a_copy_that_is_no_longer_needed_goes(disks):
    for name in "ab":
        await disks.start(name, copies=2)
    await publish(disks.nodes["a"], "a", [1])
    assert copies_at(disks, "b", "a")
    await disks.restart(copies=1)
    await until(lambda: not copies_at(disks, "b", "a"))


async def test_a_copy_that_has_expired_leaves_its_latest_values(cluster, disks):
    first, second = [await disks.start(one, copies=2, retention=1.5) for one in "ab"]
    await publish(first, "door", ["locked"])
    await destroy(disks, "a")
    await until(lambda: not copies_at(disks, "b", "a"))
    assert await latest(cluster.receiver(second), "door") == {None: "locked"}


async def test_with_too_few_disks_flush_says_so(cluster, disks, monkeypatch):
    monkeypatch.setattr("nexusnotify.node.copies.copier._PATIENCE_S", 0.5)
    source = cluster.source(await disks.start(copies=2))
    await disks.start("memory", data_dir=None)
    await source.publish("a", 1)
    with pytest.raises(StorageError, match="copies is 2, but only 1"):
        await source.flush()
    await disks.start("b")
    await until(lambda: disks.nodes["a"]._core.disk.copier.holders)
    await source.close()


def test_copies_need_a_disk():
    with pytest.raises(InvalidArgument, match="no disk"):
        NotificationNode(copies=2)
