"""Typed requests to peers, and how long it is worth waiting for one."""

import statistics
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from nexusnotify_overlay.messages import Answer, Find, Request, decode_answer, encode
from nexusnotify_overlay.ports import Contact, MalformedError, Network, UnreachableError
from nexusnotify_overlay.tasks import Tasks, now, result_within

A = TypeVar("A", bound=Answer)

MIN_PATIENCE_S = 0.25
MAX_PATIENCE_S = 2.0
PATIENCE_ROUND_TRIPS = 4


class Calls:
    def __init__(
        self,
        network: Network,
        tasks: Tasks,
        *,
        on_answer: Callable[[Contact], None],
        on_failure: Callable[[Contact, float], None],
    ) -> None:
        """`on_failure` is also given the time at which the failed request was made."""
        self._network = network
        self._tasks = tasks
        self._on_answer = on_answer
        self._on_failure = on_failure
        self._round_trips_s: deque[float] = deque(maxlen=9)
        self._stragglers: dict[bytes, None] = {}
        self.patience_s = MIN_PATIENCE_S
        self.requests = 0

    async def ask(
        self, peer: Contact, request: Request, expected: type[A], *, passing: bool = False
    ) -> A | None:
        """The peer's answer, or None if it is unreachable, closing or talking nonsense."""
        self.requests += 1
        asked_at = now()
        answer = None
        with suppress(UnreachableError, MalformedError):
            payload = await self._network.request(peer, encode(request), passing=passing)
            answer = decode_answer(payload)
        if not isinstance(answer, expected):
            self._on_failure(peer, asked_at)
            return None
        if isinstance(request, Find):  # the one request whose cost does not vary
            self._measure(now() - asked_at)
        self._on_answer(peer)
        return answer

    async def ask_briefly(self, peer: Contact, request: Request, expected: type[A]) -> A | None:
        """Like `ask`, but None for a straggler, whose request runs on to settle if it lives."""
        if peer.id in self._stragglers:
            return None
        call = self._tasks.spawn(self.ask(peer, request, expected, passing=True))
        answer = await result_within(call, self.patience_s)
        if not call.done():
            self._stragglers[peer.id] = None
            call.add_done_callback(lambda _: self._stragglers.pop(peer.id, None))
        return answer

    async def tell(self, peer: Contact, request: Request) -> None:
        """Send a request whose fate does not matter."""
        self.requests += 1
        with suppress(UnreachableError, MalformedError):
            await self._network.request(peer, encode(request))

    async def greet(self, url: str) -> Contact | None:
        with suppress(UnreachableError):
            return await self._network.greet(url)
        return None

    def _measure(self, round_trip_s: float) -> None:
        self._round_trips_s.append(round_trip_s)
        usual_s = PATIENCE_ROUND_TRIPS * statistics.median(self._round_trips_s)
        self.patience_s = min(max(usual_s, MIN_PATIENCE_S), MAX_PATIENCE_S)
