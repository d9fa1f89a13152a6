"""Who is alive: joining, keeping the routing table true, and looking up keys."""

import asyncio
import random
from collections.abc import Iterable, Sequence
from typing import Protocol

from nexusnotify_overlay.calls import Calls
from nexusnotify_overlay.ids import NEIGHBOURS
from nexusnotify_overlay.lookup import Lookup
from nexusnotify_overlay.messages import Find, Found
from nexusnotify_overlay.ports import Contact, Network
from nexusnotify_overlay.redial import Redial
from nexusnotify_overlay.routing import Peer, Table
from nexusnotify_overlay.tasks import Signal, Tasks, now

JOIN_WAIT_S = 2.0
# Often enough that links to neighbours are never idle, so the host reports their failure.
CHECK_EVERY_S = 10.0
GOSSIP_DELAY_S = 0.3
REFILL_DELAY_S = 2.0
FAR_BUCKET_NODES = 3
MAX_MEETINGS = 256


class Observer(Protocol):
    def node_alive(self, peer: Contact) -> None:
        """Called on every sign of life from a node that is not lost."""

    def node_lost(self, node_id: bytes) -> None: ...

    def neighbours_changed(self) -> None: ...

    def lacks(self, node_id: bytes) -> bool:
        """Whether this node, if it is alive, could be a replica that has been overlooked."""


class Membership:
    """A node is believed alive on first-hand evidence only, never on another's word."""

    def __init__(
        self, me: Contact, network: Network, tasks: Tasks, rng: random.Random, observer: Observer
    ) -> None:
        self._me = me
        self._tasks = tasks
        self._rng = rng
        self._observer = observer
        self.table = Table(me)
        self.calls = Calls(network, tasks, on_answer=self.heard, on_failure=self._failed)
        self.redial = Redial(me, self.calls, tasks, rng, join=self._join, recover=self._recover)
        self.neighbours: list[Contact] = []
        self.neighbours_version = 0
        self.lookups = 0
        self._meeting: dict[bytes, None] = {}
        self._joining = asyncio.Lock()
        self._gossip_due = Signal()
        self._refill_due = Signal()

    @property
    def knows_everyone(self) -> bool:
        """With room left in the neighbourhood, the table holds the whole cluster."""
        return len(self.neighbours) < NEIGHBOURS

    async def start(self, seeds: Sequence[str]) -> None:
        for chore in (self._check, self._gossip, self._refill):
            self._tasks.spawn(chore())
        for url in seeds:
            self.redial.keep_seed(url)
        if seeds:
            await self.redial.settled.wait(JOIN_WAIT_S)

    def heard(self, peer: Contact) -> None:
        # A lost node must answer a request of ours to return: the cut may be one-way.
        if not peer.urls or peer.id == self._me.id or self.redial.hurry(peer.id):
            return
        if known := self.table.get(peer.id):
            known.heard_at = now()
        else:
            self.table.add_contact(Peer(peer, now()))
            self._update_neighbours()
        self._observer.node_alive(peer)

    def readdress(self, peer: Contact) -> None:
        """Take a node's own word for its addresses, which change with its interfaces."""
        known = self.table.get(peer.id)
        if known and peer.urls and known.contact != peer:
            known.contact = peer
            self._update_neighbours()

    async def introduce(self, peer: Contact) -> bool:
        # A lost node is brought back by its own redialling, which knows if it has been flapping.
        return bool(peer.urls) and not self.redial.hurry(peer.id) and await self._join(peer)

    def lose(self, peer: Contact) -> None:
        if not peer.urls or peer.id in self.redial.lost:
            return
        self.redial.lose(peer)
        self.table.remove_contact(Peer(peer))
        self._update_neighbours()
        self._refill_due.set()
        self._observer.node_lost(peer.id)

    def consider(self, hearsay: Iterable[Contact]) -> None:
        """Contact those of these nodes that matter here and are not yet known."""
        for peer in hearsay:
            if not peer.urls or peer.id == self._me.id or self.redial.hurry(peer.id):
                continue
            if self.table.would_be_neighbour(peer.id) or self._observer.lacks(peer.id):
                self._meet(peer)

    def answer(self, sender: Contact, find: Find) -> Found:
        self.consider(find.introductions)
        near = self.table.nearest(int.from_bytes(find.target), NEIGHBOURS + 1)
        return Found([peer.contact for peer in near if peer.id != sender.id][:NEIGHBOURS])

    async def look_up(
        self, key: int, width: int = NEIGHBOURS, via: Sequence[Contact] = ()
    ) -> tuple[list[Contact], int]:
        """The live nodes nearest to `key`, and the distance within which that is all of them."""
        self.lookups += 1
        lookup = Lookup(self._me, key, width, self._ask_nearest)
        found = await lookup.run(via or [peer.contact for peer in self.table.nearest(key)])
        return [peer for peer in found if peer.id not in self.redial.lost], lookup.radius

    async def _ask_nearest(self, peer: Contact, target: bytes) -> list[Contact] | None:
        if self.redial.hurry(peer.id):
            return None
        found = await self.calls.ask_briefly(peer, Find(target), Found)
        return found.contacts if found else None

    def _failed(self, peer: Contact, asked_at: float) -> None:
        if not self.redial.returned_after(peer.id, asked_at):
            self.lose(peer)

    def _update_neighbours(self) -> None:
        neighbours = [peer.contact for peer in self.table.neighbours]
        if neighbours != self.neighbours:
            self.neighbours = neighbours
            self.neighbours_version += 1
            self._observer.neighbours_changed()

    async def _join(self, entry: Contact) -> bool:
        found = await self.calls.ask(entry, Find(self._me.id), Found)
        if found is None:
            return False
        # Discovery offers every node as an entry at once, and one exploration serves for most.
        async with self._joining:
            if all(self.table.get(peer.id) for peer in found.contacts):
                self._gossip_due.set()
            else:
                await self._explore(found.contacts)
        return True

    async def _explore(self, entries: Sequence[Contact]) -> None:
        # From their side only: our own table would lead back to the nodes that we know.
        if entries:
            await self.look_up(int.from_bytes(self._me.id), via=entries)
        await self._fill_far_buckets()
        self._gossip_due.set()

    async def _recover(self, peer: Contact) -> bool:
        found = await self.calls.ask(peer, Find(self._me.id), Found)
        if found is None:
            return False
        self.redial.forgive(peer.id)
        self.heard(peer)
        if peer in self.neighbours:
            self.consider(found.contacts)
            self._gossip_due.set()
            self._refill_due.set()
        else:
            await self._explore(found.contacts)
        return True

    async def _fill_far_buckets(self) -> None:
        """Without a contact in each far bucket, lookups end in the wrong part of the id space."""
        keys = [
            int.from_bytes(self._me.id) ^ self._rng.randrange(1 << (bits - 1), 1 << bits)
            for bits in self.table.thin_distances(FAR_BUCKET_NODES)
        ]
        await asyncio.gather(*(self.look_up(key, FAR_BUCKET_NODES) for key in keys))

    def _meet(self, peer: Contact) -> None:
        if peer.id not in self._meeting and len(self._meeting) < MAX_MEETINGS:
            self._meeting[peer.id] = None
            meeting = self._tasks.spawn(self._compare_neighbours(peer, []))
            meeting.add_done_callback(lambda _: self._meeting.pop(peer.id))

    async def _compare_neighbours(self, peer: Contact, introductions: list[Contact]) -> None:
        was_neighbour = peer in self.neighbours
        if found := await self.calls.ask(peer, Find(self._me.id, introductions), Found):
            self.consider(found.contacts)
            if not was_neighbour and peer in self.neighbours:
                self._gossip_due.set()

    async def _check(self) -> None:
        """Ask after every quiet neighbour, and after the quietest node beyond them."""
        while True:
            await asyncio.sleep(CHECK_EVERY_S * self._rng.uniform(0.7, 1.0))
            quiet_since = now() - CHECK_EVERY_S / 2
            others = [p for p in self.table.members.values() if p not in self.table.neighbours]
            others.sort(key=lambda peer: peer.heard_at)
            for peer in self.table.neighbours + others[:1]:
                if peer.heard_at < quiet_since:
                    self._meet(peer.contact)

    async def _gossip(self) -> None:
        """Introduce the neighbours to each other when this node has found new ones.

        Nodes that join at the same time, or sit across a healed cut, meet in this way.
        """
        told_version = 0
        while await self._gossip_due.wait():
            await asyncio.sleep(GOSSIP_DELAY_S * self._rng.uniform(0.7, 1.0))
            self._gossip_due.is_set = False
            if told_version != self.neighbours_version:
                told_version = self.neighbours_version
                for peer in self.neighbours:
                    self._tasks.spawn(self._compare_neighbours(peer, self.neighbours))

    async def _refill(self) -> None:
        while await self._refill_due.wait():
            await asyncio.sleep(REFILL_DELAY_S * self._rng.uniform(0.7, 1.0))
            await self._fill_far_buckets()
