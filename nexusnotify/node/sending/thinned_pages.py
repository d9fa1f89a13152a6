"""The pages of subscriptions that have a tolerance, at the node that has the whole log.

Such a subscription takes nothing from a shared feed. It fetches page after page, and each page
gives it a ticket for the next. A ticket is good once, and only from where its page ended, so the
models never run ahead of what the subscription was sent. Any other fetch starts them afresh.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from nexusnotify.errors import Closed
from nexusnotify.selectors.thinning import Thinner
from nexusnotify.tasks import Signal, now
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch

if TYPE_CHECKING:
    from nexusnotify.node.sending.home import HomeStream

_TICKET_S = 60.0
_LONGEST_WAIT_S = 60.0
# How long a cursor may stay behind withheld readings, unless the source needs them settled.
_QUIET_S = 10.0
_SAME_INSTANT_S = 1e-6

Read = Callable[[m.Fetch], Awaitable[m.Page]]


@dataclass(slots=True)
class _Reading:
    thinner: Thinner
    selector: m.Selector
    position: int = 0
    expiry: asyncio.TimerHandle | None = None


class ThinnedPages:
    def __init__(self, stream: "HomeStream") -> None:
        self.waiting = 0
        self.changed = Signal()
        self._stream = stream
        self._budget = stream.account.budget
        self._readings: dict[int, _Reading] = {}
        self._tickets = itertools.count(1)
        self._stopped = False

    async def read(self, fetch: m.Fetch, read: Read) -> m.Page:
        reading = self._redeem(fetch)
        if reading is None:
            if fetch.waits or not fetch.selector.filter:
                return m.Page(fetch.after or 0, 0, [], fetch.after or 0)
            reading = _Reading(Thinner(fetch.selector.filter, self._budget.lend), fetch.selector)
        if not fetch.waits:
            reading.selector = fetch.selector
        try:
            page = await self._read(
                replace(fetch, selector=reading.selector), read, reading.thinner
            )
        except BaseException:
            self._budget.lend(-reading.thinner.size_bytes)
            raise
        page.ticket, reading.position = next(self._tickets), page.end
        reading.expiry = asyncio.get_running_loop().call_later(_TICKET_S, self._drop, page.ticket)
        self._readings[page.ticket] = reading
        if fetch.start is not m.Start.LAST and fetch.before is None:
            page.at_head = page.end >= self._stream.log.head
            page.is_last = page.at_head and self._stream.complete
        return page

    def stop(self) -> None:
        self._stopped = True
        self.changed.notify()
        for ticket in list(self._readings):
            self._drop(ticket)

    def _redeem(self, fetch: m.Fetch) -> _Reading | None:
        reading = self._readings.get(fetch.ticket)
        if reading is None or reading.position != fetch.after:
            return None
        assert reading.expiry
        reading.expiry.cancel()
        return self._readings.pop(fetch.ticket)

    def _drop(self, ticket: int) -> None:
        reading = self._readings.pop(ticket)
        assert reading.expiry
        reading.expiry.cancel()
        self._budget.lend(-reading.thinner.size_bytes)

    async def _read(self, fetch: m.Fetch, read: Read, thinner: Thinner) -> m.Page:
        """A fetch that waits is answered once there is something to send, or to acknowledge."""
        stream, after, deadline = self._stream, fetch.after or 0, now() + _LONGEST_WAIT_S
        passed: list[tuple[bytes, float, float]] = []
        while True:
            page = await read(fetch)
            if self._stopped:
                raise Closed("the source's log is gone")
            has_rows = _thin(page, fetch, thinner)
            passed = page.batches = page.batches or passed
            if page.end > after:
                deadline = min(deadline, now() + _QUIET_S)
            is_due = page.end > after and stream.pressed_until > after
            has_news = has_rows or page.missed or is_due or stream.complete
            if has_news or not fetch.waits or now() >= deadline:
                return page
            fetch.after = page.end
            if page.end < stream.log.head:
                await asyncio.sleep(0)
                continue
            self.waiting += 1
            try:
                if not await self.changed.wait(deadline):
                    deadline = now()
            finally:
                self.waiting -= 1


def _thin(page: m.Page, fetch: m.Fetch, thinner: Thinner) -> bool:
    """Leave the batches that have rows to send, and the last. Return whether there are any rows."""
    since, time = fetch.since - _SAME_INSTANT_S, now()
    thinned = []
    thinner.begin_page()
    for body, end_age_s, age_s in page.batches:
        # Whatever the feed would drop must go before the models see it.
        batch = Batch.parse(body, time - end_age_s, time - age_s).after(page.start)
        if batch and (batch.time >= since or fetch.start is not m.Start.NOW):
            thinned.append((thinner.thin(batch) if batch.count else batch, end_age_s, age_s))
    page.batches = [
        (bytes(batch.body), end_age_s, age_s)
        for batch, end_age_s, age_s in thinned
        if batch.count or batch is thinned[-1][0]
    ]
    return any(batch.count for batch, _, _ in thinned)
