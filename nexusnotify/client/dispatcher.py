"""One task that does the work of many, so that none of them need be woken for it."""

import asyncio
from collections import deque
from typing import Protocol

from nexusnotify.client.time_slice import TimeSlice
from nexusnotify.tasks import Signal, log

_EXTRA_S_PER_JOB = 2e-5
_MOST_EXTRA_S = 0.04


class Job(Protocol):
    is_due: bool

    def step(self) -> None:
        """Do what can be done without waiting, until the time slice ends."""

    def wake(self) -> None:
        """Carry on without the dispatcher."""


class Dispatcher:
    def __init__(self, time_slice: TimeSlice) -> None:
        self._time_slice = time_slice
        self._due: deque[Job] = deque()
        self._added = Signal()
        self._task: asyncio.Task[None] | None = None

    def add(self, job: Job) -> None:
        if job.is_due:
            return
        if not self._due:
            self._added.notify()
            if not self._task:
                self._task = asyncio.get_running_loop().create_task(self._run())
                self._task.add_done_callback(self._ended)
        job.is_due = True
        self._due.append(job)

    def put_back(self, job: Job, *, first: bool) -> None:
        """From within its step, when it has more to do."""
        if not job.is_due:
            job.is_due = True
            (self._due.appendleft if first else self._due.append)(job)

    async def stop(self) -> None:
        if task := self._task:
            task.cancel()
            await asyncio.wait([task])

    async def _run(self) -> None:
        due, time_slice = self._due, self._time_slice
        while True:
            if not due:
                await self._added.wait()
            elif time_slice.clock() >= time_slice.ends_at:
                await time_slice.renew()
                # Or frames would be decoded faster than they are handed over, and pile up.
                time_slice.extend(min(_EXTRA_S_PER_JOB * len(due), _MOST_EXTRA_S))
            else:
                job = due.popleft()
                job.is_due = False
                job.step()

    def _ended(self, task: asyncio.Task[None]) -> None:
        """It was cancelled, or a callback's `sys.exit` has left the loop through it."""
        note_exit(task)
        self._task = None
        while self._due:
            job = self._due.popleft()
            job.is_due = False
            job.wake()


def note_exit(work: asyncio.Future[None]) -> None:
    """A callback's `sys.exit` has left the loop already, so asyncio need not log it too."""
    error = None if work.cancelled() else work.exception()
    if isinstance(error, Exception):
        log.error("a subscription's callbacks have stopped", exc_info=error)
