"""A subscription's queue at the receiver, with the cursor that filters what enters it.

Batches stay encoded until the application is ready for them, so the byte limit is a true one.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from nexusnotify.client.reading.passes import Passes, arrivals
from nexusnotify.client.reading.unpacking import (
    RUN_BYTES,
    RUN_LENGTH,
    Item,
    Part,
    Read,
    Rows,
    skipped_gap,
    unpack,
)
from nexusnotify.client.reading.watchdog import Watchdog
from nexusnotify.errors import InvalidUnits
from nexusnotify.log.cursor import Cursor, Place
from nexusnotify.model import Context, Gap, Notification, Origin
from nexusnotify.tasks import Signal, now
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch
from nexusnotify.wire.messages import State
from nexusnotify.wire.places import Units
from nexusnotify.wire.terms import SKIPPED

_EXPIRED = "expired: its lifetime was over before it could be handed over"
_REMEMBERED_GAPS = 1000
_LIVE = State.LIVE  # looking it up costs a tenth of a delivery


@dataclass(slots=True)
class _Backlog:
    """Of one source: how many items are queued, and the number before the first of them."""

    items: int
    handed: int


@dataclass(slots=True, eq=False)
class JournalState:
    """What a link's live subscriptions share."""

    id: int
    position: int = 0


class Inbox:
    __slots__ = (
        *("_at_end", "_backlogs", "_gap_origins", "_last_arrival", "_origins", "_passes", "_queue"),
        *("arrived", "call", "changed", "closed_at", "doubts", "live", "number", "on_doubt"),
        *(
            "on_moved",
            "on_place",
            "on_progress",
            "open",
            "positions",
            "queued_bytes",
            "quiet_below",
        ),
        *("ready", "reported", "saved", "slow_s", "taken_bytes", "taken_count"),
        *("read", "unit_error", "units", "watchdog"),
    )

    is_plain = True  # what arrives needs no more than decoding
    has_roster = False  # it has a place for every matching source, even before its first row

    def __init__(self, number: int, on_progress: Callable[["Inbox"], None]) -> None:
        self.number = number
        self.open = True
        self.arrived: dict[bytes, Place] = {}
        self.live: dict[int, JournalState] = {}
        self.positions: dict[int, int] = {}  # in the other journals
        self.closed_at: dict[int, float] = {}  # of those that the node does not follow for it
        self.changed = Signal()
        self.watchdog: Watchdog | None = None
        self.units: Units = ()
        self.read: Read | None = None
        self.unit_error: InvalidUnits | None = None  # from a source's advertisement
        # The next notifications to hand over, last first. Popping one is the whole hot path.
        self.ready: list[Notification] = []
        # Hands `ready` to a callback that is free. If it gives False, `changed` must be told.
        self.call: Callable[[], bool] | None = None
        self.on_progress = on_progress
        self.on_moved: Callable[[], None] | None = None  # the cursor has, with nothing to hand over
        self.on_place: Callable[[Inbox, bytes, bool], None] = _ignore
        self.on_doubt: Callable[[Inbox, str], None] = _ignore
        self.saved: dict[int, int] | None = None  # with a checkpoint, the positions in its file
        self.doubts = 0  # the gaps that name no source, and have not been handed over
        self.slow_s = 0.0  # the node's word, passed on to the next node
        self.queued_bytes = self.taken_bytes = self.taken_count = 0
        self.reported = 0, 0  # the last two, as the node has been told
        self.quiet_below = 0  # up to this many bytes taken, a report that is pending will do
        self._queue: deque[Item] = deque()
        self._backlogs: dict[bytes, _Backlog] = {}
        self._origins: dict[int, deque[Origin]] = {}  # of the queued items, by journal
        self._gap_origins: dict[Gap, Origin | None] = {}
        self._passes: Passes | None = None
        self._last_arrival = 0
        self._at_end: Callable[[], None] | None = None

    @property
    def has_queue(self) -> bool:
        return bool(self._queue)

    @property
    def is_direct(self) -> bool:
        """Whether a few rows may skip the queue, for a reader who waits for them."""
        return self.is_plain and self.saved is None and not (self.watchdog or self.units)

    @property
    def _is_idle(self) -> bool:
        """Its callback has dealt with all that came, and no checkpoint lags behind that."""
        return bool(self.call) and not (self.ready or self._queue)

    def is_queued(self, source: bytes) -> bool:
        return source in self._backlogs

    def position_in(self, journal: int) -> int | None:
        return self.live[journal].position if journal in self.live else self.positions.get(journal)

    def all_positions(self) -> dict[int, int]:
        return self.positions | {one.id: one.position for one in self.live.values()}

    def cursor(self, withheld: Sequence[Notification | Gap] = ()) -> Cursor:
        """What has been handed over, but for `withheld`, the last items that were."""
        places = {source: replace(place) for source, place in self.arrived.items()}
        cursor = Cursor(places, self.all_positions(), self.closed_at)
        for source, backlog in self._backlogs.items():
            _rewind(cursor, source.hex(), backlog.handed)
        origins: list[Origin | None] = [one[0] for one in self._origins.values()]
        ready = self.ready[:]  # another thread may be taking them
        if ready and ready[0]._context is ready[-1]._context:
            ready = ready[-1:]
        for item in [*ready, *reversed(withheld)]:
            if isinstance(item, Gap):
                _rewind(cursor, item.source, item.first - 1)
                origins.append(self._gap_origins.get(item))
            else:
                _rewind(cursor, item.source, item.seq - 1)
                origins.append(item._context.origin)
        for journal, position, _ in filter(None, origins):
            if position < 0:  # it had none yet
                cursor.positions.pop(journal, None)
            elif journal in cursor.positions:
                cursor.positions[journal] = min(position, cursor.positions[journal])
        if self._passes:
            self._passes.undo(cursor, min((one[2] for one in origins if one), default=math.inf))
        return cursor

    def note_pass(self, journal: int, before: int | None) -> None:
        """It may be about to pass over copies of rows that it has not handed over."""
        known = len(self.positions) + len(self.live)
        if self._last_arrival and (known > 1 or before is None) and not self._is_idle:
            self._passes = self._passes or Passes()
            self._passes.add(journal, before, self._last_arrival)
            if self.saved is None:
                self._trim_passes()

    def move_to(self, journal: JournalState, position: int, *, is_live: bool) -> None:
        self.closed_at.pop(journal.id, None)
        self.positions.pop(journal.id, None)
        if self.live.pop(journal.id, None):
            self.quiet_below = 0  # the node watches the pace of one who is behind
        if is_live:
            self.live[journal.id] = journal
        elif position >= 0:
            self.positions[journal.id] = position

    def unfollow(self, journal: int | None = None) -> None:
        for one in list(self.all_positions()) if journal is None else [journal]:
            if one in self.live:
                self.positions[one] = self.live.pop(one).position
            if one in self.positions:
                self.closed_at.setdefault(one, now())

    def place_of(self, info: m.SourceInfo, journal: int, *, is_read: bool = True) -> Place:
        """Its place, now that the source has been heard of in this journal, or is read there."""
        place = self.arrived.get(info.id)
        if place is None:
            place = self.add_place(info.id, Place(0))
        if info.trail and is_read:  # not before, since its latest values may come first
            place.seq = max(place.seq, info.passed_by(self.all_positions()))
        if info.attachment >= place.attachment:
            place.name, place.home = info.name, (journal, info.attachment if is_read else -1)
            place.attachment = info.attachment
        return place

    def add_place(self, source: bytes, place: Place) -> Place:
        self.arrived[source] = place
        self.on_place(self, source, True)
        return place

    def drop_place(self, source: bytes) -> None:
        del self.arrived[source]
        self.on_place(self, source, False)

    @staticmethod
    def add_rows(part: Part, takers: Iterable[tuple["Inbox | None", Rows]]) -> None:
        """To many at once, since a call for each would be a third of a delivery's cost."""
        source, home, arrival, made = part.source, part.home, part.arrival, part.made
        first, last, one_bytes = part.batch.first, part.batch.last, part.size_of(0)
        for inbox, rows in takers:
            if inbox is None or not inbox.open:
                continue
            place, ready, call = inbox.arrived.get(source), inbox.ready, inbox.call
            if place is None or place.home != home:
                place = inbox._place_for(part)
            # For a reader who waits for them, a few rows skip the queue.
            is_direct = call or (inbox.changed and inbox.is_direct)
            if not is_direct or inbox._queue or place.seq >= first:
                inbox._enqueue_rows(part, rows, place)
                continue
            if type(rows) is int and made and not (ready or inbox.read) and (one := made[rows]):
                ready.append(one)
                made[rows], size_bytes, count = None, one_bytes, 1
            elif count := part.hand_to(ready, rows, inbox.read):
                size_bytes = part.size_of(rows)
            else:
                inbox._enqueue_rows(part, rows, place)
                continue
            inbox._last_arrival, place.seq, place.state = arrival, last, _LIVE
            inbox.taken_bytes += size_bytes
            inbox.taken_count += count
            if not (call and call()):
                inbox.changed.notify()
            if inbox.taken_bytes >= inbox.quiet_below:
                inbox.on_progress(inbox)

    def _place_for(self, part: Part) -> Place:
        if part.home:
            return self.place_of(part.info, part.home[0])
        # No position says that latest values have been had.
        place = self.arrived.get(part.source)
        return place or self.add_place(part.source, Place(0, name=part.info.name))

    def _enqueue_rows(self, part: Part, rows: Rows, place: Place) -> None:
        batch, size_bytes = part.batch, part.size_of(rows)
        new = part.subset(rows).after(place.seq)
        if new and new.count:
            self.enqueue(Item(part.source, new, batch.last, size_bytes, context=part.context))
            place.seq, place.state = batch.last, State.LIVE
            if self.watchdog:
                self.watchdog.arrived(batch.born, place.name)
            while self.call and self.top_up() and self.call():
                pass
        else:
            if origin := part.context.origin:
                self.note_pass(*origin[:2])
            self.drop_rows(part, rows)

    def drop_rows(self, part: Part, rows: Rows) -> None:
        """Only their credit is given back."""
        self.taken_bytes += part.size_of(rows)
        self.taken_count += part.count_of(rows)
        self.on_progress(self)

    def add_gap(
        self, source: bytes, after: int, last: int, reason: str, before: tuple[int, int]
    ) -> None:
        """The source must have a place, with a number below `last`."""
        place = self.arrived[source]
        gap = Gap(source.hex(), place.name, min(max(after, place.seq) + 1, last), last, reason)
        self.enqueue(
            Item(source, gap, last, context=Context("", "", origin=(*before, next(arrivals))))
        )
        place.seq, place.state = last, State.LIVE

    def add_tally(self, info: m.SourceInfo, journal: int, after: int, last: int) -> None:
        """It has had its share of the matching rows above `after`, up to `last`."""
        place = self.place_of(info, journal)
        if last > place.seq:
            place.seq, place.state = last, State.LIVE
        self.changed.notify()

    def add_doubt(self, reason: str) -> None:
        self.doubts += 1
        self.on_doubt(self, reason)
        self.enqueue(Item(b"", Gap("", "", 1, None, reason), 0))

    def source_gone(
        self, source: bytes, state: State, reason: str = "", *, is_sealed: bool = False
    ) -> None:
        """A `reason` makes a gap of it."""
        place = self.arrived[source]
        if reason:
            self.enqueue(
                Item(source, Gap(source.hex(), place.name, place.seq + 1, None, reason), place.seq)
            )
        place.state, place.gone_at, place.is_sealed = state, now(), is_sealed
        if self.watchdog:
            self.watchdog.offered(source, place.name, m.Offer())
        if is_sealed and source not in self._backlogs:
            self.drop_place(source)
        if self.has_roster:
            self.changed.notify()

    def add_terms(self, source: bytes, listing: m.Listing) -> None:
        if self.units and listing.offer.units:
            from nexusnotify.units.conversion import check_convertible

            try:
                check_convertible(listing.offer.units, self.units)
            except InvalidUnits as error:
                self.unit_error = error
        if self.watchdog:
            self.watchdog.offered(source, self.arrived[source].name, listing.offer)

    def enqueue(self, item: Item) -> None:
        """The source's place must not have moved past the item yet."""
        if item.source in self._backlogs:
            self._backlogs[item.source].items += 1
        elif item.source in self.arrived:
            self._backlogs[item.source] = _Backlog(1, self.arrived[item.source].seq)
        if item.context and (origin := item.context.origin):
            self._origins.setdefault(origin[0], deque()).append(origin)
            self._last_arrival = origin[2]
        self.queued_bytes += item.size_bytes
        self._queue.append(item)
        self.changed.notify()

    def advance(self, *, past_gaps: bool = True) -> Gap | None:
        """Fill `ready`, which must be empty, or return a gap that comes first."""
        if self._passes and past_gaps:
            self._trim_passes()
        while item := self._front():
            content = item.content
            is_gap = isinstance(content, Gap) or self._has_expired(item)
            if is_gap and not past_gaps:
                break
            self._pop()
            if not isinstance(content, list):
                assert isinstance(content, Gap)
                if self.doubts and not content.source:
                    self.doubts -= 1
                return self._handed(self._widen(content), item)
            if item.expires_at == SKIPPED:
                self.taken_count += 1
                return self._handed(skipped_gap(content[0]), item)
            if is_gap:
                return self._handed(self._expire(item.source, content[0]), item)
            if content:
                self.taken_count += len(content)
                self.ready += reversed(content)
                if self.watchdog:
                    self.watchdog.handed_over(item.born, content[0].source_name)
                elif self.is_direct and item.expires_at == math.inf:
                    self._add_small_items()
                break
        if self._at_end and past_gaps and not self.ready and not self._queue:
            self._at_end()
        return None

    def _add_small_items(self) -> None:
        """So that a blocking reader need not come back to the loop for each small batch."""
        size_bytes = 0
        while self._queue and (size_bytes := size_bytes + self._queue[0].size_bytes) <= RUN_BYTES:
            item = self._front()
            if not item or item.expires_at != math.inf or not isinstance(item.content, list):
                return
            if len(self.ready) + len(item.content) > RUN_LENGTH:
                return
            self._pop()
            self.taken_count += len(item.content)
            self.ready[:0] = item.content[::-1]

    def take(self, limit: int) -> list[Notification]:
        """Up to `limit` of what is ready. Any thread may call it."""
        taken: list[Notification] = []
        try:
            for _ in range(limit):
                taken.append(self.ready.pop())
        except IndexError:
            pass
        return taken

    def top_up(self) -> bool:
        """Make more ready, unless the queue is empty or a gap comes next."""
        if not self.ready:
            self.advance(past_gaps=False)
        return bool(self.ready)

    def stop_taking(self) -> None:
        self.open = False
        self.unfollow()  # or the cursor would move past what is no longer taken
        self.changed.notify()

    def end_with(self, action: Callable[[], None]) -> None:
        """It runs when the application has had everything, and asks for more."""
        self._at_end = action
        self.changed.notify()

    def unread(self) -> Counter[str]:
        """How many "notifications" and "gaps" have yet to be handed over."""
        counts = Counter(notifications=len(self.ready))
        for _, content, *_ in self._queue:
            if isinstance(content, Gap):
                counts["gaps"] += 1
            else:
                counts["notifications"] += (
                    len(content) if isinstance(content, list) else content.count
                )
        return counts

    def clear(self) -> None:
        """Drop what was not handed over, and take no more. The cursor stays where it is."""
        self.stop_taking()
        cursor = self.cursor(self.take(len(self.ready)))
        for source in list(self.arrived):
            self.drop_place(source)
        self.arrived, self.positions = cursor.places, cursor.positions
        self._queue.clear()
        self._backlogs.clear()
        self._origins.clear()
        self._passes = None
        if self.watchdog:
            self.watchdog.stop()
        self.changed.notify()

    def _trim_passes(self) -> None:
        assert self._passes
        origins = [one._context.origin for one in self.ready[-1:]]
        origins += [one[0] for one in self._origins.values()]
        self._passes.trim(min((one[2] for one in origins if one), default=math.inf))

    def _handed(self, gap: Gap, item: Item) -> Gap:
        self._gap_origins[gap] = item.context.origin if item.context else None
        if len(self._gap_origins) > _REMEMBERED_GAPS:
            del self._gap_origins[next(iter(self._gap_origins))]
        return gap

    def _front(self) -> Item | None:
        """The first item, decoded."""
        if not self._queue:
            return None
        item = self._queue[0]
        if isinstance(item.content, Batch):
            parts = self._unpack(self._queue.popleft(), item.content)
            self._queue.extendleft(reversed(parts))
            self._backlogs[item.source].items += len(parts) - 1
            if item.context and (origin := item.context.origin):
                self._origins[origin[0]].extendleft([origin] * (len(parts) - 1))
        return self._queue[0]

    def _unpack(self, item: Item, batch: Batch) -> list[Item]:
        timed = self.watchdog is not None and self.watchdog.times_each
        return unpack(item, batch, self.units, self.read, one_by_one=timed)

    def _pop(self) -> None:
        item = self._queue.popleft()
        self.queued_bytes -= item.size_bytes
        self.taken_bytes += item.size_bytes
        if item.context and (origin := item.context.origin):
            self._origins[origin[0]].popleft()
            if not self._origins[origin[0]]:
                del self._origins[origin[0]]
        if backlog := self._backlogs.get(item.source):
            backlog.items, backlog.handed = backlog.items - 1, item.last
            if not backlog.items:
                del self._backlogs[item.source]
                if self.arrived[item.source].is_sealed:
                    self.drop_place(item.source)
        self.on_progress(self)

    def _widen(self, gap: Gap) -> Gap:
        """Join a gap with those that carry straight on from it."""
        while self._queue and gap.last is not None:
            following = self._queue[0].content
            if not isinstance(following, Gap) or following.last is None:
                break
            if replace(gap, first=gap.last + 1, last=following.last) != following:
                break
            gap = replace(gap, last=following.last)
            self._pop()
        return gap

    @staticmethod
    def _has_expired(item: Item) -> bool:
        return item.expires_at != math.inf and item.expires_at <= now()

    def _expire(self, source: bytes, first: Notification) -> Gap:
        """One gap covers this notification and the expired ones that directly follow it."""
        last = first.seq
        while (item := self._front()) and item.source == source and self._has_expired(item):
            if item.expires_at == SKIPPED:
                break
            assert isinstance(item.content, list)
            last = item.content[0].seq
            self.taken_count += 1
            self._pop()
        return Gap(first.source, first.source_name, first.seq, last, _EXPIRED)


def _ignore(*_: object) -> None:
    pass


def _rewind(cursor: Cursor, source: str, seq: int) -> None:
    if source:
        place = cursor.places.get(bytes.fromhex(source))
        left_behind = place is not None and place.left_behind
        cursor.places[bytes.fromhex(source)] = Place(seq, left_behind=left_behind)
