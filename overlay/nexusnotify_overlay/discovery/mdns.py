"""A node's part in mDNS: it publishes its service, and browses for the others."""

import random
from collections.abc import Callable, Sequence

from zeroconf import Error as ZeroconfError

from nexusnotify_overlay.discovery import records
from nexusnotify_overlay.discovery.allowance import Allowance
from nexusnotify_overlay.discovery.datagram import Card
from nexusnotify_overlay.discovery.interfaces import Interface, Origin
from nexusnotify_overlay.discovery.keys import Key
from nexusnotify_overlay.discovery.reach import as_seen_from_here
from nexusnotify_overlay.discovery.reports import Reports
from nexusnotify_overlay.discovery.responder import Responder, is_ready
from nexusnotify_overlay.discovery.sockets import Sockets, log
from nexusnotify_overlay.ports import Contact
from nexusnotify_overlay.tasks import now

# Every node answers every query, so each waits this long for every node that it knows: a group
# of any size asks about once in this time.
PERIOD_S = 6.0
# The ring merges groups more cheaply, when it is on.
PERIOD_BESIDE_RING_S = 30.0
RETRY_S = 30.0
# A change of load is announced no more often than this.
LOAD_PERIOD_S = 30.0
_MAX_KNOWN = 1024


class Mdns:
    """Call `tend` about once a second. It is quick, and must not be cancelled."""

    def __init__(
        self,
        keys: Sequence[Key],
        card: Callable[[], Card],
        reports: Reports,
        rng: random.Random,
        *,
        period_s: float,
        exposed: bool,
    ) -> None:
        self._keys = keys
        self._card = card
        self._reports = reports
        self._rng = rng
        self._period_s = period_s
        self._exposed = exposed
        self._sockets = Sockets(self._answered, None, exposed=exposed)
        self._responder = Responder(self._overheard)
        self._allowance = Allowance()
        self._interfaces: list[Interface] = []
        self._published = card()
        self._published_at = now()
        self._retry_at = float("inf")
        self._warned = False
        self._known: set[Contact] = set()  # heard since our last query
        self._asked_at = now()
        self._patience = 0.0  # in periods
        self._quick_queries = 0

    async def tick(self) -> None:
        await self._sockets.refresh()
        interfaces = [one for one in self._sockets.interfaces if is_ready(one)]
        card = self._card()
        if self._responder.broken:
            self._retry_at = min(self._retry_at, self._published_at + RETRY_S)
        if interfaces != self._interfaces or now() > self._retry_at:
            await self._publish(interfaces, card)
        elif card.node != self._published.node or (
            card != self._published and now() - self._published_at > LOAD_PERIOD_S
        ):
            self._published, self._published_at = card, now()
            await self._responder.update(records.service(card, self._keys, exposed=self._exposed))
        group = 1 + len({node.id for node in self._known})
        if self._quick_queries or now() - self._asked_at > self._patience * self._period_s * group:
            self._ask()

    async def close(self) -> None:
        await self._sockets.close()
        await self._responder.close()

    async def _publish(self, interfaces: list[Interface], card: Card) -> None:
        self._interfaces, self._retry_at = interfaces, float("inf")
        self._published, self._published_at = card, now()
        self._quick_queries = 2
        service = records.service(card, self._keys, exposed=self._exposed)
        try:
            await self._responder.open(interfaces, service)
        except (OSError, RuntimeError, ZeroconfError) as error:
            await self._responder.close()
            self._retry_at = now() + RETRY_S
            if not self._warned:
                log.warning("cannot announce this node by mDNS, and will keep trying: %s", error)
            self._warned = True

    def _ask(self) -> None:
        self._quick_queries = max(0, self._quick_queries - 1)
        self._asked_at, self._patience = now(), self._rng.uniform(0.2, 1.8)
        self._known.clear()
        self._sockets.ask_mdns(records.query(self._rng.getrandbits(16)))

    def _answered(self, packet: bytes, origin: Origin) -> None:
        if self._allowance.admits(origin.address, now()):
            for node in self._others_in(packet, origin):
                self._note(node)
                self._reports.answered(node)

    def _overheard(self, packet: bytes, origin: Origin) -> None:
        for node in self._others_in(packet, origin):
            if node not in self._known:
                self._note(node)
                self._reports.overheard(node)

    def _others_in(self, packet: bytes, origin: Origin) -> list[Contact]:
        cards = records.cards_in(packet, self._keys)
        nodes = [as_seen_from_here(card.node, origin, self._sockets.interfaces) for card in cards]
        return [node for node in nodes if node.urls and node.id != self._published.node.id]

    def _note(self, node: Contact) -> None:
        if len(self._known) < _MAX_KNOWN:
            self._known.add(node)
