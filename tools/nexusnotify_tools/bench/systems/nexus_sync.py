"""`nexusnotify.sync` at both ends."""

import asyncio
from collections.abc import Callable

from nexusnotify_tools.bench.systems.nexus import Nexus, check_open
from nexusnotify_tools.bench.tally import Tally
from nexusnotify_tools.bench.workload import Supply


class NexusSync(Nexus):
    async def send(self, url: str, event: str, supply: Supply) -> None:
        from nexusnotify.sync import NotificationSource

        with NotificationSource(url) as source:
            source.publish(event)  # opens the path, and is not counted
            check_open(source.flush(), url)
            for payload in supply.payloads():
                source.publish(event, payload)
                if supply.paced:
                    await supply.pause()

    async def receive(
        self, url: str, event: str, tally: Tally, subscribed: Callable[[], None]
    ) -> None:
        from nexusnotify.sync import NotificationReceiver

        def read() -> None:
            with NotificationReceiver(url) as receiver:
                subscription = receiver.subscribe(event)
                subscribed()
                subscription.receive()  # the one that opens the path
                for notification in subscription:
                    tally.add(notification.data)

        await asyncio.to_thread(read)
