"""Bounds the time that an event loop spends on its links before it runs its timers.

A loop reads every socket that is ready in one turn, and uvloop reads each up to 32 times. Under
overload each turn would be longer than the last, and heartbeats are timers.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from time import perf_counter
from weakref import WeakValueDictionary

_SLICE_S = 0.005
_LONGEST_SLICE_S = 0.5


class ReadQueue:
    """While it `is_full`, a link must not handle what arrives, but add a call to `waiting`."""

    def __init__(self) -> None:
        self.is_full = False
        self.waiting: deque[Callable[[], None]] = deque()
        self._busy_s = self._paused_at = 0.0

    def charge(self, began: float) -> None:
        self._busy_s += perf_counter() - began
        if self._busy_s > _SLICE_S and not self.is_full:
            self._pause()

    def _pause(self) -> None:
        self.is_full, self._paused_at = True, perf_counter()
        asyncio.get_running_loop().call_soon(self._go_on)

    def _go_on(self) -> None:
        # Reading gets as long as everything else has just had, so that neither starves the other.
        began = perf_counter()
        ends_at = began + min(max(_SLICE_S, began - self._paused_at), _LONGEST_SLICE_S)
        try:
            while self.waiting and perf_counter() < ends_at:
                self.waiting.popleft()()
        finally:
            self.is_full, self._busy_s = False, 0.0
            if self.waiting:
                self._pause()


_queues: WeakValueDictionary[asyncio.AbstractEventLoop, ReadQueue] = WeakValueDictionary()


def read_queue() -> ReadQueue:
    """That of the running loop."""
    return _queues.setdefault(asyncio.get_running_loop(), ReadQueue())
