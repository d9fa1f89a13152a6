"""What a subscription wants, and how far behind it is known to be."""

import math
from dataclasses import dataclass, field

from msgspec.structs import replace

from nexusnotify.client.reading.inbox import Inbox
from nexusnotify.client.reading.moves import Moves
from nexusnotify.tasks import now
from nexusnotify.wire import messages as m


@dataclass(slots=True, eq=False)
class Reader:
    """One subscription, as far as sources concern it. `since` is when it began, if that matters."""

    inbox: Inbox
    selector: m.Selector
    start: m.Start
    since: float
    earlier: Moves = ()
    group: bytes = b""
    placed_at: float = 0.0
    news_before: float = math.inf  # how many had come when `subscribe` returned; 0 if it resumed
    # The heads of the journals that it was behind in when it was placed.
    targets: dict[int, int] = field(default_factory=dict)
    # For those that it has been behind in: up to where they have rows of sources that have gone.
    last_ends: dict[int, int] = field(default_factory=dict)
    # The journals that its node has stopped following since it was placed, while it was live there.
    kept_up_with: tuple[int, ...] = ()

    def wanted_at(self, time: float, source: bytes) -> m.Selector:
        earlier = (one for until, one in self.earlier if time < m.earliest_stamp(until, now()))
        selector = next(earlier, self.selector)
        if selector.filter and selector.filter.been is None and source not in self.inbox.arrived:
            # It looks everywhere only for the sources that it had left behind.
            return replace(selector, filter=replace(selector.filter, been=()))
        return selector

    @property
    def was_placed_to_move(self) -> bool:
        return bool(self.earlier) and self.placed_at < self.earlier[-1][0] + 1

    @property
    def follows_news(self) -> bool:
        return self.selector.offers or self.inbox.has_roster

    @property
    def is_catching_up(self) -> bool:
        inbox = self.inbox
        return any(
            one not in inbox.closed_at
            and one not in inbox.live
            and inbox.positions.get(one, -1) < head
            for one, head in self.targets.items()
        )
