"""The part of a remote source's log that this node's subscriptions want.

One feed crosses the link and fills the mirror for all of them. The mirror is only a cache: a
subscription that needs something older fetches it privately, and only the source's node, which
has the whole log, declares gaps.
"""

import math

from nexusnotify.errors import ProtocolError
from nexusnotify.matching.index import PatternIndex
from nexusnotify.node.fetcher import must_ask
from nexusnotify.node.interest import Interest, LocalStream
from nexusnotify.node.subscriber import Subscriber
from nexusnotify.stream.feed import Feed
from nexusnotify.stream.log import Log, Mark, Meter
from nexusnotify.stream.stream import Standing
from nexusnotify.tasks import now
from nexusnotify.transport.channel import Channel
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch


class Mirror(LocalStream):
    def __init__(
        self, opened: m.Opened, channel: Channel, index: PatternIndex[Interest], meter: Meter
    ) -> None:
        super().__init__(opened.info, index)
        self.log = Log(meter)
        self.log.head = opened.position
        self.state = opened.state
        self.epoch = 0
        self.muted = False  # a closing node must not acknowledge for receivers that it sent away
        self.clocks = (0.0, 0.0)  # ours when the other node's arrived, and that
        self._channel = channel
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
        if not change:
            return
        total = self._changed[receiver] = self._audience.pop(receiver, 0) + change
        if total:
            self._audience[receiver] = total

    def expect(self, receiver: int, subscriptions: int, position: int, vanished_at: float) -> None:
        age_s = m.age_of(vanished_at, now())
        self._channel.send(m.Absent(self.info.id, receiver, subscriptions, position, age_s))

    def locate(self, interest: Interest, since: float) -> int | None:
        mark = self.covered[interest]
        if since <= max(mark.time, self.log.floor.time):
            return None
        return max(mark.seq, self.log.position_before(since))

    def covers(self, feed: Feed) -> bool:
        return not must_ask(feed) and feed.position >= self._cached_after(feed)

    def recover(self, feed: Feed) -> None:
        since = m.earliest(feed.since, *self.clocks)
        self.fetcher.start(feed, since, self._cached_after(feed))

    async def read(self, fetch: m.Fetch) -> m.Page:
        return await self._channel.ask(fetch, m.Page)

    def settle(self, standing: Standing) -> None:
        behind = [feed.position for feed in standing.unfinished if not feed.live]
        self.log.evict(min(behind, default=self.log.head))
        ack = (self.epoch, standing.received, standing.kept, len(standing.overrun))
        if (ack != self._last_ack or self._changed) and not self.muted:
            changed, self._changed, self._last_ack = self._changed, {}, ack
            self._channel.send(m.Ack(self.info.id, *ack, changed))

    def _cached_after(self, feed: Feed) -> int:
        assert isinstance(feed.reader, Subscriber)
        return max(self.log.floor.seq, self.covered[feed.reader.interest].seq)
