"""Brings subscriptions on by pages, until a stream's own log can take over."""

import asyncio
from collections.abc import Awaitable, Callable

from nexusnotify.errors import NexusNotifyError
from nexusnotify.limits import KIB
from nexusnotify.node.receiving.source_feed import SourceFeed
from nexusnotify.node.receiving.thinned_feed import ThinnedFeed
from nexusnotify.stream.feed import Feed
from nexusnotify.tasks import Signal, Tasks, now
from nexusnotify.wire import messages as m

_PAGE_BYTES = 512 * KIB


def must_ask(feed: Feed) -> bool:
    """Whether the feed needs what no log tells: its start, latest values, a move or a model."""
    return isinstance(feed, SourceFeed) and (
        feed.position < feed.latest_until or bool(feed.earlier) or type(feed) is ThinnedFeed
    )


class Fetcher:
    def __init__(self, read: Callable[[m.Fetch], Awaitable[m.Page]]) -> None:
        self.done = Signal()
        self._read = read
        self._tasks = Tasks()
        self._running: dict[Feed, asyncio.Task[None]] = {}

    def start(self, feed: Feed, until: int) -> None:
        """Pages share the subscription's credit, but one that never comes starves no other."""
        assert isinstance(feed, SourceFeed) and feed.stream
        subscriber, start = feed.reader, m.Start.NOW
        if feed.position < 0:
            start = subscriber.start
        elif feed.position < feed.latest_until:
            start, until = m.Start.LAST, feed.latest_until
        after = None if feed.position < 0 else feed.position
        budget_bytes = min(_PAGE_BYTES, max(KIB, subscriber.room_bytes - subscriber.reserved_bytes))
        since, selector, before = (
            feed.stream.home_time(feed.since),
            subscriber.interest.selector,
            None,
        )
        # A forgotten area would let every latest value through, so the present one judges those.
        if feed.earlier and (start is not m.Start.LAST or feed.earlier[0][1].notifications):
            before, selector = feed.stream.home_time_of_move(feed.earlier[0][0]), feed.earlier[0][1]
        fetch = m.Fetch(feed.source, selector, after, since, until, budget_bytes, start, before)
        if not subscriber.earlier or (before is not None and len(feed.earlier) == 1):
            fetch.past = feed.past
        if isinstance(feed, ThinnedFeed):
            feed.prepare(fetch)
            budget_bytes = 0 if fetch.waits else budget_bytes

        def release(_: object) -> None:
            subscriber.reserved_bytes -= budget_bytes
            subscriber.pump()
            self.done.notify()

        subscriber.reserved_bytes += budget_bytes
        self._running[feed] = self._tasks.spawn(self._fetch(feed, fetch))
        self._running[feed].add_done_callback(release)

    def cancel(self, feed: Feed) -> None:
        if feed in self._running:
            self._running.pop(feed).cancel()

    async def _fetch(self, feed: SourceFeed, fetch: m.Fetch) -> None:
        asked_at = now()
        try:
            page = await self._read(fetch)
        except NexusNotifyError:
            return  # the link or the log is gone, and the stream goes with it
        del self._running[feed]
        feed.latest_until = page.latest_until
        if feed.position < 0:
            feed.reader.begin(feed, page.start)
        feed.receive(fetch, page)
        if page.quiet_s is not None:
            # The source published nothing during the moves up to then, so they need no fetch.
            feed.earlier = tuple(
                one for one in feed.earlier[1:] if one[0] > asked_at - page.quiet_s
            )
        feed.take_turn()
