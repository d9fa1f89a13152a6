"""The SubscriptionRegister: this node's subscriptions, and their orders with other nodes.

It is soft state. A subscription lasts as long as its receiver's link, and the receiver makes it
again, from its cursor, wherever it connects next.
"""

import asyncio
import contextlib
import random
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from nexusnotify.errors import Closed, LimitExceeded
from nexusnotify.events import has_wildcard
from nexusnotify.limits import MAX_NODE_SUBSCRIPTIONS
from nexusnotify.node.budget import Budget
from nexusnotify.node.cluster.peers import Peers
from nexusnotify.node.receiving.interest import Interest
from nexusnotify.node.receiving.mirror import Mirror
from nexusnotify.node.receiving.subscriber import Subscriber
from nexusnotify.node.receiving.upstream import Upstream
from nexusnotify.node.traffic import Traffic
from nexusnotify.selectors.boxes import from_record, may_match
from nexusnotify.selectors.patterns import check_selector
from nexusnotify.selectors.router import Router
from nexusnotify.settings import DEFAULT_HOLD_S, NodeSettings
from nexusnotify.tasks import Tasks, now
from nexusnotify.wire.messages import Selector
from nexusnotify_overlay.ports import Contact
from nexusnotify_overlay.register import AdvertisementRegister

# Delivery does not depend on this wait. It lets a `flush` straight after count the subscription,
# and a cursor taken straight after list the sources that there are.
_COURTESY_S = 0.25
_MAX_ABSENT = 100


class SubscriptionRegister:
    def __init__(
        self,
        index: Router[Interest],
        register: AdvertisementRegister,
        peers: Peers,
        budget: Budget,
        settings: NodeSettings,
        rng: random.Random,
        match_local: Callable[[Interest], None],
    ) -> None:
        self.count = 0
        self.delivered = Traffic()
        self._leaving = False
        self._index = index
        self._register = register
        self._peers = peers
        self._budget = budget
        self._lease_s = settings.lease
        # A node that only joins is part of a program, which may stall or end at any time.
        self._fanout = settings.max_fanout if settings.listen else 0
        self._rng = rng
        self._match_local = match_local
        self._interests: dict[Selector, Interest] = {}
        self._lingering: dict[Interest, None] = {}
        self._by_summary: dict[str, dict[Interest, None]] = {}  # the index knows the other names
        self._upstreams: dict[bytes, Upstream] = {}
        self._tasks = Tasks()

    @property
    def interests(self) -> Iterable[Interest]:
        return self._interests.values()

    def mirror_of(self, home: bytes, source: bytes) -> Mirror | None:
        return self._upstreams[home].mirror_of(source) if home in self._upstreams else None

    def add(
        self, selector: Selector, subscriber_for: Callable[[Interest], Subscriber]
    ) -> Subscriber:
        if self.count >= MAX_NODE_SUBSCRIPTIONS:
            raise LimitExceeded(
                f"the node has {self.count:,} subscriptions; the limit is "
                f"{MAX_NODE_SUBSCRIPTIONS:,} (use patterns, or another node)"
            )
        interest = self._interests.get(selector) or self._add_interest(selector)
        subscriber = subscriber_for(interest)
        interest.subscribers[subscriber] = None
        self.count += 1
        for stream in interest.streams:
            subscriber.follow(stream)
        return subscriber

    def remove(self, subscriber: Subscriber, vanished_at: float | None = None) -> None:
        """The subscriber must have been closed.

        The interest of one that vanished stays a while, so that new sources wait for it too.
        """
        interest = subscriber.interest
        del interest.subscribers[subscriber]
        self.count -= 1
        if vanished_at is not None and subscriber.weight and not subscriber.is_slow:
            absence = subscriber.receiver, vanished_at
            interest.absent = (*interest.absent[-_MAX_ABSENT:], absence)
            self._lingering[interest] = None
        self._drop_if_unused(interest)

    def tend(self) -> None:
        horizon = now() - DEFAULT_HOLD_S
        for interest in list(self._lingering):
            interest.absent = tuple(one for one in interest.absent if one[1] > horizon)
            if not interest.absent:
                del self._lingering[interest]
                self._drop_if_unused(interest)

    async def established(self, subscriber: Subscriber) -> None:
        """Wait until any node that starts to advertise a match will hear of this subscription."""
        interest = subscriber.interest
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DEFAULT_HOLD_S):
                await self._register.watching(interest.names)
        deadline = now() + _COURTESY_S
        for upstream in list(self._upstreams.values()):
            if interest in upstream.interests:
                await upstream.in_step(deadline)
        for feed in list(subscriber.feeds.values()):
            while feed.position < 0 and (stream := feed.stream):
                if not await stream.fetcher.done.wait(deadline):
                    return

    def owners_changed(self, name: str) -> None:
        interests = list(self._watching(name))
        owners = {record.owner.id: record for record in self._register.owners(name)}
        for peer_id, upstream in self._upstreams.items():
            if peer_id not in owners:
                for interest in interests:
                    upstream.review(interest)
        for record in owners.values():
            self._order(record.owner, record.value, interests)

    async def announced(
        self, owner: Contact, names: Iterable[str], values: Mapping[str, bytes]
    ) -> None:
        """A node says itself that it advertises these, and holds its log until we have ordered."""
        if self._leaving:
            raise Closed("the node is closing")
        for name in names:
            self._order(owner, values.get(name, b""), self._watching(name))
        if owner.id in self._upstreams:
            await self._upstreams[owner.id].in_step(now() + DEFAULT_HOLD_S)

    def leave(self) -> None:
        """Let orders and watches stand unanswered, so that sources wait while receivers move."""
        self._leaving = True
        for upstream in self._upstreams.values():
            upstream.mute()

    def stop(self) -> Tasks:
        self._tasks.cancel()
        return self._tasks

    def _add_interest(self, selector: Selector) -> Interest:
        check_selector(selector)
        interest = Interest(selector)
        new = [name for name in interest.names if not self._is_watching(name)]
        if not self._register.has_room(new):
            raise LimitExceeded(
                f"the node watches the patterns of {self.count:,} subscriptions, and has no room "
                "for more (use wildcards, or another node)"
            )
        self._interests[selector] = interest
        self._index.add(interest, selector)
        self._match_local(interest)
        for name in new:
            self._register.watch(name)
        for name in interest.names:
            if has_wildcard(name):
                self._by_summary.setdefault(name, {})[interest] = None
            for record in self._register.owners(name):
                self._order(record.owner, record.value, [interest])
        return interest

    def _drop_if_unused(self, interest: Interest) -> None:
        if interest.subscribers or interest.absent or self._leaving:
            return
        del self._interests[interest.selector]
        self._index.remove(interest, interest.selector)
        for stream in list(interest.streams):
            stream.uncover(interest)
        for upstream in self._upstreams.values():
            upstream.remove(interest)
        for name in interest.names:
            if name in self._by_summary:
                del self._by_summary[name][interest]
            if not self._is_watching(name):
                self._by_summary.pop(name, None)
                self._register.unwatch(name)

    def _watching(self, name: str) -> Iterable[Interest]:
        return self._by_summary.get(name) or self._index.naming(name)

    def _is_watching(self, name: str) -> bool:
        return next(iter(self._watching(name)), None) is not None

    def _order(self, owner: Contact, record: bytes, interests: Iterable[Interest]) -> None:
        if owner.id == self._peers.me.id or self._leaving:
            return
        reach = from_record(record)
        for interest in interests:
            if not may_match(interest.selector, reach) or not interest.selector.takes_from(
                owner.id
            ):
                continue
            if owner.id not in self._upstreams:
                advertised = partial(self._advertises, owner.id)
                upstream = self._upstreams[owner.id] = Upstream(
                    owner,
                    self._peers,
                    self._index,
                    self._budget,
                    self._lease_s,
                    self._fanout,
                    advertised,
                )
                self._tasks.spawn(self._run(upstream))
            self._upstreams[owner.id].add(interest)

    async def _run(self, upstream: Upstream) -> None:
        try:
            await upstream.run(self._rng)
        finally:
            del self._upstreams[upstream.peer.id]

    def _advertises(self, node_id: bytes, interest: Interest) -> bool:
        records = (record for name in interest.names for record in self._register.owners(name))
        return any(record.owner.id == node_id for record in records)
