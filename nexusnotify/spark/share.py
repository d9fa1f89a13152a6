"""On a worker: reads one shard of what lies between two offsets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from msgspec import structs

from nexusnotify.client.reading.inbox import Inbox
from nexusnotify.client.reading.unpacking import Item
from nexusnotify.client.tap import Tap
from nexusnotify.errors import NexusNotifyError, Timeout
from nexusnotify.limits import MAX_CURSOR_SOURCES
from nexusnotify.log.cursor import Cursor, Place
from nexusnotify.model import Gap, Notification, time_at
from nexusnotify.spark.offsets import Offset, Span, gap_error, spans_between
from nexusnotify.spark.options import ReadOptions
from nexusnotify.tasks import now
from nexusnotify.wire import messages as m
from nexusnotify.wire.messages import State

_ROWS_AT_ONCE = 10_000
_SOURCES_AT_ONCE = MAX_CURSOR_SOURCES // 2  # a batch may have any number that have ended
_QUIET_S = 0.25
_GONE = "lost: the source's log is gone, or cannot be reached"


@dataclass(frozen=True)
class Share:
    """One of Spark's partitions. Its spans say what it holds, and `positions` where to look."""

    shard: int
    spans: dict[bytes, Span]
    positions: dict[int, int] = field(default_factory=dict)
    gaps: Sequence[Gap] = ()  # those that the driver found
    neighbours: m.Neighbours | None = None
    is_exact: bool = True  # each span ends in a match, which one of version 1 need not
    since_us: int | None = None  # a span may hold rows from before the time of the start


def shares(start: Offset, end: Offset, count: int, neighbours: m.Neighbours | None) -> list[Share]:
    spans, positions = spans_between(start, end), start.decoded().positions
    if not spans:
        count = 1 if end.gaps and start != end else 0
    how = end.version > 1, end.decoded().since_us
    return [
        Share(shard, spans, positions, () if shard else end.gaps, neighbours, *how)
        for shard in range(count)
    ]


class _Bounded(Inbox):
    """Drops, undecoded, what comes of a source once its span is complete."""

    is_plain = False

    def expect(self, wanted: dict[bytes, int], *, is_exact: bool) -> None:
        self.wanted, self.heard_at = wanted, now()
        self.has_roster = not is_exact

    def enqueue(self, item: Item) -> None:
        if self._lacks(item.source):
            self.heard_at = now()
        else:
            item = item._replace(content=[])
        super().enqueue(item)

    def add_tally(self, info: m.SourceInfo, journal: int, after: int, last: int) -> None:
        if self._lacks(info.id):
            self.heard_at = now()
        super().add_tally(info, journal, after, last)

    def add_doubt(self, reason: str) -> None:
        """Its spans say exactly what it wants, so no source can have gone unseen."""

    def source_gone(
        self, source: bytes, state: State, reason: str = "", *, is_sealed: bool = False
    ) -> None:
        is_in_doubt = state is State.LOST or not self.has_roster
        reason = _GONE if is_in_doubt and self._lacks(source) else ""
        super().source_gone(source, state, reason, is_sealed=is_sealed)
        self.wanted.pop(source, None)
        self.changed.notify()

    def is_complete(self) -> bool:
        self.wanted = {source: end for source, end in self.wanted.items() if self._lacks(source)}
        return not self.wanted

    def _lacks(self, source: bytes) -> bool:
        return source in self.wanted and self.arrived[source].seq < self.wanted[source]


class ShareReader:
    """Make it on the loop that will read it, and close it afterwards."""

    def __init__(self, reading: ReadOptions, share: Share) -> None:
        self._reading = reading
        self._share = share
        self._until = {source.hex(): span.until for source, span in share.spans.items()}
        self._gaps = list(share.gaps)
        self._parts = list(m.chunks(list(share.spans.items()), _SOURCES_AT_ONCE))
        self._tap = Tap(reading.client, _Bounded)
        if share.neighbours:
            self._tap.neighbours = share.neighbours

    async def read(self) -> tuple[list[Notification], list[Gap]]:
        """The next of the share. Both lists are empty only at its end."""
        tap, share = self._tap, self._share
        began = now()  # the time that Spark took over the last rows does not count
        quiet_s = _QUIET_S
        while True:
            rows, inbox = self._take(), tap.inbox
            if self._gaps and not self._reading.allow_gaps:
                raise gap_error(self._gaps[0])
            tap.check()
            is_complete = not tap.is_open or inbox.is_complete()
            if rows or self._gaps or (is_complete and not self._parts):
                gaps, self._gaps = self._gaps, []
                return rows, gaps
            if is_complete:
                await self._open(dict(self._parts.pop()), share.positions)
                continue
            began = max(began, inbox.heard_at)
            if now() >= began + self._reading.timeout_s:
                raise self._stuck()
            if not share.is_exact and now() >= began + quiet_s:
                quiet_s = 2 * (now() - began)  # so that a slow link has time to answer
                await self._pass_other_events()
            else:
                await inbox.changed.wait(now() + _QUIET_S)

    async def close(self) -> None:
        await self._tap.close()

    async def _open(self, spans: dict[bytes, Span], positions: dict[int, int]) -> None:
        if self._tap.is_open:
            self._tap.withdraw()
        inbox, shard = self._tap.inbox, (self._share.shard, self._reading.shards)
        inbox.expect({s: span.until for s, span in spans.items()}, is_exact=self._share.is_exact)
        inbox.units = self._reading.units
        cursor = Cursor({s: Place(span.after) for s, span in spans.items()}, positions)
        await self._tap.open(structs.replace(self._reading.selector, shard=shard), cursor)

    async def _pass_other_events(self) -> None:
        """No tally tells of those, but a new subscription's roster says how far each source is."""
        tap, old = self._tap, self._tap.inbox
        if tap.connected and not old.has_queue and any(old.arrived[s].home for s in old.wanted):
            spans = {s: Span(old.arrived[s].seq, until) for s, until in old.wanted.items()}
            await self._open(spans, old.all_positions())
            tap.inbox.heard_at = old.heard_at

    def _take(self) -> list[Notification]:
        inbox, rows = self._tap.inbox, list[Notification]()
        while inbox.has_queue and len(rows) < _ROWS_AT_ONCE:
            if gap := inbox.advance():
                self._note(gap)
            elif inbox.ready:
                until = self._until[inbox.ready[0].source]
                rows += [one for one in reversed(inbox.ready) if one.seq <= until]
                inbox.ready.clear()
        if self._share.since_us is None:
            return rows
        since = time_at(self._share.since_us)
        return [one for one in rows if one.time >= since]

    def _note(self, gap: Gap) -> None:
        until = self._until[gap.source]
        if gap.first <= until:
            self._gaps.append(replace(gap, last=min(gap.last or until, until)))

    def _stuck(self) -> NexusNotifyError:
        timeout_s, inbox = self._reading.timeout_s, self._tap.inbox
        if not self._tap.connected:
            return self._tap.unreachable(timeout_s)
        source, until = next(iter(inbox.wanted.items()))
        return Timeout(
            f"source {source.hex()} has stayed at {inbox.arrived[source].seq:,} for "
            f"{timeout_s:g} s, and the batch needs it up to {until:,} (restart the query, or "
            "raise the option timeout)"
        )
