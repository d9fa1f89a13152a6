"""Zenoh through eclipse-zenoh, which is optional and so is imported late."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import metadata
from typing import TYPE_CHECKING

from nexusnotify import NexusNotifyError
from nexusnotify_tools.bench import zenoh_session
from nexusnotify_tools.bench.systems import programs
from nexusnotify_tools.bench.systems.base import PATIENCE_S, Servers, System
from nexusnotify_tools.bench.tally import Add, Inbox
from nexusnotify_tools.bench.workload import Supply, decode, encode

if TYPE_CHECKING:
    import zenoh


class Zenoh(System):
    """Clients of routers, or two peers. An `inline` callback runs on the network's thread."""

    family = "zenoh"

    def __init__(self, tuning: str, *, inline: bool = False, mode: str = "client") -> None:
        self.name = "Zenoh" + ", low-latency" * (tuning == "latency") + ", inline" * inline
        self._tuning, self._inline, self._mode = tuning, inline, mode

    def missing(self) -> list[str]:
        return programs.missing_library("zenoh", "eclipse-zenoh")

    async def version(self) -> str:
        return metadata.version("eclipse-zenoh")

    @asynccontextmanager
    async def servers(self, count: int) -> AsyncIterator[Servers]:
        endpoints: list[str] = []
        pids = []
        async with AsyncExitStack() as running:
            for _ in range(count):
                endpoints.insert(0, _free_endpoint())
                starting = programs.python_module(zenoh_session.__name__, self._tuning, *endpoints)
                router = await running.enter_async_context(starting)
                if not await router.hear():
                    raise NexusNotifyError("a Zenoh router ended before it was ready")
                pids.append(router.pid)
            yield Servers(endpoints or [_free_endpoint()], pids)

    async def send(self, url: str, supply: Supply) -> None:
        import zenoh

        # Left open: Zenoh has no flush, and the process stays until everything has arrived.
        self._sessions = []
        self._publishers = {}
        for events in supply.workload.by_source():
            session = zenoh_session.open_session(self._mode, self._tuning, connect=[url])
            self._sessions.append(session)
            for event in events:
                self._publishers[event] = session.declare_publisher(
                    event,
                    congestion_control=zenoh.CongestionControl.BLOCK,  # the default drops
                    express=supply.paced,  # no wait for a batch to fill
                )
            async with asyncio.timeout(PATIENCE_S):
                while not any(reply.ok for reply in session.get("open")):
                    await asyncio.sleep(0.01)
        publishers = [self._publishers[event] for event in supply.workload.event_ids()]
        if supply.workload.size_bytes:
            (publisher,) = publishers
            for payload in supply.payloads():
                publisher.put(payload)
                if supply.paced:
                    await supply.pause()
        else:
            for publisher, key, location, data in supply.readings(publishers):
                publisher.put(encode((key, location, data)))

    async def receive(self, url: str, inbox: Inbox) -> None:
        import zenoh

        def counting(add: Add) -> Callable[["zenoh.Sample"], None]:
            if inbox.workload.size_bytes:
                return lambda sample: add(sample.payload.to_bytes())
            return lambda sample: add(decode(sample.payload.to_bytes())[2])

        endpoints = {"listen" if self._mode == "peer" else "connect": [url]}
        with zenoh_session.open_session(self._mode, self._tuning, **endpoints) as session:
            for pattern, add in inbox.subscriptions():
                handler = zenoh.handlers.Callback(counting(add), indirect=not self._inline)
                session.declare_subscriber(pattern, handler)
            session.declare_queryable("open", lambda ask: ask.reply(ask.key_expr, b""))
            await inbox.stay()


def _free_endpoint() -> str:
    return f"tcp/127.0.0.1:{programs.free_port()}"
