"""One iterative Kademlia lookup, on the kademlia package's crawl."""

from collections.abc import Awaitable, Callable, Iterable

from kademlia.crawling import NodeSpiderCrawl
from kademlia.node import Node

from nexusnotify_overlay.ids import ID_BITS, nearest
from nexusnotify_overlay.ports import ID_BYTES, Contact

PARALLEL_REQUESTS = 3

AskNearest = Callable[[Contact, bytes], Awaitable[list[Contact] | None]]


class Lookup:
    """Finds the `width` live nodes nearest to `key`, other than this one.

    `ask` returns the nodes that a peer knows near a target, or None if it gave no answer.
    """

    def __init__(self, me: Contact, key: int, width: int, ask: AskNearest) -> None:
        self._me = me
        self._key = key
        self._width = width
        self._ask = ask
        self._named: dict[int, Contact] = {}

    async def run(self, start: Iterable[Contact]) -> list[Contact]:
        """The nodes found, nearest first. Each of them has just answered."""
        target = Node(self._key.to_bytes(ID_BYTES))
        entries = [Node(contact.id) for contact in self._first_named(start)]
        crawl = NodeSpiderCrawl(self, target, entries, self._width, PARALLEL_REQUESTS)
        return [self._named[node.long_id] for node in await crawl.find()]

    @property
    def radius(self) -> int:
        """The distance from the key within which no live node can have been missed.

        Dead nodes count, because they took up places in the answers.
        """
        if len(self._named) < self._width:
            return (1 << ID_BITS) - 1
        return nearest(self._key, self._named, self._width)[-1] ^ self._key

    async def call_find_node(
        self, peer: Node, target: Node
    ) -> tuple[bool, list[tuple[bytes, None, None]]]:
        """The crawl's way of asking a peer."""
        contacts = await self._ask(self._named[peer.long_id], target.id)
        if contacts is None:
            return False, []
        return True, [(contact.id, None, None) for contact in self._first_named(contacts)]

    def _first_named(self, contacts: Iterable[Contact]) -> list[Contact]:
        # The crawl forgets who failed: a dead node that is named again would be in its result.
        fresh = []
        for contact in contacts:
            number = int.from_bytes(contact.id)
            if number not in self._named and contact.urls and contact.id != self._me.id:
                self._named[number] = contact
                fresh.append(contact)
        return fresh
