"""NATS core through nats-py, which is optional and so is imported late."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from importlib import metadata, util
from typing import TYPE_CHECKING

from nexusnotify_tools.bench.systems import nats_server
from nexusnotify_tools.bench.systems.base import System
from nexusnotify_tools.bench.tally import Tally
from nexusnotify_tools.bench.workload import Workload

if TYPE_CHECKING:
    from nats.aio.msg import Msg

_PATIENCE_S = 30


class NatsCore(System):
    name = "NATS core"

    def missing(self) -> list[str]:
        remedies = []
        if not nats_server.program():
            remedies.append(
                "nats-server is missing (apt install nats-server, or brew install nats-server)"
            )
        if not util.find_spec("nats"):
            remedies.append("nats-py is missing (pip install nats-py)")
        return remedies

    async def version(self) -> str:
        return f"{await nats_server.version()} with nats-py {metadata.version('nats-py')}"

    def servers(self, count: int) -> AbstractAsyncContextManager[list[str]]:
        return nats_server.cluster(count)

    async def send(self, url: str, event: str, workload: Workload) -> None:
        import nats

        async with await nats.connect(url) as client:
            # A subscription takes a moment to reach another server, and until then is missed.
            async with asyncio.timeout(_PATIENCE_S):
                while True:
                    with suppress(nats.errors.NoRespondersError, nats.errors.TimeoutError):
                        await client.request(f"{event}.open")
                        break
                    await asyncio.sleep(0.01)
            for payload in workload.payloads():
                await client.publish(event, payload)
                if workload.interval_s:
                    await workload.pause()
            await client.flush(_PATIENCE_S)

    async def receive(
        self, url: str, event: str, tally: Tally, subscribed: Callable[[], None]
    ) -> None:
        import nats

        async def count(message: "Msg") -> None:
            tally.add(message.data)

        async def answer(message: "Msg") -> None:
            await message.respond(b"")

        async with await nats.connect(url) as client:
            # At the default limits, nats-py drops what a burst queues up.
            await client.subscribe(
                event, cb=count, pending_msgs_limit=10**7, pending_bytes_limit=2**31
            )
            await client.subscribe(f"{event}.open", cb=answer)
            await client.flush()
            subscribed()
            await asyncio.Event().wait()
