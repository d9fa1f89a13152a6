"""The part of a remote source's log that this node's subscriptions want.

One feed crosses the link and fills the mirror for all of them. The mirror is only a cache: a
subscription that needs something older fetches it privately, and only the source's node, which
has the whole log, declares gaps.
"""

import math

from nexusnotify.errors import NexusNotifyError, ProtocolError
from nexusnotify.limits import KIB
from nexusnotify.matching.index import PatternIndex
from nexusnotify.node.interest import Interest, LocalStream
from nexusnotify.node.subscriber import Subscriber
from nexusnotify.stream.feed import Feed
from nexusnotify.stream.log import Log, Mark, Meter
from nexusnotify.stream.stream import Standing
from nexusnotify.tasks import Tasks, now
from nexusnotify.transport.channel import Channel
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch

_PAGE_BYTES = 512 * KIB


class Mirror(LocalStream):
    def __init__(
        self, opened: m.Opened, channel: Channel, index: PatternIndex[Interest], meter: Meter
    ) -> None:
        super().__init__(opened.info, index)
        self.log = Log(meter)
        self.log.head = opened.position
        self.state = opened.state
        self.epoch = 0
        self.clocks = (0.0, 0.0)  # ours when the other node's arrived, and that
        self.fetching = Tasks()
        self._channel = channel
        self._fetches: dict[Feed, object] = {}
        self._audience: m.Audience = {}
        self._changed: m.Audience = {}
        self._last_ack: tuple[int, ...] = ()

    def reopen(self, opened: m.Opened) -> None:
        self.info, self.state = opened.info, opened.state
        self.complete, self.gone_at = False, math.inf
        self.offer_again()

    def append(self, previous: int, batch: Batch) -> None:
        old_head = self.log.head
        if previous != old_head or batch.first <= old_head:
            raise ProtocolError(f"a feed at {old_head} went on from {previous} with {batch.first}")
        self.log.append(batch)
        self.fan_out(batch, old_head)
        self.touch()

    def skip_to(self, last: int) -> None:
        """The shared feed was overrun. Each subscription asks what that means for it."""
        old_head = self.log.head
        if last <= old_head:
            raise ProtocolError(f"a feed at {old_head} reported a gap up to {last}")
        self.log.skip_to(Mark(last, now()))
        for feed in list(self.feeds.values()):
            if feed.live:
                feed.fall_behind(old_head)
                feed.reader.pump()
        self.touch()

    def count(self, receiver: int, change: int) -> None:
        total = self._changed[receiver] = self._audience.pop(receiver, 0) + change
        if total:
            self._audience[receiver] = total

    def expect(self, receiver: int, subscriptions: int, position: int, vanished_at: float) -> None:
        age_s = m.age_of(vanished_at, now())
        self._channel.send(m.Absent(self.info.id, receiver, subscriptions, position, age_s))

    def locate(self, feed: Feed, interest: Interest) -> int | None:
        mark = self.covered[interest]
        if feed.since <= max(mark.time, self.log.floor.time):
            return None
        return max(mark.seq, self.log.position_before(feed.since))

    def covers(self, feed: Feed) -> bool:
        return feed.position >= self._cached_after(feed)

    def recover(self, feed: Feed) -> None:
        subscriber = feed.reader
        assert isinstance(subscriber, Subscriber)
        fetch = m.Fetch(
            self.info.id,
            subscriber.interest.choice,
            after=feed.position if feed.position >= 0 else None,
            since=m.earliest(feed.since, *self.clocks),
            until=self._cached_after(feed),
            budget_bytes=min(_PAGE_BYTES, subscriber.room_bytes),
        )
        subscriber.reserved_bytes += fetch.budget_bytes
        self._fetches[feed] = fetch
        task = self.fetching.spawn(self._fetch(feed, subscriber, fetch))
        task.add_done_callback(lambda _: self._release(subscriber, fetch))

    def remove_feed(self, feed: Feed) -> None:
        super().remove_feed(feed)
        self._fetches.pop(feed, None)

    def settle(self, standing: Standing) -> None:
        behind = [feed.position for feed in standing.unfinished if not feed.live]
        self.log.evict(min(behind, default=self.log.head))
        ack = (self.epoch, standing.received, standing.kept, len(standing.overrun))
        if ack != self._last_ack or self._changed:
            changed, self._changed, self._last_ack = self._changed, {}, ack
            self._channel.send(m.Ack(self.info.id, *ack, changed))

    def stop(self) -> None:
        super().stop()
        self.fetching.cancel()

    def _cached_after(self, feed: Feed) -> int:
        assert isinstance(feed.reader, Subscriber)
        return max(self.log.floor.seq, self.covered[feed.reader.interest].seq)

    async def _fetch(self, feed: Feed, subscriber: Subscriber, fetch: m.Fetch) -> None:
        try:
            page = await self._channel.ask(fetch, m.Page)
            batches = [Batch.parse(body, now() - age_s) for body, age_s in page.batches]
        except ProtocolError as error:
            self._channel.close(str(error))
            return
        except NexusNotifyError:
            return  # the link or the log is gone, and with it this mirror
        if self._fetches.get(feed) is not fetch:
            return
        del self._fetches[feed]
        if feed.position < 0:
            subscriber.begin(feed, page.start)
        if page.missed > feed.position:
            feed.miss(page.missed)
        for batch in batches:
            feed.deliver(batch)
        feed.position = max(feed.position, page.end)
        feed.take_turn()

    def _release(self, subscriber: Subscriber, fetch: m.Fetch) -> None:
        subscriber.reserved_bytes -= fetch.budget_bytes
        subscriber.pump()
