"""Another node as a reader: one feed per source serves all of its subscriptions."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from nexusnotify.errors import LimitExceeded, ProtocolError
from nexusnotify.events import EVERYTHING
from nexusnotify.limits import MAX_NODE_SUBSCRIPTIONS
from nexusnotify.node.sending.node_feed import NodeFeed
from nexusnotify.node.traffic import Traffic
from nexusnotify.selectors.patterns import check_selector
from nexusnotify.selectors.router import Router
from nexusnotify.stream.feed import Feed, Reader
from nexusnotify.stream.stream import Stream
from nexusnotify.tasks import now
from nexusnotify.transport.channel import Channel
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch
from nexusnotify_overlay.ports import Contact

if TYPE_CHECKING:
    from nexusnotify.node.sending.home import HomeStream

_Sent = tuple[NodeFeed, int]


class Downstream(Reader):
    def __init__(
        self, channel: Channel, peer: Contact, forwarded: Traffic, cluster_size: Callable[[], int]
    ) -> None:
        super().__init__()
        self.peer = peer
        self.fanout = 0  # how many nodes it would relay a feed to
        self.thinned = 0  # how many of its interests have a tolerance
        self.selectors: dict[int, m.Selector] = {}
        self.index: Router[int] = Router()
        self._onlookers: Router[int] = Router()  # they want no notifications
        self._channel = channel
        self._forwarded = forwarded
        self._cluster_size = cluster_size
        self._feeds: dict[bytes, NodeFeed] = {}
        self._fed_at_last: dict[bytes, dict[int, bool]] = {}
        self._epochs = itertools.count(1)
        self._eased = 0
        # A link may be slow although it is never congested, if a source's buffer fits into it.
        self._awaited: _Sent | None = None
        self._last_sent: _Sent | None = None

    @property
    def patterns(self) -> tuple[str, ...]:
        return EVERYTHING  # the other node finds out for each subscription what a gap meant to it

    def has_room(self) -> bool:
        return not self._channel.link.congested

    def times_eased(self) -> int:
        # Only the link is judged here. The other node judges its own subscriptions.
        if not self.waiting and self._has_arrived(self._awaited):
            self._eased += 1
            self._awaited = self._last_sent
        return self._eased

    def note_slowness(self, slow_s: float) -> None:
        """A link that is made again starts a new trial: it may well be a better one."""

    def select(self, batch: Batch) -> Batch | None:
        return self.index.select(batch)

    def send_batch(self, feed: Feed, previous: int, batch: Batch) -> None:
        self.taken_bytes += batch.size
        self.taken_count += batch.count
        assert isinstance(feed, NodeFeed)
        if feed.direct:
            self._channel.send_batch(0, feed.source, previous, batch)
            self._last_sent = feed, batch.last
            self._forwarded.add(batch)

    def send_gap(self, feed: Feed, first: int, last: int, reason: str) -> None:
        if self._feeds[feed.source].direct:  # else its relay has the gap too, and sends it back
            self._channel.send(m.Missed(0, feed.source, first, last, reason))

    def hurry(self, feed: Feed, position: int) -> None:
        assert isinstance(feed, NodeFeed)
        if feed.hurried < min(position, feed.told):
            feed.hurried = feed.told
            self._channel.send(m.Press(feed.source, feed.told))

    def conclude(self, feed: Feed, stream: Stream) -> None:
        assert isinstance(feed, NodeFeed)
        # The end must not overtake what is still on its way through relays.
        feed.owes_end = not feed.direct and feed.arrived < feed.told
        if not feed.owes_end:
            age_s = m.age_of(stream.gone_at, now())
            self._channel.send(m.Finished(feed.source, stream.state, stream.log.head, age_s))

    def route(self, feed: NodeFeed, relay: Contact | None) -> None:
        feed.direct, feed.route = False, next(self._epochs)
        self._channel.send(m.Route(feed.source, feed.route, relay, feed.told, feed.passed))

    def rejoin(self, rejoin: m.Rejoin) -> None:
        feed = self._feeds.get(rejoin.source)
        if feed and feed.route == rejoin.route and not feed.direct:
            if rejoin.head > feed.stream.log.head:
                raise ProtocolError("a node claims to have what was never published")
            feed.rewind(rejoin.head)
            feed.stream.tree.relay_failed(feed)
            self.pump()

    def add_interest(self, number: int, selector: m.Selector) -> None:
        check_selector(selector)
        if number in self.selectors:
            raise ProtocolError(f"interest {number} was sent twice")
        if len(self.selectors) >= MAX_NODE_SUBSCRIPTIONS:
            raise LimitExceeded(f"a node may have {MAX_NODE_SUBSCRIPTIONS:,} interests at another")
        self.selectors[number] = selector
        self.thinned += selector.is_thinned
        self._index_of(selector).add(number, selector)

    def drop_interests(self, numbers: Iterable[int]) -> None:
        dropped = [number for number in numbers if number in self.selectors]
        for number in dropped:
            selector = self.selectors.pop(number)
            self.thinned -= selector.is_thinned
            self._index_of(selector).remove(number, selector)
        for feed in list(self._feeds.values()) if dropped else ():
            count = len(feed.interests)
            for number in dropped:
                feed.interests.pop(number, None)
            if not feed.interests:
                self.drop(feed.stream)
            elif len(feed.interests) < count:
                feed.stream.tree.selector_set_changed(feed, widened=False)

    def interests_in(self, events: Collection[str]) -> dict[int, None]:
        return self.index.matching(events) | self._onlookers.matching(events)

    def match(
        self, stream: "HomeStream", numbers: Iterable[int], events: Collection[str] | None = None
    ) -> None:
        """Feed the stream for these interests, and say from where on the feed serves each."""
        source = stream.info.id
        feed = self._feeds.get(source)
        new = [n for n in dict.fromkeys(numbers) if feed is None or not feed.interests.get(n)]
        new = [n for n in new if stream.is_in_reach(self.selectors[n], events)]
        if not new:
            return
        if feed is None:
            feed = NodeFeed(self, source, stream.shared_start(), next(self._epochs))
            self._feeds[source] = feed
            stream.add_feed(feed)
            crowded = self._cluster_size() - 1 > stream.tree.max_fanout
            self._channel.send(m.Opened(stream.info, feed.position, stream.state, crowded))
        passed_mark, time = stream.log.mark_at(feed.passed), now()
        self._channel.send(m.Clock(time))
        for part in m.chunks(new, 100_000):
            marks = (
                min(passed_mark, stream.log.last_match(self.selectors[n].patterns)) for n in part
            )
            entries = [
                (n, seq, m.age_of(at, time)) for n, (seq, at) in zip(part, marks, strict=True)
            ]
            feed.epoch = next(self._epochs)
            self._channel.send(m.Matched(source, feed.epoch, entries, feed.passed, stream.log.head))
        feed.interests.update(dict.fromkeys(new, True))
        feed.received = feed.kept = -1
        stream.stir(feed)
        stream.tree.selector_set_changed(feed, widened=True)

    def restate(self, stream: "HomeStream", numbers: Iterable[int]) -> None:
        feed = self._feeds.get(stream.info.id)
        for number in numbers:
            if self.selectors[number].terms and feed and number in feed.interests:
                terms = stream.terms_for(self.selectors[number], remote=True)
                self._channel.send(m.Terms(number, stream.info.id, *terms))

    def retire(self, stream: "HomeStream", events: Collection[str]) -> None:
        feed = self._feeds[stream.info.id]
        numbers = [n for n in self.interests_in(events) if not stream.has_match(self.selectors[n])]
        if numbers and feed.live:
            self._channel.send(m.Retired(feed.source, numbers))
            feed.interests.update((n, False) for n in numbers if n in feed.interests)

    def reopen(self, stream: "HomeStream") -> None:
        feed = self._feeds[stream.info.id]
        self._channel.send(m.Opened(stream.info, feed.told, stream.state))

    def acknowledge(self, ack: m.Ack) -> None:
        feed = self._feeds.get(ack.source)
        if feed is None or ack.epoch < feed.first_epoch:
            return
        self._set_audience(feed, ack.audience)
        is_routine = feed.kept >= 0 and not ack.audience and ack.overrun == feed.overrun_count
        feed.overrun_count = ack.overrun
        feed.arrived, feed.arrived_count, feed.arrived_bytes = ack.head, ack.count, ack.size_bytes
        if ack.epoch == feed.epoch:
            feed.received, feed.kept = ack.received, ack.kept
        if feed.owes_end and feed.live and feed.stream.complete:
            self.conclude(feed, feed.stream)
        feed.stream.stir(feed, routine=is_routine)

    def absent(self, absent: m.Absent) -> None:
        feed = self._feeds.get(absent.source)
        if feed:
            self._set_audience(feed, {absent.receiver: 0})
            feed.stream.expect(absent.receiver, absent.count, absent.position, now() - absent.age_s)

    def overran(self, news: m.Overran) -> None:
        if feed := self._feeds.get(news.source):
            feed.stream.tell_source(news)

    def drop(self, stream: "HomeStream") -> None:
        feed = self._feeds.pop(stream.info.id)
        self._set_audience(feed, dict.fromkeys(feed.audience, 0))
        stream.remove_feed(feed)
        self._channel.send(m.Dropped(feed.source))

    def vanish(self) -> None:
        """The link is gone. The receivers behind it keep their holds while they move."""
        for feed in list(self._feeds.values()):
            stream = feed.stream
            self._fed_at_last[feed.source] = feed.interests
            if not feed.overrun:
                position = feed.needs_after(feed.kept, stream.log.head)
                for receiver, count in feed.audience.items():
                    stream.expect(receiver, count, position, self._channel.heard_at)
                if feed.kept < 0:  # it had yet to say for whom it reads
                    stream.await_strangers(position, self._channel.heard_at + stream.info.hold_s)
            self.drop(stream)

    def had_unfed_interest(self, stream: "HomeStream", events: Collection[str]) -> bool:
        """After `vanish`: whether it would have begun to want this stream for these events."""
        fed = self._fed_at_last.get(stream.info.id, {})
        return any(number not in fed for number in self.index.matching(events))

    def _has_arrived(self, sent: _Sent | None) -> bool:
        if sent is None:
            return True
        feed, last = sent
        return feed.arrived >= last or self._feeds.get(feed.source) is not feed

    def _index_of(self, selector: m.Selector) -> Router[int]:
        return self.index if selector.notifications else self._onlookers

    def _set_audience(self, feed: NodeFeed, counts: Mapping[int, int]) -> None:
        for receiver, count in counts.items():
            feed.stream.count(receiver, count - feed.audience.pop(receiver, 0))
            if count:
                feed.audience[receiver] = count
