"""A subscription read a page at a time, by a caller who may never get a page that was sent."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from nexusnotify import Closed, Gap, InvalidCursor, NexusNotifyError, Notification, Subscription
from nexusnotify.client.inner import consumer_of
from nexusnotify.client.reading.times import Start
from nexusnotify.limits import quoted
from nexusnotify.log.cursor import from_text
from nexusnotify.tasks import now


@dataclass(frozen=True, slots=True)
class Page:
    """In the stream, the gaps come before the notifications. The cursor covers both."""

    cursor: str
    gaps: Sequence[Gap] = ()
    notifications: Sequence[Notification] = ()

    def __len__(self) -> int:
        return len(self.gaps) + len(self.notifications)


class SoapReader:
    _subscription: Subscription

    def __init__(self, subscribe: Callable[..., Awaitable[Subscription]]) -> None:
        """`subscribe` lacks only `start`."""
        self._subscribe = subscribe
        self.has_failed = False  # an error has ended the subscription
        # What has been read from the subscription, and follows the cursor `_asked`.
        self._gaps: list[Gap] = []
        self._notifications: list[Notification] = []
        self._turn = asyncio.Lock()
        self._closed = False
        # The last page, and the cursor that it answered: the caller may have either cursor.
        self._asked, self._page = "", Page("")

    async def open(self, start: Start) -> str:
        """Start, or start again, at this point, and return its cursor."""
        self._subscription = await self._subscribe(start=start)
        self._gaps, self._notifications = [], []
        self._asked = self._subscription.cursor
        self._page = Page(self._asked)
        return self._asked

    async def close(self) -> None:
        """A read that is waiting raises `Closed`."""
        self._closed = True
        await self._subscription.unsubscribe()

    async def after(self, cursor: str, limit: int, timeout_s: float) -> Page:
        """Up to `limit` items that follow the cursor, or an empty page in time.

        Cancelling it loses nothing.
        """
        deadline = now() + timeout_s
        try:
            # The caller may have given up on a call that is still waiting here.
            async with asyncio.timeout_at(deadline):
                await self._turn.acquire()
        except TimeoutError:
            return Page(cursor)
        try:
            if cursor == self._page.cursor:
                del self._gaps[: len(self._page.gaps)]
                del self._notifications[: len(self._page.notifications)]
            elif cursor != self._asked:
                await self._seek(cursor)
            elif 0 < len(self._page) <= limit:
                return self._page
            self._asked, self._page = cursor, Page(cursor)
            if not self._gaps and not self._notifications:
                await self._read(limit, deadline)
            self._page = self._first(limit)
            return self._page
        finally:
            self._turn.release()

    async def _seek(self, cursor: str) -> None:
        if cursor in ("now", "last", "retained"):  # as a start, it would skip or repeat in silence
            raise InvalidCursor(
                f"{quoted(cursor)} is for subscribe; give the cursor of the last answer"
            )
        from_text(cursor, now())
        former = self._subscription
        await self.open(cursor)
        await former.unsubscribe()
        if self._closed:
            await self._subscription.unsubscribe()
            raise Closed("the subscription has ended")

    async def _read(self, limit: int, deadline: float) -> None:
        """Wait for one item, and take what is there up to the first gap after a notification."""
        consumer = consumer_of(self._subscription)
        try:
            found = await consumer.fetch(limit, deadline)
            while isinstance(found, Gap):
                self._gaps.append(found)
                found = consumer.poll(limit)
            self._notifications = found
        except NexusNotifyError:
            self.has_failed = True
            raise

    def _first(self, limit: int) -> Page:
        """The start of what has been read, with a cursor that leaves out the rest."""
        gaps = self._gaps[:limit]
        notifications = self._notifications[: limit - len(gaps)]
        rest: list[Gap | Notification] = [*self._gaps[limit:]]
        rest += self._notifications[len(notifications) :]
        return Page(consumer_of(self._subscription).cursor(rest), gaps, notifications)
