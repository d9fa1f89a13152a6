"""Discovery for a node: it answers seekers, announces itself, and keeps looking."""

import asyncio
import importlib
import random
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from nexusnotify_overlay.discovery.datagram import Card
from nexusnotify_overlay.discovery.keys import Key
from nexusnotify_overlay.discovery.prober import Prober
from nexusnotify_overlay.discovery.reports import Reports
from nexusnotify_overlay.discovery.sockets import uninterrupted
from nexusnotify_overlay.ports import Contact
from nexusnotify_overlay.tasks import Tasks

if TYPE_CHECKING:
    from nexusnotify_overlay.discovery.mdns import Mdns

# No portable way exists to be told of a new interface.
RESCAN_S = 1.0


class Beacon:
    """`on_found` gets other nodes, each with its likeliest URL first, and the same ones again.

    A node that is not `exposed` is heard on loopback only.
    """

    def __init__(
        self,
        keys: Sequence[Key],
        me: Callable[[], Contact],
        load: Callable[[], int],
        on_found: Callable[[Contact], None],
        *,
        rng: random.Random,
        multicast: bool,
        mdns: bool,
        max_ttl: int,
        exposed: bool,
    ) -> None:
        self._keys = keys
        self._me = me
        self._load = load
        self._reports = Reports(on_found, rng)
        self._rng = rng
        self._exposed = exposed
        self._tasks = Tasks()
        self._prober: Prober | None = None
        if multicast:
            self._prober = Prober(
                keys, self._card, self._reports, rng, max_ttl=max_ttl, exposed=exposed
            )
        # On loopback mDNS finds nothing that the ring does not, and it opens a port to the network.
        self._wants_mdns = mdns and (exposed or not multicast)
        self._mdns: Mdns | None = None

    @property
    def has_searched(self) -> bool:
        """Whether the first search of the rings is over. mDNS alone has no such end."""
        return self._prober is not None and self._prober.has_searched

    async def start(self) -> None:
        """Return once the ring is answered. A missing network is no error: it may come later."""
        if self._prober:
            # As a task of ours, so that a `close` in the meantime stops it.
            await asyncio.wait([self._tasks.spawn(self._prober.sockets.refresh())])
            self._tasks.spawn(self._prober.run())
            self._tasks.spawn(self._follow_changes(self._prober))
        if self._wants_mdns:
            self._tasks.spawn(self._run_mdns())

    async def close(self) -> None:
        """Leave no task and no socket. `on_found` is not called again."""
        self._reports.stop()
        self._tasks.close()
        await self._tasks.wait()
        if self._prober:
            await self._prober.close()
        if self._mdns:
            await self._mdns.close()

    def _card(self) -> Card:
        return Card(self._me(), max(0, self._load()))

    async def _follow_changes(self, prober: Prober) -> None:
        while True:
            before = self._me()
            await asyncio.sleep(RESCAN_S)
            if await prober.sockets.refresh() or self._me() != before:
                prober.changed.set()

    async def _run_mdns(self) -> None:
        # Importing zeroconf would hold up the loop for a tenth of a second.
        await asyncio.to_thread(importlib.import_module, "zeroconf.asyncio")
        from nexusnotify_overlay.discovery import mdns

        period_s = mdns.PERIOD_BESIDE_RING_S if self._prober else mdns.PERIOD_S
        self._mdns = mdns.Mdns(
            self._keys,
            self._card,
            self._reports,
            self._rng,
            period_s=period_s,
            exposed=self._exposed,
        )
        while True:
            await uninterrupted(self._mdns.tick())
            await asyncio.sleep(RESCAN_S)
