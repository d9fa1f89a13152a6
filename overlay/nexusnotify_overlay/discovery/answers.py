"""The answering side of the expanding ring."""

import asyncio
import random
from collections.abc import Callable, Sequence

from nexusnotify_overlay.discovery import datagram
from nexusnotify_overlay.discovery.allowance import Allowance
from nexusnotify_overlay.discovery.datagram import Card, Datagram, Kind, nonce_of
from nexusnotify_overlay.discovery.interfaces import Origin
from nexusnotify_overlay.discovery.keys import Key
from nexusnotify_overlay.discovery.reach import offered_to
from nexusnotify_overlay.discovery.ring import SPREAD_S
from nexusnotify_overlay.discovery.sockets import Sockets
from nexusnotify_overlay.tasks import now

# The load at which a node waits half as long as the busiest would.
_MIDDLING_LOAD = 20


class Answerer:
    """Answers questions after a short wait, and passes other nodes' probes to `on_probe`."""

    def __init__(
        self,
        keys: Sequence[Key],
        sockets: Sockets,
        rng: random.Random,
        card: Callable[[], Card],
        on_probe: Callable[[Card, Origin], None],
    ) -> None:
        self._keys = keys
        self._sockets = sockets
        self._rng = rng
        self._card = card
        self._on_probe = on_probe
        self._allowance = Allowance()
        # By origin too: of an asker's addresses, we cannot tell which an answer will reach.
        self._waiting: dict[tuple[bytes, Origin], asyncio.TimerHandle] = {}

    def received(self, data: bytes, origin: Origin) -> None:
        heard = datagram.decode(data, self._keys)
        if heard is None or (heard.nonce, origin) in self._waiting:
            return
        if not self._allowance.admits(origin.address, now()):
            return
        if heard.kind == Kind.ENOUGH:
            nonce = nonce_of(heard.nonce)
            for question in [one for one in self._waiting if one[0] == nonce]:
                self._waiting.pop(question).cancel()
        elif heard.kind == Kind.QUESTION:
            load = self._card().load
            turn = (2 * load / (load + _MIDDLING_LOAD) + self._rng.random()) / 3
            self._answer_later(heard, origin, turn)
        elif heard.kind == Kind.PROBE:
            card = heard.card()
            if card and card.node.id != self._card().node.id:
                self._answer_later(heard, origin, self._rng.random())
                self._on_probe(card, origin)

    def stop(self) -> None:
        while self._waiting:
            self._waiting.popitem()[1].cancel()

    def _answer_later(self, question: Datagram, origin: Origin, turn: float) -> None:
        self._waiting[question.nonce, origin] = asyncio.get_running_loop().call_later(
            turn * SPREAD_S, self._answer, question, origin
        )

    def _answer(self, question: Datagram, origin: Origin) -> None:
        del self._waiting[question.nonce, origin]
        card = self._card()
        card = Card(offered_to(card.node, origin, self._sockets.interfaces), card.load)
        room = min(question.size, datagram.QUESTION_BYTES)
        if data := datagram.encode(Kind.ANSWER, question.key, question.nonce, card, room):
            self._sockets.reply(data, origin)
