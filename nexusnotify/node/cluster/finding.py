"""How a node finds others beyond plain seeds: by discovery, and by names with many addresses."""

import asyncio
import random
from collections.abc import Callable
from typing import TYPE_CHECKING

from nexusnotify.environment import Environment
from nexusnotify.node.cluster.peers import Peers
from nexusnotify.security.credentials import Credentials
from nexusnotify.settings import NodeSettings
from nexusnotify.tasks import Tasks, log, now
from nexusnotify_overlay.ports import Contact, UnreachableError
from nexusnotify_overlay.register import AdvertisementRegister

if TYPE_CHECKING:
    from nexusnotify_overlay.discovery.beacon import Beacon

# A node that answered is in our overlay from then on, and need not be linked with again soon.
_MET_FOR_S = 300.0
_RETRY_S = 2.0
_MAX_MEETINGS = 32
_MAX_REMEMBERED = 10_000
_RESOLVE_EVERY_S = 30.0
_FIRST_SEARCH_S = 2.0
_LOOK_EVERY_S = 0.01


class Finder:
    def __init__(
        self,
        settings: NodeSettings,
        environment: Environment,
        peers: Peers,
        register: AdvertisementRegister,
    ) -> None:
        self._settings = settings
        self._environment = environment
        self._peers = peers
        self._register = register
        self._beacon: Beacon | None = None
        self._not_before: dict[bytes | str, float] = {}
        self._has_joined = False
        self._meetings = Tasks()
        self._tasks = Tasks()

    async def start(self, credentials: Credentials, load: Callable[[], int], exposed: bool) -> None:
        settings = self._settings
        for url in settings.join:
            self._tasks.spawn(self._follow_name(url, self._environment.rng))
        if settings.discovery and (settings.multicast or settings.mdns):
            from nexusnotify_overlay.discovery.beacon import Beacon

            if exposed and not settings.secret:
                log.info("with no secret, nodes on other hosts are not sought (use --join)")
            self._beacon = Beacon(
                credentials.keys(settings.cluster),
                lambda: self._peers.me,
                load,
                self._found,
                rng=self._environment.rng,
                multicast=settings.multicast,
                mdns=settings.mdns,
                max_ttl=settings.max_ttl,
                exposed=exposed and bool(settings.secret),
            )
            await self._beacon.start()

    async def first_search(self, began: float) -> None:
        """Return once discovery has joined a cluster or found none, or has had its time."""
        while self._beacon and not self._has_joined and now() < began + _FIRST_SEARCH_S:
            if self._beacon.has_searched and not self._meetings:
                return
            await asyncio.sleep(_LOOK_EVERY_S)

    async def stop(self) -> None:
        self._tasks.cancel()
        beacon, self._beacon = self._beacon, None
        if beacon:
            await beacon.close()
        await self._tasks.stop()
        await self._meetings.stop()

    def _found(self, node: Contact) -> None:
        if node.id != self._peers.me.id and not self._peers.is_linked(node.id):
            self._meet(node.id, node)

    def _meet(self, name: bytes | str, where: Contact | str) -> None:
        # Found again after its link broke, a node is worth dialling at once.
        was_lost = isinstance(name, bytes) and self._peers.lost_at(name) is not None
        wait_s = self._not_before.get(name, 0.0) - now() if name in self._not_before else 0.0
        if (wait_s > 0 and not (was_lost and wait_s > _RETRY_S)) or len(
            self._meetings
        ) >= _MAX_MEETINGS:
            return
        if len(self._not_before) >= _MAX_REMEMBERED:
            self._not_before.clear()
        self._not_before[name] = now() + _RETRY_S
        self._meetings.spawn(self._introduce(name, where))

    async def _introduce(self, name: bytes | str, where: Contact | str) -> None:
        try:
            if isinstance(where, str):
                node = await self._peers.greet(where, is_given=True)
            else:
                node = (await self._peers.connect(where)).peer
        except UnreachableError:
            return
        if node.id != self._peers.me.id and await self._register.introduce(node):
            self._has_joined = True
            self._not_before[name] = now() + (
                _MET_FOR_S if name == node.id else _RESOLVE_EVERY_S / 2
            )

    async def _follow_name(self, url: str, rng: random.Random) -> None:
        """Meet every address of a name. One alone might be this node's, or an island's."""
        transport, pause_s = self._environment.transport_for(url), 0.25
        while True:
            try:
                addresses = await transport.resolve(url)
            except OSError:
                addresses = []
            if addresses == [url]:
                return
            for address in rng.sample(addresses, min(len(addresses), _MAX_MEETINGS)):
                self._meet(address, address)
            longest_s = _RESOLVE_EVERY_S if self._register.peers() else _RETRY_S
            pause_s = min(2 * pause_s, longest_s)
            await asyncio.sleep(pause_s * rng.uniform(0.7, 1))
