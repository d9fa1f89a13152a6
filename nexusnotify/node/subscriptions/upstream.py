"""This node's standing order with one advertising node: its interests out, a mirror back."""

import asyncio
import contextlib
import itertools
import math
import random
from collections.abc import Awaitable, Sequence
from typing import Protocol

from nexusnotify.delivery.interests import Interest, InterestIndex
from nexusnotify.errors import NexusNotifyError
from nexusnotify.node.budget import Budget
from nexusnotify.node.cluster.peer_session import PeerSession
from nexusnotify.node.cluster.peers import Peers
from nexusnotify.node.subscriptions.mirror import Mirror
from nexusnotify.node.subscriptions.relay import RelayedFeed
from nexusnotify.selectors.patterns import weight
from nexusnotify.tasks import Signal, Soon, Tasks, backoff_s, now
from nexusnotify.transport.channel import Channel
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch
from nexusnotify_overlay.ports import Contact, UnreachableError

_LONGEST_BACKOFF_S = 1.0
_PATTERNS_PER_WANT = 500
_REVIEWS_PER_TICK = 1000  # in turn, since all at once could take longer than a tick


class Owner(Protocol):
    index: InterestIndex
    budget: Budget
    fanout: int

    def advertises(self, node_id: bytes, interest: Interest) -> bool: ...

    def absent_from(self, group: bytes) -> Sequence[tuple[int, float]]: ...

    def is_mirrored(self, journal: int) -> bool: ...

    def cover(self, mirror: Mirror, interest: Interest) -> None: ...

    def uncover(self, mirror: Mirror, interest: Interest) -> None: ...

    def lose(self, mirror: Mirror, heard_at: float) -> None: ...


class _Detour:
    """The feed while it comes through a relay. If that fails, the journal's node takes over."""

    def __init__(self, upstream: "Upstream", route: m.Route) -> None:
        self._upstream, self._route = upstream, route
        self._session: PeerSession | None = None
        self._number = 0
        self._open = True
        self._answered = asyncio.Event()

    async def link(self) -> tuple[Channel, int] | None:
        await self._answered.wait()
        return (self._session.channel, self._number) if self._session else None

    async def follow(self, peers: Peers, relay: Contact, mirror: Mirror) -> None:
        with contextlib.suppress(UnreachableError, NexusNotifyError):
            session = await peers.connect(relay)
            if self._open:
                self._session, self._number = session, next(session.channel.numbers) % 2**32 or 1
                session.relayed[self._number] = self
                selectors = [one.selector for one in mirror.covered if one.is_routed]
                follow = m.Follow(self._number, mirror.node_id, selectors, mirror.head)
                await session.channel.ask(follow, type(None))
                self._answered.set()
            return
        self.link_closed()

    def close(self) -> None:
        self._open = False
        self._answered.set()
        if self._session:
            del self._session.relayed[self._number]
            self._session.channel.send(m.Unfollow(self._number))
            self._session = None

    def feed_received(self, frame: m.Frame, batches: Sequence[Batch | None]) -> None:
        self._upstream.feed_received(frame, batches)

    def message_received(self, message: m.Message) -> None:
        self.link_closed()

    def link_closed(self) -> None:
        if self._open:
            self.close()
            self._upstream.rejoin(self._route)


class Upstream:
    """It is soft state: the other node forgets it with the link, and is told it all again."""

    def __init__(self, peer: Contact, peers: Peers, owner: Owner) -> None:
        self.peer = peer
        # A number is never used again, so news of a withdrawn interest is not taken for a new one.
        self.interests: dict[Interest, int] = {}
        self.mirror: Mirror | None = None
        self._numbered: dict[int, Interest] = {}
        self._numbers = itertools.count()
        self._groups: dict[bytes, int] = {}
        self._peers, self._owner = peers, owner
        self._session: PeerSession | None = None
        self._detour: _Detour | None = None
        self._tasks = Tasks()
        self._adding: dict[int, Interest] = {}
        self._dropping: list[int] = []
        self._doubted: dict[Interest, None] = {}  # the node no longer advertises for these
        self._send_soon = Soon(self._send_changes)
        self._unanswered: list[Awaitable[None]] = []
        self._in_step = self._unreachable = self._muted = False
        self._changed = Signal()
        self._settled = Signal()

    def add(self, interest: Interest) -> None:
        self._doubted.pop(interest, None)
        if interest not in self.interests:
            number = self.interests[interest] = next(self._numbers)
            self._numbered[number] = self._adding[number] = interest
            self._groups[interest.group] = self._groups.get(interest.group, 0) + 1
            self._in_step = False
            self._send_soon()

    def remove(self, interest: Interest) -> None:
        if interest not in self.interests:
            return
        number, group, mirror = self.interests.pop(interest), interest.group, self.mirror
        del self._numbered[number]
        self._doubted.pop(interest, None)
        if not self._adding.pop(number, None):
            self._dropping.append(number)
        self._send_soon()
        self._groups[group] -= 1
        if mirror and mirror.covered.pop(interest, None) is not None:
            self._owner.uncover(mirror, interest)
            for feed in list(mirror.relayed):
                if isinstance(feed, RelayedFeed) and not feed.is_covered(feed.passed):
                    feed.dismiss()
        if not self._groups[group]:
            del self._groups[group]
            for source in list(mirror.by_group.get(group, ())) if mirror else ():
                assert mirror
                mirror.relist(source, (), [group])

    def review(self, interest: Interest) -> None:
        """Withdraw an interest for which the node neither advertises nor feeds anything."""
        if interest not in self.interests or self._owner.advertises(self.peer.id, interest):
            return
        mirror, group = self.mirror, interest.group
        if mirror and (group in mirror.by_group or group in mirror.lags):
            self._doubted[interest] = None
        else:
            self.remove(interest)

    def tick(self) -> None:
        for interest in list(itertools.islice(self._doubted, _REVIEWS_PER_TICK)):
            self._doubted.pop(interest, None)
            self.review(interest)

    def mute(self) -> None:
        self._muted = True
        if self.mirror:
            self.mirror.muted = True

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
                    session = await self._peers.connect(self.peer)
                    # A stand-in and the journal's own node may both be there for a moment.
                    if not self._owner.is_mirrored(m.journal_id(self.peer.id)):
                        await self._converse(session)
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
        channel, owner, self._session = session.channel, self._owner, session
        mirror = self.mirror = Mirror(
            self.peer.id, channel, owner.index, owner.budget, self.interests, self._relay
        )
        mirror.muted, session.upstream = self._muted, self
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
            session.upstream = self._session = self.mirror = None
            self._leave_relay()
            for feed in list(mirror.relayed):
                assert isinstance(feed, RelayedFeed)
                feed.dismiss()
            owner.lose(mirror, channel.heard_at)
            mirror.stop()

    def _send_changes(self) -> None:
        adding, self._adding = self._adding, {}
        dropping, self._dropping = self._dropping, []
        if self._session and self.mirror:
            fanout = self._owner.fanout
            wants = [m.Want([], part, fanout) for part in m.chunks(dropping, _PATTERNS_PER_WANT)]
            patterns = math.inf
            for number, interest in adding.items():
                patterns += weight(interest.selector)
                if patterns > _PATTERNS_PER_WANT:
                    batch: list[tuple[int, m.Selector]] = []
                    wants.append(m.Want(batch, [], fanout))
                    self.mirror.wanted_at.append(self.mirror.head)
                    patterns = weight(interest.selector)
                batch.append((number, interest.selector))
            self._unanswered += [self._session.channel.ask(want, type(None)) for want in wants]
        self._changed.notify()

    # What the session passes on

    def link_closed(self) -> None:
        self._changed.notify()

    def feed_received(self, frame: m.Frame, batches: Sequence[Batch | None]) -> None:
        if self.mirror:
            self.mirror.append(frame, batches)

    def message_received(self, message: m.Message) -> None:
        mirror = self.mirror
        assert mirror
        match message:
            case m.News():
                for source, group in mirror.take_news(message, self._groups.__contains__):
                    for receiver, at in self._owner.absent_from(group):
                        mirror.expect(source, receiver, 1, mirror.head, at, False)
                if not message.before_covered:
                    mirror.count_news()
            case m.Covered():
                self._covered(mirror, message)
            case m.RequestAck():
                mirror.requested(message)
            case m.Route():
                self._route(mirror, message)

    def rejoin(self, route: m.Route) -> None:
        if self._session and self.mirror:
            self._session.channel.send(m.Rejoin(route.number, self.mirror.head))

    def _covered(self, mirror: Mirror, covered: m.Covered) -> None:
        self._leave_relay()  # its filter is out of date, and a new route follows
        if mirror.wanted_at:
            mirror.wanted_at.popleft()
        mirror.clocks, mirror.home_head = (now(), covered.clock), covered.head
        mirror.last_end = max(mirror.last_end, covered.last_end)
        mirror.keeps_tail |= covered.crowded and self._owner.fanout > 0
        if covered.position > mirror.head:
            mirror.skip_to(covered.position)
        for interest in filter(None, map(self._numbered.get, covered.interests)):
            mirror.covered[interest] = mirror.head
            self._owner.cover(mirror, interest)
        mirror.count_news()

    def _route(self, mirror: Mirror, route: m.Route) -> None:
        self._leave_relay()
        if route.told <= mirror.head < route.passed:
            mirror.skip_to(route.passed)
        if route.relay is None:
            self.rejoin(route)
        else:
            self._detour = _Detour(self, route)
            self._tasks.spawn(self._detour.follow(self._peers, route.relay, mirror))

    async def _relay(self) -> tuple[Channel, int] | None:
        while detour := self._detour:
            link = await detour.link()
            if detour is self._detour:
                return link
        return None

    def _leave_relay(self) -> None:
        if self._detour:
            self._detour.close()
            self._detour = None
