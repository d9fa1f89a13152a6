"""Subscriptions that are sent next to no data: to learn positions, and to hold logs."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from msgspec import structs

from nexusnotify.client.reading.inbox import Convoy, Inbox
from nexusnotify.client.reading.unpacking import Item
from nexusnotify.client.receiver import NotificationReceiver
from nexusnotify.limits import MAX_BUFFER_BYTES, MAX_SHARDS
from nexusnotify.log.cursor import Cursor
from nexusnotify.model import Gap
from nexusnotify.tasks import now
from nexusnotify.transport.channel import LinkClosed
from nexusnotify.wire import messages as m

_PAST_ALL = 2**62
_ANSWER_WITHIN_S = 2.0


class Tally(Inbox):
    """Keeps positions, and the gaps that have no end."""

    def __init__(self, receiver: NotificationReceiver) -> None:
        super().__init__(next(receiver._orders.numbers), receiver._orders.progressed)
        self.begins: dict[bytes, int] = {}
        self.open_gaps: dict[bytes, Gap] = {}
        self.left_at: dict[bytes, int] = {}  # of those that are there, but have no match left
        self.is_outdated = False  # one of those has a match again, which only `Terms` tell of

    @property
    def convoys(self) -> dict[bytes, Convoy]:
        """A feed is in one while it has been through its log. Each copy of a log has its own."""
        return dict(self._convoys)

    def enqueue(self, item: Item) -> None:
        super().enqueue(item)
        self._pop()
        self.left_at.pop(item.source, None)
        if isinstance(item.content, Gap) and item.content.last is None:
            self.open_gaps[item.source] = item.content

    def add_status(self, status: m.Status) -> None:
        self.begins.setdefault(status.source, status.position)
        super().add_status(status)
        if status.predates:
            self.left_at[status.source] = self.arrived[status.source].position

    def add_terms(self, terms: m.Terms) -> None:
        super().add_terms(terms)
        if terms.listed and terms.source in self.left_at and self.arrived[terms.source].state:
            self.is_outdated = True

    def join_convoy(self, source: bytes, convoy: Convoy | None) -> None:
        super().join_convoy(source, convoy)
        self.changed.notify()

    def prune(self, retention_s: float) -> list[bytes]:
        return []  # a source must stay until Spark has committed its end

    async def caught_up(self, within_s: float, sources: Iterable[bytes] = ()) -> bool:
        """Wait for these sources, or else for all that it has heard of."""

        def is_behind(source: bytes) -> bool:
            has_gone = source in self.arrived and self.arrived[source].state
            return not has_gone and source not in self._convoys

        deadline = now() + within_s
        while any(map(is_behind, sources or self.arrived)):
            if not await self.changed.wait(deadline):
                return False
        return True


class Anchor(Inbox):
    """Holds each log after its cursor, and new ones from their start, for the source's `hold`.

    Acknowledging late would not do, since a node keeps nothing for a subscription that it filtered
    out. So this one claims a full queue, and is sent nothing. As a checkpointed one does at a new
    node, it also claims to have received more than it has saved, so that no `flush` waits for it.
    """

    def __init__(self, receiver: NotificationReceiver) -> None:
        super().__init__(next(receiver._orders.numbers), receiver._orders.progressed)

    def report(self) -> m.Report:
        return m.Report(self.number, MAX_BUFFER_BYTES, 0, 0, 0)

    def places(self) -> list[m.Resume]:
        return [m.Resume(s, _PAST_ALL, p.position, p.state) for s, p in self.arrived.items()]

    def prune(self, retention_s: float) -> list[bytes]:
        return []


def sliver(selector: m.Selector) -> m.Selector:
    """One shard in a million of it."""
    return structs.replace(selector, shard=(MAX_SHARDS - 1, MAX_SHARDS), terms=True)


@asynccontextmanager
async def probing(
    receiver: NotificationReceiver, tally: Tally, selector: m.Selector, start: str
) -> AsyncIterator[None]:
    try:
        await receiver._open(tally, selector, None, start, None, None)
        yield
    finally:
        receiver._orders.withdraw(tally)


async def last_matches(
    receiver: NotificationReceiver, selector: m.Selector, cursor: Cursor, ends: dict[bytes, int]
) -> dict[bytes, int]:
    """For the logs that are known to reach their `ends`, a number after which nothing matches.

    A node's mirror lacks other events, and may lag. So both questions are of kinds that only the
    source's node answers: asking for the latest values shows where its log ends, and a
    subscription that has just moved is told of all that matches up to then.
    """
    orders, selector, head, last = (
        receiver._orders,
        sliver(selector),
        Tally(receiver),
        Tally(receiver),
    )
    async with probing(receiver, head, selector, "last"):
        await head.caught_up(_ANSWER_WITHIN_S, ends)
        heads, convoys = head.cursor(), head.convoys
        if not receiver.connected:
            return {}
        last.arrived = cursor
        moved = replace(
            orders._orders[head.number], start=m.Start.FIRST, earlier=((now(), selector),)
        )
        orders._orders[last.number], orders._inboxes[last.number] = moved, last
        try:
            orders._send(last, since=None)
            assert moved.answer
            with suppress(LinkClosed):
                await moved.answer
            await last.caught_up(_ANSWER_WITHIN_S, ends)
        finally:
            orders.withdraw(last)
    lasts = last.cursor()
    return {
        source: lasts[source].position
        for source, convoy in last.convoys.items()
        if source in ends
        and convoys.get(source) is convoy  # so both were of one copy of the log
        and max(heads[source].position, heads[source].latest_until) >= ends[source]
    }
