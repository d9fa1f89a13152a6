"""A folder that a release has written still opens whole.

`python -m tests.storage.test_sample` writes the sample if it is missing.
"""

import asyncio
import shutil
import tempfile
import zipfile
from pathlib import Path

import pytest

from nexusnotify.environment import Environment
from nexusnotify.limits import KIB
from tests.storage.disks import T0, Disks, at, history, latest, publish
from tests.support import Cluster
from tests.surface.stored import SAMPLES

SAMPLE = SAMPLES / "journal-1.zip"
THEN = Environment(wall_time=T0.timestamp)  # or it would have expired


async def record(root):
    """It has a catalog, records of every kind after that, and a copy at a second node."""
    async with Cluster() as cluster:
        disks = Disks(cluster, root)
        for name in "ab":
            await disks.start(name, copies=2)
        options = {"key": "7", "time": at(1), "location": (1.5, 2.5), "headers": {"h": "v"}}
        await publish(disks.nodes["a"], "bus/stop", ["Depot"], **options)
        node = await disks.restart(gently=True)
        await publish(node, "bus/stop", ["Market"], key="8", time=at(2))
        async with cluster.source(node, buffer_bytes=KIB, when_full="drop_oldest") as source:
            await source.publish("door", "locked", time=at(3))
            for number in range(100):
                await source.publish("noise", number, time=at(4))
            await source.flush()
            await latest(cluster.receiver(node), "door")
            await source.unadvertise("noise")
        for name in "ab":
            await disks.crash(name)


@pytest.mark.parametrize("name", ["a", "b"], ids=["the journal", "its copy"])
async def test_the_sample_opens_whole(cluster, disks, name):
    with zipfile.ZipFile(SAMPLE) as sample:
        sample.extractall(disks.root)
    with THEN.active():
        receiver = cluster.receiver(await disks.start(name, lease=60))
    found = await receiver.latest("**")
    assert [(one.event, one.key, one.data) for one in found] == [
        ("bus/stop", "7", "Depot"),
        ("bus/stop", "8", "Market"),
        ("door", None, "locked"),
    ]
    assert (found[0].time, found[0].headers) == (at(1), {"h": "v"})
    assert tuple(found[0].location["coordinates"]) == (1.5, 2.5)
    assert await history(receiver, "bus/*") == (["Depot", "Market"], [])
    assert await history(receiver, "bus/*", key="8") == (["Market"], [])
    assert await history(receiver, "door") == ([], ["overrun"])


if __name__ == "__main__" and not SAMPLE.exists():
    with tempfile.TemporaryDirectory() as folder, THEN.active():
        asyncio.run(record(Path(folder)))
        shutil.make_archive(str(SAMPLE.with_suffix("")), "zip", folder)
