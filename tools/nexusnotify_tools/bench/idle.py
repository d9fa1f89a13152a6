"""What a node costs while it has a peer and nothing to do."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import psutil

from nexusnotify.errors import NexusNotifyError
from nexusnotify_tools.processes import local_cluster


@dataclass(frozen=True)
class IdleCost:
    resident_bytes: int
    core_share: float
    seconds: float


@asynccontextmanager
async def idle_nodes() -> AsyncIterator[Callable[[], IdleCost]]:
    """Run two joined nodes, and give a function for the higher of their costs so far."""
    async with local_cluster(2) as nodes:
        processes = [psutil.Process(node.pid) for node in nodes]
        at_start = {process: processor_s(process) for process in processes}
        started = time.monotonic()

        def cost() -> IdleCost:
            seconds = time.monotonic() - started
            try:
                used_s = max(processor_s(process) - at_start[process] for process in processes)
                resident_bytes = max(process.memory_info().rss for process in processes)
            except psutil.NoSuchProcess:
                raise NexusNotifyError("an idle node ended while it was measured") from None
            return IdleCost(resident_bytes, used_s / seconds, seconds)

        yield cost


def processor_s(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system
