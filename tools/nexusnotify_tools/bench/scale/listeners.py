"""Some of a script's receivers, in a worker. They only write down what comes."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from time import perf_counter

from nexusnotify import Gap, Notification, NotificationReceiver, Subscription
from nexusnotify_tools.bench.scale.outcome import Heard, Span
from nexusnotify_tools.bench.scale.pacing import (
    CALLS_AT_ONCE,
    LINKS_AT_ONCE,
    overlapped,
    stop_collecting,
    until,
)
from nexusnotify_tools.bench.scale.script import NUMBER, Change, Client
from nexusnotify_tools.bench.workers import together

_QUIET_S = 0.2


class Listeners:
    def __init__(self) -> None:
        self._receivers: dict[int, NotificationReceiver] = {}
        self._open: dict[tuple[int, str], tuple[Subscription, Span]] = {}
        self._heard = Heard()

    async def subscribe(self, urls: Sequence[str], clients: Mapping[int, Client]) -> None:
        self._receivers = {n: NotificationReceiver(urls[one.node]) for n, one in clients.items()}
        firsts = (self._add(n, name) for n, one in clients.items() for name in one.names[:1])
        await overlapped(firsts, LINKS_AT_ONCE)
        rest = (self._add(n, name) for n, one in clients.items() for name in one.names[1:])
        await overlapped(rest, CALLS_AT_ONCE)
        stop_collecting()

    async def play(self, start: float, changes: Sequence[Change]) -> None:
        # A slow change must not put off the next, unless that is the same receiver's.
        latest: dict[int, asyncio.Task[None]] = {}
        for change in changes:
            await until(start + change.due_s)
            before = latest.get(change.receiver)
            latest[change.receiver] = asyncio.create_task(self._change(change, start, before))
        await together(*latest.values())

    async def heard(self) -> Heard:
        """Call it after the sources' flush. It lets the callbacks empty their queues."""
        count = -1
        while count < len(self._heard.numbers):
            count = len(self._heard.numbers)
            await asyncio.sleep(_QUIET_S)
        return self._heard

    async def arrivals(self) -> int:
        return len(self._heard.numbers)

    async def close(self) -> None:
        await together(*(receiver.close() for receiver in self._receivers.values()))

    async def _add(self, receiver: int, pattern: str) -> None:
        span = Span(pattern)
        note = partial(self._note, len(self._heard.spans))
        self._heard.spans.append(span)
        on_gap = partial(_note_gap, span)
        subscription = await self._receivers[receiver].subscribe(pattern, note, on_gap=on_gap)
        span.since = perf_counter()
        self._open[receiver, pattern] = subscription, span

    async def _change(
        self, change: Change, start: float, before: asyncio.Task[None] | None
    ) -> None:
        if before:
            await before
        await self._add(change.receiver, change.new)
        subscription, span = self._open.pop((change.receiver, change.old))
        span.until = perf_counter()
        await subscription.unsubscribe()
        self._heard.changes_s.append(perf_counter() - start - change.due_s)

    def _note(self, span: int, notification: Notification) -> None:
        self._heard.add(span, NUMBER.unpack_from(notification.data)[0], perf_counter())


def _note_gap(span: Span, gap: Gap) -> None:
    span.gaps += (gap,)
