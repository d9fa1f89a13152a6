"""Through real node processes, whose clocks are those of uvloop, no first notification is lost.

Set RACES=20000 for a long run.
"""

import asyncio
import contextlib
import itertools
import os

import pytest

from nexusnotify import NotificationReceiver, NotificationSource
from nexusnotify_tools.processes import local_cluster
from tests.support import PATIENCE_S

RACES = int(os.environ.get("RACES", "1500"))

# Each step of a race is awaited in turn, but those that are joined by "+" run side by side.
ORDERS = (
    "subscribe",
    "advertise subscribe",
    "subscribe advertise",
    "advertise+subscribe",
    "publish flush subscribe",
    "publish subscribe",
    "publish+subscribe",
)


async def race(source, receiver, event, pattern, order):
    """What is published after the steps must arrive, and what was flushed before them must not."""
    subscriptions, gaps = [], []

    async def subscribe():
        subscriptions.append(await receiver.subscribe(pattern, on_gap=gaps.append))

    steps = {
        "subscribe": subscribe,
        "advertise": lambda: source.advertise(event),
        "publish": lambda: source.publish(event, "before"),
        "flush": source.flush,
    }
    for step in order.split():
        await asyncio.gather(*(steps[name]() for name in step.split("+")))
    await source.publish(event, "after")
    async with subscriptions[0] as subscription:
        got = []
        with contextlib.suppress(TimeoutError):
            while "after" not in got:
                got.append((await subscription.receive(PATIENCE_S)).data)
    may_overlap = "publish" in order and "flush" not in order
    assert got in (["after"], ["before"] * may_overlap + ["after"]), f"{event}: {order}"
    assert not gaps


@pytest.mark.timeout(120 + RACES // 20)
@pytest.mark.parametrize("size", [2, 3])
async def test_what_is_published_once_subscribe_has_returned_arrives(size) -> None:
    async with local_cluster(size) as nodes, contextlib.AsyncExitStack() as stack:
        urls = [node.url for node in nodes]
        receivers = [await stack.enter_async_context(NotificationReceiver(url)) for url in urls]
        sources = [await stack.enter_async_context(NotificationSource(url)) for url in urls]
        kinds = itertools.product(range(size), receivers, (False, True), ("open", "*"), ORDERS)
        # One at a time, since a busy machine is too slow to fit a race into one tick.
        for number, kind in zip(range(RACES), itertools.cycle(kinds)):
            at, receiver, one_shot, ending, order = kind
            names = f"door{number}/open", f"door{number}/{ending}"
            if one_shot:
                async with NotificationSource(urls[at]) as source:
                    await race(source, receiver, *names, order)
            else:
                await race(sources[at], receiver, *names, order)
