"""A mirror's feed while it comes through a relay, and not from the source's node."""

import contextlib
from collections.abc import Callable

from nexusnotify.errors import NexusNotifyError
from nexusnotify.node.budget import Budget
from nexusnotify.node.cluster.peer_session import PeerSession
from nexusnotify.node.cluster.peers import Peers
from nexusnotify.node.receiving.mirror import Mirror
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch
from nexusnotify_overlay.ports import Contact, UnreachableError


class Detour:
    """Whatever goes wrong, it calls `on_failure` once, and the source's node takes over."""

    def __init__(self, mirror: Mirror, budget: Budget, on_failure: Callable[[], None]) -> None:
        self._mirror = mirror
        self._budget = budget
        self._on_failure = on_failure
        self._open = True
        self._session: PeerSession | None = None
        self._number = 0

    async def follow(self, peers: Peers, relay: Contact, home: bytes, route: m.Route) -> None:
        with contextlib.suppress(UnreachableError, NexusNotifyError):
            session = await peers.connect(relay)
            if self._open:
                self._session, self._number = session, next(session.channel.numbers) % 2**32 or 1
                session.detours[self._number] = self
                await session.channel.ask(self._request(home, route), type(None))
            return
        self.link_closed()

    def close(self) -> None:
        self._open = False
        if self._session:
            del self._session.detours[self._number]
            self._session.channel.send(m.Unfollow(self._number))
            self._session = None

    def batch_received(self, source: bytes, previous: int, batch: Batch) -> None:
        self._mirror.append(previous, batch)
        self._budget.enforce()

    def message_received(self, message: m.Message) -> None:
        self.link_closed()

    def link_closed(self) -> None:
        if self._open:
            self.close()
            self._on_failure()

    def _request(self, home: bytes, route: m.Route) -> m.Follow:
        head = self._mirror.log.head
        after = max(head, route.passed) if head >= route.told else head
        selectors = [one.selector for one in self._mirror.covered if one.selector.notifications]
        return m.Follow(self._number, home, route.source, selectors, head, after)
