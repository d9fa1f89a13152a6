"""A source's buffer: the log of what it published, and the batch that it is filling."""

import threading
from collections.abc import Callable
from typing import Any

from nexusnotify.limits import KIB, MIN_PACE_BYTES
from nexusnotify.log.history import History
from nexusnotify.log.latest import LatestValues
from nexusnotify.wire.batch import NO_EXTRAS, OVERHEAD_BYTES, Batch, Columns, Extras, join
from nexusnotify.wire.places import Location
from nexusnotify.wire.values import LARGE_BYTES

_FRAME_BYTES = 64 * KIB
_LARGE_FRAME_BYTES = 256 * KIB
_MAX_LOOSE = _LARGE_FRAME_BYTES // LARGE_BYTES
_JOIN_COUNT = 64
_JOIN_SPAN_S = 1.0  # a starting point falls between batches, so none may span much time
BATCH_BYTES = OVERHEAD_BYTES + 100  # with its header, and the names of its columns
ROW_BYTES = 16  # a row's time and length, and the msgpack around its event id


class Outbox:
    """`room` is how much more the open batch takes. At 0 a caller must `open` the next one.

    Only the loop's thread opens and seals. Other threads may `add`, holding `lock`.
    """

    def __init__(self, limit_bytes: int, hold_s: float) -> None:
        self.log = History()
        self.latest = LatestValues()
        self.begun_at = 0.0  # when the open batch got its first row
        self.limit_bytes = limit_bytes
        self.settled = 0
        self._sealed = self._joined_to = 0
        self.room = 0
        self.is_lone = False  # the open batch has one row, and is unlikely to get another
        self.last_count = 0
        self.lock = threading.Lock()
        self.events: list[str] = []
        self.values: list[bytes] = []
        self.times_us: list[int] = []
        self.keys: list[str | None] = []
        self._headers: list[dict[str, str] | None] = []
        self._lifetimes_s: list[float | None] = []
        self._locations: list[Location | None] = []
        self.traits: dict[str, bytes] = {}  # of the events that have any
        # Several frames fit the buffer, so that some can be refilled while others are read.
        # Large ones cost a third less CPU, but a reader's pace must still show within `hold`.
        large_bytes = min(_LARGE_FRAME_BYTES, limit_bytes // 64, int(hold_s * MIN_PACE_BYTES / 16))
        self._frame_bytes = min(max(_FRAME_BYTES, large_bytes), limit_bytes // 8)

    @property
    def published(self) -> int:
        return self.log.head + len(self.values)

    def make_room(self, size_bytes: int, *, by_force: bool) -> bool:
        """Evict for a batch that starts with this much. One too large for the buffer goes alone."""
        log, space = self.log, self.limit_bytes - BATCH_BYTES
        log.evict(self.settled, keep_bytes=max(0, space - max(size_bytes, self._frame_bytes)))
        if by_force:
            log.evict(log.head, keep_bytes=max(0, space - size_bytes))
        return log.size_bytes <= max(0, space - size_bytes)

    def open(self, size_bytes: int) -> None:
        free_bytes = self.limit_bytes - BATCH_BYTES - self.log.size_bytes
        self.room = max(size_bytes, min(self._frame_bytes, free_bytes))

    def add(
        self,
        event: str,
        value: bytes,
        time_us: int,
        key: str | None,
        headers: dict[str, str] | None,
        expires_at: float | None,
        location: Location | None,
        size_bytes: int,
    ) -> None:
        self.room -= size_bytes
        if key is not None:
            _pad(self.keys, len(self.values)).append(key)
        if headers:
            _pad(self._headers, len(self.values)).append(headers)
        if expires_at is not None:
            _pad(self._lifetimes_s, len(self.values)).append(expires_at - self.begun_at)
        if location is not None:
            _pad(self._locations, len(self.values)).append(location)
        self.events.append(event)
        self.times_us.append(time_us)
        self.values.append(value)

    def compact(self) -> None:
        """Join small settled batches, or a trickle's log would take seconds to upload again."""
        if self._sealed < _JOIN_COUNT or self.settled <= self._joined_to:
            return
        self._sealed = size_bytes = 0
        run: list[Batch] = []
        for batch in [*self.log.between(self._joined_to, self.settled), None]:
            size_bytes += batch.size if batch else 0
            if run and (
                not batch
                or size_bytes > self._frame_bytes
                or batch.time - run[0].time > _JOIN_SPAN_S
            ):
                # An event or traits that a batch names once may have to be named for every row.
                if len(run) > 1 and (whole := join(run)).size <= sum(one.size for one in run):
                    self.log.replace(run, whole)
                self._joined_to, run, size_bytes = run[-1].last, [], batch.size if batch else 0
            if batch:
                run.append(batch)

    def discard(self) -> None:
        self.log.evict(self.log.head)
        self.latest = LatestValues()

    def seal(self, now: float, send: Callable[[], None]) -> bool:
        """Move the open batch to the log, and have it sent. False if there was none."""
        with self.lock:
            self.room, count = 0, len(self.values)
            if not count:
                return False
            self.is_lone, self.last_count = False, count
            extras, head = NO_EXTRAS, self.log.head
            if self.keys or self._headers or self._lifetimes_s or self._locations or self.traits:
                extras = self._take_extras(count)
            seqs = range(head + 1, head + 1 + count)
            columns = Columns(seqs, self.events, self.times_us, self.values, extras)
            loose = count <= _MAX_LOOSE and len(self.values[-1]) >= LARGE_BYTES
            batch = columns.pack(now, self.begun_at, loose=loose)
            self.log.append(batch)
            self.events, self.times_us, self.values = [], [], []
        send()
        self._sealed += 1
        self.latest.update(columns, batch)
        return True

    def _take_extras(self, count: int) -> Extras:
        traits = list(map(self.traits.get, self.events)) if self.traits else []
        optional: list[list[Any]] = [self.keys, self._headers, self._lifetimes_s, self._locations]
        self.keys, self._headers, self._lifetimes_s, self._locations = [], [], [], []
        optional.append(traits if any(traits) else [])
        return Extras(*(_pad(one, count) if one else None for one in optional))


def _pad(column: list[Any], length: int) -> list[Any]:
    if len(column) < length:
        column += [None] * (length - len(column))
    return column
