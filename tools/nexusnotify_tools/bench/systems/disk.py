"""The systems that store what they carry. The clock stops only when all is confirmed."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from nexusnotify_tools.bench.systems.base import PATIENCE_S, Loop, Servers
from nexusnotify_tools.bench.systems.jetstream import JetStream
from nexusnotify_tools.bench.systems.nexus import Nexus
from nexusnotify_tools.bench.workload import Supply, Workload
from nexusnotify_tools.processes import NodeProcess, until_joined

_WRITE_BYTES, _SYNC_BYTES = 2**18, 2**22


class NexusOnDisk(Nexus):
    name = "NexusNotify, disk"
    family = "disk"

    @asynccontextmanager
    async def servers(self, count: int, secret: str | None = None) -> AsyncIterator[Servers]:
        nodes: list[NodeProcess] = []
        async with AsyncExitStack() as running:
            for _ in range(count):
                folder = running.enter_context(TemporaryDirectory(prefix="nexusnotify-bench-"))
                seeds = [one.url for one in nodes[:1]]
                nodes.append(await NodeProcess.start(join=seeds, arguments=["--data-dir", folder]))
                running.push_async_callback(nodes[-1].kill)
            await until_joined(nodes, PATIENCE_S)
            yield Servers([node.url for node in nodes], [node.pid for node in nodes])

    async def send(self, url: str, supply: Supply) -> None:
        await super().send(url, supply)
        supply.confirmed = perf_counter()


class JetStreamOnDisk(JetStream):
    """At its default, which syncs every two minutes."""

    name = "NATS JetStream, file"
    storage = "file"

    async def send(self, url: str, supply: Supply) -> None:
        await super().send(url, supply)
        supply.confirmed = perf_counter()


class WriteAndSync(Loop):
    name = "Write-and-sync loop"

    def seconds(self, workload: Workload) -> float:
        sync = os.fdatasync if sys.platform == "linux" else os.fsync
        supply, waiting, unsynced_bytes = Supply(workload), list[bytes](), 0
        per_write = max(1, _WRITE_BYTES // (workload.size_bytes or 1))
        with TemporaryDirectory() as folder, Path(folder, "log").open("wb", buffering=0) as file:
            for payload in supply.payloads():
                waiting.append(payload)
                if len(waiting) == per_write:
                    unsynced_bytes += file.write(b"".join(waiting))
                    waiting.clear()
                    if unsynced_bytes >= _SYNC_BYTES:
                        sync(file.fileno())
                        unsynced_bytes = 0
            file.write(b"".join(waiting))
            sync(file.fileno())
            return perf_counter() - supply.began
