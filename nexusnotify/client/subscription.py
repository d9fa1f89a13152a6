"""A subscription as the application reads it."""

import asyncio
import inspect
import logging
import math
import sys
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

from nexusnotify.client.reading.bookmark import Bookmark
from nexusnotify.client.reading.estimates import EstimatingInbox
from nexusnotify.client.reading.inbox import Inbox
from nexusnotify.client.reading.keeper import Keeper
from nexusnotify.client.reading.unpacking import UNITS
from nexusnotify.errors import (
    CheckpointError,
    Closed,
    InvalidArgument,
    InvalidUnits,
    NexusNotifyError,
    Refused,
    Timeout,
)
from nexusnotify.limits import check_timeout, quoted
from nexusnotify.model import Gap, Notification
from nexusnotify.tasks import deadline_in, log
from nexusnotify.wire.messages import Choice

if TYPE_CHECKING:
    from nexusnotify.client.reading.orders import Orders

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
        bookmark: Bookmark,
        keeper: Keeper | None,
        on_gap: GapCallback | None,
        orders: "Orders",
    ) -> None:
        self._patterns = patterns
        self._inbox = inbox
        self._ordered = inbox  # what the node fills; a derived subscription reads from another
        self._bookmark = bookmark
        self._keeper = keeper
        # What may be popped with no further ado. With a checkpoint or a callback, nothing may.
        self._ready = [] if keeper else inbox.ready
        self._on_gap = on_gap
        self._orders = orders
        self._closed = False
        self._error: NexusNotifyError | None = None
        self._yielded_at = -math.inf
        self._caller: asyncio.Task[None] | None = None
        self._reporting: asyncio.Task[None] | None = None
        self._taker: asyncio.Task[Any] | None = None
        if keeper:
            keeper.on_failure = self._fail

    @property
    def cursor(self) -> str:
        """Text for `start=`. It covers exactly what has been handed to the application."""
        return self._bookmark.text(self._ordered.cursor())

    async def receive(self, timeout: float | None = None) -> Notification:
        """The next notification, or `Timeout`. After `unsubscribe` it raises `Closed`."""
        if self._ready:
            return self._ready.pop()
        return (await self._take(1, timeout))[0]

    async def receive_many(
        self, max: int = 1000, timeout: float | None = None
    ) -> list[Notification]:
        """Wait as `receive` does, then return all that is queued, up to `max` or the next gap."""
        check_max(max)
        return await self._take(max, timeout)

    def estimate(
        self,
        field: str,
        key: str | None = None,
        *,
        event: str | None = None,
        source: str | None = None,
        time: datetime | None = None,
    ) -> float | None:
        """A tolerated field at `time`, or now, going by what has been handed over.

        It is None while the series' last reading has no number there, or there is none. `event` is
        needed if the key has several. Without `source`, the one that was heard last is taken.
        """
        if not isinstance(self._inbox, EstimatingInbox):
            raise InvalidArgument("the subscription has no models (subscribe with tolerance=...)")
        return self._inbox.estimate(field, key, event, source, time)

    async def move(self, area: Any) -> None:
        """Change the area, with nothing lost or repeated.

        What is published once this has returned is matched against the new area, and what had
        reached its node before the call, against the old one.
        """
        if self._closed:
            raise self._error or Closed("the subscription has ended")
        await self._orders.move(self._ordered, area)

    async def unsubscribe(self) -> None:
        """Stop, and drop what is still queued. A callback that is running may finish."""
        if not self._closed:
            self._stop(None)
            try:
                await self._finish(self._has_dealt_with_all())
            finally:
                await self._orders.withdrawn(self._ordered)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Notification:
        if self._ready:
            return self._ready.pop()
        try:
            return (await self._take(1, None))[0]
        except Closed:
            raise StopAsyncIteration from None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.unsubscribe()

    def __repr__(self) -> str:
        return f"<Subscription {' '.join(self._patterns)}>"

    async def _place(self, choice: Choice, callback: Callback | None) -> None:
        """If this raises or is cancelled, nothing is subscribed."""
        orders, inbox, keeper = self._orders, self._ordered, self._keeper
        try:
            await orders.connection.ready(orders.connection.timeout_s)
            await orders.place(self, inbox, choice, self._bookmark.start)
            if inbox.unit_error:
                raise inbox.unit_error
            if keeper:
                keeper.save()
        except BaseException:
            orders.withdraw(inbox)
            inbox.clear()
            if keeper:
                keeper.close(save=False)
            raise
        self._begin()
        if callback:
            self._call_back(callback)

    async def _take(self, count: int, timeout: float | None) -> list[Notification]:
        if self._caller and self._caller is not asyncio.current_task():
            raise InvalidArgument(HAS_CALLBACK)
        inbox, keeper = self._inbox, self._keeper
        timeout = None if timeout is None else check_timeout(timeout)
        deadline = deadline_in(timeout)
        if self._reporting:
            await self._await_report()
        if keeper and not self._error:
            keeper.asked()
        while gap := await self._wait(deadline, timeout):
            if not self._caller:
                self._raise_if_inconvertible(gap)
            callback, item = self._report_of(gap)
            report = self._call(callback, item)
            if self._caller or not inspect.iscoroutinefunction(callback):
                await report
            else:
                self._reporting = asyncio.get_running_loop().create_task(report)
                await self._await_report()
            if keeper:
                keeper.asked()
        taken = inbox.take(count)
        while len(taken) < count and inbox.top_up():
            taken += inbox.take(count - len(taken))
        if keeper:
            keeper.in_hand, self._taker = list(taken), asyncio.current_task()
        return taken

    async def _await_report(self) -> None:
        """An async `on_gap` runs to its end even if the read that called it is cancelled."""
        reporting = self._reporting
        if reporting and reporting is not asyncio.current_task():
            await asyncio.wait([reporting])
            self._reporting = None
            reporting.result()

    async def _wait(self, deadline: float | None, timeout: float | None) -> Gap | None:
        """Return with something ready in the inbox, or with the gap that comes first."""
        loop, inbox, keeper = asyncio.get_running_loop(), self._inbox, self._keeper
        if loop.time() - self._yielded_at > _YIELD_EVERY_S:
            await asyncio.sleep(0)
            self._yielded_at = loop.time()
        while not inbox.ready:
            if self._closed:
                raise self._error or Closed("the subscription has ended")
            gap = inbox.advance()
            if gap and keeper:
                keeper.in_hand = [gap]
            if gap or inbox.ready:
                return gap
            if keeper:
                keeper.asked()  # the cursor also moves without anything to hand over
            if not self._closed and not await inbox.changed.wait(deadline):
                self._yielded_at = -math.inf  # or polling with timeout=0 would starve the loop
                raise Timeout(f"nothing came for {quoted(self)} within {timeout:g} s")
            self._yielded_at = loop.time()
        return None

    def _begin(self) -> None:
        if self._inbox.watchdog:
            self._inbox.watchdog.start()

    def _call_back(self, callback: Callback) -> None:
        self._ready = []
        self._caller = asyncio.get_running_loop().create_task(self._run_callbacks(callback))

    async def _run_callbacks(self, callback: Callback) -> None:
        ready = [] if self._keeper else self._inbox.ready
        try:
            while True:
                await self._call(callback, ready.pop() if ready else (await self._take(1, None))[0])
        except NexusNotifyError:
            pass
        finally:
            self._close_checkpoint()

    async def _call(self, callback: Callable[[Any], object], item: Notification | Gap) -> None:
        try:
            result = callback(item)
            if result is not None and inspect.isawaitable(result):
                await result
        except (Exception, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            self._callback_failed(item, error)

    def _callback_failed(self, item: Notification | Gap, error: BaseException) -> None:
        what = f"{item.event} ({item.id})" if isinstance(item, Notification) else "a gap"
        if not self._keeper:
            log.error("a callback of %r failed on %s", self, what, exc_info=error)
            return
        failure = CheckpointError(
            f"a callback failed on {what}, so the subscription has stopped before it "
            "(subscribe again with the same checkpoint to have it once more)"
        )
        failure.__cause__ = error
        self._fail(failure)
        raise failure

    def _raise_if_inconvertible(self, gap: Gap) -> None:
        """A mistake in the program, unlike other gaps. The next read goes on after it."""
        if not self._on_gap and gap.reason.startswith(UNITS):
            raise InvalidUnits(f"source {gap.source_name}: {gap.reason.removeprefix(UNITS)}")

    def _report_of(self, gap: Gap) -> tuple[Callable[[Any], object], Any]:
        """Whom to tell, and of what."""
        return self._on_gap or self._warn, gap

    def _warn(self, gap: Gap) -> None:
        last = "onwards" if gap.last is None else f"to {gap.last}"
        source = gap.source_name or gap.source or "unknown"
        log.warning("%r missed %d %s of source %s (%s)", self, gap.first, last, source, gap.reason)

    def _stop(self, error: NexusNotifyError | None) -> None:
        self._closed, self._error = True, error
        self._bookmark.freeze()
        self._inbox.clear()

    def _fail(self, error: NexusNotifyError) -> None:
        # A reader gets the error from its next read. A callback has only the log.
        level = logging.INFO if isinstance(error, Refused) and not self._caller else logging.ERROR
        log.log(level, "%r has ended: %s", self, error, exc_info=error.__cause__)
        self._stop(error)
        self._close_checkpoint()
        self._orders.withdraw(self._ordered)

    def _has_dealt_with_all(self) -> bool:
        """Not if an exception is on its way, or another task is still at work on the last item."""
        taker = self._taker
        if sys.exception() is not None or self._caller or taker is None:
            return False
        if taker.done():
            # One that returned something, as the task inside `wait_for` does, has passed it on.
            return not taker.cancelled() and taker.exception() is None and taker.result() is None
        return taker is asyncio.current_task()

    async def _finish(self, dealt_with_all: bool) -> None:
        caller = self._caller or self._reporting
        if caller is None:
            if self._keeper:
                if dealt_with_all:
                    self._keeper.in_hand = []
                self._keeper.close()
        elif caller is not asyncio.current_task():
            await asyncio.wait([caller], timeout=CALLBACK_GRACE_S)
            caller.cancel()
            await asyncio.gather(caller, return_exceptions=True)
            self._close_checkpoint()
        elif caller is self._reporting:
            self._close_checkpoint()

    def _close_checkpoint(self) -> None:
        if self._keeper:
            try:
                self._keeper.close()
            except CheckpointError as error:
                log.error("%s", error)


async def end_all(subscriptions: Iterable[Subscription]) -> None:
    """All stop at once, and only then are their callbacks waited for."""
    ending = [(one, one._has_dealt_with_all()) for one in subscriptions if not one._closed]
    for subscription, _ in ending:
        subscription._stop(None)
    try:
        for subscription, dealt_with_all in ending:
            await subscription._finish(dealt_with_all)
    finally:
        for subscription, _ in ending:
            if subscription._caller is None:
                subscription._close_checkpoint()


def check_max(count: object) -> None:
    if not isinstance(count, int) or count < 1:
        raise InvalidArgument(f"max is {quoted(count)}; give a whole number, at least 1")


def check_callbacks(**callbacks: object) -> None:
    for name, given in callbacks.items():
        if given is not None and not callable(given):
            raise InvalidArgument(
                f"{name} is {quoted(given)}; give a function (several patterns go in a list)"
            )
