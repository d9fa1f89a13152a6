"""A subscription as the application reads it."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable
from typing import Any, Self

from nexusnotify.client.inbox import Inbox
from nexusnotify.errors import Closed, InvalidArgument, NexusNotifyError, Timeout
from nexusnotify.limits import check_timeout, quoted
from nexusnotify.model import Gap, Notification
from nexusnotify.tasks import deadline_in, log

Callback = Callable[[Notification], object]
GapCallback = Callable[[Gap], object]

# A reader that never has to wait must still let heartbeats and acknowledgements out.
_YIELD_EVERY_S = 0.002
CALLBACK_GRACE_S = 5.0
HAS_CALLBACK = "this subscription has a callback, which gets all of its notifications"


class Subscription:
    """The notifications that match, each source's in order. `NotificationReceiver` makes these.

    Cancelling any of its calls loses nothing.
    """

    def __init__(
        self,
        patterns: tuple[str, ...],
        inbox: Inbox,
        on_gap: GapCallback | None,
        withdraw: Callable[[Inbox], Awaitable[None]],
    ) -> None:
        self._patterns = patterns
        self._inbox = inbox
        self._ready = inbox.ready
        self._on_gap = on_gap
        self._withdraw = withdraw
        self._closed = False
        self._error: NexusNotifyError | None = None
        self._yielded_at = 0.0
        self._caller: asyncio.Task[None] | None = None

    async def receive(self, timeout: float | None = None) -> Notification:
        """The next notification, or `Timeout`. After `unsubscribe` it raises `Closed`."""
        if not self._ready or self._caller:
            await self._fill(timeout)
        return self._ready.pop()

    async def receive_many(
        self, max: int = 1000, timeout: float | None = None
    ) -> list[Notification]:
        """Wait as `receive` does, then return all that is queued, up to `max` or the next gap."""
        check_max(max)
        await self._fill(timeout)
        taken = self._inbox.take(max)
        while len(taken) < max and self._inbox.top_up():
            taken += self._inbox.take(max - len(taken))
        return taken

    async def unsubscribe(self) -> None:
        """Stop, and drop what is still queued. A callback that is running may finish."""
        if self._closed:
            return
        self._stop(None)
        await self._withdraw(self._inbox)
        await self._join()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Notification:
        if not self._ready or self._caller:
            try:
                await self._fill(None)
            except Closed:
                raise StopAsyncIteration from None
        return self._ready.pop()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.unsubscribe()

    def __repr__(self) -> str:
        return f"<Subscription {' '.join(self._patterns)}>"

    def _call_back(self, callback: Callback) -> None:
        self._caller = asyncio.get_running_loop().create_task(self._run_callbacks(callback))

    def _stop(self, error: NexusNotifyError | None) -> None:
        self._closed, self._error = True, error
        self._inbox.clear()

    async def _join(self) -> None:
        caller = self._caller
        if caller and caller is not asyncio.current_task():
            await asyncio.wait([caller], timeout=CALLBACK_GRACE_S)
            caller.cancel()

    async def _fill(self, timeout: float | None) -> None:
        """Return with `_ready` not empty, having reported the gaps that come before it."""
        if self._caller and self._caller is not asyncio.current_task():
            raise InvalidArgument(HAS_CALLBACK)
        timeout = check_timeout(timeout)
        deadline = deadline_in(timeout)
        while gap := await self._wait(deadline, timeout):
            await self._call(self._on_gap or self._warn, gap)

    async def _wait(self, deadline: float | None, timeout: float | None) -> Gap | None:
        """Return with `_ready` not empty, or with the gap that comes first."""
        loop = asyncio.get_running_loop()
        if not self._ready and loop.time() - self._yielded_at > _YIELD_EVERY_S:
            await asyncio.sleep(0)
            self._yielded_at = loop.time()
        while not self._ready:
            if self._closed:
                raise self._error or Closed("the subscription has ended")
            gap = self._inbox.advance()
            if gap or self._ready:
                return gap
            if not await self._inbox.changed.wait(deadline):
                self._yielded_at = -math.inf  # or polling with timeout=0 would starve the loop
                raise Timeout(f"nothing came for {quoted(self)} within {timeout:g} s")
            self._yielded_at = loop.time()
        return None

    def _warn(self, gap: Gap) -> None:
        last = "onwards" if gap.last is None else f"to {gap.last}"
        source = gap.source_name or gap.source
        log.warning("%r missed %d %s of source %s (%s)", self, gap.first, last, source, gap.reason)

    def _log_failure(self, item: Notification | Gap) -> None:
        what = f"{item.event} ({item.id})" if isinstance(item, Notification) else "a gap"
        log.exception("a callback of %r failed on %s", self, what)

    async def _run_callbacks(self, callback: Callback) -> None:
        ready = self._ready
        while not self._closed:
            try:
                await self._fill(None)
            except NexusNotifyError:
                return
            while ready:
                await self._call(callback, ready.pop())

    async def _call(self, callback: Callable[[Any], object], item: Notification | Gap) -> None:
        try:
            result = callback(item)
            if result is not None and inspect.isawaitable(result):
                await result
        except (Exception, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            self._log_failure(item)


def check_max(count: object) -> None:
    if not isinstance(count, int) or count < 1:
        raise InvalidArgument(f"max is {quoted(count)}; give a whole number, at least 1")


def check_callbacks(**callbacks: object) -> None:
    for name, given in callbacks.items():
        if given is not None and not callable(given):
            raise InvalidArgument(
                f"{name} is {quoted(given)}; give a function (several patterns go in a list)"
            )
