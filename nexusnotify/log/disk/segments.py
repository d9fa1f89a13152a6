"""A log of records in segment files. One thread writes and syncs them, so all share each sync."""

import asyncio
import contextlib
import re
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from nexusnotify.folder import DRAFT, Folder
from nexusnotify.limits import MIB
from nexusnotify.log.disk.records import HEADER_BYTES, framed, scan
from nexusnotify.tasks import Later, Signal, Soon
from nexusnotify.wire.batch import Bytes

T = TypeVar("T")

# Unless somebody waits for it, a trickle is synced at this interval, which spares the drive.
_SYNC_AFTER_S = 0.1
_SYNC_AT_BYTES = MIB
_GROUP_BYTES = 16 * MIB
_GROUP_RECORDS = 2000
_SEGMENT_RECORDS = 20_000  # so that reading a whole one is quick
_RETRY_S = 1.0
_NAME = re.compile(r"([0-9a-f]{16})\.log")


@dataclass(slots=True, eq=False)
class Segment:
    """It has the records above `after`, up to `last`, in so many synced bytes."""

    after: int
    last: int
    size_bytes: int = 0
    records: int = 0

    @property
    def name(self) -> str:
        return f"{self.after:016x}.log"


class _Pending(NamedTuple, Generic[T]):
    position: int
    parts: list[Bytes]
    size_bytes: int
    tag: T


def is_segment(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def recover(folder: Folder, salt: int, *, is_copy: bool = False) -> list[Segment]:
    """Cut off a torn tail, and sync what is left, which a killed process may not have done."""
    sizes = folder.sizes()
    for name in [one for one in sizes if one.endswith(DRAFT)]:
        folder.remove(name)
    afters = [int(found[1], 16) for found in map(_NAME.fullmatch, sizes) if found]
    ends = [*afters[1:], *afters[-1:]]
    segments = [Segment(after, last) for after, last in zip(afters, ends, strict=True)]
    for one in segments:
        one.size_bytes = sizes[one.name]
    if segments and not _cut_tail(folder, salt, last := segments[-1]) and not is_copy:
        _mark(folder, salt, last.name, last.size_bytes, last.last)
    return segments


def _cut_tail(folder: Folder, salt: int, segment: Segment) -> bool:
    """Before the last sync mark a bad record is damage, and stays. After it, it was torn.

    Return whether what is left ends with a mark.
    """
    segment.size_bytes, is_marked = 0, True
    for record in scan(folder.read(segment.name), salt):
        follows = record.end - len(record.payload) - HEADER_BYTES == segment.size_bytes
        if follows or not record.payload:
            segment.size_bytes, segment.last = record.end, record.position
            is_marked = not record.payload
    folder.truncate(segment.name, segment.size_bytes)
    folder.sync(segment.name)
    folder.sync_names()
    return is_marked


def _mark(folder: Folder, salt: int, name: str, offset: int, position: int) -> bool:
    try:
        folder.write(name, offset, b"".join(framed(salt, position, position, ())))
    except OSError:
        return False  # the records are safe, and the next write will meet the same trouble
    return True


class Segments(Generic[T]):
    """Each run writes files of its own. `head` is the last position, and `synced` the last safe."""

    def __init__(
        self, folder: Folder, salt: int, files: list[Segment], head: int, segment_bytes: int
    ) -> None:
        """`files` come from `recover`."""
        self.files = files
        self.head = self.synced = head
        self.pending_bytes = 0
        self.active: Segment | None = None
        self.failure: OSError | None = None  # of the last attempt, which is made again in a while
        self.changed = Signal()
        # Is given each record's tag once it is synced, and the segment as it is with that record.
        self.on_record: Callable[[Segment, T], None] = lambda *_: None
        self.on_sealed: Callable[[Segment], None] = lambda _: None
        self.on_attempt: Callable[[], None] = lambda: None
        self._folder, self._salt, self._segment_bytes = folder, salt, segment_bytes
        self._pending: deque[_Pending[T]] = deque()
        self._wanted = 0
        self._writing: asyncio.Future[bool] | None = None
        self._is_stopped = False
        self._soon, self._later = Soon(self._write), Later(self._write, _SYNC_AFTER_S)
        self._retry = Later(self._write, _RETRY_S)

    def append(self, position: int, parts: Sequence[Bytes], tag: T) -> None:
        assert position > self.head
        record = framed(self._salt, self.head, position, parts)
        size_bytes, self.head = sum(map(len, record)), position
        self._pending.append(_Pending(position, record, size_bytes, tag))
        self.pending_bytes += size_bytes
        self._schedule()

    def hurry(self) -> None:
        """Somebody waits for all that has been appended."""
        self._wanted = self.head
        self._schedule()

    async def wait_synced(self, position: int) -> None:
        """It goes on waiting while the disk fails."""
        position = min(position, self.head)
        while self.synced < position:
            self.hurry()
            await self.changed.wait()

    def seal(self) -> None:
        """The next record begins a new file."""
        if self.active and not self._writing:
            active, self.active = self.active, None
            self.on_sealed(active)

    async def remove_oldest(self) -> None:
        assert self.files[0] is not self.active
        removal = self._folder.run(partial(self._folder.remove, self.files.pop(0).name))
        await asyncio.shield(removal)  # it is off the list, so nobody would try again

    async def drain(self) -> None:
        """Until all is synced, or the disk has failed."""
        while self._pending and not self.failure:
            self.hurry()
            await self.changed.wait()

    def stop(self) -> None:
        self._is_stopped = True
        for timer in (self._soon, self._later, self._retry):
            timer.cancel()

    def _schedule(self) -> None:
        if self._pending and not (self._writing or self._is_stopped):
            is_due = self._wanted > self.synced or self.pending_bytes >= _SYNC_AT_BYTES
            (self._retry if self.failure else self._soon if is_due else self._later)()

    def _write(self) -> None:
        if self._writing or not self._pending:
            return
        self._later.cancel()
        segment = self.active or Segment(self.synced, self.synced)
        room_bytes = min(_GROUP_BYTES, self._segment_bytes - segment.size_bytes)
        group: list[_Pending[T]] = []
        for one in self._pending:
            group.append(one)
            room_bytes -= one.size_bytes
            if room_bytes <= 0 or len(group) >= _GROUP_RECORDS:
                break
        self._writing = self._folder.run(partial(self._store, segment, group))
        self._writing.add_done_callback(partial(self._stored, segment, group))

    def _store(self, segment: Segment, group: list[_Pending[T]]) -> bool:
        """Return whether a sync mark follows."""
        folder, name, offset = self._folder, segment.name, segment.size_bytes
        data = b"".join([part for one in group for part in one.parts])
        try:
            folder.write(name, offset, data)
            folder.sync(name)
            if not offset:
                folder.sync_names()
        except OSError:
            with contextlib.suppress(OSError):
                folder.truncate(name, offset) if offset else folder.remove(name)
            raise
        return _mark(folder, self._salt, name, offset + len(data), group[-1].position)

    def _stored(
        self, segment: Segment, group: list[_Pending[T]], outcome: asyncio.Future[bool]
    ) -> None:
        self._writing, error = None, None if outcome.cancelled() else outcome.exception()
        if self._is_stopped or outcome.cancelled():
            return
        if not isinstance(error, OSError | None):
            raise error
        self.failure = error
        if error:
            self.seal()  # a sync that has failed once may claim success for what it has dropped
        else:
            self._note(segment, group, is_marked=outcome.result())
        self.changed.notify()
        self.on_attempt()
        self._schedule()

    def _note(self, segment: Segment, group: list[_Pending[T]], *, is_marked: bool) -> None:
        if not self.active:
            if self.files and self.files[-1].after == segment.after:
                self.files.pop()  # it was empty, and has just been written over
            self.files.append(segment)
            self.active = segment
        for one in group:
            self._pending.popleft()
            self.pending_bytes -= one.size_bytes
            segment.size_bytes += one.size_bytes
            self.synced = segment.last = one.position
            self.on_record(segment, one.tag)
        segment.size_bytes += HEADER_BYTES * is_marked
        segment.records += len(group)
        if segment.size_bytes >= self._segment_bytes or segment.records >= _SEGMENT_RECORDS:
            self.seal()
