"""An interest is what some of this node's subscriptions want alike. Streams feed interests."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nexusnotify.events import watch_name
from nexusnotify.matching.index import PatternIndex
from nexusnotify.matching.patterns import refine
from nexusnotify.node.fetcher import Fetcher
from nexusnotify.node.source_feed import SourceFeed
from nexusnotify.stream.feed import Feed
from nexusnotify.stream.log import Mark
from nexusnotify.stream.stream import Stream
from nexusnotify.wire.batch import Batch, Columns
from nexusnotify.wire.messages import Choice, Fetch, Offer, Page, SourceInfo

if TYPE_CHECKING:
    from nexusnotify.node.subscriber import Subscriber


class Interest:
    __slots__ = ("absent", "choice", "streams", "subscribers")

    def __init__(self, choice: Choice) -> None:
        self.choice = choice
        # The receivers whose subscriptions to it have just vanished, and when they did.
        self.absent: tuple[tuple[int, float], ...] = ()
        self.subscribers: dict[Subscriber, None] = {}
        self.streams: dict[LocalStream, None] = {}

    @property
    def is_wanted(self) -> bool:
        return bool(self.subscribers) and self.choice.notifications

    @property
    def names(self) -> Sequence[str]:
        """What must be watched in the register."""
        patterns = self.choice.patterns
        if len(patterns) == 1 and "*" not in patterns[0]:
            return patterns
        return list(dict.fromkeys(map(watch_name, patterns)))


class LocalStream(Stream):
    """A stream as this node's own subscriptions read it, wherever its source is attached."""

    def __init__(self, info: SourceInfo, index: PatternIndex[Interest]) -> None:
        super().__init__(info)
        # After its mark, the log here lacks nothing that the interest wants, down to the floor.
        self.covered: dict[Interest, Mark] = {}
        self.terms: dict[Interest, tuple[bool, Offer]] = {}
        self.fetcher = Fetcher(self.read)
        self._index = index

    @abstractmethod
    def count(self, receiver: int, change: int) -> None:
        """Note that a receiver has more or fewer subscriptions on this stream."""

    @abstractmethod
    def expect(self, receiver: int, subscriptions: int, position: int, vanished_at: float) -> None:
        """Have the source hold its log for a receiver that vanished."""

    @abstractmethod
    def locate(self, interest: Interest, since: float) -> int | None:
        """The position at a time, if that can be said here. If not, `recover` finds out."""

    @abstractmethod
    async def read(self, fetch: Fetch) -> Page:
        """Read the whole log, privately for one subscription."""

    def remove_feed(self, feed: Feed) -> None:
        super().remove_feed(feed)
        self.fetcher.cancel(feed)
        if isinstance(feed, SourceFeed):
            feed.due = None

    def rewind_feeds(self, old_head: int) -> None:
        """The log has skipped ahead, so each feed must find out what that means for it."""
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
        interest.streams[self] = None
        for receiver, vanished_at in interest.absent:
            self.expect(receiver, 1, self.log.head, vanished_at)
        for subscriber in interest.subscribers:
            subscriber.follow(self)

    def uncover(self, interest: Interest) -> None:
        self.terms.pop(interest, None)
        del self.covered[interest]
        del interest.streams[self]

    def set_terms(self, interest: Interest, terms: tuple[bool, Offer]) -> None:
        if interest in self.covered and self.terms.get(interest) != terms:
            self.terms[interest] = terms
            for subscriber in interest.subscribers:
                subscriber.tell_terms(self)

    def retire(self, interest: Interest) -> None:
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
        """Offer a new batch to the live feeds of the subscriptions that it matches."""
        if not self.covered:
            return
        columns: Columns | None = None
        for interest, rows in self._route(batch).items():
            if not interest.is_wanted:
                continue
            part = batch
            if rows is not None and len(rows) < batch.count:
                columns = columns or batch.columns()
                part = columns.part_of(batch, rows)
            part = refine(interest.choice, part)
            for subscriber in interest.subscribers:
                feed = self.feeds.get(subscriber)
                if feed is not None:
                    feed.offer(part, old_head)

    def _route(self, batch: Batch) -> dict[Interest, list[int] | None]:
        """The rows that each interest wants. None stands for all."""
        if batch.only_event is not None:
            return dict.fromkeys(self._index.match(batch.only_event))
        matches = self._index.match_each(batch.events())
        if matches.count(matches[0]) == len(matches):
            return dict.fromkeys(matches[0])
        rows: dict[Interest, list[int]] = {}
        for row, interests in enumerate(matches):
            for interest in interests:
                rows.setdefault(interest, []).append(row)
        return dict(rows)
