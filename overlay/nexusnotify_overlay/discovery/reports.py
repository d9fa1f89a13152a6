"""Tells the node whom discovery has found, in such a way that two nodes seldom dial each other."""

import asyncio
import random
from collections.abc import Callable

from nexusnotify_overlay.ports import Contact

# Long enough for a newcomer to have dialled those who answered it, and joined through them.
HEAD_START_S = 1.0


class Reports:
    def __init__(self, on_found: Callable[[Contact], None], rng: random.Random) -> None:
        self._on_found = on_found
        self._rng = rng
        self._waiting: dict[Contact, asyncio.TimerHandle] = {}
        self._stopped = False

    def answered(self, node: Contact) -> None:
        """It answered our question, so it is for us to dial."""
        if not self._stopped:
            self._on_found(node)

    def overheard(self, node: Contact) -> None:
        """Everyone else heard it too, and it is probably dialling some of us."""
        if not self._stopped and node not in self._waiting:
            self._waiting[node] = asyncio.get_running_loop().call_later(
                HEAD_START_S * self._rng.uniform(1, 2), self._report, node
            )

    def stop(self) -> None:
        self._stopped = True
        while self._waiting:
            self._waiting.popitem()[1].cancel()

    def _report(self, node: Contact) -> None:
        del self._waiting[node]
        self._on_found(node)
