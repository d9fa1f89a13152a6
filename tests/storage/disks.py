"""Nodes with disks that can be stopped at any instant, and started again where they were."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from nexusnotify import NotificationNode, NotificationSource
from tests.support import acquainted

T0 = datetime(2026, 1, 2, 8, tzinfo=UTC)


def at(seconds):
    return T0 + timedelta(seconds=seconds)


def bytes_in(folder, pattern="*"):
    """A running node may remove a file between the listing and the look at it."""
    total = 0
    for one in folder.glob(pattern):
        with suppress(FileNotFoundError):
            total += one.stat().st_size
    return total


class Disks:
    def __init__(self, cluster, root):
        self.cluster, self.root = cluster, root
        self.nodes, self._settings = {}, {}

    async def start(self, name="a", **settings):
        """A name that has been used before starts at the same address, with the same folder."""
        running = [url for one in self.running for url in one.urls]
        settings = {"data_dir": self.root / name, **self._settings.get(name, {}), **settings}
        node = NotificationNode(**{"listen": "tcp://127.0.0.1:0", **settings, "join": running})
        await node.start()
        self.cluster.members.append(node)
        self.nodes[name], self._settings[name] = node, settings | {"listen": node.urls}
        await acquainted(self.running)
        return node

    @property
    def running(self):
        return [one for one in self.nodes.values() if not one._closed]

    async def crash(self, name="a"):
        await self.nodes[name]._crash()

    async def restart(self, name="a", *, gently=False, **settings):
        await (self.nodes[name].close() if gently else self.crash(name))
        return await self.start(name, **settings)

    def segments(self, name="a"):
        return sorted((self.root / name).glob("*.log"))


async def publish(node, event, values, **options):
    """From a source of their own, which then closes."""
    async with NotificationSource(node.urls) as source:
        for value in values:
            await source.publish(event, value, **options)
    return source.id


async def history(receiver, pattern, **options):
    """The data, and the first words of the gaps."""
    found = receiver.history(pattern, on_gap=lambda _: None, **options)
    data = [one.data async for one in found]
    return data, [one.reason.partition(":")[0] for one in found.gaps]


async def latest(receiver, pattern, **options):
    return {one.key: one.data for one in await receiver.latest(pattern, **options)}
