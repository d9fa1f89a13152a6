"""The events of this node's sources: their records in the register, and who wants them."""

import asyncio
import math
from collections.abc import Collection, Iterable, Sequence
from functools import partial

from nexusnotify.errors import LimitExceeded
from nexusnotify.events import ROOT_SUMMARY, summary_name
from nexusnotify.limits import MAX_NODE_EVENTS
from nexusnotify.matching.index import PatternIndex
from nexusnotify.matching.patterns import matching
from nexusnotify.node.downstream import Downstream
from nexusnotify.node.home import HomeStream
from nexusnotify.node.interest import Interest
from nexusnotify.node.peers import Peers
from nexusnotify.stream.log import BEGINNING
from nexusnotify.stream.settlement import Hold
from nexusnotify.tasks import Tasks, now
from nexusnotify.wire import messages as m
from nexusnotify_overlay.ports import Contact, UnreachableError
from nexusnotify_overlay.register import AdvertisementRegister

# Placing some new names and telling their watchers. The result: was every watcher reached?
Round = asyncio.Task[bool]


class Advertisements:
    def __init__(
        self, index: PatternIndex[Interest], register: AdvertisementRegister, peers: Peers
    ) -> None:
        self.streams: dict[str, dict[HomeStream, None]] = {}
        self.downstreams: dict[Downstream, None] = {}
        self._index = index
        self._register = register
        self._peers = peers
        self._uses: dict[str, int] = {}
        self._rounds: dict[str, Round] = {}
        self._tasks = Tasks()

    def has_room(self, count: int) -> bool:
        return len(self.streams) + count <= MAX_NODE_EVENTS

    def check_room(self, count: int) -> None:
        if not self.has_room(count):
            raise LimitExceeded(
                f"the node would advertise {len(self.streams) + count:,} events; the limit is "
                f"{MAX_NODE_EVENTS:,} (put what varies in the key, or use more nodes)"
            )

    def add(self, stream: HomeStream, events: Sequence[str], left_node: bytes = b"") -> None:
        """Advertise new events, and hold the log from here until their watchers have attached.

        A source that moved names the node that it left, which is not worth waiting for.
        """
        for event in events:
            self.streams.setdefault(event, {})[stream] = None
        for placing in self._acquire(events, left_node):
            hold = stream.settlement.hold(stream.log.head, now() + stream.window_s)
            placing.add_done_callback(partial(self._release_hold, stream, hold, bool(left_node)))
        stream.touch()
        for event in events:
            for interest in self._index.match(event):
                if interest not in stream.covered:
                    stream.cover(interest, BEGINNING)
        for downstream in self.downstreams:
            downstream.match(stream, (n for e in events for n in downstream.index.match(e)))
            downstream.pump()

    def remove(self, stream: HomeStream, events: Collection[str]) -> None:
        for event in events:
            del self.streams[event][stream]
            if not self.streams[event]:
                del self.streams[event]
        self._release(events)

    def match_local(self, interest: Interest) -> None:
        for stream in self._streams_matching(interest.choice):
            stream.cover(interest, BEGINNING)

    def match_remote(self, downstream: Downstream, numbers: Iterable[int]) -> None:
        matches: dict[HomeStream, list[int]] = {}
        for number in numbers:
            for stream in self._streams_matching(downstream.choices[number]):
                matches.setdefault(stream, []).append(number)
        for stream, matched in matches.items():
            downstream.match(stream, matched)
        downstream.pump()

    async def listed(self, events: Iterable[str]) -> None:
        """Wait until a listing of the cluster's events would ask this node about these."""
        for name in [ROOT_SUMMARY, *map(summary_name, events)]:
            if name in self._rounds:
                await asyncio.shield(self._rounds[name])

    async def is_wanted(self, event: str) -> bool:
        """Advertise the event just long enough for every watcher to say so."""
        self.check_room(1)
        try:
            for placing in self._acquire([event], b""):
                await asyncio.shield(placing)
            elsewhere = any(downstream.index.match(event) for downstream in self.downstreams)
            return elsewhere or bool(self._index.match(event))
        finally:
            self._release([event])

    def stop(self) -> Tasks:
        self._tasks.cancel()
        return self._tasks

    def _streams_matching(self, choice: m.Choice) -> dict[HomeStream, None]:
        found: dict[HomeStream, None] = {}
        for event in matching(choice.patterns, self.streams):
            found.update(self.streams[event])
        return found

    def _acquire(self, events: Iterable[str], left_node: bytes) -> list[Round]:
        """Keep the records of these events, and return the rounds that they are waiting for."""
        names = _names(events)
        new = []
        for name in names:
            self._uses[name] = self._uses.get(name, 0) + 1
            if self._uses[name] == 1:
                self._register.put(name)
                new.append(name)
        if new:
            placing = self._tasks.spawn(self._place(new, left_node))
            self._rounds.update(dict.fromkeys(new, placing))
        return list({self._rounds[name]: None for name in names if name in self._rounds})

    def _release(self, events: Iterable[str]) -> None:
        for name in _names(events):
            self._uses[name] -= 1
            if not self._uses[name]:
                del self._uses[name]
                self._register.remove(name)

    async def _place(self, names: list[str], left_node: bytes) -> bool:
        try:
            # Each watcher is told only the names that it watches: the rest are not its business.
            watched: dict[Contact, list[str]] = {}
            if await self._register.placed(names):
                for name in names:
                    for watcher in await self._register.placed([name]):
                        if watcher.id not in (self._peers.me.id, left_node):
                            watched.setdefault(watcher, []).append(name)
            return all(await asyncio.gather(*(self._announce(*one) for one in watched.items())))
        finally:
            for name in names:
                if self._rounds.get(name) is asyncio.current_task():
                    del self._rounds[name]

    async def _announce(self, watcher: Contact, names: list[str]) -> bool:
        try:
            for part in m.chunks(names):
                await self._peers.ask(watcher, m.Announce(part), type(None))
        except UnreachableError:
            return False
        return True

    @staticmethod
    def _release_hold(stream: HomeStream, hold: Hold, moved: bool, placing: Round) -> None:
        if placing.cancelled() or placing.exception():
            return
        # The receivers of a dead watcher may be moving. A source that moved knows its own.
        hold.reachable = False
        if placing.result() or moved:
            hold.deadline = -math.inf
        if hold in stream.settlement.holds:
            stream.touch()


def _names(events: Iterable[str]) -> list[str]:
    return [name for event in events for name in (event, summary_name(event), ROOT_SUMMARY)]
