"""A node's part in the expanding ring: one search, then slow probes for ever."""

import random
from collections import Counter
from collections.abc import Callable, Sequence

from nexusnotify_overlay.discovery.answers import Answerer
from nexusnotify_overlay.discovery.datagram import Card
from nexusnotify_overlay.discovery.interfaces import Origin
from nexusnotify_overlay.discovery.keys import Key
from nexusnotify_overlay.discovery.reach import as_seen_from_here
from nexusnotify_overlay.discovery.reports import Reports
from nexusnotify_overlay.discovery.ring import Asker, rings
from nexusnotify_overlay.discovery.sockets import THIS_HOST, Sockets
from nexusnotify_overlay.tasks import Signal, now

FIRST_PERIOD_S = 1.0
PERIOD_S = 8.0
# Everyone in range hears a probe, so any node's probe merges two groups. A node that has heard
# this many in a period keeps quiet, which holds the traffic level as the cluster grows.
ENOUGH_PROBES = 2
# But not for ever: it may be the only one in range of some other group.
LONGEST_QUIET_S = 120.0


class Prober:
    def __init__(
        self,
        keys: Sequence[Key],
        card: Callable[[], Card],
        reports: Reports,
        rng: random.Random,
        *,
        max_ttl: int,
        exposed: bool,
    ) -> None:
        self.sockets: Sockets = Sockets(
            lambda data, origin: self._asker.received(data, origin),
            lambda data, origin: self._answerer.received(data, origin),
            exposed=exposed,
        )
        self._asker = Asker(
            keys, self.sockets, rng, lambda _, one: reports.answered(one.node), card
        )
        self._answerer = Answerer(keys, self.sockets, rng, card, self._probed)
        self._reports = reports
        self._rng = rng
        self._outermost = rings(max_ttl if exposed else 0)[-1]
        self._heard: Counter[int] = Counter()
        self.changed = Signal()  # set it when there is a new interface or URL
        self.has_searched = False

    async def run(self) -> None:
        while True:
            await self._asker.search(self._outermost)
            self.has_searched = True
            await self._probe_until_changed()

    async def close(self) -> None:
        await self.sockets.close()
        self._answerer.stop()

    async def _probe_until_changed(self) -> None:
        period_s = FIRST_PERIOD_S
        # The outermost ring holds all the others but this host.
        asked_at = dict.fromkeys([THIS_HOST, self._outermost], float("-inf"))
        while not await self.changed.wait(period_s * self._rng.uniform(0.5, 1.0)):
            for ring, at in asked_at.items():
                if self._heard[ring] < ENOUGH_PROBES or now() - at > LONGEST_QUIET_S:
                    asked_at[ring] = now()
                    self._asker.ask(ring)
            self._heard.clear()
            period_s = min(2 * period_s, PERIOD_S)

    def _probed(self, card: Card, origin: Origin) -> None:
        node = as_seen_from_here(card.node, origin, self.sockets.interfaces)
        if node.urls:
            self._heard[THIS_HOST if origin.address.is_loopback else self._outermost] += 1
            self._reports.overheard(node)
