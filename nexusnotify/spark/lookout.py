"""On the driver: learns how far the sources have got, and holds what Spark has yet to commit.

A lasting subscription, the *watch*, hears of sources coming and going. It travels in a convoy, so
it hears of their progress seconds late. A new one is told at once, so each look makes a *probe*.
Each look also moves the *anchor* up to what Spark has committed.
"""

import asyncio
import contextlib
import math
from dataclasses import replace

from nexusnotify.client.reading.bookmark import Positions
from nexusnotify.client.receiver import NotificationReceiver
from nexusnotify.client.subscription import Subscription
from nexusnotify.errors import Timeout
from nexusnotify.log.cursor import Cursor, Place, from_text, outdated, to_text
from nexusnotify.model import Gap
from nexusnotify.spark.offsets import Offset, gap_error, spans_between
from nexusnotify.spark.options import Reading
from nexusnotify.spark.tallies import Anchor, Tally, probing, sliver
from nexusnotify.tasks import now
from nexusnotify.wire import messages as m
from nexusnotify.wire.messages import State

_LOOK_EVERY_S = 0.2  # an idle Spark would ask a hundred times a second
_STEP_WITHIN_S = 1.0
_STAMPS_PER_RETENTION = 10


class Lookout:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._receiver = NotificationReceiver(**reading.client)
        self._tally = Tally(self._receiver)
        self._watch: Subscription | None = None
        self._anchor: Anchor | None = None
        self._offered: tuple[Offset, dict[bytes, Gap]] | None = None
        self._next_look_at = -math.inf

    @property
    def neighbours(self) -> m.Neighbours:
        """Nodes for the workers to try, should those that the user named be gone."""
        seeker = self._receiver._connection.seeker
        return m.Neighbours([*seeker.neighbours, *seeker.last_urls], seeker.owners.known)

    async def hold_batch(self, start: Offset, end: Offset) -> None:
        """After a restart, Spark runs its unfinished batch before it asks for an offset."""
        if not self._watch and end.cursor:
            await self._start_watch(end.cursor)
            spans = spans_between(start, end)
            await self._move_anchor({source: Place(span.after) for source, span in spans.items()})

    async def latest(self, start: Offset, *, thorough: bool = False) -> Offset:
        """The end of the next batch, or `start` if there is none. Spark has committed `start`.

        If `thorough`, it waits to hear from every source. Else, with no node, the query waits.
        """
        watch = self._watch or await self._start_watch(start.cursor or self._reading.start)
        committed, _ = start.places()
        self._forget(start, committed)
        if self._tally.is_outdated and self._receiver.connected:
            watch = await self._renew_watch(committed)
        await self._move_anchor(committed)
        if thorough and not await self._tally.caught_up(self._reading.timeout_s):
            raise Timeout(
                f"not every source told how far it has got within {self._reading.timeout_s:g} s "
                "(try again, or raise the option timeout)"
            )
        await asyncio.sleep(max(0, self._next_look_at - now()))
        probed = await self._probe()
        watch._check_error()
        end = self._offset(start, self._furthest(committed, probed))
        self._offered = end, dict(self._tally.open_gaps)
        return end

    async def close(self) -> None:
        await self._receiver.close()

    async def _start_watch(self, start: str | Positions) -> Subscription:
        if isinstance(start, Positions):
            cursor = start.cursor
        else:
            cursor = {} if start in ("now", "retained") else from_text(start, now())[0]
        self._tally.units = self._reading.units
        self._tally.begins = {s: place.position for s, place in cursor.items()} | self._tally.begins
        selector = sliver(self._reading.selector)
        self._watch = await self._receiver._open(self._tally, selector, None, start, None, None)
        return self._watch

    async def _renew_watch(self, committed: Cursor) -> Subscription:
        tally, orders = self._tally, self._receiver._orders
        positions = Positions(self._furthest(committed, {}))
        orders.withdraw(tally)
        tally.number, tally.is_outdated = next(orders.numbers), False
        tally.leave_convoys()
        return await self._start_watch(positions)

    async def _move_anchor(self, committed: Cursor) -> None:
        if not self._receiver.connected:
            return
        cursor = {
            source: Place(
                committed[source].position if source in committed else self._tally.begins[source],
                place.state,
            )
            for source, place in self._tally.arrived.items()
        }
        anchor, selector = Anchor(self._receiver), self._reading.selector
        with contextlib.suppress(TimeoutError):  # then the old one stays
            async with asyncio.timeout(_STEP_WITHIN_S):
                await self._receiver._open(anchor, selector, None, Positions(cursor), None, None)
            if self._anchor:
                self._receiver._orders.withdraw(self._anchor)
            self._anchor = anchor

    async def _probe(self) -> Cursor:
        began, tally = now(), Tally(self._receiver)
        if self._receiver.connected and any(
            not place.state for place in self._tally.arrived.values()
        ):
            selector = sliver(self._reading.selector)
            # What it has heard by then is true, and the watch hears the rest.
            with contextlib.suppress(TimeoutError):
                async with (
                    asyncio.timeout(_STEP_WITHIN_S),
                    probing(self._receiver, tally, selector, "now"),
                ):
                    await tally.caught_up(_STEP_WITHIN_S)
        self._next_look_at = now() + max(_LOOK_EVERY_S, now() - began)
        return tally.cursor()

    def _furthest(self, committed: Cursor, probed: Cursor) -> Cursor:
        """The sources of the watch, each as far as it is known to have got."""
        cursor = self._tally.cursor()
        for source, place in cursor.items():
            if source in self._tally.left_at and place.state:
                place.position = self._tally.left_at[source]  # no worker would find it any more
            elif source in probed:
                place.position = max(place.position, probed[source].position)
            if source in committed:
                place.position = max(place.position, committed[source].position)
        return cursor

    def _offset(self, start: Offset, cursor: Cursor) -> Offset:
        before, stamp = start.places()
        # A lost source that is back has carried on from where it was.
        gaps = [
            replace(gap, first=cursor[source].position + 1) if source else gap
            for source, gap in self._tally.open_gaps.items()
            if not source or cursor[source].state is State.LOST
        ]
        if gaps and not self._reading.allow_gaps:
            raise gap_error(gaps[0])
        # An idle query renews its cursor now and then, or a restart would find it too old.
        retention_s = self._receiver._orders.retention_s()
        assert self._watch
        present = self._watch._bookmark.stamp.cluster_time
        is_due = retention_s and abs(present - stamp) > retention_s / _STAMPS_PER_RETENTION
        if start.cursor and not gaps and not is_due and _standing(before) == _standing(cursor):
            return start
        begins = {s.hex(): self._tally.begins[s] for s in cursor if s not in before}
        return Offset(cursor=to_text(cursor, present, now()), begins=begins, gaps=gaps)

    def _forget(self, start: Offset, committed: Cursor) -> None:
        """Drop the gaps that Spark has had, and the sources that it has seen go long ago."""
        tally, orders = self._tally, self._receiver._orders
        if self._offered and self._offered[0] == start:
            had = self._offered[1]
            tally.open_gaps = {s: g for s, g in tally.open_gaps.items() if had.get(s) is not g}
        if (retention_s := orders.retention_s()) and orders.connection.channel:
            had_all, current = _standing(committed), _standing(self._furthest(committed, {}))
            gone = outdated(tally.arrived, now() - 2 * retention_s)
            gone = [s for s in gone if had_all.get(s) == current[s] and s not in tally.open_gaps]
            for source in gone:
                del tally.arrived[source], tally.begins[source]
                tally.left_at.pop(source, None)
                tally.join_convoy(source, None)
            for part in m.chunks(gone):
                orders.connection.channel.send(m.Forget(tally.number, part))


def _standing(cursor: Cursor) -> dict[bytes, tuple[int, State]]:
    return {source: (place.position, place.state) for source, place in cursor.items()}
