"""A subscription's feed of one source."""

import asyncio
import math
from bisect import bisect_right
from operator import itemgetter
from typing import TYPE_CHECKING

from nexusnotify.errors import ProtocolError
from nexusnotify.stream.feed import OVERRUN, Feed
from nexusnotify.tasks import now
from nexusnotify.wire.batch import Batch
from nexusnotify.wire.messages import Fetch, Page, Selector, State, latest

if TYPE_CHECKING:
    from nexusnotify.node.receiving.interest import LocalStream
    from nexusnotify.node.receiving.subscriber import Subscriber

_MAX_DUE = 2048
_FORGOTTEN = "expired: the subscription had moved too often since to say what it wanted then"
_MALFORMED = "undecodable: the source sent a malformed page"


class SourceFeed(Feed):
    """It outlives its streams, because a source may return, here or at another node."""

    __slots__ = (
        "due",
        "earlier",
        "fresh",
        "joined_at",
        "latest_until",
        "name",
        "past",
        "reported",
        "timer",
    )
    reader: "Subscriber"
    stream: "LocalStream | None"

    def __init__(
        self, reader: "Subscriber", source: bytes, position: int, since: float = -math.inf
    ) -> None:
        super().__init__(reader, source, position, since)
        self.fresh = position < 0  # no cursor says that the source was there before
        self.latest_until = 0  # up to here it wants only the latest values
        self.earlier: tuple[tuple[float, Selector], ...] = reader.earlier  # still to be fetched
        self.past = 0  # up to here it was published before `subscribe` or the last `move` returned
        self.name = ""
        self.joined_at = 0.0
        self.reported: State | None = None
        self.timer: asyncio.TimerHandle | None = None
        # While it is behind: the ranges of the only batches that match, if those are known. Else
        # each of a receiver's many subscriptions would read all that came for the others.
        self.due: list[tuple[int, int]] | None = None

    def offer_part(self, part: Batch, whole: Batch, span: tuple[int, int]) -> None:
        """Unlike another feed, it is told of matches while it is behind too."""
        assert self.stream
        if self.live and self.reader.has_room():
            self.deliver(part)
            return
        if self.live:
            self.due = []
        elif self.due and len(self.due) >= _MAX_DUE:
            # Of the evicted ones, the first is enough to find the gap.
            floor = self.stream.log.floor.seq
            self.due[1:] = [one for one in self.due[1:] if one[1] > floor]
            self.due = self.due if len(self.due) < _MAX_DUE // 2 else None
        if self.due is not None:
            self.due.append(span)
            self.stream.shelf.put(self, part, whole)
        if self.live:
            self.fall_behind(span[0])
            self.reader.pump()

    def receive(self, fetch: Fetch, page: Page) -> bool:
        """Deliver a page, and return whether it was sound."""
        if page.missed > self.position:
            self.miss(page.missed, OVERRUN if fetch.selector.notifications else _FORGOTTEN)
        try:
            for body, end_age_s, age_s in page.batches:
                time = now()
                self.deliver(Batch.parse(body, latest(time - end_age_s, time), time - age_s))
        except ProtocolError:
            self.miss(max(page.end, self.position + 1), _MALFORMED)
            return False
        self.position = max(self.position, page.end)
        return True

    def select(self, batch: Batch) -> Batch | None:
        assert self.stream
        return self.stream.shelf.take(self, batch) or super().select(batch)

    def step(self) -> None:
        assert self.stream
        if self.due is not None:
            del self.due[: bisect_right(self.due, self.position, key=itemgetter(1))]
            self.position = max(self.position, self.due[0][0] if self.due else self.stream.log.head)
        super().step()
        if self.live:
            self.due = None
            if self.stream and self.reader.interest.is_sifted:
                self.stream.convoys.join(self)

    def fall_behind(self, head: int) -> None:
        assert self.stream
        self.stream.convoys.leave(self, head)
        super().fall_behind(head)
