"""A checkpoint serves only the kind of subscription that wrote it, and only its owner."""

import json
import os
import stat
import sys

import pytest

from nexusnotify import InvalidCursor, Tolerance
from nexusnotify.spatial import Circle, Zones
from tests.support import numbers_in, until
from tests.surface.stored import SAMPLES

HERE, THERE = Circle((9.1, 48.7), 100), Circle((9.2, 48.7), 100)
WRITER = {
    "pattern": ["a/*", "b"],
    "shard": (0, 3),
    "where": "speed > 30",
    "units": {"speed": "km/h"},
    "area": HERE,
}
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="it has no modes or folder syncs")


@pytest.fixture
def subscribe(cluster, node, tmp_path):
    def subscribe(**changes):
        return cluster.receiver(node).subscribe(**WRITER | changes, checkpoint=tmp_path / "at")

    return subscribe


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"pattern": "a/*"}, "patterns=['a/*', 'b'], and this one has patterns=['a/*']"),
        ({"shard": (0, 2)}, "shard=(0, 3), and this one has shard=(0, 2)"),
        ({"shard": None}, "shard=(0, 3), and this one has shard=None"),
        ({"where": "speed > 20"}, "where='speed > 30', and this one has where='speed > 20'"),
        ({"where": None}, "where='speed > 30', and this one has where=None"),
        ({"units": {"speed": "mph"}}, "units={'speed': 'km/h'}"),
        ({"relation": "within"}, "relation='intersects'"),
        ({"area": THERE}, "another area"),
        ({"area": None}, "another area"),
    ],
)
async def test_another_selection_is_refused_with_the_remedy(subscribe, tmp_path, changes, said):
    await (await subscribe()).unsubscribe()
    before = (tmp_path / "at").read_text()
    with pytest.raises(InvalidCursor, match="start this one with a new file, and stop") as error:
        await subscribe(**changes)
    assert said in str(error.value)
    assert (tmp_path / "at").read_text() == before
    await subscribe(pattern=["b", "a/*"], where="(speed>30)")


async def test_one_that_has_moved_may_come_back_anywhere(subscribe):
    async with await subscribe() as subscription:
        await subscription.move(THERE)
    await (await subscribe(area=Circle((0, 0), 5))).unsubscribe()
    await (await subscribe(area=THERE)).unsubscribe()
    with pytest.raises(InvalidCursor, match="another area"):
        await subscribe(area=None)


async def test_an_observation_refuses_another_shard(cluster, node, tmp_path):
    def observe(shard):
        zones = Zones({"yard": HERE})
        return cluster.receiver(node).observe("e", zones, shard=shard, checkpoint=tmp_path / "at")

    await (await observe((0, 3))).unsubscribe()
    with pytest.raises(InvalidCursor, match=r"shard=\(0, 3\)"):
        await observe((0, 2))


async def test_a_file_that_names_no_selection_takes_that_of_its_next_user(subscribe, tmp_path):
    (tmp_path / "at").write_text((SAMPLES / "subscription-1.checkpoint").read_text())
    await (await subscribe()).unsubscribe()
    kept = json.loads((SAMPLES / "subscription-1-selection.checkpoint").read_text())
    saved = json.loads((tmp_path / "at").read_text())
    assert numbers_in(saved.pop("cursor")) == numbers_in(kept.pop("cursor"))
    assert saved == kept


@posix_only
async def test_the_files_are_their_owners_alone(subscribe, tmp_path):
    for name in ("at", "at.new"):
        (tmp_path / name).write_text((SAMPLES / "subscription-1.checkpoint").read_text())
        (tmp_path / name).chmod(0o666)
    await subscribe()
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}
    assert modes == {"at": 0o600, "at.lock": 0o600}


@posix_only
async def test_the_folder_is_synced_once_after_the_first_save(cluster, node, tmp_path, monkeypatch):
    synced, fsync = [], os.fsync

    def noted(descriptor):
        synced.append("folder" if stat.S_ISDIR(os.fstat(descriptor).st_mode) else "file")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", noted)
    await cluster.receiver(node).subscribe("e", lambda _: None, checkpoint=tmp_path / "at")
    assert synced == ["file", "folder"]
    await cluster.source(node).publish("e")
    await until(lambda: len(synced) > 2)
    assert synced.count("folder") == 1


async def test_a_tolerance_may_be_added_but_not_changed_or_dropped(cluster, tmp_path):
    receiver, path = cluster.receiver(await cluster.node()), tmp_path / "at"
    for tolerance in (None, {"v": Tolerance(1)}, {"v": Tolerance(1.0)}):
        await (await receiver.subscribe("e", checkpoint=path, tolerance=tolerance)).unsubscribe()
    for tolerance in (None, {"v": Tolerance(0.5)}, {"v": Tolerance(1, max_silence=5)}):
        with pytest.raises(InvalidCursor, match="tolerance"):
            await receiver.subscribe("e", checkpoint=path, tolerance=tolerance)
