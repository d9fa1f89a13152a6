"""The feed of a subscription that has a tolerance. It is never live, and only ever fetches.

The stream's own log just tells how far the source has got, so that the feed holds it as any other.
"""

import math
from typing import TYPE_CHECKING

from nexusnotify.limits import KIB
from nexusnotify.node.receiving.source_feed import SourceFeed
from nexusnotify.wire import messages as m

if TYPE_CHECKING:
    from nexusnotify.node.receiving.subscriber import Subscriber

_TO_THE_END = 2**62
# A fetch that waits reserves no credit, so it may bring only a little.
_WAITING_BUDGET_BYTES = 16 * KIB
_AS_BEFORE = m.Selector(("**",))


class ThinnedFeed(SourceFeed):
    __slots__ = ("at_head", "is_drained", "ticket")

    def __init__(
        self, reader: "Subscriber", source: bytes, position: int, since: float = -math.inf
    ) -> None:
        super().__init__(reader, source, position, since)
        self.start_afresh()

    @property
    def is_current(self) -> bool:
        return self.at_head

    @property
    def awaits_news(self) -> bool:
        return self.at_head and self.kept >= self.told and self not in self.reader.waiting

    @property
    def idle(self) -> bool:
        return (
            self.awaits_news and self.stream is not None and self.position >= self.stream.log.head
        )

    def start_afresh(self) -> None:
        self.ticket = 0
        self.at_head = self.is_drained = False

    def step(self) -> None:
        assert self.stream
        if not self.is_drained:
            self.stream.fetcher.start(self, _TO_THE_END)
        elif self.stream.complete:
            self.reader.conclude(self, self.stream)

    def wake(self) -> None:
        """The stream has grown or is complete. Only a drained feed has no fetch to tell it so."""
        assert self.stream
        self.stream.stir(self, routine=True)
        if self.is_drained:
            self.is_drained = self.at_head = self.position >= self.stream.log.head
            self.take_turn()
            self.reader.pump()

    def prepare(self, fetch: m.Fetch) -> None:
        fetch.ticket, self.ticket = self.ticket, 0
        if self.at_head and fetch.ticket:
            fetch.waits, fetch.selector, fetch.budget_bytes = (
                True,
                _AS_BEFORE,
                _WAITING_BUDGET_BYTES,
            )

    def receive(self, fetch: m.Fetch, page: m.Page) -> bool:
        if page.batches:
            self.since = -math.inf  # the source's node has left out what is older
        if self.pace:
            self.pace.credit(page.end - max(page.start, self.position))
        is_sound = super().receive(fetch, page)
        # A node of an earlier release sends everything, and its fetches never wait.
        is_plain = not (page.ticket or fetch.waits or self.earlier) and fetch.start is m.Start.NOW
        assert self.stream
        self.is_drained = page.is_last or (is_plain and self.position >= self.stream.log.head)
        self.at_head = page.at_head or self.is_drained
        self.ticket = page.ticket if is_sound else 0
        return is_sound
