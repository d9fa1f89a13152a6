"""Decides when the open batches of an event loop's sources leave.

They leave at the end of the turn. If the last ones have only just left, they wait while every
turn brings more rows, since a batch costs as much as thirty rows do.
"""

import asyncio
import math
from collections.abc import Callable

from nexusnotify.client.publishing.outbox import Outbox
from nexusnotify.client.time_slice import TimeSlice

WAIT_S = 0.001
_LONGEST_WAIT_S = 0.02
# With many sources a millisecond is too short, for sending would still take most of the time.
_WAIT_PER_SENDING = 2


class Batcher:
    def __init__(self) -> None:
        self.time_slice = TimeSlice()
        self.is_busy = False
        self._open: dict[Outbox, Callable[[], None]] = {}
        self._fields = 0
        self._wait_s = WAIT_S
        self._due_at = self._sent_at = -math.inf

    def add(self, outbox: Outbox, send: Callable[[], None]) -> None:
        self._open[outbox] = send
        if not self.is_busy:
            loop = asyncio.get_running_loop()
            time, self.is_busy, self._fields = loop.time(), True, 0
            self._due_at = time + self._wait_s * (time - self._sent_at < self._wait_s)
            loop.call_soon(self._turned, loop)

    def discard(self, outbox: Outbox) -> None:
        self._open.pop(outbox, None)

    def _turned(self, loop: asyncio.AbstractEventLoop) -> None:
        began, before = loop.time(), self._fields
        self._fields = sum([len(one.fields) for one in self._open])
        if self._fields > before and began < self._due_at:
            loop.call_soon(self._turned, loop)
            return
        sends, self._open, self.is_busy = self._open.values(), {}, False
        for send in sends:
            send()
        self._sent_at = loop.time()
        wait_s = _WAIT_PER_SENDING * (self._sent_at - began)
        self._wait_s = min(max(WAIT_S, wait_s), _LONGEST_WAIT_S)
