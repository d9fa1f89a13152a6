"""A keyed tumbling average, beside a plain loop."""

import random
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from time import perf_counter
from typing import Any

from nexusnotify import Notification, NotificationReceiver
from nexusnotify_tools.bench.doors.prepared import NexusPrepared, Row
from nexusnotify_tools.bench.systems.base import Loop
from nexusnotify_tools.bench.tally import Inbox
from nexusnotify_tools.bench.workload import Workload

_SQL = (
    'SELECT key, window_start, avg(temperature) AS mean, count(*) AS n FROM "{}" '
    "GROUP BY key, TUMBLE(time, INTERVAL '10' MINUTE)"
)
_WINDOW_S = 600
_KEYS = [f"mote{number}" for number in range(100)]
_START, _APART = datetime(2024, 2, 7, tzinfo=UTC), timedelta(milliseconds=60)
_CLOSER = "closer"  # the key of two last readings, which close the windows and are not counted


class NexusQuery(NexusPrepared):
    def _rows(self, workload: Workload) -> list[Row]:
        end = _START + (workload.count or 1) * _APART + timedelta(seconds=_WINDOW_S)
        return [*_readings(workload), *[(_CLOSER, end, None, None)] * 2]

    async def _read(self, receiver: NotificationReceiver, inbox: Inbox) -> None:
        add = inbox.expect(_averages(_readings(inbox.workload)))

        def count(row: Notification) -> None:
            if row.key != _CLOSER:
                start, mean, n = row.data["window_start"], row.data["mean"], row.data["n"]
                add((row.key, start.timestamp(), round(mean * n * 100), n))

        await receiver.query(_SQL.format(*inbox.workload.patterns()), count)
        await inbox.stay()


class QueryLoop(Loop):
    name = "Plain loop"

    def seconds(self, workload: Workload) -> float:
        readings = list(_readings(workload))
        began = perf_counter()
        _averages(readings)
        return perf_counter() - began


def _readings(workload: Workload) -> Iterator[Row]:
    rng = random.Random(1)
    for number in range(workload.count or 1):
        data = {"temperature": int(1500 + 1000 * rng.random()) / 100, "humidity": 40.5}
        yield _KEYS[number % len(_KEYS)], _START + number * _APART, None, data


def _averages(readings: Iterable[Any]) -> list[tuple[str, float, int, int]]:
    """Key, start, total and count. The total is in hundredths, so that rounding cannot differ."""
    groups: dict[tuple[str, float], list[Any]] = {}
    for key, time, _, data in readings:
        group = groups.setdefault((key, time.timestamp() // _WINDOW_S), [0.0, 0])
        group[0] += data["temperature"]
        group[1] += 1
    return [(key, at * _WINDOW_S, round(s * 100), n) for (key, at), (s, n) in groups.items()]
