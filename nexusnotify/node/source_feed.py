"""A subscription's feed of one source."""

import asyncio
import math
from typing import TYPE_CHECKING

from nexusnotify.stream.feed import Feed
from nexusnotify.wire.batch import Batch
from nexusnotify.wire.messages import Choice, State

if TYPE_CHECKING:
    from nexusnotify.node.interest import LocalStream
    from nexusnotify.node.subscriber import Subscriber

_MAX_DUE = 64


class SourceFeed(Feed):
    """It outlives its streams, because a source may return, here or at another node."""

    __slots__ = (
        "due",
        "earlier",
        "fresh",
        "joined_at",
        "latest_until",
        "name",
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
        self.earlier: tuple[tuple[float, Choice], ...] = reader.earlier  # still to be fetched
        self.name = ""
        self.joined_at = 0.0
        self.reported: State | None = None
        self.timer: asyncio.TimerHandle | None = None
        # While it is behind: the ranges of the only batches that match, if those are known. Else
        # each of a receiver's many subscriptions would read all that came for the others.
        self.due: list[tuple[int, int]] | None = None

    def offer(self, batch: Batch, old_head: int) -> None:
        """Unlike another feed, it is told of matches while it is behind too."""
        if self.live and self.reader.has_room():
            self.deliver(batch)
        elif self.live:
            self.due = [(old_head, batch.last)]
            self.fall_behind(old_head)
            self.reader.pump()
        elif self.due is not None:
            self.due = [*self.due, (old_head, batch.last)] if len(self.due) < _MAX_DUE else None

    def step(self) -> None:
        assert self.stream
        if self.due is not None:
            self.due = [(after, last) for after, last in self.due if last > self.position]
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
