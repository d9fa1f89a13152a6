"""What a feed has yet to do for its live subscriptions, in order, while their link is full."""

from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

from nexusnotify.delivery.interests import Member
from nexusnotify.delivery.view import Routes
from nexusnotify.log.journal import Entry


class _Step(NamedTuple):
    after: int
    action: Callable[[], None]
    entry: Entry | None
    routes: Routes


class Backlog(deque[_Step]):
    """It refers to the journal's entries, and so keeps no rows in memory that have been evicted."""

    weight = 0

    @property
    def position(self) -> int:
        return self[0].after

    @property
    def begins_with_rows(self) -> bool:
        """Whether the next step needs room on the link."""
        entry = self[0].entry
        return entry is not None and entry.batch is not None

    def add(
        self, after: int, action: Callable[[], None], entry: Entry | None, routes: Routes
    ) -> None:
        self.append(_Step(after, action, entry, routes))
        self.weight += 1 + len(routes)

    def step(self) -> None:
        self[0].action()  # it sees the position before itself
        self.weight -= 1 + len(self.popleft().routes)

    def unread(self) -> Counter[Member]:
        counts = Counter[Member]()
        for step in self:
            counts.update({member: len(rows) for member, rows in step.routes.items()})
        return counts
