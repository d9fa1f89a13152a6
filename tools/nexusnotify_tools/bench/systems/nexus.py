"""NexusNotify as a user would write it: the public interface, with default settings."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from itertools import cycle

import nexusnotify
from nexusnotify import (
    FlushResult,
    NexusNotifyError,
    Notification,
    NotificationReceiver,
    NotificationSource,
)
from nexusnotify_tools.bench.systems.base import Servers, System
from nexusnotify_tools.bench.systems.programs import free_port
from nexusnotify_tools.bench.tally import Add, Inbox
from nexusnotify_tools.bench.workload import Supply
from nexusnotify_tools.processes import local_cluster

_Node = AbstractAsyncContextManager["str | nexusnotify.NotificationNode"]


class Nexus(System):
    name = "NexusNotify"
    family = "nexusnotify"
    ours = True

    @asynccontextmanager
    async def servers(self, count: int, secret: str | None = None) -> AsyncIterator[Servers]:
        variables = {"NEXUSNOTIFY_SECRET": secret} if secret else {}
        async with local_cluster(count, secret=secret) as nodes:
            yield Servers([node.url for node in nodes], [node.pid for node in nodes], variables)

    async def send(self, url: str, supply: Supply) -> None:
        async with self._source_node(url) as node:
            shares = supply.workload.by_source()
            sources = [NotificationSource(node) for _ in shares]
            await asyncio.gather(*map(_open, sources, shares))
            await self._publish(sources, supply)
            await asyncio.gather(*(source.flush() for source in sources))

    async def receive(self, url: str, inbox: Inbox) -> None:
        async with self._receiver_node(url) as node, NotificationReceiver(node) as receiver:
            await self._read(receiver, inbox)

    def _source_node(self, url: str) -> _Node:
        return nullcontext(url)

    def _receiver_node(self, url: str) -> _Node:
        return nullcontext(url)

    async def _publish(self, sources: list[NotificationSource], supply: Supply) -> None:
        events = supply.workload.event_ids()
        if supply.workload.size_bytes:
            (source,), (event,) = sources, events
            for payload in supply.payloads():
                await source.publish(event, payload)
                if supply.paced:
                    await supply.pause()
            return
        last = sources[-1] if len(sources) > 1 else None
        for source, (event, key, location, data) in zip(cycle(sources), supply.readings(events)):
            await source.publish(event, data, key=key, location=location)
            if source is last:
                await asyncio.sleep(0)

    async def _read(self, receiver: NotificationReceiver, inbox: Inbox) -> None:
        def callback(add: Add) -> Callable[[Notification], None]:
            return lambda notification: add(notification.data)

        wanted = inbox.subscriptions()
        await asyncio.gather(*(receiver.subscribe(p, callback(add)) for p, add in wanted))
        await inbox.stay()


class NexusAsyncFor(Nexus):
    name = "NexusNotify, async for"
    family = "async-for"

    async def _read(self, receiver: NotificationReceiver, inbox: Inbox) -> None:
        async def count(subscription: nexusnotify.Subscription, add: Add) -> None:
            async for notification in subscription:
                add(notification.data)

        patterns, adds = zip(*inbox.subscriptions(), strict=True)
        subscriptions = await asyncio.gather(*map(receiver.subscribe, patterns))
        await asyncio.gather(*map(count, subscriptions, adds), inbox.stay())


class NexusWithTls(Nexus):
    name = "NexusNotify, TLS"
    family = "tls"

    @asynccontextmanager
    async def servers(self, count: int, secret: str | None = None) -> AsyncIterator[Servers]:
        from nexusnotify.security.authority import new_secret

        async with super().servers(count, new_secret()) as servers:
            yield servers


class NexusEmbedded(Nexus):
    """The source and the receiver each have a node in their own process."""

    name = "NexusNotify, embedded"

    @asynccontextmanager
    async def servers(self, count: int, secret: str | None = None) -> AsyncIterator[Servers]:
        yield Servers([f"tcp://127.0.0.1:{free_port()}"])

    def _source_node(self, url: str) -> _Node:
        return nexusnotify.NotificationNode(listen="tcp://127.0.0.1:0", join=url)

    def _receiver_node(self, url: str) -> _Node:
        return nexusnotify.NotificationNode(listen=url)


class NexusSync(Nexus):
    """`nexusnotify.sync` at both ends, for one source and one subscription."""

    name = "NexusNotify, sync"

    async def send(self, url: str, supply: Supply) -> None:
        from nexusnotify import sync

        events = supply.workload.event_ids()
        with sync.NotificationSource(url) as source:
            for event in events:
                source.advertise(event)
            _check_open(source.flush())
            if supply.workload.size_bytes:
                for payload in supply.payloads():
                    source.publish(event, payload)
            else:
                for event, key, location, data in supply.readings(events):
                    source.publish(event, data, key=key, location=location)

    async def receive(self, url: str, inbox: Inbox) -> None:
        from nexusnotify import sync

        def read() -> None:
            ((pattern, add),) = inbox.subscriptions()
            with sync.NotificationReceiver(url) as receiver:
                subscription = receiver.subscribe(pattern)
                inbox.ready()
                for notification in subscription:
                    add(notification.data)

        await asyncio.to_thread(read)


async def _open(source: NotificationSource, events: list[str]) -> None:
    await asyncio.gather(*map(source.advertise, events))
    _check_open(await source.flush())


def _check_open(opening: FlushResult) -> None:
    if not opening.delivered:
        raise NexusNotifyError("nothing reaches the receiver; are both nodes in one cluster?")
