"""A source or a receiver of a workload, as a process: `python -m ...worker ASSIGNMENT`.

It is an ordinary client, given one URL. It takes one order a line, and answers each with how far
it has got in each source's numbers. What it sees goes to files, so that little is lost with it.
"""

import asyncio
import sys
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

import msgspec

from nexusnotify import Gap, Notification, NotificationReceiver, NotificationSource, Subscription
from nexusnotify_tools.chaos.jobs import NUMBER_BYTES, Assignment, ReceiverJob, SourceJob, event_of
from nexusnotify_tools.checker import Recorder
from nexusnotify_tools.checker import history as h
from nexusnotify_tools.processes import follow_parent
from nexusnotify_tools.running import run, write_stdout

_SAVE_EVERY_S = 0.25
_WAIT_WORTH_NOTING_S = 0.01
_MOST_OWED_S = 0.1


class Pace:
    """Keeps to a rate. Time that was lost to a fault is not made up for in a burst."""

    def __init__(self, rate: float) -> None:
        self._interval_s = 1 / rate
        self._due = time.monotonic()

    async def next_turn(self) -> None:
        now = time.monotonic()
        self._due = max(self._due, now - _MOST_OWED_S) + self._interval_s
        if self._due > now:
            await asyncio.sleep(max(self._due - now, 0.001))


class Worker(ABC):
    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self.recorder = Recorder(time.monotonic)
        self.positions: dict[str, int] = {}
        self.worst_latency_s: float | None = None

    @abstractmethod
    async def begin(self, tasks: asyncio.TaskGroup) -> None: ...

    @abstractmethod
    async def wind_down(self) -> None:
        """A source publishes no more, and a receiver reads as fast as it can."""

    @abstractmethod
    async def close(self) -> None: ...

    async def obey(self) -> None:
        orders: asyncio.Queue[bytes] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def enqueue(line: bytes) -> None:
            loop.call_soon_threadsafe(orders.put_nowait, line.strip())

        follow_parent(enqueue)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_saving())
            while True:
                order = await orders.get()
                if order == b"begin":
                    await self.begin(tasks)
                elif order == b"wind down":
                    await self.wind_down()
                elif order == b"close":
                    await self.close()
                self._save()
                write_stdout(msgspec.json.encode(self.positions) + b"\n")

    async def _keep_saving(self) -> None:
        while True:
            await asyncio.sleep(_SAVE_EVERY_S)
            self._save()

    def _save(self) -> None:
        path = Path(self.assignment.folder, self.assignment.job.name)
        with path.with_suffix(".history").open("ab") as file:
            file.write(self.recorder.take().json_lines())
        if self.worst_latency_s is not None:
            with path.with_suffix(".latency").open("a") as text:
                print(time.monotonic(), self.worst_latency_s, file=text)
            self.worst_latency_s = None


class SourceWorker(Worker):
    _publishing: asyncio.Task[None]

    def __init__(self, assignment: Assignment, job: SourceJob) -> None:
        super().__init__(assignment)
        self._job = job
        self._winding_down = False
        self._source = NotificationSource(
            assignment.url,
            name=job.name,
            buffer_bytes=job.buffer_bytes,
            hold=job.hold_s,
            connect_timeout=None,
        )

    async def begin(self, tasks: asyncio.TaskGroup) -> None:
        job, now = self._job, time.monotonic()
        await self._source.advertise(event_of(job.name))
        self.recorder.add(h.Opened(now, self._source.id, job.name, job.hold_s, job.buffer_bytes))
        self._publishing = tasks.create_task(self._publish())

    async def wind_down(self) -> None:
        self._winding_down = True
        await self._publishing

    async def close(self) -> None:
        began = time.monotonic()
        await self._source.close()
        self.recorder.add(h.Closed(began, time.monotonic(), self._source.id))

    async def _publish(self) -> None:
        job, source_id, seq = self._job, self._source.id, 0
        event, pace = event_of(job.name), Pace(job.rate) if job.rate else None
        while not self._winding_down:
            seq += 1
            began = time.monotonic()
            await self._source.publish(event, _data(seq, job.size_bytes))
            if (now := time.monotonic()) - began > _WAIT_WORTH_NOTING_S:
                self.recorder.add(h.Waited(began, now, source_id))
            self.recorder.published(source_id, seq, event, job.size_bytes)
            self.positions[source_id] = seq
            if pace:
                await pace.next_turn()


class ReceiverWorker(Worker):
    def __init__(self, assignment: Assignment, job: ReceiverJob) -> None:
        super().__init__(assignment)
        self._name = job.name
        self._pace = Pace(job.rate) if job.rate else None
        self._sizes_bytes = {event_of(name): size for name, size in assignment.sizes_bytes.items()}
        self._receiver = NotificationReceiver(
            assignment.url, buffer_bytes=job.buffer_bytes, connect_timeout=None
        )

    async def begin(self, tasks: asyncio.TaskGroup) -> None:
        patterns = self.assignment.patterns
        subscription = await self._receiver.subscribe(patterns, on_gap=self._missed)
        self.recorder.add(h.Subscribed(time.monotonic(), self._name, self._name, patterns))
        self._reading = tasks.create_task(self._read(subscription))

    async def wind_down(self) -> None:
        self._pace = None

    async def close(self) -> None:
        self._reading.cancel()
        await self._receiver.close()

    async def _read(self, subscription: Subscription) -> None:
        while True:
            batch = await subscription.receive_many(1 if self._pace else 1000)
            latency_s = time.time() - batch[0].time.timestamp()
            self.worst_latency_s = max(latency_s, self.worst_latency_s or 0)
            for one in batch:
                self.recorder.delivered(self._name, one.source, one.seq, intact=self._intact(one))
                self.positions[one.source] = one.seq
            if self._pace:
                await self._pace.next_turn()

    def _intact(self, one: Notification) -> bool:
        size_bytes = self._sizes_bytes.get(one.event)
        return size_bytes is not None and one.data == _data(one.seq, size_bytes)

    def _missed(self, gap: Gap) -> None:
        self.recorder.missed(self._name, gap)
        if gap.last is not None:
            self.positions[gap.source] = gap.last


def _data(seq: int, size_bytes: int) -> bytes:
    return seq.to_bytes(NUMBER_BYTES).ljust(size_bytes, b".")


async def _work(assignment: Assignment) -> None:
    job = assignment.job
    if isinstance(job, SourceJob):
        await SourceWorker(assignment, job).obey()
    else:
        await ReceiverWorker(assignment, job).obey()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        run(_work(msgspec.json.decode(sys.argv[1], type=Assignment)))
