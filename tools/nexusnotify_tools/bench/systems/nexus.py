"""NexusNotify as a user would first write it: the public interface, with default settings."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from nexusnotify import NexusNotifyError, NotificationReceiver, NotificationSource
from nexusnotify.version import VERSION
from nexusnotify_tools.bench.systems.base import System
from nexusnotify_tools.bench.tally import Tally
from nexusnotify_tools.bench.workload import Workload
from nexusnotify_tools.processes import local_cluster


class Nexus(System):
    def __init__(self, name: str, secret: str | None = None) -> None:
        self.name = name
        self._secret = secret

    def variables(self) -> dict[str, str]:
        return {"NEXUSNOTIFY_SECRET": self._secret} if self._secret else {}

    async def version(self) -> str:
        return VERSION

    @asynccontextmanager
    async def servers(self, count: int) -> AsyncIterator[list[str]]:
        async with local_cluster(count, secret=self._secret) as nodes:
            yield [node.url for node in nodes]

    async def send(self, url: str, event: str, workload: Workload) -> None:
        async with NotificationSource(url) as source:
            await source.publish(event)  # opens the path, and is not counted
            if not (await source.flush()).delivered:
                raise NexusNotifyError(
                    f"nothing reaches the receiver from {url}; are both nodes in one cluster?"
                )
            for payload in workload.payloads():
                await source.publish(event, payload)
                if workload.interval_s:
                    await workload.pause()

    async def receive(
        self, url: str, event: str, tally: Tally, subscribed: Callable[[], None]
    ) -> None:
        async with NotificationReceiver(url) as receiver:
            subscription = await receiver.subscribe(event)
            subscribed()
            await subscription.receive()  # the one that opens the path
            async for notification in subscription:
                tally.add(notification.data)
