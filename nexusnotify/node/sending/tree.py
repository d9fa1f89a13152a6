"""Which nodes get a source's feed from its own node, and which from each other.

Only notifications follow the tree. Every node still acknowledges to the source's node, which holds
the log for it, so a wrong or broken tree costs copies and never a notification.
"""

import asyncio
import math
from collections.abc import Iterator

from nexusnotify.limits import MAX_RELAYED_PATTERNS
from nexusnotify.node.sending.node_feed import NodeFeed
from nexusnotify.selectors.selector_set import SelectorSet
from nexusnotify.stream.pace import REVIEWS_PER_WINDOW, Pace
from nexusnotify.tasks import now

_SHORTEST_TRIAL_S = 0.5
_FIRST_REST_S = 0.1
_LONGEST_REST_S = 30.0


class Branch:
    """A feed's place in the tree. To `Pace` it is a reader that takes what reaches its node."""

    def __init__(self, feed: NodeFeed) -> None:
        self.feed = feed
        self.parent: Branch | None = None
        self.children: dict[Branch, None] = {}
        self.pace: Pace | None = None
        self.due = feed.told  # it is keeping up once it has all up to here
        self.barred_until = -math.inf  # from relaying
        self.rests_until = -math.inf  # after a failure it is fed directly, whatever the fanout
        self.rest_s = _FIRST_REST_S
        self.avoids: Branch | None = None
        self.taken_count = self.taken_bytes = self._eased = 0
        self._selector_set: SelectorSet | None = None

    @property
    def selector_set(self) -> SelectorSet:
        """Empty if they are too many to compare, which keeps the node out of the tree."""
        if self._selector_set is None:
            interests, selectors = self.feed.interests, self.feed.reader.selectors
            few = len(interests) <= MAX_RELAYED_PATTERNS
            selector_set = SelectorSet(selectors[number] for number in (interests if few else ()))
            self._selector_set = (
                selector_set if selector_set.weight <= MAX_RELAYED_PATTERNS else SelectorSet(())
            )
        return self._selector_set

    def forget_selector_set(self) -> None:
        self._selector_set = None

    def times_eased(self) -> int:
        return self._eased

    def take_note(self) -> bool:
        """Read the node's latest acknowledgement, and return whether it is keeping up."""
        feed = self.feed
        self.taken_count, self.taken_bytes = feed.arrived_count, feed.arrived_bytes
        if feed.arrived < self.due:
            return False
        self._eased += 1
        self.due = feed.told
        return True

    def has_rested(self) -> bool:
        return now() >= self.rests_until and self.feed.direct and self.feed.live

    def can_feed(self, child: "Branch") -> bool:
        has_room = len(self.children) < self.feed.reader.fanout
        is_sound = now() >= self.barred_until and child.avoids is not self and not self.feed.overrun
        return (
            has_room
            and is_sound
            and bool(child.selector_set)
            and self.selector_set.include(child.selector_set)
        )

    def lineage(self) -> Iterator["Branch"]:
        branch: Branch | None = self
        while branch:
            yield branch
            branch = branch.parent


class Tree:
    def __init__(self, max_fanout: int) -> None:
        self.max_fanout = max_fanout
        self._branches: dict[NodeFeed, Branch] = {}
        self._roots: dict[Branch, None] = {}
        self._resting: dict[Branch, None] = {}
        self._timer: asyncio.TimerHandle | None = None

    @property
    def relayed(self) -> int:
        return len(self._branches) - len(self._roots) - len(self._resting)

    def selector_set_changed(self, feed: NodeFeed, *, widened: bool) -> None:
        """A relay's filter is fixed, so a relayed feed that has widened is routed afresh."""
        branch = self._branches.get(feed)
        if branch is None:
            if any(feed.reader.selectors[number].notifications for number in feed.interests):
                branch = self._branches[feed] = Branch(feed)
                self._place(branch)
            return
        branch.forget_selector_set()
        for child in list(branch.children):
            if not branch.selector_set.include(child.selector_set):
                self._place(child)
        if (
            branch.parent
            and branch.selector_set
            and branch.parent.selector_set.include(branch.selector_set)
        ):
            if widened:
                self._move(branch, branch.parent)
            self._adopt_roots(branch)
        elif branch not in self._resting:
            self._place(branch)

    def remove(self, feed: NodeFeed) -> None:
        branch = self._branches.pop(feed, None)
        if branch:
            self._cut(branch)
            for orphan in list(branch.children):
                self._place(orphan)

    def relay_failed(self, feed: NodeFeed) -> None:
        """The node could not get its feed from its parent."""
        branch = self._branches.get(feed)
        if branch and branch.parent:
            branch.avoids = branch.parent
            self._rest(branch, branch.rest_s)
            branch.rest_s = min(2 * branch.rest_s, _LONGEST_REST_S)

    def watch(self) -> None:
        """There is traffic, or somebody rests: keep looking until neither is so."""
        if self._timer is None and len(self._branches) > len(self._roots):
            period_s = _trial_s(next(iter(self._branches))) / REVIEWS_PER_WINDOW
            self._timer = asyncio.get_running_loop().call_later(period_s, self._review)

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
                if root not in ancestors and branch.can_feed(root) and not root.feed.overrun:
                    self._move(root, branch)
                    if len(self._roots) <= self.max_fanout:
                        return

    def _best_parent(self, branch: Branch) -> Branch | None:
        """The least busy at the least depth. The branch is cut off, so no cycle can form."""
        level = [*self._roots, *self._resting]
        while level and not branch.feed.overrun:
            able = [one for one in level if one.can_feed(branch)]
            if able:
                return min(able, key=lambda one: (one in self._resting, len(one.children)))
            level = [child for one in level for child in one.children]
        return None

    def _cut(self, branch: Branch) -> None:
        if branch.parent:
            del branch.parent.children[branch]
        branch.parent = branch.pace = None
        self._roots.pop(branch, None)
        self._resting.pop(branch, None)

    def _move(self, branch: Branch, parent: Branch | None) -> None:
        self._cut(branch)
        branch.parent, branch.due = parent, branch.feed.told
        (parent.children if parent else self._roots)[branch] = None
        if parent or not branch.feed.direct:
            branch.feed.reader.route(branch.feed, parent.feed.reader.peer if parent else None)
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
            feed, keeps_up = branch.feed, branch.take_note()
            if branch.parent:
                busy = busy or feed.arrived < feed.told
                branch.pace = branch.pace or Pace(branch)
                branch.pace.review(branch, _trial_s(feed))
                if branch.pace.failed:
                    self._stalled(branch)
            elif branch in self._resting and keeps_up and branch.has_rested():
                self._place(branch)
                branch.avoids = None
        if busy:
            self.watch()

    def _stalled(self, branch: Branch) -> None:
        """Blame the highest node that lacks what this one is waiting for."""
        culprit = [one for one in branch.lineage() if one.feed.arrived < branch.due][-1]
        # Long enough for a slow link to be judged, which only a direct feed can do.
        penalty_s = max(_LONGEST_REST_S, 4 * _trial_s(branch.feed))
        culprit.barred_until = now() + penalty_s
        self._rest(culprit, penalty_s)
        for one in self._branches.values():
            if culprit in one.lineage():
                one.pace = None
        for child in list(culprit.children):
            self._place(child)


def _trial_s(feed: NodeFeed) -> float:
    return max(_SHORTEST_TRIAL_S, feed.stream.window_s / 2)
