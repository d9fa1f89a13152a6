"""A subscription as the application reads it."""

import asyncio
import inspect
import sys
from collections.abc import Callable
from datetime import datetime
from typing import Any, Self

from nexusnotify.client.caller import Caller, finish
from nexusnotify.client.closing import close_one
from nexusnotify.client.consumer import Callback, Consumer
from nexusnotify.client.reading.estimates import EstimatingInbox
from nexusnotify.errors import Closed, InvalidArgument
from nexusnotify.limits import check_timeout, quoted
from nexusnotify.model import Gap, Notification
from nexusnotify.tasks import deadline_in

HAS_CALLBACK = "this subscription has a callback, which gets all of its notifications"


class Subscription:
    """The notifications that match, each source's in order. `NotificationReceiver` makes these.

    Cancelling any of its calls loses nothing.
    """

    def __init__(self, consumer: Consumer, callback: Callback | None) -> None:
        self._consumer = consumer
        self._ready = [] if callback else consumer.ready
        self._time_slice = consumer.table.time_slice
        if callback:
            Caller(consumer, callback).start()

    @property
    def cursor(self) -> str:
        """Text for `start=`. It covers exactly what has been handed to the application."""
        return self._consumer.cursor()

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
        inbox = self._consumer.inbox
        if not isinstance(inbox, EstimatingInbox):
            raise InvalidArgument("the subscription has no models (subscribe with tolerance=...)")
        return inbox.estimate(field, key, event, source, time)

    async def move(self, area: Any) -> None:
        """Change the area, with nothing lost or repeated.

        What is published once this has returned is matched against the new area, and what had
        reached its node before the call, against the old one.
        """
        await self._consumer.move(area)

    async def unsubscribe(self) -> None:
        """Stop, and drop what is still queued. A callback that is running may finish."""
        await close_one(self._consumer, current_taker(), drain=False, says=False)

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
        await close_one(self._consumer, current_taker(), drain=kind is None, says=True)

    def __repr__(self) -> str:
        return repr(self._consumer)

    async def _take(self, count: int, timeout: float | None) -> list[Notification]:
        consumer = self._consumer
        if consumer.caller and consumer.caller is not asyncio.current_task():
            raise InvalidArgument(HAS_CALLBACK)
        timeout = None if timeout is None else check_timeout(timeout)
        deadline = deadline_in(timeout)
        if consumer.reporting:
            await self._await_report()
        while isinstance(found := await consumer.fetch(count, deadline), Gap):
            callback, item = consumer.report_of(found)
            if consumer.caller or not inspect.iscoroutinefunction(callback):
                await self._report(callback, item)
            else:
                consumer.reporting = asyncio.create_task(self._report(callback, item))
                await self._await_report()
        if not found:
            raise consumer.timed_out(timeout)
        return found

    async def _await_report(self) -> None:
        """An async `on_gap` runs to its end even if the read that called it is cancelled."""
        reporting = self._consumer.reporting
        if reporting and reporting is not asyncio.current_task():
            await asyncio.wait([reporting])
            self._consumer.reporting = None
            reporting.result()

    async def _report(self, callback: Callable[[Any], object], item: Notification | Gap) -> None:
        async def call() -> None:
            if inspect.isawaitable(result := callback(item)):
                await result

        await finish(self._consumer, call(), item)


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
