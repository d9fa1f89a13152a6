"""The events of this node's sources: their records in the register, and who watches them."""

import asyncio
import contextlib
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial

from nexusnotify.errors import LimitExceeded
from nexusnotify.events import ROOT_SUMMARY, record_names, summary_name
from nexusnotify.limits import MAX_NODE_EVENTS
from nexusnotify.log.holds import Reason
from nexusnotify.multimap import MultiMap
from nexusnotify.node.cluster.peers import Peers
from nexusnotify.node.sources.downstream import Downstream
from nexusnotify.node.sources.groups import Groups
from nexusnotify.node.sources.journal import LocalJournal
from nexusnotify.node.sources.source import LocalSource
from nexusnotify.selectors.boxes import merged, to_record
from nexusnotify.tasks import Tasks, now
from nexusnotify.wire import messages as m
from nexusnotify.wire.places import BoundingBoxes
from nexusnotify_overlay.ports import Contact, UnreachableError
from nexusnotify_overlay.register import AdvertisementRegister

# A source that moved lists whoever had its old events, but for those who subscribed at the last
# instant. These left the same node at the same time as it did, so they need only a moment.
_MOMENT_S = 0.6
_NAMES_PER_ANNOUNCE = 500  # they fit a frame with the longest values

# Placing some new names and telling their watchers.
Round = asyncio.Task[None]
# The source that the names are for, if any, and the node that it left.
_Cause = tuple[LocalSource | None, bytes]


class Advertisements:
    def __init__(
        self,
        journal: LocalJournal,
        register: AdvertisementRegister,
        peers: Peers,
        heartbeat_s: float,
    ) -> None:
        self.sources: MultiMap[str, LocalSource] = MultiMap()  # ended ones too
        self.prefixes: Counter[str] = Counter()  # the first segments of those that are shared
        self.on_new_prefix: Callable[[], None] = lambda: None
        # Is told before a source's events are removed.
        self.on_removing: Callable[[LocalSource, Collection[str]], None] = lambda *_: None
        self._journal = journal
        self._register = register
        self._peers = peers
        self._reaches: dict[str, BoundingBoxes] = {}  # of the records that have one
        self._uses: dict[str, int] = {}
        self._rounds: dict[str, Round] = {}
        self._unstarted: dict[_Cause, tuple[Round, list[str]]] = {}
        self._holding: dict[tuple[Round, LocalSource], list[Callable[[], None]]] = {}
        # Nodes that have just gone, whose receivers may want a new event when they turn up again.
        self._unreachable: dict[str, float] = {}  # by the names that they watch
        self._vanished: list[tuple[float, Groups]] = []
        # If every node has restarted, nothing tells of the receivers until they have noticed.
        self._all_back_at = now() + heartbeat_s + 1
        self._tasks = Tasks()

    def has_room(self, events: Collection[str]) -> bool:
        new = [event for event in events if event not in self.sources]
        within_count = len(self.sources) + len(new) <= MAX_NODE_EVENTS
        return within_count and self._register.has_room(dict.fromkeys(record_names(new)))

    def check_room(self, events: Collection[str]) -> None:
        if not self.has_room(events):
            raise LimitExceeded(
                f"the node advertises {len(self.sources):,} events and has no room for "
                f"{len(events):,} more; the limit is {MAX_NODE_EVENTS:,}, or fewer if ids are long "
                "(put what varies in the key, or use more nodes)"
            )

    def add(
        self,
        source: LocalSource,
        events: Sequence[str],
        left_node: bytes = b"",
        known: bool = False,
    ) -> None:
        """Advertise new events, and hold the log from here until their watchers have asked for it.

        A source that moved names the node that it left, which is not worth asking. It has brought
        its audience along for the events that are `known`.
        """
        for event in events:
            self.sources.add(event, source)
        shared, seq = source.shared(events), source.log.head
        self._count_prefixes(shared, 1)
        hold = partial(self._hold_for_unreachable, source, shared, seq, known)
        for placing in self._acquire(shared, (source, left_node)):
            self._hold_during(placing, source).append(hold)
        hold()
        self._journal.set_live(source, events, not source.is_concluded)
        self._journal.mark_dirty(source)

    def widen(self, source: LocalSource, events: Sequence[str]) -> None:
        """These events can now be somewhere new, so they may have new subscribers."""
        self.add(source, events)
        self._release(source.shared(events))
        self._count_prefixes(source.shared(events), -1)

    def retain(self, events: Sequence[str]) -> None:
        """Advertise events for the sake of what the disk has of them, until `let_go`."""
        self._count_prefixes(events, 1)
        self._acquire(events, (None, b""))

    def let_go(self, events: Sequence[str]) -> None:
        self._release(events)
        self._count_prefixes(events, -1)

    def remove(self, source: LocalSource, events: Collection[str]) -> None:
        self.on_removing(source, events)
        for event in events:
            self.sources.discard(event, source)
        self._journal.set_live(source, events, False)
        self._release(source.shared(events))
        self._count_prefixes(source.shared(events), -1)

    def note_vanished(self, peer: Downstream, time: float) -> None:
        if peer.selectors:
            self._vanished.append((time, peer.groups))

    def forget_vanished(self, before: float) -> None:
        self._unreachable = {name: at for name, at in self._unreachable.items() if at >= before}
        self._vanished = [one for one in self._vanished if one[0] >= before]

    async def listed(self, events: Iterable[str]) -> None:
        """Wait until a listing of the cluster's events would ask this node about these."""
        for name in [ROOT_SUMMARY, *map(summary_name, events)]:
            if name in self._rounds:
                await asyncio.shield(self._rounds[name])

    def is_in_register(self, event: str) -> bool:
        return event in self._uses

    async def is_wanted_elsewhere(self, event: str) -> bool:
        """Advertise the event just long enough for every watcher to say so."""
        self.check_room([event])
        try:
            for placing in self._acquire([event], (None, b"")):
                await asyncio.shield(placing)
            return any(
                isinstance(one, Downstream) and one.wants(event) for one in self._journal.peers
            )
        finally:
            self._release([event])

    def stop(self) -> Tasks:
        self._tasks.cancel()
        return self._tasks

    def _count_prefixes(self, events: Iterable[str], change: int) -> None:
        known = len(self.prefixes)
        for event in events:
            prefix = event.partition("/")[0]
            self.prefixes[prefix] += change
            if not self.prefixes[prefix]:
                del self.prefixes[prefix]
        if known < len(self.prefixes) and known <= m.MAX_PREFIXES:
            self.on_new_prefix()

    def _hold_during(self, placing: Round, source: LocalSource) -> list[Callable[[], None]]:
        """Hold the log until the round is over, and return the list of what to do then."""
        source.holds.add(placing, source.log.head, now() + source.window_s, Reason.ANNOUNCING)
        if (placing, source) not in self._holding:
            self._holding[placing, source] = []
            placing.add_done_callback(partial(self._round_ended, source))
        return self._holding[placing, source]

    def _round_ended(self, source: LocalSource, placing: Round) -> None:
        afterwards = self._holding.pop((placing, source))
        if not placing.cancelled() and placing in source.holds.by_owner:
            source.holds.by_owner[placing].deadline = -math.inf
            for action in afterwards:
                action()
            self._journal.mark_dirty(source)

    def _hold_for_unreachable(
        self, source: LocalSource, events: Collection[str], seq: int, known: bool
    ) -> None:
        """`known` says that the source's audience already covers these events."""
        names = record_names(events) if self._unreachable else []
        times = [self._unreachable[name] for name in names if name in self._unreachable]
        times += [at for at, groups in self._vanished if groups.matching(events)]
        hold_s = min(source.info.hold_s, _MOMENT_S) if known else source.info.hold_s
        deadlines = [time + hold_s for time in times]
        if source.saw_outage and now() < self._all_back_at:
            deadlines.append(min(now() + hold_s, self._all_back_at))
        if deadlines:
            source.holds.add(Reason.UNREACHABLE, seq, max(deadlines), Reason.UNREACHABLE)

    def _acquire(self, events: Iterable[str], cause: _Cause) -> list[Round]:
        """Keep the records of these events, and return the rounds that they are waiting for."""
        names, new, source = [], [], cause[0]
        for event in events:
            reach = source.reaches.of(event) if source else None
            for name in record_names([event]):
                names.append(name)
                self._uses[name] = self._uses.get(name, 0) + 1
                if self._uses[name] == 1:
                    new.append(self._put(name, reach))
                elif name in self._reaches and (source or event not in self.sources):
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
        time = now() if lost_at is None else lost_at
        self._unreachable.update(
            (one, max(time, self._unreachable.get(one, time))) for one in names
        )
