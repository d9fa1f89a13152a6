"""The processes that play a script: nodes, one worker of sources, and workers of receivers."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from time import perf_counter
from typing import Any

import psutil

from nexusnotify.client.inspection import node_status
from nexusnotify.errors import NexusNotifyError
from nexusnotify_tools.bench.scale.listeners import Listeners
from nexusnotify_tools.bench.scale.outcome import Heard, Outcome, judge
from nexusnotify_tools.bench.scale.script import Script
from nexusnotify_tools.bench.scale.speakers import Speakers
from nexusnotify_tools.bench.usage import processor_s
from nexusnotify_tools.bench.workers import Worker, together, worker
from nexusnotify_tools.processes import NodeProcess, local_cluster

# For the order to start to reach every worker.
_LEAD_S = 0.02
_START_WITHIN_S = 120
# Two leases: time for a client to move, or for a source to be reported lost.
_SILENCE_S = 30


class Stage:
    def __init__(
        self,
        script: Script,
        nodes: Sequence[NodeProcess],
        speakers: Worker[Speakers],
        listeners: Sequence[tuple[Worker[Listeners], range]],
    ) -> None:
        self._script = script
        self._urls = [node.url for node in nodes]
        self._processes = [psutil.Process(node.pid) for node in nodes]
        self._speakers = speakers
        self._listeners = listeners

    async def advertise(self) -> None:
        await self._speakers.call(Speakers.advertise, self._urls, self._script.sources)

    async def subscribe(self) -> None:
        receivers = self._script.receivers
        await together(
            *(
                one.call(Listeners.subscribe, self._urls, {n: receivers[n] for n in share})
                for one, share in self._listeners
            )
        )

    async def play(self) -> Outcome:
        script = self._script
        await self._speakers.call(Speakers.prepare, script.notifications)
        shares = [
            (one, [change for change in script.changes if change.receiver in share])
            for one, share in self._listeners
        ]
        start = perf_counter() + _LEAD_S
        sent: list[float] = []

        async def publish() -> None:
            sent.extend(await self._speakers.call(Speakers.play, start, script.interval_s))

        await together(publish(), *(one.call(Listeners.play, start, own) for one, own in shares))
        outcome = judge(script, start, sent, await self._heard())
        if outcome.silent:
            # On an overloaded machine the flush ends first, and late is not lost.
            await self._until_silent()
            outcome = judge(script, start, sent, await self._heard())
        return outcome

    async def close_receivers(self) -> None:
        await together(*(one.call(Listeners.close) for one, _ in self._listeners))

    async def statuses(self) -> list[dict[str, Any]]:
        return await together(*(node_status(url, secret="", cluster="") for url in self._urls))

    def processor_s(self) -> list[float]:
        return [processor_s(process) for process in self._processes]

    def resident_bytes(self) -> list[int]:
        return [process.memory_info().rss for process in self._processes]

    async def _heard(self) -> list[Heard]:
        return await together(*(one.call(Listeners.heard) for one, _ in self._listeners))

    async def _arrivals(self) -> list[int]:
        return await together(*(one.call(Listeners.arrivals) for one, _ in self._listeners))

    async def _until_silent(self) -> None:
        before = None
        while (now := await self._arrivals()) != before:
            before = now
            await asyncio.sleep(_SILENCE_S)


@asynccontextmanager
async def staged(script: Script, nodes: int, shares: Sequence[range] = ()) -> AsyncIterator[Stage]:
    """Each of `shares` is the receivers of one worker. By default one has them all."""
    async with AsyncExitStack() as stack:
        cluster = await stack.enter_async_context(local_cluster(nodes, timeout=_START_WITHIN_S))
        speakers = await stack.enter_async_context(worker(Speakers))
        listeners = [
            (await stack.enter_async_context(worker(Listeners)), share)
            for share in shares or [range(len(script.receivers))]
        ]
        # First on leaving: nodes would log, and tidy up after, every client that is killed.
        stack.push_async_callback(_kill, cluster)
        try:
            yield Stage(script, cluster, speakers, listeners)
        except psutil.NoSuchProcess:
            raise NexusNotifyError("a node ended while it was measured") from None


async def _kill(nodes: Sequence[NodeProcess]) -> None:
    await together(*(node.kill() for node in nodes))
