"""A copy's rivals: the nodes that its journal's own may have turned to, unknown to the holder."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable

from nexusnotify.node.cluster.peers import Peers
from nexusnotify.tasks import now
from nexusnotify.wire import messages as m
from nexusnotify.wire.node_ids import is_stand_in
from nexusnotify_overlay.ports import Contact, UnreachableError

_ANSWER_S = 1.0


def own_nodes(writer: bytes) -> set[int]:
    """A writer is no rival to what it has written, and nor is the host of a stand-in."""
    return {m.journal_id(writer), m.journal_id(writer[-m.KEY_BYTES :])}


class Rivals:
    """A node is named by its journal."""

    def __init__(
        self, peers: Peers, members: Callable[[], Iterable[Contact]], lease_s: float
    ) -> None:
        self._peers, self._members, self._lease_s = peers, members, lease_s
        self._seen_at: dict[int, float] = {}

    def present(self) -> dict[int, Contact]:
        nodes = {m.journal_id(one.id): one for one in self._members() if not is_stand_in(one.id)}
        return {journal: one for journal, one in nodes.items() if m.is_on_disk(journal)}

    def tick(self) -> None:
        horizon = now() - self._lease_s
        self._seen_at = {one: at for one, at in self._seen_at.items() if at > horizon}
        self._seen_at.update(dict.fromkeys(self.present(), now()))

    def renewed(self, rivals: frozenset[int]) -> frozenset[int]:
        """For an idle copy. Two nodes that go together may be missed up to a lease apart."""
        return rivals.intersection(self._seen_at).union(self.present())

    async def ruled_out(self, rivals: frozenset[int], stand_in: bytes) -> set[int]:
        """Those which answer that they have no copy to set against that stand-in's."""
        found, present = set[int](), self.present()

        async def ask(node: int) -> None:
            with contextlib.suppress(UnreachableError, TimeoutError):
                async with asyncio.timeout(_ANSWER_S):
                    if not await self._peers.ask(present[node], m.IsRival(stand_in), bool):
                        found.add(node)

        await asyncio.gather(*map(ask, sorted(rivals.intersection(present))))
        return found
