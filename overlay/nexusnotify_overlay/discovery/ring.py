"""The asking side of the expanding ring, for clients and nodes alike."""

import asyncio
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from nexusnotify_overlay.discovery import datagram
from nexusnotify_overlay.discovery.allowance import Allowance
from nexusnotify_overlay.discovery.datagram import NONCE_BYTES, Card, Kind, nonce_of
from nexusnotify_overlay.discovery.interfaces import Origin
from nexusnotify_overlay.discovery.keys import Key
from nexusnotify_overlay.discovery.reach import as_seen_from_here
from nexusnotify_overlay.discovery.sockets import THIS_HOST, Sockets
from nexusnotify_overlay.tasks import Signal, now

# Nodes spread their answers over this long, the least loaded first.
SPREAD_S = 0.03
ENOUGH_ANSWERS = 6
THIS_HOST_WAIT_S = 0.05
RING_WAIT_S = 0.25
ALL_RINGS_S = 1.25
_OPEN_QUESTIONS = 16


def rings(max_ttl: int) -> list[int]:
    """This host, then TTL 1, 2, 4 and so on, ending at `max_ttl`."""
    limit = min(max_ttl, 255)
    doubled = [2**power for power in range(8) if 2**power < limit]
    return [THIS_HOST, *doubled, limit] if limit > 0 else [THIS_HOST]


@dataclass
class _Question:
    ring: int
    token: bytes
    answered_by: set[bytes] = field(default_factory=set)


class Asker:
    """`on_answer` gets the ring and the card. A node gives `card`, and so announces itself."""

    def __init__(
        self,
        keys: Sequence[Key],
        sockets: Sockets,
        rng: random.Random,
        on_answer: Callable[[int, Card], None],
        card: Callable[[], Card] | None = None,
    ) -> None:
        self._keys = keys
        self._sockets = sockets
        self._rng = rng
        self._on_answer = on_answer
        self._card = card
        self._questions: dict[bytes, _Question] = {}
        self._allowance = Allowance()
        self._answered = Signal()

    async def search(self, max_ttl: int) -> bool:
        """Ask ring after ring until one answers, and say if one did."""
        self._answered = Signal()
        # Each ring makes up for a datagram lost in the one before. The last is asked twice.
        plan = rings(max_ttl)
        plan.append(plan[-1])
        wait_s = min(RING_WAIT_S, ALL_RINGS_S / (len(plan) - 1))
        for step, ring in enumerate(plan):
            self.ask(ring)
            if await self._answered.wait(wait_s if step else THIS_HOST_WAIT_S):
                await asyncio.sleep(SPREAD_S)
                return True
        return False

    def ask(self, ring: int) -> None:
        token = self._rng.randbytes(NONCE_BYTES)
        nonce = nonce_of(token)
        self._questions[nonce] = _Question(ring, token)
        if len(self._questions) > _OPEN_QUESTIONS:
            del self._questions[next(iter(self._questions))]
        kind, card = (Kind.PROBE, self._card()) if self._card else (Kind.QUESTION, None)
        for key in self._keys:
            if data := datagram.encode(kind, key, nonce, card):
                self._sockets.ask_ring(data, ring)

    def received(self, data: bytes, origin: Origin) -> None:
        answer = datagram.decode(data, self._keys)
        if answer is None or answer.kind != Kind.ANSWER:
            return
        question = self._questions.get(answer.nonce)
        if question is None or not self._allowance.admits(origin.address, now()):
            return
        if (card := answer.card()) is None:
            return
        node = as_seen_from_here(card.node, origin, self._sockets.interfaces)
        if not node.urls:
            return
        if node.id not in question.answered_by:
            question.answered_by.add(node.id)
            if len(question.answered_by) == ENOUGH_ANSWERS:
                for key in self._keys:
                    enough = datagram.encode(Kind.ENOUGH, key, question.token)
                    self._sockets.ask_ring(enough, question.ring)
        self._answered.set()
        self._on_answer(question.ring, Card(node, card.load))
