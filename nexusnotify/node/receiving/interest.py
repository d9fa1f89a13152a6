"""An interest is what some of this node's subscriptions want alike. Streams feed interests."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nexusnotify.events import watch_name
from nexusnotify.log.log import Mark
from nexusnotify.node.receiving.convoys import Convoys
from nexusnotify.node.receiving.fetcher import Fetcher
from nexusnotify.node.receiving.shelf import Shelf
from nexusnotify.node.receiving.source_feed import SourceFeed
from nexusnotify.node.receiving.thinned_feed import ThinnedFeed
from nexusnotify.selectors.patterns import share_of
from nexusnotify.selectors.router import Router
from nexusnotify.stream.feed import Feed
from nexusnotify.stream.stream import Stream
from nexusnotify.wire.batch import Batch, Columns
from nexusnotify.wire.messages import Fetch, Offer, Overran, Page, Selector, SourceInfo, State

if TYPE_CHECKING:
    from nexusnotify.node.budget import Budget
    from nexusnotify.node.receiving.subscriber import Subscriber


class Interest:
    __slots__ = ("absent", "selector", "streams", "subscribers")

    def __init__(self, selector: Selector) -> None:
        self.selector = selector
        # The receivers whose subscriptions to it have just vanished, and when they did.
        self.absent: tuple[tuple[int, float], ...] = ()
        self.subscribers: dict[Subscriber, None] = {}
        self.streams: dict[LocalStream, None] = {}

    @property
    def is_wanted(self) -> bool:
        return bool(self.subscribers) and self.selector.notifications

    @property
    def is_sifted(self) -> bool:
        """Whether it wants only some notifications of its events."""
        return self.selector.filter is not None or self.selector.shard is not None

    @property
    def names(self) -> Sequence[str]:
        """What must be watched in the register."""
        patterns = self.selector.patterns
        if len(patterns) == 1 and "*" not in patterns[0]:
            return patterns
        return list(dict.fromkeys(map(watch_name, patterns)))


class LocalStream(Stream):
    """A stream as this node's own subscriptions read it, wherever its source is attached."""

    def __init__(self, info: SourceInfo, index: Router[Interest], budget: "Budget") -> None:
        super().__init__(info)
        # After its mark, the log here lacks nothing that the interest wants, down to the floor.
        self.covered: dict[Interest, Mark] = {}
        self.retired: set[Interest] = set()  # covered, but told not to miss the source
        self.terms: dict[Interest, tuple[bool, Offer]] = {}
        self.fetcher = Fetcher(self.read)
        self.convoys = Convoys(lambda: self.log, self.touch)
        self.shelf = Shelf(budget)
        self._index = index
        self._thinned: dict[ThinnedFeed, None] = {}

    @property
    def known_head(self) -> int:
        """The highest number that the source is known here to have published."""
        return self.log.head

    @abstractmethod
    def count(self, receiver: int, change: int) -> None:
        """Note that a receiver has more or fewer subscriptions on this stream."""

    @abstractmethod
    def expect(self, receiver: int, subscriptions: int, position: int, vanished_at: float) -> None:
        """Have the source hold its log for a receiver that vanished."""

    @abstractmethod
    def tell_source(self, news: Overran) -> None: ...

    @abstractmethod
    def locate(self, interest: Interest, since: float) -> int | None:
        """The position at a time, if that can be said here. If not, `recover` finds out."""

    @abstractmethod
    def home_time(self, time: float) -> float:
        """A time in the clock of the node that has the whole log."""

    def home_time_of_move(self, time: float) -> float:
        """As `home_time`, but as near as can be told, and with no margin for starting early."""
        return time

    @abstractmethod
    async def read(self, fetch: Fetch) -> Page:
        """Read the whole log, privately for one subscription."""

    def add_feed(self, feed: Feed) -> None:
        if isinstance(feed, ThinnedFeed):
            feed.start_afresh()
            self._thinned[feed] = None
        super().add_feed(feed)

    def remove_feed(self, feed: Feed) -> None:
        if isinstance(feed, ThinnedFeed):
            del self._thinned[feed]
        if isinstance(feed, SourceFeed):
            feed.due = None
            self.convoys.leave(feed)
        super().remove_feed(feed)
        self.fetcher.cancel(feed)

    def finish(self, state: State, gone_at: float) -> None:
        super().finish(state, gone_at)
        self._wake_thinned()

    def rewind_feeds(self, old_head: int) -> None:
        """The log has skipped ahead, so each feed must find out what that means for it."""
        self._wake_thinned()
        feeds = list(self.feeds.values())
        for feed in feeds:
            if isinstance(feed, SourceFeed):
                feed.due = None
        for feed in feeds:
            if feed.live:
                feed.fall_behind(old_head)
                feed.reader.pump()

    def cover(self, interest: Interest, mark: Mark) -> None:
        self.covered[interest] = mark
        self.retired.discard(interest)
        interest.streams[self] = None
        for receiver, vanished_at in interest.absent:
            self.expect(receiver, 1, self.log.head, vanished_at)
        for subscriber in interest.subscribers:
            subscriber.follow(self)

    def uncover(self, interest: Interest) -> None:
        self.terms.pop(interest, None)
        self.retired.discard(interest)
        del self.covered[interest]
        del interest.streams[self]

    def set_terms(self, interest: Interest, terms: tuple[bool, Offer]) -> None:
        if interest in self.covered and self.terms.get(interest) != terms:
            self.terms[interest] = terms
            for subscriber in interest.subscribers:
                subscriber.tell_terms(self)

    def retire(self, interest: Interest) -> None:
        if interest in self.covered:
            self.retired.add(interest)
        for subscriber in interest.subscribers:
            subscriber.retire(self)

    def offer_again(self) -> None:
        """The source is back, so this may once more be the best copy of its log."""
        for interest in self.covered:
            for subscriber in interest.subscribers:
                subscriber.follow(self)

    def release_subscribers(self, lost_at: float) -> None:
        """The stream is going. Feeds that find no other by `lost_at` report the source lost."""
        for interest in list(self.covered):
            for subscriber in interest.subscribers:
                subscriber.lose(self, lost_at)
            self.uncover(interest)

    def fan_out(self, batch: Batch, old_head: int) -> None:
        """Offer a new batch to the feeds of the subscriptions that it matches."""
        self.convoys.grew(old_head)
        if self._thinned:
            self._wake_thinned()
        if not self.covered:
            return
        columns: Columns | None = None
        span = old_head, batch.last
        for interest, rows in self._index.route(batch).items():
            if not interest.is_wanted:
                continue
            part = batch
            if len(rows) < batch.count:
                columns = columns or batch.columns()
                part = columns.part_of(batch, rows)
            part = share_of(interest.selector.shard, part)
            for subscriber in interest.subscribers if part.count else ():
                feed = self.feeds.get(subscriber)
                if isinstance(feed, SourceFeed):
                    feed.offer_part(part, batch, span)

    def before_settling(self, pressed_until: int) -> None:
        self.shelf.clear(self.log.floor.seq)
        if self.convoys.held is not None and self.convoys.held < pressed_until:
            self.convoys.move_on()

    def held_for_cursors(self, position: int) -> int:
        return position if self.convoys.held is None else min(position, self.convoys.held)

    def stop(self) -> None:
        super().stop()
        self.convoys.stop()
        self.shelf.clear()

    def _wake_thinned(self) -> None:
        for feed in list(self._thinned):
            if feed.stream is self:
                feed.wake()
