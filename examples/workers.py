"""Two workers share orders by customer, and each carries on from its checkpoint after a restart."""

import asyncio
import tempfile
from pathlib import Path

from nexusnotify import NotificationNode, NotificationReceiver, NotificationSource, Timeout


async def work_until_idle(node, share, folder):
    async with NotificationReceiver(node) as receiver:
        orders = await receiver.subscribe(
            "order/new", shard=(share, 2), checkpoint=folder / f"worker-{share}"
        )
        try:
            while True:
                order = await orders.receive(timeout=0.3)
                print(f"worker {share}: order {order.data} of {order.key}")
        except Timeout:
            return


async def main(folder):
    async with NotificationNode() as node, NotificationSource(node) as source:
        for first in (1, 5):
            # The workers are not running now, and miss nothing.
            await asyncio.gather(*(work_until_idle(node, share, folder) for share in (0, 1)))
            for number in range(first, first + 4):
                await source.publish("order/new", number, key=f"customer-{number}")
        await asyncio.gather(*(work_until_idle(node, share, folder) for share in (0, 1)))


with tempfile.TemporaryDirectory() as name:
    asyncio.run(main(Path(name)))
