"""Positions against many area subscriptions at one node."""

import asyncio
import gc
from itertools import cycle, islice
from time import perf_counter

import psutil

from nexusnotify import Gap, Notification, NotificationReceiver, NotificationSource, Subscription
from nexusnotify_tools.bench.scale.finding import MB, Finding, under
from nexusnotify_tools.bench.scale.ground import Ground
from nexusnotify_tools.bench.workers import together, worker
from nexusnotify_tools.processes import local_cluster

_EVENT = "vehicle/position"
_OPEN_CALLS = 500
_QUIET_S = 15
_PACED_S = 0.002


class Vehicles:
    async def connect(self, url: str) -> None:
        self._source = NotificationSource(url)
        await self._source.advertise(_EVENT)

    async def send(self, ground: Ground, count: int, all_inside: bool) -> tuple[float, float]:
        """Return when it began, and when the last had been matched and was in its queue."""
        positions, publish = ground.positions(count, all_inside=all_inside), self._source.publish
        began = perf_counter()
        for position in positions:
            await publish(_EVENT, key="vehicle", location=position)
        await self._source.flush()
        return began, perf_counter()

    async def trickle(self, ground: Ground, count: int) -> None:
        for number in islice(cycle(range(0, ground.fences, 7)), count):
            await self._source.publish(_EVENT, perf_counter(), location=ground.centre(number))
            await asyncio.sleep(_PACED_S)


class Watchers:
    def __init__(self) -> None:
        self._arrived = 0
        self._last_at = self._longest_s = 0.0
        self._gaps: list[Gap] = []

    async def subscribe(self, url: str, ground: Ground) -> None:
        self._receiver = NotificationReceiver(url, connect_timeout=None)
        numbers = iter(range(ground.fences))
        gc.disable()  # it stands for many programs, whose pauses would not add up

        async def take_turns() -> None:
            for number in numbers:
                await self._fence(ground, number)

        await together(*(take_turns() for _ in range(_OPEN_CALLS)))

    async def churn(self, ground: Ground, seconds: float) -> int:
        """Add and remove fences between the others, one at a time, and return how many."""
        count, until = 0, perf_counter() + seconds
        while perf_counter() < until:
            count += 1
            x, y = ground.centre(count * 7919 % ground.fences)
            subscription = await self._receiver.subscribe(_EVENT, area=(x + 0.004, y + 0.004))
            await subscription.unsubscribe()
        return count

    async def tally(self, expected: int) -> tuple[int, int, float, float]:
        """Arrivals and gaps since the last call, the time of the last, and the longest delay."""
        began = perf_counter()
        while self._arrived < expected and perf_counter() - max(began, self._last_at) < _QUIET_S:
            await asyncio.sleep(0.05)
        found = self._arrived, len(self._gaps), self._last_at, self._longest_s
        self._arrived, self._longest_s = 0, 0.0
        self._gaps.clear()
        return found

    async def _fence(self, ground: Ground, number: int) -> Subscription:
        area, gaps = ground.fence(number), self._gaps
        return await self._receiver.subscribe(_EVENT, self._count, area=area, on_gap=gaps.append)

    def _count(self, notification: Notification) -> None:
        self._arrived += 1
        self._last_at = perf_counter()
        if notification.data:
            self._longest_s = max(self._longest_s, self._last_at - notification.data)


async def fences(
    case: str, count: int, target: int, positions: int = 500_000, paced: int = 5000
) -> list[Finding]:
    ground = Ground(count)
    trials = [("5% of them inside", positions, False), ("all inside", positions // 5, True)]
    bare = [ground.bare_query(ground.positions(n, all_inside=inside)) for _, n, inside in trials]
    findings, owed, arrived, gaps = [], paced, 0, 0
    async with (
        local_cluster(1) as (node,),
        worker(Vehicles) as vehicles,
        worker(Watchers) as watchers,
    ):
        await vehicles.call(Vehicles.connect, node.url)
        began = perf_counter()
        await watchers.call(Watchers.subscribe, node.url, ground)
        findings.append(
            Finding(case, f"making {count:,} subscriptions", perf_counter() - began, "s")
        )
        for (name, sent, inside), (pairs, bare_s) in zip(trials, bare, strict=True):
            began, flushed = await vehicles.call(Vehicles.send, ground, sent, inside)
            got, missed, last_at, _ = await watchers.call(Watchers.tally, pairs)
            owed, arrived, gaps = owed + pairs, arrived + got, gaps + missed
            rate = sent / (max(flushed, last_at) - began)
            findings += [
                Finding(
                    case,
                    f"positions, {name}",
                    rate,
                    "a second",
                    f"at least {target:,}",
                    rate >= target,
                ),
                Finding(case, "the same for shapely's bare query", sent / bare_s, "a second"),
            ]
        trickle = asyncio.create_task(vehicles.call(Vehicles.trickle, ground, paced))
        changes = await watchers.call(Watchers.churn, ground, paced * _PACED_S)
        await trickle
        got, missed, _, longest_s = await watchers.call(Watchers.tally, paced)
        resident_bytes = psutil.Process(node.pid).memory_info().rss
        await node.kill()  # or it would tidy up after every subscription
    arrived, gaps = arrived + got, gaps + missed
    return [
        *findings,
        Finding(case, "delivered", arrived, "notifications", f"all {owed:,}", arrived == owed),
        Finding(case, "gaps", gaps, "", "0", gaps == 0),
        Finding(case, "subscriptions added and removed", changes, ""),
        under(case, "longest delay meanwhile", longest_s * 1000, "ms", 100),
        under(case, "the node", resident_bytes / MB, "MB", 4000),
    ]
