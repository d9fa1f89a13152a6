"""A subscription's queue at the receiver, with the cursor that filters what enters it.

Batches stay encoded until the application is ready for them, so the byte limit is a true one.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from nexusnotify.client.reading.unpacking import Item, unpack
from nexusnotify.client.reading.watchdog import Watchdog
from nexusnotify.errors import InvalidUnits, ProtocolError
from nexusnotify.log.cursor import Cursor, Place, outdated
from nexusnotify.model import Context, Gap, Notification
from nexusnotify.tasks import Signal, now
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import OVERHEAD_BYTES, Batch
from nexusnotify.wire.messages import State
from nexusnotify.wire.places import Units
from nexusnotify.wire.terms import SKIPPED

_LOST = "lost: the source vanished without closing, or cannot be reached"
_SKIPPED = "lost: the deployed query lacks some of its input, so rows may be missing here"
_EXPIRED = "expired: its lifetime was over before it could be handed over"


@dataclass(slots=True)
class _Backlog:
    """Of one source: how many items are queued, and the position before the first of them."""

    items: int
    handed: int


class Convoy:
    """How far one source has got, for the filtered subscriptions that have had all they want."""

    position = 0


class Inbox:
    def __init__(self, number: int, on_progress: Callable[["Inbox"], None]) -> None:
        self.number = number
        self.open = True
        self.arrived: Cursor = {}
        self.changed = Signal()
        self.watchdog: Watchdog | None = None
        self.units: Units = ()
        self.unit_error: InvalidUnits | None = None  # from a source's advertisement
        # The next notifications to hand over, last first. Popping one is the whole hot path.
        self.ready: list[Notification] = []
        self.on_progress = on_progress
        # With a checkpoint: what its file covers, and how many bytes of the stream that is.
        self.saved: tuple[Cursor, int] | None = None
        self._queue: deque[Item] = deque()
        self._convoys: dict[bytes, Convoy] = {}
        self._backlogs: dict[bytes, _Backlog] = {}
        self._received_bytes = self._taken_bytes = self._taken_count = self._before_ready_bytes = 0
        self.unreturned_bytes = 0  # the credit that the node takes to be in use
        self._pruned_at = now()
        self._at_end: Callable[[], None] | None = None
        self.doubts = 0  # the gaps that name no source, and have not been handed over
        self.slow_s = 0.0  # the node's word, passed on to the next node

    @property
    def handed_bytes(self) -> int:
        return self._before_ready_bytes if self.ready else self._taken_bytes

    @property
    def has_queue(self) -> bool:
        return bool(self._queue)

    def cursor(self, withheld: Sequence[Notification | Gap] = ()) -> Cursor:
        """What has been handed over, but for `withheld`, the last items that were."""
        self._follow_convoys()
        cursor = {source: replace(place) for source, place in self.arrived.items()}
        for source, backlog in self._backlogs.items():
            _rewind(cursor, source, backlog.handed)
        for item in [*self.ready[-1:], *reversed(withheld)]:
            if item.source:
                first = item.first if isinstance(item, Gap) else item.seq
                _rewind(cursor, bytes.fromhex(item.source), first - 1)
        return cursor

    def report(self) -> m.Report:
        self.unreturned_bytes = self._received_bytes - self._taken_bytes
        kept = self.saved[1] if self.saved else self._received_bytes
        return m.Report(
            self.number, self._received_bytes, kept, self._taken_bytes, self._taken_count
        )

    def places(self) -> list[m.Resume]:
        kept = self.saved[0] if self.saved else self.arrived
        return [
            m.Resume(
                source,
                p.position,
                kept[source].position if source in kept else 0,
                p.state,
                p.latest_until,
            )
            for source, p in self.arrived.items()
        ]

    def join_convoy(self, source: bytes, convoy: Convoy | None) -> None:
        self._follow_convoys([source])
        self._convoys.pop(source, None)
        if convoy:
            self._convoys[source] = convoy

    def leave_convoys(self) -> None:
        self._follow_convoys()
        self._convoys = {}

    def add_batch(self, source: bytes, previous: int, batch: Batch) -> None:
        place = self._place(source)
        if previous > place.position:
            raise ProtocolError(f"a feed at {place.position} went on from {previous}")
        new = batch.after(place.position)
        last = max(place.position, batch.last)
        self.enqueue(Item(source, new if new and new.count else [], last, batch.size))
        place.position, place.state = last, State.LIVE
        if not batch.count and len(self._queue) == 1 and not self.ready and self.saved is None:
            self._pop()  # or a subscription that is seldom read would fill up with nothing
        if self.watchdog and new and new.count:
            self.watchdog.arrived(batch.born, place.name)

    def add_gap(self, missed: m.Missed) -> None:
        place = self._place(missed.source)
        first, last = max(missed.first, place.position + 1), max(place.position, missed.last)
        gap = Gap(missed.source.hex(), place.name, first, last, missed.reason)
        self.enqueue(Item(missed.source, gap if first <= last else [], last, OVERHEAD_BYTES))
        place.position, place.state = last, State.LIVE

    def add_doubt(self, reason: str) -> None:
        self.doubts += 1
        self.enqueue(Item(b"", Gap("", "", 1, None, reason), 0))

    def add_status(self, status: m.Status) -> None:
        self._follow_convoys([status.source])
        new = Place(status.position, latest_until=status.latest_until)
        place = self.arrived.setdefault(status.source, new)
        place.name = status.name or place.name
        if status.state is State.LOST and place.state is State.LIVE and not status.predates:
            gap = Gap(status.source.hex(), place.name, place.position + 1, None, _LOST)
            self.enqueue(Item(status.source, gap, place.position))
        place.state, place.gone_at = status.state, now()
        if self.watchdog and status.state is not State.LIVE:
            self.watchdog.offered(status.source, place.name, m.Offer())
        self.changed.notify()

    def add_terms(self, terms: m.Terms) -> None:
        if self.units and terms.offer.units:
            from nexusnotify.units.conversion import check_convertible

            try:
                check_convertible(terms.offer.units, self.units)
            except InvalidUnits as error:
                self.unit_error = error
        if self.watchdog:
            place = self.arrived.get(terms.source)
            name = place.name if place else terms.source.hex()
            self.watchdog.offered(terms.source, name, terms.offer)

    def enqueue(self, item: Item) -> None:
        """The source's place must not have moved past the item yet."""
        if item.source in self._backlogs:
            self._backlogs[item.source].items += 1
        elif item.source in self.arrived:
            self._backlogs[item.source] = _Backlog(1, self.arrived[item.source].position)
        self._received_bytes += item.size_bytes
        self.unreturned_bytes += item.size_bytes
        self._queue.append(item)
        self.changed.notify()
        self.on_progress(self)

    def prune(self, retention_s: float) -> list[bytes]:
        """Now and then, drop the entries of sources that are long gone, and return their ids."""
        if now() - self._pruned_at < retention_s / 10:
            return []
        self._pruned_at = now()
        gone = outdated(self.arrived, now() - 2 * retention_s)
        gone = [source for source in gone if source not in self._backlogs]
        for source in gone:
            del self.arrived[source]
            self._convoys.pop(source, None)
        return gone

    def advance(self, *, past_gaps: bool = True) -> Gap | None:
        """Fill `ready`, which must be empty, or return a gap that comes first."""
        while item := self._front():
            content = item.content
            is_gap = isinstance(content, Gap) or self._has_expired(item)
            if is_gap and not past_gaps:
                break
            self._before_ready_bytes = self._taken_bytes
            self._pop()
            if not isinstance(content, list):
                assert isinstance(content, Gap)
                if self.doubts and not content.source:
                    self.doubts -= 1
                return self._widen(content)
            if item.expires_at == SKIPPED:
                one, self._taken_count = content[0], self._taken_count + 1
                return Gap(one.source, one.source_name, one.seq, one.seq, _SKIPPED)
            if is_gap:
                return self._expire(item.source, content[0])
            if content:
                self._taken_count += len(content)
                self.ready += reversed(content)
                if self.watchdog:
                    self.watchdog.handed_over(item.born, content[0].source_name)
                break
        if self._at_end and past_gaps and not self.ready and not self._queue:
            self._at_end()
        return None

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
        self.leave_convoys()  # which would move the cursor past what is no longer taken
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
        self.open = False
        rest = self.take(len(self.ready))
        self.arrived, self._convoys = self.cursor(rest), {}
        self._queue.clear()
        self._backlogs.clear()
        if self.watchdog:
            self.watchdog.stop()
        self.changed.notify()

    def _follow_convoys(self, sources: Iterable[bytes] | None = None) -> None:
        for source in self._convoys if sources is None else sources:
            if source in self._convoys and source in self.arrived:
                place = self.arrived[source]
                place.position = max(place.position, self._convoys[source].position)

    def _place(self, source: bytes) -> Place:
        if source not in self.arrived:
            raise ProtocolError(f"source {source.hex()} was never introduced")
        return self.arrived[source]

    def _front(self) -> Item | None:
        """The first item, decoded."""
        if not self._queue:
            return None
        item = self._queue[0]
        if isinstance(item.content, Batch):
            parts = self._unpack(self._queue.popleft(), item.content)
            self._queue.extendleft(reversed(parts))
            self._backlogs[item.source].items += len(parts) - 1
        return self._queue[0]

    def _unpack(self, item: Item, batch: Batch) -> list[Item]:
        context = Context(item.source.hex(), self.arrived[item.source].name)
        timed = self.watchdog is not None and self.watchdog.times_each
        return unpack(item, batch, context, self.units, one_by_one=timed)

    def _pop(self) -> None:
        item = self._queue.popleft()
        self._taken_bytes += item.size_bytes
        backlog = self._backlogs.get(item.source)
        if backlog:
            backlog.items, backlog.handed = backlog.items - 1, item.last
            if not backlog.items:
                del self._backlogs[item.source]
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
            self._taken_count += 1
            self._pop()
        return Gap(first.source, first.source_name, first.seq, last, _EXPIRED)


def _rewind(cursor: Cursor, source: bytes, position: int) -> None:
    place = cursor.get(source) or Place(position)
    cursor[source] = Place(position, latest_until=place.latest_until, left_behind=place.left_behind)
