"""Zenoh through eclipse-zenoh, which is optional and so is imported late."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import metadata
from typing import TYPE_CHECKING

from nexusnotify import NexusNotifyError
from nexusnotify_tools.bench import zenoh_session
from nexusnotify_tools.bench.children import python_module
from nexusnotify_tools.bench.systems import programs
from nexusnotify_tools.bench.systems.base import PATIENCE_S, Servers, System
from nexusnotify_tools.bench.tally import Tally
from nexusnotify_tools.bench.workload import Supply

if TYPE_CHECKING:
    import zenoh


class Zenoh(System):
    """Clients of routers."""

    name = "Zenoh"
    family = "zenoh"
    _tuning = "rate"
    _callback_thread = True  # a callback on the network's thread carries far fewer

    def missing(self) -> list[str]:
        return programs.missing_library("zenoh", "eclipse-zenoh")

    async def versions(self) -> dict[str, str]:
        return {"eclipse-zenoh": metadata.version("eclipse-zenoh")}

    @asynccontextmanager
    async def servers(self, count: int) -> AsyncIterator[Servers]:
        endpoints: list[str] = []
        pids = []
        async with AsyncExitStack() as running:
            for _ in range(count):
                endpoints.insert(0, _free_endpoint())
                starting = python_module(zenoh_session.__name__, self._tuning, *endpoints)
                router = await running.enter_async_context(starting)
                if not await router.line():
                    raise NexusNotifyError("a Zenoh router ended before it was ready")
                pids.append(router.pid)
            yield Servers(endpoints or [_free_endpoint()], pids)

    async def send(self, url: str, event: str, supply: Supply) -> None:
        import zenoh

        # Left open: Zenoh has no flush, and the process stays until everything has arrived.
        self._session = self._source_session(url)
        publisher = self._session.declare_publisher(
            event,
            congestion_control=zenoh.CongestionControl.BLOCK,  # the default drops
            express=supply.paced,  # no wait for a batch to fill
        )
        async with asyncio.timeout(PATIENCE_S):
            while not any(reply.ok for reply in self._session.get(f"open/{event}")):
                await asyncio.sleep(0.01)
        for payload in supply.payloads():
            publisher.put(payload)
            if supply.paced:
                await supply.pause()

    async def receive(
        self, url: str, event: str, tally: Tally, subscribed: Callable[[], None]
    ) -> None:
        import zenoh

        def count(sample: zenoh.Sample) -> None:
            tally.add(sample.payload.to_bytes())

        with self._receiver_session(url) as session:
            handler = zenoh.handlers.Callback(count, indirect=self._callback_thread)
            session.declare_subscriber(event, handler)
            session.declare_queryable(f"open/{event}", lambda ask: ask.reply(ask.key_expr, b""))
            subscribed()
            await asyncio.Event().wait()

    def _source_session(self, url: str) -> "zenoh.Session":
        return zenoh_session.open_session("client", self._tuning, connect=[url])

    def _receiver_session(self, url: str) -> "zenoh.Session":
        return zenoh_session.open_session("client", self._tuning, connect=[url])


class ZenohLowLatency(Zenoh):
    """With no queue or batching, and so at a fraction of the rate."""

    name = "Zenoh low-latency"
    _tuning = "latency"
    _callback_thread = False


class ZenohPeers(Zenoh):
    name = "Zenoh peers"

    def _source_session(self, url: str) -> "zenoh.Session":
        return zenoh_session.open_session("peer", self._tuning, connect=[url])

    def _receiver_session(self, url: str) -> "zenoh.Session":
        return zenoh_session.open_session("peer", self._tuning, listen=[url])


def _free_endpoint() -> str:
    return f"tcp/127.0.0.1:{programs.free_port()}"
