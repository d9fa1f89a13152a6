"""Area subscriptions with every position inside one, beside shapely's bare query."""

import asyncio
import random
from collections.abc import Callable
from importlib import metadata
from itertools import cycle, islice

from nexusnotify import Notification, NotificationReceiver
from nexusnotify_tools.bench.doors.prepared import NexusPrepared, Row
from nexusnotify_tools.bench.scale.ground import Ground, Position
from nexusnotify_tools.bench.systems.base import Loop
from nexusnotify_tools.bench.tally import DAMAGED, Inbox
from nexusnotify_tools.bench.workload import Workload

FENCES = 23_000
_AT_ONCE = 500
_SPREAD = 0.0007  # degrees each way, which stays inside a fence


class NexusFences(NexusPrepared):
    def _rows(self, workload: Workload) -> list[Row]:
        return [("v", None, at, number) for number, at in enumerate(_positions(workload))]

    async def _read(self, receiver: NotificationReceiver, inbox: Inbox) -> None:
        (ground, turns), (event,) = _ground(inbox.workload), inbox.workload.event_ids()
        add, inbox.lanes = inbox.tallies[0].add, len(turns)

        def counting(turn: int) -> Callable[[Notification], None]:
            return lambda one: add(one.data if one.data % len(turns) == turn else DAMAGED)

        calls = (
            receiver.subscribe(event, counting(turn), area=ground.fence(fence))
            for turn, fence in enumerate(turns)
        )
        while some := list(islice(calls, _AT_ONCE)):
            await asyncio.gather(*some)
        await inbox.stay()


class ShapelyQuery(Loop):
    name = "Bare query"

    async def version(self) -> str:
        return f"shapely {metadata.version('shapely')}"

    def seconds(self, workload: Workload) -> float:
        return _ground(workload)[0].bare_query(_positions(workload))[1]


def _ground(workload: Workload) -> tuple[Ground, list[int]]:
    """The fences, and the order in which positions visit them."""
    count = min(FENCES, workload.count or FENCES)
    return Ground(count), random.Random(1).sample(range(count), count)


def _positions(workload: Workload) -> list[Position]:
    (ground, turns), within = _ground(workload), random.Random(2).uniform
    centres = islice(cycle(map(ground.centre, turns)), workload.count)
    return [(x + within(-_SPREAD, _SPREAD), y + within(-_SPREAD, _SPREAD)) for x, y in centres]
