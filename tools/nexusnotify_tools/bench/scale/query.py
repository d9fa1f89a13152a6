"""A keyed tumbling average, beside a plain subscription to the same readings."""

import os
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from statistics import median
from time import perf_counter, process_time
from typing import NamedTuple

from nexusnotify import Gap, NotificationReceiver, NotificationSource, Timeout
from nexusnotify_tools.bench.scale.finding import MB, Finding, under
from nexusnotify_tools.bench.usage import Meter
from nexusnotify_tools.bench.workers import Worker, together, worker
from nexusnotify_tools.processes import local_cluster

_CASE = "query"
_SQL = (
    'SELECT key, window_start, avg(temperature) AS mean, count(*) AS n FROM "{}" '
    "GROUP BY key, TUMBLE(time, INTERVAL '10' MINUTE)"
)
_KEYS = [f"mote{number}" for number in range(100)]
_EVERY = timedelta(seconds=6)  # so a row stands for 100 readings
_WINDOW = timedelta(minutes=10)
_QUIET_S = 15
_TARGET_PERCENT = 40


class Sensors:
    async def connect(self, url: str) -> None:
        self._source = NotificationSource(url)
        self._time = datetime(2004, 3, 1, tzinfo=UTC)

    async def send(self, event: str, count: int) -> float:
        """Return when it began. A last reading, which is not counted, closes the windows."""
        publish, began = self._source.publish, perf_counter()
        for sent in range(0, count, len(_KEYS)):
            time = self._time = self._time + _EVERY
            data = {"temperature": 20 + sent % 997 / 100, "humidity": 40.5}
            for key in _KEYS[: count - sent]:
                await publish(event, data, key=key, time=time)
        self._time += _WINDOW
        await publish(event, key="last", time=self._time)
        await self._source.flush()
        return began


class Count(NamedTuple):
    counted: int
    gaps: int
    ended_at: float
    processor_s: float
    peak_bytes: int


class CountingReceiver:
    async def open(self, url: str, event: str, is_query: bool) -> None:
        self._receiver, self._is_query = NotificationReceiver(url), is_query
        self._gaps: list[Gap] = []
        self._subscription = await (
            self._receiver.query(_SQL.format(event), on_gap=self._gaps.append)
            if is_query
            else self._receiver.subscribe(event, on_gap=self._gaps.append)
        )

    async def read(self, count: int) -> Count:
        """Both kinds look at the data of all that they are handed."""
        counted, before_s = 0, process_time()
        with suppress(Timeout):
            while counted < count:
                batch = await self._subscription.receive_many(timeout=_QUIET_S)
                if self._is_query:
                    counted += sum(row.data["n"] for row in batch if row.key != "last")
                else:
                    counted += sum(one.data is not None for one in batch)
        times = perf_counter(), process_time() - before_s
        return Count(counted, len(self._gaps), *times, Meter([os.getpid()]).total().peak_bytes)


async def query(count: int = 500_000, runs: int = 5) -> list[Finding]:
    """The two take turns, `count` readings at a time. Then the query goes on to ten times that."""
    counts: list[Count] = []
    async with (
        local_cluster(1) as (node,),
        worker(Sensors) as sensors,
        worker(CountingReceiver) as plain,
        worker(CountingReceiver) as querying,
        worker(CountingReceiver) as lasting,
    ):

        async def trial(
            reader: Worker[CountingReceiver], event: str, size: int
        ) -> tuple[float, Count]:
            async def read() -> float:
                counts.append(await reader.call(CountingReceiver.read, size))
                return counts[-1].ended_at

            ended, began = await together(read(), sensors.call(Sensors.send, event, size))
            return size / (ended - began), counts[-1]

        await sensors.call(Sensors.connect, node.url)
        await querying.call(CountingReceiver.open, node.url, "lab/query", True)
        await lasting.call(CountingReceiver.open, node.url, "lab/long", True)
        await plain.call(CountingReceiver.open, node.url, "lab/plain", False)
        plains, queries = [], []
        for _ in range(runs):
            plains.append(await trial(plain, "lab/plain", count))
            queries.append(await trial(querying, "lab/query", count))
        _, long = await trial(lasting, "lab/long", 10 * count)

    plain_rate, query_rate = (median(rate for rate, _ in each) for each in (plains, queries))
    plain_s, query_s = (median(one.processor_s for _, one in each) for each in (plains, queries))
    share, target = 100 * query_rate / plain_rate, f"at least {_TARGET_PERCENT}"
    owed, counted = (2 * runs + 10) * count, sum(one.counted for one in counts)
    gaps = plains[-1][1].gaps + queries[-1][1].gaps + long.gaps
    short_bytes, peak = queries[0][1].peak_bytes, "querying process at its peak, by {:,} readings"
    return [
        Finding(_CASE, "plain subscription", plain_rate, "readings a second"),
        Finding(_CASE, "keyed tumbling average", query_rate, "readings a second"),
        Finding(
            _CASE, "the query's share of that rate", share, "%", target, share >= _TARGET_PERCENT
        ),
        Finding(_CASE, "plain receiver's processor time", plain_s / count * 1e6, "µs a reading"),
        Finding(_CASE, "querying receiver's processor time", query_s / count * 1e6, "µs a reading"),
        Finding(_CASE, peak.format(count), short_bytes / MB, "MB"),
        Finding(_CASE, peak.format(10 * count), long.peak_bytes / MB, "MB"),
        under(_CASE, "the second peak over the first", long.peak_bytes / short_bytes, "times", 1.2),
        Finding(_CASE, "counted", counted, "readings", f"all {owed:,}", counted == owed),
        Finding(_CASE, "gaps", gaps, "", "0", gaps == 0),
    ]
