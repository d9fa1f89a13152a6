"""Which nodes get a journal's feed from its own node, and which from each other.

Only entries follow the tree. Every node still acknowledges to the journal's node, which holds the
logs for it, so a wrong or broken tree costs copies and never a notification.
"""

import asyncio
import math
from collections.abc import Iterator
from typing import Protocol

from nexusnotify.delivery.pace import REVIEW_S, Pace
from nexusnotify.delivery.peer_feed import PeerFeed
from nexusnotify.limits import MAX_RELAYED_PATTERNS
from nexusnotify.selectors.selector_set import SelectorSet
from nexusnotify.tasks import now
from nexusnotify.wire.messages import Selector
from nexusnotify_overlay.ports import Contact

_SHORTEST_TRIAL_S = 0.5
_FIRST_REST_S = 0.1
_LONGEST_REST_S = 30.0


class Peer(Protocol):
    """Another node that reads the journal."""

    contact: Contact
    feed: PeerFeed
    selectors: dict[int, Selector]
    fanout: int  # how many nodes it would relay the feed to
    arrived: int
    arrived_count: int
    arrived_bytes: int
    window_s: float  # the shortest `hold` of the sources that it has lately been sent

    @property
    def is_overrun(self) -> bool: ...

    def route(self, relay: Contact | None) -> None: ...


class Branch:
    """A node's place in the tree."""

    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.parent: Branch | None = None
        self.children: dict[Branch, None] = {}
        self.pace = Pace()
        self.due = peer.feed.told  # it is keeping up once it has all up to here
        self.barred_until = -math.inf  # from relaying
        self.rests_until = -math.inf  # after a failure it is fed directly, whatever the fanout
        self.rest_s = _FIRST_REST_S
        self.avoids: Branch | None = None
        self._noted = peer.arrived_count, peer.arrived_bytes
        self._wishes: SelectorSet | None = None

    @property
    def wishes(self) -> SelectorSet:
        """Empty if they are too many to compare, which keeps the node out of the tree."""
        if self._wishes is None:
            selectors = self.peer.selectors.values()
            wishes = SelectorSet(selectors if len(selectors) <= MAX_RELAYED_PATTERNS else ())
            self._wishes = wishes if wishes.weight <= MAX_RELAYED_PATTERNS else SelectorSet(())
        return self._wishes

    @property
    def trial_s(self) -> float:
        return max(_SHORTEST_TRIAL_S, self.peer.window_s / 2)

    def forget_wishes(self) -> None:
        self._wishes = None

    def take_note(self) -> bool:
        """Read the node's latest acknowledgement, and return whether it is keeping up."""
        peer, (count, size_bytes) = self.peer, self._noted
        self._noted = peer.arrived_count, peer.arrived_bytes
        if peer.arrived < self.due:
            self.pace.took(peer.arrived_count - count, peer.arrived_bytes - size_bytes)
            self.pace.review()
            return False
        self.pace.recover()
        self.due = peer.feed.told
        return True

    def has_rested(self) -> bool:
        return now() >= self.rests_until and self.peer.feed.direct and self.peer.feed.live

    def can_feed(self, child: "Branch") -> bool:
        has_room = len(self.children) < self.peer.fanout
        is_sound = (
            now() >= self.barred_until and child.avoids is not self and not self.peer.is_overrun
        )
        return has_room and is_sound and bool(child.wishes) and self.wishes.include(child.wishes)

    def lineage(self) -> Iterator["Branch"]:
        branch: Branch | None = self
        while branch:
            yield branch
            branch = branch.parent


class Tree:
    def __init__(self, max_fanout: int) -> None:
        self.max_fanout = max_fanout
        self._branches: dict[Peer, Branch] = {}
        self._roots: dict[Branch, None] = {}
        self._resting: dict[Branch, None] = {}
        self._timer: asyncio.TimerHandle | None = None

    @property
    def relayed(self) -> int:
        return len(self._branches) - len(self._roots) - len(self._resting)

    def wishes_changed(self, peer: Peer, *, widened: bool) -> None:
        """A relay's filter is fixed, so a relayed feed that has widened is routed afresh."""
        branch = self._branches.get(peer)
        if branch is None:
            if any(one.notifications for one in peer.selectors.values()):
                branch = self._branches[peer] = Branch(peer)
                self._place(branch)
            return
        branch.forget_wishes()
        for child in list(branch.children):
            if not branch.wishes.include(child.wishes):
                self._place(child)
        if branch.parent and branch.wishes and branch.parent.wishes.include(branch.wishes):
            if widened:
                self._move(branch, branch.parent)
            self._adopt_roots(branch)
        elif branch not in self._resting:
            self._place(branch)

    def remove(self, peer: Peer) -> None:
        branch = self._branches.pop(peer, None)
        if branch:
            self._cut(branch)
            for orphan in list(branch.children):
                self._place(orphan)

    def relay_failed(self, peer: Peer) -> None:
        """The node could not get its feed from its parent."""
        branch = self._branches.get(peer)
        if branch and branch.parent:
            branch.avoids = branch.parent
            self._rest(branch, branch.rest_s)
            branch.rest_s = min(2 * branch.rest_s, _LONGEST_REST_S)

    def watch(self) -> None:
        """There is traffic, or somebody rests: keep looking until neither is so."""
        if self._timer is None and len(self._branches) > len(self._roots):
            self._timer = asyncio.get_running_loop().call_later(REVIEW_S, self._review)

    def stop(self) -> None:
        self._branches, self._roots, self._resting = {}, {}, {}
        if self._timer:
            self._timer.cancel()

    def _place(self, branch: Branch) -> None:
        self._cut(branch)
        crowded = len(self._roots) >= self.max_fanout
        self._move(branch, self._best_parent(branch) if crowded else None)
        self._adopt_roots(branch)

    def _adopt_roots(self, branch: Branch) -> None:
        """A newcomer may be the relay that earlier nodes lacked."""
        if len(self._roots) > self.max_fanout:
            ancestors = list(branch.lineage())
            for root in reversed(list(self._roots)):
                if root not in ancestors and branch.can_feed(root) and not root.peer.is_overrun:
                    self._move(root, branch)
                    if len(self._roots) <= self.max_fanout:
                        return

    def _best_parent(self, branch: Branch) -> Branch | None:
        """The least busy at the least depth. The branch is cut off, so no cycle can form."""
        level = [*self._roots, *self._resting]
        while level and not branch.peer.is_overrun:
            able = [one for one in level if one.can_feed(branch)]
            if able:
                return min(able, key=lambda one: (one in self._resting, len(one.children)))
            level = [child for one in level for child in one.children]
        return None

    def _cut(self, branch: Branch) -> None:
        if branch.parent:
            del branch.parent.children[branch]
        branch.parent = None
        branch.pace.recover()
        self._roots.pop(branch, None)
        self._resting.pop(branch, None)

    def _move(self, branch: Branch, parent: Branch | None) -> None:
        self._cut(branch)
        branch.parent, branch.due = parent, branch.peer.feed.told
        (parent.children if parent else self._roots)[branch] = None
        if parent or not branch.peer.feed.direct:
            branch.peer.route(parent.peer.contact if parent else None)
        self.watch()

    def _rest(self, branch: Branch, rest_s: float) -> None:
        self._move(branch, None)
        self._resting[branch] = self._roots.pop(branch)
        branch.rests_until = now() + rest_s
        self.watch()

    def _review(self) -> None:
        self._timer = None
        busy = bool(self._resting)
        for branch in list(self._branches.values()):
            peer, keeps_up = branch.peer, branch.take_note()
            if branch.parent:
                busy = busy or peer.arrived < peer.feed.told
                if branch.pace.slow_s >= branch.trial_s:
                    self._stalled(branch)
            elif branch in self._resting and keeps_up and branch.has_rested():
                self._place(branch)
                branch.avoids = None
        if busy:
            self.watch()

    def _stalled(self, branch: Branch) -> None:
        """Blame the highest node that lacks what this one is waiting for."""
        culprit = [one for one in branch.lineage() if one.peer.arrived < branch.due][-1]
        # Long enough for a slow link to be judged, which only a direct feed can do.
        penalty_s = max(_LONGEST_REST_S, 4 * branch.trial_s)
        culprit.barred_until = now() + penalty_s
        self._rest(culprit, penalty_s)
        for one in self._branches.values():
            if culprit in one.lineage():
                one.pace.recover()
        for child in list(culprit.children):
            self._place(child)
