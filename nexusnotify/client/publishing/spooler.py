"""Moves a source's batches to its spool, and from there to the buffer that a node is sent.

Only what is synced gets there, so no restart can give a number that was sent to another row.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable

from nexusnotify.client.publishing.advertised import AdvertisedEvents
from nexusnotify.client.publishing.outbox import Outbox
from nexusnotify.client.publishing.spool import Spool, State
from nexusnotify.client.publishing.uplink import Identity
from nexusnotify.errors import StorageError
from nexusnotify.limits import MIB
from nexusnotify.log.history import History
from nexusnotify.log.log import Mark
from nexusnotify.tasks import Signal, log, now
from nexusnotify.wire.batch import Batch

_MOST_UNSYNCED_BYTES = 16 * MIB
_RETRY_S = 1.0
# What a node has confirmed is saved at this interval. After a kill, that much may be sent again.
_SAVE_EVERY_S, _SAVE_S_PER_EVENT = 2.0, 2e-4
_SPARE_ATTACHMENTS = 4096  # numbers that a run may use without saving the state again


class SpoolOutbox(Outbox):
    """It keeps a batch until that is synced, which is what `settled` means here."""

    def __init__(self, spool: Spool, limit_bytes: int, hold_s: float) -> None:
        super().__init__(min(limit_bytes, spool.limit_bytes // 4, _MOST_UNSYNCED_BYTES), hold_s)
        self._spool = spool

    @property
    def is_spool_full(self) -> bool:
        """It leaves room for all that is here."""
        return self._spool.size_bytes + self.limit_bytes >= self._spool.limit_bytes

    def make_room(self, size_bytes: int, *, by_force: bool) -> bool:
        """Nothing is dropped here. For a source that never waits, the spool soon has room."""
        if self._spool.trouble or self.is_spool_full:
            return False
        return super().make_room(size_bytes, by_force=False)

    def compact(self) -> None:
        """Nothing stays for long."""


class Spooler:
    def __init__(
        self,
        spool: Spool,
        outbox: SpoolOutbox,
        sending: Outbox,
        identity: Identity,
        advertised: AdvertisedEvents,
        wall_time: Callable[[], float],
    ) -> None:
        self.drops_oldest = False
        self.on_change: Callable[[], None] = lambda: None
        self._spool, self._outbox, self._sending = spool, outbox, sending
        self._identity, self._advertised, self._wall_time = identity, advertised, wall_time
        self._gone = History()  # it has only the marks of what will not be sent after a restart
        self._loaded: deque[Batch | int] = deque()
        # Counts of the changes that must be saved before any later row is.
        self._changes, self._saved_changes = 1, 0
        self._reserved = 0
        self._save_at = self._retry_at = -math.inf
        self._is_due = self._has_marks = False
        self._woken, self._stepped = Signal(), Signal()
        self._task: asyncio.Task[None] | None = None

    @property
    def floor(self) -> int:
        return self._gone.head

    def restore(self) -> None:
        """Once the spool is open. It needs no loop."""
        state, head, identity = self._spool.state, self._spool.first_head, self._identity
        identity.secret, identity.may_return, identity.stored_head = self._spool.secret, True, head
        identity.earlier_attachments, identity.last_node = state.attachments, state.last_node
        identity.trail, identity.flushed = dict(state.trail), state.flushed
        self._advertised.take_over(state.listed, head)
        self._outbox.settled, self._sending.settled = head, state.floor
        for one, floor in ((self._outbox.log, head), (self._sending.log, state.floor)):
            if floor:
                one.skip_to(Mark(floor, -math.inf))
        self._gone.head = state.floor

    def start(self) -> None:
        """Again if the end of a loop has cancelled it."""
        if not self._has_marks:
            self._has_marks, offset_s = True, self._wall_time() - now()
            for name, (seq, time) in self._spool.state.evicted.items():
                self._note_evicted(name, Mark(seq, min(now(), time - offset_s)))
            self._sending.log.floor = Mark(self.floor, now() if self.floor else -math.inf)
        if self._task is None or self._task.done():
            self._task = asyncio.get_running_loop().create_task(self._run())

    def leave_loop(self) -> None:
        self._task, self._woken, self._stepped = None, Signal(), Signal()
        self._spool.stop()

    def wake(self) -> None:
        self._is_due = True
        self._woken.notify()

    def note_change(self) -> None:
        self._changes += 1
        self.wake()

    async def stored(self) -> None:
        """Until all that is sealed and advertised is synced. It raises `StorageError`."""
        head, changes = self._outbox.log.head, self._changes
        while self._outbox.settled < head or self._saved_changes < changes:
            if trouble := self._spool.trouble:
                raise StorageError(trouble)
            self.start()
            await self._stepped.wait(now() + _RETRY_S)

    def confirm(self, up_to: int = 0) -> None:
        """Move the floor. It must be called before the buffer evicts or joins what is settled."""
        for batch in self._sending.log.between(self.floor, max(up_to, self._sending.settled)):
            self._gone.append(batch)
            self._gone.evict_oldest()
        self._gone.latest.clear()

    async def close(self) -> None:
        try:
            if self._task:
                self._task.cancel()
                await asyncio.gather(self._task, return_exceptions=True)
            if self._spool.is_started:
                self._spool.segments.seal()
                self.confirm()
                await self._spool.save(self._state(spare_attachments=0))
                await self._spool.remove_up_to(self.floor)
        finally:
            await self._spool.close()

    async def _run(self) -> None:
        while True:
            self._is_due = False
            if not self._spool.is_started:
                await self._spool.start(self.wake)
            if self._spool.is_started:
                await self._step()
            self._stepped.notify()
            self.on_change()
            if self._is_due:
                await asyncio.sleep(0)
            elif self._spool.trouble:
                await self._woken.wait(now() + _RETRY_S)
            else:
                await self._woken.wait(self._save_at if self._has_news else None)

    async def _step(self) -> None:
        spool, outbox, identity = self._spool, self._outbox, self._identity
        head = outbox.log.head
        if self._reserved < identity.attachments + _SPARE_ATTACHMENTS // 2:
            self._reserved, self._changes = (
                identity.attachments + _SPARE_ATTACHMENTS,
                self._changes + 1,
            )
        if self._saved_changes == self._changes or await self._save():
            for batch in outbox.log.between(spool.segments.head, head):
                spool.append(batch)
        outbox.settled = spool.segments.synced
        self.confirm()
        files = spool.segments.files
        if self.drops_oldest and outbox.is_spool_full and files and self.floor < files[0].last:
            self.confirm(files[0].last)
            self._sending.log.evict(self.floor)
        if await self._load() and self.drops_oldest and outbox.is_spool_full:
            self._is_due = True
        outbox.log.evict(self._sending.log.head)
        is_spare = spool.has_spare(self.floor)
        if is_spare or spool.trouble or (now() >= self._save_at and self._has_news):
            self.on_change()  # so that rows do not wait for this
            await self._save()
            await spool.remove_up_to(self.floor)
            self._is_due |= is_spare and not spool.has_spare(self.floor)

    async def _load(self) -> bool:
        """Fill the buffer, and return whether it got anything."""
        sending, recent, loaded = self._sending, self._outbox.log, self._loaded
        began = sending.log.head
        while (head := sending.log.head) < self._outbox.settled:
            if not loaded and head >= recent.floor.seq:
                loaded += recent.between(head, self._outbox.settled)
            elif not loaded and head == began:
                loaded += await self._spool.read(head)
            elif not loaded:
                self._is_due = True  # new rows are stored between two segments
            self.confirm()
            if not loaded or not self._take(loaded[0]):
                break
            loaded.popleft()
        sending.compact()
        return sending.log.head > began

    def _take(self, found: Batch | int) -> bool:
        sending = self._sending
        if isinstance(found, Batch):
            if sending.log.oldest and not sending.make_room(found.size, by_force=False):
                return False
            sending.append(found)
            return True
        if self.floor < sending.log.head:
            return False  # a log has no holes, so what comes before must be confirmed first
        log.warning(
            "the spool %s is damaged, so the notifications numbered %d to %d become a gap",
            *(self._spool.folder.path, sending.log.head + 1, found),
        )
        mark = Mark(found, now())
        sending.log.skip_to(mark)
        self._gone.skip_to(mark)
        for name in self._advertised.ever():
            self._note_evicted(name, mark)
        return True

    def _note_evicted(self, name: str, mark: Mark) -> None:
        self._gone.note_evicted(name, mark)
        self._sending.log.note_evicted(name, mark)

    @property
    def _has_news(self) -> bool:
        saved, identity = self._spool.state, self._identity
        present = self.floor, identity.trail, identity.flushed, identity.last_node
        return present != (saved.floor, saved.trail, saved.flushed, saved.last_node)

    async def _save(self) -> bool:
        if now() < self._retry_at:
            return False
        changes, state = self._changes, self._state(_SPARE_ATTACHMENTS)
        is_saved = await self._spool.save(state)
        self._save_at = now() + _SAVE_EVERY_S + _SAVE_S_PER_EVENT * len(state.listed.ever)
        if is_saved:
            self._saved_changes = changes
        else:
            self._retry_at = now() + _RETRY_S / 2
        return is_saved

    def _state(self, spare_attachments: int) -> State:
        identity, offset_s = self._identity, self._wall_time() - now()
        return State(
            identity.earlier_attachments + identity.attachments + spare_attachments,
            identity.last_node,
            dict(identity.trail),
            identity.flushed,
            self._spool.segments.synced,
            self.floor,
            {name: (one.seq, one.time + offset_s) for name, one in self._gone.evicted_after(0)},
            self._advertised.listed(),
        )
