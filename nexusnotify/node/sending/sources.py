"""The life of a source's log at its node: attached, vanished, lost or ended, then dropped."""

from collections.abc import Collection, Iterable, Sequence

from nexusnotify.errors import LimitExceeded, ProtocolError
from nexusnotify.events import normal_event
from nexusnotify.limits import MAX_NODE_EVENTS, MAX_NODE_SOURCES, quoted
from nexusnotify.log.log import BEGINNING
from nexusnotify.node.accounts import Account
from nexusnotify.node.budget import Budget
from nexusnotify.node.receiving.interest import Interest
from nexusnotify.node.sending.advertisements import Advertisements
from nexusnotify.node.sending.home import HomeStream
from nexusnotify.node.traffic import Traffic
from nexusnotify.selectors.router import Router
from nexusnotify.settings import DEFAULT_HOLD_S, NodeSettings
from nexusnotify.tasks import now
from nexusnotify.wire.messages import Offer, SourceInfo, State
from nexusnotify.wire.places import BoundingBoxes


class Sources:
    def __init__(
        self,
        index: Router[Interest],
        advertisements: Advertisements,
        budget: Budget,
        settings: NodeSettings,
    ) -> None:
        self.streams = budget.homes
        self.advertisements = advertisements
        self.budget = budget
        self.accepted = Traffic()
        self._index = index
        self._settings = settings

    def attach(self, info: SourceInfo, account: Account) -> HomeStream:
        stream = self.streams.get(info.id)
        if stream is None:
            if len(self.streams) >= MAX_NODE_SOURCES:
                raise LimitExceeded(
                    f"the node keeps the logs of {MAX_NODE_SOURCES:,} sources, which is its limit "
                    "(keep one source open rather than making many)"
                )
            account.take("sources")
            stream = HomeStream(info, self._index, account, self._settings.max_fanout)
            self.streams[info.id] = account.budget.homes[info.id] = stream
        elif stream.account is not account:
            raise ProtocolError(f"source {info.name} was attached with other credentials")
        elif info.attachment <= stream.info.attachment:
            raise ProtocolError(f"source {info.name} has attached again since")
        else:
            stream.reattach(info)
        return stream

    def announce(self, stream: HomeStream, left_node: bytes, confirmed: Collection[str]) -> None:
        self.advertisements.check_room(stream.events)
        stream.announced = True
        if left_node and stream.events and not confirmed and not stream.log.latest:
            # It was cut off before any node could tell it who listens.
            stream.await_strangers(stream.log.head, now() + stream.info.hold_s)
        # The log is here as far as it is settled, and a settled event has had its watchers attach.
        for known in (True, False):
            events = [
                event
                for event in stream.events
                if (event in confirmed or event in stream.log.latest) == known
            ]
            if events:
                self.advertisements.add(stream, events, left_node, known)
        self.advertisements.restate(stream, stream.events)

    def add_events(self, stream: HomeStream, events: Iterable[str], *, listed: bool) -> None:
        given = dict.fromkeys(events)
        new = [event for event in given if event not in stream.events]
        for event in new:
            _check_event(stream, event)
        if not self.advertisements.has_room(new) or not stream.account.has_room(
            "advertisements", len(new)
        ):
            for other in stream.account.budget.homes.values():
                if other.complete:
                    self._unlist(other, list(other.events))
                self._sweep(other, other.log.floor.time)
            new = [event for event in given if event not in stream.events]
            self.advertisements.check_room(new)
        if len(stream.events) + len(new) > MAX_NODE_EVENTS:
            raise ProtocolError(f"a source has more than {MAX_NODE_EVENTS:,} events")
        stream.account.take("advertisements", len(new))
        stream.events.update(given)
        if listed:
            stream.listed.update(given)
        if new and stream.announced:
            self.advertisements.add(stream, new)

    def keep_local(self, stream: HomeStream, events: Sequence[str]) -> None:
        new = [event for event in events if event not in stream.local]
        if any(event in stream.events for event in new):
            raise ProtocolError("an event was made local after it had been advertised")
        if len(stream.local) + len(new) > MAX_NODE_EVENTS:
            raise LimitExceeded(f"the source has more than {MAX_NODE_EVENTS:,} local events")
        stream.charge_for_tables(len(new))
        for event in new:
            _check_event(stream, event)
            stream.local[event] = None

    def forget_local(self, stream: HomeStream, events: Sequence[str]) -> None:
        self.unadvertise(stream, events)
        for event in events:
            if event not in stream.events:  # else something was published, and must stay here
                stream.local.pop(event, None)

    def advertise(
        self,
        stream: HomeStream,
        events: Sequence[str],
        offer: Offer | None,
        reach: BoundingBoxes | None,
    ) -> None:
        # A NaN would spoil the hull in a record that other sources share, and hide them.
        if not all(box[0] <= box[2] and box[1] <= box[3] for _, box in reach or ()):
            raise ProtocolError("a box of a reach has its corners out of order")
        new = [event for event in events if event not in stream.events]
        grown = stream.reaches.note(events, reach, stream.events, stream.log.head)
        try:
            self.add_events(stream, events, listed=True)
        finally:
            for event in new:
                if event not in stream.events:
                    stream.reaches.forget(event)
        if grown and stream.announced:
            self.advertisements.widen(stream, grown)
        stream.offers.set(events, offer)
        self.advertisements.restate(stream, events)

    def forget_reaches(self, stream: HomeStream, events: Sequence[str]) -> None:
        """What the source has yet to send of these events may be anywhere."""
        if grown := stream.reaches.note(events, None, stream.events, stream.log.head):
            self.advertisements.widen(stream, grown)

    def unadvertise(self, stream: HomeStream, events: Sequence[str]) -> None:
        self._unlist(stream, events)
        stream.offers.set(events, None)
        self.advertisements.restate(stream, events)

    def _unlist(self, stream: HomeStream, events: Iterable[str]) -> None:
        """A record stays for the retention time, so that a resuming subscriber finds it."""
        known = {
            event: stream.listed.pop(event, None) for event in events if event in stream.events
        }
        self._drop_unused(stream, known, now() - self._settings.retention)

    def finish(self, stream: HomeStream, state: State) -> None:
        """An ended source's advertisements linger with its log. A lost one's are unlisted."""
        stream.finish(state, now())
        if state is State.LOST:
            self._unlist(stream, list(stream.events))

    def tend(self) -> None:
        horizon = now() - self._settings.retention
        for stream in list(self.streams.values()):
            if stream.gone_at < horizon:
                self._drop(stream)
                continue
            if stream.state is State.LIVE and stream.vanished_at + self._settings.lease <= now():
                self.finish(stream, State.LOST)
            stream.log.evict(stream.settled, before=horizon)
            self._sweep(stream, horizon)
            try:
                stream.charge_for_tables()
            except LimitExceeded as error:
                if stream.channel:
                    stream.channel.close(str(error), limit=True)
        self.budget.enforce()
        holds_s = (stream.info.hold_s for stream in self.streams.values())
        self.advertisements.strangers.forget(now() - max([DEFAULT_HOLD_S, *holds_s]))

    def stop(self) -> None:
        for stream in self.streams.values():
            stream.stop()
        self.streams.clear()

    def _sweep(self, stream: HomeStream, horizon: float) -> None:
        self._drop_unused(stream, stream.unlisted(), horizon)

    def _drop_unused(self, stream: HomeStream, events: Iterable[str], horizon: float) -> None:
        latest, floor = stream.log.latest, stream.log.floor.seq
        marks = ((event, latest.get(event, BEGINNING)) for event in events)
        unused = [event for event, mark in marks if mark.time <= horizon and mark.seq <= floor]
        stream.account.give_back("advertisements", len(unused))
        for event in unused:
            del stream.events[event]
            latest.pop(event, None)
            stream.reaches.forget(event)
        if stream.announced:
            self.advertisements.remove(stream, unused)
            if unused and stream.channel and stream.state is State.LIVE:
                self.advertisements.retire(stream, unused)

    def _drop(self, stream: HomeStream) -> None:
        del self.streams[stream.info.id]
        stream.account.budget.homes.pop(stream.info.id, None)
        if stream.channel:
            stream.channel.close("the source's log has expired")
        stream.channel = stream.on_settle = None
        stream.account.give_back("memory_bytes", stream.charged_bytes)
        stream.account.give_back("sources")
        stream.account.give_back("advertisements", len(stream.events))
        if stream.announced:
            self.advertisements.remove(stream, stream.events)
        stream.stop()


def _check_event(stream: HomeStream, event: str) -> None:
    if normal_event(event) != event:
        raise ProtocolError(f"the event id {quoted(event)} is not in normal form")
    stream.account.check_publish(event)
