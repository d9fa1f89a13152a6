"""A subscription's queue at the receiver, with the cursor that filters what enters it.

Batches stay encoded until the application is ready for them, so the byte limit is a true one.
"""

import contextlib
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from nexusnotify.errors import ProtocolError
from nexusnotify.model import Context, Gap, Notification
from nexusnotify.stream.cursor import Cursor, Place, outdated
from nexusnotify.tasks import Signal, now
from nexusnotify.wire import messages as m
from nexusnotify.wire import values
from nexusnotify.wire.batch import OVERHEAD_BYTES, Batch
from nexusnotify.wire.messages import State

# Progress is reported after each run, so this is the grain at which a receiver's pace is seen.
_RUN_LENGTH = 128
_LOST = "lost: the source vanished without closing"
_UNDECODABLE = "undecodable: the source sent a malformed value"


class _Item(NamedTuple):
    source: bytes
    content: Batch | Gap | list[Notification]
    size_bytes: int


class Inbox:
    def __init__(self, number: int, on_progress: Callable[["Inbox"], None]) -> None:
        self.number = number
        self.arrived: Cursor = {}
        self.changed = Signal()
        # The next notifications to hand over, last first. Popping one is the whole hot path.
        self.ready: list[Notification] = []
        self._on_progress = on_progress
        self._queue: deque[_Item] = deque()
        self._received_bytes = self._taken_bytes = self._taken_count = 0
        self._pruned_at = now()

    def report(self) -> m.Report:
        received = self._received_bytes
        return m.Report(self.number, received, received, self._taken_bytes, self._taken_count)

    def places(self) -> list[m.Resume]:
        return [m.Resume(s, p.position, p.position, p.state) for s, p in self.arrived.items()]

    def add_batch(self, source: bytes, previous: int, batch: Batch) -> None:
        place = self._place(source)
        if previous > place.position:
            raise ProtocolError(f"a feed at {place.position} went on from {previous}")
        new = batch.after(place.position)
        place.position, place.state = max(place.position, batch.last), State.LIVE
        self._enqueue(source, new or [], batch.size)

    def add_gap(self, missed: m.Missed) -> None:
        place = self._place(missed.source)
        first = max(missed.first, place.position + 1)
        gap = Gap(missed.source.hex(), place.name, first, missed.last, missed.reason)
        place.position, place.state = max(place.position, missed.last), State.LIVE
        self._enqueue(missed.source, gap if first <= missed.last else [], OVERHEAD_BYTES)

    def add_status(self, status: m.Status) -> None:
        place = self.arrived.setdefault(status.source, Place(status.position))
        place.name = status.name or place.name
        if status.state is State.LOST and place.state is State.LIVE and not status.predates:
            gap = Gap(status.source.hex(), place.name, place.position + 1, None, _LOST)
            self._enqueue(status.source, gap, 0)
        place.state, place.gone_at = status.state, now()

    def prune(self, retention_s: float) -> list[bytes]:
        """Now and then, drop the entries of sources that are long gone, and return their ids."""
        if now() - self._pruned_at < retention_s / 10:
            return []
        self._pruned_at = now()
        queued = {item.source for item in self._queue}
        gone = [one for one in outdated(self.arrived, now() - 2 * retention_s) if one not in queued]
        for source in gone:
            del self.arrived[source]
        return gone

    def advance(self, *, past_gaps: bool = True) -> Gap | None:
        """Fill `ready`, which must be empty, or return a gap that comes first."""
        while self._queue and (past_gaps or not isinstance(self._queue[0].content, Gap)):
            source, content, size_bytes = self._queue.popleft()
            if isinstance(content, Batch):
                self._queue.extendleft(reversed(self._decode(source, content, size_bytes)))
                continue
            self._taken_bytes += size_bytes
            self._on_progress(self)
            if isinstance(content, Gap):
                return content
            if content:
                self._taken_count += len(content)
                self.ready += reversed(content)
                break
        return None

    def take(self, limit: int) -> list[Notification]:
        """Up to `limit` of what is ready. Any thread may call it."""
        taken: list[Notification] = []
        with contextlib.suppress(IndexError):
            for _ in range(limit):
                taken.append(self.ready.pop())
        return taken

    def top_up(self) -> bool:
        """Make more ready, unless the queue is empty or a gap comes next."""
        if not self.ready:
            self.advance(past_gaps=False)
        return bool(self.ready)

    def clear(self) -> None:
        self._queue.clear()
        self.ready.clear()
        self.changed.notify()

    def _place(self, source: bytes) -> Place:
        if source not in self.arrived:
            raise ProtocolError(f"source {source.hex()} was never introduced")
        return self.arrived[source]

    def _enqueue(self, source: bytes, content: Batch | Gap | list[Notification], size: int) -> None:
        self._received_bytes += size
        self._queue.append(_Item(source, content, size))
        self.changed.notify()
        self._on_progress(self)

    def _decode(self, source: bytes, batch: Batch, size_bytes: int) -> list[_Item]:
        context = Context(source.hex(), self.arrived[source].name)
        parts: list[Gap | list[Notification]]
        try:
            made = batch.notifications(context)
            parts = [made[at : at + _RUN_LENGTH] for at in range(0, len(made), _RUN_LENGTH)]
        except values.MALFORMED:
            parts = _decode_singly(batch, context)
        items = [_Item(source, part, 0) for part in parts[:-1]]
        return [*items, _Item(source, parts[-1], size_bytes)]


def _decode_singly(batch: Batch, context: Context) -> list[Gap | list[Notification]]:
    """One malformed value becomes a gap, and does not take its neighbours with it."""
    columns = batch.columns()
    parts: list[Gap | list[Notification]] = []
    for row, seq in enumerate(columns.seqs):
        try:
            parts.append(columns.take([row]).pack(batch.time).notifications(context))
        except values.MALFORMED:
            parts.append(Gap(context.source, context.source_name, seq, seq, _UNDECODABLE))
    return parts
