"""This node's standing order with one advertising node: its interests out, mirrors back."""

import asyncio
import contextlib
import itertools
import math
import random
from collections.abc import Awaitable, Callable

from nexusnotify.errors import NexusNotifyError, ProtocolError
from nexusnotify.log.log import Mark
from nexusnotify.node.budget import Budget
from nexusnotify.node.cluster.peer_session import PeerSession
from nexusnotify.node.cluster.peers import Peers
from nexusnotify.node.receiving.detour import Detour
from nexusnotify.node.receiving.interest import Interest
from nexusnotify.node.receiving.mirror import Mirror
from nexusnotify.selectors.patterns import weight
from nexusnotify.selectors.router import Router
from nexusnotify.tasks import Signal, Soon, Tasks, backoff_s, now
from nexusnotify.transport.channel import Channel
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch
from nexusnotify_overlay.ports import Contact, UnreachableError

_LONGEST_BACKOFF_S = 1.0
_PATTERNS_PER_WANT = 2000
_MAX_WAITING_FETCHES = 100_000  # half of the questions that a link may have open


class Upstream:
    """It is soft state: the other node forgets it with the link, and is told it all again."""

    def __init__(
        self,
        peer: Contact,
        peers: Peers,
        index: Router[Interest],
        budget: Budget,
        lease_s: float,
        fanout: int,
        advertised: Callable[[Interest], bool],
    ) -> None:
        self.peer = peer
        # A number is never used again, so news of a withdrawn interest is not taken for a new one.
        self.interests: dict[Interest, int] = {}
        self._numbered: dict[int, Interest] = {}
        self._numbers = itertools.count()
        self._peers = peers
        self._index = index
        self._budget = budget
        self._lease_s = lease_s
        self._fanout = fanout
        self._detours: dict[Mirror, Detour] = {}
        self._tasks = Tasks()
        self._waits = asyncio.Semaphore(_MAX_WAITING_FETCHES)
        self._advertised = advertised
        self._channel: Channel | None = None
        self._mirrors: dict[bytes, Mirror] = {}
        self._clocks = (0.0, 0.0)
        self._adding: dict[int, Interest] = {}
        self._dropping: list[int] = []
        self._send_soon = Soon(self._send_changes)
        self._unanswered: list[Awaitable[None]] = []
        self._in_step = self._unreachable = self._muted = False
        self._changed = Signal()
        self._settled = Signal()

    def add(self, interest: Interest) -> None:
        if interest not in self.interests:
            number = self.interests[interest] = next(self._numbers)
            self._numbered[number] = self._adding[number] = interest
            self._in_step = False
            self._send_soon()

    def remove(self, interest: Interest) -> None:
        if interest in self.interests:
            number = self.interests.pop(interest)
            del self._numbered[number]
            if not self._adding.pop(number, None):
                self._dropping.append(number)
            self._send_soon()

    def review(self, interest: Interest) -> None:
        """Withdraw an interest for which the node neither advertises nor feeds anything."""
        fed = any(self._mirrors.get(stream.info.id) is stream for stream in interest.streams)
        if not fed and not self._advertised(interest):
            self.remove(interest)

    def mirror_of(self, source: bytes) -> Mirror | None:
        return self._mirrors.get(source)

    def mute(self) -> None:
        self._muted = True
        for mirror in self._mirrors.values():
            mirror.muted = True

    async def in_step(self, deadline: float) -> None:
        """Wait until the node has our interests, or cannot be reached."""
        while self.interests and not self._in_step and not self._unreachable:
            if not await self._settled.wait(deadline):
                return

    async def run(self, rng: random.Random) -> None:
        """Keep the order standing until it has no interests left."""
        failures = 0
        try:
            while self.interests:
                began = now()
                with contextlib.suppress(UnreachableError):
                    await self._converse(await self._peers.connect(self.peer))
                self._unreachable = True
                self._settled.notify()
                for interest in list(self.interests):
                    self.review(interest)
                failures = 0 if now() - began > 10 * _LONGEST_BACKOFF_S else failures + 1
                if self.interests:
                    await asyncio.sleep(backoff_s(failures, rng, _LONGEST_BACKOFF_S))
                    self._unreachable = failures > 1
        finally:
            self._send_soon.cancel()
            self._tasks.cancel()
            self._settled.notify()

    async def _converse(self, session: PeerSession) -> None:
        channel = self._channel = session.channel
        session.upstream = self
        self._unreachable = self._in_step = False
        self._adding, self._dropping, self._unanswered = dict(self._numbered), [], []
        self._send_soon()
        try:
            while channel.open and (self.interests or self._unanswered or self._dropping):
                if self._unanswered:
                    await self._unanswered.pop(0)
                    continue
                self._in_step = not self._adding
                self._settled.notify()
                await self._changed.wait()
        except NexusNotifyError as error:
            channel.close(str(error))
        finally:
            session.upstream = self._channel = None
            for source in list(self._mirrors):
                self._drop(source, channel.heard_at + self._lease_s)

    def _send_changes(self) -> None:
        adding, self._adding = self._adding, {}
        dropping, self._dropping = self._dropping, []
        if self._channel:
            wants = [m.Want([], part, self._fanout) for part in m.chunks(dropping, 100_000)]
            patterns = math.inf
            for number, interest in adding.items():
                patterns += weight(interest.selector)
                if patterns > _PATTERNS_PER_WANT:
                    batch: list[tuple[int, m.Selector]] = []
                    wants.append(m.Want(batch, [], self._fanout))
                    patterns = weight(interest.selector)
                batch.append((number, interest.selector))
            self._unanswered += [self._channel.ask(want, type(None)) for want in wants]
        self._changed.notify()

    # What the session passes on

    def link_closed(self) -> None:
        self._changed.notify()

    def batch_received(self, source: bytes, previous: int, batch: Batch) -> None:
        self._mirror(source).append(previous, batch)
        self._budget.enforce()

    def message_received(self, message: m.Message) -> None:
        match message:
            case m.Clock():
                self._clocks = now(), message.time
            case m.Opened() if message.info.id in self._mirrors:
                self._mirrors[message.info.id].reopen(message)
            case m.Opened():
                assert self._channel
                mirror = Mirror(message, self._channel, self._index, self._budget, self._waits)
                mirror.keeps_tail = message.crowded and self._fanout > 0
                mirror.muted = self._muted
                self._mirrors[message.info.id] = mirror
                self._budget.mirrors[mirror] = None
            case m.Matched():
                self._matched(self._mirror(message.source), message)
            case m.Terms() if message.to in self._numbered:
                terms = message.listed, message.offer
                self._mirror(message.source).set_terms(self._numbered[message.to], terms)
            case m.Retired():
                for number in filter(self._numbered.__contains__, message.interests):
                    self._mirror(message.source).retire(self._numbered[number])
            case m.Press():
                self._mirror(message.source).press(message.position)
            case m.Route():
                self._route(self._mirror(message.source), message)
            case m.Missed():
                self._mirror(message.source).skip_to(message.last)
            case m.Finished():
                self._mirror(message.source).finish(message.state, now() - message.age_s)
            case m.Dropped():
                covered = list(self._mirror(message.source).covered)
                self._drop(message.source, now())
                for interest in covered:
                    self.review(interest)

    def _matched(self, mirror: Mirror, matched: m.Matched) -> None:
        mirror.epoch, mirror.clocks = matched.epoch, self._clocks
        mirror.matched_head, time = matched.head, now()
        self._leave_detour(mirror)  # its filter is out of date, and a new route follows
        overtaken = Mark(mirror.log.head, time) if mirror.log.head > matched.passed else None
        for number, seq, age_s in matched.interests:
            if number in self._numbered:
                mark = overtaken or Mark(seq, m.latest(time - age_s, time))
                mirror.cover(self._numbered[number], mark)
        mirror.touch()

    def _route(self, mirror: Mirror, route: m.Route) -> None:
        def rejoin() -> None:
            if self._channel:
                self._channel.send(m.Rejoin(route.source, route.number, mirror.log.head))

        self._leave_detour(mirror)
        if route.relay is None:
            rejoin()
        else:
            detour = self._detours[mirror] = Detour(mirror, self._budget, rejoin)
            self._tasks.spawn(detour.follow(self._peers, route.relay, self.peer.id, route))

    def _leave_detour(self, mirror: Mirror) -> None:
        if mirror in self._detours:
            self._detours.pop(mirror).close()

    def _mirror(self, source: bytes) -> Mirror:
        if source not in self._mirrors:
            raise ProtocolError(f"there is no feed of source {source.hex()}")
        return self._mirrors[source]

    def _drop(self, source: bytes, lost_at: float) -> None:
        mirror = self._mirrors.pop(source)
        del self._budget.mirrors[mirror]
        self._leave_detour(mirror)
        mirror.release_subscribers(lost_at)
        mirror.stop()
