"""Which nodes are a key's replicas. One lookup serves a whole range of keys."""

from collections.abc import Callable
from dataclasses import dataclass

from nexusnotify_overlay.ids import ID_BITS, NEIGHBOURS, REPLICAS, nearest
from nexusnotify_overlay.membership import Membership
from nexusnotify_overlay.ports import Contact
from nexusnotify_overlay.tasks import now

ANY_AGE = float("-inf")


@dataclass
class Region:
    """Every live node within `radius` of `centre`."""

    centre: int
    radius: int
    members: dict[int, Contact]
    surveyed_at: float

    def serves(self, span_bits: int) -> bool:
        """Whether it has the replicas of all keys that differ from the centre in such low bits.

        Changing those bits of the key changes no other bits of any distance. So each such key
        has five nodes, and hence its nearest five, within `reach` of the centre.
        """
        replicas = nearest(self.centre, self.members, REPLICAS)
        if len(replicas) < REPLICAS:
            return False
        reach = (replicas[-1] ^ self.centre) | ((1 << span_bits) - 1)
        return reach <= self.radius

    def lacks(self, number: int) -> bool:
        return number ^ self.centre <= self.radius and number not in self.members


class Regions:
    """`on_change` is called whenever the replicas of some key may have changed."""

    def __init__(self, me: Contact, membership: Membership, on_change: Callable[[], None]) -> None:
        self._me = me
        self._membership = membership
        self._on_change = on_change
        # The whole cluster, while it is small enough to need no lookups.
        self._everyone: dict[int, Contact] | None = self._with_me([])
        # By span and by the bits of the key above that span.
        self._regions: dict[tuple[int, int], Region] = {}
        self._spans: list[int] = []

    def __len__(self) -> int:
        return len(self._regions)

    def replicas(self, key: int, surveyed_since: float = ANY_AGE) -> list[Contact] | None:
        """Nearest first, or None if that takes a `survey`."""
        if self._everyone is not None:
            return _choose(key, self._everyone)
        for span in self._spans:
            region = self._regions.get((span, key >> span))
            if region and region.surveyed_at >= surveyed_since:
                return _choose(key, region.members)
        return None

    async def survey(self, key: int) -> list[Contact]:
        """Look up the key's replicas, and remember the region around them."""
        found, radius = await self._membership.look_up(key)
        if self._everyone is not None:
            return _choose(key, self._everyone)
        members = self._with_me(found)
        replicas = nearest(key, members, REPLICAS)
        # Where so many are dead that the replicas lie beyond the radius, take the best found.
        radius = max(radius, replicas[-1] ^ key) if len(replicas) == REPLICAS else 1 << ID_BITS
        region = Region(key, radius, members, now())
        span = next((bits for bits in range(ID_BITS, 0, -1) if region.serves(bits)), 0)
        self._keep(
            lambda bits, other: bits > span or other.centre >> span != key >> span,
            {(span, key >> span): region},
        )
        return _choose(key, members)

    def neighbours_changed(self) -> None:
        if self._membership.knows_everyone:
            self._everyone = self._with_me(self._membership.neighbours)
            self._keep(lambda span, region: False)
        elif self._everyone is None:
            return
        else:
            self._everyone = None
        self._on_change()

    def lacks(self, node_id: bytes) -> bool:
        number = int.from_bytes(node_id)
        return any(region.lacks(number) for region in self._regions.values())

    def contact(self, node_id: bytes) -> Contact | None:
        number = int.from_bytes(node_id)
        known = (region.members.get(number) for region in self._regions.values())
        return next(filter(None, known), None)

    def add(self, peer: Contact) -> None:
        number = int.from_bytes(peer.id)
        grown = [region for region in self._regions.values() if region.lacks(number)]
        for region in grown:
            region.members[number] = peer
        if grown:
            self._keep(lambda span, region: len(region.members) <= 2 * NEIGHBOURS)
            self._on_change()

    def remove(self, node_id: bytes) -> None:
        number = int.from_bytes(node_id)
        before = len(self._regions)
        held = [region.members.pop(number, None) for region in self._regions.values()]
        self._keep(lambda span, region: region.serves(span))
        if any(held) or len(self._regions) != before:
            self._on_change()

    def forget(self) -> None:
        """Drop all regions, so that those still in use are surveyed afresh."""
        if self._regions:
            self._keep(lambda span, region: False)
            self._on_change()

    def _keep(
        self,
        wanted: Callable[[int, Region], bool],
        added: dict[tuple[int, int], Region] | None = None,
    ) -> None:
        kept = {at: region for at, region in self._regions.items() if wanted(at[0], region)}
        self._regions = kept | (added or {})
        self._spans = sorted({span for span, _ in self._regions})

    def _with_me(self, others: list[Contact]) -> dict[int, Contact]:
        # Others cannot use a node without URLs, so it must not take one of their five places.
        nodes = [*others, self._me] if self._me.urls or len(others) < REPLICAS else others
        return {int.from_bytes(node.id): node for node in nodes}


def _choose(key: int, members: dict[int, Contact]) -> list[Contact]:
    return [members[number] for number in nearest(key, members, REPLICAS)]
