"""The events of this node's sources: their records in the register, and who wants them."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial

from nexusnotify.errors import LimitExceeded
from nexusnotify.events import ROOT_SUMMARY, record_names, summary_name
from nexusnotify.limits import MAX_NODE_EVENTS
from nexusnotify.log.log import BEGINNING
from nexusnotify.node.cluster.peers import Peers
from nexusnotify.node.receiving.interest import Interest
from nexusnotify.node.sending.downstream import Downstream
from nexusnotify.node.sending.home import HomeStream
from nexusnotify.node.sending.strangers import Strangers
from nexusnotify.selectors.boxes import merged, to_record
from nexusnotify.selectors.patterns import matching
from nexusnotify.selectors.router import Router
from nexusnotify.stream.settlement import Hold
from nexusnotify.tasks import Tasks, now
from nexusnotify.wire import messages as m
from nexusnotify.wire.places import BoundingBoxes
from nexusnotify_overlay.ports import Contact, UnreachableError
from nexusnotify_overlay.register import AdvertisementRegister

_NAMES_PER_ANNOUNCE = 500  # they fit a frame with the longest values

# Placing some new names and telling their watchers.
Round = asyncio.Task[None]
# The source that the names are for, if any, and the node that it left.
_Cause = tuple[HomeStream | None, bytes]


class Advertisements:
    def __init__(
        self,
        index: Router[Interest],
        register: AdvertisementRegister,
        peers: Peers,
        heartbeat_s: float,
    ) -> None:
        self.streams: dict[str, dict[HomeStream, None]] = {}
        self.downstreams: dict[Downstream, None] = {}
        self.strangers = Strangers(heartbeat_s)
        self._index = index
        self._register = register
        self._peers = peers
        self._reaches: dict[str, BoundingBoxes] = {}  # of the records that have one
        self._uses: dict[str, int] = {}
        self._rounds: dict[str, Round] = {}
        self._unstarted: dict[_Cause, tuple[Round, list[str]]] = {}
        self._holding: dict[tuple[Round, HomeStream], tuple[Hold, list[Callable[[], None]]]] = {}
        self._tasks = Tasks()

    def has_room(self, events: Collection[str]) -> bool:
        new = [event for event in events if event not in self.streams]
        within_count = len(self.streams) + len(new) <= MAX_NODE_EVENTS
        return within_count and self._register.has_room(dict.fromkeys(record_names(new)))

    def check_room(self, events: Collection[str]) -> None:
        if not self.has_room(events):
            raise LimitExceeded(
                f"the node advertises {len(self.streams):,} events and has no room for "
                f"{len(events):,} more; the limit is {MAX_NODE_EVENTS:,}, or fewer if ids are long "
                "(put what varies in the key, or use more nodes)"
            )

    def add(
        self, stream: HomeStream, events: Sequence[str], left_node: bytes = b"", known: bool = False
    ) -> None:
        """Advertise new events, and hold the log from here until their watchers have attached.

        A source that moved names the node that it left, which is not worth asking. It has brought
        its audience along for the events that are `known`.
        """
        for event in events:
            self.streams.setdefault(event, {})[stream] = None
        shared = stream.shared(events)
        await_strangers = partial(
            self.strangers.hold, stream, shared, stream.log.head, listed=known
        )
        for placing in self._acquire(shared, (stream, left_node)):
            self._hold_during(placing, stream).append(await_strangers)
        await_strangers()
        stream.touch()
        new = dict.fromkeys(events)
        for interest in self._index.matching(events):
            is_new = interest not in stream.covered or interest in stream.retired
            if (
                is_new
                and self._is_in_scope(interest)
                and stream.is_in_reach(interest.selector, new)
            ):
                stream.cover(interest, BEGINNING)
        for downstream in self.downstreams:
            downstream.match(stream, downstream.interests_in(shared), new)
            downstream.pump()

    def widen(self, stream: HomeStream, events: Sequence[str]) -> None:
        """These events can now be somewhere new, so they may have new subscribers."""
        self.add(stream, events)
        self._release(stream.shared(events))

    def restate(self, stream: HomeStream, events: Collection[str]) -> None:
        """These events were listed, unlisted or given an offer: tell whoever follows the terms."""
        for interest in self._index.matching(events):
            if interest.selector.terms:
                stream.set_terms(interest, stream.terms_for(interest.selector))
        for downstream in stream.downstreams:
            downstream.restate(stream, downstream.interests_in(stream.shared(events)))

    def remove(self, stream: HomeStream, events: Collection[str]) -> None:
        for event in events:
            del self.streams[event][stream]
            if not self.streams[event]:
                del self.streams[event]
        self._release(stream.shared(events))

    def retire(self, stream: HomeStream, events: Collection[str]) -> None:
        """These events are gone. Whoever has no other match must not later miss the source."""
        for interest in self._index.matching(events):
            if not stream.has_match(interest.selector):
                stream.retire(interest)
        for downstream in stream.downstreams:
            downstream.retire(stream, events)

    def match_local(self, interest: Interest) -> None:
        for stream in (
            self._streams_matching(interest.selector) if self._is_in_scope(interest) else ()
        ):
            stream.cover(interest, BEGINNING)
            if interest.selector.terms:
                stream.set_terms(interest, stream.terms_for(interest.selector))

    def match_remote(self, downstream: Downstream, numbers: Iterable[int]) -> None:
        matches: dict[HomeStream, list[int]] = {}
        for number in numbers:
            for stream in self._streams_matching(downstream.selectors[number], remote=True):
                matches.setdefault(stream, []).append(number)
        for stream, matched in matches.items():
            downstream.match(stream, matched)
            downstream.restate(stream, matched)
        downstream.pump()

    async def listed(self, events: Iterable[str]) -> None:
        """Wait until a listing of the cluster's events would ask this node about these."""
        for name in [ROOT_SUMMARY, *map(summary_name, events)]:
            if name in self._rounds:
                await asyncio.shield(self._rounds[name])

    def is_in_register(self, event: str) -> bool:
        return event in self._uses

    def is_wanted_here(self, event: str) -> bool:
        return any(interest.is_wanted for interest in self._index.matching([event]))

    async def is_wanted(self, event: str) -> bool:
        """Advertise the event just long enough for every watcher to say so."""
        self.check_room([event])
        try:
            for placing in self._acquire([event], (None, b"")):
                await asyncio.shield(placing)
            elsewhere = any(downstream.index.has_match(event) for downstream in self.downstreams)
            return elsewhere or self.is_wanted_here(event)
        finally:
            self._release([event])

    def stop(self) -> Tasks:
        self._tasks.cancel()
        return self._tasks

    def _is_in_scope(self, interest: Interest) -> bool:
        return interest.selector.takes_from(self._peers.me.id)

    def _hold_during(self, placing: Round, stream: HomeStream) -> list[Callable[[], None]]:
        """Hold the log until the round is over, and return the list of what to do then.

        A burst of events shares one hold, since a stream looks at all of its holds in every turn.
        """
        deadline = now() + stream.window_s
        hold, afterwards = self._holding.get((placing, stream), (None, []))
        if hold and hold.position == stream.log.head and hold in stream.settlement.holds:
            hold.deadline = deadline
            return afterwards
        new, afterwards = stream.settlement.hold(stream.log.head, deadline), []
        self._holding[placing, stream] = new, afterwards

        def release(_: Round) -> None:
            self._holding.pop((placing, stream), None)
            if not placing.cancelled() and new in stream.settlement.holds:
                new.deadline = -math.inf
                for action in afterwards:
                    action()
                stream.touch()

        placing.add_done_callback(release)
        return afterwards

    def _streams_matching(
        self, selector: m.Selector, *, remote: bool = False
    ) -> dict[HomeStream, None]:
        found: dict[HomeStream, None] = {}
        for event in matching(selector.patterns, self.streams):
            for stream in self.streams[event]:
                if not remote or event not in stream.local:
                    found[stream] = None
        return {stream: None for stream in found if stream.is_in_reach(selector)}

    def _acquire(self, events: Iterable[str], cause: _Cause) -> list[Round]:
        """Keep the records of these events, and return the rounds that they are waiting for."""
        names, new, stream = [], [], cause[0]
        for event in events:
            reach = stream.reaches.of(event) if stream else None
            for name in record_names([event]):
                names.append(name)
                self._uses[name] = self._uses.get(name, 0) + 1
                if self._uses[name] == 1:
                    new.append(self._put(name, reach))
                elif name in self._reaches and (stream or event not in self.streams):
                    wider = merged(self._reaches[name], reach)
                    if wider != self._reaches[name]:
                        new.append(self._put(name, wider))
        if new:
            # What a source advertises in one turn of the loop shares a round.
            if cause not in self._unstarted:
                self._unstarted[cause] = self._tasks.spawn(self._place(cause)), []
            placing, gathered = self._unstarted[cause]
            gathered += new
            self._rounds.update(dict.fromkeys(new, placing))
        return list({self._rounds[name]: None for name in names if name in self._rounds})

    def _put(self, name: str, reach: BoundingBoxes | None) -> str:
        self._reaches.pop(name, None)
        if reach is not None:
            self._reaches[name] = reach
        self._register.put(name, to_record(reach))
        return name

    def _release(self, events: Iterable[str]) -> None:
        for name in record_names(events):
            self._uses[name] -= 1
            if not self._uses[name]:
                del self._uses[name]
                self._reaches.pop(name, None)
                self._register.remove(name)

    async def _place(self, cause: _Cause) -> None:
        _, names = self._unstarted.pop(cause)
        _, left_node = cause
        try:
            # Each watcher is told only the names that it watches: the rest are not its business.
            watched: dict[Contact, list[str]] = {}
            if await self._register.placed(names):
                for name in names:
                    for watcher in await self._register.placed([name]):
                        if watcher.id != self._peers.me.id:
                            watched.setdefault(watcher, []).append(name)
            await asyncio.gather(*(self._announce(*one, left_node) for one in watched.items()))
        finally:
            for name in names:
                if self._rounds.get(name) is asyncio.current_task():
                    del self._rounds[name]

    async def _announce(self, watcher: Contact, names: list[str], left_node: bytes) -> None:
        if watcher.id != left_node and self._peers.lost_at(watcher.id) is None:
            with contextlib.suppress(UnreachableError):
                for part in m.chunks(names, _NAMES_PER_ANNOUNCE):
                    values = {n: to_record(self._reaches[n]) for n in part if n in self._reaches}
                    await self._peers.ask(watcher, m.Announce(part, values), type(None))
                return
        # Its receivers have `hold` to move from when it went, not from each new event.
        lost_at = self._peers.lost_at(watcher.id)
        self.strangers.note_watcher(names, now() if lost_at is None else lost_at)
