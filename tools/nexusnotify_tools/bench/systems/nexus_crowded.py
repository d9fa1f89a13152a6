"""A node that also holds many subscriptions to other events."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

import psutil

from nexusnotify import NexusNotifyError
from nexusnotify_tools.bench import bystander
from nexusnotify_tools.bench.children import python_module
from nexusnotify_tools.bench.systems.base import Servers
from nexusnotify_tools.bench.systems.nexus import Nexus


class NexusCrowded(Nexus):
    def __init__(self, subscriptions: int) -> None:
        super().__init__(f"NexusNotify with {subscriptions:,} subscriptions")
        self._subscriptions = subscriptions

    @asynccontextmanager
    async def servers(self, count: int) -> AsyncIterator[Servers]:
        async with super().servers(count) as servers:
            node = psutil.Process(servers.pids[0])
            before_bytes = node.memory_info().rss
            arguments = servers.urls[0], str(self._subscriptions)
            async with python_module(bystander.__name__, *arguments) as holder:
                if not await holder.line():
                    raise NexusNotifyError("the unrelated subscriptions could not be made")
                grown_bytes = node.memory_info().rss - before_bytes
                yield replace(servers, subscription_bytes=grown_bytes / self._subscriptions)
                if not holder.running:
                    raise NexusNotifyError("the unrelated subscriptions ended during the trial")
