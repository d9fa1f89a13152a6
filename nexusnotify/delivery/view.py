"""A journal as this node's subscriptions read it, whether it is this node's own or another's."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import NamedTuple, Protocol

from nexusnotify.delivery.interests import Interest, InterestIndex, Member
from nexusnotify.delivery.link import ReceiverLink
from nexusnotify.delivery.scanning import Scan
from nexusnotify.limits import ACK_DELAY_S, MIB
from nexusnotify.log.journal import Entry
from nexusnotify.multimap import MultiMap
from nexusnotify.tasks import Later, Soon, now
from nexusnotify.wire import messages as m

# With hold=0 a source never waits, but its `flush` still needs to know whom to give up on.
_WINDOW_WITHOUT_HOLD_S = 1.0
_SETTLE_AFTER_BYTES = MIB
_SHORTEST_PASSING_S = 2.0
_PASSING_S_PER_FEED = 0.002  # so that telling them all takes a few percent of the time
# Taking stock costs something for each who is behind, and must leave time for them to catch up.
_FEW_BEHIND = 200
_PAUSE_S_PER_LAG = 3e-5
_LONGEST_PAUSE_S = 0.2
# On a node that is short of processor time it takes longer, and so must the pause.
_PAUSE_PER_STOCK = 20
_STARVED_PAUSE_S = 10.0
NOWHERE = 2**63 - 1

Routes = dict[Member, Sequence[int]]

_link_of, _live_of = attrgetter("link"), attrgetter("live")


class Lag(NamedTuple):
    """Some subscriptions have queued all up to one position, and need nothing up to another."""

    received: int
    kept: int
    slow_s: float
    members: int


class Source:
    """One that is live or lost, or has ended and is still being read."""

    def __init__(self, info: m.SourceInfo) -> None:
        self.info = info
        self.state = m.State.LIVE
        self.head = 0
        self.listings: dict[bytes, m.Listing] = {}  # for this node's groups
        # For each feed that was sent rows: the position before the first, and that of the last.
        self.sent: dict[ReceiverFeed, list[int]] = {}
        self.counts: m.Audience = {}  # of the subscriptions that follow it, by receiver
        self.audience: m.Audience = {}  # the same, as last passed on
        self.pressed = 0  # it waits for all up to here to be acknowledged

    @property
    def window_s(self) -> float:
        return self.info.hold_s or _WINDOW_WITHOUT_HOLD_S

    def news(self, listings: Iterable[m.Listing], dropped: Sequence[bytes] = ()) -> m.SourceNews:
        return m.SourceNews(self.info, self.state, self.head, list(listings), dropped)


class ReceiverFeed(Protocol):
    """A receiver's feed, as the view sees it."""

    link: ReceiverLink
    live: dict[Member, None]
    acknowledged_to: int

    @property
    def position(self) -> int: ...

    def deliver(self, entry: Entry, source: Source, routes: Routes) -> None: ...

    def note(self, entry: Entry, source: Source | None) -> None: ...

    def tell(self, source: Source, listings: list[m.Listing], dropped: list[bytes]) -> None: ...

    def pass_over(self, groups: dict[bytes, int]) -> None: ...

    def lags(self) -> Iterator[tuple[list[bytes], Lag]]: ...

    def count_of(self, groups: Collection[bytes]) -> int: ...

    def grew(self) -> None: ...

    def mark(self) -> None: ...


class JournalView(ABC):
    def __init__(self, node_id: bytes, index: InterestIndex) -> None:
        self.node_id = node_id
        self.id = m.journal_id(node_id)
        self.index = index
        self.head = self.last_end = 0
        self.sources: dict[bytes, Source] = {}
        self.by_group: MultiMap[bytes, Source] = MultiMap()
        self.feeds: dict[ReceiverLink, ReceiverFeed] = {}
        self.feeds_of: MultiMap[bytes, ReceiverFeed] = MultiMap()
        self.waiting: dict[ReceiverFeed, None] = {}  # for the journal to grow
        self.backlogged: dict[ReceiverFeed, None] = {}
        self.sifted: Counter[bytes] = Counter()  # the live subscriptions that have filters
        self.lags: dict[bytes, tuple[Lag, ...]] = {}  # one for each pace
        self.settle_soon = Soon(self._take_stock)
        self.settle_later = Later(self.settle_soon, ACK_DELAY_S)
        # How many subscriptions each receiver has. Most groups have one, which is a bare pair.
        self._receivers: dict[bytes, tuple[int, int] | dict[int, int]] = {}
        self._lagging: dict[ReceiverFeed, None] = {}
        self.has_new_lags = False
        # Since stock was last taken: each group's changes by receiver, and for each source the
        # groups that it has gained or lost, with whether it had them.
        self._recounted: dict[bytes, dict[int, int]] = {}
        self._relisted: dict[Source, dict[bytes, bool]] = {}
        self._dirty: dict[Source, None] = {}
        self._pressed: dict[Source, None] = {}
        # Rows that a filter kept out must be passed over before they are evicted, or the next node
        # would take them for missed. These groups have not been told of what follows a position.
        self._unpassed: dict[bytes, int] = {}
        self._unpassed_sources: dict[Source, None] = {}
        self._passing: asyncio.TimerHandle | None = None
        self._has_skipped = False  # since the last passing
        self._grown_bytes = 0
        self._pause: asyncio.TimerHandle | None = None
        self._is_stock_due = False

    @abstractmethod
    async def read(self, request: m.Read, interests: Collection[Interest]) -> Scan:
        """Times in the request are by this node's clock."""

    @abstractmethod
    def settle(self, source: Source, standing: m.Standing, audience: m.Audience) -> None:
        """Pass on how far this node's subscriptions have got, and the changes in their counts."""

    @abstractmethod
    def settled(self) -> None:
        """After a round of `settle`."""

    @abstractmethod
    def expect(
        self, source: Source, receiver: int, count: int, position: int, at: float, is_moving: bool
    ) -> None:
        """Have the source hold its log for a receiver that vanished at that time.

        One that `is_moving` has only lost its node, so a `flush` waits for it.
        """

    @abstractmethod
    def overran(self, news: m.Overran) -> None: ...

    @abstractmethod
    def locate(self, since: float) -> int | None:
        """A position at or before this time, if that can be said without asking."""

    @abstractmethod
    def unread(self, group: bytes, position: int) -> int:
        """At most how many notifications a group has after this position, as far as is known."""

    @property
    def known_head(self) -> int:
        return self.head

    def publish(self, entry: Entry, source: Source | None) -> None:
        """Hand a new entry to the live subscriptions that want it."""
        if entry.batch and source:
            self._route(entry, source)
        else:
            assert entry.note
            if entry.note.kind is not m.Kind.HOLE:
                self.last_end = max(self.last_end, entry.note.after)
            for feed in self._feeds_for(source):
                feed.note(entry, source)
        if source:
            self._dirty[source] = None
        self.advance(entry.position)

    def skip_to(self, position: int) -> None:
        """What lies between was left out at the journal's node, perhaps by a filter."""
        if self.sifted and not self._has_skipped:
            self._has_skipped = True
            for group in self.sifted:
                for source in self.by_group.get(group, ()):
                    self._pass_later(source, self.head)
                    self._dirty[source] = None
        self.advance(position)

    def advance(self, position: int) -> None:
        self.head = position
        if self.waiting:
            waiting, self.waiting = self.waiting, {}
            for feed in waiting:
                feed.grew()
        self._schedule(routine=self._grown_bytes < _SETTLE_AFTER_BYTES)

    def relist(
        self, source: Source, listings: Sequence[m.Listing], dropped: Iterable[bytes]
    ) -> None:
        """Change what a source has for some groups, and tell their receivers."""
        news: dict[ReceiverFeed, tuple[list[m.Listing], list[bytes]]] = {}
        relisted = self._relisted.setdefault(source, {})
        for listing in listings:
            relisted.setdefault(listing.group, listing.group in source.listings)
            source.listings[listing.group] = listing
            self.by_group.add(listing.group, source)
            for feed in self.feeds_of.get(listing.group, ()):
                news.setdefault(feed, ([], []))[0].append(listing)
        for group in dropped:
            if self.unlist(source, group):
                for feed in self.feeds_of.get(group, ()):
                    news.setdefault(feed, ([], []))[1].append(group)
        for feed, changes in news.items():
            feed.tell(source, *changes)
        if source in self._unpassed_sources or self._has_skipped:  # it may have new groups
            self._pass_later(source, self.head)
        self.mark_dirty(source)

    def unlist(self, source: Source, group: bytes) -> bool:
        if source.listings.pop(group, None) is None:
            return False
        self.by_group.discard(group, source)
        self._relisted.setdefault(source, {}).setdefault(group, True)
        return True

    def forget(self, source: Source) -> None:
        """It has ended, and nobody holds it any more."""
        for group in list(source.listings):
            self.unlist(source, group)
        self.sources.pop(source.info.id, None)
        for table in (self._pressed, self._dirty, self._relisted):
            table.pop(source, None)

    def count(self, group: bytes, receiver: int, change: int) -> None:
        if change:
            counts = _as_counts(self._receivers.pop(group, {}))
            if total := counts.pop(receiver, 0) + change:
                counts[receiver] = total
            if counts:
                self._receivers[group] = counts if len(counts) > 1 else counts.popitem()
            _add_counts(self._recounted.setdefault(group, {}), {receiver: change})
            self.settle_soon()

    def mark_dirty(self, source: Source, *, routine: bool = False) -> None:
        self._dirty[source] = None
        self._schedule(routine=routine)

    def lags_changed(self, feed: ReceiverFeed, *, routine: bool = True) -> None:
        self._lagging[feed] = None
        self.has_new_lags = True
        self._schedule(routine=routine)

    def is_lagging(self, feed: ReceiverFeed) -> bool:
        return feed in self._lagging

    def press(self, source: Source, position: int) -> None:
        """Have all of the source up to `position` acknowledged as soon as it can be."""
        source.pressed = max(source.pressed, position)
        self._pressed[source] = None
        self.mark_dirty(source)

    def outrun(self, group: bytes, slow_s: float) -> list[Source]:
        """The sources that no longer wait for a subscription which has been slow for so long."""
        return [one for one in self.by_group.get(group, ()) if slow_s >= one.window_s]

    def pass_later(self, group: bytes, position: int) -> None:
        """A subscription with a filter has gone live at a position before the head."""
        for source in self.by_group.get(group, ()):
            self._pass_later(source, self.head)
            self._unpassed[group] = self.held_for_filters(group, position)

    def held_for_filters(self, group: bytes, position: int) -> int:
        return min(position, self._unpassed.get(group, position))

    def stop(self) -> None:
        self.settle_soon.cancel()
        self.settle_later.cancel()
        for timer in (self._passing, self._pause):
            if timer:
                timer.cancel()

    def _schedule(self, *, routine: bool) -> None:
        """News of routine progress may wait for more, unless a source waits for it."""
        if routine and not self._pressed:
            self.settle_later()
        else:
            self.settle_soon()

    def _route(self, entry: Entry, source: Source) -> None:
        assert entry.batch
        source.head = entry.batch.last
        self._grown_bytes += entry.batch.size
        if not any(map(_live_of, self.feeds.values())) and not self.backlogged:
            return
        if self.sifted and source not in self._unpassed_sources:
            self._pass_later(source, entry.position - 1)
        found = self.index.route(entry.batch).items()
        routes = {member: rows for interest, rows in found for member in interest.members}
        by_link: dict[ReceiverLink, Routes] = dict.fromkeys(map(_link_of, routes), routes)
        if len(by_link) > 1:
            by_link = {link: {} for link in by_link}
            for member, rows in routes.items():
                by_link[member.link][member] = rows
        for link, routes in by_link.items():
            if feed := self.feeds.get(link):
                feed.deliver(entry, source, routes)

    def _feeds_for(self, source: Source | None) -> Iterable[ReceiverFeed]:
        if source is None or not source.listings:
            return list(self.feeds.values())
        found: dict[ReceiverFeed, None] = {}
        for group in source.listings:
            found.update(dict.fromkeys(self.feeds_of.get(group, ())))
        return found

    def _pass_later(self, source: Source, position: int) -> None:
        self._unpassed_sources[source] = None
        for group in _common(self.sifted, source.listings):
            self._unpassed.setdefault(group, position)
        if not self._passing:
            wait_s = max(_SHORTEST_PASSING_S, _PASSING_S_PER_FEED * len(self.feeds))
            self._passing = asyncio.get_running_loop().call_later(wait_s, self._pass_over)

    def _pass_over(self) -> None:
        if self._passing:
            self._passing.cancel()
        unpassed, self._unpassed, self._passing = self._unpassed, {}, None
        self._dirty.update(self._unpassed_sources)
        self._unpassed_sources, self._has_skipped = {}, False
        by_feed: dict[ReceiverFeed, dict[bytes, int]] = {}
        for group, position in unpassed.items():
            for feed in self.feeds_of.get(group, ()):
                by_feed.setdefault(feed, {})[group] = position
        for feed, groups in by_feed.items():
            feed.pass_over(groups)
        self.settle_soon()

    def _take_stock(self) -> None:
        if self._pause:
            self._is_stock_due = True
            return
        began, self._grown_bytes = now(), 0
        if self._unpassed and any(one in self._unpassed_sources for one in self._pressed):
            self._pass_over()
        if self.has_new_lags:
            self._gather_lags()
        recounted = self._recount()
        dirty, self._dirty = self._dirty | recounted, {}
        for source in dirty:
            standing = self._standing(source)
            changes = _audience_changes(source) if source in recounted else {}
            self.settle(source, standing, changes)
        self.settled()
        behind = sum(lag.members or 1 for lags in self.lags.values() for lag in lags)
        if behind > _FEW_BEHIND:
            pause_s = min(behind * _PAUSE_S_PER_LAG, _LONGEST_PAUSE_S)
            pause_s = max(pause_s, min(_PAUSE_PER_STOCK * (now() - began), _STARVED_PAUSE_S))
            self._pause = asyncio.get_running_loop().call_later(pause_s, self._end_pause)

    def _end_pause(self) -> None:
        self._pause = None
        if self._is_stock_due:
            self._is_stock_due = False
            self._take_stock()

    def _gather_lags(self) -> None:
        self.has_new_lags = False
        lags: dict[bytes, tuple[Lag, ...]] = {}
        for feed in list(self._lagging):
            is_lagging = False
            for groups, lag in feed.lags():
                # Groups that had the same lags share the new ones, so each is worked out once.
                is_lagging, before = True, list(map(lags.get, groups))
                after = {one: _with_lag(one or (), lag) for one in dict.fromkeys(before)}
                lags.update(zip(groups, map(after.__getitem__, before), strict=True))
            if not is_lagging:
                del self._lagging[feed]
        old, self.lags = self.lags, lags
        changed = (group for group in old | lags if old.get(group) != lags.get(group))
        sources = chain.from_iterable(self.by_group.get(group, ()) for group in changed)
        self._dirty.update(dict.fromkeys(sources))

    def _standing(self, source: Source) -> m.Standing:
        received = kept = short_at = NOWHERE
        short, window_s, is_pressed = 0, source.window_s, source in self._pressed
        for feed, (first, last) in list(source.sent.items()):
            position = max(first, feed.acknowledged_to)
            if position >= last or self.feeds.get(feed.link) is not feed:
                del source.sent[feed]
            elif feed.link.pace.worst_s >= window_s:
                short, short_at = short + feed.count_of(source.listings), min(short_at, position)
            else:
                received = kept = min(received, position)
                if is_pressed:
                    feed.link.request_ack()
        for group in _common(self.lags, source.listings):
            for lag in self.lags[group]:
                if lag.slow_s < window_s:
                    received, kept = min(received, lag.received), min(kept, lag.kept)
                elif lag.members:
                    short, short_at = short + lag.members, min(short_at, lag.received)
        if source in self._unpassed_sources:
            for group in _common(self._unpassed, source.listings):
                kept = min(kept, self._unpassed[group])
        if is_pressed and min(kept, self.head) >= source.pressed:
            del self._pressed[source]
        received, kept = (-1 if one == NOWHERE else one for one in (received, kept))
        return m.Standing(received, kept, short, short_at if short else 0)

    def _recount(self) -> dict[Source, None]:
        """It costs as much as has changed, whatever the number of a source's groups."""
        changes, self._recounted = self._recounted, {}
        relisted, self._relisted = self._relisted, {}
        recounted = dict.fromkeys(relisted)
        for source, groups in relisted.items():
            for group, was_listed in groups.items():
                # First it is put as it would have stood before the changes.
                if sign := (group in source.listings) - was_listed:
                    _add_counts(source.counts, _as_counts(self._receivers.get(group, {})), sign)
                    _add_counts(source.counts, changes.get(group, {}), -sign)
        for group, change in changes.items():
            for source in self.by_group.get(group, ()):
                _add_counts(source.counts, change)
                recounted[source] = None
        return recounted


def _add_counts(counts: m.Audience, more: m.Audience, sign: int = 1) -> None:
    for receiver, count in more.items():
        if total := counts.pop(receiver, 0) + sign * count:
            counts[receiver] = total


def _audience_changes(source: Source) -> m.Audience:
    old, new = source.audience, dict(source.counts)
    source.audience = new
    return {one: new.get(one, 0) for one in old | new if new.get(one) != old.get(one)}


def _with_lag(lags: tuple[Lag, ...], lag: Lag) -> tuple[Lag, ...]:
    for at, other in enumerate(lags):
        if other.slow_s == lag.slow_s:
            lowest = min(lag.received, other.received), min(lag.kept, other.kept)
            return (
                *lags[:at],
                Lag(*lowest, lag.slow_s, lag.members + other.members),
                *lags[at + 1 :],
            )
    return *lags, lag


def _as_counts(counts: tuple[int, int] | dict[int, int]) -> dict[int, int]:
    return dict([counts]) if isinstance(counts, tuple) else counts


def _common(first: Collection[bytes], second: Collection[bytes]) -> list[bytes]:
    smaller, larger = (first, second) if len(first) <= len(second) else (second, first)
    return [one for one in smaller if one in larger]


def is_later(batch_time: float, since: float, time: float) -> bool:
    """Whether a batch may have been published after `since`."""
    return batch_time >= since or since == -math.inf or batch_time >= m.earliest_stamp(since, time)
