"""One source as a node sees it: a log, and the feeds that read it."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

from nexusnotify.limits import ACK_DELAY_S, MIB
from nexusnotify.log.log import Log
from nexusnotify.stream.feed import Feed, Reader
from nexusnotify.stream.pace import REVIEWS_PER_WINDOW, Pace
from nexusnotify.tasks import Later, Soon
from nexusnotify.wire.messages import SourceInfo, State

# With hold=0 a source never waits, but its `flush` still needs to know whom to give up on.
_WINDOW_WITHOUT_HOLD_S = 1.0
_SETTLE_AFTER_BYTES = MIB


class Standing(NamedTuple):
    """Where the slowest feed that holds the source stands, and which feeds hold nothing."""

    received: int
    kept: int
    unfinished: list[Feed]
    overrun: list[Feed]


class Stream(ABC):
    log: Log

    def __init__(self, info: SourceInfo) -> None:
        self.info = info
        self.state = State.LIVE
        self.complete = False  # the source has ended or is lost, and all of its log is here
        self.gone_at = math.inf
        self.feeds: dict[Reader, Feed] = {}
        self.touch = Soon(self._take_stock)
        self.touch_later = Later(self.touch, ACK_DELAY_S)
        self._pressed = False
        self.pressed_until = self._grown_bytes = 0
        self._busy: dict[Feed, None] = {}
        self._review_timer: asyncio.TimerHandle | None = None

    @property
    def window_s(self) -> float:
        return self.info.hold_s or _WINDOW_WITHOUT_HOLD_S

    @property
    def busy(self) -> Iterable[Feed]:
        """Every feed that has something outstanding, and perhaps some that just had."""
        return self._busy.keys()

    @abstractmethod
    def covers(self, feed: Feed) -> bool:
        """Whether the log here has all that the feed wants after its position."""

    @abstractmethod
    def recover(self, feed: Feed) -> None:
        """Bring on a feed that is not covered, and give it its next turn."""

    @abstractmethod
    def before_settling(self, pressed_until: int) -> None:
        """Send whatever was put off that keeps this position from being settled."""

    @abstractmethod
    def settle(self, standing: Standing) -> None:
        """Pass on towards the source how far the feeds have got."""

    def add_feed(self, feed: Feed) -> None:
        feed.stream = self
        feed.attachment = self.info.attachment
        self.feeds[feed.reader] = feed
        feed.take_turn()

    def remove_feed(self, feed: Feed) -> None:
        if feed.live:
            feed.position = max(feed.position, self.log.head)
            feed.live = False
        feed.stream = None
        feed.reader.waiting.pop(feed, None)
        del self.feeds[feed.reader]
        self._busy.pop(feed, None)
        self.touch()

    def stir(self, feed: Feed, *, routine: bool = False) -> None:
        """News of routine progress may wait for more, unless the source waits for it."""
        self._busy[feed] = None
        if routine and not self._pressed:
            self.touch_later()
        else:
            self.touch()

    def grew(self, size_bytes: int) -> None:
        self._grown_bytes += size_bytes
        if self._pressed or self._grown_bytes >= _SETTLE_AFTER_BYTES:
            self.touch()
        else:
            self.touch_later()

    def press(self, position: int) -> None:
        """Have everything up to `position` acknowledged as soon as it can be."""
        self.pressed_until = max(self.pressed_until, position)
        self.touch()

    def finish(self, state: State, gone_at: float) -> None:
        self.state, self.complete, self.gone_at = state, True, gone_at
        for feed in list(self.feeds.values()):
            if feed.live:
                feed.reader.conclude(feed, self)

    def standing(self) -> Standing:
        """Only feeds with something outstanding are looked at, however many there are in all."""
        received = kept = head = self.log.head
        unfinished, overrun = [], []
        for feed in list(self._busy):
            if feed.idle:
                del self._busy[feed]
            elif feed.overrun:
                overrun.append(feed)
            else:
                unfinished.append(feed)
                received = min(received, feed.needs_after(feed.received, head))
                kept = min(kept, feed.needs_after(feed.kept, head))
        return Standing(received, kept, unfinished, overrun)

    def stop(self) -> None:
        """Free the log and the timers. The feeds must have been taken off."""
        self.touch.cancel()
        self.touch_later.cancel()
        if self._review_timer:
            self._review_timer.cancel()
        self.log.evict(self.log.head)

    def _take_stock(self) -> None:
        self.before_settling(self.pressed_until)
        standing = self.standing()
        self._grown_bytes, self._pressed = 0, standing.kept < self.pressed_until
        if self._pressed:
            for feed in standing.unfinished:
                feed.reader.hurry(feed, self.pressed_until)
        self.settle(standing)
        if standing.unfinished and self._review_timer is None:
            period_s = self.window_s / REVIEWS_PER_WINDOW
            self._review_timer = asyncio.get_running_loop().call_later(period_s, self._review)

    def _review(self) -> None:
        self._review_timer = None
        for feed in self._busy:
            if feed.awaits_news:
                feed.pace = None
            elif feed.pace is None:
                feed.pace = Pace(feed.reader)
            else:
                # A feed that waits for a slow link is not excused by the reader's empty queue.
                excused = self.covers(feed) or feed.is_current
                feed.pace.review(feed.reader, self.window_s, excused_by_ease=excused)
                feed.reader.note_slowness(feed.pace.slow_s(self.window_s))
        # A short trial must not be lost merely because acknowledgements were put off.
        self.press(self.log.head if self.window_s < 10 * ACK_DELAY_S else 0)
