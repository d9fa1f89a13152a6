"""A full disk: how soon its node is ready, and how quickly it answers about the past."""

from collections.abc import Awaitable, Callable, Sized
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import psutil

from nexusnotify import Notification, NotificationReceiver, NotificationSource
from nexusnotify.spatial import Circle
from nexusnotify_tools.bench.scale.finding import MB, Finding, under
from nexusnotify_tools.bench.workers import worker
from nexusnotify_tools.bench.workload import reading_data
from nexusnotify_tools.processes import NodeProcess

_EVENT = "vehicle/position"
_NOTE = "x" * 80  # so that ten million rows fill 2 GiB
_ACROSS, _STEP_DEGREES = 316, 0.001
_RADIUS_M = 600
_TRIES = 9


def _place(vehicle: int) -> tuple[float, float]:
    return -97.9 + vehicle % _ACROSS * _STEP_DEGREES, 30.1 + vehicle // _ACROSS * _STEP_DEGREES


class Fleet:
    async def report(self, url: str, objects: int, minutes: int, end: datetime) -> None:
        """Each vehicle once a minute."""
        async with NotificationSource(url) as source:
            for minute in range(minutes):
                time = end - timedelta(minutes=minutes - 1 - minute)
                data = reading_data(minute) | {"note": _NOTE}
                for one in range(objects):
                    await source.publish(
                        _EVENT, data, key=f"v{one}", time=time, location=_place(one)
                    )


async def stored(objects: int = 100_000, minutes: int = 100) -> list[Finding]:
    end = datetime.now(UTC)
    with TemporaryDirectory(prefix="nexusnotify-bench-") as folder:
        node = await NodeProcess.start(arguments=["--data-dir", folder])
        try:
            async with worker(Fleet) as fleet:
                began = perf_counter()
                await fleet.call(Fleet.report, node.url, objects, minutes, end)
                rate = objects * minutes / (perf_counter() - began)
            await node.kill()
            began = perf_counter()
            node = await NodeProcess.start(arguments=["--data-dir", folder])
            ready_s, resident = perf_counter() - began, psutil.Process(node.pid).memory_info().rss
            async with NotificationReceiver(node.url) as receiver:
                answers = await _answers(receiver, objects, minutes, end)
        finally:
            await node.kill()
        size_bytes = sum(one.stat().st_size for one in Path(folder).iterdir())
    return [
        Finding("stored", "published and confirmed", rate, "a second"),
        Finding("stored", "on disk", size_bytes / MB, "MB"),
        under("stored", "ready after a kill", ready_s, "s", 2),
        under("stored", "the node when ready", resident / MB, "MB", 200),
        *answers,
    ]


async def _answers(
    receiver: NotificationReceiver, objects: int, minutes: int, end: datetime
) -> list[Finding]:
    def vehicle(attempt: int) -> int:
        return attempt * 7919 % objects

    async def by_key(attempt: int) -> Sized:
        return await receiver.latest(_EVENT, key=f"v{vehicle(attempt)}")

    async def nearby(attempt: int) -> Sized:
        return await receiver.latest(_EVENT, area=Circle(_place(vehicle(attempt)), _RADIUS_M))

    async def track(attempt: int) -> list[Notification]:
        since = end - timedelta(minutes=59.5)
        return [
            one async for one in receiver.history(_EVENT, key=f"v{vehicle(attempt)}", since=since)
        ]

    (key_ms, ones), (near_ms, near), (track_ms, rows) = [
        await _timed(one) for one in (by_key, nearby, track)
    ]
    owed = _TRIES * (1 + min(60, minutes))
    return [
        under("stored", "latest of one key", median(key_ms), "ms", 5),
        under("stored", "latest in a circle", median(near_ms), "ms", 20),
        Finding("stored", "objects in a circle", near / _TRIES, ""),
        Finding("stored", "the first circle, which loads shapely", near_ms[0], "ms"),
        under("stored", "one object's last hour", median(track_ms), "ms", 200),
        Finding(
            "stored",
            "delivered",
            ones + rows,
            "notifications",
            f"all {owed:,}",
            ones + rows == owed,
        ),
    ]


async def _timed(ask: Callable[[int], Awaitable[Sized]]) -> tuple[list[float], int]:
    times_ms, count = [], 0
    for attempt in range(1, _TRIES + 1):
        began = perf_counter()
        count += len(await ask(attempt))
        times_ms.append((perf_counter() - began) * 1000)
    return times_ms, count
