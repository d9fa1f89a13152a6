"""The part of another node's journal that this node's subscriptions want.

One feed fills it for all of them. It is only a cache: what is older is read from that node, which
alone declares gaps.
"""

import asyncio
import contextlib
import math
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from nexusnotify.delivery.interests import Interest, InterestIndex
from nexusnotify.delivery.scanning import Scan
from nexusnotify.delivery.view import NOWHERE, JournalView, Source
from nexusnotify.errors import NexusNotifyError, ProtocolError
from nexusnotify.limits import MIB
from nexusnotify.log.journal import Entry, Journal
from nexusnotify.node.budget import Budget
from nexusnotify.tasks import Later, now
from nexusnotify.transport.channel import Channel
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import OVERHEAD_BYTES, Batch

# In a tree a little more is kept, so that a node which is sent here in mid-stream, or a receiver
# that comes back, costs the journal's node no further copy.
_TAIL_BYTES = 4 * MIB
_TAIL_S = 120.0
_PAGE_S = 2.0
_CACHED_PAGES = 32
_RELAY_WITHIN_S = 0.5
_MAX_WAITING_READS = 100_000  # half of the questions that a link may have open


class Relayed(Protocol):
    """A feed that this node passes on."""

    @property
    def passed(self) -> int: ...

    def offer(self, entry: Entry) -> bool: ...

    def mark(self, *, always: bool = False) -> None: ...


class _Cached(NamedTuple):
    scan: Scan
    interests: Collection[Interest]
    time: float


class Mirror(JournalView):
    def __init__(
        self,
        node_id: bytes,
        channel: Channel,
        index: InterestIndex,
        budget: Budget,
        numbers: dict[Interest, int],
        relay: Callable[[], Awaitable[tuple[Channel, int] | None]],
    ) -> None:
        """`relay` gives the link and the number of the feed, if that comes through one."""
        super().__init__(node_id, index)
        self.relay = relay
        self._shuns_relay_until = -math.inf
        self.entries = Journal()
        self.floor = self.size_bytes = self.home_head = 0
        self.covered: dict[Interest, int] = {}  # it lacks nothing for each after this position
        self.relayed: dict[Relayed, None] = {}
        self.keeps_tail = False
        self.muted = False  # a closing node must not acknowledge for receivers that it sent away
        # The head when each unanswered `Want` was sent. Its subscriptions cannot hold anything yet.
        self.wanted_at: deque[int] = deque()
        self.clocks = (0.0, 0.0)  # ours when the other node's arrived, and that
        self._channel, self._budget, self._numbers = channel, budget, numbers
        self._kept: deque[Entry] = deque()
        self._holes: deque[tuple[int, int]] = deque()
        self._pages: deque[_Cached] = deque(maxlen=_CACHED_PAGES)
        self._asking, self._wanted = asyncio.Lock(), dict[Interest, None]()
        self._waits = asyncio.Semaphore(_MAX_WAITING_READS)
        self._trim_later = Later(self._trim, _PAGE_S)
        self._standings: dict[Source, m.Standing] = {}
        self._changes: list[tuple[bytes, m.Standing, m.Audience]] = []
        self._news = self._uncounted_news = self._arrived_count = self._arrived_bytes = 0
        self._acknowledged, self._told_count = (0, 0), 0
        budget.caches[self] = None

    @property
    def known_head(self) -> int:
        return max(self.head, self.home_head)

    def unread(self, group: bytes, position: int) -> int:
        return sum(one.batch.count for one in self.entries.after(position, NOWHERE) if one.batch)

    def shared(self, entry: Entry) -> Batch | None:
        return entry.batch

    def locate(self, since: float) -> None:
        """Only the journal's own node knows."""

    def take_news(
        self, news: m.News, is_wanted: Callable[[bytes], bool]
    ) -> list[tuple[Source, bytes]]:
        """Return the groups that sources have newly come to match."""
        self._uncounted_news = news.number
        new = []
        for one in news.sources:
            source = self._source(one.source)
            if source.state is m.State.LIVE or one.source.attachment > source.info.attachment:
                source.state = one.state
            source.info, source.head = one.source, max(source.head, one.head)
            listings = [listing for listing in one.listings if is_wanted(listing.group)]
            new += [(source, one.group) for one in listings if one.group not in source.listings]
            self.relist(source, listings, one.dropped)
        return new

    def count_news(self) -> None:
        """The subscriptions that the news concerns are now in place, and can hold the sources."""
        self._news = self._uncounted_news
        self.settle_soon()

    def append(self, frame: m.Frame, batches: Sequence[Batch | None]) -> None:
        if frame.journal != self.id:
            raise ProtocolError(f"a feed of journal {self.id} has a frame of {frame.journal}")
        time, following = now(), frame.position + 1
        for item in reversed(frame.items):
            if item.position >= following:
                raise ProtocolError("a frame's items are out of order")
            following = item.position
        for item, batch in zip(frame.items, batches, strict=True):
            if item.position <= self.head:
                continue
            if item.position > self.head + 1 and not (item.note and item.note.kind is m.Kind.HOLE):
                self.skip_to(item.position - 1)
            entry, source = Entry(item.position, time, item.source, batch, item.note), None
            if item.source:
                source = self._source(item.source)
            if batch:
                batch.time = m.latest(batch.time, time)
                self._arrived_count += batch.count
                self._arrived_bytes += batch.size
            elif item.note and item.note.kind is m.Kind.HOLE:
                item.note.after = max(item.note.after, self.head)
                self._holes.append((item.note.after, item.position))
            elif (
                item.note
                and source
                and item.source
                and item.source.attachment >= source.info.attachment
            ):
                source.state = m.State.LOST if item.note.kind is m.Kind.LOST else m.State.ENDED
            self._keep(entry)
            for feed in list(self.relayed):
                feed.offer(entry)
            self.publish(entry, source)
        is_mark = frame.position > self.head
        if is_mark:
            self.skip_to(frame.position)
        for feed in self.relayed:
            feed.mark(always=is_mark)
        self._budget.enforce()

    def requested(self, request: m.RequestAck) -> None:
        if source := self.sources.get(request.source):
            self.press(source, request.position)
        self.settle_soon()

    async def read(self, request: m.Read, interests: Collection[Interest]) -> Scan:
        after = request.after
        if request.selector:
            async with self._waits if request.waits else contextlib.nullcontext():
                return await self._ask(request)
        if after is None:  # a page is asked for by position, so that others can share it
            after = (await self._ask(m.Read(None, 0, request.since, request.budget_bytes))).start
            scan = await self.read(replace(request, after=after), interests)
            if m.is_on_disk(self.id):
                return scan
            # Who has no position is judged by the age of their cursor.
            return scan._replace(entries=[one for one in scan.entries if one.source])
        lacking = max(self.floor, *(self.covered.get(one, 0) for one in interests))
        start, end = next((one for one in self._holes if one[1] > after), (self.head, 0))
        if after >= lacking and (after < start or not end):
            start = max(start, after)
            return Scan(after, start, self.entries.after(after, start))
        request = replace(request, after=after, until=lacking if after < lacking else end)
        self._wanted.update(dict.fromkeys(interests))
        async with self._asking:  # so that those who come together share what the first is sent
            if cached := self._cached(after, request, interests):
                return cached
            await asyncio.sleep(0)
            wanted, self._wanted = self._wanted | dict.fromkeys(interests), {}
            request.interests = [self._numbers[one] for one in wanted if one in self._numbers]
            relayed = now() >= self._shuns_relay_until and await self._ask_relay(request)
            scan = relayed or await self._ask(request)
            self._pages.append(_Cached(scan, wanted, now()))
            self._trim_later()
            return scan

    def expect(
        self, source: Source, receiver: int, count: int, position: int, at: float, is_moving: bool
    ) -> None:
        age_s, is_moving = m.age_of(at, now()), is_moving or self.muted
        self._channel.send(m.Absent(source.info.id, receiver, count, position, age_s, is_moving))
        source.audience.pop(receiver, None)  # as the other node now takes it to be

    def overran(self, news: m.Overran) -> None:
        self._channel.send(news)

    def settle(self, source: Source, standing: m.Standing, audience: m.Audience) -> None:
        if audience or standing != self._standings.get(source, _CLEAR):
            self._changes.append((source.info.id, standing, audience))
            self._standings[source] = standing
        if standing.kept < 0 and (source.state is m.State.ENDED or not source.listings):
            self._standings.pop(source, None)
            self.forget(source)

    def settled(self) -> None:
        changes, self._changes = self._changes, []
        progress = self.wanted_at[0] if self.wanted_at else self.head, self._news
        # What has arrived shows the link's pace, even while a `Want` holds the position back.
        is_news = progress != self._acknowledged or self._arrived_count != self._told_count
        if not self.muted and (changes or is_news):
            self._told_count = self._arrived_count
            parts = list(m.chunks(changes, 500)) or [()]
            for part in parts:
                # The position holds for all that are not listed, so it comes with the last part.
                self._acknowledged = progress if part is parts[-1] else self._acknowledged
                self._channel.send(
                    m.PeerAck(*self._acknowledged, part, self._arrived_count, self._arrived_bytes)
                )
        self._trim()

    def free(self, size_bytes: int) -> None:
        self._pages.clear()
        self._evict(self.head, max(0, self.size_bytes - size_bytes))

    def stop(self) -> None:
        super().stop()
        self.muted = True  # frames are still acknowledged, and the link may have a new mirror
        self._trim_later.cancel()
        self._evict(self.head, 0)
        del self._budget.caches[self]

    def _source(self, info: m.SourceInfo) -> Source:
        source = self.sources.get(info.id)
        if source is None:
            source = self.sources[info.id] = Source(info)
        return source

    def _keep(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._kept.append(entry)
        self.size_bytes += _size(entry)
        self._budget.add(_size(entry))

    def _trim(self) -> None:
        # Nothing is kept for one that is overrun, or it could fill the node's memory.
        behind = [
            lag.received
            for group, lags in self.lags.items()
            for lag in lags
            if not lag.slow_s or not self.outrun(group, lag.slow_s)
        ]
        for feed in self.backlogged:
            slow_s = feed.link.pace.worst_s
            if not slow_s or all(slow_s < one.window_s for one in self.sources.values()):
                behind.append(feed.position)
        up_to = min([self.head, *behind, *(feed.passed for feed in self.relayed)])
        if not self.has_new_lags:
            self._evict(up_to, _TAIL_BYTES * self.keeps_tail)
            self._evict(up_to, 0, now() - _TAIL_S)
        while self._pages and self._pages[0].time < now() - _PAGE_S:
            self._pages.popleft()
        if self._kept or self._pages:
            self._trim_later()

    def _evict(self, up_to: int, keep_bytes: int, before: float = NOWHERE) -> None:
        kept = self._kept
        while (
            kept
            and self.size_bytes > keep_bytes
            and kept[0].position <= up_to
            and kept[0].time < before
        ):
            entry = kept.popleft()
            self.floor = entry.position
            self.size_bytes -= _size(entry)
            self._budget.add(-_size(entry))
            self.entries.discard(entry.position)
        while self._holes and self._holes[0][1] <= self.floor:
            self._holes.popleft()

    def _cached(self, after: int, request: m.Read, interests: Collection[Interest]) -> Scan | None:
        for scan, wanted, _ in self._pages:
            if not scan.start <= after < scan.end:
                continue
            has_passed = all(request.passed.get(one, -1) >= at for one, at in scan.passed.items())
            if has_passed and all(one in wanted for one in interests):
                entries = [one for one in scan.entries if one.position > after]
                return Scan(after, scan.end, entries, passed=scan.passed)
        return None

    async def _ask_relay(self, request: m.Read) -> Scan | None:
        """So that readers who lag cost the journal's node no more copies than the feed does."""
        with contextlib.suppress(NexusNotifyError, TimeoutError):
            async with asyncio.timeout(_RELAY_WITHIN_S):
                if relay := await self.relay():
                    channel, number = relay
                    asked = replace(request, since=None, interests=(), follow=number)
                    scan = self._scan_of(await channel.ask(asked, m.Page), channel)
                    return scan if scan.start == request.after and scan.end > scan.start else None
                return None
        self._shuns_relay_until = now() + _PAGE_S
        return None

    async def _ask(self, request: m.Read) -> Scan:
        channel, clocks = self._channel, self.clocks
        since = None if request.since is None else m.earliest(request.since, *clocks)
        earlier = [(channel.their_time(at, *clocks), *rest) for at, *rest in request.earlier]
        if (window := request.window) and window.before is not None:
            window = replace(window, before=m.earliest(window.before, *clocks))
        try:
            asked = replace(request, since=since, earlier=earlier, window=window)
            page = await channel.ask(asked, m.Page)
            return self._scan_of(page, channel)
        except NexusNotifyError as error:
            channel.close(str(error))  # or those who read would wait for ever
            raise

    def _scan_of(self, page: m.Page, channel: Channel) -> Scan:
        rest = page.at_head, page.ticket, page.withheld, page.passed
        return Scan(page.start, page.end, list(self._entries_of(page, channel)), *rest)

    def _entries_of(self, page: m.Page, channel: Channel) -> Iterable[Entry]:
        if len(page.items) != len(page.bodies) or not all(i.note or i.source for i in page.items):
            raise ProtocolError("a page is malformed: a batch has no body or no source")
        time = now()
        for item, body in zip(page.items, page.bodies, strict=True):
            batch = None if item.note else channel.dated(body, item.age_s, item.born)
            if batch:
                batch.time = m.latest(batch.time, time)
            yield Entry(
                item.position, m.latest(time - item.age_s, time), item.source, batch, item.note
            )


_CLEAR = m.Standing()


def _size(entry: Entry) -> int:
    return entry.batch.size if entry.batch else OVERHEAD_BYTES
