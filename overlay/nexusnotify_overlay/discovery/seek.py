"""Discovery for a client: one search for the nearest nodes."""

import asyncio
import importlib
import random
from collections.abc import Sequence
from itertools import chain, zip_longest

from nexusnotify_overlay.discovery.allowance import Allowance
from nexusnotify_overlay.discovery.datagram import Card
from nexusnotify_overlay.discovery.interfaces import Origin, is_own
from nexusnotify_overlay.discovery.keys import Key
from nexusnotify_overlay.discovery.reach import as_seen_from_here
from nexusnotify_overlay.discovery.ring import RING_WAIT_S, SPREAD_S, THIS_HOST_WAIT_S, Asker
from nexusnotify_overlay.discovery.sockets import THIS_HOST, Sockets
from nexusnotify_overlay.ports import MAX_URLS
from nexusnotify_overlay.tasks import Signal, Tasks, now

_MDNS_WAITS_S = (0.3, 0.6)
_THIS_HOST_SEARCHES = 4


async def seek(
    keys: Sequence[Key],
    rng: random.Random,
    *,
    multicast: bool = True,
    mdns: bool = True,
    max_ttl: int = 8,
    exposed: bool = True,
) -> list[str]:
    """URLs of nodes, the nearest first and then the least loaded, or none after about 1.5 s.

    Unless `exposed`, only this host is asked. Cancelling it leaves no task or socket.
    """
    search = _Search(keys, rng, exposed)
    tasks = Tasks()
    ways = []
    if multicast:
        ways.append(tasks.spawn(search.by_ring(max_ttl if exposed else 0)))
    if mdns:
        # mDNS reaches as far as TTL 1, and costs more, so it waits until that ring has failed.
        ways.append(tasks.spawn(search.by_mdns(THIS_HOST_WAIT_S + RING_WAIT_S if multicast else 0)))
    try:
        while ways and not search.found:
            _, running = await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
            ways = list(running)
    finally:
        tasks.close()
        await tasks.wait()
    return best_first(search.found, rng)


def best_first(found: Sequence[tuple[int, Card]], rng: random.Random) -> list[str]:
    """Each node's best URL comes before any node's second. Equals are shuffled, to spread load."""
    shuffled = rng.sample(found, len(found))
    nodes: dict[bytes, list[str]] = {}
    for _, card in sorted(shuffled, key=lambda one: (one[0], one[1].load)):
        nodes.setdefault(card.node.id, []).extend(card.node.urls)
    urls = filter(None, chain.from_iterable(zip_longest(*nodes.values())))
    return list(dict.fromkeys(urls))[:MAX_URLS]


class _Search:
    def __init__(self, keys: Sequence[Key], rng: random.Random, exposed: bool) -> None:
        self.found: list[tuple[int, Card]] = []  # with the ring of each
        self._keys = keys
        self._rng = rng
        self._exposed = exposed

    async def by_ring(self, max_ttl: int) -> None:
        sockets = Sockets(lambda *heard: asker.received(*heard), None, exposed=max_ttl > 0)
        asker: Asker = Asker(self._keys, sockets, self._rng, lambda *one: self.found.append(one))
        try:
            await sockets.refresh()
            # One ring alone is over so soon that a busy node would miss it.
            for _ in range(1 if max_ttl else _THIS_HOST_SEARCHES):
                if await asker.search(max_ttl):
                    return
        finally:
            await sockets.close()

    async def by_mdns(self, after_s: float) -> None:
        await asyncio.sleep(after_s)
        await asyncio.to_thread(importlib.import_module, "zeroconf")
        from nexusnotify_overlay.discovery import records

        answered, allowance = Signal(), Allowance()

        def received(packet: bytes, origin: Origin) -> None:
            if not allowance.admits(origin.address, now()):
                return
            ring = THIS_HOST if is_own(origin.address, sockets.interfaces) else 1
            for card in records.cards_in(packet, self._keys):
                node = as_seen_from_here(card.node, origin, sockets.interfaces)
                if node.urls:
                    self.found.append((ring, Card(node, card.load)))
                    answered.set()

        sockets: Sockets = Sockets(received, None, exposed=self._exposed)
        try:
            await sockets.refresh()
            for wait_s in _MDNS_WAITS_S:
                sockets.ask_mdns(records.query(self._rng.getrandbits(16)))
                if await answered.wait(wait_s):
                    await asyncio.sleep(SPREAD_S)
                    return
        finally:
            await sockets.close()
