"""The part of a remote source's log that this node's subscriptions want.

One feed crosses the link and fills the mirror for all of them. The mirror is only a cache: a
subscription that needs something older fetches it privately, and only the source's node, which
has the whole log, declares gaps.
"""

import asyncio
import contextlib
import math

from nexusnotify.errors import ProtocolError
from nexusnotify.limits import MIB
from nexusnotify.log.log import Log, Mark
from nexusnotify.node.budget import Budget
from nexusnotify.node.receiving.fetcher import must_ask
from nexusnotify.node.receiving.interest import Interest, LocalStream
from nexusnotify.node.receiving.relay import Follower
from nexusnotify.node.receiving.subscriber import Subscriber
from nexusnotify.selectors.router import Router
from nexusnotify.stream.feed import Feed
from nexusnotify.stream.stream import Standing
from nexusnotify.tasks import Later, now
from nexusnotify.transport.channel import Channel
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch

# A relay keeps a little more than it needs, for a node that is sent to it in mid-stream.
_TAIL_BYTES = 4 * MIB
_TAIL_S = 2.0


class Mirror(LocalStream):
    def __init__(
        self,
        opened: m.Opened,
        channel: Channel,
        index: Router[Interest],
        budget: Budget,
        waits: asyncio.Semaphore,
    ) -> None:
        super().__init__(opened.info, index, budget)
        self.log = Log(budget)
        self.log.head = opened.position
        self.state = opened.state
        self.epoch = self.matched_head = 0
        self.muted = False  # a closing node must not acknowledge for receivers that it sent away
        self.clocks = (0.0, 0.0)  # ours when the other node's arrived, and that
        self.followers: dict[Follower, None] = {}
        self.keeps_tail = False
        self._trim_later = Later(self.touch, _TAIL_S)
        self._arrived_count = self._arrived_bytes = 0
        self._channel = channel
        self._waits = waits
        self._audience: m.Audience = {}
        self._changed: m.Audience = {}
        self._last_ack: tuple[int, ...] = ()

    @property
    def known_head(self) -> int:
        return max(self.log.head, self.matched_head)

    def reopen(self, opened: m.Opened) -> None:
        self.info, self.state = opened.info, opened.state
        self.complete, self.gone_at = False, math.inf
        self.offer_again()

    def append(self, previous: int, batch: Batch) -> None:
        old_head = self.log.head
        if previous != old_head or batch.first <= old_head:
            raise ProtocolError(f"a feed at {old_head} went on from {previous} with {batch.first}")
        batch.time = m.latest(batch.time, now())
        self.log.append(batch)
        self._arrived_count += batch.count
        self._arrived_bytes += batch.size
        self._pump_followers()
        self.fan_out(batch, old_head)
        self.grew(batch.size)

    def skip_to(self, last: int) -> None:
        """The shared feed was overrun. Each subscription asks what that means for it."""
        old_head = self.log.head
        if last <= old_head:
            raise ProtocolError(f"a feed at {old_head} reported a gap up to {last}")
        self.log.skip_to(Mark(last, now()))
        self._pump_followers()
        self.rewind_feeds(old_head)
        self.touch()

    def uncover(self, interest: Interest) -> None:
        super().uncover(interest)
        for follower in list(self.followers):
            if not follower.is_covered():
                follower.dismiss()

    def release_subscribers(self, lost_at: float) -> None:
        for follower in list(self.followers):
            follower.dismiss()
        super().release_subscribers(lost_at)

    def stop(self) -> None:
        super().stop()
        self._trim_later.cancel()

    def count(self, receiver: int, change: int) -> None:
        if not change:
            return
        total = self._changed[receiver] = self._audience.pop(receiver, 0) + change
        if total:
            self._audience[receiver] = total

    def expect(self, receiver: int, subscriptions: int, position: int, vanished_at: float) -> None:
        age_s, position = m.age_of(vanished_at, now()), self.held_for_cursors(position)
        self._channel.send(m.Absent(self.info.id, receiver, subscriptions, position, age_s))

    def tell_source(self, news: m.Overran) -> None:
        self._channel.send(news)

    def locate(self, interest: Interest, since: float) -> int | None:
        mark = self.covered[interest]
        if since <= max(mark.time, self.log.floor.time):
            return None
        return max(mark.seq, self.log.position_before(since))

    def covers(self, feed: Feed) -> bool:
        return not must_ask(feed) and feed.position >= self._cached_after(feed)

    def recover(self, feed: Feed) -> None:
        self.fetcher.start(feed, self._cached_after(feed))

    def home_time(self, time: float) -> float:
        return m.earliest(time, *self.clocks)

    def home_time_of_move(self, time: float) -> float:
        return self._channel.their_time(time, *self.clocks)

    async def read(self, fetch: m.Fetch) -> m.Page:
        async with self._waits if fetch.waits else contextlib.nullcontext():
            return await self._channel.ask(fetch, m.Page)

    def settle(self, standing: Standing) -> None:
        behind = [feed.position for feed in standing.unfinished if not feed.live]
        behind += [follower.position for follower in self.followers]
        self._trim(min(behind, default=self.log.head))
        kept = self.held_for_cursors(standing.kept)
        short = sum(feed.lacks(self.log.head) for feed in standing.overrun)
        ack = (self.epoch, standing.received, kept, short, self.log.head)
        if (ack != self._last_ack or self._changed) and not self.muted:
            changed, self._changed, self._last_ack = self._changed, {}, ack
            arrived = self.log.head, self._arrived_count, self._arrived_bytes
            self._channel.send(m.Ack(self.info.id, *ack[:4], changed, *arrived))

    def _trim(self, up_to: int) -> None:
        self.log.evict(up_to, keep_bytes=_TAIL_BYTES * self.keeps_tail)
        self.log.evict(up_to, before=now() - _TAIL_S)
        if self.log.size_bytes:
            self._trim_later()

    def _pump_followers(self) -> None:
        for follower in list(self.followers):
            follower.pump()

    def _cached_after(self, feed: Feed) -> int:
        assert isinstance(feed.reader, Subscriber)
        return max(self.log.floor.seq, self.covered[feed.reader.interest].seq)
