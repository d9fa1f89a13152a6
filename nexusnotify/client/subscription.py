"""A subscription as the application reads it."""

import asyncio
import inspect
import sys
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

from nexusnotify.client.closing import CLOSE_TIMEOUT_S, end_all, is_current, note_exit, report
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
    Timeout,
)
from nexusnotify.limits import check_timeout, quoted
from nexusnotify.model import Gap, Notification
from nexusnotify.tasks import deadline_in, log
from nexusnotify.wire.messages import Selector

if TYPE_CHECKING:
    from nexusnotify.client.reading.orders import Orders

Callback = Callable[[Notification], object]
GapCallback = Callable[[Gap], object]

HAS_ENDED = "%r has ended: %s"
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
        self._time_slice = orders.time_slice
        self._callback: Callback | None = None
        self._caller: asyncio.Future[None] | None = None  # a task, or what stands for a thread
        self._was_cut_off = False
        self._reporting: asyncio.Task[None] | None = None
        self._taker: object = None  # the task or thread that took the last item
        if keeper:
            keeper.on_failure = self._fail

    @property
    def cursor(self) -> str:
        """Text for `start=`. It covers exactly what has been handed to the application."""
        return self._bookmark.text(self._bookmark.cursor())

    async def receive(self, timeout: float | None = None) -> Notification:
        """The next notification, or `Timeout`. After `unsubscribe` it raises `Closed`."""
        if self._ready and self._time_slice.clock() < self._time_slice.ends_at:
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
        self._check_open()
        try:
            await self._orders.move(self._ordered, area)
        finally:
            self._check_error()

    async def unsubscribe(self) -> None:
        """Stop, and drop what is still queued. A callback that is running may finish."""
        await self._close(current_taker(), drain=False, says=False)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Notification:
        if self._ready and self._time_slice.clock() < self._time_slice.ends_at:
            return self._ready.pop()
        try:
            return (await self._take(1, None))[0]
        except Closed:
            raise StopAsyncIteration from None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._close(current_taker(), drain=kind is None, says=True)

    def __repr__(self) -> str:
        return f"<Subscription {' '.join(self._patterns)}>"

    async def _place(self, selector: Selector, callback: Callback | None) -> None:
        """If this raises or is cancelled, nothing is subscribed."""
        orders, inbox, keeper = self._orders, self._ordered, self._keeper
        try:
            await orders.connection.ready(orders.connection.timeout_s)
            await orders.place(self, inbox, selector)
            if inbox.unit_error:
                raise inbox.unit_error
            if keeper:
                keeper.save()
                orders.forget_failures(keeper.path)  # carrying on from the checkpoint is the remedy
        except BaseException:
            orders.withdraw(inbox)
            inbox.clear()
            if keeper:
                keeper.close(save=False)
            raise
        self._begin()
        if callback:
            self._call_back(callback)

    async def _close(self, taker: object, *, drain: bool, says: bool) -> None:
        if not self._closed:
            try:
                dropped = await end_all([self], CLOSE_TIMEOUT_S, drain=drain, taker=taker)
            finally:
                await self._orders.withdrawn(self._ordered)
            if says:
                report(dropped, repr(self))

    def _check_error(self) -> None:
        """Once the application has been told, closing the receiver does not tell it again."""
        if self._error:
            if not is_current(self._caller):
                self._orders.failures.pop(self._error, None)
            raise self._error

    def _check_open(self) -> None:
        if self._closed:
            self._check_error()
            raise Closed("the subscription has ended")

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
        inbox, keeper, time_slice = self._inbox, self._keeper, self._time_slice
        while True:
            self._check_open()
            if time_slice.clock() >= time_slice.ends_at:
                await time_slice.renew()
                self._check_open()
            if inbox.ready:
                return None
            gap = inbox.advance()
            if gap and keeper:
                keeper.in_hand = [gap]
            if gap or inbox.ready:
                return gap
            if keeper:
                keeper.asked()  # the cursor also moves without anything to hand over
            if not self._closed and not await inbox.changed.wait(deadline):
                await asyncio.sleep(0)  # or polling with timeout=0 would get little from the node
                raise Timeout(f"nothing came for {quoted(self)} within {timeout:g} s")

    def _begin(self) -> None:
        if self._inbox.watchdog:
            self._inbox.watchdog.start()

    def _call_back(self, callback: Callback) -> None:
        self._ready, self._callback = [], callback
        self._caller = asyncio.get_running_loop().create_task(self._run_callbacks(callback))
        self._caller.add_done_callback(note_exit)

    def _call_back_on_thread(self) -> asyncio.Future[None]:
        """The thread calls `_thread_ended` when it has had the last."""
        self._caller = asyncio.get_running_loop().create_future()
        return self._caller

    def _thread_ended(self) -> None:
        self._close_checkpoint()
        if self._caller and not self._caller.done():
            self._caller.set_result(None)

    async def _run_callbacks(self, callback: Callback) -> None:
        ready, time_slice = [] if self._keeper else self._inbox.ready, self._time_slice
        try:
            while True:
                is_at_hand = ready and time_slice.clock() < time_slice.ends_at
                one = ready.pop() if is_at_hand else (await self._take(1, None))[0]
                await self._call(callback, one)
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
                self._was_cut_off = True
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
        if not gap.source:
            log.warning(
                "%r may have missed notifications of unknown sources (%s)", self, gap.reason
            )
            return
        last = "onwards" if gap.last is None else f"to {gap.last}"
        source = gap.source_name or gap.source
        log.warning("%r missed %d %s of source %s (%s)", self, gap.first, last, source, gap.reason)

    def _stop(self, error: NexusNotifyError | None) -> None:
        self._closed, self._error = True, error
        self._orders.detach(self._ordered)
        self._inbox.clear()

    def _end(self) -> None:
        self._stop(None)
        self._close_checkpoint()
        self._orders.withdraw(self._ordered)

    def _fail(self, error: NexusNotifyError) -> None:
        log.error(HAS_ENDED, self, error, exc_info=error.__cause__)
        self._orders.note_failure(error, self._keeper.path if self._keeper else None)
        self._stop(error)
        self._close_checkpoint()
        self._orders.withdraw(self._ordered)

    def _disown(self, error: NexusNotifyError) -> None:
        """After a fork. The loop, the link and the checkpoint are the parent's to touch."""
        self._closed, self._error, self._keeper, self._caller = True, error, None, None
        self._reporting = None
        self._inbox.ready.clear()

    def _drain(self) -> bool:
        """Take no more in, and end after what is queued. False if no callback can work that off."""
        if not self._caller or is_current(self._caller):
            return False
        if self._caller.done():  # by the end of `asyncio.run`, or the callback's `sys.exit`
            if self._keeper or not self._callback or not self._caller.cancelled():
                return False
            self._begin()
            self._call_back(self._callback)
        self._orders.detach(self._ordered)
        self._stop_taking()
        return True

    def _stop_taking(self) -> None:
        self._inbox.stop_taking()
        self._inbox.end_with(self._end)

    def _give_up(self) -> Counter[str]:
        """Stop, and return what its callback will never get. A checkpoint keeps that for later."""
        dropped = Counter(cancelled=int(self._was_cut_off)) + self._unread()
        self._was_cut_off = False
        if not self._closed:
            self._stop(None)
        return dropped if self._caller and not self._keeper else Counter()

    def _unread(self) -> Counter[str]:
        return self._inbox.unread()

    def _work(self) -> list[asyncio.Future[Any]]:
        """Whatever may be running one of the application's callbacks."""
        watchdog = self._ordered.watchdog
        own = [one for one in (self._caller, self._reporting) if one]
        return [*own, *(watchdog.calls if watchdog else ())]

    def _has_dealt_with_all(self, closer: object) -> bool:
        """Not if an exception is on its way, or another task is still at work on the last item."""
        taker = self._taker
        if closer is None or self._caller or (self._reporting and not self._reporting.done()):
            return False
        if isinstance(taker, asyncio.Task) and taker.done():
            # One that returned something, as the task inside `wait_for` does, has passed it on.
            return not taker.cancelled() and taker.exception() is None and taker.result() is None
        return taker is closer

    def _dealt_with_all(self) -> None:
        if self._keeper:
            self._keeper.in_hand = []

    def _close_checkpoint(self) -> None:
        if self._keeper:
            try:
                self._keeper.close()
            except CheckpointError as error:
                log.error("%s", error)
                self._orders.note_failure(error, self._keeper.path if self._keeper else None)


def current_taker() -> object:
    """This task, unless an exception on its way says that it has not dealt with its last item."""
    return None if sys.exception() else asyncio.current_task()


def check_max(count: object) -> None:
    if not isinstance(count, int) or count < 1:
        raise InvalidArgument(f"max is {quoted(count)}; give a whole number, at least 1")


def check_callbacks(**callbacks: object) -> None:
    for name, given in callbacks.items():
        if given is not None and not callable(given):
            raise InvalidArgument(
                f"{name} is {quoted(given)}; give a function (several patterns go in a list)"
            )
