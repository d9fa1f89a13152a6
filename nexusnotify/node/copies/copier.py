"""Chooses the nodes that keep copies of this node's journal, and says how far all have it."""

import contextlib
from collections.abc import Callable

from nexusnotify.log.disk.store import Store
from nexusnotify.node.cluster.peers import Peers
from nexusnotify.node.copies.shipment import Shipment
from nexusnotify.tasks import Tasks, now
from nexusnotify.transport.channel import Channel
from nexusnotify.wire import messages as m
from nexusnotify_overlay.ports import Contact, UnreachableError
from nexusnotify_overlay.register import AdvertisementRegister

_SHUN_S = 2.0
_PATIENCE_S = 8.0  # for a node to start, or to start again


class Copier:
    """The holders are the nodes with disks whose ids come next, which spreads the copies evenly."""

    def __init__(
        self,
        store: Store,
        peers: Peers,
        register: AdvertisementRegister,
        begins_at: float,
        on_confirmed: Callable[[int], None],
    ) -> None:
        self.tasks = Tasks()
        self._store, self._peers, self._register = store, peers, register
        self._begins_at, self._on_confirmed = begins_at, on_confirmed
        self._shipments: dict[int, Shipment] = {}
        self._shunned: dict[bytes, float] = {}
        self._enough_at = now()
        self._was_complete = self._is_complete

    @property
    def holders(self) -> list[Contact]:
        return [one.holder for one in self._shipments.values() if one.is_taken]

    def shortfall(self) -> str:
        """Why nothing can be confirmed, once that has lasted."""
        disks, copies = 1 + len(self.holders), self._store.copies
        if disks >= copies or now() < self._enough_at + _PATIENCE_S:
            return self._store.trouble
        return (
            f"copies is {copies}, but only {disks} of the nodes that can be reached can store it, "
            "so nothing is confirmed (start another node with a disk, or lower copies)"
        )

    def linked(self, peer: Contact, channel: Channel) -> None:
        journal, store = m.journal_id(peer.id), self._store
        if m.is_on_disk(journal):
            is_spare = self._is_complete and journal not in self._shipments
            channel.send(m.Serving(store.segments.synced, store.is_copy, is_spare))

    def stored(self) -> None:
        """The journal's files have changed."""
        for shipment in self._shipments.values():
            shipment.due.notify()
        self._progressed()

    def tick(self) -> None:
        wanted, own = self._store.copies - 1, m.journal_id(self._peers.me.id)
        if len(self.holders) >= wanted:
            self._enough_at = now()
        if len(self._shipments) >= wanted or now() < self._begins_at or self.tasks.closed:
            return
        self._shunned = {one: until for one, until in self._shunned.items() if until > now()}
        ranked = sorted(
            self._register.peers(), key=lambda one: (m.journal_id(one.id) - own) % 2**56
        )
        for peer in ranked:
            journal = m.journal_id(peer.id)
            is_able = m.is_on_disk(journal) and journal != own and peer.id not in self._shunned
            if is_able and journal not in self._shipments and len(self._shipments) < wanted:
                shipment = Shipment(self._store, self._peers, peer, self._progressed)
                self._shipments[journal] = shipment
                self.tasks.spawn(self._ship(journal, shipment))

    @property
    def _is_complete(self) -> bool:
        return sum(one.is_complete for one in self._shipments.values()) >= self._store.copies - 1

    async def _ship(self, journal: int, shipment: Shipment) -> None:
        with contextlib.suppress(UnreachableError, OSError):
            await shipment.run()
        del self._shipments[journal]
        self._shunned[shipment.holder.id] = now() + _SHUN_S
        self._was_complete = False
        self.tick()

    def _progressed(self) -> None:
        positions = [one.position for one in self._shipments.values()]
        if len(positions) >= self._store.copies - 1:
            self._on_confirmed(min([self._store.segments.synced, *positions]))
        if self._is_complete and not self._was_complete:
            self._was_complete = True
            for session in self._peers.sessions:
                self.linked(session.peer, session.channel)
