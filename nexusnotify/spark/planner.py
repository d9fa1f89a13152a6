"""On the driver: learns how far the sources have got, and holds what Spark has yet to commit.

Its one subscription is sent tallies instead of rows. Its cursor, and the numbers that it has been
told of since the last batch, make the next offset.
"""

import asyncio
import math
from collections.abc import Callable

from nexusnotify.client.reading.inbox import Inbox
from nexusnotify.client.reading.times import Start
from nexusnotify.client.reading.unpacking import Item
from nexusnotify.client.tap import Tap
from nexusnotify.errors import Timeout
from nexusnotify.log.cursor import Cursor
from nexusnotify.model import Gap
from nexusnotify.spark.offsets import Offset, Span, gap_error
from nexusnotify.spark.options import ReadOptions
from nexusnotify.tasks import now
from nexusnotify.wire import messages as m
from nexusnotify.wire.messages import State

_LOOK_EVERY_S = 0.2  # an idle Spark would ask a hundred times a second
_CATCH_UP_WITHIN_S = 1.0
_STAMPS_PER_RETENTION = 10


class _Tallies(Inbox):
    """Keeps what Spark has yet to be given: a span for each source, and the gaps with no end."""

    def __init__(self, number: int, on_progress: Callable[[Inbox], None]) -> None:
        super().__init__(number, on_progress)
        self.spans: dict[str, Span] = {}
        self.open_gaps: dict[str, Gap] = {}
        self.on_moved = self.changed.notify

    def add_tally(self, info: m.SourceInfo, journal: int, after: int, last: int) -> None:
        self._extend(info.id.hex(), max(after, self.place_of(info, journal).seq), last)
        super().add_tally(info, journal, after, last)

    def enqueue(self, item: Item) -> None:
        super().enqueue(item)
        gap = self.advance()
        assert gap
        if gap.last is None:
            self.open_gaps[gap.source] = gap
        else:  # the workers report it, each for its shard
            self._extend(gap.source, gap.first - 1, gap.last)

    def current_gaps(self) -> list[Gap]:
        """A lost source that is back has carried on from where it was."""
        for source in filter(None, list(self.open_gaps)):
            place = self.arrived.get(bytes.fromhex(source))
            if place and place.state is not State.LOST:
                del self.open_gaps[source]
        return list(self.open_gaps.values())

    def forget(self, given: Offset) -> None:
        for source, (_, until) in given.spans.items():
            self._extend(source, until, self.spans.pop(source).until)
        for gap in given.gaps:
            if self.open_gaps.get(gap.source) == gap:
                del self.open_gaps[gap.source]

    def _extend(self, source: str, after: int, until: int) -> None:
        if after < until:
            self.spans[source] = self.spans.get(source, Span(after, until))._replace(until=until)


class BatchPlanner:
    def __init__(self, reading: ReadOptions) -> None:
        self._reading = reading
        self._tap = Tap(reading.client, _Tallies)
        self._offered: Offset | None = None
        self._next_look_at = -math.inf

    @property
    def neighbours(self) -> m.Neighbours:
        """Nodes for the workers to try, should those that the user named be gone."""
        return self._tap.neighbours

    async def hold_batch(self, start: Offset, end: Offset) -> None:
        """After a restart, Spark runs its unfinished batch before it asks for an offset."""
        if not self._tap.is_open and end.cursor:
            self._tap.save(start.decoded().positions)
            await self._open(end.cursor)

    async def latest(self, start: Offset, *, thorough: bool = False) -> Offset:
        """The end of the next batch, or `start` if there is none. Spark has committed `start`.

        If `thorough`, it waits to hear from every source. Else, with no node, the query waits.
        """
        tap, committed = self._tap, start.decoded()
        if start == self._offered:
            tap.inbox.forget(start)
            self._offered = None
            # A source's hold starts anew once all is committed that it had just after this commit.
            self._next_look_at = now() + _LOOK_EVERY_S
        tap.save(committed.positions)
        if not tap.is_open:
            await self._open(start.cursor or self._reading.start)
        await asyncio.sleep(max(0, self._next_look_at - now()))
        timeout_s = self._reading.timeout_s
        if not await self._caught_up(timeout_s if thorough else _CATCH_UP_WITHIN_S) and thorough:
            raise Timeout(
                f"not every source told how far it has got within {timeout_s:g} s "
                "(try again, or raise the option timeout)"
            )
        tap.check()
        self._next_look_at = now() + _LOOK_EVERY_S
        end = Offset(
            cursor=tap.cursor(), spans=dict(tap.inbox.spans), gaps=tap.inbox.current_gaps()
        )
        if end.gaps and not self._reading.allow_gaps:
            raise gap_error(end.gaps[0])
        if start.cursor and not (end.spans or end.gaps or self._is_due(committed, end.decoded())):
            return start
        self._offered = end
        return end

    async def close(self) -> None:
        await self._tap.close()

    async def _open(self, start: Start) -> None:
        self._tap.inbox.units = self._reading.units
        await self._tap.open(self._reading.selector, start)

    async def _caught_up(self, within_s: float) -> bool:
        tap, deadline = self._tap, now() + within_s
        while tap.is_catching_up or not tap.connected:
            if now() >= deadline:
                return False
            await tap.inbox.changed.wait(min(deadline, now() + _LOOK_EVERY_S))
        return True

    def _is_due(self, old: Cursor, new: Cursor) -> bool:
        """An empty batch frees what a filter kept out, and keeps the cursor young for a restart."""
        retention_s = self._tap.retention_s or math.inf
        is_old = abs(new.time - old.time) > retention_s / _STAMPS_PER_RETENTION
        return is_old or _standing(old) != _standing(new)


def _standing(cursor: Cursor) -> tuple[dict[int, int], dict[bytes, State]]:
    return cursor.positions, {source: place.state for source, place in cursor.places.items()}
