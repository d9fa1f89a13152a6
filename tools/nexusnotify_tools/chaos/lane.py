"""One direction of one link, which can be stalled, delayed or throttled but keeps its order."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

_TRICKLE_EVERY_S = 0.02


class Condition(NamedTuple):
    cut: bool = False
    delay_s: float = 0.0
    bytes_per_s: float | None = None


CLEAR = Condition()


class _Waiting(NamedTuple):
    since: float
    size_bytes: int
    arrive: Callable[[], None]


class Lane:
    def __init__(self, trickle: Callable[[], None]) -> None:
        """`trickle` is called now and then while a long frame squeezes through a throttle."""
        self.condition = CLEAR
        self.waiting_bytes = 0
        self._trickle = trickle
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[_Waiting] = deque()
        self._free_at = 0.0
        self._timer: asyncio.Handle | None = None

    @property
    def is_clear(self) -> bool:
        return self.condition == CLEAR and not self._waiting

    def change(self, condition: Condition) -> None:
        if condition != self.condition:
            self.condition = condition
            self._free_at = self._loop.time()  # time spent stalled earns no burst
            self._look_again()

    def put(self, size_bytes: int, arrive: Callable[[], None]) -> None:
        """Call `arrive` when something of this size has crossed, and never before returning."""
        self._waiting.append(_Waiting(self._loop.time(), size_bytes, arrive))
        self.waiting_bytes += size_bytes
        if len(self._waiting) == 1:
            self._look_again()

    def drop_all(self) -> None:
        self._waiting.clear()
        self.waiting_bytes = 0
        if self._timer:
            self._timer.cancel()

    def _look_again(self, after_s: float = 0) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(after_s, self._move)

    def _move(self) -> None:
        while self._waiting and not self.condition.cut:
            _, delay_s, bytes_per_s = self.condition
            first, now = self._waiting[0], self._loop.time()
            begins = max(first.since + delay_s, self._free_at)
            ends = begins + (first.size_bytes / bytes_per_s if bytes_per_s else 0)
            if now < ends:
                if now > begins + _TRICKLE_EVERY_S:
                    self._trickle()
                self._look_again(min(ends, max(begins, now) + _TRICKLE_EVERY_S) - now)
                return
            self._waiting.popleft()
            self.waiting_bytes -= first.size_bytes
            self._free_at = ends
            first.arrive()
