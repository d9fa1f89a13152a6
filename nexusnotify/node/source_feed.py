"""A subscription's feed of one source."""

import asyncio
import math
from typing import TYPE_CHECKING

from nexusnotify.stream.feed import Feed
from nexusnotify.wire.messages import State

if TYPE_CHECKING:
    from nexusnotify.node.interest import LocalStream
    from nexusnotify.node.subscriber import Subscriber


class SourceFeed(Feed):
    """It outlives its streams, because a source may return, here or at another node."""

    __slots__ = ("fresh", "joined_at", "latest_until", "name", "reported", "timer")
    reader: "Subscriber"
    stream: "LocalStream | None"

    def __init__(
        self, reader: "Subscriber", source: bytes, position: int, since: float = -math.inf
    ) -> None:
        super().__init__(reader, source, position, since)
        self.fresh = position < 0  # no cursor says that the source was there before
        self.latest_until = 0  # up to here it wants only the latest values
        self.name = ""
        self.joined_at = 0.0
        self.reported: State | None = None
        self.timer: asyncio.TimerHandle | None = None
