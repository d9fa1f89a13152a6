"""A stated limit, and how to try it at a size."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from nexusnotify import NotificationNode
from tests.overlay.fakes import VirtualLoop
from tests.support import MEMORY, TCP, Cluster


class Limit(NamedTuple):
    """`attempt` takes a size, and if it is async, first a cluster and a node."""

    attempt: Callable[..., Any]
    under: float
    over: float
    named: str  # what the refusal must say
    fills: bool = False  # it is reached only by doing all the work below it
    node: dict[str, Any] | None = None  # settings of a node on sockets; else time is virtual

    def try_at(self, size: float) -> None:
        if not inspect.iscoroutinefunction(self.attempt):
            self.attempt(size)
            return

        async def run() -> None:
            async with Cluster(MEMORY if self.node is None else TCP) as cluster:
                node: NotificationNode = await cluster.node(**self.node or {})
                await self.attempt(cluster, node, size)

        with asyncio.Runner(loop_factory=VirtualLoop if self.node is None else None) as runner:
            runner.run(run())


def listed(form: str, count: int, between: str = ", ") -> str:
    return between.join(form.format(number) for number in range(count))
