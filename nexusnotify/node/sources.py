"""The life of a source's log at its node: attached, vanished, lost or ended, then dropped."""

from collections.abc import Iterable

from nexusnotify.errors import LimitExceeded, ProtocolError
from nexusnotify.events import normal_event
from nexusnotify.limits import MAX_NODE_SOURCES, quoted
from nexusnotify.matching.index import PatternIndex
from nexusnotify.node.advertisements import Advertisements
from nexusnotify.node.budget import Budget
from nexusnotify.node.home import HomeStream
from nexusnotify.node.interest import Interest
from nexusnotify.settings import NodeSettings
from nexusnotify.stream.log import BEGINNING
from nexusnotify.tasks import now
from nexusnotify.wire.messages import SourceInfo, State


class Sources:
    def __init__(
        self,
        index: PatternIndex[Interest],
        advertisements: Advertisements,
        budget: Budget,
        settings: NodeSettings,
    ) -> None:
        self.streams = budget.homes
        self.advertisements = advertisements
        self.budget = budget
        self._index = index
        self._settings = settings

    def attach(self, info: SourceInfo) -> HomeStream:
        stream = self.streams.get(info.id)
        if stream is None:
            if len(self.streams) >= MAX_NODE_SOURCES:
                raise LimitExceeded(
                    f"the node keeps the logs of {MAX_NODE_SOURCES:,} sources, which is its limit "
                    "(keep one source open rather than making many)"
                )
            stream = self.streams[info.id] = HomeStream(info, self._index, self.budget)
        elif info.attachment <= stream.info.attachment:
            raise ProtocolError(f"source {info.name} has attached again since")
        else:
            stream.events = dict.fromkeys(stream.events, False)
            stream.reattach(info)
        return stream

    def announce(self, stream: HomeStream, left_node: bytes) -> None:
        self.advertisements.check_room(len(stream.events))
        stream.announced = True
        self.advertisements.add(stream, list(stream.events), left_node)

    def add_events(self, stream: HomeStream, events: Iterable[str], *, listed: bool) -> None:
        given = dict.fromkeys(events, listed)
        new = [event for event in given if event not in stream.events]
        for event in new:
            if normal_event(event) != event:
                raise ProtocolError(f"the event id {quoted(event)} is not in normal form")
        if not self.advertisements.has_room(len(new)):
            for other in self.streams.values():
                self._sweep(other, other.log.floor.time)
            new = [event for event in given if event not in stream.events]
        self.advertisements.check_room(len(new) + (0 if stream.announced else len(stream.events)))
        stream.events.update(given if listed else dict.fromkeys(new, False))
        if new and stream.announced:
            self.advertisements.add(stream, new)

    def unlist(self, stream: HomeStream, events: Iterable[str]) -> None:
        """A record stays for the retention time, so that a resuming subscriber finds it."""
        known = dict.fromkeys((event for event in events if event in stream.events), False)
        stream.events.update(known)
        self._drop_unused(stream, known, now() - self._settings.retention)

    def finish(self, stream: HomeStream, state: State) -> None:
        stream.finish(state, now())
        self.unlist(stream, list(stream.events))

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
        self.budget.enforce()

    def stop(self) -> None:
        for stream in self.streams.values():
            stream.stop()
        self.streams.clear()

    def _sweep(self, stream: HomeStream, horizon: float) -> None:
        if not all(stream.events.values()):
            unlisted = [event for event, listed in stream.events.items() if not listed]
            self._drop_unused(stream, unlisted, horizon)

    def _drop_unused(self, stream: HomeStream, events: Iterable[str], horizon: float) -> None:
        latest, floor = stream.log.latest, stream.log.floor.seq
        marks = ((event, latest.get(event, BEGINNING)) for event in events)
        unused = [event for event, mark in marks if mark.time <= horizon and mark.seq <= floor]
        for event in unused:
            del stream.events[event]
            latest.pop(event, None)
        if stream.announced:
            self.advertisements.remove(stream, unused)

    def _drop(self, stream: HomeStream) -> None:
        del self.streams[stream.info.id]
        if stream.announced:
            self.advertisements.remove(stream, stream.events)
        stream.stop()
