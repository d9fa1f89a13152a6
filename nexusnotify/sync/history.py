"""Reading history from blocking programs."""

import threading
from collections import deque
from typing import Self

from nexusnotify.client import history
from nexusnotify.errors import NexusNotifyError
from nexusnotify.model import Gap, Notification
from nexusnotify.sync import runner
from nexusnotify.sync.subscription import call_plainly


class History:
    """An iterator that ends, and needs no closing. `on_gap` runs on the thread that reads it."""

    def __init__(self, inner: history.History) -> None:
        self.gaps = inner.gaps
        self._inner, self._loop = inner, runner.loop()
        self._ready: deque[Notification] = deque()
        self._fetched: deque[list[Notification] | Gap | None] = deque()
        self._turn = threading.RLock()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Notification:
        while True:
            try:
                return self._ready.popleft()
            except IndexError:
                pass
            if runner.loop() is not self._loop:
                raise NexusNotifyError("a history does not survive a fork (ask for it here)")
            with self._turn:
                if not self._ready and not self._advance():
                    raise StopIteration

    def _advance(self) -> bool:
        if not self._fetched:
            runner.run(self._fetch())
        found = self._fetched.popleft()
        if isinstance(found, Gap):
            call_plainly(self._inner._report, found)
        elif found:
            self._ready += found
        return found is not None

    async def _fetch(self) -> None:
        """It is kept and not returned, so that Ctrl-C during the wait loses nothing."""
        self._fetched.append(await self._inner._fetch())
