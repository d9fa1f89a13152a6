"""Makes code that never has to wait share its event loop all the same."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Callable
from itertools import islice

_SLICE_S = 0.005
_LONGEST_SLICE_S = 0.5
_LEAST_WOKEN = 16
# One turn of the loop is not enough to dial a node, so a long stall is followed by a real pause.
_STALL_S = 0.02
_PAUSE_SHARE = 0.05
_LONGEST_PAUSE_S = 0.02


class TimeSlice:
    """In each turn of the loop, its users together may run for a few milliseconds.

    Before each step they test `clock() < ends_at`, and await `renew` if that fails.
    """

    def __init__(self) -> None:
        self.clock: Callable[[], float] = lambda: 0.0  # until there is a loop
        self.ends_at = self._latest_end = -math.inf
        self._handle: asyncio.Handle | None = None
        self._waiting: OrderedDict[object, asyncio.Future[None]] = OrderedDict()
        self._admitted = 0

    @property
    def is_running(self) -> bool:
        """Whether it has been used since the loop last turned."""
        return self._handle is not None

    def begin(self, extra_s: float = 0.0) -> None:
        """If it has begun in this turn of the loop, it only grows by `extra_s`, up to a limit."""
        if self._handle is None:
            loop = asyncio.get_running_loop()
            self.clock, self._handle, time = loop.time, loop.call_soon(self._turned), loop.time()
            self.ends_at, self._latest_end = time + _SLICE_S, time + _LONGEST_SLICE_S
        self.ends_at = min(self.ends_at + extra_s, self._latest_end)

    def end(self) -> None:
        self.begin()
        self.ends_at = self._latest_end = self.clock()

    async def renew(self) -> None:
        if self._handle is None:
            self.begin()
        elif self.clock() >= self.ends_at:
            await self._wait_in_line()

    async def _wait_in_line(self) -> None:
        place, loop = object(), asyncio.get_running_loop()
        try:
            while self.clock() >= self.ends_at:
                self._waiting[place] = loop.create_future()
                await self._waiting[place]
                if self.ends_at == -math.inf:
                    self.ends_at = self.clock() + _SLICE_S
            self._admitted += 1
        finally:
            self._waiting.pop(place, None)

    def _turned(self) -> None:
        stalled_s, self.ends_at = self.clock() - self.ends_at, -math.inf
        if not self._waiting:
            self._handle = None
        elif _STALL_S < stalled_s < math.inf:
            pause_s = min(stalled_s * _PAUSE_SHARE, _LONGEST_PAUSE_S)
            self._handle = asyncio.get_running_loop().call_later(pause_s, self._turned)
        else:
            # Waking all, of whom few would get their turn, would cost the square of their number.
            for waiter in islice(self._waiting.values(), _LEAST_WOKEN + 2 * self._admitted):
                if not waiter.done():
                    waiter.set_result(None)
            self._admitted = 0
            self._handle = asyncio.get_running_loop().call_soon(self._turned)


UNLIMITED = TimeSlice()
UNLIMITED.ends_at = math.inf
