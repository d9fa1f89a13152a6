"""A feed is one reader's progress through one source's log.

A feed is *live* while its reader takes each batch as it arrives; then it costs nothing until a
batch matches. When the reader runs out of room the feed falls behind, and reads the log in turns
with the reader's other feeds until it has caught up.
"""

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from nexusnotify.stream.pace import Pace
from nexusnotify.wire.batch import Batch

if TYPE_CHECKING:
    from nexusnotify.stream.stream import Stream

OVERRUN = "overrun: the source's buffer turned over before this was read"


class Reader(ABC):
    """Where feeds lead: a subscription, or another node on behalf of all of its subscriptions."""

    __slots__ = ("taken_bytes", "taken_count", "waiting")

    def __init__(self) -> None:
        self.waiting: dict[Feed, None] = {}
        self.taken_bytes = self.taken_count = 0

    @property
    @abstractmethod
    def patterns(self) -> tuple[str, ...]: ...

    @abstractmethod
    def has_room(self) -> bool: ...

    @abstractmethod
    def times_eased(self) -> int:
        """A count that goes up whenever the reader is seen to be keeping up."""

    @abstractmethod
    def select(self, batch: Batch) -> Batch | None: ...

    @abstractmethod
    def send_batch(self, feed: "Feed", previous: int, batch: Batch) -> None: ...

    @abstractmethod
    def send_gap(self, feed: "Feed", first: int, last: int, reason: str) -> None: ...

    @abstractmethod
    def hurry(self, feed: "Feed", position: int) -> None:
        """Ask for what the feed has sent, up to `position`, to be acknowledged now."""

    @abstractmethod
    def conclude(self, feed: "Feed", stream: "Stream") -> None:
        """The feed has delivered all of a log whose source has ended or is lost."""

    @abstractmethod
    def note_slowness(self, slow_s: float) -> None:
        """One of its feeds has been below the pace for this long."""

    def pump(self) -> None:
        while self.waiting and self.has_room():
            feed = next(iter(self.waiting))
            del self.waiting[feed]
            feed.step()
        if not self.waiting:
            self.waiting.clear()  # an emptied dict keeps its table, and there may be a million


class Feed:
    """The numbers, from low to high: `kept`, `received`, `told`, `position`.

    The reader needs nothing again up to `kept`, has queued all up to `received`, and was sent all
    up to `told`. From there to `position` nothing matched. Batches older than `since` are passed
    over until the first is sent.
    """

    __slots__ = (
        *("attachment", "kept", "live", "pace", "position", "reader", "received"),
        *("since", "source", "stream", "told"),
    )

    def __init__(self, reader: Reader, source: bytes, position: int, since: float = -math.inf):
        """A position of -1 is one that `begin` will give. Until then the feed holds everything."""
        self.reader = reader
        self.source = source
        self.stream: Stream | None = None
        self.attachment = -1
        self.position = self.told = self.received = self.kept = position
        self.since = since
        self.live = False
        self.pace: Pace | None = None

    @property
    def idle(self) -> bool:
        return self.live and self.kept >= self.told

    @property
    def is_current(self) -> bool:
        """Whether it has caught up."""
        return self.live

    @property
    def awaits_news(self) -> bool:
        """Whether it only seems to lag, since the source's node puts off telling it of nothing."""
        return False

    @property
    def overrun(self) -> bool:
        """Too slow to hold the source, from when that was judged until it has caught up."""
        if self.pace and self.pace.failed and self.is_current and self.pace.has_eased(self.reader):
            self.pace = None
        return self.pace is not None and self.pace.failed

    def needs_after(self, acknowledged: int, head: int) -> int:
        """The number after which the log matters to this feed, going by `kept` or `received`."""
        if acknowledged < self.told:
            return acknowledged
        return head if self.live else self.position

    def lacks(self, head: int) -> bool:
        """Whether its reader has yet to queue some of the log."""
        return self.needs_after(self.received, head) < head

    def begin(self, position: int) -> None:
        self.position = self.told = self.received = self.kept = position

    def offer(self, batch: Batch, old_head: int) -> None:
        """Hand a live feed the matching part of a batch that has just arrived."""
        if self.reader.has_room():
            self.deliver(batch)
        else:
            self.fall_behind(old_head)
            self.reader.pump()

    def fall_behind(self, head: int) -> None:
        if self.live:
            _ = self.overrun  # being live is what lets it recover
            self.position = max(self.position, head)
            self.live = False
        self.take_turn()

    def take_turn(self) -> None:
        assert self.stream
        self.reader.waiting[self] = None
        self.stream.stir(self)

    def step(self) -> None:
        """Read one batch of the log, or go live."""
        stream = self.stream
        assert stream
        if not stream.covers(self):
            stream.recover(self)
            return
        batch = stream.log.next_after(self.position)
        if batch is None:
            self.live = True
            stream.stir(self)
            if stream.complete:
                self.reader.conclude(self, stream)
            return
        wanted = self.select(batch)
        if wanted is not None:
            self.deliver(wanted)
        self.position = batch.last
        self.take_turn()

    def select(self, batch: Batch) -> Batch | None:
        return self.reader.select(batch)

    def deliver(self, batch: Batch) -> None:
        assert self.stream
        new = batch.after(self.position)
        if new is not None and new.time >= self.since:
            previous = self._tell(new.first, new.last)
            self.reader.send_batch(self, previous, new)

    def deliver_nothing(self, empty: Batch) -> None:
        """Tell the reader how far the feed has got without it."""
        if empty.time >= self.since:
            position = self.position
            self.reader.send_batch(self, self._tell(empty.first, empty.last), empty)
            self.position = max(self.position, position)

    def miss(self, last: int, reason: str = OVERRUN) -> None:
        """Report a gap from the position up to `last`."""
        first = self.position + 1
        self._tell(first, last)
        self.reader.send_gap(self, first, last, reason)

    def _tell(self, first: int, last: int) -> int:
        previous = self.told
        if self.received >= previous:
            self.received = first - 1
            if self.kept >= previous:
                self.kept = first - 1
        if self.stream:
            self.stream.stir(self, routine=True)
        self.position = self.told = last
        self.since = -math.inf
        return previous
