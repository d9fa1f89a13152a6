"""The folder in which a source keeps its log and what it is. docs/spool.md has the layout."""

import errno
import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec

from nexusnotify.client.publishing.advertised import Listed
from nexusnotify.environment import Environment
from nexusnotify.errors import ProtocolError, StorageError
from nexusnotify.limits import KIB, MIB
from nexusnotify.log.disk import records
from nexusnotify.log.disk.label import read_label, write_label
from nexusnotify.log.disk.segments import Segment, Segments, recover
from nexusnotify.tasks import now
from nexusnotify.wire.batch import Batch, join

FORMAT, VERSION = "nexusnotify-spool", 1
STATE = "state"
_SEGMENTS, _MOST_SEGMENT_BYTES = 32, 4 * MIB
_JOINED_BYTES, _JOINED_SPAN_S = 64 * KIB, 1.0
# A batch's `time` and `born` by the loop's clock, and the latter by the wall clock.
_TIMES = struct.Struct("<ddd")


class State(msgspec.Struct):
    """What a source takes from one run to the next, but for the rows."""

    attachments: int = 0  # no run has had a higher number
    last_node: bytes = b""
    trail: dict[int, tuple[int, int]] = {}
    flushed: tuple[int, int] = (0, 0)
    head: int = 0  # the segments may go further
    floor: int = 0  # nothing up to here is sent again
    evicted: dict[str, tuple[int, float]] = {}  # each event's last number there, and wall time
    listed: Listed = msgspec.field(default_factory=Listed)


class Spool:
    """Opening it blocks, and needs no loop. All the rest follows `start`."""

    segments: Segments[None]

    def __init__(self, path: str, limit_bytes: int, environment: Environment) -> None:
        self.folder = environment.folder_at(path)
        self.limit_bytes = limit_bytes
        self.state = State()  # as last saved
        self.secret = b""
        self.first_head = 0  # when it was opened
        self.is_open = self.is_started = False
        self._environment = environment
        self._files: list[Segment] | None = None
        self._salt, self._started_at = 0, 0.0
        self._failure: OSError | None = None  # of the last save

    @property
    def size_bytes(self) -> int:
        if not self.is_started:
            return sum(one.size_bytes for one in self._files or ())
        return sum(one.size_bytes for one in self.segments.files) + self.segments.pending_bytes

    @property
    def trouble(self) -> str:
        error = self._failure or (self.segments.failure if self.is_started else None)
        return self._cannot("write to", error) if error else ""

    def open(self) -> None:
        try:
            self._open()
            self.is_open = True
        except OSError as error:
            raise StorageError(self._cannot("use", error)) from None
        finally:
            if not self.is_open:
                self.folder.close()

    async def start(self, on_attempt: Callable[[], None]) -> None:
        """On each loop that it is used on. A write of the last one may not have been noted."""
        if self._files is None:
            try:
                self._files = await self.folder.run(partial(recover, self.folder, self._salt))
            except OSError as error:
                self._failure = error
                return
        files, self._files, self._failure = self._files, None, None
        head = max(self.state.head, files[-1].last if files else 0)
        segment_bytes = min(self.limit_bytes // _SEGMENTS, _MOST_SEGMENT_BYTES)
        self.segments = Segments(self.folder, self._salt, files, head, segment_bytes)
        self.segments.on_attempt, self.is_started = on_attempt, True
        self._started_at = self._started_at or now()

    def stop(self) -> None:
        if self.is_started:
            self.segments.stop()
        self.is_started = False

    async def close(self) -> None:
        self.stop()
        self.is_open = False
        await self.folder.run(self.folder.close)

    def append(self, batch: Batch) -> None:
        began = self._environment.wall_time() - (now() - batch.born)
        times = _TIMES.pack(batch.time, batch.born, began)
        self.segments.append(batch.last, [times, batch.body, *batch.loose], None)
        self.segments.hurry()

    async def save(self, state: State) -> bool:
        try:
            await self.folder.run(partial(self._save, state))
        except OSError as error:
            self._failure = error
            return False
        self.state, self._failure = state, None
        return True

    def has_spare(self, floor: int) -> bool:
        """Whether the oldest segment has nothing above `floor`, and is no longer written to."""
        oldest = next(iter(self.segments.files), None)
        if oldest is None or oldest is self.segments.active:
            return False
        return oldest.last <= floor and oldest.after < self.segments.synced

    async def remove_up_to(self, floor: int) -> None:
        """A full disk may have refused the state. Then only the last segment has the head."""
        files = self.segments.files
        while self.has_spare(floor) and (len(files) > 1 or files[0].last <= self.state.head):
            try:
                await self.segments.remove_oldest()
            except OSError as error:
                self._failure = error
                return

    async def read(self, after: int) -> list[Batch | int]:
        """The next synced batches. A number says that those up to it are damaged or missing."""
        segment = next((one for one in self.segments.files if one.last > after), None)
        if segment is None or segment.after > after:
            return [segment.after if segment else self.segments.synced]
        offset_s = self._environment.wall_time() - now()
        part = Segment(segment.after, segment.last, segment.size_bytes)  # it may grow meanwhile
        try:
            return await self.folder.run(partial(self._read, part, after, offset_s), writes=False)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.EIO):
                return [part.last]
            self._failure = error
            return []

    def _open(self) -> None:
        folder = self.folder
        read_label(folder, FORMAT, VERSION)  # first, since locking makes a file
        if not folder.lock():
            raise StorageError(
                f"the spool {folder.path} is in use by another source "
                "(close that one, or give each its own)"
            )
        label = read_label(folder, FORMAT, VERSION) or self._new_label()
        self.secret, self._salt = bytes.fromhex(label["secret"]), label["salt"]
        if not label["has_state"]:
            self._save(State())
            write_label(folder, FORMAT, VERSION, label | {"has_state": True})
        self.state, self._files = self._load(), recover(folder, self._salt)
        self.first_head = max(self.state.head, self._files[-1].last if self._files else 0)

    def _new_label(self) -> dict[str, Any]:
        rng = self._environment.rng
        label = {"secret": rng.randbytes(32).hex(), "salt": rng.getrandbits(32), "has_state": False}
        write_label(self.folder, FORMAT, VERSION, label)
        return label

    def _save(self, state: State) -> None:
        """Twice, since a source that has lost it could reuse numbers, or send a local event out."""
        records.save(self.folder, STATE, self._salt, [state, state])

    def _load(self) -> State:
        data = self.folder.read(STATE) if STATE in self.folder.sizes() else b""
        for record in records.scan(data, self._salt):
            return msgspec.msgpack.decode(record.payload, type=State)
        raise StorageError(
            f"{STATE} in the spool {self.folder.path} is damaged or missing "
            "(give another folder, which makes a new source)"
        )

    def _read(self, segment: Segment, after: int, offset_s: float) -> list[Batch | int]:
        found: list[Batch | int] = []
        run: list[Batch] = []
        run_bytes = 0
        for batch in self._batches(segment, after, offset_s):
            run_bytes += batch.size
            is_next = batch.first == after + 1
            if run and not (
                is_next
                and run_bytes <= _JOINED_BYTES
                and batch.time - run[0].time <= _JOINED_SPAN_S
            ):
                found += _joined(run)
                run, run_bytes = [], batch.size
            found += [] if is_next else [batch.first - 1]
            run.append(batch)
            after = batch.last
        return [*found, *_joined(run), *([segment.last] if after < segment.last else [])]

    def _batches(self, segment: Segment, after: int, offset_s: float) -> Iterator[Batch]:
        for record in records.scan(
            self.folder.read(segment.name, 0, segment.size_bytes), self._salt
        ):
            if record.payload and record.position > after:
                time, born, began = _TIMES.unpack_from(record.payload)
                if record.position <= self.first_head:
                    # The wall clock may have been wrong, and too early a time would hide rows.
                    time, born = self._started_at, min(self._started_at, began - offset_s)
                try:
                    batch = Batch.parse(bytes(record.payload[_TIMES.size :]), time, born).after(
                        after
                    )
                except ProtocolError:
                    continue
                yield from filter(None, [batch])

    def _cannot(self, action: str, error: OSError) -> str:
        return (
            f"cannot {action} the spool {self.folder.path}: {error.strerror or error} "
            "(make room there, lower spool_bytes, or give another folder)"
        )


def _joined(run: list[Batch]) -> list[Batch]:
    """A day's trickle would take minutes to send a row at a time."""
    if len(run) > 1 and (whole := join(run)).size <= sum(one.size for one in run):
        return [whole]
    return run
