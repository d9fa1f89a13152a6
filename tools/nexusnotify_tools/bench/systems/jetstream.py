"""NATS JetStream at its fastest: one copy, in memory, with nothing waiting for a round trip."""

import json
from typing import TYPE_CHECKING

from nexusnotify_tools.bench.systems.nats_core import QUEUE_LIMITS, NatsCore, counting, subject
from nexusnotify_tools.bench.tally import Inbox
from nexusnotify_tools.bench.workload import Supply

if TYPE_CHECKING:
    from nats.aio.client import Client


class JetStream(NatsCore):
    name = "NATS JetStream"
    family = "jetstream"
    storage = "memory"

    def _config(self, common: str, folder: str) -> str:
        return f"{common}jetstream {{store_dir: {json.dumps(folder)}}}\n"

    async def _publish(self, client: "Client", supply: Supply) -> None:
        stream, event = client.jetstream(), subject(supply.workload.prefix)
        for payload in supply.payloads():
            await stream.publish_async(event, payload)
            if supply.paced:
                await supply.pause()
        await stream.publish_async_completed()

    async def _subscribe(self, client: "Client", inbox: Inbox) -> None:
        from nats.js.api import StorageType

        stream, event = client.jetstream(), subject(inbox.workload.prefix)
        ((_, add),) = inbox.subscriptions()
        await stream.add_stream(name="bench", subjects=[event], storage=StorageType(self.storage))
        # An ordered consumer sends no acknowledgement for each message.
        await stream.subscribe(
            event, cb=counting(add, inbox), ordered_consumer=True, **QUEUE_LIMITS
        )
