"""The nodes that have lately gone with logs which some reader may not have seen."""

from collections.abc import Callable
from dataclasses import dataclass

from nexusnotify.node.cluster_clock import ClusterClock
from nexusnotify.tasks import now
from nexusnotify.transport.channel import Channel
from nexusnotify.wire import messages as m
from nexusnotify_overlay.ports import Contact


@dataclass(slots=True)
class _Peer:
    channel: Channel
    url: str
    prefixes: tuple[str, ...] | None = ()


class Departures:
    """A node has gone once its addresses refuse, or when it has been silent for the retention."""

    def __init__(
        self, clock: ClusterClock, retention_s: float, on_new: Callable[[m.Departure, bool], None]
    ) -> None:
        """`on_new` is also told whether it is certain, and so worth telling other nodes."""
        self._clock, self._retention_s, self._on_new = clock, retention_s, on_new
        self._peers: dict[int, _Peer] = {}
        self._gone: dict[int, tuple[m.Departure, bool, float]] = {}
        self._left: dict[int, float] = {}  # those that have handed their logs over, and when

    def message(self, *, certain_only: bool) -> m.Departed:
        return m.Departed(
            [one for one, certain, _ in self._gone.values() if certain or not certain_only]
        )

    def linked(self, node: Contact, channel: Channel) -> None:
        journal, url = m.journal_id(node.id), node.urls[0] if node.urls else ""
        self._gone.pop(journal, None)
        if journal not in self._left:  # one that is closing may still make links
            self._peers.setdefault(journal, _Peer(channel, url)).channel = channel

    def heard(
        self, node: bytes, channel: Channel, message: m.ClusterTime | m.Departed | m.Leaving
    ) -> None:
        peer = self._peers.get(m.journal_id(node))
        if isinstance(message, m.ClusterTime):
            self._clock.heard(message)
            if peer:
                peer.channel, peer.prefixes = channel, message.prefixes
        elif isinstance(message, m.Leaving):
            self._peers.pop(m.journal_id(node), None)
            self._left[m.journal_id(node)] = now()
        else:
            for departure in message.nodes:
                self._note(departure)

    def refused(self, node: bytes) -> None:
        peer = self._peers.get(m.journal_id(node))
        if peer and not peer.channel.open and not peer.channel.was_idle:
            self._depart(m.journal_id(node), certain=True)

    def give_up_on_silent(self) -> None:
        """This node is closing, and may be the last that knows of them."""
        for journal, peer in list(self._peers.items()):
            if not peer.channel.open and not peer.channel.was_idle:
                self._depart(journal, certain=True, is_presumed=True)

    def tick(self) -> None:
        horizon = now() - self._retention_s
        for journal, peer in list(self._peers.items()):
            if not peer.channel.open and peer.channel.heard_at < horizon:
                if peer.channel.was_idle:
                    del self._peers[journal]
                else:
                    self._depart(journal, certain=False)
        self._gone = {journal: one for journal, one in self._gone.items() if one[2] > horizon}
        self._left = {journal: at for journal, at in self._left.items() if at > horizon}

    def _note(self, departure: m.Departure) -> None:
        """Another node's word. What this one has seen for itself comes first."""
        peer = self._peers.get(departure.journal)
        is_recent = departure.time > self._clock.read().time - self._retention_s
        if peer and not peer.channel.was_idle:
            if not peer.channel.open and not departure.is_presumed:
                self._depart(departure.journal, certain=True)
        elif is_recent and not (departure.journal in self._gone or departure.journal in self._left):
            self._add(departure, certain=True)

    def _depart(self, journal: int, *, certain: bool, is_presumed: bool = False) -> None:
        peer, time = self._peers.pop(journal), self._clock.read().time
        if peer.prefixes != ():
            heard = time - (now() - peer.channel.alive_at)
            departure = m.Departure(journal, heard, time, peer.prefixes, peer.url, is_presumed)
            self._add(departure, certain=certain)

    def _add(self, departure: m.Departure, *, certain: bool) -> None:
        self._gone[departure.journal] = departure, certain, now()
        if len(self._gone) > m.MAX_DEPARTURES:
            # The two oldest become one that may have had anything.
            (first, _, _), (second, _, at) = (
                self._gone.pop(next(iter(self._gone))),
                next(iter(self._gone.values())),
            )
            merged = m.Departure(second.journal, min(first.heard, second.heard), second.time, None)
            self._gone[second.journal] = merged, False, at
        self._on_new(departure, certain)
