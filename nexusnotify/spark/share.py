"""On a worker: reads one shard of what lies between two offsets."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from nexusnotify.client.reading.bookmark import Positions
from nexusnotify.client.reading.inbox import Inbox
from nexusnotify.client.reading.unpacking import Item
from nexusnotify.client.receiver import NotificationReceiver
from nexusnotify.client.subscription import Subscription
from nexusnotify.errors import Timeout
from nexusnotify.log.cursor import Place
from nexusnotify.model import Gap, Notification
from nexusnotify.spark.offsets import Offset, Span, gap_error, spans_between
from nexusnotify.spark.options import Reading
from nexusnotify.spark.tallies import last_matches
from nexusnotify.tasks import now
from nexusnotify.wire import messages as m
from nexusnotify.wire.messages import State

_ROWS_AT_ONCE = 10_000
_QUIET_S = 0.25
_TRIM_WITHIN_S = 5.0
_GONE = "lost: the source's log is gone, or cannot be reached"


@dataclass(frozen=True)
class Share:
    """One of Spark's partitions."""

    shard: int
    spans: dict[bytes, Span]
    gaps: Sequence[Gap] = ()  # those that the driver found
    neighbours: m.Neighbours | None = None


def shares(start: Offset, end: Offset, count: int, neighbours: m.Neighbours | None) -> list[Share]:
    spans = spans_between(start, end)
    if all(span.after >= span.until for span in spans.values()):
        count = 1 if end.gaps and start != end else 0
    return [Share(shard, spans, () if shard else end.gaps, neighbours) for shard in range(count)]


class _Bounded(Inbox):
    """Drops, undecoded, what comes of a source once its span is complete."""

    def __init__(self, receiver: NotificationReceiver, spans: dict[bytes, Span]) -> None:
        super().__init__(next(receiver._orders.numbers), receiver._orders.progressed)
        self.wanted = {s: span.until for s, span in spans.items() if span.after < span.until}
        self.heard_at = now()

    def enqueue(self, item: Item) -> None:
        until = self.wanted.get(item.source)
        if until is not None and self.arrived[item.source].position < until:
            self.heard_at = now()
        else:
            item = item._replace(content=[])
        super().enqueue(item)

    def add_doubt(self, reason: str) -> None:
        """Its spans say exactly what it wants, so no source can have gone unseen."""

    def add_status(self, status: m.Status) -> None:
        super().add_status(status)
        if status.state is not State.LIVE:  # if something is missing, a gap has said so
            self.wanted.pop(status.source, None)

    def stalled(self) -> dict[bytes, int]:
        """What is wanted of the sources of which the node has nothing more."""
        return {s: until for s, until in self.wanted.items() if s in self._convoys}

    def is_complete(self) -> bool:
        self._follow_convoys(self.wanted)
        self.wanted = {s: end for s, end in self.wanted.items() if self.arrived[s].position < end}
        return not self.wanted


class ShareReader:
    """Make it on the loop that will read it, and close it afterwards."""

    def __init__(self, reading: Reading, share: Share) -> None:
        self._reading = reading
        self._share = share
        self._until = {source.hex(): span.until for source, span in share.spans.items()}
        self._gaps = list(share.gaps)
        self._receiver = NotificationReceiver(**reading.client)
        if share.neighbours:
            seeker = self._receiver._connection.seeker
            seeker.neighbours = list(share.neighbours.urls)
            seeker.owners.add(share.neighbours.owners)
        self._inbox = _Bounded(self._receiver, share.spans)
        self._subscription: Subscription | None = None
        self._trimmed_at = now()

    async def read(self) -> tuple[list[Notification], list[Gap]]:
        """The next of the share. Both lists are empty only at its end."""
        inbox, timeout_s = self._inbox, self._reading.timeout_s
        if inbox.wanted and not self._subscription:
            await self._subscribe()
        inbox.heard_at = now()  # the time that Spark took over the last rows does not count
        while True:
            rows = self._take()
            if self._gaps and not self._reading.allow_gaps:
                raise gap_error(self._gaps[0])
            if self._subscription:
                self._subscription._check_error()
            if rows or self._gaps or inbox.is_complete():
                gaps, self._gaps = self._gaps, []
                return rows, gaps
            if now() >= inbox.heard_at + timeout_s:
                raise self._stuck()
            if now() >= max(inbox.heard_at, self._trimmed_at) + _QUIET_S:
                await self._trim_spans()
            else:
                await inbox.changed.wait(now() + _QUIET_S)

    async def close(self) -> None:
        await self._receiver.close()

    async def _subscribe(self) -> None:
        # Even as the only one it is a shard, since those are told when they have passed a number.
        shard = self._share.shard, self._reading.shards
        selector = structs.replace(self._reading.selector, shard=shard)
        cursor = {
            source: Place(span.after, State.LIVE if span.after < span.until else State.ENDED)
            for source, span in self._share.spans.items()
        }
        self._inbox.units = self._reading.units
        start = Positions(cursor)
        self._subscription = await self._receiver._open(
            self._inbox, selector, None, start, None, None
        )

    async def _trim_spans(self) -> None:
        """A span may end in other events, which a node that only mirrors the log never hears of."""
        inbox = self._inbox
        if ends := inbox.stalled():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_TRIM_WITHIN_S):
                    selector = self._reading.selector
                    found = await last_matches(self._receiver, selector, inbox.cursor(), ends)
                for source in filter(inbox.wanted.__contains__, found):
                    inbox.wanted[source] = min(inbox.wanted[source], found[source])
        self._trimmed_at = now()

    def _take(self) -> list[Notification]:
        inbox, rows = self._inbox, list[Notification]()
        while inbox.has_queue and len(rows) < _ROWS_AT_ONCE:
            if gap := inbox.advance():
                self._note(gap)
            elif inbox.ready:
                until = self._until[inbox.ready[0].source]
                rows += [one for one in reversed(inbox.ready) if one.seq <= until]
                inbox.ready.clear()
        return rows

    def _note(self, gap: Gap) -> None:
        until = self._until[gap.source]
        if gap.last is None:
            self._gaps.append(replace(gap, last=until, reason=_GONE))
        elif gap.first <= until:
            self._gaps.append(replace(gap, last=min(gap.last, until)))

    def _stuck(self) -> Timeout:
        timeout_s = self._reading.timeout_s
        if not self._receiver.connected:
            return self._receiver._connection.unreachable(timeout_s)
        source, until = next(iter(self._inbox.wanted.items()))
        return Timeout(
            f"source {source.hex()} has stayed at {self._inbox.arrived[source].position:,} for "
            f"{timeout_s:g} s, and the batch needs it up to {until:,} (restart the query, or "
            "raise the option timeout)"
        )
