"""Ends the calls of a token when it expires. Those that are under way together share a timer."""

import asyncio
import time


class Expiries:
    def __init__(self) -> None:
        self._calls: dict[float, tuple[asyncio.TimerHandle, set[asyncio.Timeout]]] = {}

    def add(self, expires: float, limit: asyncio.Timeout) -> None:
        """`limit` must have been entered, and be removed before it is left."""
        if expires in self._calls:
            self._calls[expires][1].add(limit)
        else:
            loop = asyncio.get_running_loop()
            timer = loop.call_later(expires - time.time(), self._expire, expires)
            self._calls[expires] = timer, {limit}

    def remove(self, expires: float, limit: asyncio.Timeout) -> None:
        if expires in self._calls:
            timer, limits = self._calls[expires]
            limits.discard(limit)
            if not limits:
                timer.cancel()
                del self._calls[expires]

    def _expire(self, expires: float) -> None:
        for limit in self._calls.pop(expires)[1]:
            limit.reschedule(0)
