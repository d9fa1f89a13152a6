"""A lock that sets a timer only for those who have to wait."""

import asyncio


class Turn:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._waiting = 0  # a lock that is free may already be promised to one of these

    async def take(self, deadline: float | None) -> None:
        """In the order of asking. Raises TimeoutError at the deadline."""
        if not (self._waiting or self._lock.locked()):
            await self._lock.acquire()
            return
        self._waiting += 1
        try:
            async with asyncio.timeout_at(deadline):
                await self._lock.acquire()
        finally:
            self._waiting -= 1

    def give_back(self) -> None:
        self._lock.release()
