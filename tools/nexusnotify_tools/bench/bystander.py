"""Holds subscriptions to events that nobody publishes. It takes a node's URL and their number."""

import asyncio
import os
import sys

from nexusnotify import NotificationReceiver
from nexusnotify_tools.bench.children import when_released

_AT_ONCE = 1000


async def _hold(url: str, count: int) -> None:
    async with NotificationReceiver(url) as receiver:
        held = []
        for first in range(0, count, _AT_ONCE):
            events = (f"unrelated/{n}" for n in range(first, min(first + _AT_ONCE, count)))
            held += await asyncio.gather(*map(receiver.subscribe, events))
        print("subscribed", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    from nexusnotify_tools.running import run

    when_released(lambda: os._exit(0))
    run(_hold(sys.argv[1], int(sys.argv[2])))
