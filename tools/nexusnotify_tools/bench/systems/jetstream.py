"""NATS JetStream at its fastest: one copy, in memory, with nothing waiting for a round trip."""

import json
from typing import TYPE_CHECKING

from nexusnotify_tools.bench.systems.nats_core import QUEUE_LIMITS, NatsCore, counting
from nexusnotify_tools.bench.tally import Tally
from nexusnotify_tools.bench.workload import Supply

if TYPE_CHECKING:
    from nats.aio.client import Client


class JetStream(NatsCore):
    family = "jetstream"

    def __init__(self, name: str, window: int) -> None:
        self.name = name
        self._window = window  # how many may await their acknowledgement

    def _config(self, common: str, folder: str) -> str:
        return f"{common}jetstream {{store_dir: {json.dumps(folder)}}}\n"

    async def _publish(self, client: "Client", event: str, supply: Supply) -> None:
        stream = client.jetstream(publish_async_max_pending=self._window)
        for payload in supply.payloads():
            await stream.publish_async(event, payload)
            if supply.paced:
                await supply.pause()
        await stream.publish_async_completed()

    async def _subscribe(self, client: "Client", event: str, tally: Tally) -> None:
        from nats.js.api import StorageType

        stream = client.jetstream()
        await stream.add_stream(name="bench", subjects=[event], storage=StorageType.MEMORY)
        # An ordered consumer sends no acknowledgement for each message.
        await stream.subscribe(event, cb=counting(tally), ordered_consumer=True, **QUEUE_LIMITS)
