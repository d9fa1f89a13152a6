"""A source's link, at the node."""

from collections.abc import Awaitable

from nexusnotify.errors import ProtocolError
from nexusnotify.events import has_wildcard, normal_event
from nexusnotify.limits import (
    MAX_BATCH_BYTES,
    MAX_EVENT_BYTES,
    MAX_FRAME_BYTES,
    MIB,
    check_text,
    size_text,
)
from nexusnotify.log.log import BEGINNING, Mark
from nexusnotify.node.accounts import Account
from nexusnotify.node.sending.home import HomeStream
from nexusnotify.node.sending.sources import Sources
from nexusnotify.tasks import now
from nexusnotify.transport.channel import Channel, Handlers, Session
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch
from nexusnotify.wire.terms import SUPERSEDED, term_of

_WINDOW_BYTES = 4 * MIB


class SourceSession(Session):
    def __init__(self, channel: Channel, sources: Sources, account: Account) -> None:
        self._account = account
        self._channel = channel
        self._sources = sources
        self._attached: HomeStream | None = None
        self._window_bytes = min(
            _WINDOW_BYTES, min(sources.budget.limit_bytes, account.budget.limit_bytes) // 8
        )
        self._received_bytes = self._credit = 0
        self._reported: tuple[int, ...] = ()
        self._discarding = self._owes_resend = self._came_back = False
        self._announce_at = self._announce_after = self._advertised = self._confirmed = 0
        self._confirmed_before: set[str] = set()
        self._left_node = b""

    @property
    def _stream(self) -> HomeStream:
        if self._attached is None or self._attached.channel is not self._channel:
            raise ProtocolError("the source is not attached on this link")
        return self._attached

    def handlers(self) -> Handlers:
        return {
            m.Attach: self._attach,
            m.Advertise: self._advertise,
            m.Unadvertise: lambda request: self._sources.unadvertise(self._stream, request.events),
            m.Local: self._local,
            m.Evicted: self._evicted,
            m.Skip: self._skip,
            m.Flush: self._flush,
            m.End: self._end,
            m.Probe: self._probe,
        }

    def batch_received(self, subscription: int, source: bytes, number: int, batch: Batch) -> None:
        stream = self._stream
        if stream.complete or self._received_bytes > self._credit + MAX_FRAME_BYTES:
            raise ProtocolError("the source sent past its end or its credit")
        self._received_bytes += batch.size
        if not self._comes_next(batch.first - 1):
            return
        if batch.count != batch.last - stream.log.head:
            raise ProtocolError("a source's batch has holes in its numbers")
        # Filtering adds a number to each row, and the result must still fit a frame.
        if batch.size + 8 * batch.count > MAX_BATCH_BYTES:
            raise ProtocolError(f"a batch is larger than {size_text(MAX_BATCH_BYTES)}")
        if not self._account.budget.grants(stream):
            # Credit that was given earlier cannot be called back, but the source has a copy.
            self._discarding = self._owes_resend = True
            return
        events = batch.distinct_events()
        if not all(map(stream.events.__contains__, events)):
            self._sources.add_events(stream, events, listed=False)
        stream.append(batch, min(number, batch.first - 1))
        self._sources.accepted.add(batch)
        self._announce_if_due()

    def closed(self) -> None:
        stream = self._attached
        if stream and stream.channel is self._channel:
            stream.channel = stream.on_settle = None
            stream.vanished_at = self._channel.heard_at

    def _attach(self, attach: m.Attach) -> None:
        if self._attached or attach.info.id != m.source_id(attach.secret):
            raise ProtocolError("a link attaches one source, with the secret behind its id")
        known, term = self._sources.streams.get(attach.info.id), term_of(attach.info.attachment)
        known_term = term_of(known.info.attachment) if known else term
        if term < known_term:
            self._channel.close(SUPERSEDED)
            return
        stream = self._attached = self._sources.attach(attach.info, self._account)
        if stream.channel:
            stream.channel.close(
                SUPERSEDED if term > known_term else "the source has attached again"
            )
        stream.channel, stream.on_settle = self._channel, self._report
        stream.buffer_bytes, stream.uploads_until = attach.buffer_bytes, attach.head
        stream.charge_for_tables(len(attach.audience))
        for receiver, subscriptions in attach.audience.items():
            left_s = min(attach.info.hold_s, attach.absent_s.get(receiver, attach.info.hold_s))
            stream.settlement.expect(receiver, subscriptions, attach.settled, now() + left_s)
        self._announce_at, self._left_node = attach.settled, attach.last_node
        self._announce_after, self._came_back = attach.advertisements, stream.announced
        stream.saw_outage = attach.waited or attach.info.attachment > 1
        self._announce_if_due()
        stream.touch()

    def _comes_next(self, after: int) -> bool:
        head = self._stream.log.head
        if after != head and not self._discarding:
            raise ProtocolError(f"a log at {head} went on with {after + 1}")
        self._discarding = after != head
        return not self._discarding

    def _announce_if_due(self) -> None:
        # Receivers have all that is settled, so a feed that opened earlier would only repeat it.
        stream = self._stream
        all_here = stream.log.head >= self._announce_at and self._advertised >= self._announce_after
        if all_here and not stream.announced:
            self._sources.announce(stream, self._left_node, self._confirmed_before)
            self._confirmed_before.clear()
            stream.touch()
        elif all_here and self._came_back:
            # What it has not listed again, it unadvertised while it had no link.
            self._came_back = False
            self._sources.forget_reaches(stream, stream.unlisted())
            self._sources.unadvertise(stream, stream.unlisted())

    def _advertise(self, request: m.Advertise) -> Awaitable[None]:
        self._advertised += 1
        stream = self._stream
        stream.touch()
        self._sources.advertise(stream, request.events, request.offer, request.reach)
        if request.confirmed and not stream.announced:
            self._confirmed_before.update(filter(stream.events.__contains__, request.events))
        self._announce_if_due()
        return self._sources.advertisements.listed(request.events)

    def _local(self, request: m.Local) -> None:
        change = self._sources.forget_local if request.undo else self._sources.keep_local
        change(self._stream, request.events)

    def _evicted(self, evicted: m.Evicted) -> None:
        stream = self._stream
        marks = {name: Mark(seq, now() - age_s) for name, seq, age_s in evicted.events}
        events = [name for name in marks if not has_wildcard(name)]
        stream.charge_for_tables(len(marks))
        self._sources.add_events(stream, events, listed=False)
        stream.log.evict(
            stream.log.head
        )  # first, or the older marks of this would replace the new ones
        for name, mark in marks.items():
            check_text("an evicted name", name, MAX_EVENT_BYTES + len("/**"))
            stream.log.note_evicted(name, mark)
        for event in events:
            stream.log.latest[event] = max(marks[event], stream.log.latest.get(event, BEGINNING))

    def _skip(self, skip: m.Skip) -> None:
        stream = self._stream
        if not self._comes_next(skip.after):
            return
        if skip.floor <= stream.log.head or stream.complete:
            raise ProtocolError(f"a log at {stream.log.head} skipped to {skip.floor}")
        stream.skip_to(Mark(skip.floor, now() - skip.age_s))
        self._announce_if_due()

    async def _probe(self, probe: m.Probe) -> bool:
        event, advertisements = normal_event(probe.event), self._sources.advertisements
        self._account.check_publish(event)
        if event in self._stream.local:
            return advertisements.is_wanted_here(event)
        borrowed = event not in self._stream.events
        self._account.take("advertisements", borrowed)
        try:
            return await advertisements.is_wanted(event)
        finally:
            self._account.give_back("advertisements", borrowed)

    async def _flush(self, flush: m.Flush) -> m.Tally:
        stream = self._stream
        stream.press(flush.position)
        await stream.progress.wait()
        while stream.delivered < flush.position:
            await stream.progress.wait()
        return stream.tally(flush.position)

    async def _end(self, end: m.End) -> m.Tally:
        stream = self._stream
        while stream.log.head < end.last:
            await stream.progress.wait()
        tally = stream.tally(stream.log.head)
        self._sources.finish(stream, m.State.ENDED)
        return tally

    def _report(self) -> None:
        stream = self._stream
        resend = False
        if self._account.budget.grants(stream):
            self._credit = self._received_bytes + self._window_bytes
            resend, self._owes_resend = self._owes_resend, False
        if stream.knows_audience:
            self._confirmed = self._advertised
        progress = (stream.log.head, stream.settled, self._credit)
        audience = stream.settlement.changes()
        if (*progress, self._confirmed) != self._reported or audience or resend:
            self._reported = *progress, self._confirmed
            absent_s = stream.settlement.time_left(audience, now())
            self._channel.send(m.Progress(*progress, audience, resend, absent_s, self._confirmed))
