"""One subscription at its node: its credit, and a feed for each source that it has heard of."""

import asyncio
import math
from collections.abc import Callable, Iterable

from nexusnotify.node.receiving.interest import Interest, LocalStream
from nexusnotify.node.receiving.source_feed import SourceFeed
from nexusnotify.node.receiving.thinned_feed import ThinnedFeed
from nexusnotify.node.traffic import Traffic
from nexusnotify.selectors.patterns import select
from nexusnotify.stream.feed import OVERRUN, Feed, Reader
from nexusnotify.stream.pace import Pace
from nexusnotify.stream.stream import Stream
from nexusnotify.tasks import now
from nexusnotify.transport.channel import Channel
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import OVERHEAD_BYTES, Batch
from nexusnotify.wire.messages import Start, State
from nexusnotify.wire.terms import term_of

_EXPIRED = "expired: the source had ended, and its log was gone before this was read"
# A source that moved leaves a lost copy of its log behind. This is the time to find the live one.
_GRACE_S = 2.0
_EXACT_ENTRIES = 64
_PAST_ALL = 2**62


class Subscriber(Reader):
    __slots__ = (
        *("_credit", "_ease_at", "_eased", "_hurried_at", "_on_congested", "_sent", "_sent_count"),
        *("_since", "_slow_s", "_starved", "_traffic", "_unkept", "_unreceived", "channel"),
        *("convoy_key", "earlier", "feeds", "id", "interest", "is_awaited", "receiver"),
        *("reserved_bytes", "start"),
    )

    def __init__(
        self,
        channel: Channel,
        request: m.Subscribe,
        interest: Interest,
        lease_s: float,
        on_congested: Callable[["Subscriber"], None],
        traffic: Traffic,
    ) -> None:
        super().__init__()
        self.id = request.totals.subscription
        self.receiver = request.receiver
        self.interest = interest
        self.feeds: dict[bytes, SourceFeed] = {}
        self.reserved_bytes = 0
        self.start = request.start
        self.taken_bytes, self.taken_count = request.totals.taken, request.totals.count
        self.channel = channel
        # With a checkpoint, only its own acknowledgement shows that its cursor has moved on.
        self.convoy_key: object = self if request.saves else channel
        self.earlier = tuple((now() if at is None else at, one) for at, one in request.earlier)
        self._on_congested = on_congested
        self._traffic = traffic
        self._since = now() if request.since is None else request.since
        # `subscribe` or `move` has yet to return, so all that is known by now came before it.
        self.is_awaited = request.since is None or bool(request.replaces)
        self._credit = request.credit
        self._sent = self._ease_at = request.totals.received
        # What is queued from an earlier node takes more than a byte a row.
        self._sent_count = self.taken_count + max(0, self._sent - self.taken_bytes)
        self._eased = self._hurried_at = 0
        self._starved = request.slow_s > 0
        self._slow_s = request.slow_s
        # What was sent, as (total bytes after it, feed, last number), until it is acknowledged.
        self._unreceived: list[tuple[int, Feed, int]] = []
        self._unkept: list[tuple[int, Feed, int]] = []
        for place in request.places:
            self._resume(place, request.totals, now() + lease_s)

    @property
    def patterns(self) -> tuple[str, ...]:
        return self.interest.selector.patterns

    @property
    def weight(self) -> int:
        """A subscription to presence alone is no part of a source's audience."""
        return int(self.interest.selector.notifications)

    @property
    def is_slow(self) -> bool:
        return self._slow_s > 0

    @property
    def room_bytes(self) -> int:
        return self._credit + self.taken_bytes - self._sent

    @property
    def queued_bytes(self) -> int:
        return self._sent - self.taken_bytes

    @property
    def remote(self) -> str:
        return self.channel.link.remote

    def has_room(self) -> bool:
        return self.room_bytes > 0 and not self.channel.link.congested

    def times_eased(self) -> int:
        return self._eased

    def note_slowness(self, slow_s: float) -> None:
        if self._starved and (slow_s > self._slow_s or slow_s == 0 < self._slow_s):
            self._slow_s = slow_s
            self.channel.send(m.Slow(self.id, slow_s))

    def select(self, batch: Batch) -> Batch | None:
        return select(self.interest.selector, batch)

    def pump(self) -> None:
        super().pump()
        if self.waiting:
            self._starved = True
            if self.channel.link.congested:
                self._on_congested(self)

    def send_batch(self, feed: Feed, previous: int, batch: Batch) -> None:
        self.channel.send_batch(self.id, feed.source, previous, batch)
        self._sent_count += batch.count
        self._traffic.add(batch)
        self._await_report(feed, batch.size)

    def send_gap(self, feed: Feed, first: int, last: int, reason: str) -> None:
        self.channel.send(m.Missed(self.id, feed.source, first, last, reason))
        self._traffic.add_gap(reason)
        self._await_report(feed, OVERHEAD_BYTES)
        if reason == OVERRUN:
            self._report_overrun(feed, last)

    def hurry(self, feed: Feed, position: int) -> None:
        if feed.received < min(position, feed.told) and self._hurried_at < self._sent:
            self._hurried_at = self._sent
            self.channel.send(m.Hurry())

    def report(self, report: m.Report) -> None:
        # Only what was sent can have been taken, or a receiver could claim any pace.
        self.taken_bytes = max(self.taken_bytes, min(report.taken, self._sent))
        self.taken_count = max(self.taken_count, min(report.count, self._sent_count))
        received = _take_up_to(self._unreceived, report.received)
        self._unkept += received
        for _, feed, last in received:
            feed.received = max(feed.received, last)
        kept = _take_up_to(self._unkept, report.kept)
        for _, feed, last in kept:
            feed.kept = max(feed.kept, last)
        _thin(self._unkept, len(self.feeds))
        for _, feed, _ in received + kept:
            if feed.stream:
                feed.stream.stir(feed, routine=not self._starved)
        self.pump()
        if self._starved and self._has_caught_up():
            self.note_slowness(0.0)
            self._starved = False
        if not self._starved and report.kept >= self._ease_at:
            self._eased += 1
            self._ease_at = self._sent

    def follow(self, stream: LocalStream) -> None:
        """Read the source from this stream, unless a later attachment of it is known."""
        feed = self.feeds.get(stream.info.id)
        if feed is None:
            feed = self._new_feed(stream.info.id, -1, self._since)
        is_new_term = term_of(stream.info.attachment) > max(term_of(feed.attachment), 0)
        has_ended = feed.reported is State.ENDED and not is_new_term
        if has_ended or stream.info.attachment < feed.attachment:
            return
        self._detach(feed)
        feed.name, feed.joined_at = stream.info.name, now()
        if feed.since > -math.inf:
            feed.since = m.earliest_stamp(self._since, now())
        if self.is_awaited:
            feed.past = stream.known_head
        if not self._starved:
            feed.pace = None
        elif feed.pace is None and self._slow_s:
            feed.pace = Pace.after(self, self._slow_s, stream.window_s)
        stream.add_feed(feed)
        stream.count(self.receiver, self.weight)
        start = self._locate(feed, stream) if feed.position < 0 else None
        if start is not None:
            self.begin(feed, start)
        elif feed.position >= 0 and stream.state is State.LIVE:
            self._tell(feed, State.LIVE)
        self.tell_terms(stream)
        self.pump()

    def tell_terms(self, stream: LocalStream) -> None:
        terms = stream.terms.get(self.interest)
        if terms and self in stream.feeds and stream.state is State.LIVE:
            self.channel.send(m.Terms(self.id, stream.info.id, *terms))

    def retire(self, stream: LocalStream) -> None:
        """The source no longer has anything that matches, so it will not be looked for again."""
        feed = self.feeds.get(stream.info.id)
        if feed and feed.stream is stream and feed.is_current and self.weight:
            self._tell(feed, State.LOST, predates=True)

    def begin(self, feed: Feed, position: int) -> None:
        assert isinstance(feed, SourceFeed)
        feed.begin(position)
        if feed.reported is not None:
            feed.told = 0  # it was reported lost before its start was known, and so listed at 0
        if self.start is not Start.NOW:
            feed.since = -math.inf
        self._tell(feed, State.LIVE)

    def conclude(self, feed: Feed, stream: Stream) -> None:
        assert isinstance(feed, SourceFeed)
        if stream.state is State.ENDED:
            self._detach(feed)
            self._tell(feed, State.ENDED)
        elif self._predates(feed, stream):
            self._tell(feed, State.LOST, predates=True)
        else:
            self._lose_at(feed, feed.joined_at + _GRACE_S)

    def lose(self, stream: LocalStream, lost_at: float) -> None:
        feed = self.feeds.get(stream.info.id)
        if feed is None or feed.stream is not stream:
            return
        self._detach(feed)
        if stream.state is not State.ENDED or not stream.complete:
            self._lose_at(feed, lost_at)
            return
        if feed.position < 0:
            predates = self._predates(feed, stream) and stream.gone_at < feed.since
            self.begin(feed, stream.log.head if predates else 0)
        if feed.position < stream.log.head:
            feed.miss(stream.log.head, _EXPIRED)
        self._tell(feed, State.ENDED)

    def forget(self, sources: Iterable[bytes]) -> None:
        for source in sources:
            feed = self.feeds.get(source)
            if feed and not feed.stream:
                self._detach(self.feeds.pop(source))

    def close(self) -> None:
        for feed in self.feeds.values():
            if feed.stream and feed.overrun and feed.lacks(feed.stream.log.head):
                self._report_overrun(feed, feed.stream.log.head)
            self._detach(feed)
        # With no cycle left, it is freed even where the garbage collector does not look.
        self.feeds, self._unreceived, self._unkept, self.convoy_key = {}, [], [], None

    def _new_feed(self, source: bytes, position: int, since: float = -math.inf) -> SourceFeed:
        kind = ThinnedFeed if self.interest.selector.is_thinned else SourceFeed
        feed = self.feeds[source] = kind(self, source, position, since)
        return feed

    def _has_caught_up(self) -> bool:
        if self.waiting or self._sent - self.taken_bytes > self._credit // 2:
            return False
        # A slow reader's queue also empties while its feeds are being found again after a move.
        found = not self.reserved_bytes and not any(feed.timer for feed in self.feeds.values())
        return found or not self._slow_s

    def _locate(self, feed: SourceFeed, stream: LocalStream) -> int | None:
        if not self.weight:
            return _PAST_ALL
        if self.start is Start.FIRST:
            feed.fresh = False
            return 0
        if self.start is not Start.NOW:
            return None
        if self.is_awaited and not self.earlier:
            return feed.past
        return stream.locate(self.interest, feed.since)

    def _predates(self, feed: SourceFeed, stream: Stream) -> bool:
        """Whether the source went before anything was asked of it. What is retained was."""
        return feed.fresh and self.start is not Start.RETAINED and stream.gone_at < self._since

    def _resume(self, place: m.Resume, totals: m.Report, lost_at: float) -> None:
        feed = self._new_feed(place.source, place.received)
        feed.latest_until = place.latest_until
        if place.kept < place.received and totals.kept < totals.received:
            feed.kept = place.kept
            self._unkept.append((self._sent, feed, place.received))
        if place.state is State.LIVE:
            self._lose_at(feed, lost_at)
        else:
            feed.reported = place.state

    def _await_report(self, feed: Feed, size_bytes: int) -> None:
        assert isinstance(feed, SourceFeed)
        feed.reported = State.LIVE  # the receiver infers as much from any news of the source
        self._sent += size_bytes
        self._unreceived.append((self._sent, feed, feed.told))
        _thin(self._unreceived, len(self.feeds))

    def _report_overrun(self, feed: Feed, last: int) -> None:
        assert isinstance(feed, SourceFeed)
        if feed.stream and self.weight:
            feed.stream.tell_source(m.Overran(feed.source, self.receiver, self.id, last))

    def _detach(self, feed: SourceFeed) -> None:
        if feed.timer:
            feed.timer.cancel()
            feed.timer = None
        stream = feed.stream
        if stream:
            stream.remove_feed(feed)
            stream.count(self.receiver, -self.weight)

    def _lose_at(self, feed: SourceFeed, time: float) -> None:
        if feed.timer:
            feed.timer.cancel()
        feed.timer = asyncio.get_running_loop().call_at(time, self._tell, feed, State.LOST)

    def _tell(self, feed: SourceFeed, state: State, predates: bool = False) -> None:
        if feed.reported is not state:
            feed.reported = state
            if state is State.LOST and self.weight and not predates:
                self._traffic.add_gap("lost")
            # Of a source whose start was never found, everything is in doubt.
            position = max(feed.told, 0)
            about = self.id, feed.source, feed.name
            self.channel.send(m.Status(*about, position, state, predates, feed.latest_until))


def _thin(sent: list[tuple[int, Feed, int]], feeds: int) -> None:
    """Bound the list for a receiver that does not acknowledge: of its tail, each feed's last."""
    if len(sent) > 2 * (_EXACT_ENTRIES + feeds):
        last_of = {entry[1]: entry for entry in sent[_EXACT_ENTRIES:]}
        sent[_EXACT_ENTRIES:] = sorted(last_of.values(), key=lambda entry: entry[0])


def _take_up_to(sent: list[tuple[int, Feed, int]], total: int) -> list[tuple[int, Feed, int]]:
    count = 0
    while count < len(sent) and sent[count][0] <= total:
        count += 1
    taken = sent[:count]
    del sent[:count]
    return taken
