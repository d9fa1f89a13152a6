"""Moves the cursors of filtered subscriptions past what was not for them.

A log remembers only the events of what it evicts. A cursor that stayed behind rows which a filter
kept out would, at the next node, be taken to have missed them. Telling each subscription of each
batch would cost as much as having no filter. So the live feeds of one link form a *convoy*, which
is moved on with one message now and then, and the source is held until it has been.
"""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from nexusnotify.log.log import Log
from nexusnotify.stream.feed import Feed
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch

if TYPE_CHECKING:
    from nexusnotify.node.receiving.source_feed import SourceFeed

_SHORTEST_WAIT_S = 2.0
_WAIT_PER_CONVOY_S = 0.002  # so that moving them on takes a few percent of the time


class Convoy:
    def __init__(self, number: int) -> None:
        self.number = number
        self.feeds: dict[SourceFeed, None] = {}


class Convoys:
    def __init__(self, log: Callable[[], Log], on_moved: Callable[[], None]) -> None:
        self.held: int | None = None  # the position before the first batch that nobody was told of
        self._log = log
        self._on_moved = on_moved
        self._convoys: dict[object, Convoy] = {}
        self._nodes: dict[Feed, int] = {}
        self._timer: asyncio.TimerHandle | None = None

    def join(self, feed: "SourceFeed") -> None:
        reader = feed.reader
        self._advance(feed, self._log().head)
        if reader.convoy_key not in self._convoys:
            self._convoys[reader.convoy_key] = Convoy(next(reader.channel.numbers))
        convoy = self._convoys[reader.convoy_key]
        convoy.feeds[feed] = None
        reader.channel.send(m.Joined(reader.id, feed.source, convoy.number))

    def leave(self, feed: "SourceFeed", passed: int = 0) -> None:
        reader = feed.reader
        convoy = self._convoys.get(reader.convoy_key)
        if convoy and feed in convoy.feeds:
            del convoy.feeds[feed]
            if not convoy.feeds:
                del self._convoys[reader.convoy_key]
            reader.channel.send(m.Joined(reader.id, feed.source, 0))
            self._advance(feed, passed)

    def grew(self, old_head: int) -> None:
        if self.held is None and (self._convoys or self._nodes):
            self.held = old_head
            wait_s = max(_SHORTEST_WAIT_S, _WAIT_PER_CONVOY_S * len(self._convoys))
            self._timer = asyncio.get_running_loop().call_later(wait_s, self.move_on)

    def kept_from(self, feed: Feed, last: int) -> None:
        """Another node's filters let nothing of a batch through."""
        self._nodes[feed] = last

    def move_on(self) -> None:
        self.held, head = None, self._log().head
        self.stop()
        for convoy in self._convoys.values():
            first = next(iter(convoy.feeds))
            first.reader.channel.send(m.Passed(convoy.number, head))
            # One feed's acknowledgement shows that the message before has arrived too.
            # Not one that was told that the source has nothing more for it: that would be undone.
            following = (one for one in convoy.feeds if one.reported is m.State.LIVE)
            if chosen := next(following, None):
                others = (one for one in following if not one.overrun)
                self._advance(next(others, chosen) if chosen.overrun else chosen, head)
        nodes, self._nodes = self._nodes, {}
        for feed, last in nodes.items():
            if feed.stream and feed.live:
                self._advance(feed, last)
        self._on_moved()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _advance(self, feed: Feed, position: int) -> None:
        if feed.told < position and position > 0:
            feed.deliver_nothing(Batch.empty(position, self._log().mark_at(position).time))
