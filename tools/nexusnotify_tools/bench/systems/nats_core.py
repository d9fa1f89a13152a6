"""NATS core through nats-py, which is optional and so is imported late."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from importlib import metadata
from typing import TYPE_CHECKING, Any

import msgpack

from nexusnotify_tools.bench.systems import programs
from nexusnotify_tools.bench.systems.base import PATIENCE_S, Servers, System
from nexusnotify_tools.bench.tally import Tally
from nexusnotify_tools.bench.workload import Supply

if TYPE_CHECKING:
    from nats.aio.client import Client
    from nats.aio.msg import Msg

# At the default limits, the server disconnects a receiver in a burst, and nats-py drops the burst.
_CONFIG = "listen: '127.0.0.1:{port}'\nmax_pending: 4GB\n"
QUEUE_LIMITS: dict[str, Any] = {"pending_msgs_limit": 10**7, "pending_bytes_limit": 2**32}
_FLUSH_BYTES = 128 * 1024  # faster than the default of 2 MiB


class NatsCore(System):
    name = "NATS core"
    family = "nats"

    def missing(self) -> list[str]:
        return programs.missing_program("nats-server") + programs.missing_library("nats", "nats-py")

    async def versions(self) -> dict[str, str]:
        server = await programs.program_version("nats-server", "--version")
        return {"nats-server": server, "nats-py": metadata.version("nats-py")}

    @asynccontextmanager
    async def servers(self, count: int) -> AsyncIterator[Servers]:
        urls, pids = [], []
        routes: list[str] = []
        async with AsyncExitStack() as running:
            for _ in range(count):
                port = programs.free_port()
                text = _CONFIG.format(port=port)
                if count > 1:
                    address = f"127.0.0.1:{programs.free_port()}"
                    text += f"cluster {{name: bench, listen: '{address}', routes: {routes}}}\n"
                    routes.append(f"nats://{address}")
                server = programs.server("nats-server", port, partial(self._config, text))
                pids.append(await running.enter_async_context(server))
                urls.append(f"nats://127.0.0.1:{port}")
            yield Servers(urls, pids)

    async def send(self, url: str, event: str, supply: Supply) -> None:
        import nats

        async with await nats.connect(url, pending_size=_FLUSH_BYTES) as client:
            # A subscription takes a moment to reach another server, and until then is missed.
            async with asyncio.timeout(PATIENCE_S):
                while True:
                    with suppress(nats.errors.NoRespondersError, nats.errors.TimeoutError):
                        await client.request(f"open.{event}")
                        break
                    await asyncio.sleep(0.01)
            await self._publish(client, event, supply)
            await client.flush(PATIENCE_S)

    async def receive(
        self, url: str, event: str, tally: Tally, subscribed: Callable[[], None]
    ) -> None:
        import nats

        async def answer(message: "Msg") -> None:
            await message.respond(b"")

        async with await nats.connect(url) as client:
            await self._subscribe(client, event, tally)
            await client.subscribe(f"open.{event}", cb=answer)
            await client.flush()
            subscribed()
            await asyncio.Event().wait()

    def _config(self, common: str, folder: str) -> str:
        return common

    async def _publish(self, client: "Client", event: str, supply: Supply) -> None:
        for payload in supply.payloads():
            await client.publish(event, payload)
            if supply.paced:
                await supply.pause()

    async def _subscribe(self, client: "Client", event: str, tally: Tally) -> None:
        await client.subscribe(event, cb=counting(tally), **QUEUE_LIMITS)


class NatsRecords(NatsCore):
    name = "NATS core with msgpack"

    async def _publish(self, client: "Client", event: str, supply: Supply) -> None:
        pack = msgpack.Packer(datetime=True).pack
        for subject, key, time, data in supply.records(f"{event}."):
            await client.publish(subject, pack((key, time, data)))

    async def _subscribe(self, client: "Client", event: str, tally: Tally) -> None:
        async def count(message: "Msg") -> None:
            key, time, data = msgpack.unpackb(message.data, timestamp=3)  # 3: as a datetime
            tally.add_record(message.subject, key, time, data)

        await client.subscribe(f"{event}.*", cb=count, **QUEUE_LIMITS)


def counting(tally: Tally) -> Callable[["Msg"], Awaitable[None]]:
    async def count(message: "Msg") -> None:
        tally.add(message.data)

    return count
