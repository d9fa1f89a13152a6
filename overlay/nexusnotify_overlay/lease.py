"""This node's claims at one replica, and the conversation that keeps them there."""

import asyncio
import itertools
import random
from enum import IntEnum
from typing import Protocol

from nexusnotify_overlay.backlog import release_if_empty
from nexusnotify_overlay.ids import fingerprint, key_of
from nexusnotify_overlay.limits import BATCH_BYTES, BATCH_ITEMS, weight
from nexusnotify_overlay.messages import News, Sync, Synced
from nexusnotify_overlay.ports import Contact
from nexusnotify_overlay.tasks import Signal, now

RENEWALS_PER_LEASE = 3
SILENT_AFTER_PATIENCES = 4

# The states of a claim at a replica, before it is the revision that the replica has confirmed.
UNSENT = -1
SENT = 0


class Lateness(IntEnum):
    PROMPT = 0
    LATE = 1
    SILENT = 2


class Claim:
    """A record or a watch of this node's, which belongs on the replicas of its name."""

    __slots__ = ("former", "key", "name", "replicas", "revision", "settled")

    def __init__(self, name: str) -> None:
        self.name = name
        self.key = key_of(name)
        self.revision = 0  # counts the times that it was to be sent
        self.settled = 0  # the last revision that its reachable replicas confirmed
        self.replicas: tuple[Lease, ...] = ()
        self.former: tuple[Lease, ...] = ()  # kept until the present replicas have it


class OwnRecord(Claim):
    __slots__ = ("value", "version", "watchers")

    def __init__(self, name: str, value: bytes, version: int) -> None:
        super().__init__(name)
        self.value = value
        self.version = version
        self.watchers: dict[bytes, Contact] = {}


class Holder(Protocol):
    """What a lease needs from, and reports to, the placement of all claims."""

    @property
    def patience_s(self) -> float: ...

    @property
    def all_assigned(self) -> bool:
        """Whether each lease has been given every claim that belongs on it."""

    async def exchange(self, peer: Contact, sync: Sync) -> Synced | None: ...

    def answered(self, lease: "Lease", news: list[News], confirmed: list[Claim]) -> None: ...

    def fell_behind(self) -> None: ...


class Lease:
    """One session with one replica, with one request in flight. After any failure it is over."""

    def __init__(
        self, peer: Contact, session: int, lease_s: float, rng: random.Random, holder: Holder
    ) -> None:
        self.peer = peer
        self.session = session  # no other lease of this node's has the same
        self.claims: dict[Claim, int] = {}
        self.lateness = Lateness.PROMPT
        self.neighbours: list[Contact] = []  # the replica's, as it last reported them
        self.has_leftovers = False
        self.wake = Signal()
        self._lease_s = lease_s
        self._rng = rng
        self._holder = holder
        self._unsent: dict[Claim, None] = {}
        self._withdrawn: dict[Claim, bool] = {}  # True: it lives on at other replicas
        self._unconfirmed: list[tuple[Claim, int]] = []
        self._records_digest = 0
        self._watches_digest = 0

    def place(self, claim: Claim) -> None:
        self.claims.setdefault(claim, UNSENT)
        self._unsent[claim] = None
        if not self.wake.is_set:
            self.wake.set()

    def withdraw(self, claim: Claim, *, moved: bool) -> None:
        self._unsent.pop(claim, None)
        if self.claims.pop(claim, UNSENT) != UNSENT:
            self._withdrawn[claim] = moved
            self.wake.set()

    def has_sent(self, claim: Claim) -> bool:
        return self.claims.get(claim, UNSENT) != UNSENT

    async def run(self) -> bool:
        """Return True when there is nothing left to hold, or False after a failure."""
        more = False
        neighbours_version = 0
        sequences = itertools.count()
        while True:
            self.wake.is_set = False
            sync = Sync(self.session, next(sequences), self._lease_s)
            if not more:  # collect what we are owed before asking for more
                self._fill(sync)
                release_if_empty(self._unsent)
                release_if_empty(self._withdrawn)
            sync.records_digest = self._records_digest
            sync.watches_digest = self._watches_digest
            sync.complete = not self._unsent and self._holder.all_assigned
            sync.neighbours_version = neighbours_version
            renew_at = now() + self._lease_s / RENEWALS_PER_LEASE * self._rng.uniform(0.8, 1.0)
            synced = await self._exchange(sync)
            if synced is None or not synced.in_step:
                return False
            more, neighbours_version = synced.more, synced.neighbours_version
            self._accept(synced)
            sweep_due = self.has_leftovers and not sync.complete and self._holder.all_assigned
            if more or sweep_due or self._unsent or self._withdrawn:
                await asyncio.sleep(0)  # our own replica answers without suspending
            elif not await self.wake.wait(renew_at - now()) and not (
                self.claims or self.has_leftovers
            ):
                return True

    def _fill(self, sync: Sync) -> None:
        room, room_bytes = BATCH_ITEMS, BATCH_BYTES
        # Withdrawals go first, as a name may have been claimed again since.
        for claim in list(itertools.islice(self._withdrawn, room)):
            moved = self._withdrawn.pop(claim)
            if isinstance(claim, OwnRecord):
                (sync.moved if moved else sync.removed).append(claim.name)
            else:
                sync.unwatched.append(claim.name)
            self._toggle(claim)
            room -= 1
            room_bytes -= weight(claim.name)
            if room_bytes <= 0:
                return
        for claim in list(itertools.islice(self._unsent, room)):
            del self._unsent[claim]
            if isinstance(claim, OwnRecord):
                sync.records.append((claim.name, claim.value, claim.version))
                room_bytes -= len(claim.value)
            else:
                sync.watches.append(claim.name)
            if self.claims[claim] == UNSENT:
                self.claims[claim] = SENT
                self._toggle(claim)
            self._unconfirmed.append((claim, claim.revision))
            room_bytes -= weight(claim.name)
            if room_bytes <= 0:
                return

    def _toggle(self, claim: Claim) -> None:
        if isinstance(claim, OwnRecord):
            self._records_digest ^= fingerprint(claim.key)
        else:
            self._watches_digest ^= fingerprint(claim.key)

    async def _exchange(self, sync: Sync) -> Synced | None:
        call_later, patience_s = asyncio.get_running_loop().call_later, self._holder.patience_s
        late = call_later(patience_s, self._fall_behind, Lateness.LATE)
        silent = call_later(SILENT_AFTER_PATIENCES * patience_s, self._fall_behind, Lateness.SILENT)
        try:
            return await self._holder.exchange(self.peer, sync)
        finally:
            late.cancel()
            silent.cancel()

    def _fall_behind(self, lateness: Lateness) -> None:
        self.lateness = lateness
        self._holder.fell_behind()

    def _accept(self, synced: Synced) -> None:
        self.lateness = Lateness.PROMPT
        self.has_leftovers = synced.has_leftovers
        if synced.neighbours is not None:
            self.neighbours = synced.neighbours
        confirmed = []
        if not synced.more:
            for claim, revision in self._unconfirmed:
                if self.has_sent(claim):
                    self.claims[claim] = revision
                    confirmed.append(claim)
            self._unconfirmed = []
        self._holder.answered(self, synced.news, confirmed)
