"""Keeps each of this node's claims on the replicas of its name, as membership changes."""

import asyncio
import itertools
import random
from typing import Protocol

from nexusnotify_overlay.backlog import release_if_empty, take_batch
from nexusnotify_overlay.lease import RENEWALS_PER_LEASE, Claim, Lease
from nexusnotify_overlay.limits import BATCH_ITEMS
from nexusnotify_overlay.membership import Membership
from nexusnotify_overlay.messages import News, Sync, Synced
from nexusnotify_overlay.ports import Contact
from nexusnotify_overlay.regions import ANY_AGE, Regions
from nexusnotify_overlay.settlement import Settlement, confirmed_revision
from nexusnotify_overlay.tasks import Signal, Tasks, now

MAX_SURVEYS = 4
# A claim that is in place hears of new nodes from its replicas. A new one has only the survey.
SURVEY_TRUSTED_S = 30.0
RESURVEY_EVERY_S = 600.0


class Client(Protocol):
    def sync_locally(self, sync: Sync) -> Synced: ...

    def take_news(self, lease: Lease, news: list[News]) -> None: ...

    def released(self, claim: Claim, lease: Lease) -> None:
        """The claim has moved on from this replica."""


class Placement:
    def __init__(
        self,
        me: Contact,
        membership: Membership,
        tasks: Tasks,
        rng: random.Random,
        lease_s: float,
        client: Client,
    ) -> None:
        self._me = me
        self._membership = membership
        self._tasks = tasks
        self._rng = rng
        self._lease_s = lease_s
        self._client = client
        self.regions = Regions(me, membership, self._replicas_changed)
        self.settlement = Settlement()
        self.leases: dict[bytes, Lease] = {}
        self._lease_tasks: dict[bytes, asyncio.Future[None]] = {}
        self._sessions = itertools.count(1)
        # When each replica's lease broke. Until that lapses, it may hold what it should not.
        self._broken_at: dict[bytes, float] = {}
        self._claims: dict[Claim, None] = {}
        self._new: dict[Claim, None] = {}
        self._to_check: list[Claim] = []
        self._check_due = False
        self._to_review: list[Claim] = []
        # Claims with the same replicas share one tuple of them.
        self._teams: dict[tuple[Lease, ...], tuple[Lease, ...]] = {}
        self._unsurveyed: dict[Claim, None] = {}
        self._surveyors = 0
        self._wake = Signal()

    def start(self) -> None:
        self._tasks.spawn(self._assign_claims())
        self._tasks.spawn(self._resurvey())

    def place(self, claim: Claim) -> None:
        """Send a claim to its replicas, again if it has been sent before."""
        claim.revision += 1
        if claim.replicas:
            for lease in claim.replicas:
                lease.place(claim)
        else:
            self._claims[claim] = self._new[claim] = None
            self._wake.set()

    def withdraw(self, claim: Claim) -> None:
        del self._claims[claim]
        for lease in claim.replicas + claim.former:
            lease.withdraw(claim, moved=False)
        claim.replicas = claim.former = ()
        self.settlement.settle(claim, claim.revision)

    def node_alive(self, peer: Contact) -> None:
        self.regions.add(peer)
        if peer.id in self._broken_at and peer.id not in self.leases:
            self._lease_with(peer)  # even an empty one, to clear what the last one left

    def node_lost(self, node_id: bytes) -> None:
        self.regions.remove(node_id)
        if node_id in self.leases:
            self._lease_tasks[node_id].cancel()
            self._break(node_id)

    # What leases need.

    @property
    def patience_s(self) -> float:
        return self._membership.calls.patience_s

    @property
    def all_assigned(self) -> bool:
        return not (self._check_due or self._to_check or self._surveyors)

    async def exchange(self, peer: Contact, sync: Sync) -> Synced | None:
        if peer.id == self._me.id:
            return self._client.sync_locally(sync)
        return await self._membership.calls.ask(peer, sync, Synced)

    def answered(self, lease: Lease, news: list[News], confirmed: list[Claim]) -> None:
        self._membership.consider(lease.neighbours)
        self._client.take_news(lease, news)
        for claim in confirmed:
            self._review(claim)

    def fell_behind(self) -> None:
        self._to_review = self.settlement.awaited()
        self._wake.set()

    # Leases.

    def _lease_with(self, peer: Contact) -> Lease:
        lease = self.leases.get(peer.id)
        if lease is None:
            lease = Lease(peer, next(self._sessions), self._lease_s, self._rng, self)
            self.leases[peer.id] = lease
            self._lease_tasks[peer.id] = self._tasks.spawn(self._hold(lease))
        return lease

    async def _hold(self, lease: Lease) -> None:
        peer = lease.peer
        broken_at = self._broken_at.pop(peer.id, ANY_AGE)
        finished = await lease.run()
        if self.leases.get(peer.id) is not lease:
            return
        if finished:
            self._drop_lease(peer.id)
        elif now() - broken_at < self._lease_s / RENEWALS_PER_LEASE and peer.id != self._me.id:
            self._membership.lose(peer)  # out of step again so soon: back off
        else:
            self._break(peer.id)
            self._lease_with(peer)

    def _drop_lease(self, node_id: bytes) -> None:
        del self.leases[node_id], self._lease_tasks[node_id]
        self._teams.clear()

    def _break(self, node_id: bytes) -> None:
        self._drop_lease(node_id)
        lapsed = now() - 2 * self._lease_s
        self._broken_at = {other: at for other, at in self._broken_at.items() if at > lapsed}
        self._broken_at[node_id] = now()
        self._replicas_changed()

    # Assigning claims to leases, a batch in each turn of the loop.

    def _replicas_changed(self) -> None:
        self._check_due = True
        self._wake.set()

    async def _assign_claims(self) -> None:
        while await self._wake.wait():
            while self._new or self._to_check or self._check_due or self._to_review:
                for claim in self._to_review[-BATCH_ITEMS:]:
                    self._review(claim)
                del self._to_review[-BATCH_ITEMS:]
                if self._check_due and not self._to_check:
                    self._check_due = False
                    self._to_check = list(self._claims)
                batch = take_batch(self._new) + self._to_check[-BATCH_ITEMS:]
                del self._to_check[-BATCH_ITEMS:]
                trusted_since = now() - SURVEY_TRUSTED_S
                for claim in batch:
                    if not self._assign_if_known(claim, trusted_since):
                        self._unsurveyed[claim] = None
                while self._surveyors < min(MAX_SURVEYS, len(self._unsurveyed)):
                    self._surveyors += 1
                    self._tasks.spawn(self._survey())
                await asyncio.sleep(0)
            self._clear_leftovers()

    async def _survey(self) -> None:
        for count in itertools.count(1):
            if not self._unsurveyed:
                break
            claim, _ = self._unsurveyed.popitem()  # newest first: somebody is waiting for it
            if not self._assign_if_known(claim, now() - SURVEY_TRUSTED_S):
                replicas = await self.regions.survey(claim.key)
                if claim in self._claims:
                    self._assign(claim, replicas)
            elif count % BATCH_ITEMS == 0:
                await asyncio.sleep(0)
        release_if_empty(self._unsurveyed)
        self._surveyors -= 1
        self._clear_leftovers()

    async def _resurvey(self) -> None:
        while True:
            await asyncio.sleep(RESURVEY_EVERY_S * self._rng.uniform(0.7, 1.0))
            self.regions.forget()

    def _clear_leftovers(self) -> None:
        if self.all_assigned:
            for lease in self.leases.values():
                if lease.has_leftovers:
                    lease.wake.set()

    def _assign_if_known(self, claim: Claim, trusted_since: float) -> bool:
        if claim not in self._claims:
            return True
        replicas = self.regions.replicas(claim.key, ANY_AGE if claim.replicas else trusted_since)
        if replicas is not None:
            self._assign(claim, replicas)
        return replicas is not None

    def _assign(self, claim: Claim, replicas: list[Contact]) -> None:
        leases = tuple([self._lease_with(peer) for peer in replicas])
        if leases == claim.replicas:
            return
        before, claim.replicas = claim.replicas, self._teams.setdefault(leases, leases)
        for lease in leases:
            if lease not in before:
                lease.place(claim)
        if before:
            claim.former = tuple([old for old in claim.former + before if old not in leases])
            self._review(claim)

    def _review(self, claim: Claim) -> None:
        revision = confirmed_revision(claim)
        if revision <= 0:
            return
        former, claim.former = claim.former, ()
        for lease in former:
            lease.withdraw(claim, moved=True)
            self._client.released(claim, lease)
        self.settlement.settle(claim, revision)
