"""Seeds and lost peers are dialled for ever: nothing else would merge a healed partition."""

import asyncio
import itertools
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from nexusnotify_overlay.calls import Calls
from nexusnotify_overlay.ports import Contact
from nexusnotify_overlay.tasks import Signal, Tasks, now

MAX_LOST = 64
MAX_ADDED_SEEDS = 64
FIRST_DELAY_S = 0.05
MAX_DELAY_S = 1.0
# The n-th most recently lost peer rests n times this, so all 64 cost about two attempts a second.
REST_S = 2.0
SEED_RECHECK_S = 300.0
# A peer lost again this soon after its return is flapping, and is left out for longer each time.
FLAP_WINDOW_S = 30.0
MAX_FLAP_DELAY_S = 4.0


@dataclass
class _Target:
    task: asyncio.Future[None] = field(init=False)
    hurry: Signal = field(default_factory=Signal)
    # For a seed: the node last found there, and whether the first attempt is over.
    node_id: bytes = b""
    tried: bool = False
    # For a lost peer: how long it is left out before the first attempt.
    penalty_s: float = FIRST_DELAY_S
    # And, for operators, who it is and when it was lost.
    loss: tuple[Contact, float] | None = None


class Redial:
    def __init__(
        self,
        me: Contact,
        calls: Calls,
        tasks: Tasks,
        rng: random.Random,
        *,
        join: Callable[[Contact], Awaitable[bool]],
        recover: Callable[[Contact], Awaitable[bool]],
    ) -> None:
        """`join` contacts a stranger and `recover` a lost peer. Both say if it answered."""
        self._me = me
        self._calls = calls
        self._tasks = tasks
        self._rng = rng
        self._join = join
        self._recover = recover
        self._seeds: dict[str, _Target] = {}
        self._added_seeds: list[str] = []
        self.lost: dict[bytes, _Target] = {}
        self._returns: dict[bytes, tuple[float, float]] = {}  # when, and after what penalty
        # Set when a seed has let this node join, or every seed has been tried.
        self.settled = Signal()

    def keep_seed(self, url: str) -> None:
        if url not in self._seeds:
            seed = self._seeds[url] = _Target()
            seed.task = self._tasks.spawn(self._dial_seed(url, seed))

    def add_seed(self, url: str) -> None:
        """Like `keep_seed`, but only the most recent such seeds are kept."""
        if url in self._seeds:
            return
        self.keep_seed(url)
        self._added_seeds.append(url)
        if len(self._added_seeds) > MAX_ADDED_SEEDS:
            self._seeds.pop(self._added_seeds.pop(0)).task.cancel()

    def lose(self, peer: Contact) -> None:
        target = self.lost[peer.id] = _Target(loss=(peer, now()))
        if peer.id in self._returns:
            returned_at, penalty_s = self._returns.pop(peer.id)
            if now() - returned_at < FLAP_WINDOW_S:
                target.penalty_s = min(4 * penalty_s, MAX_FLAP_DELAY_S)
        target.task = self._tasks.spawn(self._dial_lost(peer, target))
        if len(self.lost) > MAX_LOST:
            self.lost.pop(next(iter(self.lost))).task.cancel()
        for seed in self._seeds.values():
            if seed.node_id == peer.id:
                seed.hurry.set()

    def forgive(self, node_id: bytes) -> None:
        """Called by `recover` when the peer has answered."""
        self._returns[node_id] = now(), self.lost.pop(node_id).penalty_s
        if len(self._returns) > MAX_LOST:
            del self._returns[next(iter(self._returns))]

    def returned_after(self, node_id: bytes, moment: float) -> bool:
        return node_id in self._returns and self._returns[node_id][0] > moment

    def hurry(self, node_id: bytes) -> bool:
        """If the node is lost, cut its rest short (never its back-off) and return True."""
        if target := self.lost.get(node_id):
            target.hurry.set()
        return target is not None

    async def _dial_seed(self, url: str, seed: _Target) -> None:
        delay_s = FIRST_DELAY_S
        while True:
            found = await self._calls.greet(url)
            is_me = found is not None and found.id == self._me.id
            joined = False
            if found and found.urls and not is_me and not self.hurry(found.id):
                seed.node_id = found.id
                joined = await self._join(found)
            seed.tried = True
            if joined or all(other.tried for other in self._seeds.values()):
                self.settled.set()
            if joined or is_me:
                await seed.hurry.wait(self._jittered(SEED_RECHECK_S))
                delay_s = FIRST_DELAY_S
            await asyncio.sleep(self._jittered(delay_s))
            delay_s = min(2 * delay_s, MAX_DELAY_S)

    async def _dial_lost(self, peer: Contact, target: _Target) -> None:
        delay_s = target.penalty_s
        successor_id = self._me.id
        for url in itertools.cycle(peer.urls):
            await asyncio.sleep(self._jittered(delay_s))
            if await self._recover(peer):
                return
            # A restarted node has the old address and a new id, and may have no seeds.
            found = await self._calls.greet(url)
            if found and found.id == peer.id:
                if await self._recover(peer):
                    return
            elif found and found.urls:
                if found.id not in (successor_id, self._me.id) and not self.hurry(found.id):
                    successor_id = found.id
                    await self._join(found)
                if self.lost.get(peer.id) is not target:
                    return  # the successor was lost too, and took the last place
                if all(address in found.urls for address in peer.urls):
                    del self.lost[peer.id]
                    return
            if delay_s >= MAX_DELAY_S:
                lost_since = len(self.lost) - 1 - list(self.lost).index(peer.id)
                await target.hurry.wait(self._jittered(REST_S * lost_since))
            delay_s = min(2 * delay_s, MAX_DELAY_S)

    def _jittered(self, delay_s: float) -> float:
        return delay_s * self._rng.uniform(0.7, 1.0)
