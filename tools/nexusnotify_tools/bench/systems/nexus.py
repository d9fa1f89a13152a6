"""NexusNotify as a user would first write it: the public interface, with default settings."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

import nexusnotify
from nexusnotify import (
    FlushResult,
    NexusNotifyError,
    NotificationReceiver,
    NotificationSource,
    Subscription,
)
from nexusnotify.security.authority import new_secret
from nexusnotify.version import VERSION
from nexusnotify_tools.bench.systems.base import Servers, System
from nexusnotify_tools.bench.systems.programs import free_port
from nexusnotify_tools.bench.tally import Tally
from nexusnotify_tools.bench.workload import Supply
from nexusnotify_tools.processes import local_cluster

_Node = AbstractAsyncContextManager["str | nexusnotify.NotificationNode"]


class Nexus(System):
    family = "nexusnotify"
    _secret: str | None = None

    def __init__(self, name: str) -> None:
        self.name = name

    async def versions(self) -> dict[str, str]:
        return {"NexusNotify": VERSION}

    @asynccontextmanager
    async def servers(self, count: int) -> AsyncIterator[Servers]:
        variables = {"NEXUSNOTIFY_SECRET": self._secret} if self._secret else {}
        async with local_cluster(count, secret=self._secret) as nodes:
            yield Servers([node.url for node in nodes], [node.pid for node in nodes], variables)

    async def send(self, url: str, event: str, supply: Supply) -> None:
        async with self._source_node(url) as node, NotificationSource(node) as source:
            await source.publish(self._opener(event))  # opens the path, and is not counted
            check_open(await source.flush(), url)
            await self._publish(source, event, supply)

    async def receive(
        self, url: str, event: str, tally: Tally, subscribed: Callable[[], None]
    ) -> None:
        async with self._receiver_node(url) as node, NotificationReceiver(node) as receiver:
            subscription = await receiver.subscribe(self._pattern(event))
            subscribed()
            await subscription.receive()  # the one that opens the path
            await self._count(subscription, tally)

    def _source_node(self, url: str) -> _Node:
        return nullcontext(url)

    def _receiver_node(self, url: str) -> _Node:
        return nullcontext(url)

    def _opener(self, event: str) -> str:
        return event

    def _pattern(self, event: str) -> str:
        return event

    async def _publish(self, source: NotificationSource, event: str, supply: Supply) -> None:
        for payload in supply.payloads():
            await source.publish(event, payload)
            if supply.paced:
                await supply.pause()

    async def _count(self, subscription: Subscription, tally: Tally) -> None:
        async for notification in subscription:
            tally.add(notification.data)


class NexusWithTls(Nexus):
    family = "tls"
    _secret = new_secret()


class NexusEmbedded(Nexus):
    """The source and the receiver each have a node in their own process."""

    @asynccontextmanager
    async def servers(self, count: int) -> AsyncIterator[Servers]:
        yield Servers([f"tcp://127.0.0.1:{free_port()}"])

    def _source_node(self, url: str) -> _Node:
        return nexusnotify.NotificationNode(listen="tcp://127.0.0.1:0", join=url)

    def _receiver_node(self, url: str) -> _Node:
        return nexusnotify.NotificationNode(listen=url)


class NexusRecords(Nexus):
    def _opener(self, event: str) -> str:
        return f"{event}/open"

    def _pattern(self, event: str) -> str:
        return f"{event}/*"

    async def _publish(self, source: NotificationSource, event: str, supply: Supply) -> None:
        for name, key, time, data in supply.records(f"{event}/"):
            await source.publish(name, data, key=key, time=time)

    async def _count(self, subscription: Subscription, tally: Tally) -> None:
        async for each in subscription:
            tally.add_record(each.event, each.key, each.time, each.data)


def check_open(opening: FlushResult, url: str) -> None:
    if not opening.delivered:
        raise NexusNotifyError(
            f"nothing reaches the receiver from {url}; are both nodes in one cluster?"
        )
